//! From offsets in bytecode and in machine code to offsets in the source.

use crate::bytes::take_varint;

/// An offset in a script, and which inlined call it lies in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourcePosition(pub u64);

impl SourcePosition {
    pub fn offset(self) -> Option<u32> {
        let is_external = self.0 & 1 != 0;
        ((self.0 as u32 & 0x7fff_ffff) >> 1)
            .checked_sub(1)
            .filter(|_| !is_external)
    }

    /// None in the function that was compiled.
    pub fn inlining(self) -> Option<usize> {
        ((self.0 >> 31 & 0xffff) as usize).checked_sub(1)
    }
}

/// In order of their offsets in the code. Those of bytecode start at -1, for the function's entry.
#[derive(Default)]
pub struct Positions(Vec<(i64, SourcePosition)>);

fn signed(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

impl Positions {
    pub fn decode(mut table: &[u8], major_version: u64) -> Self {
        let (mut offset, mut position) = (-1_i64, 0_u64);
        let entries = std::iter::from_fn(|| {
            // The sign, or later the two low bits, say whether a statement starts.
            let further = take_varint(&mut table)? >> if major_version < 14 { 1 } else { 2 };
            offset = offset.checked_add(i64::try_from(further).ok()?)?;
            position = position.wrapping_add_signed(signed(take_varint(&mut table)?));
            Some((offset, SourcePosition(position)))
        });
        Self(entries.collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// That of the last entry which starts at or before an offset.
    pub fn at(&self, offset: i64) -> Option<SourcePosition> {
        let before = &self.0[..self.0.partition_point(|it| it.0 <= offset)];
        before.last().map(|it| it.1)
    }
}

/// The size of each bytecode, with operands of one, two and four bytes.
pub struct BytecodeSizes(Vec<u8>);

impl BytecodeSizes {
    /// How its first two rows start: with the prefixes, and then the breakpoints of each size.
    pub const START: &[u8] = &[1, 1, 1, 1, 1, 2, 3, 4, 5];
    const SECOND_ROW: &[u8] = &[1, 1, 1, 1, 1, 3, 5, 7, 9];

    /// Takes V8's own table from the start of some bytes.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let count = (128..256)
            .find(|&at| (bytes.get(at..)).is_some_and(|it| it.starts_with(Self::SECOND_ROW)))?;
        Some(Self(bytes.get(..3 * count)?.into()))
    }

    /// With its prefix.
    fn of_first(&self, bytecodes: &[u8]) -> Option<usize> {
        let (row, opcode) = match *bytecodes {
            [prefix @ 0..4, opcode, ..] => (1 + usize::from(prefix & 1), opcode),
            [opcode, ..] => (0, opcode),
            [] => return None,
        };
        let mut rows = self.0.chunks(self.0.len() / 3);
        let size = rows.nth(row)?.get(usize::from(opcode))?;
        Some(usize::from(*size) + usize::from(row > 0))
    }

    /// For each offset at which Sparkplug's code for a bytecode starts, that bytecode's offset.
    /// The table has the length of the prologue, and then that of each one's code.
    pub fn of_baseline(&self, bytecodes: &[u8], mut table: &[u8]) -> Option<Vec<(u32, u32)>> {
        let (mut starts, mut in_code, mut offset) = (Vec::new(), 0_u32, 0);
        while offset < bytecodes.len() {
            in_code = in_code.checked_add(take_varint(&mut table)?.try_into().ok()?)?;
            starts.push((in_code, offset as u32));
            offset += self.of_first(&bytecodes[offset..])?.max(1);
        }
        take_varint(&mut table)?;
        (offset == bytecodes.len() && table.is_empty()).then_some(starts)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_table_gives_entries_in_order(table: Vec<u8>, bytecodes: Vec<u8>, major in 11..15_u64) {
            prop_assert!(Positions::decode(&table, major).0.is_sorted_by_key(|it| it.0));
            let starts = BytecodeSizes(vec![2; 600]).of_baseline(&bytecodes, &table);
            prop_assert!(starts.is_none_or(|it| it.is_sorted()));
        }
    }
}
