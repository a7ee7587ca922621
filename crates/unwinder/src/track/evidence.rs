//! What a sample holds of its stacks, whether the kernel copied them or BPF collected them.

use unspool_bpf::parcel::{CODE_TAG, MAX_PIECES, REGISTER_MASK, TAGS};
use unspool_capture::KERNEL_MARKER;
use unspool_perf::Delivery;
use unspool_perf::record::{Sample, Word};
use unspool_unwind::{Arch, Collected, GoThread, Piece, Snapshot};

pub(super) fn copy_words(words: &[Word], frames: &mut [u64]) -> usize {
    frames
        .iter_mut()
        .zip(words)
        .map(|(frame, word)| *frame = u64::from_ne_bytes(*word))
        .count()
}

/// Writes the kernel's frames with their marker, and returns how many words that took.
#[inline]
pub(super) fn kernel_frames(sample: &Sample<'_>, frames: &mut [u64]) -> usize {
    match sample.delivery.map(|it| it.last.kernel) {
        None => copy_words(sample.kernel_chain, frames),
        Some([]) => 0,
        Some(kernel) => {
            frames[0] = KERNEL_MARKER;
            1 + copy_words(kernel, &mut frames[1..])
        }
    }
}

/// Whether it has a user's registers.
#[inline]
pub(super) fn has_registers(sample: &Sample<'_>) -> bool {
    sample.user.is_some()
        || sample
            .delivery
            .is_some_and(|it| it.last.word_size().is_some())
}

/// Whether any of a stack could be read.
#[inline]
pub(super) fn has_bytes(sample: &Sample<'_>) -> bool {
    sample.user.is_some_and(|user| !user.stack.is_empty())
        || sample.delivery.is_some_and(|it| it.has_stack())
}

/// The registers say where the stack starts. A precise event's own address can be an earlier one.
#[inline]
pub(super) fn snapshot<'a>(
    sample: &Sample<'a>,
    pieces: &'a mut Vec<Piece>,
    notes: &mut Vec<Piece>,
) -> Option<Snapshot<'a>> {
    if let Some(delivery) = &sample.delivery {
        return collected(delivery, pieces, notes);
    }
    let user = sample.user?;
    Some(Snapshot {
        arch: Arch::of_process(user.is_32_bit)?,
        register_mask: user.register_mask,
        registers: user.registers,
        stack: user.stack,
        stack_room: user.stack_room,
        chain: sample.user_chain,
        is_voluntary: sample.block.is_some(),
        collected: None,
    })
}

#[inline]
fn collected<'a>(
    delivery: &Delivery<'a>,
    pieces: &'a mut Vec<Piece>,
    notes: &mut Vec<Piece>,
) -> Option<Snapshot<'a>> {
    let &Delivery { bytes, last } = delivery;
    let piece = |(address, piece): (u64, &[u8])| Piece {
        address,
        offset: (piece.as_ptr().addr() - bytes.as_ptr().addr()) as u32,
        len: piece.len() as u32,
    };
    pieces.clear();
    notes.clear();
    for piece in delivery.pieces().map(piece) {
        let list = if piece.address < TAGS {
            &mut *notes
        } else {
            &mut *pieces
        };
        if list.len() < MAX_PIECES {
            list.push(piece);
        }
    }
    Piece::arrange(pieces);
    let code = notes.first().filter(|it| it.address == CODE_TAG);
    let code = code.and_then(|it| bytes.get(it.offset as usize..)?.get(..it.len as usize));
    let go = last.go_system_sp().map(|system_sp| {
        let [low, high, sp, pc, link, fp] = last.goroutine();
        GoThread {
            low,
            high,
            sp,
            pc,
            link,
            fp,
            system_sp,
        }
    });
    Some(Snapshot {
        arch: Arch::of_process(last.word_size()? == 4)?,
        register_mask: REGISTER_MASK,
        registers: last.registers(),
        stack: bytes,
        stack_room: 0,
        chain: &[],
        is_voluntary: false,
        collected: Some(Collected {
            pieces,
            top: last.top(),
            is_partial: last.is_partial(),
            wants_shapes: last.wants_hints(),
            go,
            code: code.unwrap_or_default(),
        }),
    })
}
