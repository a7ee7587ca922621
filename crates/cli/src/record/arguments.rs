//! The flags of `record`.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::{ArgAction, ArgGroup, Args, ValueHint};
use unspool_client::Recorder;

use crate::sampling::Sampling;
use crate::signals::Ignored;
use crate::values::{self, DEFAULT_CAPTURE, Pids};

const AFTER_HELP: &str = "\
Examples:
  unspool record -- cargo build           a command, with its threads and children
  unspool record -o flame.svg -- ./app    straight to a flame graph
  unspool record -p 1234 -d 30s           a running process, for half a minute
  unspool record --wall -- ./app          where it waits, as well as where it runs
  unspool record --span handle -p 1234    why some calls of a function are slow
  unspool record -e page-faults -- ./app  by another event than time
  unspool record --memory -- ./app        what allocates, what is live at the peak, what leaks
  unspool record --memory -p 1234 -d 1m   what keeps growing in a running service
  unspool record --trace -- ./app         every call, if built with -finstrument-functions
  unspool record -a                       the whole machine, until Ctrl-C
  unspool record --delay 10s -- ./app     without its warm-up
  unspool record -a -- make               the whole machine, while make runs

It exits as the command did (128 plus the signal, if one killed it), or with 125 if the
recording failed, 126 if the command could not be run, and 127 if it was not found.";

/// Profile a command, running processes, a cgroup or the whole machine
#[derive(Args)]
#[command(
    after_help = AFTER_HELP,
    arg_required_else_help = true,
    override_usage = "unspool record [OPTIONS] [--] <COMMAND>...\n       \
                      unspool record [OPTIONS] <-p PID|-a|--cgroup PATH> [-- COMMAND...]",
    group = ArgGroup::new("target").args(["pid", "all", "cgroup"]),
    group = ArgGroup::new("what").args(["pid", "all", "cgroup", "command"]).multiple(true).required(true),
)]
pub struct RecordArgs {
    /// The command to run. With -p, -a or --cgroup it only sets how long to record
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    /// Record these running processes, with their threads and children
    #[arg(short, long, value_parser = values::pids)]
    pid: Vec<Pids>,

    /// Record the whole machine
    #[arg(short, long)]
    all: bool,

    /// Record this cgroup: its folder, or its path below /sys/fs/cgroup
    #[arg(long, value_name = "PATH", value_hint = ValueHint::DirPath)]
    cgroup: Option<PathBuf>,

    /// Record allocations, and samples only with -F, -c, -e or --wall. A command's are
    /// sampled, unless it is --memory=all; --memory=SIZE takes one sample in each SIZE bytes
    #[arg(long, value_name = "all|SIZE", num_args = 0..=1, require_equals = true, value_parser = interval, conflicts_with_all = ["all", "cgroup", "trace"])]
    memory: Option<Option<u32>>,

    /// Record every call of a command built with -finstrument-functions, and samples only with -F, -c, -e or --wall
    #[arg(long, conflicts_with = "target")]
    trace: bool,

    /// Time each call of this function, and say what the slow ones did: a name, a pattern, or two
    /// USDT probes as START..END. It may be repeated, and turns on --wall
    #[arg(long, value_name = "NAME", conflicts_with_all = ["all", "cgroup"], value_parser = span)]
    span: Vec<String>,

    /// Also record the marks, counters and logs that the command sends through Sysprof's collector, as GTK does.
    /// It turns on --wall
    #[arg(long, requires = "command")]
    marks: bool,

    /// Keep only the samples of the calls or marks that take longer, such as 100ms, and of a few others
    #[arg(long, value_name = "TIME", value_parser = slowness)]
    slower_than: Option<Duration>,

    /// Stop after this long, such as 30s or 2m. A command that still runs then gets SIGTERM, with its descendants
    #[arg(short, long, value_parser = positive_duration)]
    duration: Option<Duration>,

    /// Leave out this long at the start, such as a warm-up; --duration counts from then
    #[arg(short = 'D', long, value_name = "TIME", value_parser = delay)]
    delay: Option<Duration>,

    /// Start paused. The signal RTMIN+1 makes any recording go on, and RTMIN pauses it
    #[arg(long, conflicts_with = "delay")]
    paused: bool,

    /// Where to write. A name that ends as one of export's formats, such as .svg, gets that format; any
    /// other that ends in .zst or .gz gets a compressed capture
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_CAPTURE)]
    pub(super) output: PathBuf,

    /// Replace the output even if it is not a capture or an export
    #[arg(long)]
    pub(super) force: bool,

    /// Leave the source code out of an output that ends in .html
    #[arg(long)]
    pub(super) no_source: bool,

    /// Accepted as perf's; call stacks are always recorded
    #[arg(short = 'g', action = ArgAction::Count)]
    with_stacks: u8,

    /// Accepted as perf's; frame pointers and DWARF are each used where they are right
    #[arg(long, value_name = "MODE", value_parser = call_graph, overrides_with = "call_graph")]
    call_graph: Option<String>,

    /// Report started, progress and finished as JSON Lines on descriptor FD [default: 1]
    #[arg(long, value_name = "FD", num_args = 0..=1, default_missing_value = "1", value_parser = descriptor)]
    pub(super) json: Option<RawFd>,

    /// Print no progress and no summary, only errors
    #[arg(short, long)]
    pub(super) quiet: bool,

    #[command(flatten)]
    pub(super) sampling: Sampling,
}

