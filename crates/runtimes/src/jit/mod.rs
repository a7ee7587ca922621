//! The code of any JIT that writes a jitdump or a perf map.
//!
//! A JIT may write long after its code has run. So samples keep their own addresses, and those that
//! were hit are named at the end. Only unwind tables must be there in time.

mod dump;
mod lines;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_capture::RuntimeFunction;
use unspool_languages::{function_of, perf_map};
use unspool_unwind::Image;

use dump::MAX_MEMORY;
pub use dump::{Dump, Load, is_dump_path};

/// For one process: the most addresses that are named.
const MAX_HITS: usize = 1 << 20;

/// Code that samples have hit.
#[derive(Debug, PartialEq, Eq)]
pub struct NamedCode<'a> {
    /// From when it was there.
    pub time: u64,
    /// Where it was.
    pub addresses: Range<u64>,
    /// What it is.
    pub function: RuntimeFunction<'a>,
    /// The addresses that were hit, with their lines.
    pub places: Vec<(u64, u32)>,
}

/// What is known of one process's generated code.
#[derive(Default)]
pub struct JitCode {
    /// In order of time.
    loads: Vec<Load>,
    memory: usize,
    /// Those that are later than the last sample.
    due: VecDeque<usize>,
    /// The ones with unwind tables that are in place, by their starts.
    tables: BTreeMap<u64, usize>,
    /// When each address was first and last hit.
    hits: FxHashMap<u64, (u64, u64)>,
    /// Whether anything was left out.
    pub is_full: bool,
}

impl JitCode {
    /// Takes in what a dump has said since the last time.
    pub fn add(&mut self, loads: Vec<Load>) {
        for load in loads {
            self.memory += load.memory();
            self.is_full |= self.memory > MAX_MEMORY;
            if self.memory <= MAX_MEMORY && !load.addresses.is_empty() {
                self.due.push_back(self.loads.len());
                self.loads.push(load);
            }
        }
    }

    /// Puts the code in place that was there at `time`, and says whether any tables have changed.
    #[inline]
    pub fn advance(&mut self, time: u64) -> bool {
        let mut has_changed = false;
        while let Some(index) = self.due.pop_front_if(|it| self.loads[*it].time <= time) {
            let (new, before) = (&self.loads[index], self.tables.len());
            while let Some((&start, _)) = (self.tables.range(..new.addresses.end).next_back())
                .filter(|(_, old)| self.loads[**old].addresses.end > new.addresses.start)
            {
                self.tables.remove(&start);
            }
            has_changed |= self.tables.len() < before || new.body.tables.is_some();
            if new.body.tables.is_some() {
                self.tables.insert(new.addresses.start, index);
            }
        }
        has_changed
    }

    /// The unwind tables for an address, and the address as they have it.
    #[inline]
    pub fn tables_at(&self, address: u64) -> Option<(&Image, u64)> {
        let (start, &index) = self.tables.range(..=address).next_back()?;
        let load = Some(&self.loads[index]).filter(|it| it.addresses.contains(&address))?;
        let tables = load.body.tables.as_ref()?;
        Some((tables, address - start)).filter(|it| tables.covers(it.1))
    }

    /// Notes that a sample went through an address.
    #[inline]
    pub fn hit(&mut self, address: u64, time: u64) {
        if let Some((_, last)) = self.hits.get_mut(&address) {
            *last = time;
        } else if self.hits.len() < MAX_HITS {
            self.hits.insert(address, (time, time));
        } else {
            self.is_full = true;
        }
    }

    /// Whether any sample has.
    pub fn was_hit(&self) -> bool {
        !self.hits.is_empty()
    }

    /// Forgets the hits, once they have been named.
    pub fn forget_hits(&mut self) {
        self.hits = FxHashMap::default();
    }

    /// Names what was hit. A perf `map` has no times, and speaks only for what the dump lacks.
    pub fn names<'a>(&'a self, map: &'a [u8]) -> Vec<NamedCode<'a>> {
        let hits = BTreeMap::from_iter(self.hits.iter().map(|(&address, &times)| (address, times)));
        let first_hit = hits.values().map(|it| it.0).min().unwrap_or(0);
        // For each address, the latest load that has been seen, going back in time.
        let mut later = FxHashMap::<u64, u64>::default();
        let mut last_names = FxHashMap::<u64, &Arc<dump::JitFunction>>::default();
        let mut named = Vec::new();
        for load in self.loads.iter().rev() {
            let (function, mut places) = (load.body.function(), Vec::new());
            for (&address, &(first, last)) in hits.range(load.addresses.clone()) {
                last_names.entry(address).or_insert(&load.body);
                let until = later.insert(address, load.time).unwrap_or(u64::MAX);
                if load.time <= last && first < until {
                    let line = load.body.lines.at((address - load.addresses.start) as u32);
                    places.push((address, if line == 0 { function.first_line } else { line }));
                }
            }
            named.extend((!places.is_empty()).then(|| NamedCode {
                time: load.time.max(first_hit),
                addresses: load.addresses.clone(),
                function,
                places,
            }));
        }
        named.reverse();
        let time = self.loads.last().map_or(0, |it| it.time).max(first_hit);
        for (address, line) in perf_map::lines_for(map, hits.keys().copied()) {
            let in_dump = last_names.get(&address);
            let (function, (first, last)) = (function_of(line.name), hits[&address]);
            match in_dump.is_some() {
                true if in_dump.is_some_and(|it| it.name == line.name) || last < time => {}
                is_replacement => named.push(NamedCode {
                    time: if is_replacement { time } else { first },
                    addresses: line.addresses,
                    function,
                    places: vec![(address, function.first_line)],
                }),
            }
        }
        named
    }
}
