//! The functions that each process ran, at its own addresses: what `__symbols__` lists.

use rustc_hash::FxHashMap;
use unspool_capture::bundle::Symbol;

use super::GRANULE;
use super::notes::{Note, Notes};
use crate::files::FileId;

struct Placed {
    pid: i32,
    start: u64,
    offset: u64,
    file: Option<FileId>,
}

#[derive(Default)]
struct Functions {
    file_name: Vec<u8>,
    /// Offset, length and name, in order.
    list: Vec<(u64, u64, String)>,
}

/// The notes of a whole recording, in eight bytes a hit.
#[derive(Default)]
pub(crate) struct ProcessSymbols {
    placements: Vec<Placed>,
    /// A placement and a granule in it, in order of pid.
    hits: Vec<(u32, u32)>,
    files: FxHashMap<FileId, Functions>,
}

impl ProcessSymbols {
    pub fn new(notes: &mut Notes) -> Self {
        let (mut all, mut current) = (Self::default(), 0);
        notes.read(|note| match note {
            Note::Placed {
                pid,
                start,
                offset,
                file,
            } => all.placements.push(Placed {
                pid,
                start,
                offset,
                file,
            }),
            Note::Hit { placement, granule } if (placement as usize) < all.placements.len() => {
                all.hits.push((placement, granule))
            }
            Note::Hit { .. } => {}
            Note::File { id, name } => {
                current = id;
                all.files.entry(id).or_default().file_name = name.into();
            }
            Note::Function { offset, len, name } => all
                .files
                .entry(current)
                .or_default()
                .list
                .push((offset, len, name.into())),
        });
        all.hits
            .sort_unstable_by_key(|&(placement, _)| all.placements[placement as usize].pid);
        all
    }

    /// The symbols, in order of pid and address, without overlap.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        let pid = |hit: &(u32, u32)| self.placements[hit.0 as usize].pid;
        let by_process = self.hits.chunk_by(move |a, b| pid(a) == pid(b));
        by_process.flat_map(|hits| self.symbols_of_process(hits))
    }

    /// The table has no notion of time, so a function is left out if the process also ran other
    /// code at its addresses: after an exec, say, or from another library.
    fn symbols_of_process(&self, hits: &[(u32, u32)]) -> Vec<Symbol<'_>> {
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
        let mut symbols = Vec::<Symbol<'_>>::new();
        for &(address, placed) in &located {
            if symbols
                .last()
                .is_some_and(|last| last.end.saturating_sub(address) >= GRANULE)
            {
                continue;
            }
            let Some(functions) = placed.file.and_then(|id| self.files.get(&id)) else {
                continue;
            };
            let (_, base) = code(placed);
            let offset = address.wrapping_sub(base);
            let first = functions
                .list
                .partition_point(|&(start, len, _)| start.saturating_add(len) <= offset);
            for &(start, len, ref name) in functions.list[first..]
                .iter()
                .take_while(|function| function.0 < offset.saturating_add(GRANULE))
            {
                let begin = base.wrapping_add(start);
                let end = begin.saturating_add(len);
                if symbols.last().is_some_and(|last| last.end > begin) || begin == end {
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
                        tag: &functions.file_name,
                    });
                }
            }
        }
        symbols
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::bundle::NamedFunction;

    use super::*;
    use crate::files::Files;
    use crate::names::Hit;

    fn hit(notes: &mut Notes, placement: u32, distance: u64) {
        let hit = Hit {
            placement,
            distance,
            file: None,
            offset: 0,
        };
        notes.hit(hit, &Files::default());
    }

    fn table(notes: &mut Notes) -> ProcessSymbols {
        notes.settle(&Files::default());
        ProcessSymbols::new(notes)
    }

    #[test]
    fn a_function_is_left_out_where_its_process_ran_other_code() {
        let mut notes = Notes::new(tempfile::tempfile().unwrap());
        let function = |offset, name: &str| NamedFunction::new(offset, 0x100, name);
        for (pid, file, distances) in [
            (7, 1, &[0x10, 0x210][..]),
            (7, 2, &[0x280]),
            (8, 2, &[0x280]),
        ] {
            let placement = notes.place(pid, 0x5000, 0x1000, Some(file));
            distances
                .iter()
                .for_each(|&distance| hit(&mut notes, placement, distance));
        }
        notes.functions(
            1,
            b"one",
            &[function(0x1000, "alone"), function(0x1200, "shared")],
        );
        notes.functions(2, b"two", &[function(0x1200, "other")]);
        let table = table(&mut notes);
        let found: Vec<_> = table
            .iter()
            .map(|symbol| (symbol.pid, symbol.begin, symbol.name))
            .collect();
        assert_eq!(found, [(7, 0x5000, &b"alone"[..]), (8, 0x5200, b"other")]);
    }

    #[test]
    fn notes_of_many_blocks_are_all_read_back() {
        let mut notes = Notes::new(tempfile::tempfile().unwrap());
        for pid in (1..=20_000).rev() {
            let placement = notes.place(pid, 0x5000, 0, Some(1));
            hit(&mut notes, placement, 0x10);
        }
        let name = "f".repeat(30_000);
        notes.functions(1, b"one", &[NamedFunction::new(0, 0x100, name)]);
        let table = table(&mut notes);
        assert!(table.iter().map(|symbol| symbol.pid).eq(1..=20_000));
        assert!(!notes.incomplete);
    }
}
