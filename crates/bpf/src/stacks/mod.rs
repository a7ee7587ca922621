//! The program that runs at each sample, and sends a [payload](crate::payload) in place of the
//! kernel's copy of the stack.
//!
//! It decides no frame. It only chooses which of the thread's stack memory the unwinder gets.

mod bounds;
mod gather;
mod go;
pub mod java;
pub(crate) mod kernel;
pub mod python;
pub(crate) mod record;
pub(crate) mod state;
mod switches;
pub(crate) mod thinning;
mod walk;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use unspool_sys::bpf::Array;

use crate::asm::{CONTEXT, Code, Compare, Condition, Hook, RESULT, Size, Value, helper};
use crate::family::Family;
use crate::hints::{BEGAN, ENDED, HASH, Hints, ROOM_WORDS, ROOMS, STRETCH};
use crate::payload::{MAX_PIECES, fact};
use crate::waits::ThreadStates;
use bounds::of_task;
use kernel::{
    IS_ARM, MEMORY_CODE_END, MEMORY_STACK_START, MODE_PLACE, TASK_MEMORY, TASK_THREAD, register,
};
use state::{
    ADDRESS_MASK, AT, BPF_OUTPUTS, FP, HINTS, HOPS_LEFT, LINK, ROOM, SP, TASK, THREAD, memo,
};
use thinning::{Budget, PASSED};

/// The most bytes that are copied of one stack at one sample.
pub const MAX_COPY: u64 = 16 << 20;
/// As many frames as a capture holds for one sample.
const MAX_FRAMES: u64 = 8000;
/// The most frames that are passed at one sample, those of false starts included.
const MAX_HOPS: u64 = 2 * MAX_FRAMES;
/// Copying this much costs no more than walking it.
const SMALL_STACK: u64 = 32 << 10;
/// A walk stops this near the top, where start-up code often has no plain rule.
const NEAR_TOP: u64 = 2 << 10;
/// What a function may keep below the stack pointer.
const RED_ZONE: u64 = 128;

const _: () = assert!(2 * MAX_HOPS + 3 * (MAX_COPY / STRETCH + 1024) < MAX_PIECES as u64);

/// Up to this many events in a second are each sampled, on each CPU.
const EVENTS: Budget = Budget {
    window: 1_000_000_000,
    samples: 1 << 15,
    highest_level: 16,
};

/// Which of the times that it runs the program takes a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Take {
    /// All. The kernel keeps the period.
    #[default]
    All,
    /// One in so many.
    OneIn(u64),
    /// All, until they come too fast. Then it takes some at random, and weighs them accordingly.
    Affordable,
}

/// What the program is made for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// Whether it sends the kernel's frames.
    pub kernel: bool,
    /// If set, it passes over every other process.
    pub only: Option<&'a Family>,
    /// If set, it passes over the tasks outside this cgroup.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// Whether it is for a tracepoint. There it runs for every task, whatever the event's target.
    pub is_for_tracepoint: bool,
    /// If set, it weighs its samples by the times that are kept there.
    pub waits: Option<&'a ThreadStates>,
    /// Which samples it takes.
    pub take: Take,
}

/// What the programs of one recording share.
#[derive(Debug)]
pub(crate) struct Outlet {
    pub cpus: usize,
    pub hints: Array,
    bpf_outputs: Array,
}

impl Outlet {
    pub fn states(&self) -> io::Result<Array> {
        Array::new(state::SIZE as usize, self.cpus, 0)
    }

    /// Prepares a program to send payloads through the ring of its CPU.
    pub fn enter(&self, code: &mut Code, states: &Array) {
        helper!(code, Cpu);
        let cpu = RESULT & (self.cpus.next_power_of_two() as u64 - 1);
        code.keep(HINTS, Value::contents(&self.hints));
        code.keep(
            ROOM,
            Value::contents(&self.hints) + 8 * ROOMS + cpu * (8 * ROOM_WORDS),
        );
        code.keep(BPF_OUTPUTS, Value::map(&self.bpf_outputs));
        code.use_state(states, RESULT);
    }
}

/// One of the words of the [hints](crate::hints) that are not hints.
pub(crate) fn shared(word: u64) -> Value {
    (Value::from(HINTS) + 8 * word).word(0)
}

/// Leaves the program unless this is a sample to take, and begins its record.
fn choose(code: &mut Code, take: Take) {
    match take {
        Take::All => record::begin(code),
        Take::OneIn(period) => {
            code.set(PASSED, PASSED + 1);
            code.finish_if(PASSED.below(period), 0);
            code.set(PASSED, 0);
            record::begin(code);
        }
        Take::Affordable => {
            helper!(code, Time);
            code.set(PASSED, RESULT);
            EVENTS.relax(code, PASSED);
            thinning::vent(code);
            thinning::choose_from_run(code);
            record::begin(code);
            code.set(fact::WEIGHT, thinning::RUN);
            EVENTS.spend(code);
            thinning::press(code);
        }
    }
}

/// The loaded program. Events that it is attached to keep it alive.
#[derive(Debug)]
pub struct Collector {
    program: OwnedFd,
    pub(crate) outlet: Outlet,
}

