//! Which process ran which code, kept in a spool file until `__symbols__` is made from it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use unspool_capture::bundle::{NamedFunction, Symbol, encode_symbols};

use super::GRANULE;
use crate::files::FileId;

/// Past this size of the spool nothing more is noted, and `__symbols__` lacks the later processes.
/// That is some ten million pairs of a process and a piece of code.
const MAX_HITS_SIZE: u64 = 48 << 20;
/// The most symbols in `__symbols__`, which takes 32 bytes for each.
const MAX_SYMBOLS: usize = 4 << 20;
const BUFFER_SIZE: usize = 64 << 10;
const FILTER_BITS: u32 = 14;

#[derive(Serialize, Deserialize)]
enum Note<'a> {
    /// Placements are numbered in the order of these.
    Placed {
        pid: i32,
        start: u64,
        offset: u64,
        file: Option<FileId>,
    },
    Hit {
        placement: u32,
        granule: u32,
    },
    /// The functions of a file follow.
    File {
        id: FileId,
        name: &'a [u8],
    },
    Function {
        offset: u64,
        len: u64,
        name: &'a str,
    },
}

pub(crate) struct Notes {
    spool: File,
    spooled: u64,
    buffer: Box<[u8]>,
    buffered: usize,
    /// Hits noted lately, which need not be noted again.
    filter: Box<[u64]>,
    placements: u32,
    /// Whether anything was left out.
    pub incomplete: bool,
}

impl Notes {
    /// The most that is ever written to the spool. What hits leave is for the names.
    pub const MAX_SIZE: u64 = 128 << 20;

    pub fn new(spool: File) -> Self {
        Self {
            spool,
            spooled: 0,
            buffer: vec![0; BUFFER_SIZE].into(),
            buffered: 0,
            filter: vec![u64::MAX; 1 << FILTER_BITS].into(),
            placements: 0,
            incomplete: false,
        }
    }

    fn append(&mut self, note: &Note<'_>, limit: u64) -> bool {
        for _ in 0..2 {
            if self.spooled + 2 * BUFFER_SIZE as u64 > limit {
                break;
            }
            if let Ok(bytes) = postcard::to_slice(note, &mut self.buffer[self.buffered..]) {
                self.buffered += bytes.len();
                return true;
            }
            if self
                .spool
                .write_all_at(&self.buffer[..self.buffered], self.spooled)
                .is_err()
            {
                break;
            }
            self.spooled += std::mem::take(&mut self.buffered) as u64;
        }
        self.incomplete = true;
        false
    }

    /// Returns the placement's number, or one that stands for none.
    pub fn place(&mut self, pid: i32, start: u64, offset: u64, file: Option<FileId>) -> u32 {
        if !self.append(
            &Note::Placed {
                pid,
                start,
                offset,
                file,
            },
            MAX_HITS_SIZE,
        ) {
            return u32::MAX;
        }
        self.placements += 1;
        self.placements - 1
    }

    #[inline]
    pub fn hit(&mut self, placement: u32, distance: u64) {
        let Ok(granule) = u32::try_from(distance / GRANULE) else {
            return;
        };
        let key = u64::from(placement) << 32 | u64::from(granule);
        let slot = &mut self.filter
            [(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize];
        if std::mem::replace(slot, key) != key {
            self.append(&Note::Hit { placement, granule }, MAX_HITS_SIZE);
        }
    }

    pub fn functions(&mut self, id: FileId, file_name: &[u8], functions: &[NamedFunction]) {
        let named = functions
            .iter()
            .filter(|function| !function.name.is_empty());
        let notes = named.map(
            |&NamedFunction {
                 offset,
                 len,
                 ref name,
             }| Note::Function { offset, len, name },
        );
        let _all = std::iter::once(Note::File {
            id,
            name: file_name,
        })
        .chain(notes)
        .all(|note| self.append(&note, Self::MAX_SIZE));
    }

    /// Makes `__symbols__`.
    pub fn make_symbols(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; self.spooled as usize];
        if self.spool.read_exact_at(&mut bytes, 0).is_err() {
            self.incomplete = true;
            return encode_symbols([]);
        }
        bytes.extend_from_slice(&self.buffer[..self.buffered]);
        let mut spool = Spool::parse(&bytes);
        spool.hits.sort_unstable_by_key(|&(placement, _)| {
            (spool.placements[placement as usize].pid, placement)
        });
        let by_process = spool.hits.chunk_by(|a, b| {
            spool.placements[a.0 as usize].pid == spool.placements[b.0 as usize].pid
        });
        let mut symbols = by_process.flat_map(|hits| spool.symbols_of_process(hits));
        let encoded = encode_symbols(symbols.by_ref().take(MAX_SYMBOLS));
        self.incomplete |= symbols.next().is_some();
        encoded
    }
}

