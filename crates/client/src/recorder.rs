//! A recording's settings, and the order in which it is set up.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use unspool_capture::{Codec, Settings};

use crate::command::Held;
use crate::draft::{Contents, Draft};
use crate::recording::Schedule;
use crate::request::{Commission, OpenTarget};
use crate::stream::{Inflow, Route};
use crate::{Error, ErrorKind, Handle, Recording, daemon, local, preload, spans};

#[derive(Debug)]
enum NamedTarget {
    Command,
    Processes(Vec<u32>),
    Cgroup(PathBuf),
    Everything,
}

/// The settings of one recording.
#[derive(Debug)]
#[must_use = "nothing is recorded until `start` is called"]
pub struct Recorder {
    subject: NamedTarget,
    command: Option<Command>,
    settings: Settings,
    schedule: Schedule,
    output: Option<PathBuf>,
    is_compressed: bool,
    route: Route,
    terminal_prompt: bool,
    runtime_flags: bool,
    handle: Handle,
}

fn open_output(path: &Path) -> Result<(Draft, File), Error> {
    let draft = Draft::new(path, Contents::Capture, true)?;
    let file = draft.file.try_clone().map_err(Error::writing(path))?;
    Ok((draft, file))
}

impl Recorder {
    fn new(subject: NamedTarget) -> Self {
        Self {
            subject,
            command: None,
            settings: Settings::default(),
            schedule: Schedule::default(),
            output: None,
            is_compressed: false,
            route: Route::Auto,
            terminal_prompt: false,
            runtime_flags: false,
            handle: Handle::new(),
        }
    }

    /// Runs a command, and records it with its threads and children from its exec to its exit.
    pub fn command(command: Command) -> Self {
        Self::new(NamedTarget::Command).while_running(command)
    }

    /// Records running processes with their threads and children, until all those named have ended.
    pub fn processes(pids: impl IntoIterator<Item = u32>) -> Self {
        Self::new(NamedTarget::Processes(pids.into_iter().collect()))
    }

    /// Records a cgroup and those below it. The path is its folder, or is below `/sys/fs/cgroup`.
    pub fn cgroup(path: impl Into<PathBuf>) -> Self {
        Self::new(NamedTarget::Cgroup(path.into()))
    }

    /// Records the whole machine.
    pub fn everything() -> Self {
        Self::new(NamedTarget::Everything)
    }

    /// Runs a command once sampling has begun, and ends the recording when that ends.
    pub fn while_running(mut self, command: Command) -> Self {
        self.command = Some(command);
        self
    }

    /// Sets the samples a second on each CPU. The default is 971, or less if the kernel allows
    /// no more.
    ///
    /// A rate at or near a round one is lowered by about 2%, to keep it out of step with programs that follow a clock.
    pub fn frequency(mut self, hertz: u32) -> Self {
        self.settings.frequency = Some(hertz);
        self
    }

    /// Accounts for all of each thread's time: running, waiting for a CPU, and blocked.
    ///
    /// Each sample then has a [state](unspool_capture::State), and a wait has a weight of its own.
    pub fn wall(mut self, wanted: bool) -> Self {
        self.settings.wall = wanted.then_some(true);
        self
    }

    /// Times each call of the functions with this name or pattern, or the time between two USDT probes that are
    /// given as `START..END`. It may be called several times, and turns on [`wall`](Self::wall).
    pub fn span(mut self, name: &str) -> Self {
        let earlier = self.settings.spans.map(|it| it + "\n").unwrap_or_default();
        self.settings.spans = Some(earlier + name);
        self.wall(true)
    }

    /// Keeps only the samples of the calls and the marks that take longer than this, and of a few others.
    pub fn slower_than(mut self, time: Duration) -> Self {
        self.settings.slower_than = Some(time.as_micros().try_into().unwrap_or(u32::MAX));
        self
    }

    /// Also records the marks, counters and logs that a command sends through Sysprof's collector.
    /// The command gets `SYSPROF_CONTROL_FD`.
    pub fn marks(mut self, wanted: bool) -> Self {
        self.settings.marks = wanted.then_some(true);
        self
    }

    /// Also writes a mark for each time that a thread has a CPU, which Sysprof shows.
    pub fn scheduler(mut self, wanted: bool) -> Self {
        self.settings.scheduler = wanted.then_some(true);
        self
    }

