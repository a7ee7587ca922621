//! Compressing a capture while it is written.

use std::io::{self, Write};
use std::path::Path;

use flate2::write::GzEncoder;
use flate2::{Compression, Crc};

use crate::HEADER_LEN;

/// Either codec then keeps up with a recording. Higher levels gain a tenth for several times the CPU.
const LEVEL: u8 = 3;
/// A member ends with its checksum after this many bytes, so damage spares those before it.
const MEMBER_LEN: usize = 8 << 20;

/// A way to compress a capture. *Member* here is gzip's word for what zstd calls a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Zstandard.
    Zstd,
    /// gzip.
    Gzip,
}

impl Codec {
    /// The one that a name asks for, by ending in `.zst` or `.gz`.
    pub fn for_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "zst" | "zstd" => Some(Self::Zstd),
            "gz" => Some(Self::Gzip),
            _ => None,
        }
    }

    /// The one whose member starts with these bytes. zstd's may be one that is to be skipped.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            _ => None,
        }
    }

    /// What comes before the header in its [member](Self::header_member): the codec's own header,
    /// and that of a last block of 256 bytes that are not compressed.
    #[doc(hidden)]
    pub fn lead_in(self) -> &'static [u8] {
        match self {
            Self::Zstd => b"\x28\xb5\x2f\xfd\0\0\x01\x08\0",
            Self::Gzip => b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x01\0\x01\xff\xfe",
        }
    }

    /// A capture's header as a member of a fixed size. So its end time can be filled in later, and
    /// can be seen without decompressing anything.
    #[doc(hidden)]
    pub fn header_member(self, header: &[u8; HEADER_LEN]) -> Vec<u8> {
        let (mut member, mut check) = ([self.lead_in(), header].concat(), Crc::new());
        if self == Self::Gzip {
            check.update(header);
            member.extend([check.sum(), check.amount()].map(u32::to_le_bytes).concat());
        }
        member
    }
}

enum MemberEncoder {
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(Box<GzEncoder<Vec<u8>>>),
}

/// Compresses a stream piece by piece, such that it can be read up to the end of any piece.
#[doc(hidden)]
pub struct Compressor {
    /// Its codec.
    pub codec: Codec,
    level: u8,
    /// The member under way, and how much it has taken.
    member: Option<(MemberEncoder, usize)>,
}

impl Compressor {
    /// One that has taken nothing.
    pub fn new(codec: Codec) -> Self {
        let (level, member) = (LEVEL, None);
        Self {
            codec,
            level,
            member,
        }
    }

    /// With another of its codec's levels.
    pub fn at_level(self, level: u8) -> Self {
        Self { level, ..self }
    }

    /// A known `len` spares zstd the memory for a whole window.
    fn begin(&self, len: Option<u64>) -> io::Result<MemberEncoder> {
        if self.codec == Codec::Gzip {
            let level = Compression::new(self.level.into());
            return Ok(MemberEncoder::Gzip(
                GzEncoder::new(Vec::new(), level).into(),
            ));
        }
        let mut encoder = zstd::Encoder::new(Vec::new(), self.level.into())?;
        encoder.include_checksum(true)?;
        encoder.set_pledged_src_size(len)?;
        Ok(MemberEncoder::Zstd(encoder))
    }

    /// The bytes that stand for the next piece.
    pub fn pack(&mut self, piece: &[u8], is_last: bool) -> io::Result<Vec<u8>> {
        let (mut encoder, taken) = match self.member.take() {
            Some(member) => member,
            None if piece.is_empty() => return Ok(Vec::new()),
            None => (self.begin(is_last.then_some(piece.len() as u64))?, 0),
        };
        let taken = taken + piece.len();
        if is_last || taken >= MEMBER_LEN {
            return match encoder {
                MemberEncoder::Zstd(mut it) => it.write_all(piece).and_then(|()| it.finish()),
                MemberEncoder::Gzip(mut it) => it.write_all(piece).and_then(|()| it.finish()),
            };
        }
        let flush = |to: &mut dyn Write| to.write_all(piece).and_then(|()| to.flush());
        let packed = std::mem::take(match &mut encoder {
            MemberEncoder::Zstd(it) => flush(it).map(|()| it.get_mut())?,
            MemberEncoder::Gzip(it) => flush(it).map(|()| it.get_mut())?,
        });
        self.member = Some((encoder, taken));
        Ok(packed)
    }
}

impl std::fmt::Debug for Compressor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.codec.fmt(f)
    }
}
