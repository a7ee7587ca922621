//! `perf.data`. Its records go through the engine, which unwinds the copies of stacks.

mod container;
mod files;
mod machine;

use std::io::{Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, RawEventRecord, SampleFormat, SamplingPolicy,
};
use linux_perf_data::{AttributeDescription, PerfFile, PerfFileReader, PerfFileRecord};
use rustc_hash::FxHashMap;
use unspool_capture::{Description, Import, SampleEvent, Stacks, Unit};
use unspool_engine::{KernelSymbols, Lifecycle, Offline, Replay, Setup};
use unspool_perf::Layout;
use unspool_perf::record::{HEADER_SIZE, Record};
use unspool_symbolize::Wish;

use crate::context::Context;
use container::Container;
use files::Programs;

/// In each byte order.
pub(crate) const MAGICS: [&[u8]; 2] = [b"PERFILE2", b"2ELIFREP"];
/// The letters that may follow an event's name and a colon.
const MODIFIERS: &str = "ukhIGHpPSDWebR";
const KERNEL: &[u8] = b"[kernel.kallsyms]";

/// A record with the number of its event, its time and its CPU.
type Entry<'a> = (Record<'a>, usize, Option<u64>, i32);

/// A file's records, in order of time.
struct Records<R: Read> {
    reader: PerfFileReader<R>,
    layouts: Vec<Layout>,
    /// Room for one, with its header.
    bytes: Vec<u8>,
}

fn is_foreign(file: &PerfFile) -> bool {
    file.arch()
        .ok()
        .flatten()
        .is_some_and(|it| it != std::env::consts::ARCH)
}

impl<R: Read> Records<R> {
    fn new(reader: PerfFileReader<R>) -> Self {
        // A cgroup's id would be sought on this machine, and another machine's registers be taken for ours.
        let unread = SampleFormat::CGROUP
            | if is_foreign(&reader.perf_file) {
                SampleFormat::STACK_USER
            } else {
                SampleFormat::empty()
            };
        let layout = |it: &AttributeDescription| Layout {
            sample_type: (it.attr.sample_format - unread).bits(),
            read_format: it.attr.read_format.bits(),
            registers: it.attr.sample_regs_user,
            sample_id_all: it.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL),
            ..Layout::sysprof()
        };
        Self {
            layouts: reader
                .perf_file
                .event_attributes()
                .iter()
                .map(layout)
                .collect(),
            reader,
            bytes: Vec::new(),
        }
    }

    fn next(&mut self) -> Result<Option<Entry<'_>>, linux_perf_data::Error> {
        let PerfFileReader {
            perf_file,
            record_iter,
        } = &mut self.reader;
        loop {
            let (event, raw): (usize, RawEventRecord<'_>) = match record_iter
                .next_record(perf_file)?
            {
                Some(PerfFileRecord::EventRecord { attr_index, record }) => (attr_index, record),
                Some(_) => continue,
                None => return Ok(None),
            };
            let size = (HEADER_SIZE + raw.data.len()) as u16;
            self.bytes.clear();
            for part in [
                &raw.record_type.0.to_ne_bytes()[..],
                &raw.misc.to_ne_bytes(),
                &size.to_ne_bytes(),
                &raw.data.as_slice(),
            ] {
                self.bytes.extend_from_slice(part);
            }
            let cpu = raw
                .common_data()
                .ok()
                .and_then(|it| it.cpu)
                .map_or(0, |it| it as i32);
            return Ok(Some((
                Record::decode(&self.layouts[event], &self.bytes),
                event,
                raw.timestamp().filter(|&it| it != 0),
                cpu,
            )));
        }
    }
}

/// What must be known before the records go to the engine.
struct Survey {
    /// The numbers of the events that have samples.
    sampled: Vec<usize>,
    /// A symbol of the kernel's, with its address.
    anchor: Option<(String, u64)>,
}

impl Survey {
    /// It ends when each event has shown a sample.
    fn of(mut records: Records<impl Read>) -> Self {
        let events = records.reader.perf_file.event_attributes().iter();
        let mut seen = Vec::from_iter(
            events
                .map(|it| (!it.name().is_some_and(|it| it.starts_with("dummy"))).then_some(false)),
        );
        let mut anchor = None;
        while seen.contains(&Some(false))
            && let Ok(Some((record, event, ..))) = records.next()
        {
            match record {
                Record::Sample(_) => seen[event] = Some(true),
                Record::Map(map) => {
                    anchor = anchor.or(map
                        .path
                        .strip_prefix(KERNEL)
                        .map(|it| (String::from_utf8_lossy(it).into(), map.offset)))
                }
                _ => {}
            }
        }
        Self {
            sampled: (0..seen.len())
                .filter(|&it| seen[it] == Some(true))
                .collect(),
            anchor,
        }
    }
}

