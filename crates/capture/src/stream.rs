//! Reading frames as they arrive.

use std::io::{self, Read};

use crate::decode::{Decoder, NoFrame, first_frame};
use crate::frame::{PLAIN_CALL_LEN, kind};
use crate::pack::StackCopies;
use crate::{Error, Frame, HEADER_LEN, Header};

/// The least room that a read is offered: more than any frame, or any packet of a pipe.
const READ_SIZE: usize = 256 << 10;

/// Splits a stream into frames. It does no waiting of its own, so it suits any event loop.
///
/// ```no_run
/// # let mut socket = std::io::stdin();
/// let mut reader = unspool_capture::StreamReader::new();
/// while reader.read_from(&mut socket)? > 0 {
///     while let Some(frame) = reader.next_frame()? {
///         println!("{:?}", frame.stamp);
///     }
/// }
/// # Ok::<(), unspool_capture::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct StreamReader {
    buffer: Vec<u8>,
    /// `buffer[start..end]` has arrived but has not been handed out.
    start: usize,
    end: usize,
    position: u64,
    decoder: Decoder,
    stacks: StackCopies,
    header: Option<(Header, Vec<u8>)>,
}

impl StreamReader {
    /// A reader at the start of a stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `read` once, and returns its result: 0 is the end of the stream. Take all frames
    /// before the next call, and the buffer stays small.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<usize> {
        let len = source.read(self.room(READ_SIZE))?;
        self.end += len;
        Ok(len)
    }

    /// Adds bytes that the caller has read.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.end += bytes.len();
    }

    fn room(&mut self, len: usize) -> &mut [u8] {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        if self.buffer.len() < self.end + len {
            self.buffer.resize(self.end + len, 0);
        }
        &mut self.buffer[self.end..self.end + len]
    }

    /// The header with its raw bytes, or `None` until it has arrived.
    pub fn header(&mut self) -> Result<Option<(&Header, &[u8])>, Error> {
        if self.header.is_none() {
            let arrived = &self.buffer[..self.end];
            match Header::parse(arrived) {
                Ok(header) => self.header = Some((header, arrived[..HEADER_LEN].to_vec())),
                Err(Error::Empty | Error::ShortHeader) => return Ok(None),
                Err(error) => return Err(error),
            }
            self.start = HEADER_LEN;
            self.position = HEADER_LEN as u64;
        }
        Ok(self.header.as_ref().map(|(header, raw)| (header, &raw[..])))
    }

    /// The next frame, or `None` until all of it has arrived.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Error> {
        let Some(order) = self.header()?.map(|(header, _)| header.byte_order) else {
            return Ok(None);
        };
        let arrived = &self.buffer[self.start..self.end];
        match first_frame(arrived, order) {
            Ok(raw) => {
                if raw.u8(16) == Some(kind::STACK) {
                    self.stacks.add(raw);
                }
                let frame = self.decoder.frame(raw, |number| self.stacks.get(number));
                self.start += frame.raw.len();
                self.position += frame.raw.len() as u64;
                Ok(Some(frame))
            }
            Err(NoFrame::Incomplete) => Ok(None),
            Err(NoFrame::BadLength) => Err(Error::Damaged(self.position)),
        }
    }

    /// The packs and plain TRACE frames that come next, with how many calls they have, at a tenth of the
    /// cost of decoding them. A trace has tens of millions a second.
    #[doc(hidden)]
    pub fn take_calls(&mut self) -> (&[u8], u64) {
        let Some(order) = self.header.as_ref().map(|it| it.0.byte_order) else {
            return (&[], 0);
        };
        let bytes = &self.buffer[self.start..self.end];
        let (mut len, mut entries) = (0, 0);
        while let Ok(it) = first_frame(&bytes[len..], order) {
            entries += match (it.u8(16), it.bytes.len(), it.u16(24)) {
                (Some(kind::TRACE), PLAIN_CALL_LEN, Some(1)) => {
                    u64::from(it.flag(26) == Some(true))
                }
                (Some(kind::PACK), ..) => it.u16(28).unwrap_or(0).into(),
                _ => break,
            };
            len += it.bytes.len();
        }
        (self.start, self.position) = (self.start + len, self.position + len as u64);
        (&bytes[..len], entries)
    }

    /// How many bytes are waiting. Any that are left after the last frame of a stream that has
    /// ended mean that it was cut off.
    pub fn pending(&self) -> usize {
        self.end - self.start
    }
}
