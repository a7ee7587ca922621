//! The profiles of other tools, which may be compressed or come through a pipe.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};

use anyhow::Context as _;
use unspool_capture::{Codec, Import};
use unspool_import::Context;

/// How much of a file tells its kind. zstd gives nothing of a block, of up to 128 KiB, until it has all.
pub const RECOGNISED_BY: u64 = 256 << 10;

/// A file that may take only so many more bytes.
struct Bounded(File, u64);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let left = self.1.checked_sub(bytes.len() as u64);
        self.1 = left.ok_or_else(|| {
            io::Error::other("there is no room for a plain copy; set TMPDIR to a folder with more")
        })?;
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn plain<'a>(codec: Option<Codec>, input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match codec {
        None => Box::new(input),
        Some(Codec::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(input)),
        Some(Codec::Zstd) => Box::new(zstd::Decoder::new(input)?),
    })
}

pub fn recognise(start: &[u8]) -> Option<Import> {
    let mut unpacked = Vec::new();
    let _ = plain(Codec::of(start), start)
        .ok()?
        .take(RECOGNISED_BY)
        .read_to_end(&mut unpacked);
    unspool_import::recognise(&unpacked)
}

/// A scratch file with the capture of `file`, of which the `start` has been read.
pub fn convert(
    kind: Import,
    (start, file): (&[u8], &File),
    scratch: impl Fn() -> anyhow::Result<(File, u64)>,
    context: &Context<'_>,
) -> anyhow::Result<File> {
    let bounded = || {
        scratch().and_then(|(file, room)| {
            Ok((
                BufWriter::with_capacity(128 << 10, Bounded(file.try_clone()?, room)),
                file,
            ))
        })
    };
    let mut input = match Codec::of(start) {
        None if file.metadata()?.is_file() => file.try_clone()?,
        codec => {
            let (mut out, copy) = bounded()?;
            let copied =
                io::copy(&mut plain(codec, start.chain(file))?, &mut out).and_then(|_| out.flush());
            copied.map(|()| copy).context("it cannot be unpacked")?
        }
    };
    let (out, capture) = bounded()?;
    input.rewind()?;
    unspool_import::convert(kind, input, out, context).map(|()| capture)
}
