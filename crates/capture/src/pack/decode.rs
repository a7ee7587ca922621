//! Reading packs.

use super::{CONTENTS, MAX_STACK_BYTES, MAX_STACKS, Previous, step};
use crate::bytes::Fields;
use crate::{Addresses, Allocation, Body, Remarks, StackEnd, Stamp, Trace};

/// The STACK frames of a capture that stays in memory, by their numbers.
#[derive(Clone, Default)]
pub(crate) struct StackFrames<'a>(Vec<&'a [u8]>);

impl<'a> StackFrames<'a> {
    pub fn add(&mut self, frame: Fields<'a>) {
        if frame.u32(28) == Some(0) {
            self.0.clear();
        }
        if frame.u32(28) == Some(self.0.len() as u32) && self.0.len() < MAX_STACKS {
            self.0.push(frame.bytes);
        }
    }

    #[inline]
    pub fn get(&self, number: usize) -> Option<&'a [u8]> {
        self.0.get(number).copied()
    }
}

/// The same for a stream.
#[derive(Debug, Default)]
pub(crate) struct StackCopies {
    bytes: Vec<u8>,
    frames: Vec<std::ops::Range<usize>>,
}

impl StackCopies {
    pub fn add(&mut self, frame: Fields<'_>) {
        if frame.u32(28) == Some(0) {
            self.bytes.clear();
            self.frames.clear();
        }
        let place = self.bytes.len()..self.bytes.len() + frame.bytes.len();
        let has_room = self.frames.len() < MAX_STACKS && place.end <= MAX_STACK_BYTES;
        if frame.u32(28) == Some(self.frames.len() as u32) && has_room {
            self.bytes.extend_from_slice(frame.bytes);
            self.frames.push(place);
        }
    }

    #[inline]
    pub fn get(&self, number: usize) -> Option<&[u8]> {
        self.bytes.get(self.frames.get(number)?.clone())
    }
}

/// How far a pack has been read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PackCursor {
    steps: usize,
    times: usize,
    previous: Previous,
}

/// A number in LEB128.
#[inline(always)]
fn take(column: &[u8], at: &mut usize) -> Option<u64> {
    let (mut number, mut shift) = (0, 0);
    while shift < 64 {
        let byte = *column.get(*at)?;
        (*at, number) = (*at + 1, number | u64::from(byte & 0x7f) << shift);
        if byte < 0x80 {
            return Some(number);
        }
        shift += 7;
    }
    None
}

impl PackCursor {
    /// The next event, and whether it is the pack's last.
    #[inline(always)]
    pub fn next<'a>(
        &mut self,
        pack: Fields<'a>,
        stack: impl FnOnce(usize) -> Option<&'a [u8]>,
    ) -> Option<(Stamp, Body<'a>, bool)> {
        let steps = pack.part(CONTENTS, pack.u16(24)?.into())?.bytes;
        let times = pack
            .part(CONTENTS + steps.len(), pack.u16(26)?.into())?
            .bytes;
        let (at, previous) = (&mut self.steps, &mut self.previous);
        if self.times == 0 {
            previous.time = pack.i64(8)?;
        }
        let (mut step, mut remarks) = (take(steps, at)?, Remarks::default());
        if step == step::THREAD {
            (previous.pid, previous.tid) = (take(steps, at)? as i32, take(steps, at)? as i32);
            step = take(steps, at)?;
        }
        if step == step::REMARKS {
            remarks = Remarks::from_bits(take(steps, at)?);
            step = take(steps, at)?;
        }
        previous.time = (previous.time).wrapping_add_unsigned(take(times, &mut self.times)?);
        let zigzag = take(steps, at)?;
        previous.address =
            (previous.address).wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        let Previous {
            time,
            pid,
            tid,
            address,
        } = *previous;
        let free = Allocation {
            tid,
            address,
            size: 0,
            addresses: Addresses::of(pack.part(0, 0)?),
            count: 0,
            end: StackEnd::NotStated,
            undoes_free: false,
            survivor: None,
            traits: Default::default(),
        };
        let body = match step {
            step::ENTER | step::EXIT => Body::Trace(Trace {
                tid,
                entering: step == step::ENTER,
                addresses: Addresses::lone(address),
                remarks,
            }),
            step::FREE => Body::Allocation(free),
            step::ALLOCATE => {
                let size = take(steps, at)?.try_into().ok()?;
                let bytes = stack(take(steps, at)? as usize)?;
                let stack = Fields { bytes, ..pack };
                Body::Allocation(Allocation {
                    size,
                    addresses: Addresses::of(
                        stack.part(CONTENTS, 8 * usize::from(stack.u16(24)?))?,
                    ),
                    count: 1,
                    end: StackEnd::from_code(stack.u16(26)?),
                    ..free
                })
            }
            _ => return None,
        };
        Some((Stamp { time, cpu: -1, pid }, body, *at == steps.len()))
    }
}
