//! The machine's memory, disks, network and batteries, as the counters that Sysprof shows.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use unspool_capture::{Counter, CounterValue, Stamp, Writer};

const INTERVAL: Duration = Duration::from_millis(200);
/// A host of containers has thousands of interfaces.
const MAX_COUNTERS: usize = 256;

/// A counter's name, its description and its value.
type Reading = (String, String, u64);

/// One group of counters.
#[derive(Clone, Copy)]
pub struct Meter {
    category: &'static str,
    /// Whether the kernel gives a sum, of which Sysprof wants what each interval has added.
    is_sum: bool,
    read: fn() -> Vec<Reading>,
}

pub const MEMORY: Meter = Meter {
    category: "Memory",
    is_sum: false,
    read: memory,
};
pub const DISKS: Meter = Meter {
    category: "Disk",
    is_sum: true,
    read: disks,
};
pub const NETWORK: Meter = Meter {
    category: "Network",
    is_sum: true,
    read: network,
};
pub const BATTERIES: Meter = Meter {
    category: "Battery Charge",
    is_sum: false,
    read: batteries,
};

/// The lines of a file, each as its word in the column `name` and the numbers after that.
fn table(path: &str, name: usize) -> Vec<(String, Vec<u64>)> {
    let row = |line: &str| {
        let mut words = line
            .split([' ', ':'])
            .filter(|it| !it.is_empty())
            .skip(name);
        Some((
            words.next()?.to_owned(),
            words.map_while(|it| it.parse().ok()).collect(),
        ))
    };
    fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .filter_map(row)
        .collect()
}

fn memory() -> Vec<Reading> {
    let all = table("/proc/meminfo", 0);
    let field = |name| all.iter().find(|it| it.0 == name)?.1.first();
    let used = field("MemTotal")
        .zip(field("MemAvailable"))
        .map(|(total, free)| 1024 * total.saturating_sub(*free));
    Vec::from_iter(used.map(|it| ("Used".into(), "Bytes in use".into(), it)))
}

/// Two columns of each device, after their sums.
fn with_sums(devices: Vec<(String, Vec<u64>)>, columns: [(&str, usize); 2]) -> Vec<Reading> {
    let value = |row: &[u64], column: usize| row.get(column).copied().unwrap_or(0);
    let sums = columns.map(|(name, at)| {
        (
            name.into(),
            "Combined".into(),
            devices.iter().map(|it| value(&it.1, at)).sum(),
        )
    });
    let of_device = |(device, row): &(String, Vec<u64>)| {
        columns.map(|(name, at)| (format!("{name} ({device})"), device.clone(), value(row, at)))
    };
    sums.into_iter()
        .filter(|_| !devices.is_empty())
        .chain(devices.iter().flat_map(of_device))
        .collect()
}

fn disks() -> Vec<Reading> {
    let mut all = table("/proc/diskstats", 2);
    // A partition, a loop and a mapper would count their disk's work again.
    all.retain(|it| Path::new("/sys/block").join(&it.0).join("device").exists());
    with_sums(all, [("Total Reads", 0), ("Total Writes", 4)])
}

fn network() -> Vec<Reading> {
    let all = table("/proc/net/dev", 0)
        .into_iter()
        .filter(|it| !it.1.is_empty());
    with_sums(all.collect(), [("RX Bytes", 0), ("TX Bytes", 8)])
}

fn batteries() -> Vec<Reading> {
    let battery = |entry: fs::DirEntry| {
        let read = |(file, unit): (&str, &str)| {
            Some((
                unit.into(),
                fs::read_to_string(entry.path().join(file))
                    .ok()?
                    .trim()
                    .parse()
                    .ok()?,
            ))
        };
        let (unit, value) = [("charge_now", "µAh"), ("energy_now", "µWh")]
            .into_iter()
            .find_map(read)?;
        Some((entry.file_name().to_string_lossy().into(), unit, value))
    };
    fs::read_dir("/sys/class/power_supply")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(battery)
        .collect()
}

impl Meter {
    pub fn is_there(&self) -> bool {
        !(self.read)().is_empty()
    }
}

/// Writes a capture until `stop` is closed.
pub fn record(meters: &[Meter], file: File, stop: &Receiver<()>) -> io::Result<()> {
    let now = || {
        clock_gettime(ClockId::CLOCK_MONOTONIC)
            .map(|it| Stamp::at(Duration::from(it).as_nanos() as i64))
    };
    let (mut out, mut known) = (
        Writer::new(io::BufWriter::new(file), now()?.time)?,
        Vec::<(String, u64)>::new(),
    );
    let mut is_last = false;
    loop {
        let (stamp, mut values) = (now()?, Vec::new());
        for (meter, (name, description, value)) in meters
            .iter()
            .flat_map(|meter| (meter.read)().into_iter().map(move |it| (meter, it)))
        {
            let at = known
                .iter()
                .position(|it| it.0 == name)
                .unwrap_or(known.len());
            if at == known.len() && at < MAX_COUNTERS {
                let [category, text, description] =
                    [meter.category, &name, &description].map(str::as_bytes);
                out.define_counters(
                    stamp,
                    &[Counter {
                        id: at as u32 + 1,
                        category,
                        name: text,
                        description,
                        value: CounterValue::Integer(0),
                    }],
                )?;
                known.push((name, value));
            }
            if let Some((_, last)) = known.get_mut(at) {
                let before = std::mem::replace(last, value) * u64::from(meter.is_sum);
                values.push((
                    at as u32 + 1,
                    CounterValue::Integer(value.saturating_sub(before) as i64),
                ));
            }
        }
        out.set_counters(stamp, &values)?;
        if is_last {
            return io::Write::flush(out.get_mut());
        }
        is_last = stop.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout);
    }
}
