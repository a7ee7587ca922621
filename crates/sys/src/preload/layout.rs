// What the preloaded libraries and the unwinder agree on. The build hands these to the C compiler.
// Sizes and places are in 64-bit words.

macro_rules! shared {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: usize = $value;)*
        /// Each of them by name.
        pub const ALL: &[(&str, usize)] = &[$((stringify!($name), $name)),*];
    };
}

shared! {
    /// Rises with any change here. The unwinder may be of another release than the library.
    LAYOUT_VERSION = 1;
    /// Holds [`LAYOUT_VERSION`].
    AT_VERSION = 0;
    /// Holds [`MODE_HEAP`] or [`MODE_TRACE`] while the unwinder reads, and else 0.
    AT_MODE = 1;
    /// The bytes between samples: 1 for every allocation, or 0 for a number that grows.
    AT_INTERVAL = 2;
    /// Changes while the unwinder is alive.
    AT_HEARTBEAT = 8;
    /// A futex, which is 1 while the unwinder sleeps.
    AT_BELL = 16;
    /// How many allocations have been sampled.
    AT_TAKEN = 24;
    /// How many records there was no room for.
    AT_LOST = 32;
    /// What the lost allocations weighed.
    AT_LOST_BYTES = 33;
    /// How many children were forked into another PID namespace.
    AT_STRAYS = 34;
    /// No lane from this one on has been used.
    AT_LANES_USED = 40;
    /// For each lane its thread's id, or 0 if it is free.
    AT_OWNERS = 512;
    /// For each lane, [`CONTROL_WORDS`].
    AT_CONTROLS = 1 << 14;
    /// The first lane's records.
    AT_LANES = 1 << 18;

    /// A lane's positions, on a cache line each. They count words, and never wrap.
    CONTROL_WORDS = 16;
    /// The end of what has been written.
    CONTROL_HEAD = 0;
    /// The end of what has been read.
    CONTROL_TAIL = 8;
    /// A futex, which is 1 while the writer waits for room.
    CONTROL_WAITING = 9;

    /// The first threads get large lanes.
    LARGE_LANES = 16;
    /// Their size.
    LARGE_LANE = 1 << 19;
    /// The next ones' lanes.
    MEDIUM_LANES = 496;
    /// Their size.
    MEDIUM_LANE = 1 << 14;
    /// The size of all others.
    SMALL_LANE = 1 << 11;
    /// The most threads at once.
    LANES = 8192;
    /// The size of it all: 248 MiB, of which only what is used takes memory.
    ARENA_WORDS = AT_LANES + LARGE_LANES * LARGE_LANE + MEDIUM_LANES * MEDIUM_LANE
        + (LANES - LARGE_LANES - MEDIUM_LANES) * SMALL_LANE;

    /// Allocations are recorded.
    MODE_HEAP = 1;
    /// Calls are recorded.
    MODE_TRACE = 2;

    /// A record is its time, then its kind above this bit and a value below, then what its kind says.
    KIND_SHIFT = 56;
    /// A thread has taken the lane. The value has flags; the pid and the tid follow in one word.
    HELLO = 1;
    /// The block at this address is about to be freed.
    FREE = 2;
    /// It was not, since `realloc` failed.
    REVIVE = 3;
    /// Words of the stack follow that differ from those last sent. The value is how far their
    /// start lies below the top, above 16 bits that count them.
    PATCH = 4;
    /// The block at this address was allocated. Its weight, its count, the bytes of stack, whether
    /// those are only a part, and [`REGISTERS`] follow.
    ALLOCATE = 5;
    /// The function at this address was entered. The hook's return address and the stack pointer
    /// follow, and then the low halves of the call site and of the frame pointer's distance.
    ENTER = 6;
    /// It was left. The stack pointer follows.
    EXIT = 7;
    /// The thread has waited this many nanoseconds for room.
    STALL = 8;
    /// Records were lost here.
    GAP = 9;

    /// In a `HELLO`: the program has a `malloc` of its own, which comes before ours.
    HAS_OWN_MALLOC = 1;
    /// In a stack pointer: it is not on the thread's own stack.
    ON_OTHER_STACK = 1;
    /// In an `EXIT`'s: the function has jumped to the hook, and its frame is gone.
    IS_TAIL_CALL = 2;
    /// The room for the callee-saved registers, the stack pointer and the instruction pointer, in perf's order.
    REGISTERS = 14;
    /// The most words in a `PATCH`.
    MAX_PATCH = 256;
    /// The most of a thread's own stack that is sent: 64 MiB.
    MAX_STACK = 8 << 20;
}
