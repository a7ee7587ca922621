//! `unspool export`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, bail};
use unspool_capture::{Codec, Ending};
use unspool_client::draft::{Contents, Draft, PRIVATE, descriptor_named, is_capture};
use unspool_profile::{Format, Page, Quoted, Summary, Syntax, grouped};
use unspool_reader::{FileBroker, Period, Reader};

use crate::selection::{self, CaptureArgs};
use crate::terminal::{self, buffered, printable};

/// The source files that are named when a page is made.
const FILES_SHOWN: usize = 8;

const EXAMPLES: &str = "\
Examples:
  unspool export -o profile.html                 the page of `unspool view`, in one file
  unspool export -o flame.svg                    a flame graph, for a browser
  unspool export -o profile.json                 for profiler.firefox.com
  unspool export -o cpu.pprof                    for `go tool pprof`
  unspool export -o app.cpuprofile               for VS Code and Chrome
  unspool export -o small.syscap.zst             the same capture, compressed
  unspool export --format folded build.syscap    one line for each stack
  unspool export --versus-typical -o slow.svg    slow calls against typical ones, after record --span
  unspool export -p rustc --from 2s --to 10s --no-kernel -o rustc.svg";

/// Write a capture as a page, as a flame graph, or for another tool
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportArgs {
    /// What to write [default: what the output's name ends in, or folded without -o]
    #[arg(short, long)]
    format: Option<FormatName>,

    /// Where to write it; a name that ends in .gz, or a capture's in .zst, is compressed [default: standard output]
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

    /// Draw the slow calls of a span against its typical ones, as a flame graph
    #[arg(long)]
    versus_typical: bool,

    /// The summary has the recording's warnings
    #[arg(long, hide = true)]
    after_recording: bool,

    /// The recording was to say nothing
    #[arg(long, hide = true, requires = "after_recording")]
    quiet: bool,

    #[command(flatten)]
    capture: CaptureArgs,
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
    /// V8's format, for VS Code and Chrome (.cpuprofile)
    Cpuprofile,
    /// The capture itself, with every event, plain or compressed (.syscap, .syscap.zst, .syscap.gz)
    Syscap,
}

impl ExportArgs {
    fn output(&self) -> Option<&Path> {
        self.output.as_deref().filter(|it| it.as_os_str() != "-")
    }

    pub fn run(self) -> anyhow::Result<()> {
        let format = self.format()?;
        if format.is_none() && self.capture.selection.has_filters() {
            bail!("a capture is copied whole; give the filters to the command that reads it");
        }
        if self.versus_typical && format.is_none_or(|it| it.syntax != Syntax::Svg || it.gzip) {
            bail!("--versus-typical draws a flame graph; give -o a name that ends in .svg");
        }
        if self.output().is_none()
            && format.is_none_or(Format::is_binary)
            && io::stdout().is_terminal()
        {
            bail!("this format is not text; give -o OUT, or send it to a pipe");
        }
        let output = self.output().unwrap_or(Path::new("/dev/stdout"));
        if self.output().is_some() && is_same_file(output, self.capture.input.path()) {
            bail!("the output is the capture itself; give -o another name");
        }
        let mut target = ExportFile::new(output, self.force);
        (target.capture_mode, target.keeps_older) =
            (format.is_none().then_some(PRIVATE), format.is_none());
        target
            .check()?
            .serve(&self.capture.start_reader()?, Reader::finish)
    }

    fn cannot_write(&self) -> String {
        (self.output()).map_or("cannot write the output".into(), cannot_write)
    }

    fn convert(&self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let (capture, _) = self.capture.open(file_broker)?;
        let ending = Some(capture.frames().ending()).filter(|it| *it != Ending::Complete);
        ending.into_iter().for_each(terminal::warning);
        let codec = self.output().and_then(Codec::for_path);
        let written = capture.write_to(file_broker.next_file()?, codec);
        written.with_context(|| self.cannot_write())
    }

