//! Reading a whole capture.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use unspool_sys::mapped_file::MappedFile;

use crate::decode::{Decoder, NoFrame};
use crate::{Body, BundledFiles, Error, Frame, HEADER_LEN, Header};

/// The most bytes that are read into memory from something that cannot be mapped, such as a pipe.
const MAX_UNMAPPED_CAPTURE: u64 = 8 << 30;

/// A walk through a mapped file gives its pages back in steps of this size, so that a capture
/// of any size takes little resident memory.
const RELEASE_STEP: usize = 16 << 20;

enum Data {
    Mapped(MappedFile),
    Owned(Vec<u8>),
}

impl Data {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(file) => file,
            Self::Owned(bytes) => bytes,
        }
    }
}

/// A capture to read.
pub struct Capture {
    header: Header,
    data: Data,
}

impl Capture {
    /// Maps the file at `path`, or reads it if it cannot be mapped (a pipe, say).
    ///
    /// Mapping installs a `SIGBUS` handler, once, so that a file which shrinks while it is read
    /// ends early instead of ending the process. Other faults go to the handler that was there.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_file(&File::open(path)?)
    }

    /// As [`Capture::open`], for a file that is open already.
    pub fn from_file(file: &File) -> Result<Self, Error> {
        match MappedFile::new(file) {
            Ok(mapped) if !mapped.is_empty() => Self::new(Data::Mapped(mapped)),
            _ => Self::from_reader(file),
        }
    }

    /// Reads to the end of `reader`, up to 8 GiB.
    pub fn from_reader(reader: impl Read) -> Result<Self, Error> {
        let mut reader = reader.take(HEADER_LEN as u64);
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        Header::parse(&bytes)?;
        reader.set_limit(MAX_UNMAPPED_CAPTURE);
        reader.read_to_end(&mut bytes)?;
        if reader.limit() == 0 {
            return Err(Error::TooLarge(MAX_UNMAPPED_CAPTURE));
        }
        Self::from_bytes(bytes)
    }

    /// Takes a capture that is in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::new(Data::Owned(bytes))
    }

    fn new(data: Data) -> Result<Self, Error> {
        Ok(Self {
            header: Header::parse(data.bytes())?,
            data,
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
            released: 0,
            decoder: Decoder::default(),
            ending: None,
        }
    }

    /// The files bundled in the capture. This walks all frames.
    pub fn files(&self) -> BundledFiles<'_> {
        let mut files = BundledFiles::default();
        for frame in self.frames() {
            if let Body::FileChunk(chunk) = frame.body {
                files.add(frame.stamp, &chunk);
            }
        }
        files
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture")
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}

/// How a capture's frames ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// At the end of a frame.
    Complete,
    /// Inside the frame that starts at this offset.
    CutOff(u64),
    /// At a frame with an impossible length, at this offset.
    Damaged(u64),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, at) = match self {
            Self::Complete => return f.write_str("the capture is complete"),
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
#[derive(Clone, Debug)]
pub struct Frames<'a> {
    capture: &'a Capture,
    at: usize,
    released: usize,
    decoder: Decoder,
    ending: Option<Ending>,
}

impl Frames<'_> {
    /// How the frames end. This skips those that have not been read yet.
    pub fn ending(&mut self) -> Ending {
        self.for_each(drop);
        self.ending.unwrap_or(Ending::Complete)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    #[inline]
    fn next(&mut self) -> Option<Frame<'a>> {
        let data = &self.capture.data;
        let rest = data
            .bytes()
            .get(self.at..)
            .filter(|rest| !rest.is_empty())?;
        let decoded = self.decoder.frame(rest, self.capture.header.byte_order);
        let mut shrank = false;
        if let Data::Mapped(file) = data {
            shrank = file.was_truncated();
            if self.at - self.released >= RELEASE_STEP {
                file.release(self.released..self.at);
                self.released = self.at;
            }
        }
        self.ending = Some(match decoded {
            Ok(frame) => {
                self.at += frame.raw.len();
                return Some(frame);
            }
            Err(NoFrame::BadLength) if !shrank => Ending::Damaged(self.at as u64),
            Err(_) => Ending::CutOff(self.at as u64),
        });
        None
    }
}
