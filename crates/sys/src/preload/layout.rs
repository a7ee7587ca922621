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
    LAYOUT_VERSION = 4;
    /// Holds [`LAYOUT_VERSION`].
    AT_VERSION = 0;
    /// Holds [`MODE_HEAP`] or [`MODE_TRACE`] while the unwinder reads, and else 0.
    AT_MODE = 1;
    /// The bytes between samples: 1 for every allocation, or 0 for a number that grows.
    AT_INTERVAL = 2;
    /// 1 if the arena has only [`SMALL_ARENA_WORDS`].
    AT_IS_SMALL = 3;
    /// When the unwinder last looked, or 0 once the recording has ended.
    AT_CLOCK = 4;
    /// 1 if probes take the stacks of a program that has an interpreter.
    AT_HAS_PROBES = 5;
    /// Changes while the unwinder is alive.
    AT_HEARTBEAT = 8;
    /// A futex, which is 1 while the unwinder sleeps.
    AT_BELL = 16;
    /// How many allocations have been sampled by their bytes.
    AT_TAKEN = 24;
    /// How many have been for the rarity of their place.
    AT_TAKEN_AS_RARE = 25;
    /// How many processes have taken a live table.
    AT_LIVE_TABLES_TAKEN = 26;
    /// How many records there was no room for.
    AT_LOST = 32;
    /// What the lost allocations weighed.
    AT_LOST_BYTES = 33;
    /// How many children were forked into another PID namespace.
    AT_STRAYS = 34;
    /// No lane from this one on has been used.
    AT_LANES_USED = 40;
    /// For each live table its process's id, or 0 if it is free.
    AT_LIVE_TABLE_OWNERS = 64;
    /// For each lane its thread's id, or 0 if it is free.
    AT_OWNERS = 512;
    /// The first lane. Each has [`CONTROL_WORDS`], and then its ring.
    AT_LANES = 9 << 10;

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
    /// The first live table. Each has [`LIVE_TABLE_ENTRIES`] addresses, or zeros, and then an entry for each.
    AT_LIVE_TABLES = (AT_LANES + LANES * CONTROL_WORDS + LARGE_LANES * LARGE_LANE + MEDIUM_LANES * MEDIUM_LANE
        + (LANES - LARGE_LANES - MEDIUM_LANES) * SMALL_LANE).next_multiple_of(512);
    /// The most processes at once that note their live blocks.
    LIVE_TABLES = 16;
    /// The most blocks in a live table.
    LIVE_TABLE_ENTRIES = 1 << 14;
    /// A block has one of so many addresses in a row. The entries of each row's first come first, and so on.
    WAYS = 4;
    /// The size of a live table.
    LIVE_TABLE_WORDS = LIVE_TABLE_ENTRIES * (1 + ENTRY_WORDS);
    /// The size of it all: 313 MiB, of which a process maps only what it uses.
    ARENA_WORDS = AT_LIVE_TABLES + LIVE_TABLES * LIVE_TABLE_WORDS;
    /// A recorder that has little address space itself makes an arena with so many lanes, and no live table.
    LANES_IF_SMALL = 1024;
    /// Its size: 18 MiB. Its large lanes are medium ones, and the rest small.
    SMALL_ARENA_WORDS = AT_LANES + LANES_IF_SMALL * CONTROL_WORDS + LARGE_LANES * MEDIUM_LANE
        + (LANES_IF_SMALL - LARGE_LANES) * SMALL_LANE;

    /// The size of a live table's entry.
    ENTRY_WORDS = 32;
    /// The block's address, which is written last.
    ENTRY_BLOCK = 0;
    /// Its size, above 32 bits for its thread.
    ENTRY_SIZE_AND_THREAD = 1;
    /// A time shortly before it was allocated.
    ENTRY_TIME = 2;
    /// Where the allocator returned to.
    ENTRY_PC = 3;
    /// The frame pointer there.
    ENTRY_FP = 4;
    /// The stack pointer there. Above [`KIND_SHIFT`] is how many words of the stack follow.
    ENTRY_SP = 5;
    /// Those words.
    ENTRY_STACK = 6;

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
    /// The block at this address was allocated. Its weight, its count, the bytes of stack, a bit for
    /// whether those are only a part and the next for whether it is regrown, and [`REGISTERS`] follow.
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
    /// The process has taken the live table with this number. With [`LIVE_TABLES`] it has given up its own.
    LIVE_TABLE = 10;
    /// The thread has looked for unwind tables, as it does for an exception.
    THROW = 11;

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