    pub fn read(mut self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let Some(format) = self.format()? else {
            return self.convert(file_broker);
        };
        if let Syntax::Html { with_source } = format.syntax {
            let (failed, warns) = (self.cannot_write(), !self.after_recording);
            let (page, profile) = crate::page::of(self.capture, with_source, file_broker)?;
            warns.then(|| warn_of(&profile.summary));
            return save_page(&page, format.gzip, self.quiet, file_broker).context(failed);
        }
        self.capture.selection.keeps_all_blocks = format.syntax == Syntax::Pprof;
        self.capture.selection.only_sums =
            matches!(format.syntax, Syntax::Folded { .. } | Syntax::Svg);
        let (mut profile, whole) = match self.versus_typical {
            true => self.capture.load_with_whole(file_broker)?,
            false => (self.capture.load(file_broker)?, None),
        };
        let spells_out_stacks = matches!(format.syntax, Syntax::Pprof | Syntax::Folded { .. });
        if spells_out_stacks && let Some(depth) = profile.fold_if_too_deep()? {
            terminal::warning(format_args!(
                "this format spells out every stack, so past {depth} frames each recursion is shown once; every function's calls and times stay exact"
            ));
        }
        let summary = &profile.summary;
        if let (Some(time), Syntax::Firefox) = (summary.merged_from, format.syntax) {
            terminal::warning(format_args!(
                "from {:.3} s on the calls are too many to draw, and are added up; --from and --to show any part call by call",
                time.as_secs_f64()
            ));
        }
        if !self.after_recording {
            warn_of(summary);
        }
        let failed = || self.cannot_write();
        if self.versus_typical {
            let span = profile
                .spans()
                .into_iter()
                .next()
                .context("the capture has no timed calls: record with --span or --marks")?;
            let contrast = span.contrast(whole.as_ref().unwrap_or(&profile))?;
            let contrast = contrast.context(
                "no call was much slower than the others; --slower-than says which count as slow",
            )?;
            return buffered(file_broker.next_file()?, |out| {
                contrast.write_svg(&span.timed.name, out)
            })
            .with_context(failed);
        }
        let write = |out: &mut dyn Write| format.write(&profile, out);
        buffered(file_broker.next_file()?, write).with_context(failed)
    }

    /// None for the capture itself.
    fn format(&self) -> anyhow::Result<Option<Format>> {
        let names_capture = |path: &Path| {
            let plain = Codec::for_path(path).map_or(path.into(), |_| path.with_extension(""));
            (plain.extension()).is_some_and(|it| it.eq_ignore_ascii_case("syscap"))
        };
        let (label_cut_off, with_source) = (self.label_cut_off, !self.no_source);
        let by_name = self.output().and_then(Format::for_path).map(|it| it.syntax);
        let syntax = match (self.format, by_name, self.output()) {
            (Some(FormatName::Html), ..) | (None, Some(Syntax::Html { .. }), _) => {
                Syntax::Html { with_source }
            }
            (Some(FormatName::Syscap), ..) => return Ok(None),
            (None, _, Some(path)) if names_capture(path) => return Ok(None),
            (Some(FormatName::Svg), ..) => Syntax::Svg,
            (Some(FormatName::Firefox), ..) => Syntax::Firefox,
            (Some(FormatName::Cpuprofile), ..) => Syntax::CpuProfile,
            (Some(FormatName::Pprof), ..) => Syntax::Pprof,
            (Some(FormatName::Folded), ..) | (_, Some(Syntax::Folded { .. }), _) | (.., None) => {
                Syntax::Folded { label_cut_off }
            }
            (None, Some(syntax), _) => syntax,
            (None, None, Some(path)) => bail!(
                "the name {} does not tell the format; give --format, or end it in .syscap, .syscap.zst, {}",
                path.display(),
                Format::ENDINGS
            ),
        };
        let gzip = self.output().is_some_and(Format::is_gzip);
        Ok(Some(Format { syntax, gzip }))
    }
}

fn warn_of(summary: &Summary) {
    summary.warnings().iter().for_each(terminal::warning);
    summary.caveat().into_iter().for_each(terminal::warning);
    if summary.recorded() == 0 {
        terminal::warning("the capture has no samples");
    }
}