    /// Samples by an event in place of the clock. It has perf's name, such as `page-faults`,
    /// `cache-misses` or `syscalls:sys_enter_write`.
    pub fn event(mut self, name: impl Into<String>) -> Self {
        self.settings.event = Some(name.into());
        self
    }

    /// Takes a sample after every so many events, or nanoseconds of the clock.
    pub fn period(mut self, count: u32) -> Self {
        self.settings.period = Some(count);
        self
    }

    /// Records allocations, in place of samples. A command's are sampled by their bytes, and those of
    /// running processes are seen by probes.
    ///
    /// The CPU is sampled as well if a [frequency](Self::frequency), a [period](Self::period), an
    /// [event](Self::event) or [`wall`](Self::wall) is set.
    /// A command gets `LD_PRELOAD`, with a library that is kept in `unspool-UID` in the temporary folder.
    pub fn memory(mut self, wanted: bool) -> Self {
        self.settings.memory = wanted.then_some(true);
        self
    }

    /// As [`Self::memory`] for a command, with a sample in each so many bytes. With 1, every allocation is recorded.
    pub fn memory_interval(mut self, bytes: u32) -> Self {
        self.settings.memory_interval = Some(bytes);
        self.memory(true)
    }

    /// Records every entry and exit of a command's functions that were built with
    /// `-finstrument-functions`. It works as [`Self::memory`] does for a command, but not together with it.
    pub fn trace(mut self, wanted: bool) -> Self {
        self.settings.trace = wanted.then_some(true);
        self
    }

    /// Also records each CPU's load and frequency five times a second, as Sysprof's counters.
    pub fn cpu_counters(mut self, wanted: bool) -> Self {
        self.settings.cpu_counters = wanted.then_some(true);
        self
    }

    /// Has a recording come in intervals, as `unspool watch` and `unspool top` read it.
    #[doc(hidden)]
    pub fn interval(mut self, length: Duration) -> Self {
        self.settings.interval = Some(length.as_millis().try_into().unwrap_or(u32::MAX));
        self
    }

    /// Has the kernel copy this many bytes of stack for each sample, from 512 to 65,536, unless
    /// [`Self::bpf`] is required. The default is the most that can be carried without loss.
    pub fn stack_size(mut self, bytes: u32) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// Requires that BPF collects the stacks, at any depth, or has the kernel copy their tops.
    ///
    /// By default BPF is used where it can be, and a warning says when it could not.
    pub fn bpf(mut self, wanted: bool) -> Self {
        self.settings.bpf = Some(wanted);
        self
    }

    /// Requires kernel frames, or leaves them out along with the time spent in the kernel.
    ///
    /// By default they are taken unless they alone would bring a refusal or a password prompt.
    pub fn kernel_frames(mut self, wanted: bool) -> Self {
        self.settings.kernel = Some(wanted);
        self
    }

    /// Gives a command that is recorded `JAVA_TOOL_OPTIONS`, which makes a JVM note all that it inlines.
    ///
    /// By default it does not get that, since the program notices: a JVM prints a line.
    pub fn runtime_flags(mut self, wanted: bool) -> Self {
        self.runtime_flags = wanted;
        self
    }

    /// Starts paused, until [`Handle::resume`].
    pub fn paused(mut self, wanted: bool) -> Self {
        self.settings.paused = wanted.then_some(true);
        self
    }

