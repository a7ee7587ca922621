//! The arguments that the readers of captures share: which capture, which samples, and which names.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use unspool_account::Account;
use unspool_capture::{Capture, State, Subject};
use unspool_profile::{Filter, HeapMeasure, Profile, View};
use unspool_reader::{FileBroker, Reader, mapped, on_clock, series};
use unspool_symbolize::{Debuginfod, Detail, NameOptions};

use crate::command_line::same_job;
use crate::moment::{self, Moment};
use crate::values::DEFAULT_CAPTURE;
use crate::{download_bar, terminal};

/// The most warnings about files that are shown. A capture from another machine has hundreds.
const MAX_WARNINGS: usize = 8;

#[derive(clap::Args)]
pub struct Input {
    /// The capture, from Unspool or Sysprof, or a folder of `unspool watch`; - is standard input
    #[arg(default_value = DEFAULT_CAPTURE)]
    file: PathBuf,

    /// The capture, as perf names it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CaptureArgs {
    #[command(flatten)]
    pub input: Input,

    #[command(flatten)]
    pub selection: Selection,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Keep only these processes: names, pids or patterns, with commas or repeated
    #[arg(
        short,
        long,
        visible_alias = "pid",
        value_name = "NAME|PID",
        help_heading = "Filters"
    )]
    process: Vec<String>,

    /// Keep only these threads, such as 'main,worker-*'
    #[arg(
        short,
        long,
        visible_alias = "tid",
        value_name = "NAME|TID",
        help_heading = "Filters"
    )]
    thread: Vec<String>,

    /// Skip what came before this time: from the start, such as 1.5s, or by the clock, such as 14:05 or '10m ago'
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, help_heading = "Filters")]
    from: Option<Moment>,

    /// Skip what came after this time
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, help_heading = "Filters")]
    to: Option<Moment>,

    /// Of a recording with --wall, keep only the time in these states
    #[arg(
        long,
        value_name = "STATE",
        value_delimiter = ',',
        help_heading = "Filters"
    )]
    state: Vec<StateName>,

    /// Which kind to show, of a capture that holds several [default: samples, if any were asked for]
    #[arg(long, value_name = "KIND", help_heading = "Filters")]
    subject: Option<SubjectName>,

    /// Of a recording with --memory, which allocations to show [default: allocated]
    #[arg(long, value_name = "WHICH", help_heading = "Filters")]
    measure: Option<MeasureName>,

    /// Set for a format that has several measures.
    #[arg(skip)]
    pub keeps_all_blocks: bool,

    /// Leave out kernel frames; their time goes to the user function that entered the kernel
    #[arg(long, help_heading = "Filters")]
    no_kernel: bool,

    /// Keep only the samples that go through these functions: names, parts of them or patterns
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    focus: Vec<String>,

    /// Leave out the samples that go through these functions
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    ignore: Vec<String>,

    /// Which frames of a program in Python, Java or JavaScript to show
    #[arg(
        long,
        value_name = "WHICH",
        default_value = "mixed",
        help_heading = "Filters"
    )]
    frames: FramesName,

    /// Show a recursion once, however deep it goes
    #[arg(long, help_heading = "Filters")]
    fold_recursion: bool,

    /// Leave out inlined functions and source lines, and read no DWARF
    #[arg(long, alias = "no-inline", help_heading = "Names")]
    pub no_inlines: bool,

    /// Also look in this folder for programs, debug files and source; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Names")]
    debug_dir: Vec<PathBuf>,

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
enum FramesName {
    /// The language's and the native ones, without the plumbing of an interpreter, or of new and Vec
    Mixed,
    /// Only the language's
    Language,
    /// Only the native ones
    Native,
    /// Every frame
    All,
}

/// The times of `--from` and `--to`.
#[derive(Clone, Default)]
pub struct Span(pub [Option<Moment>; 2]);

