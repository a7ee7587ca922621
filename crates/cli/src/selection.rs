//! The arguments that the readers of captures share: which capture, which samples, and which names.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use unspool_account::Account;
use unspool_capture::{Capture, Import, State, Subject, Waits};
use unspool_profile::{Filter, HeapMeasure, Profile, View};
use unspool_reader::{FileBroker, Period, Reader, series};
use unspool_symbolize::{Debuginfod, Detail, NameOptions};

use crate::command_line::same_job;
use crate::moment::TimeFlag;
use crate::values::{self, DEFAULT_CAPTURE};
use crate::{download_bar, terminal};

/// The most warnings about files that are shown. A capture from another machine has hundreds.
const MAX_WARNINGS: usize = 8;

#[derive(clap::Args)]
pub struct CapturePath {
    /// A capture, a folder of `unspool watch`, perf.data, pprof, folded stacks or a .cpuprofile; - is standard input [default: unspool.syscap, or else perf.data]
    file: Option<PathBuf>,

    /// The capture, as perf names it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CaptureArgs {
    #[command(flatten)]
    pub input: CapturePath,

    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Keep only these processes: names, pids or patterns, with commas or repeated
    #[arg(short, long, visible_alias = "pid", value_name = "NAME|PID")]
    process: Vec<String>,

    /// Keep only these threads, such as 'main,worker-*'
    #[arg(short, long, visible_alias = "tid", value_name = "NAME|TID")]
    thread: Vec<String>,

    /// Skip what came before this time: from the start, such as 1.5s, or by the clock, such as 14:05 or '10m ago'
    #[arg(long, value_name = "TIME")]
    from: Option<TimeFlag>,

    /// Skip what came after this time
    #[arg(long, value_name = "TIME")]
    to: Option<TimeFlag>,

    /// Of a recording with --wall, keep only the time in these states
    #[arg(long, value_name = "STATE", value_delimiter = ',')]
    state: Vec<StateName>,

    /// Of a recording with --wall, keep only the chain of work that set the wall time, or that of the slowest call of --span
    #[arg(long, conflicts_with_all = ["subject", "measure"])]
    critical_path: bool,

    /// Of a recording with --span or --marks, keep only the time in these calls or marks
    #[arg(long, value_name = "NAME", conflicts_with_all = ["subject", "measure"])]
    span: Option<String>,

    /// Keep only the time in the calls or marks that took longer, and take those for the slow ones
    #[arg(long, value_name = "TIME", value_parser = values::duration, conflicts_with_all = ["subject", "measure"])]
    slower_than: Option<Duration>,

    /// Which kind to show, of a capture that holds several [default: samples, if any were asked for]
    #[arg(long, value_name = "KIND")]
    subject: Option<SubjectName>,

    /// Which event to show of a perf.data, or which type of sample of a pprof profile
    #[arg(short, long, value_name = "NAME")]
    pub event: Option<String>,

    /// Of a recording with --memory, which allocations to show [default: allocated]
    #[arg(long, value_name = "WHICH")]
    measure: Option<MeasureName>,

    /// Set for a format that has several measures.
    #[arg(skip)]
    pub keeps_all_blocks: bool,

    /// Set where no single allocation is shown.
    #[arg(skip)]
    pub only_sums: bool,

    /// Set once the warnings would only be repeated.
    #[arg(skip)]
    pub is_quiet: bool,

    /// Leave out kernel frames; their time goes to the user function that entered the kernel
    #[arg(long)]
    no_kernel: bool,

    /// Keep only the samples that go through these functions: names, parts of them or patterns
    #[arg(long, value_name = "NAME")]
    focus: Vec<String>,

    /// Leave out the samples that go through these functions
    #[arg(long, value_name = "NAME")]
    ignore: Vec<String>,

    /// Which frames of a program in an interpreter or a JIT to show
    #[arg(long, value_name = "WHICH", default_value = "mixed")]
    frames: FramesName,

    /// Show a recursion once, however deep it goes
    #[arg(long)]
    fold_recursion: bool,

    /// Leave out inlined functions and source lines, and read no DWARF
    #[arg(long, alias = "no-inline", help_heading = "Names")]
    pub no_inlines: bool,

    /// Also look in this folder for programs, debug files and source; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Names")]
    pub debug_dir: Vec<PathBuf>,

