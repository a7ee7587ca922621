//! The program that runs at each sample, and sends a [payload](crate::payload) in place of the
//! kernel's copy of the stack.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use unspool_sys::bpf::Array;

use crate::asm::{CONTEXT, Code, Compare, Hook, RESULT, Value, helper, variables};
use crate::family::{Family, Members};
use crate::hints::{BEGAN, ENDED, Hints};
use crate::kernel::TASK;
use crate::options::{Options, Setting, Settings};
use crate::payload::fact;
use crate::stacks::frame::is_user_mode;
use crate::stacks::outlet::Outlet;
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
fn choose(code: &mut Code, settings: &Settings) {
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

/// The loaded program. Events that it is attached to keep it alive.
#[derive(Debug)]
pub struct Collector {
    program: OwnedFd,
    members: Arc<Members>,
    cgroup: Array,
    pub(crate) outlet: Outlet,
    pub(crate) thread_states: ThreadStates,
}

impl Collector {
    /// Loads it for the CPUs numbered below `cpus`. At a tracepoint it runs for every task, whatever
    /// the event's target, and the kernel wants a program of another type.
    ///
    /// It takes a kernel with BTF, and `CAP_SYS_ADMIN` or both `CAP_BPF` and `CAP_PERFMON`.
    pub fn load(cpus: usize, is_for_tracepoint: bool, probes: Vec<Probe>) -> io::Result<Self> {
        let outlet = Outlet {
            cpus,
            hints: Array::new(8 * Hints::words(cpus), 1, Array::MAPPABLE)?,
            outputs: Array::of_events(cpus)?,
            probes,
        };
        let (states, cgroup) = (outlet.states(cpus)?, Array::of_cgroup()?);
        let (members, thread_states) = (Arc::new(Members::new()?), ThreadStates::new()?);
        let settings = &thread_states.settings;

        let mut main = Code::new(match is_for_tracepoint {
            true => Hook::Tracepoint,
            false => Hook::PerfEvent,
        });
        let code = &mut main;
        code.when(settings.has(Setting::OnlyFamily), |code| {
            let is_wanted = members.have_current(code);
            code.finish_if(!is_wanted, 0);
        });
        code.when(settings.has(Setting::OnlyCgroup), |code| {
            helper!(code, IsInCgroup, Value::map(&cgroup), 0);
            code.finish_if(RESULT.differs(1), 0);
        });
        outlet.enter(code, &states);
        code.finish_if(record::is_in_parts(), 0);
        if is_for_tracepoint {
            code.finish_if(shared(BEGAN).equals(0) | shared(ENDED).differs(0), 0);
        }
        choose(code, settings);
        helper!(code, CurrentTask);
        code.keep(TASK, RESULT);
        code.when(settings.has(Setting::WaitPeriod), |code| {
            thread_states.weigh_tick(code)
        });
        let mut has_kernel_frames = settings.has(Setting::Kernel);
        if !is_for_tracepoint {
            has_kernel_frames = has_kernel_frames & !is_user_mode(CONTEXT.into());
        }
        code.when(has_kernel_frames, record::add_kernel_frames);
        add_user_side(code, &outlet.probes);
        record::send_last(code);
        // Its result of 0 keeps the kernel from writing a sample of its own.
        let program = main.load("unspool_stacks")?;
        Ok(Self {
            program,
            members,
            cgroup,
            outlet,
            thread_states,
        })
    }

    /// Sets the options of this program, and of those for [waits](crate::waits).
    pub fn configure(&self, options: Options<'_>) -> io::Result<()> {
        if let Some(folder) = options.cgroup {
            self.cgroup.set(0, &folder.as_raw_fd().to_ne_bytes())?;
        }
        self.thread_states.settings.set(options)
    }

    /// Loads what keeps track of the processes for [`Options::only_family`].
    pub fn family(&self) -> io::Result<Family> {
        Family::load(Arc::clone(&self.members))
    }

    /// Has a CPU's payloads sent as the samples of an event of the kind `BPF_OUTPUT`.
    pub fn send_through(&self, cpu: i32, event: BorrowedFd<'_>) -> io::Result<()> {
        (self.outlet.outputs).set(cpu as u32, &event.as_raw_fd().to_ne_bytes())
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
