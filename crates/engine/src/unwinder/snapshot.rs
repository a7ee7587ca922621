//! A raw stack as the walker takes it, whether it was copied or BPF collected it.

use unspool_bpf::payload::{CODE_TAG, MAX_PIECES, REGISTER_MASK, TAGS};
use unspool_perf::BpfSample;
use unspool_perf::record::{UserState, Word};
use unspool_unwind::{Arch, Collected, GoThread, Piece, ThreadState};

use crate::event::{Moment, RawStack, UserStack};

/// The registers say where the stack starts. A precise event's own address can be an earlier one.
#[inline]
pub(super) fn snapshot<'a>(
    raw: &RawStack<'a>,
    pieces: &'a mut Vec<Piece>,
    notes: &mut Vec<Piece>,
) -> Option<ThreadState<'a>> {
    match raw.user {
        UserStack::Collected(bpf_sample) => collected(bpf_sample, pieces, notes),
        UserStack::Copy(state, chain) => copied(state, chain, raw.moment),
        UserStack::Glimpse(state) => copied(state, &[], raw.moment),
        UserStack::Chain(..) | UserStack::Known(_) | UserStack::Missing(_) => None,
    }
}

#[inline]
fn copied<'a>(state: &UserState<'a>, chain: &'a [Word], moment: Moment) -> Option<ThreadState<'a>> {
    Some(ThreadState {
        arch: Arch::of_process(state.is_32_bit)?,
        register_mask: state.register_mask,
        registers: state.registers,
        stack: state.stack,
        stack_room: state.stack_room,
        chain,
        is_voluntary: matches!(moment, Moment::InCall | Moment::InOurLibrary),
        collected: None,
    })
}

#[inline]
fn collected<'a>(
    bpf_sample: &BpfSample<'a>,
    pieces: &'a mut Vec<Piece>,
    notes: &mut Vec<Piece>,
) -> Option<ThreadState<'a>> {
    let &BpfSample { bytes, last } = bpf_sample;
    let piece = |(address, piece): (u64, &[u8])| Piece {
        address,
        offset: (piece.as_ptr().addr() - bytes.as_ptr().addr()) as u32,
        len: piece.len() as u32,
    };
    pieces.clear();
    notes.clear();
    for piece in bpf_sample.pieces().map(piece) {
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
    Some(ThreadState {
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