fn interval(text: &str) -> Result<u32, String> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(1);
    }
    match values::size(text).map_err(|cause| format!("{cause}, or all"))? {
        0 => Err("expected a size above zero, or all".into()),
        bytes => Ok(bytes),
    }
}

fn call_graph(text: &str) -> Result<String, &'static str> {
    let is_mode = matches!(
        text.to_ascii_lowercase().split(',').next(),
        Some("fp" | "dwarf" | "lbr")
    );
    is_mode
        .then(|| text.into())
        .ok_or("expected fp, dwarf or lbr; the flag can be left out")
}

fn span(text: &str) -> Result<String, &'static str> {
    let is_name = !text.trim().is_empty() && !text.contains(char::is_control);
    is_name
        .then(|| text.trim().into())
        .ok_or("expected a function's name")
}

fn slowness(text: &str) -> Result<Duration, String> {
    // A bare number is seconds everywhere else, and would hardly be meant as that here.
    if !text.contains(char::is_alphabetic) {
        return Err(format!("give a unit, as in {}ms", text.trim()));
    }
    Some(positive_duration(text)?)
        .filter(|it| it.as_secs() <= 3600)
        .ok_or("expected at most 1h".into())
}

/// A bare number is seconds here, and milliseconds to perf.
fn delay(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if number >= 100.0 => Err(format!("give a unit, as in {number}ms or {number}s")),
        _ => values::duration(text),
    }
}

fn descriptor(text: &str) -> Result<RawFd, &'static str> {
    text.parse()
        .map_err(|_| "expected a descriptor's number; put -- before the command")
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    match values::duration(text)? {
        Duration::ZERO => Err("expected a duration longer than zero".into()),
        duration => Ok(duration),
    }
}

impl RecordArgs {
    /// `--memory all` would run a command called `all`.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let first = self.command.first().and_then(|it| it.to_str());
        match first.filter(|it| self.memory == Some(None) && interval(it).is_ok()) {
            Some(value) => anyhow::bail!("write --memory={value}"),
            None => Ok(()),
        }
    }

    /// From the start to the latest end.
    pub(super) fn length(&self) -> Option<Duration> {
        Some(
            self.duration?
                .saturating_add(self.delay.unwrap_or_default()),
        )
    }

    pub(super) fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub(super) fn recorder(&self, ignored: &Ignored) -> Recorder {
        let command = self.command.split_first().map(|(program, arguments)| {
            let mut command = Command::new(program);
            ignored.pass_to(command.args(arguments));
            command
        });
        let running = match &self.cgroup {
            Some(path) => Some(Recorder::cgroup(path)),
            None if self.all => Some(Recorder::everything()),
            None => (!self.pid.is_empty()).then(|| Recorder::processes(self.pid.concat())),
        };
        let recorder = self.sampling.apply(match (running, command) {
            (Some(running), Some(command)) => running.while_running(command),
            (Some(running), None) => running,
            (None, Some(command)) => Recorder::command(command),
            (None, None) => unreachable!("clap requires the group `what`"),
        });
        let recorder = match self.memory {
            Some(Some(bytes)) => recorder.memory_interval(bytes),
            sampled => recorder.memory(sampled.is_some()),
        };
        let mut recorder = self
            .span
            .iter()
            .fold(recorder.trace(self.trace), |recorder, it| recorder.span(it));
        if self.marks {
            recorder = recorder.marks(true).wall(true);
        }
        if let Some(time) = self.slower_than {
            recorder = recorder.slower_than(time);
        }
        recorder = match self.delay.filter(|it| !it.is_zero()) {
            Some(delay) => recorder.delay(delay),
            None => recorder.paused(self.paused),
        };
        match self.duration {
            Some(duration) => recorder.duration(duration),
            None => recorder,
        }
    }

    /// Tells that sampling has begun, where no command's output would.
    pub(super) fn announcement(&self) -> String {
        let subject = match (&self.pid.concat()[..], self.all) {
            (_, true) => "the whole machine".into(),
            ([], _) => "the cgroup".into(),
            ([pid], _) => format!("process {pid}"),
            (pids, _) => format!("{} processes", pids.len()),
        };
        let span = self.duration.map(humantime::format_duration);
        let span = span.map(|span| format!(" for {span}")).unwrap_or_default();
        let start = match self.delay {
            _ if self.paused => format!(
                ", once `kill -RTMIN+1 {}` has ended the pause",
                std::process::id()
            ),
            Some(delay) => format!(", after {}", humantime::format_duration(delay)),
            None => String::new(),
        };
        format!("Recording {subject}{span}{start}. Press Ctrl-C to stop.")
    }
}
