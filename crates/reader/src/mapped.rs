//! Captures of any size in little resident memory.

use std::fs::File;
use std::io::Read;

use anyhow::ensure;
use unspool_capture::{Capture, Storage};
use unspool_sys::mapped_file::MappedFile;

const PERF_MAGIC: &[u8] = b"PERFILE2";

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

/// Maps a capture, or reads it if it is a pipe.
pub fn open(file: &File, warn: fn(&str)) -> anyhow::Result<Capture> {
    let mut start = Vec::new();
    file.take(PERF_MAGIC.len() as u64).read_to_end(&mut start)?;
    ensure!(
        start != PERF_MAGIC,
        "it is perf's own file, which `perf report` reads; `unspool record` makes a capture"
    );
    if start == crate::series::MAGIC {
        return crate::series::join(file, warn);
    }
    Ok(match MappedFile::new(file) {
        Ok(mapped) if !mapped.is_empty() => Capture::from_storage(Mapped(mapped)),
        _ if file.metadata()?.is_file() && !start.is_empty() => Capture::from_file(file),
        _ => Capture::from_reader(start.chain(file)),
    }?)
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
        let capture = open(file.as_file(), |_| {}).unwrap();
        file.as_file().set_len(1 << 16).unwrap();
        assert_eq!(capture.frames().ending(), Ending::CutOff(1 << 16));
    }
}
