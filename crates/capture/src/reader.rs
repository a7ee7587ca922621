//! Reading a whole capture.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use crate::decode::{Decoder, NoFrame, first_frame};
use crate::frame::kind;
use crate::pack::StackFrames;
use crate::storage::{LazyFile, Storage, WINDOW_STEP};
use crate::{Body, BundledFiles, Codec, Error, Flaw, Frame, HEADER_LEN, Header, unpack};

/// The most bytes that are read from something other than a file, such as a pipe.
const MAX_STREAMED_CAPTURE: u64 = 8 << 30;

/// A capture to read.
pub struct Capture {
    header: Header,
    pub(crate) storage: Box<dyn Storage>,
    flaw: Option<Flaw>,
}

impl Capture {
    /// Opens the file or pipe at `path`.
    ///
    /// A file is read as its frames are walked, and what has been read stays in memory. One that
    /// shrinks meanwhile ends early. [`StreamReader`](crate::StreamReader) keeps nothing.
    /// One that is compressed is read as by [`Capture::from_reader`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_file(&File::open(path)?)
    }

    /// As [`Capture::open`], for a file that is open already.
    pub fn from_file(file: &File) -> Result<Self, Error> {
        let status = file.metadata()?;
        if !status.is_file() || status.len() == 0 {
            return Self::from_reader(file);
        }
        let lazy = LazyFile::new(file.try_clone()?, status.len())?;
        let start = lazy.read(0, HEADER_LEN);
        if Codec::of(&start).is_some() {
            return Self::from_reader({ file }.rewind().map(|()| file)?);
        }
        Ok(Self {
            header: Header::parse(&start)?,
            storage: Box::new(lazy),
            flaw: None,
        })
    }

    /// Reads to the end of `reader`, and [unpacks](unpack()) up to 8 GiB into memory.
    pub fn from_reader(reader: impl Read) -> Result<Self, Error> {
        Self::from_limited(reader, MAX_STREAMED_CAPTURE)
    }

    #[doc(hidden)]
    pub fn from_limited(reader: impl Read, limit: u64) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let flaw = unpack(reader, &mut bytes, limit)?;
        if let Some(Flaw::DamagedAfter(len)) = flaw {
            bytes.truncate(len as usize);
        }
        Ok(Self::from_storage(bytes)?.with_flaw(flaw))
    }

    /// Has its [`Ending`] tell of the compressed data that it came from.
    #[doc(hidden)]
    pub fn with_flaw(self, flaw: Option<Flaw>) -> Self {
        Self { flaw, ..self }
    }

    /// Takes a capture that is in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        match Codec::of(&bytes) {
            Some(_) => Self::from_reader(&bytes[..]),
            None => Self::from_storage(bytes),
        }
    }

    #[doc(hidden)]
    pub fn from_storage(storage: impl Storage + 'static) -> Result<Self, Error> {
        Ok(Self {
            header: Header::parse(storage.window(0))?,
            storage: Box::new(storage),
            flaw: None,
        })
    }

    /// The header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The frames, in the order of the file, which need not be that of time.
    pub fn frames(&self) -> Frames<'_> {
        Frames {
            capture: self,
            at: HEADER_LEN,
            rest: &[],
            next_window: 0,
            decoder: Decoder::default(),
            stacks: StackFrames::default(),
            ending: None,
        }
    }

    /// The files bundled in the capture. This walks all frames.
    pub fn files(&self) -> BundledFiles<'_> {
        let mut files = BundledFiles::default();
        for frame in self.frames() {
            if let Body::FileChunk(chunk) = frame.body {
                files.add(&chunk);
            }
        }
        files
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.header.fmt(f)
    }
}

/// How a capture's frames ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// At the end of a frame.
    #[default]
    Complete,
    /// Inside the frame that starts at this offset.
    CutOff(u64),
    /// At a frame with an impossible length, or where compressed data is damaged, at this offset.
    Damaged(u64),
    /// Somewhere in compressed data that is damaged. Any of the frames may be wrong.
    Unverified,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, at) = match self {
            Self::Complete => return f.write_str("the capture is complete"),
            Self::Unverified => {
                return f.write_str(
                    "the capture is damaged: its compressed data fails its checks, so some of what was read may be wrong",
                );
            }
            Self::CutOff(at) => ("cut off", at),
            Self::Damaged(at) => ("damaged", at),
        };
        write!(
            f,
            "the capture is {what}: it was read up to its last whole frame, at byte {at}"
        )
    }
}

/// The frames of a [`Capture`].
#[derive(Clone)]
pub struct Frames<'a> {
    capture: &'a Capture,
    pub(crate) at: usize,
    /// The present window, from `at` on.
    rest: &'a [u8],
    next_window: usize,
    decoder: Decoder,
    stacks: StackFrames<'a>,
    ending: Option<Ending>,
}

impl Frames<'_> {
    /// How the frames end. This skips those that have not been read yet.
    pub fn ending(&mut self) -> Ending {
        self.for_each(drop);
        match (self.capture.flaw, self.ending) {
            (Some(Flaw::Unverified), _) => Ending::Unverified,
            (Some(Flaw::DamagedAfter(_)), _) => Ending::Damaged(self.at as u64),
            (_, Some(ending)) => ending,
            (Some(Flaw::CutOff), None) => Ending::CutOff(self.at as u64),
            (None, None) => Ending::Complete,
        }
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Frame<'a>> {
        let Capture {
            header, storage, ..
        } = self.capture;
        if self.at >= self.next_window {
            let window = storage.window(self.next_window);
            self.rest = window.get(self.at - self.next_window..).unwrap_or_default();
            self.next_window += WINDOW_STEP;
        }
        self.ending = match first_frame(self.rest, header.byte_order) {
            Ok(raw) => {
                if raw.u8(16) == Some(kind::STACK) {
                    self.stacks.add(raw);
                }
                let frame = self.decoder.frame(raw, |number| self.stacks.get(number));
                self.at += frame.raw.len();
                self.rest = &self.rest[frame.raw.len()..];
                return Some(frame);
            }
            Err(_) if self.at >= storage.size() => None,
            Err(NoFrame::BadLength) if !storage.has_shrunk() => {
                Some(Ending::Damaged(self.at as u64))
            }
            Err(_) => Some(Ending::CutOff(self.at as u64)),
        };
        None
    }
}
