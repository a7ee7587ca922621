//! The arguments that the readers of captures share: which capture, which samples, and which names.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use unspool_capture::{Capture, State};
use unspool_profile::{Filter, Memory, Profile, View};
use unspool_symbols::{Debuginfod, Detail, Options};

use crate::reader::{Keeper, Reader};
use crate::{DEFAULT_CAPTURE, download_bar, mapped, terminal, units};

/// The most warnings about files that are shown. A capture from another machine has hundreds.
const MAX_WARNINGS: usize = 8;

#[derive(clap::Args)]
pub struct Input {
    /// The capture, from Unspool or Sysprof; - is standard input
    #[arg(default_value = DEFAULT_CAPTURE)]
    file: PathBuf,

    /// The capture, as perf names it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Source {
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

    /// Skip what came before this time from the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = offset, help_heading = "Filters")]
    from: Option<Duration>,

    /// Skip what came after this time from the start, such as 2m
    #[arg(long, value_name = "TIME", value_parser = offset, help_heading = "Filters")]
    to: Option<Duration>,

    /// Of a recording with --wall, keep only the time in these states
    #[arg(
        long,
        value_name = "STATE",
        value_delimiter = ',',
        help_heading = "Filters"
    )]
    state: Vec<StateName>,

    /// Of a recording with --memory, which allocations to show [default: allocated]
    #[arg(long, value_name = "WHICH", help_heading = "Filters")]
    measure: Option<Measure>,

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
    frames: Frames,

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
enum Measure {
    /// All of them
    Allocated,
    /// Those that were live when the most bytes were
    Peak,
    /// Those that were never freed
    Leaked,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Frames {
    /// The language's and the native ones, without the plumbing of an interpreter, or of new and Vec
    Mixed,
    /// Only the language's
    Language,
    /// Only the native ones
    Native,
    /// Every frame
    All,
}

/// A time from the start, which unlike a length of time may be zero.
fn offset(text: &str) -> Result<Duration, String> {
    let is_zero = text.trim_end_matches(['m', 's']).parse() == Ok(0.0);
    if is_zero {
        Ok(Duration::ZERO)
    } else {
        units::duration(text)
    }
}

/// This program's own arguments, which its reader takes again.
pub fn same_job() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(1)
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
    pub fn start_reader(&self, debuginfod: Option<Debuginfod>) -> anyhow::Result<Reader> {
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
            (_, file) => file.with_context(|| self.cannot_read())?.into(),
        };
        Reader::start(same_job(), (input, Stdio::inherit()), debuginfod)
    }

    /// The capture, in the reader.
    pub fn open(&self) -> anyhow::Result<Capture> {
        let file = io::stdin().as_fd().try_clone_to_owned()?;
        mapped::open(&file.into()).with_context(|| self.cannot_read())
    }
}

impl Source {
    /// Checks the arguments, and starts a reader for them.
    pub fn start_reader(&self) -> anyhow::Result<Reader> {
        self.input.start_reader(self.selection.check()?)
    }

    /// Loads the profile in the reader.
    pub fn load(&self, keeper: &Arc<Keeper>) -> anyhow::Result<Profile> {
        self.selection.load(&self.input.open()?, keeper)
    }
}

impl Selection {
    /// Checks the arguments, and gives the servers that may be asked.
    pub fn check(&self) -> anyhow::Result<Option<Debuginfod>> {
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.is_dir()) {
            bail!("--debug-dir {} is not a folder", folder.display());
        }
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            bail!("--from must be earlier than --to");
        }
        Ok(debuginfod().filter(|_| !self.no_debuginfod))
    }

    /// Loads the profile in the reader, and tells of names and filters that found nothing.
    pub fn load(&self, capture: &Capture, keeper: &Arc<Keeper>) -> anyhow::Result<Profile> {
        let filter = Filter {
            processes: self.process.clone(),
            threads: self.thread.clone(),
            from: self.from,
            to: self.to,
            states: self
                .state
                .iter()
                .map(|&it| State::ALL[it as usize])
                .collect(),
            no_kernel: self.no_kernel,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            memory: self.measure.map(|it| Memory::ALL[it as usize]),
            keeps_all_blocks: self.keeps_all_blocks,
        };
        let options = Options {
            detail: if self.no_inlines {
                Detail::Functions
            } else {
                Detail::Lines
            },
            debug_dirs: self.debug_dir.clone(),
            files: keeper.clone(),
        };
        let mut profile =
            Profile::load(capture, &filter, &options).context("cannot read the capture")?;
        profile.show(match self.frames {
            Frames::Mixed => View::Mixed,
            Frames::Language => View::Language,
            Frames::Native => View::Native,
            Frames::All => View::All,
        })?;
        if self.fold_recursion {
            profile.fold_recursion()?;
        }
        abridged(&profile.names().warnings).for_each(terminal::warning);
        profile.summary.unmatched.iter().for_each(terminal::warning);
        let wants_waits = filter.states.iter().any(|&it| it != State::Running);
        if wants_waits && !profile.summary.account.is_wall() {
            bail!("the capture has no waits: record with --wall");
        }
        let (summary, account) = (&profile.summary, &profile.summary.account);
        let is_of_memory =
            (account.description.as_ref()).is_some_and(|it| it.settings.memory == Some(true));
        if self.measure.is_some() && !is_of_memory && !account.has_allocations() {
            bail!("the capture has no allocations: record with --memory");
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