struct Placed {
    pid: i32,
    start: u64,
    offset: u64,
    file: Option<FileId>,
}

#[derive(Default)]
struct Functions<'a> {
    file_name: &'a [u8],
    /// Offset, length and name, in order.
    list: Vec<(u64, u64, &'a str)>,
}

#[derive(Default)]
struct Spool<'a> {
    placements: Vec<Placed>,
    hits: Vec<(u32, u32)>,
    files: FxHashMap<FileId, Functions<'a>>,
}

impl<'a> Spool<'a> {
    fn parse(mut bytes: &'a [u8]) -> Self {
        let (mut spool, mut current) = (Self::default(), 0);
        while let Ok((note, rest)) = postcard::take_from_bytes(bytes) {
            bytes = rest;
            match note {
                Note::Placed {
                    pid,
                    start,
                    offset,
                    file,
                } => spool.placements.push(Placed {
                    pid,
                    start,
                    offset,
                    file,
                }),
                Note::Hit { placement, granule }
                    if (placement as usize) < spool.placements.len() =>
                {
                    spool.hits.push((placement, granule))
                }
                Note::Hit { .. } => {}
                Note::File { id, name } => {
                    current = id;
                    spool.files.entry(id).or_default().file_name = name;
                }
                Note::Function { offset, len, name } => spool
                    .files
                    .entry(current)
                    .or_default()
                    .list
                    .push((offset, len, name)),
            }
        }
        spool
    }

    /// The table has no notion of time, so a function is left out if the process also ran other
    /// code at its addresses: after an exec, say, or from another library.
    fn symbols_of_process(&self, hits: &[(u32, u32)]) -> Vec<Symbol<'a>> {
        let code = |placed: &Placed| (placed.file, placed.start.wrapping_sub(placed.offset));
        let locate = |&(placement, granule): &(u32, u32)| {
            let placed = &self.placements[placement as usize];
            (
                placed.start.wrapping_add(u64::from(granule) * GRANULE),
                placed,
            )
        };
        let mut located: Vec<_> = hits.iter().map(locate).collect();
        located.sort_unstable_by_key(|&(address, _)| address);
        let mut symbols = Vec::<Symbol<'a>>::new();
        for &(address, placed) in &located {
            let Some(functions) = placed.file.and_then(|id| self.files.get(&id)) else {
                continue;
            };
            let (_, base) = code(placed);
            let offset = address.wrapping_sub(base);
            let first = functions
                .list
                .partition_point(|&(start, len, _)| start.saturating_add(len) <= offset);
            for &(start, len, name) in functions.list[first..]
                .iter()
                .take_while(|function| function.0 < offset.saturating_add(GRANULE))
            {
                let begin = base.wrapping_add(start);
                let end = begin.saturating_add(len);
                if symbols.last().is_some_and(|last| last.begin >= begin) {
                    continue;
                }
                let nearby = &located
                    [located.partition_point(|(hit, _)| hit.saturating_add(GRANULE) <= begin)..];
                if nearby
                    .iter()
                    .take_while(|(hit, _)| *hit < end)
                    .all(|(_, other)| code(other) == code(placed))
                {
                    symbols.push(Symbol {
                        pid: placed.pid,
                        begin,
                        end,
                        name: name.as_bytes(),
                        tag: functions.file_name,
                    });
                }
            }
        }
        symbols
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::ByteOrder;
    use unspool_capture::bundle::decode_symbols;

    use super::*;

    #[test]
    fn a_function_is_left_out_where_its_process_ran_other_code() {
        let mut notes = Notes::new(tempfile::tempfile().unwrap());
        let function = |offset, name: &str| NamedFunction {
            offset,
            len: 0x100,
            name: name.into(),
        };
        for (pid, file, distances) in [
            (7, 1, &[0x10, 0x210][..]),
            (7, 2, &[0x280]),
            (8, 2, &[0x280]),
        ] {
            let placement = notes.place(pid, 0x5000, 0x1000, Some(file));
            distances
                .iter()
                .for_each(|&distance| notes.hit(placement, distance));
        }
        notes.functions(
            1,
            b"one",
            &[function(0x1000, "alone"), function(0x1200, "shared")],
        );
        notes.functions(2, b"two", &[function(0x1200, "other")]);
        let bytes = notes.make_symbols();
        let symbols = decode_symbols(&bytes, ByteOrder::NATIVE).unwrap();
        let found: Vec<_> = symbols
            .iter()
            .map(|symbol| (symbol.pid, symbol.begin, symbol.name))
            .collect();
        assert_eq!(found, [(7, 0x5000, &b"alone"[..]), (8, 0x5200, b"other")]);
    }
}
