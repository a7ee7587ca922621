//! What every source yields, and all that the later stages know of it.

use std::num::NonZero;

use unspool_capture::{
    BlockTraits, Counter, CounterValue, Log, Mark, Measure, Remarks, Span, StackEnd, Stamp,
    Survivor,
};
use unspool_perf::BpfSample;
use unspool_perf::record::{MapRecord, SampleRecord, Task, UserState, Word};

/// Something that has happened in one thread.
pub(crate) struct Event<'a> {
    /// Its time, CPU and process.
    pub stamp: Stamp,
    pub tid: i32,
    pub kind: EventKind<'a>,
}

#[allow(
    clippy::large_enum_variant,
    reason = "most are samples, which must not allocate"
)]
pub(crate) enum EventKind<'a> {
    /// The process has made this process or thread.
    Fork(Task),
    /// It has executed a program of this name.
    Exec(&'a [u8]),
    Rename(&'a [u8]),
    /// It has mapped code.
    Map(&'a MapRecord<'a>),
    Exit,
    /// A cgroup with this id and path has been made.
    Cgroup(u64, &'a [u8]),
    /// Something with a stack to unwind.
    Sample(SampleValue, RawStack<'a>),
    /// Something that goes to the sinks as it is.
    Plain(Plain<'a>),
}

/// What a stack stands for.
#[derive(Clone, Copy)]
pub(crate) enum SampleValue {
    /// Time, or a count. A wait has two parts. With neither, the stack only has its files fetched.
    Measures([Option<Measure>; 2]),
    Allocation(Block),
    /// The task with this number has waited for so many nanoseconds.
    TaskWait(u32, NonZero<u64>),
    /// A block that was live when its program ended.
    Survivor(Survivor),
    /// That is not known yet. The sinks hold the thread's stack under this key, until its next.
    Held(u64),
}

/// A sampled allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub address: u64,
    /// The bytes of all the allocations that it stands for, and how many those are.
    pub bytes: u64,
    pub count: u64,
    pub traits: BlockTraits,
}

#[derive(Clone, Copy)]
pub(crate) enum Plain<'a> {
    /// One whose stack was [held](SampleValue::Held).
    Allocation(Block, StackEnd, &'a [u64]),
    Free(u64),
    /// The block at this address was not freed after all.
    UndoneFree(u64),
    /// The process's blocks are gone with its program.
    FreeAll,
    Call {
        function: u64,
        is_entry: bool,
        remarks: Remarks,
    },
    /// The thread has made the one with this id.
    Birth(i32),
    Span(Span),
    Mark(Mark<'a>),
    Log(Log<'a>),
    NewCounter(Counter<'a>),
    CounterValues(&'a [(u32, CounterValue)]),
}

/// A stack as it was taken.
#[derive(Clone, Copy)]
pub(crate) struct RawStack<'a> {
    /// The kernel's frames, innermost first, with or without their marker.
    pub kernel: &'a [Word],
    /// Stands in for those where there are no frames at all.
    pub kernel_ip: Option<u64>,
    pub user: UserStack<'a>,
    pub moment: Moment,
    /// The id of the thread's cgroup, or 0.
    pub cgroup: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum UserStack<'a> {
    /// There is none, for this reason.
    Missing(StackEnd),
    /// Addresses that the kernel has found through frame pointers, or else the one that was running.
    Chain(&'a [Word], Option<u64>),
    /// Registers and the top of the stack, with the kernel's chain.
    Copy(&'a UserState<'a>, &'a [Word]),
    /// The same with only the stack pointer and the instruction pointer.
    Glimpse(&'a UserState<'a>),
    /// Frames that a runtime has listed, innermost first. All but a made-up one are return addresses.
    Known(&'a [u64]),
    /// What BPF has collected.
    Collected(&'a BpfSample<'a>),
}

/// Where the thread stood.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// At any instruction of its own.
    InUserMode,
    /// Anywhere in the kernel, so perhaps in the middle of an exec or an exit.
    InKernel,
    /// Off the CPU, but alive.
    Parked,
    /// Waiting for its very first turn, in a process that has other threads.
    Newborn,
    /// In a call that it has made.
    InCall,
    /// In a call of the preloaded library, whose frames are not the program's.
    InOurLibrary,
    /// At the start of an allocator's function, whose frame says nothing.
    AtAllocator,
}

impl<'a> Event<'a> {
    /// One of no particular CPU.
    #[inline]
    pub fn new(task: Task, time: u64, kind: EventKind<'a>) -> Self {
        Self {
            stamp: crate::time::stamp(time, task.pid),
            tid: task.tid,
            kind,
        }
    }

    #[inline]
    pub fn plain(task: Task, time: u64, plain: Plain<'a>) -> Self {
        Self::new(task, time, EventKind::Plain(plain))
    }

    /// A sample that stands for so much of the event that the kernel counts. The `usual` period
    /// goes without saying.
    #[inline]
    pub fn of_period(sample: &'a SampleRecord<'a>, stamp: Stamp, usual: u64) -> Self {
        let (mut measure, period) = (Measure::default(), sample.period.filter(|&it| it != usual));
        (measure.event, measure.weight) = (sample.event, period.and_then(NonZero::new));
        Self {
            stamp,
            tid: sample.task.tid,
            kind: EventKind::Sample(SampleValue::of(measure), RawStack::of_record(sample)),
        }
    }

    #[inline]
    pub fn task(&self) -> Task {
        Task {
            pid: self.stamp.pid,
            tid: self.tid,
        }
    }
}

impl<'a> RawStack<'a> {
    /// One without frames of the kernel.
    #[inline]
    pub fn of_user(user: UserStack<'a>, moment: Moment) -> Self {
        Self {
            kernel: &[],
            kernel_ip: None,
            user,
            moment,
            cgroup: 0,
        }
    }

    /// As the kernel or BPF has taken it.
    #[inline]
    pub fn of_record(sample: &'a SampleRecord<'a>) -> Self {
        let (chain, ip) = (sample.user_chain, sample.ip);
        let user = match (&sample.bpf_sample, &sample.user) {
            (Some(all), _) if all.last.word_size().is_some() => UserStack::Collected(all),
            (_, Some(state)) => UserStack::Copy(state, chain),
            _ if sample.in_user_mode => UserStack::Chain(chain, ip),
            _ if !chain.is_empty() => UserStack::Chain(chain, None),
            _ => UserStack::Missing(StackEnd::NoUserStack),
        };
        Self {
            kernel: (sample.bpf_sample.as_ref()).map_or(sample.kernel_chain, |it| it.last.kernel),
            kernel_ip: ip.filter(|_| matches!(user, UserStack::Missing(_))),
            user,
            moment: match sample.in_user_mode {
                true => Moment::InUserMode,
                false => Moment::InKernel,
            },
            cgroup: sample.cgroup,
        }
    }

    /// Whether the thread had a stack of its own that could be read.
    #[inline]
    pub fn has_stack(&self) -> bool {
        match self.user {
            _ if self.moment.is_in_user_mode() => true,
            UserStack::Copy(state, _) | UserStack::Glimpse(state) => !state.stack.is_empty(),
            UserStack::Collected(bpf_sample) => bpf_sample.has_stack(),
            UserStack::Known(_) => true,
            UserStack::Chain(..) | UserStack::Missing(_) => false,
        }
    }
}

impl<'a> UserStack<'a> {
    #[inline]
    pub fn collected(self) -> Option<&'a BpfSample<'a>> {
        match self {
            Self::Collected(bpf_sample) => Some(bpf_sample),
            _ => None,
        }
    }
}

impl SampleValue {
    #[inline]
    pub fn of(measure: Measure) -> Self {
        Self::Measures([Some(measure), None])
    }
}

impl Moment {
    #[inline]
    pub fn is_in_user_mode(self) -> bool {
        matches!(
            self,
            Self::InUserMode | Self::InCall | Self::InOurLibrary | Self::AtAllocator
        )
    }
}