impl Collector {
    /// Loads it for the CPUs numbered below `cpus`.
    ///
    /// It takes a kernel with BTF, and `CAP_SYS_ADMIN` or both `CAP_BPF` and `CAP_PERFMON`.
    pub fn load(cpus: usize, options: Options<'_>) -> io::Result<Self> {
        let outlet = Outlet {
            cpus,
            hints: Array::new(8 * Hints::words(cpus), 1, Array::MAPPABLE)?,
            bpf_outputs: Array::of_events(cpus)?,
        };
        let states = outlet.states()?;
        let cgroup = options.cgroup.map(Array::of_cgroup).transpose()?;

        let mut main = Code::new(match options.is_for_tracepoint {
            true => Hook::Tracepoint,
            false => Hook::PerfEvent,
        });
        let code = &mut main;
        if let Some(family) = options.only {
            let is_wanted = family.has_current(code);
            code.finish_if(!is_wanted, 0);
        }
        if let Some(cgroup) = &cgroup {
            helper!(code, IsInCgroup, Value::map(cgroup), 0);
            code.finish_if(RESULT.differs(1), 0);
        }
        outlet.enter(code, &states);
        code.finish_if(record::is_in_parts(), 0);
        if options.is_for_tracepoint {
            code.finish_if(shared(BEGAN).equals(0) | shared(ENDED).differs(0), 0);
        }
        choose(code, options.take);
        helper!(code, CurrentTask);
        code.keep(TASK, RESULT);
        if let Some(thread_states) = options.waits {
            thread_states.weigh_tick(code);
        }
        match (options.kernel, options.is_for_tracepoint) {
            (true, true) => record::add_kernel_frames(code),
            (true, false) => code.when(!is_user_mode(CONTEXT.into()), record::add_kernel_frames),
            (false, _) => {}
        }
        code.call(("add_user_side", &add_user_side));
        record::send_last(code);
        // Its result of 0 keeps the kernel from writing a sample of its own.
        let program = main.load("unspool_stacks")?;
        Ok(Self { program, outlet })
    }

    /// Has a CPU's payloads sent as the samples of an event of the kind `BPF_OUTPUT`.
    pub fn send_through(&self, cpu: i32, bpf_output: BorrowedFd<'_>) -> io::Result<()> {
        (self.outlet.bpf_outputs).set(cpu as u32, &bpf_output.as_raw_fd().to_ne_bytes())
    }

    /// What is attached to events.
    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    /// What [`Hints::map`] takes.
    pub fn hints(&self) -> BorrowedFd<'_> {
        self.outlet.hints.as_fd()
    }
}

/// Whether a `pt_regs` is that of a user's code.
fn is_user_mode(registers: Value) -> Condition {
    match IS_ARM {
        true => (registers.word(MODE_PLACE) & 0xf).equals(0),
        false => (registers.word(MODE_PLACE) & 3).equals(3),
    }
}

fn take_registers(code: &mut Code) {
    helper!(code, TaskRegisters, TASK);
    let is_32_bit = match IS_ARM {
        true => (RESULT.word(MODE_PLACE) & 0x10).differs(0),
        false => (RESULT.word(MODE_PLACE) & 0xffff).equals(0x23),
    };
    for (index, place) in kernel::register_places().into_iter().enumerate() {
        code.set(fact::REGISTERS.after(index), RESULT.word(place));
    }
    code.set(SP, fact::REGISTERS.after(register::SP));
    code.set(FP, fact::REGISTERS.after(register::FP));
    code.set(AT, fact::REGISTERS.after(register::PC));
    if IS_ARM {
        code.set(LINK, fact::REGISTERS.after(register::ARM_LINK));
    }
    // A worker that borrows a process's memory has no registers of a user's, or zeros.
    code.finish_if(!is_user_mode(RESULT) | AT.equals(0), 0);
    code.set(fact::WORD, 8);
    code.when(is_32_bit, |code| {
        code.set(fact::WORD, 4);
        for var in [SP, FP] {
            code.set(var, var & u64::from(u32::MAX));
        }
    });
}

pub(crate) fn add_user_side(code: &mut Code) {
    let of_memory = |field| of_task(TASK_MEMORY).field(field);
    let main_top = || of_memory(MEMORY_STACK_START);
    // A kernel thread has no stack, nor has any task in the middle of an exit or an exec.
    code.finish_if(main_top().equals(0), 0);
    take_registers(code);
    code.set(
        fact::PROGRAM,
        (main_top() * HASH + of_memory(MEMORY_CODE_END)) * HASH,
    );
    code.set(HOPS_LEFT, MAX_HOPS);
    let address_bits = u64::from(unspool_sys::runtime::address_bits());
    code.set(
        ADDRESS_MASK,
        u64::MAX >> if IS_ARM { 64 - address_bits } else { 0 },
    );

    code.set(
        THREAD,
        (fact::PROGRAM & !u64::from(u32::MAX)) | of_task(TASK_THREAD),
    );
    code.when(memo().word(memo::OWNER).differs(THREAD), |code| {
        code.store(Size::U64, memo(), 8 * memo::OWNER, THREAD);
        for word in [memo::MAPPING_END, memo::GO_THREAD] {
            code.store(Size::U64, memo(), 8 * word, 0);
        }
    });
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
        code.call(("add_python", &python::add));
        if !IS_ARM {
            java::add_if_likely(code);
        }
    });
}
