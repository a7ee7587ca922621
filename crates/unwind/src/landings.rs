//! Where a function goes on once an exception has left another that was inlined into it.
//!
//! clang calls no exit hook for an exception, and an inlined function has no frame to vanish. But its
//! entry hook is a call that may throw, so it has the landing pad of the code around that function.
//! Whatever is reached from that pad without another entry lies outside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::{LittleEndian, Pointer, Reader, constants};
use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::arch::Arch;
use crate::tables::cfi::Bytes;
use crate::tables::{CfiCoverage, Image};

/// A longer function is not looked into.
const MAX_FUNCTION: u64 = 1 << 20;
/// A call's row in the table is at most so many times as long as the call.
const TABLE_PER_CODE: u64 = 4;
const MAX_TABLE_HEAD: u64 = 32;

/// A function that has landing pads.
pub struct Catcher {
    /// Its address in the file's own numbering.
    pub start: u64,
    /// The file offsets of its code.
    pub code: Range<u64>,
    /// Those of its table of calls, and of whatever follows that.
    pub table: Range<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Next,
    /// With no target, it is through a register or memory.
    Call(Option<u64>),
    Jump(Option<u64>),
    Branch(u64),
    End,
}

impl Image {
    /// The function at an address, if it has landing pads.
    pub fn catcher_at(&self, address: u64) -> Option<Catcher> {
        let CfiCoverage::Covered(_, fde) = self.coverage(address) else {
            return None;
        };
        let Pointer::Direct(table) = fde.lsda()? else {
            return None;
        };
        let offsets = |address: u64, len: u64| {
            let start = self.segments.iter().find_map(|it| it.offset_of(address))?;
            Some(start..start.checked_add(len)?)
        };
        let (start, len) = (fde.initial_address(), fde.len());
        Some(Catcher {
            start,
            code: offsets(start, len).filter(|_| len <= MAX_FUNCTION)?,
            table: offsets(table, TABLE_PER_CODE * len + MAX_TABLE_HEAD)?,
        })
    }
}

