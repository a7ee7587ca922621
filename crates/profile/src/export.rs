//! Profiles in the formats of other tools.

mod cpuprofile;
mod firefox;
mod folded;
mod gzip;
mod page;
pub(crate) mod pprof;
pub(crate) mod svg;
pub(crate) mod title;

use std::io::{self, Read, Write};
use std::path::Path;

use crate::Profile;
pub use page::{Link, Page, Quoted, Row, Table};

/// How much of a file's start tells whether it is an export.
const RECOGNISED_BY: u64 = 64 << 10;

/// A language in which to write a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// One line for each stack: `process;outer;...;inner COUNT`.
    Folded {
        /// Whether a stack that is cut off starts with a frame that says so.
        label_cut_off: bool,
    },
    /// An interactive flame graph.
    Svg,
    /// A page with the profile and its viewer.
    Html {
        /// Whether it holds the source of the sampled functions.
        with_source: bool,
    },
    /// The Firefox Profiler's processed format.
    Firefox,
    /// pprof's protocol buffer, which is always compressed.
    Pprof,
    /// V8's format.
    CpuProfile,
}

/// A format to export to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// Its language.
    pub syntax: Syntax,
    /// Whether it is compressed.
    pub gzip: bool,
}

impl Format {
    /// The endings that [`Format::for_path`] knows, for messages.
    pub const ENDINGS: &str =
        ".html, .folded, .txt, .svg, .json, .cpuprofile, .pprof or .pb, with or without .gz";

    /// Whether a file's name asks for compression.
    pub fn is_gzip(path: &Path) -> bool {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        ending == "gz" || ending == "svgz"
    }

    /// The format that a file's name asks for.
    pub fn for_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let plain = name.strip_suffix(".gz").unwrap_or(&name);
        let syntax = match plain.rsplit_once('.')?.1 {
            "folded" | "collapsed" | "txt" => Syntax::Folded {
                label_cut_off: false,
            },
            "svg" | "svgz" => Syntax::Svg,
            "html" | "htm" => Syntax::Html { with_source: true },
            "json" => Syntax::Firefox,
            "cpuprofile" => Syntax::CpuProfile,
            "pprof" | "pb" => Syntax::Pprof,
            _ => return None,
        };
        let gzip = Self::is_gzip(path);
        Some(Self { syntax, gzip })
    }

    /// Whether the output is compressed, and so unfit for a terminal.
    pub fn is_binary(self) -> bool {
        self.gzip || self.syntax == Syntax::Pprof
    }

    /// Writes `profile`. The output should be buffered.
    pub fn write(self, profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
        // These have a state for each sample.
        let has_states = matches!(self.syntax, Syntax::Pprof | Syntax::Html { .. });
        let labelled = (!has_states).then(|| profile.with_states_as_frames());
        let labelled = labelled.transpose()?.flatten();
        let profile = labelled.as_ref().unwrap_or(profile);
        let write = |out: &mut dyn Write| match self.syntax {
            Syntax::Folded { label_cut_off } => folded::write(profile, label_cut_off, out),
            Syntax::Svg => svg::write(profile, out),
            Syntax::Html { with_source } => {
                let mut page = Page::new(with_source);
                page.add_profile(profile, None, &[])?;
                page.write(false, out)
            }
            Syntax::Firefox => firefox::write(profile, out),
            Syntax::CpuProfile => cpuprofile::write(profile, out),
            Syntax::Pprof => pprof::write(profile, out),
        };
        match self.is_binary() {
            true => gzip::compressed(out, write),
            false => write(out),
        }
    }

    /// Whether a file starts as those that this or an earlier release exports.
    pub fn is_export(file: impl Read) -> bool {
        let (mut start, mut unpacked) = (Vec::new(), Vec::new());
        let _ = file.take(RECOGNISED_BY).read_to_end(&mut start);
        let gzip = flate2::read::GzDecoder::new(&start[..]);
        let _ = gzip.take(RECOGNISED_BY).read_to_end(&mut unpacked);
        let is_gzip = start.starts_with(b"\x1f\x8b");
        let text = String::from_utf8_lossy(if is_gzip { &unpacked } else { &start });
        let is_svg = text.starts_with("<?xml") && text.contains(r#"<svg id="frames""#);
        let is_firefox =
            text.starts_with(r#"{"meta":"#) && text.contains("sourceCodeIsNotOnSearchfox");
        // The type of its first value is always the same.
        let is_pprof = is_gzip && unpacked.starts_with(&[0x0a, 4, 0x08, 1, 0x10, 2]);
        let has_count = |line: &str| {
            let last = line.trim_end().rsplit_once(' ');
            last.is_some_and(|it| it.1.parse::<u64>().is_ok())
        };
        let is_cut = text.len() as u64 >= RECOGNISED_BY;
        let lines = text.split_inclusive('\n');
        let mut lines = lines.filter(|line| line.ends_with('\n') || !is_cut);
        let is_folded = (text.contains(';') || is_gzip && text.is_empty()) && lines.all(has_count);
        let is_page = text.contains(r#"<meta name="generator" content="Unspool">"#);
        is_page
            || is_svg
            || is_firefox
            || is_pprof
            || is_folded
            || text.starts_with(cpuprofile::START)
    }
}
