//! What a recording asks of the programs. They read it from a map, so they are the same for all.

use std::io;
use std::os::fd::BorrowedFd;

use unspool_sys::bpf::Array;

use crate::asm::{Compare, Condition, Value};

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

/// What one recording wants.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// Whether the kernel's frames are sent.
    pub kernel: bool,
    /// Whether every process outside the [family](crate::family) is passed over.
    pub only_family: bool,
    /// If set, the tasks outside this cgroup are passed over.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// Which samples are taken.
    pub take: Take,
    /// If waits are traced: one of so many nanoseconds is always sampled, unless there are too many.
    pub wait_period: Option<u64>,
    /// Whether waits may tell nothing of a task that is not recorded.
    pub is_confined: bool,
    /// Whether a sample has only its registers.
    pub is_bare: bool,
}

/// The words of the map. Each is 0 if it does not apply.
#[derive(Clone, Copy)]
pub(crate) enum Setting {
    Kernel,
    OnlyFamily,
    OnlyCgroup,
    OneIn,
    Affordable,
    WaitPeriod,
    Confined,
    Bare,
}

const WORDS: usize = Setting::Bare as usize + 1;

/// The map. Unlike the hints, it is never given to the unwinder.
#[derive(Debug)]
pub(crate) struct OptionsMap(Array);

impl OptionsMap {
    pub fn new() -> io::Result<Self> {
        Array::new(8 * WORDS, 1, Array::READ_ONLY).map(Self)
    }

    pub fn set(&self, options: Options<'_>) -> io::Result<()> {
        let words: [u64; WORDS] = [
            options.kernel.into(),
            options.only_family.into(),
            options.cgroup.is_some().into(),
            match options.take {
                Take::OneIn(period) => period,
                _ => 0,
            },
            (options.take == Take::Affordable).into(),
            options.wait_period.unwrap_or(0),
            options.is_confined.into(),
            options.is_bare.into(),
        ];
        self.0.set(0, words.map(u64::to_ne_bytes).as_flattened())
    }

    pub fn get(&self, setting: Setting) -> Value {
        Value::contents(&self.0).word(setting as i16)
    }

    pub fn has(&self, setting: Setting) -> Condition {
        self.get(setting).differs(0)
    }
}
