//! Compressing an export, or a part of one.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};

pub(super) fn compressed(
    out: &mut dyn Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = io::BufWriter::new(GzEncoder::new(out, Compression::fast()));
    write(&mut buffer)?;
    buffer.into_inner()?.finish().map(drop)
}