fn describe(event: &AttributeDescription) -> Description {
    let full = event.name().unwrap_or(SampleEvent::UNNAMED);
    let name = full
        .rsplit_once(':')
        .filter(|it| it.1.chars().all(|it| MODIFIERS.contains(it)))
        .map_or(full, |it| it.0);
    let unit = match name.split('/').next() {
        Some("cpu-clock" | "task-clock") => Unit::Nanoseconds,
        Some("cycles" | "cpu-cycles") => Unit::Cycles,
        _ => Unit::Events,
    };
    let period = match event.attr.sampling_policy {
        SamplingPolicy::Period(period) => period.get(),
        SamplingPolicy::Frequency(rate) if unit == Unit::Nanoseconds => 1_000_000_000 / rate.max(1),
        _ => 1,
    };
    let mut description = Description::new();
    (description.imported, description.events) = (
        Some(Import::Perf),
        vec![SampleEvent::new(name, unit, period)],
    );
    description.settings.stack_size = Some(event.attr.sample_stack_user).filter(|&it| it > 0);
    description.stacks = description.settings.stack_size.map(|_| Stacks::Copy);
    description
}

pub(crate) fn convert(
    input: impl Read + Seek,
    out: impl Write + 'static,
    context: &Context<'_>,
) -> anyhow::Result<()> {
    let mut container = Container::check(input)?;
    let survey = Survey::of(Records::new(container.open()?));
    let mut records = Records::new(container.open()?);
    let (file, files) = (&records.reader.perf_file, &*context.files);
    let events = file.event_attributes();
    let names = Vec::from_iter(
        survey
            .sampled
            .iter()
            .map(|&it| events[it].name().unwrap_or(SampleEvent::UNNAMED)),
    );
    let chosen = if names.is_empty() {
        0
    } else {
        survey.sampled[context.choose(&names, 0)?]
    };
    let mut description = describe(&events[chosen]);
    if is_foreign(file) && description.stacks.is_some() {
        (context.warn)(
            "it is from another kind of machine, so its stacks are not unwound; read it on one of that kind",
        );
    }
    description.boot_id = machine::boot_id(file, context.modified, survey.anchor.as_ref(), files);
    let build_ids = file
        .build_ids()
        .unwrap_or_default()
        .into_values()
        .map(|it| (it.path, it.build_id));
    let programs = Programs {
        files: context.files.clone(),
        build_ids: Arc::new(build_ids.collect()),
        ended: context.modified,
        is_of_this_boot: description.boot_id.is_some(),
    };
    let own_vdso = || {
        (context.scratch)().filter(|mut it| {
            unspool_sys::runtime::vdso().is_some_and(|bytes| it.write_all(bytes).is_ok())
        })
    };
    let length = file.sample_time_range().ok().flatten().map_or(0, |it| {
        it.last_sample_time.saturating_sub(it.first_sample_time)
    });
    let setup = Setup {
        kallsyms: programs
            .is_of_this_boot
            .then(|| files.open(&Wish::KernelSymbols).ok())
            .flatten()
            .map(|it| KernelSymbols::listed(it.0)),
        vdso: if programs.is_of_this_boot {
            own_vdso()
        } else {
            programs.cached(b"[vdso]", "vdso")
        },
        spool: (context.scratch)(),
        age: context
            .modified
            .elapsed()
            .unwrap_or_default()
            .saturating_add(Duration::from_nanos(length))
            .as_nanos() as u64,
        description,
        ..Setup::default()
    };
    let mut replay = Replay::new(Lifecycle::new(
        setup,
        Box::new(Offline {
            opener: programs.clone(),
            output: out,
        }),
    )?);
    let mut inodes = FxHashMap::default();
    let failure = loop {
        match records.next() {
            _ if !replay.is_writable() => break None,
            Ok(Some((Record::Sample(_), event, ..))) if event != chosen => {}
            Ok(Some((Record::Map(mut map), _, time, cpu))) => {
                map.identity = programs.identity(&map, &mut inodes).unwrap_or(map.identity);
                replay.take(Record::Map(map), time, cpu);
            }
            Ok(Some((record, _, time, cpu))) => replay.take(record, time, cpu),
            Ok(None) => break None,
            Err(cause) => {
                break Some(format!(
                    "the rest of perf.data is damaged or cut off ({cause})"
                ));
            }
        }
    };
    Ok(replay.finish(failure)?)
}
