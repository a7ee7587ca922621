//! `unspool export`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, bail};
use unspool_profile::{Format, Syntax};

use crate::output::{Draft, Kind, cannot_write, descriptor_named};
use crate::reader::{Keeper, News, Reader};
use crate::source::{self, Source};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  unspool export -o profile.html                 the page of `unspool view`, in one file
  unspool export -o flame.svg                    a flame graph, for a browser
  unspool export -o profile.json                 for profiler.firefox.com
  unspool export -o cpu.pprof                    for `go tool pprof`
  unspool export --format folded build.syscap    one line for each stack
  unspool export -p rustc --from 2s --to 10s --no-kernel -o rustc.svg";

/// Write a capture as a page, as a flame graph, or for another tool
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Export {
    /// What to write [default: what the output's name ends in, or folded without -o]
    #[arg(short, long)]
    format: Option<FormatName>,

    /// Where to write it; a name that ends in .gz is compressed [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Replace the output even if it is not an export
    #[arg(long)]
    force: bool,

    /// In folded stacks, start those that are cut off with a frame that says why, as the other
    /// formats always do
    #[arg(long)]
    label_cut_off: bool,

    /// Leave the source code out of a page
    #[arg(long)]
    no_source: bool,

    /// The summary has the recording's warnings
    #[arg(long, hide = true)]
    after_recording: bool,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    /// `process;outer;...;inner COUNT` (.folded, .txt)
    Folded,
    /// A page that works offline, with a timeline, tables and source (.html)
    Html,
    /// An interactive flame graph (.svg)
    Svg,
    /// The Firefox Profiler's format, with threads and time (.json)
    Firefox,
    /// pprof's format, with lines and inlined functions (.pprof, .pb)
    Pprof,
}

impl Export {
    fn output(&self) -> Option<&Path> {
        self.output
            .as_deref()
            .filter(|path| *path != Path::new("-"))
    }

    pub fn run(self) -> anyhow::Result<()> {
        let is_binary = self.format()?.is_binary();
        let Some(output) = self.output() else {
            if is_binary && io::stdout().is_terminal() {
                bail!("this format is not text; give -o OUT, or send it to a pipe");
            }
            return self.source.start_reader()?.finish();
        };
        if is_same_file(output, self.source.input.path()) {
            bail!("the output is the capture itself; give -o another name");
        }
        check(output, self.force)?;
        serve(&self.source.start_reader()?, output, self.force)
    }

    pub fn read(mut self, keeper: &Arc<Keeper>) -> anyhow::Result<()> {
        let format = self.format()?;
        self.source.selection.keeps_all_blocks = format.syntax == Syntax::Pprof;
        let profile = self.source.load(keeper)?;
        if let Some(time) = profile
            .summary
            .merged_from
            .filter(|_| format.syntax == Syntax::Firefox)
        {
            terminal::warning(format_args!(
                "from {:.3} s on the calls are too many to draw, and are added up; --from and --to show any part call by call",
                time.as_secs_f64()
            ));
        }
        if !self.after_recording {
            profile
                .summary
                .warnings()
                .iter()
                .for_each(terminal::warning);
            if profile.summary.recorded() == 0 {
                terminal::warning("the capture has no samples");
            }
        }
        let write = |out: &mut dyn Write| format.write(&profile, out);
        match self.output() {
            None => buffered(io::stdout().lock(), write).context("cannot write the output"),
            Some(output) => {
                buffered(keeper.next_file()?, write).with_context(|| cannot_write(output))
            }
        }
    }

    fn format(&self) -> anyhow::Result<Format> {
        let folded = Syntax::Folded {
            label_cut_off: self.label_cut_off,
        };
        let by_name = self.output().and_then(Format::for_path).map(|it| it.syntax);
        let syntax = match (self.format, by_name, self.output()) {
            (Some(FormatName::Html), ..) | (None, Some(Syntax::Html { .. }), _) => Syntax::Html {
                with_source: !self.no_source,
            },
            (Some(FormatName::Svg), ..) => Syntax::Svg,
            (Some(FormatName::Firefox), ..) => Syntax::Firefox,
            (Some(FormatName::Pprof), ..) => Syntax::Pprof,
            (Some(FormatName::Folded), ..) | (_, Some(Syntax::Folded { .. }), _) | (.., None) => {
                folded
            }
            (None, Some(syntax), _) => syntax,
            (None, None, Some(path)) => bail!(
                "the name {} does not tell the format; give --format, or end it in {}",
                path.display(),
                Format::ENDINGS
            ),
        };
        Ok(Format {
            syntax,
            gzip: self.output().is_some_and(Format::is_gzip),
        })
    }
}

/// Writes through a buffer, to its end.
pub fn buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(256 << 10, out);
    write(&mut out).and_then(|()| out.flush())
}

/// Refuses, before any work is done, an output that cannot be written. A pipe is not opened yet,
/// since closing it would end its reader.
pub fn check(output: &Path, is_forced: bool) -> anyhow::Result<()> {
    match output.metadata() {
        Ok(_) if descriptor_named(output).is_some() => Ok(()),
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        _ => Draft::new(output, Kind::Export, is_forced).map(drop),
    }
}

/// Gives the reader its output once it has loaded the profile, so that an interruption until then
/// leaves nothing behind.
fn serve(reader: &Reader, output: &Path, is_forced: bool) -> anyhow::Result<()> {
    serve_until(reader, output, is_forced, Reader::finish)
}

/// The same, for a job whose `end` has a result.
pub fn serve_until<T>(
    reader: &Reader,
    output: &Path,
    is_forced: bool,
    end: impl FnOnce(&Reader) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let Some(News::WantsFiles) = reader.news()? else {
        return Err(Reader::out_of_turn());
    };
    let mut draft = Draft::new(output, Kind::Export, is_forced)?;
    draft.empty()?;
    reader.answer(&(), &[draft.file.try_clone()?.into()])?;
    let result = end(reader).inspect_err(|_| drop(draft.empty()))?;
    draft.commit().map(|()| result)
}

/// Exports all of the capture at `capture` to `output`, for `record -o flame.svg`.
pub fn to_path(
    capture: &Path,
    output: &Path,
    is_forced: bool,
    no_source: bool,
) -> anyhow::Result<()> {
    let mut flag = OsString::from("--output=");
    flag.push(output);
    let mut job = vec!["export".into(), "--after-recording".into(), flag];
    job.extend(no_source.then(|| "--no-source".into()));
    job.extend(["--".into(), capture.into()]);
    let reader = Reader::start(
        job,
        (File::open(capture)?.into(), Stdio::null()),
        source::debuginfod(),
    )?;
    serve(&reader, output, is_forced)
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|it| it.is_file())
            .map(|it| (it.dev(), it.ino()))
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
