//! Reading the stacks of the threads that are waiting now.
//!
//! A program that reads another task's memory cannot write to a ring. It leaves the same records in
//! an iterator buffer, one thread's for each read of its iterator.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use unspool_sys::bpf::{self, Array, Shared};

use super::arrival::{self, BLOCKED, CALLED, NOW, RUNNABLE, SINCE, WOKEN};
use crate::asm::{
    Assembler, CONTEXT, Compare, Field, FieldKind, Hook, RESULT, Value, helper, variables,
};
use crate::hints::ENDED;
use crate::kernel::{IS_EXITING, TASK, TASK_FLAGS, of_task, task_field};
use crate::stacks::deposit::{DEPOSITED, IDS, OPENED};
use crate::stacks::limits::MAX_COPY;
use crate::stacks::maps::PayloadMaps;
use crate::stacks::record;
use crate::stacks::state::{HINTS, OFFSET_MASK, OUTPUTS, ROOM, shared};
use crate::thread_states::{ENTRY, TASK_STATE, ThreadStates, entry, is_recorded, word};

const TASK_IS_ON_CPU: Field = task_field("on_cpu", FieldKind::U32);
const ITER_BUFFER_SIZE: u64 = MAX_COPY + 2 * (OFFSET_MASK + 1);
/// For the records' own fields, and what is sent even without room.
const RESERVE: u64 = 128 << 10;

/// Two passes over the waiting threads. Before the recording has [ended](crate::hints::Hints::end),
/// a pass gives waits that weigh nothing; after it, it closes them.
#[derive(Debug)]
pub struct Scans {
    iter_buffer: Array,
    /// Each is read once, to its end.
    pub passes: [OwnedFd; 2],
    /// What makes more of them.
    pub scanner: Scanner,
}

/// The program of the passes.
#[derive(Debug)]
pub struct Scanner(OwnedFd);

impl Scanner {
    /// A new pass.
    pub fn pass(&self) -> io::Result<OwnedFd> {
        bpf::iterate_tasks(self.0.as_fd(), None)
    }
}

impl Scans {
    pub(super) fn load(
        thread_states: &ThreadStates,
        payload_maps: &PayloadMaps,
        iterator: u32,
    ) -> io::Result<Self> {
        variables! { ROOM_LEFT[2], }
        let iter_buffer = Array::new(ITER_BUFFER_SIZE as usize, 1, Array::MAPPABLE)?;
        let states = payload_maps.states(1)?;
        let mut main = Assembler::new(Hook::SleepingIterator(iterator));
        let code = &mut main;
        code.set_result(Value::from(CONTEXT).word(1));
        code.finish_if(RESULT.equals(0), 0);
        thread_states.open(code, false);
        code.keep(HINTS, Value::contents(&payload_maps.hints));
        code.keep(OUTPUTS, Value::contents(&iter_buffer));
        code.use_state(&states, 0.into());
        code.keep(ROOM, ROOM_LEFT.address());
        code.set(ROOM_LEFT, MAX_COPY - RESERVE);

        code.set(OPENED, entry(word::SINCE));
        let is_over =
            of_task(TASK_IS_ON_CPU).differs(0) | (of_task(TASK_FLAGS) & IS_EXITING).differs(0);
        code.finish_if(OPENED.equals(0) | is_over | !is_recorded(), 0);
        helper!(code, Time);
        code.set(NOW, RESULT);
        code.set(SINCE, OPENED);
        code.set(CALLED, entry(word::WOKEN));
        code.set(WOKEN, CALLED);
        code.when(of_task(TASK_STATE).differs(0), |code| {
            code.set(WOKEN, NOW);
            code.set(CALLED, 0);
        });
        arrival::measure(code);
        code.when(shared(ENDED).equals(0), |code| {
            code.set(BLOCKED, 0);
            code.set(RUNNABLE, 0);
        });
        code.set(DEPOSITED, 0);
        thread_states
            .namespace
            .store_ids(code, IDS.address(), TASK.into());
        arrival::send(code, thread_states, payload_maps);
        code.finish_if(record::is_lost(), 0);
        code.when((BLOCKED | RUNNABLE).differs(0), |code| {
            code.take(Value::from(ENTRY) + 8 * word::SINCE as u64);
            code.finish_if(RESULT.differs(OPENED), 0);
        });
        let reader = Value::from(CONTEXT).word(0).word(0);
        helper!(code, WriteToReader, reader, DEPOSITED.address(), 8);

        let scanner = Scanner(main.load("unspool_scan")?);
        let passes = [scanner.pass()?, scanner.pass()?];
        Ok(Self {
            iter_buffer,
            passes,
            scanner,
        })
    }

    /// What [`IterBuffer::map`] takes.
    pub fn iter_buffer(&self) -> BorrowedFd<'_> {
        self.iter_buffer.as_fd()
    }
}

/// Runs an iterator until it has written a number, or to its end.
pub(super) fn step(pass: &mut File) -> io::Result<Option<usize>> {
    let mut number = [0; 8];
    loop {
        match pass.read(&mut number) {
            // It has passed a million tasks, and goes on from there.
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            read => return Ok((read? > 0).then(|| u64::from_ne_bytes(number) as usize)),
        }
    }
}

/// The unwinder's side of the iterator buffer.
#[derive(Debug)]
pub struct IterBuffer(Shared);

impl IterBuffer {
    /// Maps it.
    pub fn map(array: BorrowedFd<'_>) -> io::Result<Self> {
        Shared::map(array, ITER_BUFFER_SIZE as usize / 8).map(Self)
    }

    /// The records of the next waiting thread of a pass. Only one pass may be read at a time.
    pub fn next(&self, pass: &mut File) -> io::Result<Option<Vec<u8>>> {
        let copy = |size: usize| {
            let words = self.0.words().iter().take(size / 8);
            words
                .flat_map(|it| it.load(Relaxed).to_ne_bytes())
                .collect()
        };
        Ok(step(pass)?.map(copy))
    }
}
