//! The frame of each event, or its step in a pack.

use unspool_capture::{StackEnd, Stamp, metadata_id};

use super::buffer::Buffer;
use super::sampled::Sampled;
use crate::event::{Block, Plain, SampleValue};

#[inline]
pub(super) fn write_sample(out: &mut Buffer, sample: &Sampled<'_>) {
    let Sampled {
        stamp,
        tid,
        value,
        stack,
        end,
        holds_gil,
        ..
    } = *sample;
    match *value {
        SampleValue::Allocation(block) => write_block(out, (stamp, tid), block, end, stack),
        SampleValue::Measures(ref parts) => out.write(|writer| {
            (parts.iter().flatten()).try_for_each(|&(mut measure)| {
                measure.holds_gil = holds_gil;
                writer.measured_sample(stamp, tid, end, stack, measure)
            })
        }),
        SampleValue::TaskWait(task, length) => {
            out.write(|writer| writer.task_wait(stamp, task, end, stack, length))
        }
        SampleValue::Survivor(block) => {
            out.write(|writer| writer.survivor(stamp, tid, block, end, stack))
        }
        SampleValue::Held(_) => {}
    }
}

#[inline]
fn write_block(out: &mut Buffer, task: (Stamp, i32), block: Block, end: StackEnd, stack: &[u64]) {
    let (address, size) = (block.address, block.bytes as i64);
    match out.packing() {
        (Some(packer), writer) if (block.count, block.traits) == (1, Default::default()) => {
            packer.allocation(writer, task, (address, size), end, stack)
        }
        _ => out.write(|writer| {
            writer.allocation_with(task, address, (size, block.count, block.traits), end, stack)
        }),
    }
}

#[inline(always)]
pub(super) fn write_plain(out: &mut Buffer, task @ (stamp, tid): (Stamp, i32), plain: Plain<'_>) {
    match plain {
        Plain::Allocation(block, end, stack) => write_block(out, task, block, end, stack),
        Plain::Free(address) => match out.packing() {
            (Some(packer), writer) => packer.free(writer, task, address),
            (None, writer) => drop(writer.allocation(stamp, tid, address, 0, &[])),
        },
        Plain::Call {
            function,
            is_entry,
            remarks,
        } => match out.packing() {
            (Some(packer), writer) => packer.call(writer, task, is_entry, function, remarks),
            (None, writer) => drop(writer.call(stamp, tid, is_entry, function, remarks)),
        },
        Plain::UndoneFree(address) => out.write(|writer| writer.undone_free(stamp, tid, address)),
        Plain::FreeAll => out.write(|writer| writer.metadata(stamp, metadata_id::EXEC, "")),
        Plain::Birth(pid) => out.write(|writer| {
            writer.metadata(
                Stamp { pid, ..stamp },
                metadata_id::CREATOR,
                format!("{} {tid}", stamp.pid),
            )
        }),
        Plain::Span(span) => out.write(|writer| writer.span(stamp, span)),
        Plain::Mark(mark) => out.write(|writer| writer.mark(stamp, &mark)),
        Plain::Log(log) => {
            out.write(|writer| writer.log(stamp, log.severity, log.domain, log.message))
        }
        Plain::NewCounter(counter) => out.write(|writer| writer.define_counters(stamp, &[counter])),
        Plain::CounterValues(values) => out.write(|writer| writer.set_counters(stamp, values)),
    }
}
