//! The program that runs at each sample, and sends a [payload](crate::payload) in place of the
//! kernel's copy of the stack.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use unspool_sys::bpf::Array;

use crate::asm::{Assembler, CONTEXT, Compare, Hook, RESULT, Value, helper, variables};
use crate::family::{Family, Members};
use crate::hints::{BEGAN, ENDED, Hints, RuntimeSet};
use crate::kernel::TASK;
use crate::options::{Options, OptionsMap, Setting};
use crate::payload::fact;
use crate::stacks::frame::is_user_mode;
use crate::stacks::maps::PayloadMaps;
use crate::stacks::record;
use crate::stacks::state::shared;
use crate::stacks::thinning::{self, Budget};
use crate::stacks::user::{Probe, add_user_side};
use crate::thread_states::ThreadStates;

/// Up to this many events in a second are each sampled, on each CPU.
const EVENTS: Budget = Budget {
    window: Value::Number(1_000_000_000),
    samples: 1 << 15,
    highest_level: 16,
};

/// Leaves the program unless this is a sample to take, and begins its record.
fn choose(code: &mut Assembler, settings: &OptionsMap) {
    variables! { PASSED, NOW, }
    code.set(PASSED, PASSED + 1);
    code.finish_if(PASSED.below(settings.get(Setting::OneIn)), 0);
    code.set(PASSED, 0);
    code.when(settings.has(Setting::Affordable), |code| {
        helper!(code, Time);
        code.set(NOW, RESULT);
        EVENTS.relax(code, NOW);
        thinning::vent(code);
        thinning::choose_from_run(code);
        EVENTS.spend(code);
        thinning::press(code);
    });
    record::begin(code);
    code.set(
        fact::WEIGHT,
        thinning::RUN * settings.get(Setting::Affordable),
    );
}

/// The maps of one recording.
#[derive(Debug)]
pub(crate) struct Maps {
    members: Arc<Members>,
    cgroup: Array,
    states: Array,
    pub payload_maps: PayloadMaps,
    pub thread_states: ThreadStates,
}

impl Maps {
    fn load(&self, mut main: Assembler, probes: &[Probe]) -> io::Result<OwnedFd> {
        let (settings, is_for_tracepoint) = (
            &self.thread_states.settings,
            main.hook() == Hook::Tracepoint,
        );
        let code = &mut main;
        code.when(settings.has(Setting::OnlyFamily), |code| {
            let is_wanted = self.members.have_current(code);
            code.finish_if(!is_wanted, 0);
        });
        code.when(settings.has(Setting::OnlyCgroup), |code| {
            helper!(code, IsInCgroup, Value::map(&self.cgroup), 0);
            code.finish_if(RESULT.differs(1), 0);
        });
        self.payload_maps.enter(code, &self.states);
        code.finish_if(record::is_in_parts(), 0);
        if is_for_tracepoint {
            code.finish_if(shared(BEGAN).equals(0) | shared(ENDED).differs(0), 0);
        }
        choose(code, settings);
        helper!(code, CurrentTask);
        code.keep(TASK, RESULT);
        code.when(settings.has(Setting::WaitPeriod), |code| {
            self.thread_states.weigh_tick(code)
        });
        let mut has_kernel_frames = settings.has(Setting::Kernel);
        if !is_for_tracepoint {
            has_kernel_frames = has_kernel_frames & !is_user_mode(CONTEXT.into());
        }
        code.when(has_kernel_frames, record::add_kernel_frames);
        add_user_side(code, probes);
        record::send_last(code);
        // Its result of 0 keeps the kernel from writing a sample of its own.
        main.load("unspool_stacks")
    }
}

/// The loaded program. Events that it is attached to keep it alive.
#[derive(Debug)]
pub struct Collector {
    program: OwnedFd,
    hook: Hook,
    /// If the program lacks some probes: where it looks for one that has all, to run in its place.
    successor: Option<Array>,
    is_claimed: AtomicBool,
    pub(crate) maps: Maps,
}

impl Collector {
    /// Loads it for the CPUs numbered below `cpus`. At a tracepoint it runs for every task, whatever
    /// the event's target, and the kernel wants a program of another type.
    ///
    /// The kernel takes as long to verify a probe as all the rest, so those in `deferred` wait
    /// for [`Self::complete`].
    ///
    /// It takes a kernel with BTF, and `CAP_SYS_ADMIN` or both `CAP_BPF` and `CAP_PERFMON`.
    pub fn load(
        cpus: usize,
        is_for_tracepoint: bool,
        probes: Vec<Probe>,
        deferred: RuntimeSet,
    ) -> io::Result<Self> {
        let first = probes
            .iter()
            .zip(0..)
            .map(|(&probe, index)| match deferred >> index & 1 {
                0 => probe,
                _ => |_: &mut Assembler, _| {},
            });
        let first = Vec::from_iter(first);
        let payload_maps = PayloadMaps {
            cpus,
            hints: Array::new(8 * Hints::words(cpus), 1, Array::MAPPABLE)?,
            outputs: Array::of_events(cpus)?,
            probes,
        };
        let maps = Maps {
            members: Arc::new(Members::new()?),
            cgroup: Array::of_cgroup()?,
            states: payload_maps.states(cpus)?,
            thread_states: ThreadStates::new()?,
            payload_maps,
        };
        let hook = match is_for_tracepoint {
            true => Hook::Tracepoint,
            false => Hook::PerfEvent,
        };
        let (mut main, successor) = (
            Assembler::new(hook),
            (deferred != 0).then(Array::of_program),
        );
        let successor = successor.transpose()?;
        successor.iter().for_each(|it| main.tail_call(it));
        Ok(Self {
            program: maps.load(main, &first)?,
            hook,
            successor,
            is_claimed: false.into(),
            maps,
        })
    }

    /// Whether the caller is the one to [complete](Self::complete) it.
    pub fn claim_completion(&self) -> bool {
        self.successor.is_some() && !self.is_claimed.swap(true, Ordering::Relaxed)
    }

    /// Has every probe run from now on, for as long as this exists.
    pub fn complete(&self) -> io::Result<()> {
        let program =
            (self.maps).load(Assembler::new(self.hook), &self.maps.payload_maps.probes)?;
        (self.successor.iter()).try_for_each(|it| it.set(0, &program.as_raw_fd().to_ne_bytes()))
    }

    /// Sets the options of this program, and of those for [waits](crate::waits).
    pub fn configure(&self, options: Options<'_>) -> io::Result<()> {
        if let Some(folder) = options.cgroup {
            self.maps.cgroup.set(0, &folder.as_raw_fd().to_ne_bytes())?;
        }
        self.maps.thread_states.settings.set(options)
    }

    /// Loads what keeps track of the processes for [`Options::only_family`].
    pub fn family(&self) -> io::Result<Family> {
        Family::load(
            Arc::clone(&self.maps.members),
            &self.maps.payload_maps.hints,
        )
    }

    /// Has a CPU's payloads sent as the samples of an event of the kind `BPF_OUTPUT`.
    pub fn send_through(&self, cpu: i32, event: BorrowedFd<'_>) -> io::Result<()> {
        (self.maps.payload_maps.outputs).set(cpu as u32, &event.as_raw_fd().to_ne_bytes())
    }

    /// What is attached to events.
    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    /// What [`Hints::map`] takes.
    pub fn hints(&self) -> BorrowedFd<'_> {
        self.maps.payload_maps.hints.as_fd()
    }
}
