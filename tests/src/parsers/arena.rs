//! The lanes that the preloaded libraries write to.

use std::os::unix::fs::FileExt;

use unspool_capture::Description;
use unspool_sys::preload::layout::*;

use super::records::unwind;
use crate::arena::empty_arena;
use crate::ring_dump::RingDump;
use crate::ring_dump::records::{At, words};

/// The first word chooses the library, the size, and where the rest is divided between two lanes. The
/// unwinder reads them to their ends, while their thread forks, executes a program and exits.
pub fn arena(input: &[u8]) {
    let Some((&[mode, split, excess, ..], bytes)) = input.split_first_chunk::<8>() else {
        return;
    };
    let is_small = mode & 2 != 0;
    let file = empty_arena(is_small);
    let write = |at: usize, bytes: &[u8]| file.write_all_at(bytes, 8 * at as u64).unwrap();
    write(AT_LANES_USED, &2_u64.to_ne_bytes());
    let lanes = bytes.split_at(bytes.len().min(8 * usize::from(split)));
    for (lane, bytes) in <[_; 2]>::from(lanes).into_iter().enumerate() {
        let head = (bytes.len() / 8) ^ (usize::from(excess >> 6) << (excess & 63));
        let start =
            AT_LANES + lane * (CONTROL_WORDS + if is_small { MEDIUM_LANE } else { LARGE_LANE });
        write(start + CONTROL_WORDS, bytes);
        write(start + CONTROL_HEAD, &head.to_ne_bytes());
    }
    if !is_small {
        // The second lane's words are the first live table's entries too, and the first of those is live.
        write(AT_LIVE_TABLES, &lanes.1[..lanes.1.len().min(8)]);
        write(AT_LIVE_TABLES + LIVE_TABLE_ENTRIES, lanes.1);
    }
    let mut description = Description::new();
    match mode % 2 {
        0 => description.settings.memory = Some(true),
        _ => description.settings.trace = Some(true),
    }
    let at = |pid, time| At { pid, time };
    let lives = [
        at(7, 1).exec("first"),
        at(7, 2).map(0x1000, "/".as_ref()),
        at(8, 40).fork(7),
        at(7, 80).exec("second"),
        at(7, 120).exit(),
    ];
    let sources = RingDump(vec![lives.concat()]).sources(0);
    unwind(description, sources, Some(file.into()));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let message = |kind: usize, value: u64, rest: &[u64]| {
        words(&[&[10, (kind as u64) << KIND_SHIFT | value], rest].concat())
    };
    let hello = message(HELLO, 0, &[7 << 32 | 7]);
    let heap = [
        words(&[0]),
        hello.clone(),
        message(PATCH, 4 << 16 | 2, &[0x1010, 0x7000]),
        message(
            ALLOCATE,
            64,
            &[&[8, 1, 32, 0][..], &[0x1008; REGISTERS]].concat(),
        ),
        message(FREE, 64, &[]),
        message(REVIVE, 64, &[]),
    ];
    let live_table = [
        words(&[5 << 8]),
        hello.clone(),
        message(LIVE_TABLE, 0, &[]),
        words(&[
            64,
            8 << 32 | 7,
            10,
            0x1008,
            0x7010,
            2 << KIND_SHIFT | 0x7000,
            0x1010,
            0,
        ]),
    ];
    let trace = [
        words(&[1]),
        hello,
        message(ENTER, 0x1000, &[0x1008, 0x7100, 0x1200 << 32]),
        message(ENTER, 0x1100, &[0x1108, 0x7000, 0x1020 << 32]),
        message(THROW, 0, &[]),
        message(ENTER, 0x1200, &[0x1208, 0x6f00, 0x1120 << 32]),
        message(STALL, 3, &[]),
        message(EXIT, 0x1100, &[0x7000]),
        message(GAP, 0, &[]),
    ];
    vec![heap.concat(), live_table.concat(), trace.concat()]
}
