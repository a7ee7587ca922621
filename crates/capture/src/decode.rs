//! From bytes to one frame.

use std::num::NonZero;

use crate::bytes::{ByteOrder, Fields};
use crate::code::PLACE_LEN;
use crate::frame::{FRAME_HEAD, UNDONE_FREE, kind};
use crate::lists::{COUNTER_LEN, VALUE_GROUP_LEN};
use crate::pack::PackCursor;
use crate::*;

/// Why there is no frame at the start of some bytes.
pub(crate) enum NoFrame {
    Incomplete,
    BadLength,
}

/// Decodes the frames of one capture, in order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Decoder {
    /// Sysprof's own samples have junk where Unspool keeps the reason why a stack ends.
    states_ends: bool,
    in_pack: PackCursor,
}

impl Decoder {
    /// A pack is to be given again until an event has it as its [bytes](Frame::raw). `stack` gives the
    /// STACK frame with a number.
    #[inline(always)]
    pub fn frame<'a>(
        &mut self,
        raw: Fields<'a>,
        stack: impl FnOnce(usize) -> Option<&'a [u8]>,
    ) -> Frame<'a> {
        let kind = raw.u8(16).unwrap_or_default();
        let mut frame = Frame {
            stamp: Stamp {
                time: raw.i64(8).unwrap_or_default(),
                cpu: raw.i16(2).unwrap_or_default(),
                pid: raw.i32(4).unwrap_or_default(),
            },
            body: Body::Malformed(kind),
            raw: raw.bytes,
        };
        if kind == kind::PACK {
            let mut is_last = true;
            if let Some(event) = self.in_pack.next(raw, stack) {
                (frame.stamp, frame.body, is_last) = event;
            }
            match is_last {
                true => self.in_pack = PackCursor::default(),
                false => frame.raw = &[],
            }
            return frame;
        }
        frame.body = body(kind, raw).unwrap_or(frame.body);
        match &mut frame.body {
            Body::Sample(sample) if !self.states_ends => {
                (sample.end, sample.measure) = (StackEnd::NotStated, Measure::default())
            }
            Body::Sample(it) if it.measure.event == Measure::GUEST => {
                frame.body = Body::GuestSample(*it)
            }
            Body::Allocation(it) if !self.states_ends => {
                (it.end, it.count, it.undoes_free, it.survivor) =
                    (StackEnd::NotStated, (it.size > 0).into(), false, None);
                it.traits = Default::default();
            }
            Body::Trace(it) if !self.states_ends => it.remarks = Remarks::default(),
            Body::Metadata(it) => self.states_ends |= it.id == metadata_id::RECORDING.as_bytes(),
            _ => {}
        }
        frame
    }
}

/// The bytes of the first frame.
#[inline(always)]
pub(crate) fn first_frame(bytes: &[u8], order: ByteOrder) -> Result<Fields<'_>, NoFrame> {
    let rest = Fields { bytes, order };
    let len = usize::from(rest.u16(0).ok_or(NoFrame::Incomplete)?);
    if len < FRAME_HEAD || !len.is_multiple_of(8) {
        return Err(NoFrame::BadLength);
    }
    rest.part(0, len).ok_or(NoFrame::Incomplete)
}

