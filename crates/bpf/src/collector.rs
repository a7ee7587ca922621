//! The program that runs at each sample, and sends a [payload](crate::payload) in place of the
//! kernel's copy of the stack.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use unspool_sys::bpf::Array;

use crate::asm::{
    Assembler, CONTEXT, Compare, Hook, RESULT, Value, VariablePlaces, helper, variables,
};
use crate::family::{Family, Members};
use crate::hints::{BEGAN, ENDED, Hints, RuntimeSet};
use crate::kernel::TASK;
use crate::options::{Options, OptionsMap, Setting};
use crate::payload::fact;
use crate::stacks::frame::{is_user_mode, take_registers};
use crate::stacks::maps::PayloadMaps;
use crate::stacks::record;
use crate::stacks::state::shared;
use crate::stacks::thinning::{self, Budget};
use crate::stacks::user::{Probe, add_notes, add_user_side, lacks_notes_of};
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

/// The loaded program. Events that it is attached to keep it alive.
#[derive(Debug)]
pub struct Collector {
    program: OwnedFd,
    hook: Hook,
    states: Array,
    members: Arc<Members>,
    family: OnceLock<Family>,
    cgroup: Array,
    /// Whether it has been given what [`Self::clear`] cannot take back.
    is_spent: AtomicBool,
    /// Holds the program that runs the deferred probes, once that is loaded.
    sequel: Array,
    deferred: RuntimeSet,
    /// Those of the first program's variables, until the sequel is loaded.
    places: Mutex<Option<VariablePlaces>>,
    pub(crate) payload_maps: PayloadMaps,
    pub(crate) thread_states: ThreadStates,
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
        let payload_maps = PayloadMaps {
            cpus,
            hints: Array::new(8 * Hints::words(cpus), 1, Array::MAPPABLE)?,
            outputs: Array::of_events(cpus)?,
            probes,
        };
        let (states, cgroup) = (payload_maps.states(cpus)?, Array::of_cgroup()?);
        let (members, thread_states) = (Arc::new(Members::new()?), ThreadStates::new()?);
        let (settings, sequel) = (&thread_states.settings, Array::of_program()?);
        let hook = match is_for_tracepoint {
            true => Hook::Tracepoint,
            false => Hook::PerfEvent,
        };

        let mut main = Assembler::new(hook);
        let code = &mut main;
        code.when(settings.has(Setting::OnlyFamily), |code| {
            let is_wanted = members.have_current(code);
            code.finish_if(!is_wanted, 0);
        });
        code.when(settings.has(Setting::OnlyCgroup), |code| {
            helper!(code, IsInCgroup, Value::map(&cgroup), 0);
            code.finish_if(RESULT.differs(1), 0);
        });
        payload_maps.enter(code, &states);
        code.finish_if(record::is_in_parts(), 0);
        if is_for_tracepoint {
            code.finish_if(shared(BEGAN).equals(0) | shared(ENDED).differs(0), 0);
        }
        choose(code, settings);
        helper!(code, CurrentTask);
        code.keep(TASK, RESULT);
        code.when(settings.has(Setting::Bare), |code| {
            code.call(("take_registers", &take_registers));
            record::send_last(code);
            code.finish(0);
        });
        code.when(settings.has(Setting::WaitPeriod), |code| {
            thread_states.weigh_tick(code)
        });
        let mut has_kernel_frames = settings.has(Setting::Kernel);
        if !is_for_tracepoint {
            has_kernel_frames = has_kernel_frames & !is_user_mode(CONTEXT.into());
        }
        code.when(has_kernel_frames, record::add_kernel_frames);
        add_user_side(
            code,
            &thread_states.namespace,
            &payload_maps.probes,
            !deferred,
        );
        code.when(lacks_notes_of(deferred), |code| code.tail_call(&sequel));
        record::send_last(code);
        let mut places = VariablePlaces::default();
        // Its result of 0 keeps the kernel from writing a sample of its own.
        let program = main.load_with("unspool_stacks", &mut places)?;
        Ok(Self {
            program,
            hook,
            states,
            members,
            family: OnceLock::new(),
            cgroup,
            is_spent: AtomicBool::new(false),
            sequel,
            deferred,
            places: Mutex::new(Some(places)),
            payload_maps,
            thread_states,
        })
    }

    /// Whether [`Self::complete`] has yet to be called.
    pub fn is_incomplete(&self) -> bool {
        self.places.lock().is_ok_and(|it| it.is_some())
    }

    /// Has every probe run from now on, for as long as this exists.
    pub fn complete(&self) -> io::Result<()> {
        let Some(mut places) = self.places.lock().ok().and_then(|mut it| it.take()) else {
            return Ok(());
        };
        let mut main = Assembler::new(self.hook);
        let code = &mut main;
        self.payload_maps.enter(code, &self.states);
        helper!(code, CurrentTask);
        code.keep(TASK, RESULT);
        let probes = &self.payload_maps.probes;
        code.call(("add_notes", &|code| add_notes(code, probes, self.deferred)));
        record::send_last(code);
        let program = main.load_with("unspool_probes", &mut places)?;
        self.sequel.set(0, &program.as_raw_fd().to_ne_bytes())
    }

    /// Sets the options of this program, and of those for [waits](crate::waits).
    pub fn configure(&self, options: Options<'_>) -> io::Result<()> {
        let leaves_traces = options.wait_period.is_some() || options.cgroup.is_some();
        self.is_spent.fetch_or(leaves_traces, Relaxed);
        if let Some(folder) = options.cgroup {
            self.cgroup.set(0, &folder.as_raw_fd().to_ne_bytes())?;
        }
        self.thread_states.settings.set(options)
    }

    /// Loads what keeps track of the processes for [`Options::only_family`].
    pub fn family(&self) -> io::Result<&Family> {
        if let Some(family) = self.family.get() {
            return Ok(family);
        }
        let family = Family::load(Arc::clone(&self.members), &self.payload_maps.hints)?;
        Ok(self.family.get_or_init(|| family))
    }

    /// Whether it is what [`Self::load`] would give for these.
    pub fn fits(&self, cpus: usize, is_for_tracepoint: bool) -> bool {
        self.payload_maps.cpus == cpus && (self.hook == Hook::Tracepoint) == is_for_tracepoint
    }

    /// Forgets a recording whose events and links are closed, and whose unwinder is dead. Unless this
    /// fails, it can serve another.
    pub fn clear(&self) -> io::Result<()> {
        if self.is_spent.load(Relaxed) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let PayloadMaps { cpus, outputs, .. } = &self.payload_maps;
        for cpu in 0..*cpus as u32 {
            outputs.remove(cpu)?;
            self.states.zero(cpu)?;
        }
        Hints::map(self.hints(), *cpus)?.clear();
        self.members.clear()
    }

    /// Has a CPU's payloads sent as the samples of an event of the kind `BPF_OUTPUT`.
    pub fn send_through(&self, cpu: i32, event: BorrowedFd<'_>) -> io::Result<()> {
        (self.payload_maps.outputs).set(cpu as u32, &event.as_raw_fd().to_ne_bytes())
    }

    /// What is attached to events.
    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    /// What [`Hints::map`] takes.
    pub fn hints(&self) -> BorrowedFd<'_> {
        self.payload_maps.hints.as_fd()
    }
}
