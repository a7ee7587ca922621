//! The arguments that `report` and `export` share: which capture, which samples, and which names.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use unspool_capture::{Capture, Error, Writer};
use unspool_profile::{Filter, Profile, Selector};
use unspool_symbols::{Debuginfod, Detail, Options};

use crate::{DEFAULT_CAPTURE, download_bar, mapped, terminal, units};

/// The most warnings about files that are shown. A capture from another machine has hundreds.
const MAX_WARNINGS: usize = 8;

#[derive(clap::Args)]
pub struct Source {
    /// The capture, from Unspool or Sysprof; - is standard input
    #[arg(default_value = DEFAULT_CAPTURE)]
    pub file: PathBuf,

    /// Keep only this process; may be repeated
    #[arg(
        short,
        long,
        visible_alias = "pid",
        value_name = "NAME|PID",
        help_heading = "Filters"
    )]
    process: Vec<Selector>,

    /// Keep only this thread; may be repeated
    #[arg(
        short,
        long,
        visible_alias = "tid",
        value_name = "NAME|TID",
        help_heading = "Filters"
    )]
    thread: Vec<Selector>,

    /// Skip what came before this time from the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = offset, help_heading = "Filters")]
    from: Option<Duration>,

    /// Skip what came after this time from the start, such as 2m
    #[arg(long, value_name = "TIME", value_parser = offset, help_heading = "Filters")]
    to: Option<Duration>,

    /// Leave out kernel frames; their time goes to the user function that entered the kernel
    #[arg(long, help_heading = "Filters")]
    no_kernel: bool,

    /// Leave out inlined functions and source lines, and read no DWARF
    #[arg(long, alias = "no-inline", help_heading = "Names")]
    no_inlines: bool,

    /// Also look in this folder for programs and debug files; may be repeated
    #[arg(long, value_name = "DIR", help_heading = "Names")]
    debug_dir: Vec<PathBuf>,

    /// Do not ask the servers in DEBUGINFOD_URLS for debug files
    #[arg(long, help_heading = "Names")]
    no_debuginfod: bool,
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

impl Source {
    /// Loads the profile, and tells of names that could not be found.
    pub fn load(&self) -> anyhow::Result<Profile> {
        if let Some(folder) = self.debug_dir.iter().find(|folder| !folder.is_dir()) {
            bail!("--debug-dir {} is not a folder", folder.display());
        }
        if self.from.zip(self.to).is_some_and(|(from, to)| from >= to) {
            bail!("--from must be earlier than --to");
        }
        let filter = Filter {
            processes: self.process.clone(),
            threads: self.thread.clone(),
            from: self.from,
            to: self.to,
            no_kernel: self.no_kernel,
        };
        let options = Options {
            detail: if self.no_inlines {
                Detail::Functions
            } else {
                Detail::Lines
            },
            debug_dirs: self.debug_dir.clone(),
            debuginfod: debuginfod().filter(|_| !self.no_debuginfod),
        };
        let profile = load(&self.file, &filter, &options)?;
        warn_of_names(&profile);
        if profile.summary.total.samples == 0 && profile.summary.recorded() > 0 {
            bail!(
                "none of the {} samples passes the filters; the recording lasts {:.1} s, \
                 and `unspool report --threads` lists its processes and threads",
                units::grouped(profile.summary.recorded()),
                profile.summary.duration.as_secs_f64(),
            );
        }
        Ok(profile)
    }
}

pub fn debuginfod() -> Option<Debuginfod> {
    Debuginfod::from_environment(download_bar::new())
}

/// Opens a capture, or reads standard input for `-`.
pub fn open(path: &Path) -> anyhow::Result<Capture> {
    let capture = match path.to_str() {
        Some("-") if io::stdin().is_terminal() => {
            bail!("standard input is a terminal, not a capture")
        }
        Some("-") => Capture::from_reader(io::stdin().lock()),
        _ => mapped::open(path),
    };
    let is_missing =
        matches!(&capture, Err(Error::Io(error)) if error.kind() == io::ErrorKind::NotFound);
    if is_missing && path == Path::new(DEFAULT_CAPTURE) {
        bail!(
            "there is no {DEFAULT_CAPTURE} here; name a capture, or make one with `unspool record`"
        );
    }
    capture.with_context(|| cannot_read(path))
}

pub fn load(path: &Path, filter: &Filter, options: &Options) -> anyhow::Result<Profile> {
    Profile::load(&open(path)?, filter, options).with_context(|| cannot_read(path))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn warn_of_names(profile: &Profile) {
    let warnings = &profile.names().warnings;
    warnings
        .iter()
        .take(MAX_WARNINGS)
        .for_each(|it| terminal::warning(terminal::printable(it)));
    if let more @ 1.. = warnings.len().saturating_sub(MAX_WARNINGS) {
        terminal::warning(format_args!(
            "and {more} more like these; `unspool report --json` lists all"
        ));
    }
}

/// Adds the names that JITs left in `/tmp` to the finished capture at `path`.
pub fn bundle_jit_names(path: &Path) -> anyhow::Result<()> {
    let mut frames = Writer::appending(Vec::new());
    unspool_symbols::bundle_jit_maps(&open(path)?, &mut frames)?;
    let append = |frames: Vec<u8>| File::options().append(true).open(path)?.write_all(&frames);
    append(frames.into_inner())
        .with_context(|| format!("cannot add JIT names to {}", path.display()))
}
