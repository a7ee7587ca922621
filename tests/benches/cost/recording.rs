//! One recording of the whole machine through D-Bus, and what it cost.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsFd;

use std::time::{Duration, Instant};
use std::{fmt, thread};

use nix::time::{ClockId, clock_gettime};
use unspool_capture::{Body, Loss, StreamReader, Totals};
use unspool_perf::record::Record;
use unspool_perf::{Layout, MappedRing, Merger};
use unspool_sys::ring::PerfRing;
use unspool_tests::client::{Form, Options, Stream, cpu_clock};
use unspool_tests::{Bus, Cgroup, Client, User, children, status_field, wait_for, wait_until};

use crate::load::Group;

const STACK_SIZE: u32 = 16_384;
const SETTLING: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Sysprof,
    Socket,
    Pipe,
    Record,
    /// `Record` without kernel frames, and so without the kernel's symbols.
    RecordUser,
    /// `Record` with the kernel's copy of each stack, and no BPF.
    RecordCopy,
    /// Decodes the records of 4 MiB rings every 100 ms, and does nothing with them.
    Floor,
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Sysprof => "Sysprof 48",
            Self::Socket => "Unspool, Unwind socket",
            Self::Pipe => "Unspool, Unwind pipe",
            Self::Record => "Unspool, Record",
            Self::RecordUser => "Unspool, Record, user",
            Self::RecordCopy => "Unspool, Record, copy",
            Self::Floor => "only reading the rings",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub frequency: u32,
    pub length: Duration,
    pub rounds: usize,
    /// Whether it is the daemon's first recording, and files must come from the disk.
    pub is_cold: bool,
}

impl Settings {
    pub fn seconds(seconds: u64) -> Self {
        Self {
            frequency: 1000,
            length: Duration::from_secs(seconds),
            rounds: crate::rounds(),
            is_cold: false,
        }
    }
}

#[derive(Default)]
pub struct Run {
    /// Of the daemon and the unwinder, from the first call until the unwinder has been reaped.
    cpu: Duration,
    /// The part of it from the reply to the call until the recording is told to stop.
    cpu_recording: Duration,
    /// The second half of that time, by when the processes and files of a steady load are known.
    cpu_late: Duration,
    /// Those of all processes.
    pub samples: u64,
    samples_late: u64,
    pub lost: u64,
    /// Those of the lost that the kernel gave up with room in the rings. Only `Record` can tell.
    pub skipped: u64,
    pub first_sample: Duration,
    /// The unwinder's peak, and its peak before it was told to stop.
    pub mebibytes: f64,
    pub mebibytes_recording: f64,
}

impl Run {
    pub fn microseconds_a_sample(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.samples as f64
    }

    pub fn microseconds_a_sample_recording(&self) -> f64 {
        self.cpu_recording.as_secs_f64() * 1e6 / self.samples as f64
    }

    pub fn milliseconds_to_start_and_end(&self) -> f64 {
        self.cpu.saturating_sub(self.cpu_recording).as_secs_f64() * 1e3
    }

    pub fn microseconds_a_sample_late(&self) -> f64 {
        self.cpu_late.as_secs_f64() * 1e6 / self.samples_late as f64
    }
}

fn cpu_so_far(pid: i32) -> Duration {
    // Unlike a sum over `/proc`, this clock keeps the time of the threads that have ended.
    time_on(ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid)).unwrap())
}

fn time_on(clock: ClockId) -> Duration {
    clock_gettime(clock).unwrap().into()
}

fn kibibytes(text: &str) -> Option<f64> {
    text.split_whitespace().rev().nth(1)?.parse().ok()
}

fn resident_ring_kibibytes(pid: i32) -> f64 {
    let smaps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let rings = smaps.split("anon_inode:[perf_event]").skip(1);
    rings
        .filter_map(|rest| kibibytes(rest.lines().find(|line| line.starts_with("Rss:"))?))
        .sum()
}

/// Reads the capture as a client would, and counts.
fn count(mut output: File, began: Instant, halfway: Duration) -> Run {
    let (mut run, mut reader, mut buffer) = (Run::default(), StreamReader::new(), vec![0; 1 << 18]);
    while let Ok(size @ 1..) = output.read(&mut buffer) {
        reader.feed(&buffer[..size]);
        while let Some(frame) = reader.next_frame().unwrap() {
            run.lost += Loss::from_frame(&frame).map_or(0, Loss::samples);
            run.skipped += Totals::from_frame(&frame).map_or(0, |it| it.skipped_by_kernel);
            if matches!(frame.body, Body::Sample(_)) && frame.stamp.pid > 0 {
                run.samples += 1;
                run.samples_late += u64::from(frame.stamp.time >= halfway.as_nanos() as i64);
            }
            if run.samples == 1 && run.first_sample.is_zero() {
                run.first_sample = began.elapsed();
            }
        }
    }
    run
}

