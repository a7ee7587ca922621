//! What makes a sample, and what a sample stands for.

crate::named_enum! {
    /// What a weight counts.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Unit {
        /// Nothing is known but that there was a sample.
        #[default]
        Samples = "samples",
        /// Time.
        Nanoseconds = "nanoseconds",
        /// Cycles of a CPU, whose length varies.
        Cycles = "cycles",
        /// Occurrences of the event.
        Events = "events",
        /// Memory.
        Bytes = "bytes",
    }
}

/// A source of samples.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampleEvent {
    /// Its name, as perf has it: `cpu-clock`, `cycles`. Or [`SampleEvent::UNNAMED`].
    pub name: String,
    /// What its samples' weights count.
    pub unit: Unit,
    /// The weight of a sample that states none.
    pub period: u64,
}

impl SampleEvent {
    /// The name of an event that whoever opened it did not describe.
    pub const UNNAMED: &'static str = "unnamed";

    /// The event `name`, which gives a sample after each `period` of `unit`.
    pub fn new(name: impl Into<String>, unit: Unit, period: u64) -> Self {
        let name = name.into();
        Self { name, unit, period }
    }
}

/// What a sampled thread was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It was on a CPU.
    #[default]
    Running,
    /// It was waiting for a CPU.
    Runnable,
    /// It was waiting for something else: a lock, a timer, data, a disk or a child.
    Blocked,
    /// A state that a later version knows by this number, which is above 2.
    Other(u16),
}

impl State {
    /// Those that this version knows.
    pub const ALL: [Self; 3] = [Self::Running, Self::Runnable, Self::Blocked];

    /// A name that will not change.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Blocked => "blocked",
            Self::Other(_) => "other",
        }
    }

    /// Its number in a capture.
    pub const fn code(self) -> u16 {
        match self {
            Self::Running => 0,
            Self::Runnable => 1,
            Self::Blocked => 2,
            Self::Other(code) => code,
        }
    }

    pub(crate) fn from_code(code: u16) -> Self {
        let known = Self::ALL.get(usize::from(code));
        known.copied().unwrap_or(Self::Other(code))
    }
}

crate::named_enum! {
    /// What a blocked thread had asked the kernel for.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Awaited {
        /// It is not known, or none of the others.
        #[default]
        Unknown = "unknown": "something else",
        /// A lock, a condition variable or the like.
        Futex = "futex": "a timeout",
        /// `flock`, or a lock of `fcntl`.
        FileLock = "file_lock": "a file's lock",
        /// A time.
        Timer = "timer": "a timer",
        /// The end of a child, or its exec.
        Child = "child": "a child",
        /// A call that only sockets have.
        Socket = "socket": "the network",
        /// A read or a write that a signal can end.
        Stream = "stream": "input or output",
        /// Any of several descriptors, or a time.
        Poll = "poll": "a timer or the network",
        /// Something that no signal can end, which is mostly a disk.
        Disk = "disk": "a disk",
    }
}

/// The thread that ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waker {
    /// Its process.
    pub pid: i32,
    /// Its id, which is not 0.
    pub tid: i32,
    /// Its name at that time, filled up with NULs.
    pub name: [u8; 16],
}

impl Waker {
    /// Its name as text, which may hold any character.
    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(crate::bytes::until_nul(&self.name))
    }
}

/// What a sample stands for. The default is one period of the first event, spent running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measure {
    /// An index into [`Description::events`](crate::Description::events).
    pub event: u16,
    /// In the event's unit, where it is not the event's period.
    pub weight: Option<std::num::NonZeroU64>,
    /// What the thread was doing.
    pub state: State,
    /// If it was not running: how many nanoseconds before the frame's stamp that state ended.
    pub ended_ago: u64,
    /// If it was not running: who ended that state, where that is known.
    pub waker: Option<Waker>,
    /// If it was not running: how long that state lasted. A short wait weighs more, since it stands for others too.
    pub length: Option<std::num::NonZeroU64>,
    /// If it was blocked: what for.
    pub awaited: Awaited,
    /// The address of the futex that it waited for, or 0.
    pub futex: u64,
    /// If the wait outlasted the recording, and so has no waker: the thread that the mutex named as its owner.
    pub owner: Option<i32>,
    /// If its waker had only just been woken itself: the id of the thread that began that relay, and how long
    /// before the wait's end.
    pub relay: Option<(i32, u64)>,
    /// Whether the thread held CPython's global interpreter lock.
    pub holds_gil: bool,
    /// If it was running: how many more samples it stands for, in a profile that another tool has added up.
    pub merged: u32,
}

impl Measure {
    /// The event of a [guest's sample](crate::Body::GuestSample).
    pub const GUEST: u16 = u16::MAX;
}
