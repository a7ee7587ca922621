//! Merges what the sources say into ranges that do not overlap.

use std::ops::Range;

use crate::strings::name_at;
use crate::table::{NO_NAME, TableEntry};
use crate::window::Window;
use crate::{Focus, MAX_FUNCTIONS, MAX_SECTION, Segments, SymbolTable};

/// How much a source knows about a function. Of those at one address the first is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Exported,
    Local,
    /// A symbol with no size. Its range reaches to the end of its section.
    Label,
    /// A range from the unwind information.
    Nameless,
}

#[derive(Clone, Copy)]
struct Candidate {
    entry: TableEntry,
    rank: Rank,
}

#[derive(Default)]
pub struct Builder {
    pub segments: Segments,
    pub is_go: bool,
    /// The bytes of the symbols and strings that were there to choose from.
    pub offered: usize,
    names: Vec<u8>,
    candidates: Vec<Candidate>,
}

impl Builder {
    pub fn new(segments: Segments) -> Self {
        Self {
            segments,
            ..Self::default()
        }
    }

    /// Keeps a block of NUL-terminated names, and returns the offset of its first byte.
    pub fn add_names(&mut self, parts: &[&[u8]]) -> Option<u32> {
        let base = self.names.len();
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if (base + len) as u64 > MAX_SECTION {
            return None;
        }
        self.names.reserve(len + 1);
        parts.iter().for_each(|&part| self.names.extend(part));
        self.names.push(0);
        Some(base as u32)
    }

    /// Keeps a whole table of strings, and returns the offset of its first byte.
    pub fn add_strings(&mut self, strings: &mut Window<'_>) -> Option<u32> {
        let base = self.names.len();
        if (base + strings.size()) as u64 > MAX_SECTION {
            return None;
        }
        self.names.try_reserve(strings.size() + 1).ok()?;
        while let Some(piece @ [_, ..]) = strings.at(self.names.len() - base, 1) {
            self.names.extend_from_slice(piece);
        }
        self.names.push(0);
        Some(base as u32)
    }

    /// The names that have been kept, from an offset on.
    pub fn names_from(&self, offset: u32) -> &[u8] {
        self.names.get(offset as usize..).unwrap_or_default()
    }

    pub fn memory(&self) -> usize {
        self.names.len() + size_of_val(&self.candidates[..])
    }

    pub fn sift(&mut self, focus: &Focus<'_>) {
        let all = &self.candidates;
        let ranges = all.iter().map(|it| it.entry.offset..it.entry.end());
        let near = focus.sift((0..).zip(ranges)).into_iter();
        self.candidates = near.map(|number| all[number as usize]).collect();
    }

    /// Adds a function, if `addresses` are those of code.
    pub fn add(&mut self, addresses: Range<u64>, name: u32, rank: Rank) {
        self.add_from(NO_NAME, addresses, name, rank);
    }

    /// Adds a function with the name of its source file.
    pub fn add_from(&mut self, unit: u32, addresses: Range<u64>, name: u32, rank: Rank) {
        let Some(offsets) = self.segments.offsets_of(addresses) else {
            return;
        };
        if !offsets.is_empty() && self.candidates.len() < MAX_FUNCTIONS {
            let len = u32::try_from(offsets.end - offsets.start).unwrap_or(u32::MAX);
            let entry = TableEntry {
                offset: offsets.start,
                len,
                name,
                unit,
            };
            self.candidates.push(Candidate { entry, rank });
        }
    }

    pub fn finish(mut self) -> SymbolTable {
        // Aliases keep the file's order, so the same ones are compared whichever others were read.
        (self.candidates).sort_by_key(|it| (it.entry.offset, it.rank));
        let (mut entries, mut aliases) = (Vec::<TableEntry>::new(), Vec::new());
        // Whether the last entry's end is a guess, which gives way to the next function.
        let mut open_ended = false;
        // The end of the unwind range that is being passed through.
        let mut unwind_end = 0;
        for group in (self.candidates).chunk_by(|a, b| a.entry.offset == b.entry.offset) {
            let Candidate { mut entry, rank } = self.best_of(group);
            let unwind = group.last().filter(|it| it.rank == Rank::Nameless);
            unwind_end = unwind.map_or(unwind_end, |it| it.entry.end());
            if rank == Rank::Label && entry.offset < unwind_end {
                entry.end_at(entry.end().min(unwind_end));
            }
            match entries.last_mut() {
                Some(last) if last.end() > entry.offset && open_ended => last.end_at(entry.offset),
                Some(last) if last.end() > entry.offset => continue,
                _ => {}
            }
            open_ended = rank >= Rank::Label;
            entries.push(entry);
            let others = group.iter().map(|it| it.entry);
            aliases.extend(others.filter(|it| it.name != entry.name && it.name != NO_NAME));
        }
        entries.shrink_to_fit();
        SymbolTable {
            entries,
            aliases,
            is_go: self.is_go,
            names: self.names,
            segments: self.segments,
        }
    }

    /// Of aliases, the name that a programmer would write: `malloc` before `__libc_malloc`.
    fn best_of(&self, group: &[Candidate]) -> Candidate {
        let rivals = &group[..group.partition_point(|it| it.rank == group[0].rank)];
        if rivals.len() == 1 || group[0].entry.name == NO_NAME {
            return group[0];
        }
        let plainness = |candidate: &&Candidate| {
            let name = name_at(&self.names, candidate.entry.name).unwrap_or_default();
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let is_obsolete = OBSOLETE_ALIASES.contains(&name);
            (name.is_empty(), is_obsolete, underscores, name.len(), name)
        };
        let best = rivals.iter().take(MAX_ALIASES).min_by_key(plainness);
        *best.unwrap_or(&group[0])
    }
}

/// Identical code folding can give one address thousands of names; only so many are compared.
const MAX_ALIASES: usize = 32;
/// glibc's old names that are no longer than the ones in use.
const OBSOLETE_ALIASES: [&[u8]; 4] = [b"bcmp", b"index", b"rindex", b"gsignal"];
