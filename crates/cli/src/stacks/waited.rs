//! How long each thread has been off its CPU, by the scheduler's own clocks.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use unspool_perf::tasks::{self, Stat};

/// A real-time thread may never let us onto its CPU.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Waited {
    /// The kernel's letter.
    pub state: u8,
    /// Unless the kernel does not say.
    pub time: Option<Duration>,
}

/// When a thread last ran, in milliseconds of its CPU's clock. Its name is skipped unread.
fn last_run(folder: &str) -> Option<f64> {
    let text = fs::read(format!("{folder}/sched")).ok()?;
    let line = text
        .rsplit(|&it| it == b'\n')
        .find(|it| it.starts_with(b"se.exec_start "))?;
    str::from_utf8(line).ok()?.rsplit(' ').next()?.parse().ok()
}

/// Each CPU's clock leaves out its own interrupts, and can be read only there.
fn now_on(cpu: usize) -> Option<f64> {
    let mut only = CpuSet::new();
    only.set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &only))
        .ok()?;
    // This brings the thread's time up to date.
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID).ok()?;
    last_run("/proc/thread-self")
}

/// Of these processes and their descendants, by thread.
pub fn of(pids: &[i32]) -> FxHashMap<i32, Waited> {
    let threads = tasks::with_descendants(pids)
        .into_iter()
        .flat_map(tasks::threads);
    let threads = Vec::from_iter(threads.filter_map(|tid| {
        Some((
            tid,
            last_run(&format!("/proc/{tid}/task/{tid}")),
            Stat::of(tid)?,
        ))
    }));
    let cpus = std::collections::BTreeSet::from_iter(threads.iter().filter_map(|it| it.2.cpu));
    let (sender, answers) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        cpus.into_iter()
            .try_for_each(|cpu| sender.send((cpu, now_on(cpu))))
    });
    let clocks = FxHashMap::from_iter(std::iter::from_fn(|| answers.recv_timeout(PATIENCE).ok()));
    let time = |last: Option<f64>, stat: Stat| {
        Duration::try_from_secs_f64(
            ((*clocks.get(&stat.cpu?)?)? - last.filter(|&it| it > 0.0)?).max(0.0) / 1e3,
        )
        .ok()
    };
    threads
        .into_iter()
        .map(|(tid, last, stat)| {
            (
                tid,
                Waited {
                    state: stat.state,
                    time: time(last, stat),
                },
            )
        })
        .collect()
}
