//! `unspool export`.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use unspool_profile::{Filter, Format, Profile};
use unspool_symbols::Options;

use crate::source::{self, Source};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  unspool export -o flame.svg                    a flame graph, for a browser
  unspool export -o profile.json                 for profiler.firefox.com
  unspool export -o cpu.pprof                    for `go tool pprof`
  unspool export --format folded build.syscap    one line for each stack
  unspool export -p rustc --from 2s --to 10s --no-kernel -o rustc.svg";

/// Write a capture as a flame graph, or for another tool
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Export {
    /// What to write [default: what the output's name ends in, or folded without -o]
    #[arg(short, long)]
    format: Option<FormatName>,

    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// In folded stacks, start those that are cut off with a frame that says why, as the other
    /// formats always do
    #[arg(long)]
    label_cut_off: bool,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    /// `process;outer;...;inner COUNT` (.folded, .txt)
    Folded,
    /// An interactive flame graph (.svg)
    Svg,
    /// The Firefox Profiler's format, with threads and time (.json, .json.gz)
    Firefox,
    /// pprof's format, with lines and inlined functions (.pprof, .pb, .pb.gz)
    Pprof,
}

impl Export {
    pub fn run(self) -> anyhow::Result<()> {
        let output = self
            .output
            .as_deref()
            .filter(|path| *path != Path::new("-"));
        let format = self.format(output)?;
        if output.is_none() && format.is_binary() && io::stdout().is_terminal() {
            bail!("this format is not text; give -o OUT, or send it to a pipe");
        }
        if output.is_some_and(|output| is_same_file(output, &self.source.file)) {
            bail!("the output is the capture itself; give -o another name");
        }
        let output = output.map(Output::create).transpose()?;
        let profile = self.source.load()?;
        profile
            .summary
            .warnings()
            .iter()
            .for_each(terminal::warning);
        if profile.summary.recorded() == 0 {
            terminal::warning("the capture has no samples");
        }
        match output {
            Some(output) => output.write(format, &profile),
            None => write(format, &profile, io::stdout().lock()).context("cannot write the output"),
        }
    }

    fn format(&self, output: Option<&Path>) -> anyhow::Result<Format> {
        let by_name = output.and_then(Format::for_path);
        let folded = Format::Folded {
            label_cut_off: self.label_cut_off,
        };
        let gzip = output
            .and_then(Path::extension)
            .is_some_and(|ending| ending == "gz");
        Ok(match (self.format, by_name, output) {
            (Some(FormatName::Svg), ..) => Format::Svg,
            (Some(FormatName::Firefox), ..) => Format::Firefox { gzip },
            (Some(FormatName::Pprof), ..) => Format::Pprof,
            (Some(FormatName::Folded), ..) | (_, Some(Format::Folded { .. }), _) | (.., None) => {
                folded
            }
            (None, Some(format), _) => format,
            (None, None, Some(path)) => bail!(
                "the name {} does not tell the format; give --format, or end it in {}",
                path.display(),
                Format::ENDINGS
            ),
        })
    }
}

/// Exports all of the capture at `capture` to `output`, for `record -o flame.svg`.
pub fn to_path(capture: &Path, output: &Path, format: Format) -> anyhow::Result<()> {
    let output = Output::create(output)?;
    let options = Options {
        debuginfod: source::debuginfod(),
        ..Options::default()
    };
    let profile = source::load(capture, &Filter::default(), &options)?;
    source::warn_of_names(&profile);
    output.write(format, &profile)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|it| it.is_file())
            .map(|it| (it.dev(), it.ino()))
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

fn write(format: Format, profile: &Profile, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(256 << 10, out);
    format.write(profile, &mut out)?;
    out.flush()
}

/// A file that replaces the one at its path only once it is whole.
struct Output<'a> {
    path: &'a Path,
    /// None for a link, a pipe or a device, which is written through.
    draft: Option<tempfile::NamedTempFile>,
}

impl<'a> Output<'a> {
    fn create(path: &'a Path) -> anyhow::Result<Self> {
        let draft = || {
            let old = fs::symlink_metadata(path).ok();
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                return Ok(None);
            }
            let folder = path.parent().unwrap_or(path);
            let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let draft = tempfile::Builder::new()
                .prefix(".unspool")
                .permissions(permissions)
                .tempfile_in(folder);
            draft.map(Some).map_err(without_draft_name)
        };
        Ok(Self {
            path,
            draft: draft().with_context(|| cannot_write(path))?,
        })
    }

    fn write(self, format: Format, profile: &Profile) -> anyhow::Result<()> {
        let result = match self.draft {
            None => File::create(self.path).and_then(|file| write(format, profile, file)),
            Some(draft) => write(format, profile, draft.as_file())
                .and_then(|()| draft.persist(self.path).map(drop).map_err(io::Error::from)),
        };
        result.with_context(|| cannot_write(self.path))
    }
}

/// The error of making a temporary file, whose name means nothing to the user.
pub fn without_draft_name(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist"),
        kind => kind.into(),
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
