//! The structures of each version, and the notes that are made of them.

/// The places of members that JDK 17 to 21 agree on, in bytes.
pub mod place {
    #![allow(missing_docs, reason = "each is named after HotSpot's member")]
    pub const BLOB_METHOD: u64 = 112;
    pub const CONST_METHOD: u64 = 8;
    pub const CONSTANTS: u64 = 8;
    pub const METHOD_WORDS: u64 = 24;
    pub const METHOD_FLAGS: u64 = 28;
    pub const POOL_CACHE: u64 = 16;
    pub const POOL_HOLDER: u64 = 24;
    pub const SOURCE_INDEX: u64 = 54;
    pub const POOL_SIZE: u64 = 72;
    pub const CACHE_POOL: u64 = 8;
    pub const CLASS_NAME: u64 = 24;
    pub const SYMBOL_LENGTH: u64 = 4;
    pub const SYMBOL_BODY: u64 = 6;
}

/// The most bytes that are sent of a symbol, and of a table of lines.
pub const MAX_SYMBOL: u64 = 1024;
/// A method has at most 64 KiB of bytecode, and one of 5,000 lines fills this.
pub const MAX_LINE_TABLE: u64 = 16 << 10;
/// The flag of a method that has one.
pub const HAS_LINES: u64 = 1;

/// The tags of the notes.
pub mod tag {
    /// The symbol with the name of a method's class, unless that method is known.
    pub const CLASS: u64 = 256;
    /// Likewise with its own name.
    pub const NAME: u64 = 264;
    /// Likewise with its source file.
    pub const FILE: u64 = 272;
    /// Likewise with its table of lines.
    pub const LINES: u64 = 280;
    /// A method: its address, its key, where its bytecode starts, the length of that, and 0 if
    /// all that describes it came just before.
    pub const METHOD: u64 = 288;
    /// An address of code, the start of its blob, that one's compilation, its frame in words, and its method.
    pub const BLOB: u64 = 296;
    /// Frames of a virtual thread on the heap, innermost first: the thread's entry on the stack,
    /// their start, their end, and their first address of code. They come as a piece of memory.
    pub const CHUNK: u64 = 304;
    /// One word, the entry. No chunk is missing.
    pub const LAST_CHUNK: u64 = 312;
}

/// Where a version of HotSpot keeps what may be read, in bytes from the start of its structures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after HotSpot's member")]
pub struct Offsets {
    pub code_begin: u64,
    pub data_end: u64,
    pub frame_size: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub const_method_size: u64,
}

/// That of JDK 17, and that of JDK 21.
pub const LAYOUTS: [Offsets; 2] = [
    Offsets {
        code_begin: 32,
        data_end: 56,
        frame_size: 28,
        code_size: 32,
        name_index: 34,
        const_method_size: 48,
    },
    Offsets {
        code_begin: 8,
        data_end: 32,
        frame_size: 88,
        code_size: 34,
        name_index: 36,
        const_method_size: 56,
    },
];

/// The members that may move with the options of a JVM's build.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named after HotSpot's member")]
pub struct Build {
    /// An index into [`LAYOUTS`].
    pub layout: usize,
    pub stack_base: u64,
    pub thread_state: u64,
    pub last_java_sp: u64,
    /// 0 without virtual threads.
    pub cont_entry: u64,
    pub compile_id: u64,
}

/// These are tried until the unwinder knows better, so that the first samples have notes too.
pub const USUAL_BUILDS: [Build; 2] = [
    Build {
        layout: 0,
        stack_base: 592,
        thread_state: 824,
        last_java_sp: 656,
        cont_entry: 0,
        compile_id: 304,
    },
    Build {
        layout: 1,
        stack_base: 824,
        thread_state: 1100,
        last_java_sp: 928,
        cont_entry: 1336,
        compile_id: 308,
    },
];

#[derive(Clone, Copy)]
pub enum JvmMember {
    StackBase = 1,
    ThreadState,
    LastJavaSp,
    ContEntry,
    CompileId,
}

pub const MEMBER_BITS: u64 = 10;
pub const MEMBER_MASK: u64 = (1 << MEMBER_BITS) - 1;
/// In place of a build, for a JVM that is to get no notes.
pub const NO_BUILD: u64 = 1 << 63;

impl Build {
    /// As the program takes it: each member in units of four bytes.
    pub fn pack(&self) -> u64 {
        let members = [
            4 * self.layout as u64,
            self.stack_base,
            self.thread_state,
            self.last_java_sp,
            self.cont_entry,
            self.compile_id,
        ];
        let add = |all, member: &u64| all << MEMBER_BITS | (member / 4) & MEMBER_MASK;
        members.iter().rfold(0, add)
    }
}
