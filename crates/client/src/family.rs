//! A command's descendants.
//!
//! `/proc` forgets where an orphan came from, so those are known only from the capture. The command
//! gets no process group and no reaper of ours, since it could notice either.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use unspool_capture::{Body, CommandEnd, Frame};
use unspool_perf::Status;
use unspool_perf::tasks::{self, Stat};
use unspool_sys::child::send_signal;
use unspool_sys::fd::pidfd_open;

/// The kernel's own limit on pids.
const MAX_LIVING: usize = 1 << 22;
/// A process that cannot be stopped may fork without end.
const MAX_ROUNDS: usize = 50;
const STOPPING_TIME: Duration = Duration::from_millis(2);

/// The command and its living descendants, as the capture tells of them.
#[derive(Debug, Default)]
pub(crate) struct Descendants {
    /// Each with the number of its birth.
    living: BTreeMap<i32, u64>,
    births: u64,
}

impl Descendants {
    pub fn of(command: Option<u32>) -> Self {
        let living = command.map(|it| (it as i32, 0)).into_iter().collect();
        Self { living, births: 0 }
    }

    pub fn has(&self, pid: i32) -> bool {
        self.living.contains_key(&pid)
    }

    pub fn add(&mut self, frame: &Frame<'_>) {
        let pid = frame.stamp.pid;
        match frame.body {
            Body::Fork(child) if self.has(pid) && self.living.len() < MAX_LIVING => {
                self.births += 1;
                self.living.insert(child, self.births);
            }
            Body::Fork(child) => drop(self.living.remove(&child)),
            Body::Exit => drop(self.living.remove(&pid)),
            _ => {}
        }
    }

    /// The oldest of them. `/proc` leads from those to their children.
    pub fn eldest(&self) -> Vec<i32> {
        let mut all = Vec::from_iter(self.living.keys().copied());
        all.sort_by_key(|pid| self.living[pid]);
        all.truncate(CommandEnd::MAX_LEFT);
        all
    }
}

/// What a command passes on to its descendants.
#[derive(Clone, Debug)]
pub(crate) struct Lineage {
    pid: i32,
    started: u64,
    cgroups: Vec<u8>,
}

fn cgroups_of(pid: i32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default()
}

fn is_in_state(pid: i32, states: &[u8]) -> bool {
    let status = Status::of(pid).unwrap_or_default();
    let state = status.field("State").and_then(<[u8]>::first);
    state.is_none_or(|it| states.contains(it))
}

impl Lineage {
    /// That of a command which has yet to run.
    pub fn of(pid: u32) -> Self {
        let pid = pid as i32;
        Self {
            pid,
            started: Stat::of(pid).map_or(u64::MAX, |it| it.started),
            cgroups: cgroups_of(pid),
        }
    }

    /// The processes among `claimed` that can be the command or its descendants, with all of
    /// theirs. The claim comes from what has parsed the capture, so it is not enough.
    fn descendants(&self, claimed: &[i32]) -> Vec<i32> {
        let own = std::process::id() as i32;
        let is_plausible = |&pid: &i32| {
            pid != own
                && Stat::of(pid).is_some_and(|it| match pid == self.pid {
                    true => it.started == self.started,
                    false => {
                        it.started >= self.started
                            && it.parent != own
                            && cgroups_of(pid) == self.cgroups
                    }
                })
        };
        let candidates = claimed.iter().copied().chain([self.pid]);
        let roots = Vec::from_iter(candidates.filter(is_plausible));
        match roots[..] {
            [] => roots,
            _ => tasks::with_descendants(&roots),
        }
    }

    /// Those of the descendants that have not ended.
    pub fn running(&self, claimed: &[i32]) -> Vec<i32> {
        let mut all = self.descendants(claimed);
        all.retain(|&pid| Descendant::open(pid).is_some_and(|it| !it.ends_within(Duration::ZERO)));
        all
    }

    /// Sends the command and its descendants SIGTERM. All are stopped first, so that none is born
    /// unseen between the search and the signal.
    pub fn terminate(&self, claimed: &[i32]) -> Terminated {
        // Each takes a descriptor.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
        let (mut seen, mut members) = (HashSet::new(), Vec::<Descendant>::new());
        for _ in 0..MAX_ROUNDS {
            let is_still = members.iter().all(|it| is_in_state(it.pid, b"TtZXD"));
            let known = Vec::from_iter(claimed.iter().chain(&seen).copied());
            let mut new = self.descendants(&known);
            new.retain(|&pid| seen.insert(pid));
            if new.is_empty() && is_still {
                break;
            }
            // A parent that is stopped already does not see its child stop.
            new.sort_by_cached_key(|&pid| Stat::of(pid).map(|it| it.started));
            let new = new.into_iter().filter_map(Descendant::open);
            members.extend(new.inspect(|it| it.send(Signal::SIGSTOP)));
            thread::sleep(STOPPING_TIME);
        }
        members.iter().for_each(|it| it.send(Signal::SIGTERM));
        members.iter().rev().for_each(|it| it.send(Signal::SIGCONT));
        Terminated(members)
    }
}

#[derive(Debug)]
struct Descendant {
    pid: i32,
    pidfd: OwnedFd,
}

impl Descendant {
    fn open(pid: i32) -> Option<Self> {
        let pidfd = pidfd_open(pid).ok()?;
        Some(Self { pid, pidfd })
    }

    /// One that has ended, or is another user's, shows in [`Terminated::await_end`].
    fn send(&self, signal: Signal) {
        let _ = send_signal(self.pidfd.as_fd(), signal as i32);
    }

    fn ends_within(&self, time: Duration) -> bool {
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX);
        let mut ended = [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)];
        poll(&mut ended, timeout) == Ok(1)
    }
}

/// Processes that have been sent SIGTERM.
#[derive(Debug)]
pub struct Terminated(Vec<Descendant>);

impl Terminated {
    /// Waits for up to `time`, and gives the pids of those that still run.
    pub fn await_end(&mut self, time: Duration) -> Vec<i32> {
        let deadline = Instant::now() + time;
        let left = || deadline.saturating_duration_since(Instant::now());
        // A signal to us cuts a wait short.
        while !self.0.is_empty() && !left().is_zero() {
            self.0.retain(|it| !it.ends_within(left()));
        }
        self.0.iter().map(|it| it.pid).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_claim_reaches_no_process_of_our_own() {
        let sleep = || Command::new("sleep").arg("60").spawn().unwrap();
        let (mut command, mut helper) = (sleep(), sleep());
        let claimed = [std::process::id(), helper.id()].map(|it| it as i32);
        let mut terminated = Lineage::of(command.id()).terminate(&claimed);
        let reached = Vec::from_iter(terminated.0.iter().map(|it| it.pid));
        assert_eq!(reached, [command.id() as i32]);
        assert_eq!(terminated.await_end(Duration::from_secs(60)), [0; 0]);
        assert!(!command.wait().unwrap().success() && helper.try_wait().unwrap().is_none());
        helper.kill().and_then(|()| helper.wait()).unwrap();
    }
}
