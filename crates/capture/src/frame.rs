//! The frames. Those whose fields the format fixes are plain structs, for reading and writing.

use crate::{
    Addresses, Code, CounterValues, Counters, JitNames, Measure, Span, SpanName, StackEnd,
    metadata_id,
};

/// The numbers of the frame types.
pub(crate) mod kind {
    pub const TIMESTAMP: u8 = 1;
    pub const SAMPLE: u8 = 2;
    pub const MAP: u8 = 3;
    pub const PROCESS: u8 = 4;
    pub const FORK: u8 = 5;
    pub const EXIT: u8 = 6;
    pub const JITMAP: u8 = 7;
    pub const CTRDEF: u8 = 8;
    pub const CTRSET: u8 = 9;
    pub const MARK: u8 = 10;
    pub const METADATA: u8 = 11;
    pub const LOG: u8 = 12;
    pub const FILE_CHUNK: u8 = 13;
    pub const ALLOCATION: u8 = 14;
    pub const OVERLAY: u8 = 15;
    pub const TRACE: u8 = 16;
    pub const DBUS_MESSAGE: u8 = 17;
    /// Our own, far from Sysprof's numbers. A SAMPLE would pass for CPU time there.
    pub const WAIT: u8 = 129;
    pub const TASK_WAIT: u8 = 133;
    pub const SPAN: u8 = 134;
    pub const CODE: u8 = 130;
    pub const PACK: u8 = 131;
    pub const STACK: u8 = 132;
}

/// The length of the part that every frame starts with.
pub(crate) const FRAME_HEAD: usize = 24;

/// The length of a TRACE with one function and no remarks.
pub(crate) const PLAIN_CALL_LEN: usize = FRAME_HEAD + 16;
/// The size in an ALLOCATION that takes back a free. Sysprof reads it as one more.
pub(crate) const UNDONE_FREE: i64 = -1;

/// When and where a frame happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// `CLOCK_MONOTONIC` nanoseconds.
    pub time: i64,
    /// The CPU, or -1.
    pub cpu: i16,
    /// The process, or -1.
    pub pid: i32,
}

impl Stamp {
    /// A stamp with no CPU and no process.
    pub const fn at(time: i64) -> Self {
        Self {
            time,
            cpu: -1,
            pid: -1,
        }
    }
}

/// One frame, borrowed from a capture.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// When and where it happened.
    pub stamp: Stamp,
    /// What it says.
    pub body: Body<'a>,
    /// The whole frame as it was read, for copying into another capture. Of the calls or
    /// allocations in one pack, the last has the whole pack here and the others have nothing.
    pub raw: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Its text, if it is the METADATA with this id.
    pub fn metadata(&self, id: &str) -> Option<&'a [u8]> {
        match self.body {
            Body::Metadata(it) if it.id == id.as_bytes() => Some(it.text),
            _ => None,
        }
    }

    /// What some spans are of, if it says that.
    pub fn span_name(&self) -> Option<SpanName> {
        SpanName::parse(self.metadata(metadata_id::SPAN)?)
    }
}

