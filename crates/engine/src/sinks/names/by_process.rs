//! The functions that each process ran, at its own addresses: what `__symbols__` lists.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use unspool_capture::bundle::Symbol;

use super::spool::{Note, Spool, hits_in};
use crate::files::GRANULE;
use crate::files::{FIRST_GENERATED, FileId};

/// The most symbols in `__symbols__`, which takes 32 bytes for each.
const MAX_SYMBOLS: usize = 4 << 20;

#[derive(Clone, Copy)]
struct Placed {
    pid: i32,
    start: u64,
    /// Which bytes are where: the file, and the address of its offset 0.
    file: Option<FileId>,
    base: u64,
}

#[derive(Default)]
struct Functions {
    file_name: Vec<u8>,
    /// Their offsets, in order and without overlap.
    starts: Vec<u64>,
    ends: Vec<u64>,
    names: Vec<String>,
}

/// A placement, and a granule in it or a function of its file.
type SymbolEntry = (u32, u32);

/// The spool of a whole recording, in eight bytes a symbol.
#[derive(Default)]
pub(crate) struct ProcessSymbols {
    placements: Vec<Placed>,
    files: FxHashMap<FileId, Functions>,
    /// In order of pid and address.
    symbols: Vec<SymbolEntry>,
}

impl ProcessSymbols {
    pub fn new(spool: &mut Spool) -> Self {
        let (mut all, mut hits, mut current) = (Self::default(), Vec::<SymbolEntry>::new(), 0);
        spool.read(|note| match note {
            Note::Placed {
                pid,
                start,
                offset,
                file,
            } => all.placements.push(Placed {
                pid,
                start,
                file,
                base: start.wrapping_sub(offset),
            }),
            Note::Hits(bytes) => {
                hits.extend(hits_in(bytes).filter(|hit| (hit.0 as usize) < all.placements.len()))
            }
            Note::File { id, name } => {
                current = id;
                all.files.entry(id).or_default().file_name = name.into();
            }
            Note::Function { offset, len, name } => {
                let functions = all.files.entry(current).or_default();
                functions.starts.push(offset);
                functions.ends.push(offset.saturating_add(len));
                functions.names.push(name.into());
            }
        });
        all.renumber_placements(&mut hits);
        // The last process first, so that the hits can give their memory back to the symbols.
        hits.sort_unstable_by_key(|hit| Reverse(u64::from(hit.0) << 32 | u64::from(hit.1)));
        let pid = |hit: &SymbolEntry| all.placements[hit.0 as usize].pid;
        let mut symbols = Vec::new();
        while let Some(next) = hits.last().map(pid) {
            let own = hits.drain(hits.partition_point(|hit| pid(hit) > next)..);
            all.add_process(own.rev(), &mut symbols);
            if symbols.len() > MAX_SYMBOLS {
                symbols.truncate(MAX_SYMBOLS);
                spool.incomplete = true;
                break;
            }
            if hits.len() < hits.capacity() / 4 * 3 {
                hits.shrink_to_fit();
            }
        }
        Self { symbols, ..all }
    }

    /// Puts them in order of pid and address.
    fn renumber_placements(&mut self, hits: &mut [SymbolEntry]) {
        let mut order = Vec::from_iter(0..self.placements.len() as u32);
        let key = |placed: &Placed| (placed.pid, placed.start);
        order.sort_by_key(|&old| key(&self.placements[old as usize]));
        self.placements.sort_by_key(key);
        let mut numbers = vec![0; order.len()];
        (0..)
            .zip(order)
            .for_each(|(new, old)| numbers[old as usize] = new);
        hits.iter_mut()
            .for_each(|hit| hit.0 = numbers[hit.0 as usize]);
    }

    pub fn len(&self) -> usize {
        self.symbols.len()
    }