/// The landing pads, by the end of the calls that lead there, each with their start.
fn landing_pads(table: &[u8]) -> Option<BTreeMap<u64, (u64, u64)>> {
    let mut table = Bytes::new(table, LittleEndian);
    let omitted = constants::DW_EH_PE_omit.0;
    // Otherwise the pads are in another part of the function.
    table.read_u8().ok().filter(|&it| it == omitted)?;
    if table.read_u8().ok()? != omitted {
        table.read_uleb128().ok()?;
    }
    let encoding = constants::DwEhPe(table.read_u8().ok()?);
    let len = table.read_uleb128().ok()?.try_into().ok()?;
    let (mut rows, mut pads) = (table.split(len).ok()?, BTreeMap::new());
    while !rows.is_empty() {
        let mut field = || match encoding {
            constants::DW_EH_PE_uleb128 => rows.read_uleb128().ok(),
            constants::DW_EH_PE_udata4 => rows.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (start, len, pad) = (field()?, field()?, field()?);
        rows.read_uleb128().ok()?;
        if pad != 0 {
            pads.insert(start.checked_add(len)?, (start, pad));
        }
    }
    Some(pads)
}

fn aarch64_flow(word: u32, at: u64) -> Flow {
    let target = |lowest: u32, bits: u32| {
        let distance = (word << (32 - lowest - bits)) as i32 >> (32 - bits);
        at.wrapping_add_signed(4 * i64::from(distance))
    };
    match word >> 24 {
        0x14..=0x17 => Flow::Jump(Some(target(0, 26))),
        0x94..=0x97 => Flow::Call(Some(target(0, 26))),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
        0xd6 | 0xd7 if word >> 21 & 7 == 0 => Flow::Jump(None),
        0xd6 | 0xd7 if word >> 21 & 7 == 1 => Flow::Call(None),
        0xd6 | 0xd7 | 0 => Flow::End,
        // `brk`.
        0xd4 if word >> 21 & 7 == 1 => Flow::End,
        _ => Flow::Next,
    }
}

/// Each instruction by its start, with its end.
fn instructions(arch: Arch, code: &[u8]) -> BTreeMap<u64, (u64, Flow)> {
    if arch == Arch::Aarch64 {
        let words = (0..).step_by(4).zip(code.as_chunks().0);
        let decode = |(at, word): (u64, &[u8; 4])| {
            (at, (at + 4, aarch64_flow(u32::from_le_bytes(*word), at)))
        };
        return words.map(decode).collect();
    }
    let bits = 8 * u32::from(arch.word_size());
    let decode = |it: iced_x86::Instruction| {
        let flow = match it.flow_control() {
            FlowControl::Next => Flow::Next,
            FlowControl::Call => Flow::Call(Some(it.near_branch_target())),
            FlowControl::IndirectCall => Flow::Call(None),
            FlowControl::UnconditionalBranch => Flow::Jump(Some(it.near_branch_target())),
            FlowControl::IndirectBranch => Flow::Jump(None),
            FlowControl::ConditionalBranch => Flow::Branch(it.near_branch_target()),
            _ => Flow::End,
        };
        (it.ip(), (it.next_ip(), flow))
    };
    let decoder = Decoder::new(bits, code, DecoderOptions::NONE);
    decoder.into_iter().map(decode).collect()
}

/// The return addresses of the calls that a function can make, up to its next entry hook, once an
/// exception has left the one whose entry hook returns to `entry`. All count from the code's start.
pub fn calls_after_throw(arch: Arch, code: &[u8], table: &[u8], entry: u64) -> BTreeSet<u64> {
    let (pads, mut calls) = (landing_pads(table).unwrap_or_default(), BTreeSet::new());
    let pad_of = |end: u64| {
        let (_, &(start, pad)) = pads.range(end..).next()?;
        (start < end).then_some(pad)
    };
    let Some(first) = pad_of(entry) else {
        return calls;
    };
    let all = instructions(arch, code);
    let Some((_, &(_, hook @ Flow::Call(_)))) = all.range(..entry).next_back() else {
        return calls;
    };
    // No code runs on into a pad. So a function whose call stands before one never returns.
    let mut walls = BTreeSet::from_iter(pads.values().map(|it| it.1));
    walls.insert(code.len() as u64);
    let endless = BTreeSet::from_iter(all.values().filter_map(|&(end, flow)| match flow {
        Flow::Call(target) if walls.contains(&end) => target,
        _ => None,
    }));
    let mut switches = all.values().filter(|it| it.1 == Flow::Jump(None)).count();
    let (mut seen, mut waiting) = (BTreeSet::new(), vec![first]);
    while let Some(at) = waiting.pop() {
        let Some(&(end, flow)) = all.get(&at).filter(|_| seen.insert(at)) else {
            continue;
        };
        let next = Some(end).filter(|it| !walls.contains(it));
        match flow {
            Flow::Next => waiting.extend(next),
            Flow::Branch(target) => waiting.extend(next.into_iter().chain([target])),
            Flow::Jump(Some(target)) => waiting.push(target),
            Flow::Jump(None) => {
                switches -= 1;
                // Only now is it sure that none of the cases is in the function that was left.
                if switches == 0 {
                    waiting.extend(cases(&all, &endless).filter(|it| !walls.contains(it)));
                }
            }
            Flow::Call(target) => {
                calls.insert(end);
                if flow != hook {
                    waiting.extend(pad_of(end));
                    waiting.extend(next.filter(|_| target.is_none_or(|it| !endless.contains(&it))));
                }
            }
            Flow::End => {}
        }
    }
    calls
}

/// The places that nothing but a table of jumps can lead to.
fn cases<'a>(
    all: &'a BTreeMap<u64, (u64, Flow)>,
    endless: &'a BTreeSet<u64>,
) -> impl Iterator<Item = u64> + 'a {
    let targets = BTreeSet::from_iter(all.values().filter_map(|it| match it.1 {
        Flow::Jump(target) => target,
        Flow::Branch(target) => Some(target),
        _ => None,
    }));
    all.values().filter_map(move |&(end, flow)| {
        let stops = match flow {
            Flow::Call(Some(target)) => endless.contains(&target),
            _ => matches!(flow, Flow::Jump(_) | Flow::End),
        };
        // What lies before an aligned target is padding.
        let mut run = all.range(end..).take_while(|it| !targets.contains(it.0));
        (stops && run.any(|(_, it)| it.1 != Flow::Next)).then_some(end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_aarch64_the_handler_and_what_follows_it_are_outside() {
        let code = [
            0x9400_0100_u32, // 0: bl enter
            0x9400_01ff,     // 4: bl thrower
            0x9400_02fe,     // 8: bl exit
            0x9400_03fd,     // 12: bl after
            0x35ff_ff80,     // 16: cbnz w0, 0
            0xd65f_03c0,     // 20: ret
            0x9400_04fa,     // 24: bl handler
            0x17ff_fffc,     // 28: b 12
        ];
        let (code, table) = (code.map(u32::to_le_bytes), [0xff, 0xff, 1, 4, 0, 8, 24, 1]);
        let calls = |entry| calls_after_throw(Arch::Aarch64, code.as_flattened(), &table, entry);
        assert_eq!(calls(4), [4, 16, 28].into());
        assert_eq!(calls(16), [].into());
    }
}