/// What a frame says.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Body<'a> {
    /// Nothing but the stamp.
    Timestamp,
    /// A call stack. In a wall-clock recording, its [state](Measure::state) may be that of a wait.
    Sample(Sample<'a>),
    /// A wait of a goroutine or another task, whose number is in place of a thread's id. It is no thread's time.
    TaskWait(Sample<'a>),
    /// The process mapped code.
    Map(Map<'a>),
    /// The process's command line. A later one renames it.
    Process(&'a [u8]),
    /// The process forked this child.
    Fork(i32),
    /// The process ended.
    Exit,
    /// Names for made-up addresses.
    JitMap(JitNames<'a>),
    /// New counters.
    CounterDefinitions(Counters<'a>),
    /// New values of counters.
    CounterValues(CounterValues<'a>),
    /// A named span of time.
    Mark(Mark<'a>),
    /// Text about the recording.
    Metadata(Metadata<'a>),
    /// A log message.
    Log(Log<'a>),
    /// A piece of a bundled file; see [`BundledFiles`](crate::BundledFiles).
    FileChunk(FileChunk<'a>),
    /// Memory was allocated or freed.
    Allocation(Allocation<'a>),
    /// A folder of the host that the process sees at another path.
    Overlay(Overlay<'a>),
    /// A function was entered or left.
    Trace(Trace<'a>),
    /// A message on a bus.
    DbusMessage(DbusMessage<'a>),
    /// A frame of this type, which is not among the known ones.
    Unknown(u8),
    /// A frame of this known type whose contents do not fit its length.
    Malformed(u8),
    /// The function and the lines of addresses that are in no file.
    Code(Code<'a>),
    /// A stack that later allocations have. It is no event.
    SharedStack(Addresses<'a>),
    /// A timed call, or the like.
    Span(Span),
    /// A call stack from a profiler inside the program. It is for Sysprof, and is no thread's time.
    GuestSample(Sample<'a>),
}

/// A call stack.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The thread.
    pub tid: i32,
    /// Why the stack ends where it does. It is [`StackEnd::NotStated`] unless
    /// [`RECORDING`](crate::metadata_id::RECORDING) metadata came before.
    pub end: StackEnd,
    /// Innermost first, with context markers. Return addresses are as found on the stack.
    pub addresses: Addresses<'a>,
    /// Its event, weight and state.
    pub measure: Measure,
}

/// A range of addresses that holds code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Map<'a> {
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    /// The offset in the file of the first address.
    pub offset: u64,
    /// The file's inode, or 0.
    pub inode: u64,
    /// The path as the process sees it.
    pub path: &'a [u8],
    /// The file's build id **in hex**, or empty.
    pub build_id: &'a str,
}

impl Map<'_> {
    /// The kernel's path for plain anonymous memory.
    pub const ANONYMOUS: &'static [u8] = b"//anon";

    /// Whether a JIT may have put its code into a mapping with this path. .NET maps its own from a memfd.
    pub fn may_be_generated(path: &[u8]) -> bool {
        Self::is_anonymous(path) || path.starts_with(b"/memfd:")
    }

    /// Whether a mapping's path stands for memory that no file backs. The vDSO counts as a file.
    pub fn is_anonymous(path: &[u8]) -> bool {
        match path.strip_suffix(b" (deleted)").unwrap_or(path) {
            b"[vdso]" => false,
            Self::ANONYMOUS | b"/dev/zero" | b"/anon_hugepage" => true,
            [b'/', b'S', b'Y', b'S', b'V', key @ ..] => {
                key.len() == 8 && key.iter().all(u8::is_ascii_hexdigit)
            }
            path => !path.starts_with(b"/"),
        }
    }
}

/// A named span of time, which starts at the frame's stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark<'a> {
    /// Nanoseconds.
    pub duration: i64,
    /// Up to 23 bytes.
    pub group: &'a [u8],
    /// Up to 39 bytes.
    pub name: &'a [u8],
    /// Details.
    pub message: &'a [u8],
}

/// Text about the recording.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metadata<'a> {
    /// What kind of text it is; see [`metadata_id`](crate::metadata_id).
    pub id: &'a [u8],
    /// The text.
    pub text: &'a [u8],
}

/// A GLib log level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Severity(pub u16);

impl Severity {
    /// A warning.
    pub const WARNING: Self = Self(16);
    /// Information.
    pub const INFO: Self = Self(64);
}

/// A log message.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Log<'a> {
    /// How serious it is.
    pub severity: Severity,
    /// Who wrote it.
    pub domain: &'a [u8],
    /// What they wrote.
    pub message: &'a [u8],
}

/// A piece of a bundled file.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FileChunk<'a> {
    /// The file's path. One that ends in `.gz` holds gzip data.
    pub path: &'a [u8],
    /// Whether the file ends here.
    pub is_last: bool,
    /// The piece.
    pub data: &'a [u8],
}

/// Memory was allocated or freed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Allocation<'a> {
    /// The thread.
    pub tid: i32,
    /// The memory's address.
    pub address: u64,
    /// Its size; 0 or less when it was freed. A sampled block has that of all that it stands for.
    pub size: i64,
    /// The call stack, innermost first.
    pub addresses: Addresses<'a>,
    /// How many allocations it stands for: 0 if it tells of a free, but 1 for an empty block.
    pub count: u64,
    /// Why the stack ends where it does, as in a [`Sample`].
    pub end: StackEnd,
    /// Whether it takes back the thread's last free, that of a `realloc` which then failed.
    pub undoes_free: bool,
    /// If it is neither an allocation nor a free, but tells of a block that was never freed.
    pub survivor: Option<Survivor>,
    /// What else is known of a new block.
    pub traits: BlockTraits,
}

/// What an [`Allocation`] may say of its block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockTraits {
    /// Whether `realloc` has grown it from a block that it had made before.
    pub is_regrown: bool,
    /// Whether it is the sum of blocks that have been freed already.
    pub is_sum: bool,
    /// Whether each of those lived for less than [`Self::BRIEF`].
    pub is_brief: bool,
}

impl BlockTraits {
    /// In nanoseconds.
    pub const BRIEF: u64 = 1_000_000;

    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.is_regrown) | u64::from(self.is_sum) << 1 | u64::from(self.is_brief) << 2
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        let [is_regrown, is_sum, is_brief] = [1, 2, 4].map(|it| bits & it != 0);
        Self {
            is_regrown,
            is_sum,
            is_brief,
        }
    }
}

/// A block that was live at its program's end. It stands for itself alone, and takes the place of
/// its sample's estimate, if it has one. Its stack has only the innermost frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survivor {
    /// Its address.
    pub address: u64,
    /// Its size.
    pub size: u64,
    /// The most nanoseconds by which its allocation may precede the frame.
    pub age: u64,
}

impl Survivor {
    /// A block with these fields.
    pub fn new(address: u64, size: u64, age: u64) -> Self {
        Self { address, size, age }
    }
}

/// A folder of the host that the process sees at another path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overlay<'a> {
    /// Lower numbers are searched first.
    pub layer: u8,
    /// The folder on the host.
    pub source: &'a [u8],
    /// Its path in the process.
    pub destination: &'a [u8],
}

/// A function was entered or left.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Trace<'a> {
    /// The thread.
    pub tid: i32,
    /// Whether it was entered.
    pub entering: bool,
    /// The call stack, innermost first. Unspool writes only the function.
    pub addresses: Addresses<'a>,
    /// What Unspool adds.
    pub remarks: Remarks,
}

/// What sets a [`Trace`] apart from a plain entry or exit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remarks {
    /// The nanoseconds since the thread's last frame that it spent waiting for the recorder.
    pub stalled: u64,
    /// The program did not report it. Such an entry is of a function that a forked child was born in,
    /// and no call. Such an exit follows from a jump, an exception, or the end of the thread.
    pub is_implied: bool,
}

impl Remarks {
    #[inline(always)]
    pub(crate) fn to_bits(self) -> u64 {
        self.stalled << 1 | u64::from(self.is_implied)
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self {
            stalled: bits >> 1,
            is_implied: bits & 1 != 0,
        }
    }
}

/// A message on a bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DbusMessage<'a> {
    /// Two bits: 1 for the system bus, 2 for the session bus.
    pub bus_type: u8,
    /// Fourteen bits. The lowest says that the message was too large to keep.
    pub flags: u16,
    /// The message as it was sent.
    pub message: &'a [u8],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_names_are_anonymous() {
        let anonymous = "|//anon|[heap]|[stack:7]|[anon:jit]|[anon_shmem:a]|[vsyscall]|[uprobes]|\
                         /dev/zero (deleted)|/anon_hugepage (deleted)|/SYSV0000beef (deleted)";
        for path in anonymous.split('|') {
            assert!(Map::is_anonymous(path.as_bytes()), "{path}");
        }
        let files = "[vdso]|/SYSVendor/app|/dev/zeroconf|/anon_hugepages/a|/memfd:x (deleted)";
        for path in files.split('|') {
            assert!(!Map::is_anonymous(path.as_bytes()), "{path}");
        }
    }
}
