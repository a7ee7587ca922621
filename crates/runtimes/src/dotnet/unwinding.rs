//! The unwind information of Windows on x86-64, which the runtime uses on Linux too.
//!
//! It tells what a prologue has done by each of its instructions. An epilogue is known by its own.

use std::ops::Range;

use super::talk::Exit;
use crate::bytes::number;

/// The most bytes of a function's information, and how many bytes of code tell what it is doing, before and after.
pub const MAX_INFO: usize = 4 + 2 * 255;
pub const AROUND: usize = 24;

const RBP: u64 = 5;

/// The way out at so many bytes into a function, unless that is in an epilogue.
pub fn by_prologue(info: &[u8], offset: u64) -> Option<Exit> {
    const IS_CHAINED: u8 = 4 << 3;
    let (&[flags, _, count, frame], codes) = info.split_first_chunk()?;
    let (mut codes, mut exit) = (codes.get(..2 * usize::from(count))?, Exit::default());
    (flags & IS_CHAINED == 0).then_some(())?;
    while let Some(&[end, code]) = codes.first_chunk() {
        let (operation, operand) = (code & 15, u64::from(code >> 4));
        let more = match (operation, operand) {
            (0 | 2 | 3, _) => 0,
            (1, 0) | (4 | 8, _) => 2,
            (1 | 5 | 9 | 11, _) => 4,
            _ => return None,
        };
        let value = number(codes, 2, more)? as i64;
        codes = &codes[2 + more..];
        let (size, top) = (operand as i64, &mut exit.return_address);
        match (operation, operand) {
            _ if u64::from(end) > offset => {}
            (0, RBP) => (exit.saved_fp, *top) = (Some(*top), *top + 8),
            (0, _) => *top += 8,
            (1, 0) => *top += 8 * value,
            (1, _) => *top += value,
            (2, _) => *top += 8 * size + 8,
            (3, _) => (exit.is_from_fp, *top) = (true, -16 * i64::from(frame >> 4)),
            (11, _) => (exit.is_from_fp, *top) = (true, -16 * value),
            (4, RBP) => exit.saved_fp = Some(8 * value),
            _ => {}
        }
    }
    Some(exit)
}

/// None unless the code at `pc` only pops registers and leaves its function.
pub fn by_epilogue(before: &[u8], mut code: &[u8], pc: u64, function: &Range<u64>) -> Option<Exit> {
    let mut exit = Exit::default();
    loop {
        code = match code {
            [0x5d, rest @ ..] => {
                exit.saved_fp = Some(exit.return_address);
                rest
            }
            [0x58..=0x5f, rest @ ..] | [0x41, 0x58..=0x5f, rest @ ..] => rest,
            // A jump through a table has no REX.W, and a tail call has.
            [0xc3, ..]
            | [0xf3, 0xc3, ..]
            | [0xff, 0x25, ..]
            | [
                0x48 | 0x49,
                0xff,
                0x20..=0x27 | 0x60..=0x67 | 0xa0..=0xa7 | 0xe0..=0xe7,
                ..,
            ] => {
                return Some(exit);
            }
            [0xe9, a, b, c, d, ..] => {
                let target =
                    pc.wrapping_add_signed(5 + i64::from(i32::from_le_bytes([*a, *b, *c, *d])));
                let has_cleaned_up =
                    matches!(before, [.., 0x58..=0x5f] | [.., 0x48, 0x83, 0xc4, _]);
                return (exit.return_address > 0 || has_cleaned_up && !function.contains(&target))
                    .then_some(exit);
            }
            [0xff | 0xeb, ..] | [0x41, 0xff, ..] if exit.return_address > 0 => return Some(exit),
            _ => return None,
        };
        exit.return_address += 8;
    }
}

/// Whether some code may end with a call. An indirect one has two to seven bytes.
pub fn ends_with_call(code: &[u8]) -> bool {
    let from_end = |length: usize| &code[code.len().saturating_sub(length)..];
    let is_indirect = |length| matches!(from_end(length), [0xff, modrm, ..] if modrm >> 3 & 7 == 2);
    matches!(from_end(5), [0xe8, ..]) || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(return_address: i64, saved_fp: Option<i64>) -> Option<Exit> {
        Some(Exit {
            is_from_fp: false,
            return_address,
            saved_fp,
        })
    }

    #[test]
    fn each_instruction_of_a_prologue_and_an_epilogue_has_its_way_out() {
        // push rbp; push r15; sub rsp, 0x18
        let info = [1, 7, 3, 0, 7, 0x22, 3, 0xf0, 1, 0x50];
        let found = [0, 1, 3, 7, 300].map(|it| by_prologue(&info, it));
        assert_eq!(
            found,
            [
                exit(0, None),
                exit(8, Some(0)),
                exit(16, Some(8)),
                exit(40, Some(32)),
                exit(40, Some(32))
            ]
        );
        // add rsp, 0x18; pop r15; pop rbp; ret
        let code = [0x48, 0x83, 0xc4, 0x18, 0x41, 0x5f, 0x5d, 0xc3];
        let found = [0, 4, 6, 7].map(|it| by_epilogue(&code[..it], &code[it..], 100, &(0..200)));
        assert_eq!(
            found,
            [None, exit(16, Some(8)), exit(8, Some(0)), exit(0, None)]
        );
        let jump = |distance| by_epilogue(&[0x5d], &[0xe9, distance, 0, 0, 0], 100, &(0..200));
        assert_eq!([jump(10), jump(200)], [None, exit(0, None)]);
    }
}