    /// Starts paused, and goes on after this long. The [`duration`](Self::duration) counts from then.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.schedule.delay = Some(delay);
        self.paused(true)
    }

    /// Takes only one stack of each thread and task of running processes, and then ends by itself.
    #[doc(hidden)]
    pub fn snapshot(mut self) -> Self {
        self.settings.snapshot = Some(true);
        self.wall(true)
    }

    /// Ends the recording after this long at the latest. A command runs on.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.schedule.duration = Some(duration);
        self
    }

    /// Saves the capture in a file. Only its owner can read it afterwards. A name that ends in
    /// `.zst` or `.gz` has it compressed as it arrives.
    ///
    /// One that exists is replaced once the new capture is whole. What a failed recording has got by
    /// then is kept beside it, with `.part` added to the name.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.output = Some(path.clone());
        self.destined_for(&path)
    }

    /// For a caller that saves the capture itself, under this name.
    #[doc(hidden)]
    pub fn destined_for(mut self, path: &Path) -> Self {
        self.is_compressed = Codec::for_path(path).is_some();
        self
    }

    /// Chooses who opens the perf events.
    pub fn route(mut self, route: Route) -> Self {
        self.route = route;
        self
    }

    /// Lets polkit ask for a password on this process's terminal, instead of on the desktop.
    pub fn terminal_prompt(mut self, allowed: bool) -> Self {
        self.terminal_prompt = allowed;
        self
    }

    /// A way to stop the recording, or to cancel its start, from another thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Starts the recording. When this returns, sampling has begun and the command has started.
    ///
    /// It may wait for a password. If it fails, the command has not run.
    pub fn start(mut self) -> Result<Recording, Error> {
        // Forking first keeps the recording's descriptors and raised limits from the command.
        let adds_flags = self.runtime_flags
            && matches!(self.subject, NamedTarget::Command | NamedTarget::Everything);
        let mut arena = None;
        if let (NamedTarget::Command, Some(command)) = (&self.subject, &mut self.command) {
            let may_probe = self.settings.spans.is_some()
                || self.settings.memory == Some(true) && self.settings.wants_bpf();
            let mut files = may_probe.then(|| spans::files_of(command)).flatten();
            if let Some(subject) = self.settings.preloaded() {
                let (memory, library) = preload::prepare(command, subject)?;
                files
                    .iter_mut()
                    .for_each(|it| it.extend(["\n", &library.to_string_lossy()]));
                arena = Some(memory);
            }
            self.settings.span_files = files;
        }
        let collector = match (self.settings.marks, &mut self.command) {
            (None, _) => None,
            (_, Some(command)) => Some(spans::offer_collector(command)?),
            _ => {
                return Err(Error::invalid(
                    "only a command can be given the way to send its marks: name one",
                ));
            }
        };
        let program = self.command.as_ref().map(|it| it.get_program().into());
        let held = self.command.take().map(|it| Held::new(it, adds_flags));
        let held = held.transpose()?;
        // Sysprof opens neither a compressed capture nor packs.
        let is_packed = self.is_compressed && self.settings.is_exhaustive();
        self.settings.packed = is_packed.then_some(true);
        let request = Commission {
            target: self.open_target(held.as_ref())?,
            program,
            settings: self.settings.clone(),
            arena,
            collector: collector.map(|[ours, _]| ours),
        };
        // Numbers that are out of range are refused before anyone is asked for a password.
        unspool_broker::Plan::check(&request.settings).map_err(Error::invalid)?;
        let output = self.output.as_deref().map(open_output).transpose()?;
        let mut stream = self.connect(&request)?;
        output.iter().try_for_each(|it| it.0.empty())?;
        let pidfd = held.as_ref().map(|held| &held.process.pidfd);
        self.handle
            .attach(&stream.socket, pidfd, self.settings.may_pause())?;
        let command = held.map(Held::release).transpose()?;
        let watched = match &command {
            Some(command) => vec![command.pidfd.clone()],
            None => Vec::from_iter(request.target.named().iter().map(|it| it.pidfd.clone())),
        };
        stream.arena = request.arena;
        Ok(Recording::new(
            stream,
            output,
            command,
            watched,
            self.handle,
            self.schedule,
        ))
    }

    fn open_target(&self, held: Option<&Held>) -> Result<OpenTarget, Error> {
        match &self.subject {
            NamedTarget::Command => Ok(OpenTarget::Processes {
                processes: Vec::from_iter(held.map(|it| it.process.clone())),
                from_exec: true,
            }),
            NamedTarget::Processes(pids) => OpenTarget::processes(pids.clone()),
            NamedTarget::Cgroup(path) => OpenTarget::cgroup(path),
            NamedTarget::Everything => Ok(OpenTarget::Everything),
        }
    }

    fn connect(&self, request: &Commission) -> Result<Inflow, Error> {
        let through_daemon = || daemon::start(request, &self.handle, self.terminal_prompt);
        let locally = match self.route {
            Route::Local => return local::start(request),
            Route::Daemon => return through_daemon(),
            Route::Auto => match daemon::start_if_better(request, &self.handle)
                .map_or_else(|| local::start(request), Ok)
            {
                Err(error) if error.kind() != ErrorKind::InvalidRequest => error,
                result => return result,
            },
        };
        through_daemon().map_err(|remotely| {
            let kind = match remotely.kind() {
                ErrorKind::Cancelled => return remotely,
                ErrorKind::Unavailable => locally.kind(),
                kind => kind,
            };
            let message = format!(
                "neither way of recording works\nlocally: {locally}\nthrough the daemon: {remotely}"
            );
            Error::new(kind, message)
        })
    }
}