/// The file gets its rights from the source that has been read by the time it is asked for.
pub fn save_page(
    page: &Page,
    gzip: bool,
    is_quiet: bool,
    file_broker: &FileBroker,
) -> io::Result<()> {
    buffered(file_broker.next_file()?, |out| page.write(gzip, out))?;
    let quoted = page.quoted().filter(|it| it.lines > 0 && !is_quiet);
    quoted.map(in_words).into_iter().for_each(terminal::say);
    Ok(())
}

fn in_words(Quoted { lines, files }: &Quoted) -> String {
    let mut names = Vec::from_iter(files.iter().take(FILES_SHOWN).map(printable));
    let more = files.len() - names.len();
    names.extend((more > 0).then(|| format!("{} more files", grouped(more as u64))));
    format!(
        "The page holds the source of sampled functions, {} {} from {}. --no-source leaves it out.",
        grouped(*lines as u64),
        if *lines == 1 { "line" } else { "lines" },
        names.join(", ")
    )
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

/// Where an export goes.
#[derive(Clone, Copy)]
pub struct ExportFile<'a> {
    pub path: &'a Path,
    pub is_forced: bool,
    /// Whether the export that is there is kept as `FILE.old`.
    pub keeps_older: bool,
    /// If it is a capture: who may read it.
    pub capture_mode: Option<u32>,
}

impl<'a> ExportFile<'a> {
    pub fn new(path: &'a Path, is_forced: bool) -> Self {
        Self {
            path,
            is_forced,
            keeps_older: false,
            capture_mode: None,
        }
    }

    /// One that quotes what not everyone may read `is_private`.
    fn draft(self, is_private: bool) -> anyhow::Result<Draft> {
        let mode = if is_private { PRIVATE } else { 0o666 };
        let contents = match self.capture_mode {
            Some(mode) => Contents::Export(mode, is_capture),
            None => Contents::Export(mode, |it| Format::is_export(it)),
        };
        Ok(Draft::new(self.path, contents, self.is_forced)?)
    }

    /// Refuses, before any work is done, an output that cannot be written. A pipe is not opened yet,
    /// since closing it would end its reader.
    pub fn check(self) -> anyhow::Result<Self> {
        match self.path.metadata() {
            Ok(_) if descriptor_named(self.path).is_some() => Ok(self),
            Ok(found) if !found.is_file() && !found.is_dir() => Ok(self),
            _ => self.draft(false).map(|_| self),
        }
    }

    /// Serves the reader up to its `end`. It gets the file once it has loaded the profile, so that an
    /// interruption until then leaves nothing behind.
    pub fn serve<T>(
        self,
        reader: &Reader,
        end: impl FnOnce(&Reader) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        reader.await_wish()?;
        let privacy = reader.privacy.borrow().clone();
        let mut draft = self.draft(privacy.private.is_some())?;
        draft.empty()?;
        if draft.successor.is_some() {
            privacy.hand_over(&draft.file);
        }
        reader.answer(&(), &[draft.file.try_clone()?.into()])?;
        let result = end(reader).inspect_err(|_| drop(draft.empty()))?;
        draft.commit(self.keeps_older)?;
        if let Some(source) = privacy.private.filter(|_| std::io::stderr().is_terminal()) {
            let source = printable(source.as_os_str().as_encoded_bytes());
            terminal::say(format_args!(
                "Not everyone may read {source}, so only the page's owner may read the page."
            ));
        }
        Ok(result)
    }
}

/// Exports all of a capture with these flags, for `record -o flame.svg`.
pub fn after_recording(
    capture: &Path,
    target: ExportFile<'_>,
    flags: &[&str],
) -> anyhow::Result<()> {
    let mut output = OsString::from("--output=");
    output.push(target.path);
    let mut job = vec!["export".into(), "--after-recording".into(), output];
    job.extend(flags.iter().map(OsString::from));
    job.extend(["--".into(), capture.into()]);
    let reader = Reader::start(job, Stdio::null(), selection::debuginfod())?;
    reader.give_capture(File::open(capture)?, Period::default())?;
    target.serve(&reader, Reader::finish)
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let both = a.metadata().ok().zip(b.metadata().ok());
    both.is_some_and(|(a, b)| a.is_file() && (a.dev(), a.ino()) == (b.dev(), b.ino()))
}
