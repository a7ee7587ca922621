//! Reads and writes Sysprof captures (`.syscap`, version 1).
//!
//! - [`Writer`] writes frames to any [`std::io::Write`].
//! - [`Capture`] reads a finished or cut-off file, and borrows every frame from it.
//!   It may be compressed with zstd or gzip; [`unpack()`] copies it out without holding it in memory.
//! - [`StreamReader`] reads frames as they arrive on a socket or pipe.
//! - [`BundledFiles`] puts together the files that a capture carries, and [`bundle`] has the
//!   formats of those that hold function names.
//!
//! The readers take either byte order and never panic. Text is bytes: it need not be UTF-8.
//!
//! ```
//! use unspool_capture::{Body, Capture, StackEnd, Stamp, Writer};
//!
//! let mut writer = Writer::new(Vec::new(), 0)?;
//! let stamp = Stamp { time: 10, cpu: 0, pid: 42 };
//! writer.measured_sample(stamp, 42, StackEnd::Whole, &[0x1234, 0x5678], Default::default())?;
//!
//! let capture = Capture::from_bytes(writer.into_inner())?;
//! for frame in capture.frames() {
//!     if let Body::Sample(sample) = frame.body {
//!         assert_eq!(sample.addresses.iter().collect::<Vec<_>>(), [0x1234, 0x5678]);
//!     }
//! }
//! # Ok::<(), unspool_capture::Error>(())
//! ```

pub mod bundle;
mod bytes;
pub mod census;
mod code;
mod command_end;
mod compress;
mod convert;
mod decode;
mod description;
mod error;
mod event;
mod files;
mod frame;
mod guest;
mod header;
mod lists;
mod loss;
mod named;
mod pack;
mod pairs;
pub mod places;
mod reader;
pub mod revision1;
mod settings;
mod shortfall;
mod span;
mod stack_end;
mod storage;
mod stream;
mod totals;
mod unpack;
mod writer;

pub use bytes::ByteOrder;
pub use code::{Code, Role, RuntimeFunction};
pub use command_end::{CommandEnd, Fate};
pub use compress::{Codec, Compressor};
pub use description::{Description, Import, Stacks, Target, Waits};
pub use error::Error;
pub use event::{Awaited, Measure, SampleEvent, State, Unit, Waker};
pub use files::{BundledFile, BundledFiles, MAX_BUNDLED_FILE};
pub use frame::*;
pub use header::{HEADER_LEN, Header, set_end_time};
pub use lists::{Addresses, Counter, CounterValue, CounterValues, Counters, JitNames};
pub use loss::Loss;
#[doc(hidden)]
pub use pack::Packer;
pub use reader::{Capture, Ending, Frames};
#[doc(hidden)]
pub use settings::Slot;
pub use settings::{PAUSE, RESUME, Settings, Subject};
pub use shortfall::{Lack, Shortfall};
pub use span::{Span, SpanKind, SpanName, Timing};
pub use stack_end::{StackEnd, StackEnds};
#[doc(hidden)]
pub use storage::Storage;
pub use stream::StreamReader;
pub use totals::{Fault, Totals};
pub use unpack::{Flaw, unpack};
pub use writer::{MAX_ADDRESSES, MAX_TEXT, Writer};

/// Among a sample's addresses: kernel frames follow.
pub const KERNEL_MARKER: u64 = -128_i64 as u64;
/// Among a sample's addresses: user frames follow.
pub const USER_MARKER: u64 = -512_i64 as u64;

/// Whether an address is one of perf's context markers rather than a frame.
pub const fn is_marker(address: u64) -> bool {
    address >= -4095_i64 as u64
}

/// The ids of the METADATA frames that Unspool writes.
pub mod metadata_id {
    /// Opens a recording: see [`Description`](crate::Description).
    pub const RECORDING: &str = "unspool.recording";
    /// Closes a recording: see [`Totals`](crate::Totals).
    pub const TOTALS: &str = "unspool.totals";
    /// The pid that the stamp's process has in its own PID namespace, in decimal.
    pub const NSPID: &str = "unspool.nspid";
    /// The user id with which the stamp's process and its later children make files, in decimal.
    pub const UID: &str = "unspool.uid";
    /// Marks the stamp's process as the command that the recorder ran.
    pub const COMMAND: &str = "unspool.command";
    /// How that command ended: see [`CommandEnd`](crate::CommandEnd).
    pub const COMMAND_END: &str = "unspool.command_end";
    /// In a recording of memory: the stamp's process has executed a program, which ends its blocks.
    pub const EXEC: &str = "unspool.exec";
    /// The path of the cgroup that the thread whose id is the stamp's pid is in.
    pub const CGROUP: &str = "unspool.cgroup";
    /// In a recording of waits: the pid and the id of the thread that made the one whose id is the stamp's pid.
    pub const CREATOR: &str = "unspool.creator";
    /// What some spans are of: see [`SpanName`](crate::SpanName).
    pub const SPAN: &str = "unspool.span";
    /// The name of the thread whose id is the stamp's pid.
    pub const THREAD: &str = "unspool.thread";
}

/// The counters that Unspool writes for each process. All are in bytes.
pub mod usage {
    /// Their category.
    pub const CATEGORY: &str = "Process";
    /// What it has in memory, and all that it and its reaped children have read and written.
    /// A recording of memory also has the part of the first that is of files, or shared.
    pub const NAMES: [&str; 4] = [RESIDENT, "Read", "Written", IN_FILES];
    /// The first.
    pub const RESIDENT: &str = "Resident";
    /// The last.
    pub const IN_FILES: &str = "Resident in files";
}
