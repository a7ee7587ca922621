//! Profiles in the formats of other tools.

mod firefox;
mod folded;
mod pprof;
mod svg;

use std::io::{self, Write};
use std::path::Path;

use crate::{Amount, Profile};

/// A format to export to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One line for each stack: `process;outer;...;inner COUNT`.
    Folded {
        /// Whether a stack that is cut off starts with a frame that says so.
        label_cut_off: bool,
    },
    /// An interactive flame graph.
    Svg,
    /// The Firefox Profiler's processed format.
    Firefox {
        /// Whether it is compressed.
        gzip: bool,
    },
    /// pprof's compressed protocol buffer.
    Pprof,
}

impl Format {
    /// The endings that [`Format::for_path`] knows, for messages.
    pub const ENDINGS: &str = ".folded, .txt, .svg, .json, .json.gz, .pprof, .pb or .pb.gz";

    /// The format that a file's name asks for.
    pub fn for_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let stem = name.strip_suffix(".gz");
        match (stem.unwrap_or(&name).rsplit_once('.')?.1, stem.is_some()) {
            ("folded" | "collapsed" | "txt", false) => Some(Self::Folded {
                label_cut_off: false,
            }),
            ("svg", false) => Some(Self::Svg),
            ("json", gzip) => Some(Self::Firefox { gzip }),
            ("pprof" | "pb", _) => Some(Self::Pprof),
            _ => None,
        }
    }

    /// Whether the output is unfit for a terminal.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Pprof | Self::Firefox { gzip: true })
    }

    /// Writes `profile`. The output should be buffered.
    pub fn write(self, profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Folded { label_cut_off } => folded::write(profile, label_cut_off, out),
            Self::Svg => svg::write(profile, out),
            Self::Firefox { gzip: false } => firefox::write(profile, out),
            Self::Firefox { gzip: true } => compressed(out, |out| firefox::write(profile, out)),
            Self::Pprof => compressed(out, |out| pprof::write(profile, out)),
        }
    }
}

fn compressed(
    out: &mut dyn Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = io::BufWriter::new(flate2::write::GzEncoder::new(
        out,
        flate2::Compression::fast(),
    ));
    write(&mut buffer)?;
    buffer.into_inner()?.finish().map(drop)
}

/// The program with the most samples, to head a picture.
fn title(profile: &Profile) -> &str {
    let mut counts = std::collections::BTreeMap::<&str, Amount>::new();
    for (thread, samples) in profile.threads.iter().zip(profile.by_thread()) {
        *counts.entry(&thread.process).or_default() += samples;
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .map_or("no samples", |(name, _)| name)
}
