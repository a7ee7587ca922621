//! Copying a capture out of a stream that may be compressed.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use flate2::bufread::GzDecoder;

use crate::{Codec, Error, HEADER_LEN, Header};

/// 128 MiB, which is also the most that `zstd -d` takes unasked.
const MAX_WINDOW_LOG: u32 = 27;
/// The same deepest stack in every sample shrinks about 5,000 times.
const MAX_EXPANSION: u64 = 10_000;
/// Up to this size, a capture may have shrunk by any factor.
const SMALL: u64 = 64 << 20;
const BUFFER_LEN: usize = 128 << 10;

/// What is wrong with compressed data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It ends inside a member.
    CutOff,
    /// It is damaged after this many bytes of the capture, which have passed their checks. Any
    /// further ones may be wrong, and are to be dropped.
    DamagedAfter(u64),
    /// The first member with frames is damaged, so there is no telling which of those are right.
    Unverified,
}

struct Counted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = |len: &usize| self.1.set(self.1.get() + *len as u64);
        self.0.read(buffer).inspect(count)
    }
}

fn decoder<'a>(codec: Option<Codec>, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match codec {
        None => Box::new(input),
        Some(Codec::Gzip) => Box::new(GzDecoder::new(input)),
        Some(Codec::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            Box::new(decoder)
        }
    })
}

/// Writes the plain capture that `input` holds, of up to `limit` bytes, and keeps none of it in memory.
///
/// zstd and gzip are told by content, and may have several members. A capture may expand 10,000
/// times, and zstd's window may have 128 MiB.
pub fn unpack(input: impl Read, mut out: impl Write, limit: u64) -> Result<Option<Flaw>, Error> {
    let (taken, mut buffer, mut header) = (Cell::new(0), vec![0; BUFFER_LEN], Vec::new());
    let mut input = BufReader::with_capacity(BUFFER_LEN, Counted(input, &taken));
    let (mut written, mut verified, mut is_compressed) = (0, 0, false);
    let failure = 'members: loop {
        let mut start = Vec::new();
        input.by_ref().take(4).read_to_end(&mut start)?;
        let codec = Codec::of(&start);
        is_compressed |= codec.is_some();
        match (start.len(), codec) {
            (0, _) => return Header::parse(&header).map(|_| None),
            (1..4, _) if is_compressed => break ErrorKind::UnexpectedEof.into(),
            (_, None) if is_compressed => break io::Error::other("other data follows a member"),
            _ => {}
        }
        let mut member = decoder(codec, start.chain(&mut input))?;
        loop {
            let piece = match member.read(&mut buffer) {
                Ok(0) => break,
                Ok(len) => &buffer[..len],
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) if cause.raw_os_error().is_some() => return Err(cause.into()),
                Err(cause) => break 'members cause,
            };
            if header.len() < HEADER_LEN {
                header.extend_from_slice(piece);
                if header.len() >= HEADER_LEN {
                    Header::parse(&header)?;
                }
            }
            written += piece.len() as u64;
            if written > limit {
                return Err(Error::TooLarge(limit));
            } else if written > SMALL && written / MAX_EXPANSION > taken.get() {
                return Err(Error::Expansion(MAX_EXPANSION));
            }
            out.write_all(piece).map_err(Error::Unwritten)?;
        }
        verified = written;
    };
    // zstd's error has no code, only these words.
    if failure.to_string().contains("too much memory") {
        Err(Error::Window(1 << MAX_WINDOW_LOG))
    } else if failure.kind() == ErrorKind::UnexpectedEof {
        let cut = (header.len() >= HEADER_LEN).then_some(Some(Flaw::CutOff));
        cut.ok_or(Error::ShortHeader)
    } else if header.len() < HEADER_LEN {
        Err(Error::Compressed(failure))
    } else if verified > HEADER_LEN as u64 {
        Ok(Some(Flaw::DamagedAfter(verified)))
    } else {
        Ok(Some(Flaw::Unverified))
    }
}
