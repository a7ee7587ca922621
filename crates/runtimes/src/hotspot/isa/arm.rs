//! aarch64.

use unspool_unwind::Explorer;

use super::table::{BY_RECORD, FrameState, INTERPRETED, Isa, METHOD};
use crate::bytes::number;
use crate::hotspot::talk::WayOut;
use crate::hotspot::talk::Where::{self, Register, Sp};

pub const ARM: Isa = Isa {
    versions: &[17, 18, 19, 20, 21, 25],
    bare: by_link(Sp(0)),
    bytecode: 22,
    method: METHOD_REGISTER as usize,
    padding: 1,
    ends_with_call: |code| before(code, code.len()).next() == Some(Op::Call),
    in_prologue,
    in_epilogue,
    pushed: |code| 16 * i64::from(number(code, 0, 4) == Some(POP_SCRATCH)),
    entering,
    leaving,
    in_adapter,
    derive: |_: &mut Explorer, code, at| derive(code, at),
    is_return_barrier: |code| after(code, 4).next() == Some(Op::SetSp(8)),
    return_instruction: &[0xc0, 0x03, 0x5f, 0xd6],
};

const METHOD_REGISTER: u16 = 12;
const FP: u16 = 29;
const LINK: u16 = 30;
/// `ldp x8, x12, [sp], 16`, and `mov x20, x9`
const POP_SCRATCH: u64 = 0xa8c1_33e8;
const TAKE_CALLERS_SP: u64 = 0xaa09_03f4;
/// The most instructions of a prologue or an epilogue, and the most that are followed in a stub.
const MAX_AROUND: usize = 12;
const MAX_FOLLOWED: usize = 4096;

/// What an instruction does to a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Op {
    /// It stores the frame pointer and the link register, and grows the stack by so many bytes.
    Save(i64),
    /// It loads them, and shrinks the stack by so many.
    Restore(i64),
    Grow(i64),
    /// By an amount that is in a register.
    GrowFar,
    /// To so far above the stack pointer.
    SetFp(i64),
    /// To a register.
    SetSp(u16),
    /// It copies the stack pointer to a register.
    NoteSp(u16),
    /// It stores zero and a register on the stack.
    StoreAfterZero(u16),
    Call,
    /// By so many bytes.
    Jump(i64),
    Leave,
    Other,
}

fn decode(bytes: [u8; 4]) -> Op {
    let word = u32::from_le_bytes(bytes);
    let (is, register) = (
        |mask, bits| word & mask == bits,
        |shift: u32| (word >> shift & 31) as u16,
    );
    let pair_offset = 8 * i64::from((word << 10) as i32 >> 25);
    let amount = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
    match word & 0xffc0_7fff {
        0xa980_7bfd => Op::Save(-pair_offset),
        0xa900_7bfd => Op::Save(0),
        0xa8c0_7bfd => Op::Restore(pair_offset),
        0xa940_7bfd => Op::Restore(0),
        _ if is(0xfe80_03e0, 0xa880_03e0) => Op::Grow(-pair_offset),
        _ if is(0xff80_03ff, 0xd100_03ff) => Op::Grow(amount),
        _ if is(0xff80_03ff, 0x9100_03ff) => Op::Grow(-amount),
        _ if is(0xbfe0_ffff, 0x8b20_63ff) => Op::GrowFar,
        _ if is(0xff80_03ff, 0x9100_03fd) => Op::SetFp(amount),
        _ if is(0xffff_fc1f, 0x9100_001f) || is(0xffff_fc1f, 0x927c_ec1f) => Op::SetSp(register(5)),
        _ if is(0xffff_ffe0, 0x9100_03e0) => Op::NoteSp(register(0)),
        _ if is(0xffc0_03ff, 0xa900_03ff) => Op::StoreAfterZero(register(10)),
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xffff_fc1f, 0xd63f_0000) => Op::Call,
        _ if is(0xfc00_0000, 0x1400_0000) => Op::Jump(i64::from((word << 6) as i32 >> 4)),
        _ if is(0xffbf_fc1f, 0xd61f_0000) => Op::Leave,
        _ => Op::Other,
    }
}

impl Op {
    /// Whether the next instruction runs right after it.
    fn goes_on(&self) -> bool {
        !matches!(self, Self::Call | Self::Jump(_) | Self::Leave)
    }

    fn growth(self) -> i64 {
        match self {
            Self::Save(bytes) | Self::Grow(bytes) => bytes,
            Self::Restore(bytes) => -bytes,
            _ => 0,
        }
    }
}

fn after(code: &[u8], at: usize) -> impl Iterator<Item = Op> {
    code.get(at..)
        .unwrap_or_default()
        .as_chunks()
        .0
        .iter()
        .map(|&it| decode(it))
}

/// The latest first.
fn before(code: &[u8], at: usize) -> impl Iterator<Item = Op> {
    code.get(..at)
        .unwrap_or_default()
        .as_rchunks()
        .1
        .iter()
        .rev()
        .map(|&it| decode(it))
}

/// How many instructions ago the frame's record was taken back, if nothing has been called since.
fn since_restore(code: &[u8], at: usize) -> Option<usize> {
    let last = before(code, at).take(MAX_AROUND).take_while(Op::goes_on);
    last.into_iter().position(|it| matches!(it, Op::Restore(_)))
}

const fn by_link(sp: Where) -> WayOut {
    WayOut::bare(Register(LINK), sp)
}