fn floor(client: &Client, settings: Settings) -> Run {
    let events = client
        .open_on_every_cpu(&cpu_clock(settings.frequency, STACK_SIZE))
        .unwrap();
    let source = |(fd, cpu): &(std::os::fd::OwnedFd, i32)| MappedRing {
        ring: PerfRing::map(fd.as_fd(), 4 << 20).unwrap(),
        layout: Layout::sysprof(),
        cpu: *cpu,
    };
    let mut merger = Merger::new(events.iter().map(source).collect());
    events
        .iter()
        .for_each(|(fd, _)| unspool_sys::perf::enable(fd.as_fd()).unwrap());
    let thread_time = || time_on(ClockId::CLOCK_THREAD_CPUTIME_ID);
    let (began, before, mut samples) = (Instant::now(), thread_time(), 0);
    while began.elapsed() < settings.length {
        thread::sleep(Duration::from_millis(100));
        merger.begin_batch(|_| {});
        while let Some(entry) = merger.peek() {
            samples +=
                u64::from(matches!(entry.record, Record::Sample(sample) if sample.task.pid > 0));
            merger.advance();
        }
        merger.end_batch();
    }
    Run {
        cpu: thread_time() - before,
        samples,
        ..Run::default()
    }
}

fn start(client: &Client, peer: Peer, settings: Settings) -> Stream {
    let stream = match peer {
        Peer::Socket => client.unwind_everything(Form::Socket, settings.frequency, STACK_SIZE),
        Peer::Sysprof | Peer::Pipe => {
            client.unwind_everything(Form::Pipe, settings.frequency, STACK_SIZE)
        }
        _ => {
            let mut options = Options::from([
                ("everything", true.into()),
                ("kernel", (peer != Peer::RecordUser).into()),
                ("frequency", settings.frequency.into()),
            ]);
            options.extend((peer == Peer::RecordCopy).then(|| ("stack-size", STACK_SIZE.into())));
            client.record(&options)
        }
    };
    stream.unwrap()
}

pub fn measure(
    bus: &Bus,
    peer: Peer,
    settings: Settings,
    start_load: impl FnOnce() -> Group,
) -> Run {
    let group = Cgroup::new();
    let daemon = if peer == Peer::Sysprof {
        bus.start_sysprofd()
    } else {
        bus.start_daemon()
    };
    let client = Client::connect(User::Allowed);
    let _load = start_load();
    if peer == Peer::Floor {
        thread::sleep(SETTLING);
        let run = floor(&client, settings);
        return Run {
            cpu_recording: run.cpu,
            ..run
        };
    }
    // Unlike the daemon's own clock, that of a cgroup has the time of its children.
    fs::write(group.0.join("cgroup.procs"), daemon.pid().to_string()).unwrap();
    if !settings.is_cold {
        let stream = start(&client, peer, settings);
        let mut output = File::from(stream.output.try_clone().unwrap());
        thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
        wait_until("an unwinder", || !children(daemon.pid()).is_empty());
        thread::sleep(SETTLING);
        stream.stop();
        wait_until("its end", || children(daemon.pid()).is_empty());
    }
    thread::sleep(SETTLING);
    if settings.is_cold {
        nix::unistd::sync();
        fs::write("/proc/sys/vm/drop_caches", "3").unwrap();
    }
    let (began, cpu_before) = (Instant::now(), group.cpu_time());
    let stream = start(&client, peer, settings);
    let output = File::from(stream.output.try_clone().unwrap());
    let halfway = time_on(ClockId::CLOCK_MONOTONIC) + settings.length / 2;
    let counter = thread::spawn(move || count(output, began, halfway));
    let unwinder = wait_for("the unwinder", || children(daemon.pid()).pop());
    let cpu_of_both = || cpu_so_far(daemon.pid()) + cpu_so_far(unwinder);
    let cpu_to_start = cpu_of_both();
    thread::sleep(halfway.saturating_sub(time_on(ClockId::CLOCK_MONOTONIC)));
    let cpu_to_halfway = cpu_of_both();
    thread::sleep(settings.length / 2);
    let cpu_to_stop = cpu_of_both();

    let rings = resident_ring_kibibytes(unwinder);
    let peak = || Some((kibibytes(&status_field(unwinder, "VmHWM")?)? - rings) / 1024.0);
    let mebibytes_recording = peak().unwrap();
    let mut mebibytes = mebibytes_recording;
    stream.stop();
    // The rings may be unmapped by now, so what is resident counts as well as the old peak.
    while let Some(highest) = peak() {
        let has_rings = fs::read_to_string(format!("/proc/{unwinder}/maps")).map_or(true, |maps| {
            maps.is_empty() || maps.contains("[perf_event]")
        });
        let resident = status_field(unwinder, "VmRSS")
            .and_then(|text| kibibytes(&text))
            .filter(|_| !has_rings);
        mebibytes = mebibytes.max(highest).max(resident.unwrap_or(0.0) / 1024.0);
        thread::sleep(Duration::from_millis(2));
    }
    wait_until("the unwinder to be reaped", || {
        status_field(unwinder, "State").is_none()
    });
    thread::sleep(SETTLING / 4);
    let cpu = group.cpu_time() - cpu_before;
    drop(daemon);
    Run {
        cpu,
        cpu_recording: cpu_to_stop.saturating_sub(cpu_to_start),
        cpu_late: cpu_to_stop.saturating_sub(cpu_to_halfway),
        mebibytes,
        mebibytes_recording,
        ..counter.join().unwrap()
    }
}
