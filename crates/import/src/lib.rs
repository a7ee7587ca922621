//! Turns the profiles of other tools into captures, so that every command reads them as it does its own.
//!
//! It opens no file, and runs in the confined reader.
//!
//! Internal to Unspool: its interface may change in any release.

mod context;
mod cpuprofile;
mod folded;
pub mod messages;
mod perf;
mod pprof;
pub mod requests;
mod transcript;

use std::io::{Read, Seek, Write};

use anyhow::ensure;
pub use context::Context;
use unspool_capture::Import;

/// The most bytes of a format that is read into memory.
const MAX_SIZE: u64 = 1 << 30;

/// A mark at the start says which of Unicode's encodings it is.
fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The kind of file that starts with these bytes, which are not compressed.
pub fn recognise(start: &[u8]) -> Option<Import> {
    let text = text(start);
    match text.trim_start() {
        _ if perf::MAGICS.iter().any(|it| start.starts_with(it)) => Some(Import::Perf),
        _ if start.starts_with(requests::MAGIC) => Some(Import::Requests),
        text if text.contains(|it| ('\0'..='\x08').contains(&it)) => {
            pprof::fits(start).then_some(Import::Pprof)
        }
        text if cpuprofile::fits(text) => Some(Import::CpuProfile),
        text => folded::fits(text).then_some(Import::Folded),
    }
}

/// Writes the capture of a file, from its start. The output should be buffered.
pub fn convert(
    kind: Import,
    input: impl Read + Seek,
    out: impl Write + 'static,
    context: &Context<'_>,
) -> anyhow::Result<()> {
    if kind == Import::Perf {
        return perf::convert(input, out, context);
    }
    let mut bytes = Vec::new();
    input.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_SIZE,
        "it is larger than the limit of 1 GiB"
    );
    match kind {
        Import::Pprof => pprof::convert(&bytes, out, context),
        Import::Requests => requests::convert(&bytes, out, context),
        Import::CpuProfile => cpuprofile::convert(&text(&bytes), out, context),
        _ => folded::convert(&text(&bytes), out, context),
    }
}
