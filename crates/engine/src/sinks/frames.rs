//! The frame of each event.

use std::io;

use unspool_capture::{StackEnd, Stamp, Writer, metadata_id};

use crate::event::{Plain, SampleValue};

#[inline]
pub(super) fn write_sample(
    writer: &mut Writer<Vec<u8>>,
    (stamp, tid): (Stamp, i32),
    value: &SampleValue,
    end: StackEnd,
    stack: &[u64],
) -> io::Result<()> {
    match *value {
        SampleValue::Measures(ref parts) => (parts.iter().flatten())
            .try_for_each(|&measure| writer.measured_sample(stamp, tid, end, stack, measure)),
        SampleValue::Allocation(block) => {
            let amount = (block.bytes as i64, block.count);
            writer.counted_allocation(stamp, tid, block.address, amount, end, stack)
        }
        SampleValue::Survivor(block) => writer.survivor(stamp, tid, block, end, stack),
    }
}

#[inline(always)]
pub(super) fn write_plain(
    writer: &mut Writer<Vec<u8>>,
    (stamp, tid): (Stamp, i32),
    plain: Plain<'_>,
) -> io::Result<()> {
    match plain {
        Plain::Free(address) => writer.allocation(stamp, tid, address, 0, &[]),
        Plain::UndoneFree(address) => writer.undone_free(stamp, tid, address),
        Plain::FreeAll => writer.metadata(stamp, metadata_id::EXEC, ""),
        Plain::Call {
            function,
            is_entry,
            remarks,
        } => writer.call(stamp, tid, is_entry, function, remarks),
        Plain::NewCounter(counter) => writer.define_counters(stamp, &[counter]),
        Plain::CounterValues(values) => writer.set_counters(stamp, values),
    }
}
