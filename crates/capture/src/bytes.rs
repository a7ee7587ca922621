//! Checked reads of integers and text.

/// The byte order of a capture's integers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteOrder {
    /// Lowest byte first.
    #[default]
    Little,
    /// Highest byte first.
    Big,
}

impl ByteOrder {
    /// This machine's order, in which [`Writer`](crate::Writer) writes.
    pub const NATIVE: Self = [Self::Little, Self::Big][cfg!(target_endian = "big") as usize];
}

/// Bytes with their order. A read past the end gives `None`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fields<'a> {
    pub bytes: &'a [u8],
    pub order: ByteOrder,
}

macro_rules! integers {
    ($($type:ident)*) => {$(
        #[inline]
        pub fn $type(self, at: usize) -> Option<$type> {
            let bytes = *self.bytes.get(at..)?.first_chunk()?;
            Some(match self.order {
                ByteOrder::Little => $type::from_le_bytes(bytes),
                ByteOrder::Big => $type::from_be_bytes(bytes),
            })
        }
    )*};
}

impl<'a> Fields<'a> {
    integers!(u8 u16 i16 u32 i32 u64 i64);

    #[inline]
    pub fn part(self, at: usize, len: usize) -> Option<Self> {
        let bytes = self.bytes.get(at..)?.get(..len)?;
        Some(Self { bytes, ..self })
    }

    pub fn rest(self, at: usize) -> Option<Self> {
        let bytes = self.bytes.get(at..)?;
        Some(Self { bytes, ..self })
    }

    /// The text from `at` to the next NUL or the end.
    pub fn text(self, at: usize) -> Option<&'a [u8]> {
        self.bytes.get(at..).map(until_nul)
    }

    /// The text in a field of `len` bytes.
    pub fn fixed_text(self, at: usize, len: usize) -> Option<&'a [u8]> {
        self.part(at, len)?.text(0)
    }

    /// A one-bit field. Big-endian C compilers put the first bit field in the highest bit.
    #[inline]
    pub fn flag(self, at: usize) -> Option<bool> {
        let is_highest = self.order == ByteOrder::Big && self.u16(at)? >= 0x8000;
        Some(is_highest || self.u16(at)? & 1 != 0)
    }

    /// Consecutive records of `len` bytes.
    pub fn records(self, len: usize) -> impl Iterator<Item = Self> {
        let all = self.bytes.chunks_exact(len);
        all.map(move |bytes| Self { bytes, ..self })
    }
}

pub(crate) fn until_nul(text: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(text).map_or(text, |text| text.to_bytes())
}

/// `text` up to its first NUL, cut to `limit` bytes without splitting a UTF-8 character.
pub(crate) fn cut(text: &[u8], limit: usize) -> &[u8] {
    let text = until_nul(text);
    if text.len() <= limit {
        return text;
    }
    let starts_character = |&at: &usize| text[at] & 0xc0 != 0x80;
    let end = (limit.saturating_sub(3)..=limit).rfind(starts_character);
    &text[..end.unwrap_or(limit)]
}
