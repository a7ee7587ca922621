use std::io::{self, Write};

pub fn compressed(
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
