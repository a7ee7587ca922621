//! Stopping when the command stops, since a shell watches only the process that it has started.
//!
//! A stopped process cannot see that something has continued its command. So for as long as it is
//! stopped, a second copy of this program looks for that.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getppid};
use unspool_perf::Status;
use unspool_reader::{own_copy, started_as};
use unspool_sys::child::{act_by_default, send_signal};

/// Its `argv[0]`. The pids of this program and of the command follow, and the milliseconds that are left.
const WAKER: &str = "unspool-waker";
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Without one, there is no shell to give it back to.
pub fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}

/// A command that has just stopped.
pub struct Suspension<'a> {
    pidfd: &'a OwnedFd,
    pid: Pid,
    signal: Signal,
}

impl<'a> Suspension<'a> {
    /// Each stop is told once.
    pub fn of(pidfd: &'a OwnedFd) -> Option<Self> {
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG;
        match waitid(Id::PIDFd(pidfd.as_fd()), flags) {
            Ok(WaitStatus::Stopped(pid, signal)) if has_terminal() => {
                Some(Self { pidfd, pid, signal })
            }
            _ => None,
        }
    }

    /// Whether nothing has continued the command since.
    fn lasts(&self) -> bool {
        use WaitPidFlag as Flag;
        let flags =
            Flag::WSTOPPED | Flag::WCONTINUED | Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT;
        waitid(Id::PIDFd(self.pidfd.as_fd()), flags) == Ok(WaitStatus::StillAlive)
    }

    /// Stops this program by the same signal, until either of the two is continued or the time is up.
    /// Then both run.
    pub fn follow(&self, deadline: Option<Instant>) {
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()).as_millis());
        let waker = own_copy(WAKER)
            .args([Pid::this(), self.pid].map(|it| it.to_string()))
            .args(left.map(|it| it.to_string()))
            .process_group(0)
            .stderr(Stdio::null())
            .spawn();
        match self.signal {
            _ if !self.lasts() => {}
            Signal::SIGSTOP => drop(raise(Signal::SIGSTOP)),
            signal => drop(act_by_default(signal)),
        }
        if let Ok(mut waker) = waker {
            let _ = waker.kill().and_then(|()| waker.wait());
        }
        if self.lasts() {
            let _ = send_signal(self.pidfd.as_fd(), Signal::SIGCONT as i32);
        }
    }
}

/// If this process is the second copy, does its work and exits.
pub fn serve_if_waker() {
    let Some(words) = started_as(WAKER) else {
        return;
    };
    let mut numbers = words.filter_map(|it| it.to_str()?.parse::<u64>().ok());
    let [parent, command] = [(); 2].map(|()| numbers.next().unwrap_or_default() as i32);
    let (left, began) = (numbers.next().map(Duration::from_millis), Instant::now());
    while getppid().as_raw() == parent {
        let status = Status::of(command).unwrap_or_default();
        let is_stopped = status.field("State").is_some_and(|it| it.starts_with(b"T"));
        // The parent may not have stopped yet, so once is not enough. It ends us when it runs.
        if !is_stopped || left.is_some_and(|it| began.elapsed() >= it) {
            let _ = kill(Pid::from_raw(parent), Signal::SIGCONT);
        }
        thread::sleep(LOOK_EVERY);
    }
    std::process::exit(0);
}
