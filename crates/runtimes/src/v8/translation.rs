//! What Maglev has inlined at a call, from the frames that it would rebuild there to deoptimize.
//!
//! In V8 13.6 its code has no table of positions.

use crate::bytes::{number, take_varint};

/// The operands of each instruction of a translation.
const OPERANDS: [u8; 45] = [
    6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3, 3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
    1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2, 1,
];
const INTERPRETED_FRAMES: [u8; 2] = [0, 1];
const BEGINNINGS: [u8; 2] = [14, 15];
/// It takes so many instructions from the same places of an earlier translation. A higher opcode
/// has that count in itself.
const MATCH_EARLIER: u8 = 44;

/// The table's header has the stack slots, the count of entries, their shape, and the tagged slots.
const HEADER: usize = 16;

/// An opcode, and its first two operands.
type Instruction = (u8, [u64; 2]);

/// The index of the data for deoptimizing at a return address, by the table of safepoints.
pub fn deopt_index(table: &[u8], offset: u64) -> Option<u64> {
    let (count, shape) = (number(table, 4, 4)?, number(table, 8, 4)?);
    let [registers, pc, index] = [1, 4, 7].map(|shift| (shape >> shift & 7) as usize);
    (shape & 1 != 0).then_some(())?;
    let entries = table
        .get(HEADER..)?
        .chunks_exact(2 * pc + index + 1 + registers);
    // A frame that is to be deoptimized returns to a trampoline instead.
    let is_it = |entry: &&[u8]| {
        number(entry, 0, pc) == Some(offset)
            || number(entry, (pc + index) as u64, pc) == Some(offset + 1)
    };
    number(entries.take(count as usize).find(is_it)?, pc as u64, index)?.checked_sub(1)
}

fn take(bytes: &mut &[u8]) -> Option<Instruction> {
    let opcode = *bytes.split_off_first()?;
    let Some(&count) = OPERANDS.get(usize::from(opcode)) else {
        return Some((MATCH_EARLIER, [(opcode - MATCH_EARLIER - 1).into(), 0]));
    };
    let mut operands = [0; 6];
    for operand in &mut operands[..count.into()] {
        *operand = take_varint(bytes)?;
    }
    Some((opcode, [operands[0], operands[1]]))
}

/// Those of the translation that starts at an offset, its beginning included.
fn instructions(all: &[u8], start: usize) -> Option<Vec<Instruction>> {
    let mut bytes = all.get(start..)?;
    let first = take(&mut bytes).filter(|it| BEGINNINGS.contains(&it.0))?;
    let rest = std::iter::from_fn(|| take(&mut bytes).filter(|it| !BEGINNINGS.contains(&it.0)));
    Some([first].into_iter().chain(rest).collect())
}

/// For each frame, outermost first: its offset in the bytecode, and the literal that is its function.
pub fn frames(all: &[u8], start: usize) -> Option<Vec<(i64, usize)>> {
    let own = instructions(all, start)?;
    let earlier = instructions(all, start.checked_sub(own[0].1[0] as usize)?)?;
    let mut whole = Vec::new();
    for instruction in own {
        match instruction {
            (MATCH_EARLIER, [count, _]) => {
                whole.extend(earlier.get(whole.len()..)?.get(..count as usize)?);
            }
            _ => whole.push(instruction),
        }
    }
    // The lowest bit of an operand is its sign.
    let frame = |(_, [offset, literal]): Instruction| {
        let sign = if offset & 1 == 0 { 1 } else { -1 };
        (sign * (offset >> 1) as i64, (literal >> 1) as usize)
    };
    whole.retain(|it| INTERPRETED_FRAMES.contains(&it.0));
    Some(whole.into_iter().map(frame).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_translation_takes_instructions_from_an_earlier_one() {
        let first = [14, 0, 4, 4, 1, 20, 0, 0, 2, 37, 1, 8, 2, 0, 2];
        let second = [14, 15, 4, 4, 47, 1, 3, 4, 0, 2];
        let all = [&first[..], &second].concat();
        assert_eq!(frames(&all, 0).unwrap(), [(10, 0), (4, 1)]);
        assert_eq!(frames(&all, 15).unwrap(), [(10, 0), (-1, 2)]);
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn any_bytes_give_no_more_frames_than_bytes(
            bytes in prop::collection::vec(prop_oneof![0..16_u8, any::<u8>()], 0..200),
            start in 0..40_usize,
        ) {
            prop_assert!(frames(&bytes, start).is_none_or(|it| it.len() <= bytes.len()));
            prop_assert!(deopt_index(&bytes, start as u64).is_none_or(|it| it < 1 << 56));
        }
    }
}
