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
    /// The data is larger than this many bytes, the limit for what is copied.
    #[error("it is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    /// Compressed data is damaged before the header's end.
    #[error("its compressed data is damaged: {0}")]
    Compressed(io::Error),
    /// zstd's window is larger than this many bytes.
    #[error("its zstd window is over the limit of {} MiB; unpack it with `zstd -d --long=31`", .0 >> 20)]
    Window(u64),
    /// Compressed data expands by more than this factor.
    #[error("it expands over {0} times, which is the limit; if you trust it, unpack it first")]
    Expansion(u64),
    /// What was unpacked could not be written.
    #[error("{0}")]
    Unwritten(io::Error),
    /// A bundled table of names is not well formed.
    #[error("the table of names is damaged")]
    BadNames,
}
