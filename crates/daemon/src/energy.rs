//! Power, from the RAPL energy counters of the kernel's powercap class.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::time::{ClockId, clock_gettime};
use unspool_capture::{Counter, CounterValue, Stamp, Writer};
use zbus::fdo;

use crate::limits::STOP_TIMEOUT;

const INTERVAL: Duration = Duration::from_secs(1);
/// A shorter last interval is left out. It would be mostly noise, and readings that fine can leak
/// what the processor works on.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// How a zone's name begins, and the counter that it adds to.
const COUNTERS: [(&str, &str); 4] = [
    ("package", "Package Watt"),
    ("core", "Core Watt"),
    ("uncore", "GFX Watt"),
    ("dram", "RAM Watt"),
];

struct Zone {
    file: PathBuf,
    /// The microjoules at which the count starts over.
    range: u64,
    last: u64,
}

fn read_number(file: &Path) -> io::Result<u64> {
    let text = fs::read_to_string(file)?;
    text.trim().parse().map_err(io::Error::other)
}

impl Zone {
    fn open(folder: &Path, kind: &str) -> Option<Self> {
        // `intel-rapl-mmio` zones measure the same packages again. AMD uses this name too.
        folder.file_name()?.to_str()?.strip_prefix("intel-rapl:")?;
        (fs::read_to_string(folder.join("name")).ok()?).strip_prefix(kind)?;
        let file = folder.join("energy_uj");
        Some(Self {
            range: read_number(&folder.join("max_energy_range_uj")).ok()?,
            last: read_number(&file).ok()?,
            file,
        })
    }

    fn joules_since_last(&mut self) -> io::Result<f64> {
        let now = read_number(&self.file)?;
        let last = std::mem::replace(&mut self.last, now);
        let wrapped = || self.range.saturating_sub(last) + now;
        Ok(now.checked_sub(last).unwrap_or_else(wrapped) as f64 / 1e6)
    }
}

/// The counters that this machine has, each with its zones: one for every socket.
pub struct Meters(Vec<(&'static str, Vec<Zone>)>);

impl Meters {
    pub fn find(powercap: &Path) -> fdo::Result<Self> {
        let entries = fs::read_dir(powercap).into_iter().flatten().flatten();
        let folders: Vec<_> = entries.map(|entry| entry.path()).collect();
        let zones = |kind| folders.iter().filter_map(move |it| Zone::open(it, kind));
        let mut meters =
            Vec::from(COUNTERS.map(|(kind, name)| (name, Vec::from_iter(zones(kind)))));
        meters.retain(|(_, zones)| !zones.is_empty());
        if meters.is_empty() {
            return Err(fdo::Error::NotSupported(format!(
                "this machine has no RAPL energy counters in {}: they take an Intel or AMD \
                 processor, the intel_rapl_msr module, and no virtual machine",
                powercap.display()
            )));
        }
        Ok(Self(meters))
    }

    fn watts(&mut self, elapsed: Duration) -> io::Result<Vec<(u32, CounterValue)>> {
        let mut values = Vec::new();
        for (id, (_, zones)) in (1..).zip(&mut self.0) {
            let joules: io::Result<f64> = zones.iter_mut().map(Zone::joules_since_last).sum();
            values.push((id, CounterValue::Double(joules? / elapsed.as_secs_f64())));
        }
        Ok(values)
    }

    /// Writes a capture until `stop` has a message or is closed.
    pub fn record(mut self, mut output: File, stop: &Receiver<()>) -> io::Result<()> {
        let now = || clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        let stamp = |time: Duration| Stamp::at(time.as_nanos() as i64);
        let mut last = now()?;
        let mut writer = Writer::new(Vec::new(), stamp(last).time)?;
        let counters = (1..).zip(&self.0).map(|(id, (name, _))| Counter {
            category: b"RAPL",
            name: name.as_bytes(),
            description: b"",
            id,
            value: CounterValue::Double(0.0),
        });
        writer.define_counters(stamp(last), &Vec::from_iter(counters))?;
        let mut running = true;
        while running {
            send(writer.get_mut(), &mut output)?;
            running = stop.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
            let time = now()?;
            if time - last >= MIN_INTERVAL {
                writer.set_counters(stamp(time), &self.watts(time - last)?)?;
                last = time;
            }
        }
        send(writer.get_mut(), &mut output)
    }
}

/// The frames are smaller than a pipe's page, so a write that follows the poll does not block.
fn send(frames: &mut Vec<u8>, output: &mut File) -> io::Result<()> {
    let timeout = PollTimeout::try_from(STOP_TIMEOUT).unwrap_or(PollTimeout::MAX);
    let mut room = [PollFd::new(output.as_fd(), PollFlags::POLLOUT)];
    if poll(&mut room, timeout)? == 0 {
        return Err(io::Error::other("nothing reads the capture"));
    }
    output.write_all(&std::mem::take(frames))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sockets_add_up_and_a_count_may_start_over() {
        let powercap = tempfile::tempdir().unwrap();
        let write = |zone: &str, file, text: &str| {
            fs::create_dir_all(powercap.path().join(zone)).unwrap();
            fs::write(powercap.path().join(zone).join(file), text).unwrap();
        };
        let zones = [
            ("intel-rapl:0", "package-0\n", "1000000", "7000000"),
            ("intel-rapl:1", "package-1\n", "9000000", "3000000"),
            ("intel-rapl-mmio:0", "package-0\n", "0", "5000000"),
            ("intel-rapl:0:1", "uncore\n", "0", "1000000"),
        ];
        for (zone, name, before, _) in zones {
            write(zone, "name", name);
            write(zone, "max_energy_range_uj", "10000000\n");
            write(zone, "energy_uj", before);
        }
        let mut meters = Meters::find(powercap.path()).unwrap();
        for (zone, _, _, after) in zones {
            write(zone, "energy_uj", after);
        }
        let names: Vec<_> = meters.0.iter().map(|(name, _)| *name).collect();
        assert_eq!(names, ["Package Watt", "GFX Watt"]);
        assert_eq!(
            meters.watts(Duration::from_secs(2)).unwrap(),
            [
                (1, CounterValue::Double(5.0)),
                (2, CounterValue::Double(0.5))
            ]
        );
    }
}
