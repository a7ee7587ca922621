use std::io;

/// Why a capture, or a file bundled in one, cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused a read or a write.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// There is no data at all.
    #[error("it is empty, so not a capture")]
    Empty,
    /// The magic number is wrong.
    #[error("it is not a capture (.syscap) from Unspool or Sysprof")]
    NotACapture,
    /// The data ends inside the header.
    #[error("the capture is cut off inside its header")]
    ShortHeader,
    /// The header names a version other than 1.
    #[error("the capture has format version {0}, and only version 1 is known")]
    Version(u8),
    /// A stream's frame has an impossible length, so nothing after it can be found.
    #[error("the capture is damaged at byte {0}")]
    Damaged(u64),
    /// The data is larger than this many bytes, the limit for what is held in memory.
    #[error("it is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    /// A bundled table of names is not well formed.
    #[error("the table of names is damaged")]
    BadNames,
}