fn in_prologue(code: &[u8], at: usize, size: i64) -> Option<WayOut> {
    (at <= 4 * MAX_AROUND).then_some(())?;
    let (mut depth, mut is_saved) = (0, false);
    for op in after(code, 0).take(at / 4) {
        (depth, is_saved) = (depth + op.growth(), is_saved || matches!(op, Op::Save(_)));
        if op == Op::GrowFar || is_saved && depth == size {
            return None;
        }
    }
    Some(match is_saved {
        true => WayOut::at_depth(depth - 8, true),
        false => by_link(Sp(depth)),
    })
}

fn in_epilogue(code: &[u8], at: usize, size: i64) -> Option<WayOut> {
    if after(code, at).next() == Some(Op::Restore(16)) {
        return Some(WayOut::at_depth(8, true));
    }
    let mut since = before(code, at).take(since_restore(code, at)? + 1);
    Some(by_link(Sp(if since.any(|it| it.growth() < 0) {
        0
    } else {
        size
    })))
}

fn entering(code: &[u8], at: usize, major_version: u64) -> Option<FrameState> {
    let callers_sp = Register(if major_version < 19 { 13 } else { 19 });
    // Some intrinsics build no frame.
    let Some(links) = after(code, 0).position(|it| matches!(it, Op::SetFp(1..))) else {
        return Some((by_link(callers_sp), None));
    };
    let completes =
        links + after(code, 4 * links).position(|it| matches!(it, Op::StoreAfterZero(13 | 19)))?;
    match at / 4 {
        at if at <= links => Some((by_link(callers_sp), Some((Register(METHOD_REGISTER), None)))),
        at if at <= completes => Some((
            WayOut {
                sp: callers_sp,
                ..INTERPRETED
            },
            Some((METHOD, None)),
        )),
        _ => None,
    }
}

fn leaving(code: &[u8], at: usize) -> Option<WayOut> {
    let is_restoring = after(code, at).next() == Some(Op::Restore(16));
    since_restore(code, at + 4 * usize::from(is_restoring))?;
    let rest = || after(code, at).take(MAX_AROUND).take_while(Op::goes_on);
    let has_yet_to_take = (0..rest().count())
        .any(|it| number(code, (at + 4 * it) as u64, 4) == Some(TAKE_CALLERS_SP));
    let sp = rest().find_map(|it| match it {
        Op::SetSp(_) if has_yet_to_take => Some(Register(9)),
        Op::SetSp(register) => Some(Register(register)),
        _ => None,
    });
    let sp = sp.unwrap_or(Sp(0));
    Some(if is_restoring {
        WayOut { sp, ..BY_RECORD }
    } else {
        by_link(sp)
    })
}

/// One to the interpreter notes its caller's stack pointer. One from there has a caller that needs none.
fn in_adapter(code: &[u8], at: usize) -> Option<WayOut> {
    let noted = before(code, at)
        .take_while(Op::goes_on)
        .find_map(|it| match it {
            Op::NoteSp(register @ (13 | 19)) => Some(by_link(Register(register))),
            _ => None,
        });
    let is_bare = |it: &WayOut| it.pc == Register(LINK);
    noted.or(derive(code, at).map(|it| if is_bare(&it) { ARM.bare } else { it }))
}

fn derive(code: &[u8], mut at: usize) -> Option<WayOut> {
    let (mut growth, mut has_called) = (0, false);
    for _ in 0..MAX_FOLLOWED {
        let op = after(code, at).next()?;
        match op {
            Op::SetSp(FP) => return Some(BY_RECORD),
            Op::SetFp(0) | Op::Restore(16) => return Some(WayOut::at_depth(8 - growth, true)),
            Op::Restore(_) => return None,
            Op::Call => has_called = true,
            Op::Jump(by) if (0..code.len() as i64).contains(&(at as i64 + by)) => {
                at = at.wrapping_add_signed(by as isize);
                continue;
            }
            Op::Save(_) | Op::Jump(_) | Op::Leave => {
                return (!has_called).then_some(by_link(Sp(-growth)));
            }
            _ => growth += op.growth(),
        }
        at += 4;
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_instruction_of_a_prologue_and_an_epilogue_has_its_depth() {
        // nop; sub sp, sp, 48; stp x29, x30, [sp, 32]; nop; ldp x29, x30, [sp, 32]; add sp, sp, 48; ret
        let words = [
            0xd503_201f_u32,
            0xd100_c3ff,
            0xa902_7bfd,
            0xd503_201f,
            0xa942_7bfd,
            0x9100_c3ff,
            0xd65f_03c0,
        ];
        let code = words.map(u32::to_le_bytes).concat();
        let [bare, reserved] = [0, 48].map(|it| Some(by_link(Sp(it))));
        assert_eq!(
            [0, 4, 8, 12].map(|at| in_prologue(&code, at, 48)),
            [bare, bare, reserved, None]
        );
        assert_eq!(
            [16, 20, 24, 28].map(|at| in_epilogue(&code, at, 48)),
            [None, reserved, bare, None]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn only_code_that_restores_a_record_has_an_epilogue(code: Vec<u8>, at in 0..120_usize) {
            let _ = (derive(&code, at), in_adapter(&code, at), entering(&code, at, 21), in_prologue(&code, at, 48));
            let restores = (0..code.len()).any(|it| matches!(after(&code, it).next(), Some(Op::Restore(_))));
            prop_assert!(restores || leaving(&code, at).or(in_epilogue(&code, at, 48)).is_none());
        }
    }
}
