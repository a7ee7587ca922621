//! The flags of `agent`, which are those of `sysprof-agent`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, Args, ValueHint};
use unspool_client::Recorder;

use super::guests::{self, Guests};
use super::meters;
use crate::command_line::same_job;
use crate::sampling::Sampling;
use crate::signals::Ignored;
use crate::values::DEFAULT_CAPTURE;

const AFTER_HELP: &str = "\
With --read-fd and --write-fd it serves org.gnome.Sysprof.Agent at / over peer-to-peer D-Bus.
It exits as the command did, and kills the command if that connection closes.

These of Sysprof's instruments are accepted, reported as missing through Log, and skipped:
  --session-bus --system-bus --no-throttle --power-profile=PROFILE

Example:
  unspool agent --perf --decode --capture=app.syscap -- ./app";
/// Those flags.
const MISSING: &str = "session-bus system-bus no-throttle power-profile";

fn missing_instruments() -> impl Iterator<Item = Arg> {
    let flag = |name| Arg::new(name).long(name).hide(true);
    (MISSING.split(' ')).map(move |it| flag(it).num_args(usize::from(it == "power-profile")))
}

/// Record a command for an IDE, with the flags and the protocol of sysprof-agent
#[derive(Args)]
#[command(after_help = AFTER_HELP, args_override_self = true, args = missing_instruments())]
pub struct AgentArgs {
    /// The command to run and record
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// Where to write the capture
    #[arg(long, value_name = "PATH", default_value = DEFAULT_CAPTURE)]
    pub(super) capture: PathBuf,

    /// Replace the capture's file even if it holds something else
    #[arg(long)]
    pub(super) force: bool,

    /// The command's working folder
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath)]
    directory: Option<PathBuf>,

    /// Set a variable for the command (repeatable)
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(assignment))]
    env: Vec<(OsString, OsString)>,

    /// Give the command no variables but those of --env
    #[arg(long)]
    clear_env: bool,

    /// Let the command inherit this descriptor (repeatable)
    #[arg(long, value_name = "FD")]
    forward_fd: Vec<RawFd>,

    /// The descriptor on which D-Bus messages arrive
    #[arg(long, value_name = "FD", requires = "write_fd")]
    pub(super) read_fd: Option<RawFd>,

    /// The descriptor on which D-Bus messages leave
    #[arg(long, value_name = "FD", requires = "read_fd")]
    pub(super) write_fd: Option<RawFd>,

    /// Take samples, as is done in any case but with --memprof
    #[arg(long)]
    perf: bool,

    /// Record allocations, sampled by their bytes
    #[arg(long)]
    memprof: bool,

    /// Record each CPU's load and frequency
    #[arg(long)]
    cpu: bool,

    /// Record how much of the machine's memory is in use
    #[arg(long)]
    memory: bool,

    /// Record each disk's reads and writes
    #[arg(long)]
    disk: bool,

    /// Record each network interface's traffic
    #[arg(long)]
    net: bool,

    /// Record each battery's charge
    #[arg(long)]
    battery: bool,

    /// Record the processor's power, through the daemon
    #[arg(long)]
    energy: bool,

    /// Have GNOME Shell record its frames
    #[arg(long)]
    compositor: bool,

    /// Have GJS record its JavaScript stacks and its marks
    #[arg(long)]
    gjs: bool,

    /// Give the command SYSPROF_TRACE_FD, and add the capture that it writes there
    #[arg(long)]
    tracefd: bool,

    /// Record what the command sends through Sysprof's collector, as the last three do too
    #[arg(long)]
    marks: bool,

    /// Record when each of the command's threads has a CPU
    #[arg(long)]
    scheduler: bool,

    /// Put the functions' names in the capture, as is done in any case
    #[arg(long)]
    decode: bool,

    #[command(flatten)]
    sampling: Sampling,
}

fn assignment(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
    match Vec::from_iter(parts.map(OsStr::from_bytes))[..] {
        [name, value] if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("expected NAME=VALUE"),
    }
}

