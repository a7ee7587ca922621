//! Objects in V8's heap. Every address has its tag.

use std::ops::Deref;
use std::os::unix::fs::FileExt;

use super::layout::{JsLayout, is_object, smi};
use crate::bytes::{first_words, words};
use crate::memory::Memory;

/// The largest array that is read, in bytes.
const MAX_ARRAY: u64 = 16 << 20;
/// The most pieces of one string.
const MAX_PIECES: usize = 1 << 16;

/// The bits of a string's instance type.
const NOT_STRING: u64 = !0x7f;
const IS_ONE_BYTE: u64 = 8;
const IS_UNCACHED: u64 = 0x10;

#[derive(Clone, Copy)]
pub struct Heap<'a>(pub &'a dyn FileExt, pub &'a JsLayout);

impl Deref for Heap<'_> {
    type Target = JsLayout;

    fn deref(&self) -> &JsLayout {
        self.1
    }
}

impl Memory for Heap<'_> {
    fn file(&self) -> &dyn FileExt {
        self.0
    }
}

impl Heap<'_> {
    pub fn field(self, object: u64, offset: u64) -> Option<u64> {
        self.word(is_object(object).then(|| object - 1)?, offset)
    }

    /// Its instance type.
    pub fn kind(self, object: u64) -> Option<u64> {
        let mut map = self.field(object, 0)?;
        // While the collector moves an object, the old copy stays whole but for this word.
        if map & 7 == 0 {
            map = self.word(map, 0)?;
        }
        Some(self.field(map, 8)? >> 32 & 0xffff)
    }

    pub fn if_kind(self, object: u64, kind: u64) -> Option<u64> {
        (self.kind(object)? == kind).then_some(object)
    }

    /// The contents of an array whose elements have this size.
    pub fn array(self, object: u64, size: u64) -> Option<Vec<u8>> {
        let length = u64::try_from(smi(self.field(object, 8)?)?).ok()? * size;
        self.bytes(
            object + 15,
            (length <= MAX_ARRAY).then_some(length)? as usize,
        )
    }

    /// The elements of an array of references, weak ones too.
    pub fn elements(self, object: u64) -> Option<Vec<u64>> {
        let strong = |word: u64| word & !(word << 1 & 2);
        Some(words(&self.array(object, 8)?).map(strong).collect())
    }

    /// The first `most` units of a string.
    pub fn text(self, string: u64, most: usize) -> Option<Vec<u16>> {
        // Each piece that is still to come, with the units to skip and the most to take.
        let (mut units, mut pieces) = (Vec::new(), vec![(string, 0, most)]);
        for _ in 0..MAX_PIECES {
            let Some((piece, skip, take)) = pieces.pop().filter(|_| units.len() < most) else {
                return Some(units);
            };
            let kind = self.kind(piece).filter(|it| it & NOT_STRING == 0)?;
            let length = (self.field(piece, 8)? >> 32) as usize;
            let take = take.min(length.checked_sub(skip)?).min(most - units.len());
            let parts = || first_words::<2>(&self.bytes(piece + 15, 16)?);
            let start = match kind & 7 {
                0 => piece + 15,
                2 if kind & IS_UNCACHED == 0 => parts()?[1],
                // Only a flat string is ever sliced, and its second half is empty.
                1 => {
                    let [first, second] = parts()?;
                    pieces.extend((skip == 0).then_some((second, 0, take)));
                    pieces.push((first, skip, take));
                    continue;
                }
                3 => {
                    let [parent, offset] = parts()?;
                    pieces.push((parent, skip + usize::try_from(smi(offset)?).ok()?, take));
                    continue;
                }
                5 => {
                    pieces.push((self.field(piece, 16)?, skip, take));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & IS_ONE_BYTE == 0 { 2 } else { 1 };
            let bytes = self.bytes(start.checked_add((skip * width) as u64)?, take * width)?;
            match width {
                1 => units.extend(bytes.into_iter().map(u16::from)),
                _ => units.extend(bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it))),
            }
        }
        None
    }
}
