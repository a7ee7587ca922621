//! Signals during a recording.
//!
//! While a command runs they are the command's: the recording ends when the command does, so a
//! program that handles Ctrl-C is recorded to its end. Without a command they end the recording.
//! The first two real-time signals are always ours: they pause it, and make it go on.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::libc::{SI_KERNEL, SIGRTMIN};
use nix::sys::signal::Signal::{self, *};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use unspool_client::Handle;
use unspool_perf::Status;
use unspool_sys::child::{act_by_default, ignore_signals};

use crate::{job_control, terminal};

const ENDING: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// Caught whatever their action was. An ignored SIGCHLD discards the command's exit status, and
/// SIGXFSZ would kill where a write can just fail.
const DISARMED: [Signal; 2] = [SIGCHLD, SIGXFSZ];

/// The signals that this program was started with ignored, as under `nohup`.
pub struct Ignored(Vec<Signal>);

impl Ignored {
    pub fn at_start() -> Self {
        let mask = Status::own().mask("SigIgn");
        let is_ignored = |signal: &Signal| mask.unwrap_or(0) >> (*signal as u32 - 1) & 1 == 1;
        let caught = ENDING.into_iter().chain(DISARMED).chain([SIGTSTP]);
        let pipe = unspool_sys::sigpipe::was_ignored().then_some(SIGPIPE);
        Self(caught.filter(is_ignored).chain(pipe).collect())
    }

    /// For a signal that has another use.
    pub fn add(&mut self, signal: Signal) {
        self.0.push(signal);
    }

    /// Has the command ignore them too, although this program catches them.
    pub fn pass_to(&self, command: &mut Command) {
        ignore_signals(command, self.0.iter().map(|&it| it as i32).collect());
    }
}

/// The thread that takes this program's signals.
#[derive(Default)]
pub struct Relay {
    saw_ctrl_c: AtomicBool,
    capture_is_safe: AtomicBool,
    deadline: OnceLock<Instant>,
}

impl Relay {
    /// Starts it. Whenever the program is to be suspended, `around_suspend` gets the function that does it.
    pub fn start(
        handle: Handle,
        ignored: Ignored,
        around_suspend: impl Fn(&dyn Fn()) + Send + 'static,
    ) -> anyhow::Result<Arc<Self>> {
        let caught = ENDING.into_iter().chain(DISARMED).chain([SIGTSTP]);
        let turns = [SIGRTMIN(), SIGRTMIN() + 1];
        let signals =
            SignalsInfo::<WithRawSiginfo>::new(caught.map(|signal| signal as i32).chain(turns));
        let mut signals = signals.context("cannot handle signals")?;
        let relay = Arc::new(Self::default());
        let shared = relay.clone();
        thread::Builder::new().spawn(move || {
            for info in signals.forever() {
                let Ok(signal) = Signal::try_from(info.si_signo) else {
                    let turned = if info.si_signo == turns[0] {
                        handle.pause()
                    } else {
                        handle.resume()
                    };
                    turned.unwrap_or_else(terminal::warning);
                    continue;
                };
                let from_terminal = info.si_code == SI_KERNEL;
                // A script's background job has SIGINT ignored, yet `kill -INT` should stop it.
                let is_ignored = ignored.0.contains(&signal) && (from_terminal || signal != SIGINT);
                match (signal, handle.command()) {
                    // After the recording, it is we who stop the command.
                    (SIGCHLD, Some(command)) if !handle.is_stopped() => {
                        if let Some(stop) = job_control::Suspension::of(&command) {
                            around_suspend(&|| stop.follow(shared.deadline.get().copied()));
                        }
                    }
                    _ if is_ignored || DISARMED.contains(&signal) => {}
                    // A command may ignore it, or tidy the screen first. If it stops, we follow.
                    (SIGTSTP, Some(_)) if !handle.is_stopped() && job_control::has_terminal() => {
                        if !from_terminal {
                            let _ = handle.signal_command(SIGTSTP as i32);
                        }
                    }
                    (SIGTSTP, _) => around_suspend(&|| drop(act_by_default(SIGTSTP))),
                    _ => shared.deliver(signal, from_terminal, &handle),
                }
            }
        })?;
        Ok(relay)
    }

    fn deliver(&self, signal: Signal, from_terminal: bool, handle: &Handle) {
        if signal == SIGINT && from_terminal {
            self.saw_ctrl_c.store(true, Ordering::SeqCst);
        }
        // A terminal signals its whole foreground group, so the command has had this one. The
        // exception is the hangup that goes to a session's leader alone.
        let leads_session = nix::unistd::getsid(None) == Ok(nix::unistd::getpid());
        let command_has_it = from_terminal && !(signal == SIGHUP && leads_session);
        let to_send = if command_has_it { 0 } else { signal as i32 };
        if handle.signal_command(to_send).is_ok() {
            return;
        }
        // Afterwards it may be safe because of this very signal.
        let was_safe = self.capture_is_safe.load(Ordering::SeqCst);
        handle.stop();
        if was_safe {
            let _ = act_by_default(signal);
        }
    }

    /// Has the program go on when the time is up, also if its command is stopped then.
    pub fn wake_after(&self, duration: Option<Duration>) {
        if let Some(deadline) = duration.and_then(|it| Instant::now().checked_add(it)) {
            let _ = self.deadline.set(deadline);
        }
    }

    /// From now on a signal ends this program at once, unless a command is still there to take it.
    pub fn capture_is_safe(&self) {
        self.capture_is_safe.store(true, Ordering::SeqCst);
    }

    /// Dies of Ctrl-C if the command did, since a shell leaves a loop only then.
    pub fn follow_ctrl_c(&self, command_died_of: Option<i32>) {
        if command_died_of == Some(SIGINT as i32) && self.saw_ctrl_c.load(Ordering::SeqCst) {
            let _ = act_by_default(SIGINT);
        }
    }
}
