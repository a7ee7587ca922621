//! All that a payload has of a task's own side: its registers, its stacks, and its runtimes' notes.

use super::frame::{SP, take_registers};
use super::state::{self, HINTS};
use super::{bounds, go, record, switches, walk};
use crate::asm::{Assembler, Compare, Condition, Value, variables};
use crate::hints::{HASH, PROCESS_BITS, PROCESSES, RuntimeSet};
use crate::ids::Namespace;
use crate::kernel::{
    IS_ARM, MEMORY_CODE_END, MEMORY_CODE_PAGES, MEMORY_STACK_START, TASK_MEMORY, TASK_PROCESS,
    of_task,
};
use crate::payload::fact;

/// Writes the statements that add a runtime's notes, if the sampled thread is one of its own.
///
/// It gets the address of a word that is kept for it from one sample of the thread to the next,
/// and that another thread may have used meanwhile.
pub type Probe = fn(&mut Assembler, Value);

variables! {
    /// The runtimes that the sampled process is known to lack.
    ABSENT,
}

/// Only the `wanted` probes are run.
pub fn add_user_side(code: &mut Assembler, ours: &Namespace, probes: &[Probe], wanted: RuntimeSet) {
    code.call(("add_user_side", &|code| add(code, ours, probes, wanted)));
}

/// Whether a probe among those that were not wanted could add to the present sample.
pub fn lacks_notes_of(others: RuntimeSet) -> Condition {
    let others = u64::from(others);
    fact::WORD.equals(8) & (ABSENT & others).differs(others)
}

fn add(code: &mut Assembler, ours: &Namespace, probes: &[Probe], wanted: RuntimeSet) {
    let of_memory = |field| of_task(TASK_MEMORY).field(field);
    let main_top = || of_memory(MEMORY_STACK_START);
    // A kernel thread has no stack, nor has any task in the middle of an exit or an exec.
    code.finish_if(main_top().equals(0), 0);
    take_registers(code);
    // Its stack cannot be unwound, so it would never get hints, and whole copies would fill the ring.
    ours.when_outside(code, |code| {
        code.set(ABSENT, u64::from(RuntimeSet::MAX));
        code.finish(0);
    });
    code.set(
        fact::PROGRAM,
        (main_top() * HASH + of_memory(MEMORY_CODE_END)) * HASH,
    );
    let process = (fact::PROGRAM ^ of_task(TASK_PROCESS)) * HASH;
    code.set(
        fact::CODE_STAMP,
        (process + of_memory(MEMORY_CODE_PAGES)) * HASH,
    );
    walk::begin(code);
    state::open_memo(code);
    code.set(go::SYSTEM_HIGH, 0);
    code.when(fact::WORD.equals(8), |code| {
        go::find_by_thread_local(code);
        // A goroutine's stack is neither the main one nor one whose mapping was worth keeping.
        let is_main = (main_top() - SP).below(bounds::MAIN_STACK_GAP);
        code.when(
            !go::is_found() & !is_main & !bounds::is_mapping_known(),
            go::find_by_register,
        );
        code.when(go::is_found(), |code| {
            code.call(("describe_go", &go::describe))
        });
    });
    switches::gather_all(code);
    code.when(fact::WORD.equals(8), |code| {
        if !IS_ARM {
            record::add_next_instructions(code);
        }
        look_up_process(code);

        add_notes(code, probes, wanted);
    });
}

/// A new process has no entry in the table, nor has one that has just executed a program or loaded a library.
fn look_up_process(code: &mut Assembler) {
    let (stamp, all) = (fact::CODE_STAMP, u64::from(RuntimeSet::MAX));
    let entry = Value::from(HINTS) + 8 * PROCESSES + (stamp >> (64 - PROCESS_BITS)) * 8;
    code.set(ABSENT, entry.word(0) ^ (stamp & !all));
    code.when(ABSENT.above(all), |code| code.set(ABSENT, 0));
}

/// Runs each wanted probe that the table of processes does not rule out.
pub fn add_notes(code: &mut Assembler, probes: &[Probe], wanted: RuntimeSet) {
    assert!(probes.len() <= RuntimeSet::BITS as usize);
    for (index, probe) in (0..).zip(probes).filter(|it| wanted >> it.0 & 1 == 1) {
        code.when((ABSENT & (1 << index)).equals(0), |code| {
            probe(code, state::probe_word(index))
        });
    }
}