#[inline(always)]
fn body(kind: u8, frame: Fields<'_>) -> Option<Body<'_>> {
    let list = |count_at, at, size| frame.part(at, usize::from(frame.u16(count_at)?) * size);
    Some(match kind {
        kind::TIMESTAMP => Body::Timestamp,
        kind::SAMPLE | kind::WAIT | kind::TASK_WAIT => {
            let addresses = list(24, 32, 8)?;
            let body = if kind == kind::TASK_WAIT {
                Body::TaskWait
            } else {
                Body::Sample
            };
            body(Sample {
                tid: frame.i32(28)?,
                end: StackEnd::from_code(frame.u16(26)?),
                addresses: Addresses::of(addresses),
                measure: match kind {
                    kind::WAIT => wait(frame, 32 + addresses.bytes.len())?,
                    _ => measure(frame, 32 + addresses.bytes.len()).unwrap_or_default(),
                },
            })
        }
        kind::MAP => Body::Map(map(frame)?),
        kind::PROCESS => Body::Process(frame.text(24)?),
        kind::FORK => Body::Fork(frame.i32(24)?),
        kind::EXIT => Body::Exit,
        kind::JITMAP => {
            let names = JitNames {
                count: frame.u32(24)?,
                pairs: frame.rest(28)?,
            };
            (names.iter().count() == names.count as usize).then_some(Body::JitMap(names))?
        }
        kind::CTRDEF => Body::CounterDefinitions(Counters(list(24, 32, COUNTER_LEN)?)),
        kind::CTRSET => Body::CounterValues(CounterValues(list(24, 32, VALUE_GROUP_LEN)?)),
        kind::MARK => Body::Mark(Mark {
            duration: frame.i64(24)?,
            group: frame.fixed_text(32, 24)?,
            name: frame.fixed_text(56, 40)?,
            message: frame.text(96)?,
        }),
        kind::METADATA => Body::Metadata(Metadata {
            id: frame.fixed_text(24, 40)?,
            text: frame.text(64)?,
        }),
        kind::LOG => Body::Log(Log {
            severity: Severity(frame.u16(24)?),
            domain: frame.fixed_text(32, 32)?,
            message: frame.text(64)?,
        }),
        kind::FILE_CHUNK => Body::FileChunk(FileChunk {
            is_last: frame.flag(24)?,
            path: frame.fixed_text(28, 256)?,
            data: list(26, 284, 1)?.bytes,
        }),
        kind::ALLOCATION => {
            let (size, addresses) = (frame.i64(32)?, list(44, 48, 8)?);
            let extra = |number: usize| frame.u64(48 + addresses.bytes.len() + 8 * number);
            let survivor = || Some(Survivor::new(extra(1)?, extra(2)?, extra(3)?));
            Body::Allocation(Allocation {
                address: frame.u64(24)?,
                size,
                tid: frame.i32(40)?,
                addresses: Addresses::of(addresses),
                count: extra(0).unwrap_or((size > 0).into()),
                end: StackEnd::from_code(frame.u16(46)?),
                undoes_free: size == UNDONE_FREE,
                traits: crate::BlockTraits::from_bits(
                    extra(1).filter(|_| extra(0) != Some(0)).unwrap_or(0),
                ),
                survivor: survivor().filter(|_| size == 0 && extra(0) == Some(0)),
            })
        }
        kind::OVERLAY => {
            let source = list(28, 32, 1)?.bytes;
            Body::Overlay(Overlay {
                layer: frame.u8(24)?,
                source,
                destination: list(30, 32 + source.len() + 1, 1)?.bytes,
            })
        }
        kind::TRACE => {
            let addresses = list(24, 32, 8)?;
            let remarks = frame.u64(32 + addresses.bytes.len()).unwrap_or(0);
            Body::Trace(Trace {
                tid: frame.i32(28)?,
                entering: frame.flag(26)?,
                addresses: Addresses::of(addresses),
                remarks: Remarks::from_bits(remarks),
            })
        }
        kind::DBUS_MESSAGE => Body::DbusMessage(DbusMessage {
            bus_type: (frame.u16(24)? & 3) as u8,
            flags: frame.u16(24)? >> 2,
            message: list(26, 28, 1)?.bytes,
        }),
        kind::CODE => {
            let places = list(24, 32, PLACE_LEN)?;
            let name = frame.text(32 + places.bytes.len())?;
            let file = frame.text(32 + places.bytes.len() + name.len() + 1)?;
            let role = Role::ALL.get(usize::from(frame.u16(26)?));
            let function = RuntimeFunction::new(role.copied().unwrap_or_default(), name);
            Body::Code(Code {
                function: function.defined_at(file, frame.u32(28)?),
                places,
            })
        }
        kind::SPAN => Body::Span(Span::decode(frame)?),
        kind::STACK => Body::SharedStack(Addresses::of(list(24, 32, 8)?)),
        unknown => Body::Unknown(unknown),
    })
}

#[inline]
fn measure(frame: Fields<'_>, at: usize) -> Option<Measure> {
    let trailer = frame.part(at, 16)?;
    Some(Measure {
        weight: trailer.u64(0)?.try_into().ok(),
        event: trailer.u16(8)?,
        state: State::from_code(trailer.u16(10)?),
        holds_gil: trailer.u16(12)? & 1 != 0,
        merged: frame.u32(at + 16).unwrap_or(0),
        ..Measure::default()
    })
}

fn wait(frame: Fields<'_>, at: usize) -> Option<Measure> {
    let waker = || {
        Some(Waker {
            pid: frame.i32(at + 24)?,
            tid: frame.i32(at + 28)?,
            name: *frame.part(at + 32, 16)?.bytes.first_chunk()?,
        })
    };
    let (waker, is_owner) = (waker(), frame.u16(at + 12)? & 2 != 0);
    let details = at + if waker.is_some() { 48 } else { 24 };
    let awaited = Awaited::ALL.get(usize::from(frame.u16(at + 14)?));
    Some(Measure {
        ended_ago: frame.u64(at + 16)?,
        waker: waker.filter(|_| !is_owner),
        owner: waker.filter(|_| is_owner).map(|it| it.tid),
        length: frame.u64(details).and_then(NonZero::new),
        futex: frame.u64(details + 8).unwrap_or(0),
        relay: frame.i32(details + 24).zip(frame.u64(details + 16)),
        awaited: awaited.copied().unwrap_or_default(),
        merged: 0,
        ..measure(frame, at)?
    })
}

fn map(frame: Fields<'_>) -> Option<Map<'_>> {
    let path = frame.text(56)?;
    let build_id = frame
        .text(56 + path.len() + 1)
        .and_then(|text| text.strip_prefix(b"@"))
        .filter(|hex| hex.iter().all(u8::is_ascii_hexdigit))
        .and_then(|hex| str::from_utf8(hex).ok());
    Some(Map {
        start: frame.u64(24)?,
        end: frame.u64(32)?,
        offset: frame.u64(40)?,
        inode: frame.u64(48)?,
        path,
        build_id: build_id.unwrap_or_default(),
    })
}