impl Span {
    /// Opens a capture, or the part of a folder that has this span.
    pub fn open(&self, path: &Path) -> anyhow::Result<File> {
        // Times from the start count from the first interval that is read.
        let is_by_clock = self.0.iter().flatten().all(|it| it.by_clock().is_some());
        let [from, to] = self
            .0
            .each_ref()
            .map(|it| it.as_ref().filter(|_| is_by_clock)?.by_clock());
        if path.is_dir() {
            series::send(path, from, to, terminal::warn)
        } else {
            Ok(File::open(path)?)
        }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        match &self.0 {
            [Some(Moment::Offset(from)), Some(Moment::Offset(to))] if from >= to => {
                bail!("--from must be earlier than --to")
            }
            [Some(from), Some(to)] => match from.by_clock().zip(to.by_clock()) {
                Some((from, to)) if from >= to => bail!(
                    "--from ({}) must be earlier than --to ({}); a time without a date is the latest that has passed",
                    on_clock(from),
                    on_clock(to)
                ),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// From the start of a capture, in the reader.
    fn offsets(
        &self,
        capture: &Capture,
        file_broker: &FileBroker,
    ) -> anyhow::Result<[Option<Duration>; 2]> {
        let mut account = Account::default();
        capture.frames().take(1).for_each(|it| account.add(&it));
        let offset = |moment: &Moment| match moment {
            Moment::Offset(offset) => Ok(*offset),
            Moment::Clock(text) => {
                let began = unspool_profile::began(&account, capture.header())
                    .context("the capture does not say when it began")?;
                anyhow::Ok(
                    file_broker
                        .clock(text)?
                        .duration_since(began)
                        .unwrap_or_default(),
                )
            }
        };
        let [from, to] = self
            .0
            .each_ref()
            .map(|it| it.as_ref().map(offset).transpose());
        Ok([from?, to?])
    }
}

fn is_export(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(unspool_profile::Format::is_export)
}

pub fn debuginfod() -> Option<Debuginfod> {
    Debuginfod::from_environment(download_bar::new())
}

impl Input {
    pub fn path(&self) -> &Path {
        self.input.as_ref().unwrap_or(&self.file)
    }

    pub fn cannot_read(&self) -> String {
        format!("cannot read {}", self.path().display())
    }

    /// Starts a reader for the same command line, with the capture as its standard input.
    pub fn start_reader(
        &self,
        span: &Span,
        debuginfod: Option<Debuginfod>,
    ) -> anyhow::Result<Reader> {
        let path = self.path();
        let input = match (path.to_str(), File::open(path)) {
            (Some("-"), _) if io::stdin().is_terminal() => {
                bail!("standard input is a terminal, not a capture")
            }
            (Some("-"), _) => Stdio::inherit(),
            (Some(DEFAULT_CAPTURE), Err(cause)) if cause.kind() == io::ErrorKind::NotFound => {
                let aside = if Path::new("perf.data").exists() {
                    ", and perf.data is for `perf report`"
                } else {
                    ""
                };
                bail!(
                    "there is no {DEFAULT_CAPTURE} here{aside}; name a capture, or make one with `unspool record`"
                )
            }
            (_, Ok(_)) if path.extension().is_some_and(|it| it == "html") && is_export(path) => {
                bail!(
                    "{} is a finished page, not a capture; open it in a browser",
                    path.display()
                )
            }
            (_, Ok(_)) if path.is_dir() => {
                span.open(path).with_context(|| self.cannot_read())?.into()
            }
            (_, file) => file.with_context(|| self.cannot_read())?.into(),
        };
        let mut reader = Reader::start(same_job(), (input, Stdio::inherit()), debuginfod)?;
        reader.clock = moment::resolve;
        Ok(reader)
    }

    /// The capture, in the reader.
    pub fn open(&self) -> anyhow::Result<Capture> {
        let file = io::stdin().as_fd().try_clone_to_owned()?;
        mapped::open(&file.into(), terminal::warn).with_context(|| self.cannot_read())
    }
}

impl CaptureArgs {
    /// Checks the arguments, and starts a reader for them.
    pub fn start_reader(&self) -> anyhow::Result<Reader> {
        self.input
            .start_reader(&self.selection.span(), self.selection.check()?)
    }

    /// Loads the profile in the reader.
    pub fn load(&self, file_broker: &Arc<FileBroker>) -> anyhow::Result<Profile> {
        self.selection
            .load(&self.input.open()?, &self.selection.span(), file_broker)
    }
}

impl Selection {
    pub fn span(&self) -> Span {
        Span([self.from.clone(), self.to.clone()])
    }

    fn subject(&self) -> Option<Subject> {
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
        self.span().check()?;
        Ok(debuginfod().filter(|_| !self.no_debuginfod))
    }

    /// Loads the profile in the reader, and tells of names and filters that found nothing.
    pub fn load(
        &self,
        capture: &Capture,
        span: &Span,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<Profile> {
        let [from, to] = span.offsets(capture, file_broker)?;
        let filter = Filter {
            processes: self.process.clone(),
            threads: self.thread.clone(),
            from,
            to,
            states: self
                .state
                .iter()
                .map(|&it| State::ALL[it as usize])
                .collect(),
            no_kernel: self.no_kernel,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            subject: self.subject(),
            memory: self.measure.map(|it| HeapMeasure::ALL[it as usize]),
            keeps_all_blocks: self.keeps_all_blocks,
        };
        let options = NameOptions {
            detail: if self.no_inlines {
                Detail::Functions
            } else {
                Detail::Lines
            },
            debug_dirs: self.debug_dir.clone(),
            files: file_broker.clone(),
        };
        let mut profile =
            Profile::load(capture, &filter, &options).context("cannot read the capture")?;
        profile.show(match self.frames {
            FramesName::Mixed => View::Mixed,
            FramesName::Language => View::Language,
            FramesName::Native => View::Native,
            FramesName::All => View::All,
        })?;
        if self.fold_recursion {
            profile.fold_recursion()?;
        }
        abridged(&profile.names().warnings).for_each(terminal::warning);
        profile.summary.unmatched.iter().for_each(terminal::warning);
        let wants_waits = filter.states.iter().any(|&it| it != State::Running);
        if wants_waits && !profile.summary.account.is_wall() {
            if profile
                .summary
                .account
                .description
                .as_ref()
                .is_some_and(|it| it.waits.is_some())
            {
                bail!("--state is for samples, so it goes with no other --subject or --measure");
            }
            bail!("the capture has no waits: record with --wall");
        }
        series::tell_time(capture, &mut profile, file_broker, terminal::warn)?;
        let (summary, account) = (&profile.summary, &profile.summary.account);
        let usual = account.description.as_ref().map(|it| it.settings.subject());
        let was_recorded =
            |it| [usual, account.preloaded()].contains(&Some(it)) || account.held(it) > 0;
        if let Some(subject) = filter.subject.filter(|&it| !was_recorded(it)) {
            let flag = ["-F, -c, -e or --wall", "--memory", "--trace"][subject as usize];
            bail!("the capture has no {}: record with {flag}", subject.name());
        }
        // To have no leak is an answer.
        let has_none = summary.heap.is_some_and(|it| {
            it.amounts[0].samples > 0 && it.amounts[it.measure as usize].samples == 0
        });
        if summary.total.samples == 0 && summary.recorded() > 0 && !has_none {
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

/// The first few warnings, and a count of the rest.
pub fn abridged(warnings: &[String]) -> impl Iterator<Item = String> {
    let more = warnings.len().saturating_sub(MAX_WARNINGS);
    let rest = (more > 0)
        .then(|| format!("and {more} more like these; `unspool report --json` lists all"));
    warnings
        .iter()
        .take(MAX_WARNINGS)
        .map(terminal::printable)
        .chain(rest)
}
