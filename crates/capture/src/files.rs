//! The files that a capture carries in FILE_CHUNK frames.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::MultiGzDecoder;

use crate::{Error, FileChunk};

/// The most bytes that one bundled file may unpack to. A kernel's symbols take about 15 MiB.
pub const MAX_BUNDLED_FILE: u64 = 256 << 20;

/// One bundled file.
#[derive(Clone, Debug)]
pub struct BundledFile<'a> {
    compressed: bool,
    complete: bool,
    chunks: Vec<&'a [u8]>,
}

impl BundledFile<'_> {
    /// Its contents, unpacked, up to [`MAX_BUNDLED_FILE`].
    pub fn read(&self) -> Result<Vec<u8>, Error> {
        let len: usize = self.chunks.iter().map(|chunk| chunk.len()).sum();
        let fits = |len: usize| match len as u64 {
            ..=MAX_BUNDLED_FILE => Ok(()),
            _ => Err(Error::TooLarge(MAX_BUNDLED_FILE)),
        };
        let stored = fits(len).map(|()| self.chunks.concat())?;
        if !self.compressed {
            return Ok(stored);
        }
        let mut unpacked = Vec::new();
        let mut decoder = MultiGzDecoder::new(&stored[..]).take(MAX_BUNDLED_FILE + 1);
        fits(decoder.read_to_end(&mut unpacked)?).map(|()| unpacked)
    }
}

/// An index of bundled files, by their paths less any `.gz`. It borrows their contents.
#[derive(Clone, Debug, Default)]
pub struct BundledFiles<'a> {
    by_path: BTreeMap<&'a [u8], Vec<BundledFile<'a>>>,
}

impl<'a> BundledFiles<'a> {
    /// Adds the next chunk of a capture.
    pub fn add(&mut self, chunk: &FileChunk<'a>) {
        let stem = chunk.path.strip_suffix(b".gz");
        let compressed = stem.is_some();
        let versions = self.by_path.entry(stem.unwrap_or(chunk.path)).or_default();
        match versions.last_mut() {
            Some(file) if !file.complete && file.compressed == compressed => {
                file.chunks.push(chunk.data);
                file.complete = chunk.is_last;
            }
            _ => versions.push(BundledFile {
                compressed,
                complete: chunk.is_last,
                chunks: vec![chunk.data],
            }),
        }
    }

    /// Every complete file at `path`, in the order of the capture.
    pub fn all(&self, path: impl AsRef<[u8]>) -> impl DoubleEndedIterator<Item = &BundledFile<'a>> {
        let versions = self.by_path.get(path.as_ref());
        versions.into_iter().flatten().filter(|file| file.complete)
    }

    /// The last complete file at `path`.
    pub fn get(&self, path: impl AsRef<[u8]>) -> Option<&BundledFile<'a>> {
        self.all(path).next_back()
    }
}