impl AgentArgs {
    /// Takes the forwarded descriptors, and closes all others that were inherited.
    pub(super) fn take_forwarded(&self) -> anyhow::Result<Vec<OwnedFd>> {
        let numbers = BTreeSet::from_iter(self.forward_fd.iter().copied());
        let is_standard = |number: &RawFd| (0..=nix::libc::STDERR_FILENO).contains(number);
        let take = |number| {
            unspool_sys::fd::take_inherited(number)
                .with_context(|| format!("--forward-fd={number}"))
        };
        let numbers = numbers.into_iter().filter(|number| !is_standard(number));
        let forwarded = numbers.map(take).collect::<Result<_, _>>()?;
        unspool_sys::fd::close_untaken()?;
        Ok(forwarded)
    }

    pub(super) fn recorder(
        &self,
        forwarded: &[OwnedFd],
        ignored: &Ignored,
        guests: &mut Guests,
    ) -> anyhow::Result<Recorder> {
        let mut command = Command::new(&self.command[0]);
        if self.clear_env {
            command.env_clear();
        }
        command.args(&self.command[1..]).envs(self.env.clone());
        if let Some(folder) = &self.directory {
            command.current_dir(folder);
        }
        ignored.pass_to(&mut command);
        let numbers = forwarded.iter().map(AsRawFd::as_raw_fd).collect();
        unspool_sys::fd::pass_to_child(&mut command, numbers);
        for (is_wanted, variable) in [
            (self.gjs, "GJS_TRACE_FD"),
            (self.tracefd, "SYSPROF_TRACE_FD"),
        ] {
            is_wanted
                .then(|| guests.offer(&mut command, variable))
                .transpose()?;
        }
        let mut recorder = Recorder::command(command)
            .marks(self.marks || self.tracefd || self.gjs || self.compositor)
            .scheduler(self.scheduler)
            .memory(self.memprof)
            .cpu_counters(self.cpu);
        if self.memprof && self.perf && !self.sampling.has_period() {
            recorder = recorder.frequency(unspool_perf::rate::default_frequency());
        }
        Ok(self.sampling.apply(recorder))
    }

    /// Starts the instruments that are outside the command. One that this machine lacks is told of, and skipped.
    pub(super) fn start_guests(
        &self,
        guests: &mut Guests,
        log: impl Fn(&str),
    ) -> anyhow::Result<()> {
        for (is_wanted, flag, service) in [
            (self.energy, "energy", guests::ENERGY),
            (self.compositor, "compositor", guests::COMPOSITOR),
        ] {
            if let Some(Err(cause)) = is_wanted.then(|| guests.ask(service)) {
                log(&format!("--{flag} is skipped: {cause}"));
            }
        }
        let all = [
            (self.memory, "memory", meters::MEMORY),
            (self.disk, "disk", meters::DISKS),
            (self.net, "net", meters::NETWORK),
            (self.battery, "battery", meters::BATTERIES),
        ];
        let (found, missing): (Vec<_>, Vec<_>) = all
            .into_iter()
            .filter(|it| it.0)
            .partition(|it| it.2.is_there());
        missing
            .iter()
            .for_each(|it| log(&format!("--{} is skipped: this machine shows none", it.1)));
        (!found.is_empty())
            .then(|| guests.measure(found.iter().map(|it| it.2).collect()))
            .transpose()
            .map(drop)
    }

    /// How the recording differs from the one that was asked for.
    pub(super) fn notices(&self) -> impl Iterator<Item = String> {
        let mut words = Vec::from_iter(same_job().map(|it| format!("{}=", it.display())));
        words.truncate(words.len().saturating_sub(self.command.len()));
        let is_given =
            move |flag: &&str| words.iter().any(|it| it.starts_with(&format!("--{flag}=")));
        let unasked = "Unspool takes samples without --perf too, unless it records memory";
        (MISSING.split(' ').filter(is_given))
            .map(|flag| format!("Unspool does not support --{flag}, and goes on without it"))
            .chain((!self.perf && !self.memprof).then(|| unasked.into()))
    }
}
