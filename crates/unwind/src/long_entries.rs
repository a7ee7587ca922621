//! The compiled rows of very long entries of CFI, in memory of a fixed size.
//!
//! A row is found by running its entry from the start. One function of gcc has thousands of rows,
//! and would take more of that time than all its other functions together.

use std::ops::Range;

use crate::arch::Isa;
use crate::rule::{Rule, RuleKind};
use crate::tables::cfi::{Cfi, CfiContext, CfiRow, Fde};

/// An entry of fewer bytes is quicker to run again.
const SHORTEST: usize = 1024;
/// Past either limit, all are forgotten.
const MAX_ENTRIES: usize = 128;
const MAX_ROWS: usize = 1 << 15;

struct LongEntry {
    serial: u32,
    start: u64,
    rows: Range<usize>,
}

pub(crate) struct LongEntries {
    entries: Vec<LongEntry>,
    /// The address at which each row ends, and its rule.
    rows: Vec<(u64, Rule)>,
}

fn compile<A: Isa>(fde: &Fde<'_>, row: &CfiRow) -> (u64, Rule) {
    let rule = Rule::compile::<A>(row, fde.cie().return_address_register());
    let end = row.end_address().min(fde.end_address());
    (end, rule.unwrap_or(Rule::of(RuleKind::Complex)))
}

impl LongEntries {
    pub fn new() -> Self {
        Self {
            entries: Vec::with_capacity(MAX_ENTRIES),
            rows: Vec::with_capacity(MAX_ROWS),
        }
    }

    /// The rule for an address in an entry of any length, and the addresses for which it holds.
    pub fn rule<A: Isa>(
        &mut self,
        (serial, cfi, fde): (u32, &Cfi, &Fde<'_>),
        context: &mut CfiContext,
        address: u64,
    ) -> Option<(Rule, Range<u64>)> {
        if fde.entry_len() >= SHORTEST {
            let rows = self.rows_of::<A>(serial, cfi, fde, context);
            let (before, rest) = rows.split_at(rows.partition_point(|row| row.0 <= address));
            if let Some(&(end, rule)) = rest.first() {
                let start = before.last().map_or(fde.initial_address(), |row| row.0);
                return Some((rule, start..end));
            }
        }
        let row = cfi.row(fde, context, address)?;
        let (end, rule) = compile::<A>(fde, row);
        Some((rule, row.start_address()..end))
    }

    /// As many as are sound, and fit.
    fn rows_of<A: Isa>(
        &mut self,
        serial: u32,
        cfi: &Cfi,
        fde: &Fde<'_>,
        context: &mut CfiContext,
    ) -> &[(u64, Rule)] {
        let start = fde.initial_address();
        let is_it = |entry: &&LongEntry| (entry.serial, entry.start) == (serial, start);
        if let Some(entry) = self.entries.iter().find(is_it) {
            return &self.rows[entry.rows.clone()];
        }
        // A row takes three bytes as a rule.
        if self.entries.len() == MAX_ENTRIES || self.rows.len() + fde.entry_len() / 3 > MAX_ROWS {
            self.entries.clear();
            self.rows.clear();
        }
        let first = self.rows.len();
        cfi.rows_while(fde, context, |row| {
            self.rows.push(compile::<A>(fde, row));
            self.rows.len() < MAX_ROWS
        });
        let rows = first..self.rows.len();
        self.entries.push(LongEntry {
            serial,
            start,
            rows,
        });
        &self.rows[first..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Arch;
    use crate::arch::x86::X86_64;
    use crate::tables::cfi::{CfiFormat, Search};

    const START: u64 = 0x1000;

    fn frame_size(row: u64, salt: u32) -> u8 {
        8 + 8 * ((row + u64::from(salt)) % 15) as u8
    }

    /// One function whose frame changes size every two bytes. Its last row is corrupt.
    fn table(rows: u64, salt: u32) -> Cfi {
        let common = [
            0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1,
        ];
        let mut own = vec![0; 4];
        own.extend([START, 2 * rows + 2].map(u64::to_le_bytes).as_flattened());
        own.extend((0..rows).flat_map(|row| [0x0e, frame_size(row, salt), 0x42]));
        own.push(0x3f);
        let entries = [&common[..], &own].map(|it| [&(it.len() as u32).to_le_bytes(), it].concat());
        let mut cfi = Cfi::new(CfiFormat::DebugFrame, Arch::X86_64, entries.concat(), 0);
        cfi.index_by_scan(START, |_| true);
        cfi
    }

    #[test]
    fn every_row_is_right_past_both_limits() {
        let (mut long, mut context) = (LongEntries::new(), CfiContext::new_in());
        let sizes = [400; MAX_ENTRIES + 1].into_iter();
        let sizes = sizes.chain([5, 20_000, MAX_ROWS as u64 + 3, 400]);
        for (serial, rows) in (1..).zip(sizes) {
            let cfi = table(rows, serial);
            let Search::Found(fde) = cfi.search(START) else {
                panic!("no entry");
            };
            for row in (0..=rows).rev() {
                let start = START + 2 * row;
                let found = long.rule::<X86_64>((serial, &cfi, &fde), &mut context, start + 1);
                assert_eq!(
                    found.map(|(rule, holds)| (rule.offset, holds)),
                    (row < rows).then(|| (frame_size(row, serial).into(), start..start + 2))
                );
            }
            assert_eq!(long.rows.capacity(), MAX_ROWS, "it allocated");
        }
    }
}
