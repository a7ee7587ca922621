use std::fmt;

macro_rules! stack_ends {
    ($($(#[$doc:meta])* $variant:ident = $code:literal, $name:literal, $text:literal;)*) => {
        /// Why a sample's stack ends where it does. It is kept in two bytes of the frame that
        /// other readers ignore.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[repr(u16)]
        pub enum StackEnd {
            $($(#[$doc])* $variant = $code,)*
        }

        impl StackEnd {
            /// Every reason, in the order of their codes.
            pub const ALL: &'static [Self] = &[$(Self::$variant,)*];

            /// A name in `snake_case` that will not change.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl fmt::Display for StackEnd {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                })
            }
        }
    };
}

stack_ends! {
    /// The writer did not say, or gave a reason that this version does not know.
    #[default]
    NotStated = 0, "not_stated", "not stated";
    /// The stack reaches the thread's outermost frame.
    Whole = 1, "whole", "whole";
    /// The stack is deeper than the copy that the kernel took.
    CopyRanOut = 2, "copy_ran_out", "stack deeper than the copy";
    /// The last frame has no unwind information and no usable frame pointer.
    NoUnwindInfo = 3, "no_unwind_info", "no unwind information";
    /// The file that holds the last frame's code could not be read.
    FileNotAvailable = 4, "file_not_available", "file not available";
    /// The last address is in no known mapping.
    NoMapping = 5, "no_mapping", "address in no mapping";
    /// The unwind information is corrupt, or led nowhere.
    BadUnwindInfo = 6, "bad_unwind_info", "bad unwind information";
    /// A kernel thread, or a process in the middle of exec or exit. It does not count towards
    /// the share of whole stacks.
    NoUserStack = 7, "no_user_stack", "no user stack";
    /// It continues on another stack: `sigaltstack`, a coroutine, cgo.
    OtherStack = 8, "other_stack", "continues on another stack";
    /// The frame holds no more addresses.
    TooDeep = 9, "too_deep", "too many frames";
    /// The ring overflowed, and the process was gone before its mappings could be read again.
    MappingsLost = 10, "mappings_lost", "mappings lost";
    /// There was no stack copy, so this is the kernel's frame-pointer chain, unverified.
    FramePointersOnly = 11, "frame_pointers_only", "frame pointers only";
    /// The task is outside the recorder's PID namespace.
    OtherNamespace = 12, "other_namespace", "in another PID namespace";
    /// The kernel could not copy a page of the stack.
    StackNotReadable = 13, "stack_not_readable", "stack not readable";
    /// Without BPF: the wait was over before its stack was read, or the thread's registers could not be.
    WaitNotSeen = 14, "wait_not_seen", "wait not seen in full";
    /// Without BPF or the right to sample the kernel: the thread ran, but in the kernel.
    KernelNotSampled = 15, "kernel_not_sampled", "in the kernel, which was not sampled";
}

impl StackEnd {
    /// The number in the frame.
    pub const fn code(self) -> u16 {
        self as u16
    }

    /// The reason with this number; [`StackEnd::NotStated`] for an unknown one.
    #[inline]
    pub fn from_code(code: u16) -> Self {
        Self::ALL
            .get(usize::from(code))
            .copied()
            .unwrap_or(Self::NotStated)
    }

    /// The reason with this [name](StackEnd::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|end| end.name() == name)
    }

    /// Whether outer frames are known to be missing.
    pub const fn is_cut_off(self) -> bool {
        !matches!(
            self,
            Self::NotStated | Self::Whole | Self::NoUserStack | Self::FramePointersOnly
        )
    }
}

/// How many stacks ended for each reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackEnds([u64; StackEnd::ALL.len()]);

impl StackEnds {
    /// Counts one more.
    #[inline]
    pub fn add(&mut self, end: StackEnd) {
        self.add_many(end, 1);
    }

    /// Counts so many more, or so much more weight.
    #[inline]
    pub fn add_many(&mut self, end: StackEnd, count: u64) {
        let sum = &mut self.0[usize::from(end.code())];
        *sum = sum.saturating_add(count);
    }

    /// Those that ended for this reason.
    pub fn count(&self, end: StackEnd) -> u64 {
        self.0[usize::from(end.code())]
    }

    /// All of them.
    pub fn samples(&self) -> u64 {
        self.0.into_iter().fold(0, u64::saturating_add)
    }

    /// Each reason that any has, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (StackEnd, u64)> + use<> {
        let all = StackEnd::ALL.iter().copied().zip(self.0);
        all.filter(|&(_, count)| count > 0)
    }

    /// Those that have a user stack and say how it ended.
    pub fn judged(&self) -> u64 {
        let unjudged = [StackEnd::NotStated, StackEnd::NoUserStack].map(|it| self.count(it));
        unjudged
            .into_iter()
            .fold(self.samples(), u64::saturating_sub)
    }

    /// The share of whole stacks among the [judged](Self::judged), from 0 to 1. There is none if
    /// no stack was unwound.
    pub fn whole_share(&self) -> Option<f64> {
        let is_known = self.judged() > self.count(StackEnd::FramePointersOnly);
        is_known.then(|| self.count(StackEnd::Whole) as f64 / self.judged() as f64)
    }
}
