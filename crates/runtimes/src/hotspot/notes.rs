//! What BPF has noted of the present sample, and the methods that it has described.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::answers::NamedMethod;
use super::naming::Parts;
use super::probe::{Build, Member, tag};

use super::talk::BlobId;
use crate::bytes::{first_words, number};
use crate::{Catalog, Notes};

/// Past this many methods, all are described again.
const MAX_DESCRIBED: usize = 1 << 19;
/// Room for as many notes of each kind as BPF sends.
const ROOM: usize = 2048;

#[derive(Clone, Copy)]
pub struct NotedBlob {
    pub stamp: BlobId,
    pub frame_size: i64,
    pub method: u64,
}

/// Frames of a virtual thread that are on the heap.
#[derive(Clone)]
pub struct Chunk {
    pub frames: Range<u64>,
    pub pc: u64,
}

pub struct Noted {
    described: FxHashMap<u64, NamedMethod>,
    /// By their addresses, in order: the keys of methods, and blobs.
    methods: Vec<(u64, u64)>,
    blobs: Vec<(u64, NotedBlob)>,
    /// Where on the stack the virtual thread was entered, or 0.
    pub entry: u64,
    pub chunks: Vec<Chunk>,
    pub has_all_chunks: bool,
    /// The addresses that BPF has lately sought in vain. Most are stale words, which stay for long.
    pub strays: Vec<u64>,
}

impl Default for Noted {
    fn default() -> Self {
        Self {
            described: FxHashMap::default(),
            methods: Vec::with_capacity(ROOM),
            blobs: Vec::with_capacity(ROOM),
            entry: 0,
            chunks: Vec::with_capacity(64),
            has_all_chunks: false,
            strays: Vec::with_capacity(ROOM),
        }
    }
}

fn text<'a>(symbol: &'a [u8], build: &Build) -> &'a [u8] {
    let length = number(symbol, build.get(Member::SymbolLength), 2).unwrap_or(0) as usize;
    let body = symbol.get(build.get(Member::SymbolBody) as usize..);
    body.map_or(&[], |it| &it[..length.min(it.len())])
}

fn find<T>(list: &[(u64, T)], address: u64) -> Option<&T> {
    let index = list.binary_search_by_key(&address, |it| it.0).ok()?;
    Some(&list[index].1)
}

impl Noted {
    pub fn clear(&mut self) {
        self.methods.clear();
        self.blobs.clear();
        self.chunks.clear();
        (self.entry, self.has_all_chunks) = (0, false);
    }

    /// Takes in a sample's notes, and tells BPF which methods are known.
    pub fn take(&mut self, notes: &Notes<'_>, build: &Build, catalog: &mut Catalog) {
        let mut parts = Parts::default();
        if self.described.len() >= MAX_DESCRIBED {
            self.described.clear();
        }
        for (kind, bytes) in notes.iter() {
            match (
                kind,
                first_words(bytes),
                first_words(bytes),
                first_words(bytes),
            ) {
                (tag::CLASS, ..) => {
                    parts = Parts::default();
                    parts.class = text(bytes, build);
                }
                (tag::NAME, ..) => parts.name = text(bytes, build),
                (tag::FILE, ..) => parts.source = text(bytes, build),
                (tag::LINES, ..) => parts.lines = bytes,
                (tag::METHOD, Some([address, key, start, length, is_bare]), ..) => {
                    let mut parts = std::mem::take(&mut parts);
                    let is_described = is_bare == 0 && !parts.class.is_empty();
                    if is_described {
                        parts.bytecode = start..start.saturating_add(length);
                        let named =
                            || NamedMethod::new(parts.method(build.get(Member::Major)), catalog);
                        self.described.entry(key).or_insert_with(named);
                    }
                    let is_known = self.described.contains_key(&key);
                    if is_described || !is_known {
                        notes.acknowledge(key, is_known);
                    }
                    self.methods.push((address, key));
                }
                (tag::BLOB, Some([address, start, compilation, words, method]), ..) => {
                    let compilation = compilation as u32;
                    let blob = NotedBlob {
                        stamp: BlobId { start, compilation },
                        frame_size: 8 * i64::from(words as i32),
                        method,
                    };
                    self.blobs.push((address, blob));
                }
                (tag::CHUNK, _, Some([entry, start, end, pc]), _) => {
                    let frames = start..end;
                    self.entry = entry;
                    self.chunks.push(Chunk { frames, pc });
                }
                (tag::STRAY, .., Some([address])) if self.strays.len() < ROOM => {
                    self.strays.push(address)
                }
                (tag::LAST_CHUNK, .., Some([entry])) => {
                    (self.entry, self.has_all_chunks) = (entry, true)
                }
                _ => {}
            }
        }
        self.methods.sort_unstable_by_key(|it| it.0);
        self.blobs.sort_unstable_by_key(|it| it.0);
    }

    /// The method that was at an address.
    pub fn method(&self, address: u64) -> Option<&NamedMethod> {
        self.described.get(find(&self.methods, address)?)
    }

    /// The blob that held an address.
    pub fn blob(&self, address: u64) -> Option<NotedBlob> {
        find(&self.blobs, address).copied()
    }

    pub fn blobs(&self) -> impl Iterator<Item = (u64, BlobId)> {
        self.blobs.iter().map(|it| (it.0, it.1.stamp))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use unspool_unwind::Piece;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn a_method_is_known_only_if_it_was_described(
            words in prop::collection::vec(prop_oneof![0..3_u64, any::<u64>()], 64),
            pieces in prop::collection::vec((0..8_u64, 0..64_u32, 0..8_u32), 0..40),
        ) {
            let bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
            let pieces = Vec::from_iter(pieces.into_iter().map(|(kind, offset, len)| Piece {
                address: tag::CLASS + 8 * kind,
                offset: 8 * offset,
                len: 8 * len,
            }));
            let notes = Notes { pieces: &pieces, bytes: &bytes, program: 0, hints: None };
            let mut noted = Noted::default();
            noted.take(&notes, &Build::new(&[(Member::Major, 21)]).unwrap(), &mut Catalog::default());
            let classes = pieces.iter().filter(|it| it.address == tag::CLASS);
            prop_assert!(noted.described.len() <= classes.count());
        }
    }
}
