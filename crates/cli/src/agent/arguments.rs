//! The flags of `agent`, which are those of `sysprof-agent`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Context;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, ValueHint};
use unspool_client::Recorder;

use crate::sampling::Sampling;
use crate::signals::Ignored;
use crate::values::DEFAULT_CAPTURE;

const AFTER_HELP: &str = "\
With --read-fd and --write-fd it serves org.gnome.Sysprof.Agent at / over peer-to-peer D-Bus.
It exits as the command did, and kills the command if that connection closes.

Sysprof's other instruments are accepted, reported as missing through Log, and skipped:
  --memory --disk --net --energy --battery --compositor --gjs --tracefd
  --scheduler --session-bus --system-bus --no-throttle --power-profile=PROFILE

Example:
  unspool agent --perf --decode --capture=app.syscap -- ./app";

/// Record a command for an IDE, with the flags and the protocol of sysprof-agent
#[derive(Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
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

    /// Put the functions' names in the capture, as is done in any case
    #[arg(long)]
    decode: bool,

    #[command(flatten)]
    missing: MissingInstruments,

    #[command(flatten)]
    sampling: Sampling,
}

fn assignment(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let mut parts = text
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(name), Some(value)) if !name.is_empty() => Ok((name.into(), value.into())),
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

    pub(super) fn recorder(&self, forwarded: &[OwnedFd], ignored: &Ignored) -> Recorder {
        let mut command = Command::new(&self.command[0]);
        if self.clear_env {
            command.env_clear();
        }
        command
            .args(&self.command[1..])
            .envs(self.env.iter().cloned());
        if let Some(folder) = &self.directory {
            command.current_dir(folder);
        }
        ignored.pass_to(&mut command);
        let numbers = forwarded.iter().map(AsRawFd::as_raw_fd).collect();
        unspool_sys::fd::pass_to_child(&mut command, numbers);
        let mut recorder = Recorder::command(command)
            .memory(self.memprof)
            .cpu_counters(self.cpu);
        if self.memprof && self.perf && !self.sampling.has_period() {
            recorder = recorder.frequency(unspool_perf::rate::default_frequency());
        }
        self.sampling.apply(recorder)
    }

    /// How the recording differs from the one that was asked for.
    pub(super) fn notices(&self) -> impl Iterator<Item = String> {
        let missing = self.missing.0.iter();
        let unasked = "Unspool takes samples without --perf too, unless it records memory";
        missing
            .map(|flag| format!("Unspool does not support --{flag}, and goes on without it"))
            .chain((!self.perf && !self.memprof).then(|| unasked.into()))
    }
}

/// Those of Sysprof's other instruments that were asked for.
struct MissingInstruments(Vec<&'static str>);

impl MissingInstruments {
    const WITH_VALUE: &str = "power-profile";
    const ALL: [&str; 13] = [
        "memory",
        "disk",
        "net",
        "energy",
        "battery",
        "compositor",
        "gjs",
        "tracefd",
        "scheduler",
        "session-bus",
        "system-bus",
        "no-throttle",
        Self::WITH_VALUE,
    ];
}

impl Args for MissingInstruments {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Self::ALL.map(|name| {
            let flag = Arg::new(name).long(name).hide(true).action(ArgAction::Set);
            match name {
                Self::WITH_VALUE => flag,
                _ => flag.num_args(0).default_missing_value(""),
            }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for MissingInstruments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = Self::ALL
            .into_iter()
            .filter(|name| matches.contains_id(name));
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
