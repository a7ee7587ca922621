crate::named_enum! {
    /// Why a sample's stack ends where it does. Its place in this list is kept in two bytes of the
    /// frame that other readers ignore.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum StackEnd {
        /// The writer did not say, or gave a reason that this version does not know.
        #[default]
        NotStated = "not_stated": "not stated",
        /// The stack reaches the thread's outermost frame.
        Whole = "whole",
        /// The stack is deeper than the copy that the kernel took.
        CopyRanOut = "copy_ran_out": "stack deeper than the copy",
        /// The last frame has no unwind information and no usable frame pointer.
        NoUnwindInfo = "no_unwind_info": "no unwind information",
        /// The file that holds the last frame's code could not be read.
        FileNotAvailable = "file_not_available": "file not available",
        /// The last address is in no known mapping.
        NoMapping = "no_mapping": "address in no mapping",
        /// The unwind information is corrupt, or led nowhere.
        BadUnwindInfo = "bad_unwind_info": "bad unwind information",
        /// A kernel thread, or a process in the middle of exec or exit. It does not count towards
        /// the share of whole stacks.
        NoUserStack = "no_user_stack": "no user stack",
        /// It continues on another stack: `sigaltstack`, a coroutine, cgo.
        OtherStack = "other_stack": "continues on another stack",
        /// The frame holds no more addresses.
        TooDeep = "too_deep": "too many frames",
        /// The ring overflowed, and the process was gone before its mappings could be read again.
        MappingsLost = "mappings_lost": "mappings lost",
        /// There was no stack copy, so this is the kernel's frame-pointer chain, unverified.
        FramePointersOnly = "frame_pointers_only": "frame pointers only",
        /// The task is outside the recorder's PID namespace.
        OtherNamespace = "other_namespace": "in another PID namespace",
        /// The kernel could not copy a page of the stack.
        StackNotReadable = "stack_not_readable": "stack not readable",
        /// Without BPF: the wait was over before its stack was read, or the thread's registers could not be.
        WaitNotSeen = "wait_not_seen": "wait not seen in full",
        /// Without BPF or the right to sample the kernel: the thread ran, but in the kernel.
        KernelNotSampled = "kernel_not_sampled": "in the kernel, which was not sampled",
    }
}

impl StackEnd {
    /// The number in the frame.
    pub const fn code(self) -> u16 {
        self as u16
    }

    /// The reason with this number; [`StackEnd::NotStated`] for an unknown one.
    #[inline]
    pub fn from_code(code: u16) -> Self {
        Self::ALL.get(code as usize).copied().unwrap_or_default()
    }

    /// Whether outer frames are known to be missing.
    pub const fn is_cut_off(self) -> bool {
        use StackEnd::*;
        !matches!(self, NotStated | Whole | NoUserStack | FramePointersOnly)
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
        let has_user_stack = self.samples() - self.count(StackEnd::NoUserStack);
        has_user_stack.saturating_sub(self.count(StackEnd::NotStated))
    }

    /// The share of whole stacks among the [judged](Self::judged), from 0 to 1. There is none if
    /// no stack was unwound.
    pub fn whole_share(&self) -> Option<f64> {
        let is_known = self.judged() > self.count(StackEnd::FramePointersOnly);
        is_known.then(|| self.count(StackEnd::Whole) as f64 / self.judged() as f64)
    }
}
