//! Each CPU's load and frequency, under the names by which Sysprof's GUI finds them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use unspool_capture::{CounterValue, Stamp};

use super::clock::{Ticks, read_ticks};
use super::source::{Again, Inputs, MaybeSource, Source};
use crate::engine::Engine;
use crate::event::Plain;
use crate::time::SECOND;

const INTERVAL: u64 = SECOND / 5;
/// The ids of each CPU's two counters follow.
const COMBINED: u32 = 1;

struct CpuCounters {
    number: i32,
    last: Option<Ticks>,
    /// The file with its present frequency, and its highest one.
    frequency: Option<(File, f64)>,
}

struct CpuLoad {
    stat: File,
    cpus: Vec<CpuCounters>,
    due: u64,
}

fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

impl CpuCounters {
    fn id(&self) -> u32 {
        COMBINED + 1 + 2 * self.number as u32
    }

    fn percent_of_top_speed(&self) -> Option<f64> {
        let ((file, highest), mut text) = (self.frequency.as_ref()?, [0; 32]);
        let len = file.read_at(&mut text, 0).ok()?;
        Some(100.0 * number(&text[..len])? / highest)
    }
}

pub(super) fn open(inputs: &mut Inputs<'_>, engine: &mut Engine) -> MaybeSource {
    let is_wanted = inputs.description.settings.cpu_counters == Some(true);
    let source = is_wanted
        .then(|| CpuLoad::open(&inputs.cpus, engine))
        .flatten();
    Ok(source.map(|it| Box::new(it) as _))
}

impl Source for CpuLoad {
    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        if engine.now() >= self.due {
            self.read(engine, engine.now());
        }
        u64::MAX
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        self.read(engine, time);
        false
    }
}

impl CpuLoad {
    /// Opens the files, and defines the counters.
    fn open(numbers: &[i32], engine: &mut Engine) -> Option<Self> {
        let (stat, now) = (File::open("/proc/stat").ok()?, engine.now());
        let cpu = |(&cpu, last)| {
            let path = |name| format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/{name}");
            let highest = fs::read(path("cpuinfo_max_freq"))
                .ok()
                .and_then(|it| number(&it));
            let frequency = File::open(path("scaling_cur_freq"))
                .ok()
                .zip(highest.filter(|&it| it > 0.0));
            CpuCounters {
                number: cpu,
                last,
                frequency,
            }
        };
        let cpus = Vec::from_iter(numbers.iter().zip(read_ticks(&stat, numbers)?).map(cpu));
        let mut define = |id, category: &str, name: &str, description: &str| {
            engine.define_counter(
                Stamp::at(now as i64),
                id,
                [category, name, description],
                CounterValue::Double(0.0),
            );
        };
        for cpu @ CpuCounters { number, .. } in &cpus {
            define(
                cpu.id(),
                "CPU Percent",
                &format!("Total CPU {number}"),
                "Percent of the time busy",
            );
            if cpu.frequency.is_some() {
                define(
                    cpu.id() + 1,
                    "CPU Frequency",
                    &format!("CPU {number}"),
                    "Percent of the top frequency",
                );
            }
        }
        define(
            COMBINED,
            "CPU Percent",
            "Combined",
            "Percent of all CPUs' time busy",
        );
        Some(Self {
            stat,
            cpus,
            due: now + INTERVAL,
        })
    }

    fn read(&mut self, engine: &mut Engine, now: u64) -> Option<()> {
        self.due = now + INTERVAL;
        let ticks = read_ticks(
            &self.stat,
            &Vec::from_iter(self.cpus.iter().map(|it| it.number)),
        )?;
        let (mut values, mut sum) = (Vec::new(), 0.0);
        let online = ticks.iter().flatten().count().max(1);
        for (cpu, ticks) in self.cpus.iter_mut().zip(ticks) {
            // One that is offline, or was at the last look, shows as idle.
            let last = std::mem::replace(&mut cpu.last, ticks);
            let (last, ticks) = last.zip(ticks).unwrap_or_default();
            let busy = ticks.busy.saturating_sub(last.busy);
            let percent =
                100.0 * busy as f64 / (busy + ticks.idle.saturating_sub(last.idle)).max(1) as f64;
            values.push((cpu.id(), CounterValue::Double(percent)));
            values.extend(
                cpu.percent_of_top_speed()
                    .map(|it| (cpu.id() + 1, CounterValue::Double(it))),
            );
            sum += percent;
        }
        values.push((COMBINED, CounterValue::Double(sum / online as f64)));
        engine.emit_plain(Stamp::at(now as i64), Plain::CounterValues(&values));
        Some(())
    }
}