    /// The symbols, in order of pid and address, without overlap.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symbols.iter().filter_map(|&(placement, function)| {
            let placed = &self.placements[placement as usize];
            let (functions, index) = (self.files.get(&placed.file?)?, function as usize);
            Some(Symbol {
                pid: placed.pid,
                begin: placed.base.wrapping_add(functions.starts[index]),
                end: placed.base.wrapping_add(functions.ends[index]),
                name: functions.names[index].as_bytes(),
                tag: &functions.file_name,
            })
        })
    }

    /// The table has no notion of time, so a function is left out if the process also ran other
    /// code at its addresses: after an exec, say, or from another library.
    fn add_process(&self, hits: impl Iterator<Item = SymbolEntry>, symbols: &mut Vec<SymbolEntry>) {
        let placed = |placement: u32| &self.placements[placement as usize];
        let locate = |(placement, granule): SymbolEntry| {
            let distance = u64::from(granule) * GRANULE;
            (placed(placement).start.wrapping_add(distance), placement)
        };
        let mut located: Vec<_> = hits.map(locate).collect();
        located.sort_unstable_by_key(|&(address, _)| address);
        let mut settled_until = 0u64;
        for (at, &(address, placement)) in located.iter().enumerate() {
            if settled_until.saturating_sub(address) >= GRANULE {
                continue;
            }
            let &Placed { file, base, .. } = placed(placement);
            let Some(functions) = file.and_then(|id| self.files.get(&id)) else {
                continue;
            };
            let offset = address.wrapping_sub(base);
            let first = functions.ends.partition_point(|&end| end <= offset);
            let touched = (first..functions.starts.len())
                .take_while(|&index| functions.starts[index] < offset.saturating_add(GRANULE));
            for index in touched {
                let [begin, end] = [functions.starts[index], functions.ends[index]]
                    .map(|offset| base.wrapping_add(offset));
                if begin < settled_until || begin >= end {
                    continue;
                }
                let before = (located[..at].iter().rev())
                    .take_while(|(hit, _)| hit.saturating_add(GRANULE) > begin);
                let after = located[at..].iter().take_while(|(hit, _)| *hit < end);
                let mut inside = before.chain(after).map(|&(_, other)| placed(other));
                let is_generated = file >= Some(FIRST_GENERATED);
                let is_same = |other: &Placed| {
                    (other.file, other.base) == (file, base)
                        || (is_generated && other.file.is_none())
                };
                if inside.all(is_same) {
                    symbols.push((placement, index as u32));
                    settled_until = end;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::bundle::NamedFunction;

    use super::*;
    use crate::files::{Files, Retention};
    use crate::sinks::names::spool::Hit;

    fn hit(spool: &mut Spool, placement: u32, distance: u64) {
        let hit = Hit {
            placement,
            distance,
            file: None,
            offset: 0,
        };
        spool.hit(hit, &Files::new(Retention::USUAL, true));
    }

    fn table(spool: &mut Spool) -> ProcessSymbols {
        spool.settle(&Files::new(Retention::USUAL, true));
        ProcessSymbols::new(spool)
    }

    #[test]
    fn a_function_is_left_out_where_its_process_ran_other_code() {
        let mut spool = Spool::new(tempfile::tempfile().unwrap());
        let function = |offset, name: &str| NamedFunction::new(offset, 0x100, name);
        for (pid, file, distances) in [
            (7, 1, &[0x10, 0x210][..]),
            (7, 2, &[0x280]),
            (8, 2, &[0x280]),
        ] {
            let placement = spool.place(pid, 0x5000, 0x1000, Some(file));
            distances
                .iter()
                .for_each(|&distance| hit(&mut spool, placement, distance));
        }
        spool.functions(
            1,
            b"one",
            &[function(0x1000, "alone"), function(0x1200, "shared")],
        );
        spool.functions(2, b"two", &[function(0x1200, "other")]);
        let table = table(&mut spool);
        let found: Vec<_> = table
            .iter()
            .map(|symbol| (symbol.pid, symbol.begin, symbol.name))
            .collect();
        assert_eq!(found, [(7, 0x5000, &b"alone"[..]), (8, 0x5200, b"other")]);
    }

    #[test]
    fn notes_of_many_blocks_are_all_read_back() {
        let mut spool = Spool::new(tempfile::tempfile().unwrap());
        for pid in (1..=20_000).rev() {
            let placement = spool.place(pid, 0x5000, 0, Some(1));
            hit(&mut spool, placement, 0x10);
        }
        let name = "f".repeat(30_000);
        spool.functions(1, b"one", &[NamedFunction::new(0, 0x100, name)]);
        let table = table(&mut spool);
        assert!(table.iter().map(|symbol| symbol.pid).eq(1..=20_000));
        assert!(!spool.incomplete);
    }
}
