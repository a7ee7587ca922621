//! Captures of any size in little resident memory.

use std::fs::File;
use std::io::Read;

use anyhow::bail;
use unspool_capture::{Capture, Codec, Error, Flaw, Storage, unpack};
use unspool_sys::mapped_file::MappedFile;

use crate::series;

struct Mapped(MappedFile);

impl Storage for Mapped {
    fn size(&self) -> usize {
        self.0.len()
    }

    fn window(&self, start: usize) -> &[u8] {
        self.0.release(0..start);
        self.0.get(start..).unwrap_or_default()
    }

    fn has_shrunk(&self) -> bool {
        self.0.was_truncated()
    }
}

pub fn map(file: &File) -> Result<Capture, Error> {
    match MappedFile::new(file) {
        Ok(mapped) => Capture::from_storage(Mapped(mapped)),
        Err(_) => Capture::from_file(file),
    }
}

/// Maps a capture. One that is compressed, comes through a pipe or has a watch's intervals is first
/// written to a `scratch` file, which may take so many bytes. Its `start` has been read.
pub fn open(
    (start, file): (&[u8], &File),
    scratch: impl Fn() -> anyhow::Result<(File, u64)>,
    warn: fn(&str),
) -> anyhow::Result<Capture> {
    let joined = |files: &mut dyn Iterator<Item = Option<Capture>>| {
        through(scratch()?, |copy, room| {
            series::join(files, copy, room, warn).map(|()| None)
        })
    };
    let is_plain = !start.is_empty() && Codec::of(start).is_none();
    let capture = if let Some(rest) = start.strip_prefix(series::MAGIC) {
        return joined(&mut series::files_in(rest.chain(file)));
    } else if is_plain && file.metadata()?.is_file() {
        map(file)?
    } else {
        through(scratch()?, |copy, room| {
            Ok(unpack(start.chain(file), copy, room)?)
        })?
    };
    match series::has_several(&capture) {
        true => joined(&mut std::iter::once(Some(capture))),
        false => Ok(capture),
    }
}

/// Maps what `fill` writes.
fn through(
    (copy, room): (File, u64),
    fill: impl FnOnce(&File, u64) -> anyhow::Result<Option<Flaw>>,
) -> anyhow::Result<Capture> {
    let flaw = fill(&copy, room);
    if let Some(Some(cause @ (Error::TooLarge(_) | Error::Unwritten(_)))) =
        flaw.as_ref().err().map(|it| it.downcast_ref())
    {
        bail!(
            "there is no room for a plain copy ({cause}); set TMPDIR to a folder with more, or select less of a watch's folder with --from and --to"
        );
    }
    let flaw = flaw?;
    if let Some(Flaw::DamagedAfter(len)) = flaw {
        copy.set_len(len)?;
    }
    Ok(map(&copy)?.with_flaw(flaw))
}

#[cfg(test)]
mod tests {
    use unspool_capture::{Ending, Stamp, Writer};

    use super::*;

    #[test]
    fn a_file_that_shrinks_while_it_is_mapped_is_cut_off() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::new(Vec::new(), 0).unwrap();
        // After the header's 256 bytes, frames of 32 bytes end on a page's edge.
        (0..10_000).for_each(|child| writer.fork(Stamp::at(1), child).unwrap());
        std::fs::write(&file, writer.into_inner()).unwrap();
        let capture = open((b"plain", file.as_file()), || bail!("it is plain"), |_| {}).unwrap();
        file.as_file().set_len(1 << 16).unwrap();
        assert_eq!(capture.frames().ending(), Ending::CutOff(1 << 16));
    }
}
