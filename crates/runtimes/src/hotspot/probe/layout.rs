//! The structures of each version, and the notes that are made of them.

use serde::{Deserialize, Serialize};

/// The places of members that all versions agree on, in bytes.
pub mod place {
    #![allow(missing_docs, reason = "each is named after HotSpot's member")]
    pub const CONST_METHOD: u64 = 8;
    pub const CONSTANTS: u64 = 8;
    pub const POOL_CACHE: u64 = 16;
    pub const POOL_HOLDER: u64 = 24;
    pub const CACHE_POOL: u64 = 8;
}

/// So many bytes are read of the start of a method's constant part.
pub const CONST_METHOD_READ: u64 = 48;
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
    /// An address in the code cache whose blob was sought in vain.
    pub const STRAY: u64 = 320;
}

/// What differs between versions and builds: the places of members, and sizes. One that is lacking is 0.
#[derive(Clone, Copy)]
pub enum Member {
    StackBase,
    ThreadState,
    LastJavaSp,
    ContEntry,
    BlockHeader,
    BlobSize,
    BlobName,
    FrameSize,
    BlobMethod,
    CompileId,
    MethodWords,
    MethodFlags,
    CodeSize,
    NameIndex,
    ConstMethodSize,
    PoolSize,
    PoolSource,
    ClassSource,
    ClassName,
    SymbolLength,
    SymbolBody,
    Major,
}

pub const BUILD_WORDS: usize = 5;
const MEMBER_BITS: u64 = 12;
pub const MEMBER_MASK: u64 = (1 << MEMBER_BITS) - 1;

impl Member {
    /// The highest place at which the probe would find it. Updates of a JDK move members.
    fn limit(self) -> u64 {
        match self {
            Self::MethodWords => CONST_METHOD_READ - 4,
            Self::MethodFlags | Self::CodeSize | Self::NameIndex => CONST_METHOD_READ - 2,
            _ => MEMBER_MASK,
        }
    }

    /// Its word of a [`Build`], and its lowest bit there.
    pub fn place(self) -> (usize, u64) {
        let in_word = (63 / MEMBER_BITS) as usize;
        (
            self as usize / in_word,
            (self as usize % in_word) as u64 * MEMBER_BITS,
        )
    }
}

/// All members, as the program takes them. No word is 0.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Build(pub [u64; BUILD_WORDS]);

impl Build {
    pub fn new(members: &[(Member, u64)]) -> Option<Self> {
        let mut words = [1 << 63; BUILD_WORDS];
        for &(member, value) in members {
            let (word, shift) = member.place();
            words[word] |= (value <= member.limit()).then_some(value)? << shift;
        }
        Some(Self(words))
    }

    pub fn get(&self, member: Member) -> u64 {
        let (word, shift) = member.place();
        self.0[word] >> shift & MEMBER_MASK
    }
}
