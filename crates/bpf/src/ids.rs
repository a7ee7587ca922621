//! A task's numbers as the recorder's PID namespace has them.

use std::io;
use std::os::unix::fs::MetadataExt;

use unspool_sys::bpf::Array;

use crate::asm::{
    Assembler, BREAK, Compare, Field, FieldKind, RESULT, Size, Value, helper, variables,
};
use crate::kernel::{TASK, TASK_LEADER, TASK_PROCESS, TASK_THREAD, field, task_field};

const TASK_IDS: Field = task_field("thread_pid", FieldKind::Pointer);
const IDS_LEVEL: Field = field("pid", "level", FieldKind::U32);
/// For each level, a number and then its namespace.
const IDS_NUMBERS: Field = field("pid", "numbers", FieldKind::Structures);
const INODE: Field = field("pid_namespace", "ns.inum", FieldKind::U32);
const MAX_LEVEL: u64 = 32;
/// The inode of the first namespace.
const OUTERMOST: u64 = 0xefff_fffc;

/// The recorder's namespace.
#[derive(Debug)]
pub struct Namespace {
    /// Its level and its address, unless it is the outermost.
    known: Option<Array>,
    inode: u64,
}

fn read_numbers(code: &mut Assembler, to: Value, task: Value, level: Value) {
    let from = task.field(TASK_IDS) + Value::OffsetOf(IDS_NUMBERS) + (level & 63) * 16;
    helper!(code, ReadKernel, to, 16, from);
}

impl Namespace {
    pub fn own() -> io::Result<Self> {
        let inode = std::fs::metadata("/proc/self/ns/pid").map_or(OUTERMOST, |it| it.ino());
        let array = (inode != OUTERMOST).then(|| Array::new(16, 1, 0));
        array.transpose().map(|known| Self { known, inode })
    }

    /// Takes it from the task that runs the program. `spare` has room for two words.
    pub fn learn(&self, code: &mut Assembler, spare: Value) {
        let Some(array) = &self.known else { return };
        let known = || Value::contents(array);
        helper!(code, CurrentTask);
        code.store(
            Size::U64,
            known(),
            0,
            RESULT.field(TASK_IDS).field(IDS_LEVEL),
        );
        read_numbers(code, spare.clone(), RESULT, known().word(0));
        code.store(Size::U64, known(), 8, spare.word(1));
    }

    /// Runs `then` if the [`TASK`] is in no namespace at or below ours.
    pub fn when_outside(&self, code: &mut Assembler, then: impl FnOnce(&mut Assembler)) {
        variables! { LEVEL, NUMBERS[2], }
        if self.known.is_none() {
            return;
        }
        let try_level = |code: &mut Assembler| {
            code.finish_if(LEVEL.equals(0), BREAK);
            read_numbers(code, NUMBERS.address(), TASK.into(), LEVEL.into());
            code.set(NUMBERS, 0);
            let inode = NUMBERS.after(1) + Value::OffsetOf(INODE);
            helper!(code, ReadKernel, NUMBERS.address(), 4, inode);
            code.finish_if(NUMBERS.equals(self.inode), BREAK);
            code.set(LEVEL, LEVEL - 1);
        };
        code.set(LEVEL, Value::from(TASK).field(TASK_IDS).field(IDS_LEVEL));
        code.repeat(MAX_LEVEL, ("try_level", &try_level));
        code.when(LEVEL.equals(0), then);
    }

    /// Stores at `to` the process in the upper half and the thread in the lower, or 0 if the
    /// task is outside. The two words after `to` are overwritten.
    pub fn store_ids(&self, code: &mut Assembler, to: Value, task: Value) {
        let Some(array) = &self.known else {
            let ids = task.clone().field(TASK_PROCESS) << 32 | task.field(TASK_THREAD);
            return code.store(Size::U64, to, 0, ids);
        };
        let known = |word| Value::contents(array).word(word);
        let spare = || to.clone() + 8;
        code.store(Size::U64, to.clone(), 0, 0);
        let level = task.clone().field(TASK_IDS).field(IDS_LEVEL);
        code.when(level.at_least(known(0)), |code| {
            for (offset, task) in [(0, task.clone()), (4, task.field(TASK_LEADER))] {
                read_numbers(code, spare(), task, known(0));
                code.when(spare().word(1).equals(known(1)), |code| {
                    code.store(Size::U32, to.clone(), offset, spare().load(Size::U32, 0));
                });
            }
        });
    }
}
