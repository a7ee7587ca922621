//! A library inside a larger file, as in an APK or a program with a payload. Its places are still
//! counted from the start of the larger file, since that is how mappings give them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use object::ReadCache;
use positioned_io::{ReadAt, SizeCursor, Slice};

use crate::Segments;

/// A reader of what follows `base` in a file. It has a position of its own.
pub fn read_from(mut file: &File, base: u64) -> impl Read + Seek {
    // The unwinder may seek, but not `stat`.
    let length = file.seek(SeekFrom::End(0)).unwrap_or(0);
    SizeCursor::new(Slice::new(file, base, Some(length.saturating_sub(base))))
}

/// The first of `starts` at which an ELF file begins that has code among the `mapped` offsets.
pub fn find_embedded(
    file: &File,
    mut starts: impl Iterator<Item = u64>,
    mapped: &Range<u64>,
) -> Option<u64> {
    starts.find(|&base| {
        let mut magic = [0; 4];
        file.read_exact_at(base, &mut magic).is_ok()
            && magic == object::elf::ELFMAG
            && Segments::parse(&ReadCache::new(read_from(file, base)))
                .is_ok_and(|segments| segments.moved_by(base).overlap(mapped))
    })
}