    /// Do not ask the servers in DEBUGINFOD_URLS for debug files
    #[arg(long, help_heading = "Names")]
    no_debuginfod: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum StateName {
    /// On a CPU
    Running,
    /// Waiting for a CPU
    Runnable,
    /// Waiting for a lock, a timer, data, a disk or a child
    Blocked,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SubjectName {
    /// Those of the clock or another event, and waits
    Samples,
    /// What --memory has recorded
    Allocations,
    /// What --trace has recorded
    Calls,
    /// The waits of goroutines, asyncio tasks and virtual threads, which --wall records
    Tasks,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum MeasureName {
    /// All of them
    Allocated,
    /// Those that were live when the most bytes were
    Peak,
    /// Those that were never freed
    Leaked,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FramesName {
    /// The language's and the native ones, without the plumbing of an interpreter, or of new and Vec
    Mixed,
    /// Only the language's
    Language,
    /// Only the native ones
    Native,
    /// Every frame
    All,
}

impl From<FramesName> for View {
    fn from(name: FramesName) -> Self {
        match name {
            FramesName::Mixed => Self::Mixed,
            FramesName::Language => Self::Language,
            FramesName::Native => Self::Native,
            FramesName::All => Self::All,
        }
    }
}

fn is_export(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(unspool_profile::Format::is_export)
}

pub fn debuginfod() -> Option<Debuginfod> {
    Debuginfod::from_environment(download_bar::new())
}

impl CapturePath {
    pub fn path(&self) -> &Path {
        let usual = || {
            [DEFAULT_CAPTURE, "perf.data"]
                .map(Path::new)
                .into_iter()
                .find(|it| it.exists())
        };
        self.input
            .as_deref()
            .or(self.file.as_deref())
            .or_else(usual)
            .unwrap_or(Path::new(DEFAULT_CAPTURE))
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", self.path().display())
    }

    pub fn file(&self, period: Period) -> anyhow::Result<File> {
        let path = self.path();
        match path.to_str() {
            Some("-") if io::stdin().is_terminal() => {
                bail!("standard input is a terminal, not a capture")
            }
            Some("-") => Ok(io::stdin().as_fd().try_clone_to_owned()?.into()),
            Some(DEFAULT_CAPTURE) if matches!(path.try_exists(), Ok(false)) => {
                bail!(
                    "there is no {DEFAULT_CAPTURE} here; name a capture, or make one with `unspool record`"
                )
            }
            _ if path.extension().is_some_and(|it| it == "html") && is_export(path) => {
                let path = path.display();
                bail!("{path} is a finished page, not a capture; open it in a browser")
            }
            _ => series::open(path, period, terminal::warn).with_context(|| self.cannot_read()),
        }
    }

    /// Starts a reader for the same command line, and gives it the capture.
    pub fn start_reader(
        &self,
        period: Period,
        servers: Option<Debuginfod>,
    ) -> anyhow::Result<Reader> {
        let file = self.file(period)?;
        let reader = Reader::start(same_job(), Stdio::inherit(), servers)?;
        reader.give_capture(file, period).map(|()| reader)
    }

    /// The capture, in the reader.
    pub fn open(
        &self,
        event: Option<&str>,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<(Capture, Period)> {
        (file_broker.next_capture(event, terminal::warn)).with_context(|| self.cannot_read())
    }
}

impl CaptureArgs {
    /// Checks the arguments, and starts a reader for them.
    pub fn start_reader(&self) -> anyhow::Result<Reader> {
        let (servers, period) = (self.selection.check()?, self.selection.period());
        self.input.start_reader(period.check()?, servers)
    }

    /// The capture, in the reader.
    pub fn open(&self, file_broker: &Arc<FileBroker>) -> anyhow::Result<(Capture, Period)> {
        self.input
            .open(self.selection.event.as_deref(), file_broker)
    }

    /// Loads the profile in the reader.
    pub fn load(&self, file_broker: &Arc<FileBroker>) -> anyhow::Result<Profile> {
        let (capture, period) = self.open(file_broker)?;
        self.selection.load(&capture, period, file_broker)
    }

    /// The same, with [what explains it](Selection::whole_beside).
    pub fn load_with_whole(
        &self,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<(Profile, Option<Profile>)> {
        let (capture, period) = self.open(file_broker)?;
        let profile = self.selection.load(&capture, period, file_broker)?;
        let whole = self
            .selection
            .whole_beside(&profile, &capture, file_broker)?;
        Ok((profile, whole))
    }
}

impl Selection {
    /// In the file broker.
    pub fn period(&self) -> Period {
        Period([&self.from, &self.to].map(TimeFlag::bound))
    }

    fn is_of_calls(&self) -> bool {
        self.span.is_some() || self.slower_than.is_some()
    }

    fn picks_samples(&self) -> bool {
        let names = [&self.process, &self.thread, &self.focus, &self.ignore];
        let has_times =
            self.from.is_some() || self.to.is_some() || self.critical_path || self.is_of_calls();
        names.iter().any(|it| !it.is_empty()) || has_times || !self.state.is_empty()
    }

    /// Whether it leaves out any sample or frame.
    pub fn has_filters(&self) -> bool {
        let of_frames =
            self.no_kernel || self.fold_recursion || !matches!(self.frames, FramesName::Mixed);
        self.picks_samples() || of_frames || self.subject().is_some()
    }

    /// The one that was picked.
    pub fn subject(&self) -> Option<Subject> {
        let named = self.subject.map(|it| Subject::ALL[it as usize]);
        named.or(self.measure.map(|_| Subject::Allocations))
    }

    /// Checks the arguments, and gives the servers that may be asked.
    pub fn check(&self) -> anyhow::Result<Option<Debuginfod>> {
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.is_dir()) {
            bail!("--debug-dir {} is not a folder", folder.display());
        }
        if self.measure.is_some() && self.subject() != Some(Subject::Allocations) {
            bail!("--measure is for allocations, so it goes with no other --subject");
        }
        Ok(debuginfod().filter(|_| !self.no_debuginfod))
    }

    /// The same selection from another subject, unless the filters do not suit it or leave nothing.
    pub fn beside(
        &self,
        subject: Subject,
        capture: &Capture,
        period: Period,
        file_broker: &Arc<FileBroker>,
    ) -> Option<Profile> {
        let picks_threads = subject == Subject::Tasks && !self.thread.is_empty();
        (!(picks_threads || self.critical_path || self.is_of_calls())).then_some(())?;
        let loaded = self.load_subject(Some(subject), capture, period, file_broker);
        Some(loaded.ok()?.0).filter(|it| it.summary.total.samples > 0)
    }

    /// The waits of tasks that go with a profile of threads.
    pub fn tasks_beside(
        &self,
        profile: &Profile,
        capture: &Capture,
        period: Period,
        file_broker: &Arc<FileBroker>,
    ) -> Option<Profile> {
        let account = &profile.summary.account;
        (account.subject() == Subject::Samples && account.held(Subject::Tasks) > 0).then_some(())?;
        self.beside(Subject::Tasks, capture, period, file_broker)
    }

    /// All threads, states and moments of a profile whose waits or calls can be explained, unless it has them all.
    pub fn whole_beside(
        &self,
        profile: &Profile,
        capture: &Capture,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<Option<Profile>> {
        let filter = Filter {
            no_kernel: self.no_kernel,
            with_tasks: true,
            ..Filter::default()
        };
        let spans = &profile.summary.spans;
        let is_needed = (profile.has_causes() || !spans.is_empty()) && self.picks_samples()
            || spans.has_tasks();
        is_needed
            .then(|| self.load_filtered(&filter, capture, file_broker))
            .transpose()
    }

    fn load_subject(
        &self,
        subject: Option<Subject>,
        capture: &Capture,
        period: Period,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<(Profile, Filter)> {
        let mut opening = Account::default();
        capture.frames().take(1).for_each(|it| opening.add(&it));
        let [from, to] = period.offsets(unspool_profile::began(&opening, capture.header()))?;
        let filter = Filter {
            processes: self.process.clone(),
            threads: self.thread.clone(),
            from,
            to,
            states: Vec::from_iter(self.state.iter().map(|&it| State::ALL[it as usize])),
            no_kernel: self.no_kernel,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            subject,
            critical_path: self.critical_path,
            span: self.span.clone(),
            slower_than: self.slower_than,
            with_tasks: false,
            memory: self.measure.map(|it| HeapMeasure::ALL[it as usize]),
            keeps_all_blocks: self.keeps_all_blocks,
            only_sums: self.only_sums,
        };
        Ok((self.load_filtered(&filter, capture, file_broker)?, filter))
    }

    fn load_filtered(
        &self,
        filter: &Filter,
        capture: &Capture,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<Profile> {
        let options = NameOptions {
            detail: [Detail::Lines, Detail::Functions][usize::from(self.no_inlines)],
            debug_dirs: self.debug_dir.clone(),
            files: file_broker.clone(),
            known_lines: None,
        };
        let mut profile =
            Profile::load(capture, filter, &options).context("cannot read the capture")?;
        profile.show(self.frames.into())?;
        if self.fold_recursion {
            profile.fold_recursion()?;
        }
        Ok(profile)
    }

    /// Loads the profile in the reader, and tells of names and filters that found nothing.
    pub fn load(
        &self,
        capture: &Capture,
        period: Period,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<Profile> {
        let (mut profile, filter) =
            self.load_subject(self.subject(), capture, period, file_broker)?;
        if !self.is_quiet {
            abridged(&profile.names().warnings).for_each(terminal::warning);
            profile.summary.unmatched.iter().for_each(terminal::warning);
        }
        series::tell_time(
            capture,
            &mut profile,
            |it| file_broker.on_clock(it),
            terminal::warn,
        )?;
        let (summary, account) = (&profile.summary, &profile.summary.account);
        let description = account.description.as_ref();
        if filter.states.iter().any(|&it| it != State::Running) && !account.is_wall() {
            if description.is_some_and(|it| it.waits.is_some()) {
                bail!("--state is for samples, so it goes with no other --subject or --measure");
            }
            bail!("the capture has no waits: record with --wall");
        }
        if self.is_of_calls() {
            check_calls(&profile, self.critical_path)?;
        }
        if self.critical_path && !profile.has_causes() {
            bail!(why_no_causes(&profile));
        }
        let usual = description.map(|it| it.settings.subject());
        let was_recorded =
            |it| [usual, account.preloaded()].contains(&Some(it)) || account.held(it) > 0;
        if let Some(subject) = filter.subject.filter(|&it| !was_recorded(it)) {
            let flag = [
                "-F, -c, -e or --wall",
                "--memory",
                "--trace",
                "--wall. Only goroutines, asyncio tasks and virtual threads are tasks",
            ][subject as usize];
            ensure!(
                account.imported().is_none(),
                "--subject and --measure are for captures; --event picks a part of another tool's profile, as in -e inuse_space"
            );
            bail!("the capture has no {}: record with {flag}", subject.name());
        }
        let is_timeless = matches!(account.imported(), Some(Import::Pprof | Import::Folded));
        ensure!(
            !is_timeless || filter.from.or(filter.to).is_none(),
            "pprof and folded stacks have no times, so --from and --to do not apply"
        );
        // To have no leak is an answer.
        let has_none = summary.heap.is_some_and(|it| {
            it.amounts[0].samples > 0 && it.amounts[it.measure as usize].samples == 0
        });
        if summary.total.samples == 0 && summary.recorded() > 0 && !has_none && !self.is_of_calls()
        {
            bail!(
                "none of the {} passes the filters; the recording lasts {:.1} s, \
                 and `unspool report --threads` lists its processes and threads",
                summary.counted(account.count()),
                profile.summary.duration.as_secs_f64(),
            );
        }
        Ok(profile)
    }
}

/// Refuses a selection of calls that has none.
fn check_calls(profile: &Profile, wants_path: bool) -> anyhow::Result<()> {
    let (summary, chosen) = (&profile.summary, profile.spans());
    let longest = chosen.iter().map(|it| it.lengths.longest).max();
    match (longest.map(Duration::from_nanos), summary.slower_than) {
        _ if summary.spans.is_empty() => {
            bail!("the capture has no timed calls: record with --span or --marks")
        }
        (None, _) => bail!(
            "no span has that name; the capture has {}",
            terminal::printable(Vec::from_iter(summary.spans.names()).join(", "))
        ),
        (Some(longest), Some(least)) if longest <= least => {
            bail!("no call was that slow: the longest took {longest:.1?}")
        }
        _ if wants_path && summary.path.is_none() => bail!(
            "a critical path goes through threads, and no thread has such a call: a goroutine's wakers are not known"
        ),
        _ => Ok(()),
    }
}

/// Why a capture's waits cannot be followed from thread to thread.
pub fn why_no_causes(profile: &Profile) -> &'static str {
    let account = &profile.summary.account;
    match account.description.as_ref().and_then(|it| it.waits) {
        None => "the capture has no waits: record with --wall",
        _ if account.subject() != Subject::Samples => {
            "only the waits of threads can be followed: leave out --subject and --measure"
        }
        Some(Waits::Traced) => {
            "the capture does not say what its threads waited for: none waited, they are of a 32-bit program, or an earlier release recorded it"
        }
        Some(_) => {
            "without BPF the kernel does not say who ended a wait: record as root, or with the service"
        }
    }
}

/// The first few warnings, and a count of the rest.
pub fn abridged(warnings: &[String]) -> impl Iterator<Item = String> {
    let more = warnings.len().saturating_sub(MAX_WARNINGS);
    let rest = (more > 0)
        .then(|| format!("and {more} more like these; `unspool report --json` lists all"));
    (warnings.iter().take(MAX_WARNINGS).map(terminal::printable)).chain(rest)
}
