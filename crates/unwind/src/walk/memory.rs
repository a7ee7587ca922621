//! The bytes of a thread's stacks that a sample brought.

use std::cell::Cell;

use crate::arch::Isa;

/// A stretch of memory among the bytes of [`ThreadState::stack`](super::ThreadState::stack).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Its address in the process.
    pub address: u64,
    /// Where it starts among the bytes.
    pub offset: u32,
    /// How many it has.
    pub len: u32,
}

impl Piece {
    fn end(&self) -> u64 {
        self.address.saturating_add(self.len.into())
    }

    /// Puts pieces in order, and leaves out those that lie within another.
    pub fn arrange(pieces: &mut Vec<Self>) {
        // Sorting is quick only if there is nothing to do. Mostly a copy covers the last few words,
        // and a second stack lies wholly above or below the first.
        let mut kept: usize = 0;
        for index in 0..pieces.len() {
            let piece = pieces[index];
            let covers = |it: &Self| piece.address <= it.address && it.end() <= piece.end();
            while kept > 0 && covers(&pieces[kept - 1]) {
                kept -= 1;
            }
            pieces[kept] = piece;
            kept += 1;
        }
        pieces.truncate(kept);
        let descent = pieces
            .windows(2)
            .position(|it| it[1].address < it[0].address);
        pieces.rotate_left(descent.map_or(0, |index| index + 1));
        pieces.sort_unstable_by_key(|piece| (piece.address, u32::MAX - piece.len));
        pieces.dedup_by(|later, earlier| later.end() <= earlier.end());
    }
}

pub(super) struct StackMemory<'a> {
    bytes: &'a [u8],
    pieces: &'a [Piece],
    /// The address and the bytes of the piece that was last read.
    window: Cell<(u64, &'a [u8])>,
    next: Cell<usize>,
}

impl<'a> StackMemory<'a> {
    pub fn contiguous(start: u64, bytes: &'a [u8]) -> Self {
        let memory = Self::in_pieces(bytes, &[]);
        memory.window.set((start, bytes));
        memory
    }

    pub fn in_pieces(bytes: &'a [u8], pieces: &'a [Piece]) -> Self {
        Self {
            bytes,
            pieces,
            window: Cell::default(),
            next: Cell::new(0),
        }
    }

    #[inline(always)]
    fn in_window(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        let (start, bytes) = self.window.get();
        let offset = usize::try_from(address.wrapping_sub(start)).ok()?;
        bytes.get(offset..)?.get(..size)
    }

    #[inline(always)]
    pub fn read(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        self.in_window(address, size).or_else(|| {
            self.move_window(address, size)
                .and_then(|()| self.in_window(address, size))
        })
    }

    /// The word at `address`, if the sample has it.
    #[inline(always)]
    pub fn word<A: Isa>(&self, address: u64) -> Option<u64> {
        let bytes = self.read(address, A::WORD as usize)?;
        Some(match A::WORD {
            8 => u64::from_le_bytes(*bytes.first_chunk()?),
            _ => u32::from_le_bytes(*bytes.first_chunk()?).into(),
        })
    }

    /// The rest of the piece that holds an address.
    #[inline]
    pub fn piece_from(&self, address: u64) -> &'a [u8] {
        let is_there = self.read(address, 1).is_some();
        let (start, bytes) = self.window.get();
        let rest = bytes.get(address.wrapping_sub(start) as usize..);
        rest.filter(|_| is_there).unwrap_or_default()
    }

    /// A walk mostly wants the next piece.
    #[inline(never)]
    fn move_window(&self, address: u64, size: usize) -> Option<()> {
        let holds = |piece: &&Piece| (piece.address..piece.end()).contains(&address);
        let mut index = self.next.get();
        let (start, _) = self.window.get();
        // Where pieces overlap, the next may have only the first bytes, and a later one all.
        let reaches =
            |next: &Piece| address >= start && address.saturating_add(size as u64) <= next.end();
        if !self.pieces.get(index).is_some_and(reaches) {
            let after = self.pieces.partition_point(|it| it.address <= address);
            index = after.checked_sub(1)?;
        }
        let piece = self.pieces.get(index).filter(holds)?;
        let bytes = self.bytes.get(piece.offset as usize..)?;
        (self.window).set((piece.address, bytes.get(..piece.len as usize)?));
        self.next.set(index + 1);
        Some(())
    }

    /// The size of the piece that was last read.
    #[inline(always)]
    pub fn window_size(&self) -> usize {
        self.window.get().1.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fuzzing found that this word was there only at the second try.
    #[test]
    fn a_word_that_the_next_piece_has_in_part_comes_from_a_later_one() {
        let bytes: Vec<u8> = (0..64).collect();
        let pieces = [(0, 8), (16, 12), (24, 16)].map(|(offset, len)| Piece {
            address: offset.into(),
            offset,
            len,
        });
        let memory = StackMemory::in_pieces(&bytes, &pieces);
        assert_eq!(memory.read(0, 8), Some(&bytes[..8]));
        assert_eq!(memory.read(24, 8), Some(&bytes[24..32]));
    }

    #[test]
    fn every_word_of_overlapping_pieces_is_found_in_any_order_and_no_other() {
        let bytes: Vec<u8> = (0..=255).collect();
        let stretches = [(64, 16), (8, 8), (72, 32), (0, 32), (200, 8), (64, 8)];
        let piece = |(start, len): (u32, u32)| Piece {
            address: 1000 + u64::from(start),
            offset: start,
            len,
        };
        let mut pieces = stretches.map(piece).to_vec();
        Piece::arrange(&mut pieces);
        let memory = StackMemory::in_pieces(&bytes, &pieces);
        for start in (0..32).map(|step| step * 88 % 256) {
            let is_sent = stretches
                .iter()
                .any(|&(at, len)| (at..at + len).contains(&start));
            let expected = is_sent.then(|| &bytes[start as usize..][..8]);
            assert_eq!(memory.read(1000 + u64::from(start), 8), expected);
        }
    }
}
