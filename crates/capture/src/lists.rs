//! The lists inside frames, which are decoded as they are walked.

use crate::bytes::{ByteOrder, Fields};

pub(crate) const COUNTER_LEN: usize = 128;
pub(crate) const VALUE_GROUP_LEN: usize = 96;
pub(crate) const VALUES_IN_GROUP: usize = 8;

/// The addresses of a call stack, innermost first.
#[derive(Clone, Copy, Debug)]
pub struct Addresses<'a> {
    words: Fields<'a>,
    /// The address of a call in a pack, whose one word is then 0.
    base: u64,
}

impl<'a> Addresses<'a> {
    #[inline(always)]
    pub(crate) fn of(words: Fields<'a>) -> Self {
        Self { words, base: 0 }
    }

    #[inline(always)]
    pub(crate) fn lone(address: u64) -> Self {
        let (bytes, order) = (&[0; 8], ByteOrder::NATIVE);
        Self {
            words: Fields { bytes, order },
            base: address,
        }
    }

    /// How many there are, context markers included.
    pub fn len(&self) -> usize {
        self.words.bytes.len() / 8
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.words.bytes.is_empty()
    }

    /// Each address, context markers included.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + use<'a> {
        let (order, base) = (self.words.order, self.base);
        let words = self.words.bytes.as_chunks().0.iter();
        words.map(move |&bytes| match order {
            ByteOrder::Little => base | u64::from_le_bytes(bytes),
            ByteOrder::Big => base | u64::from_be_bytes(bytes),
        })
    }
}

/// Names for made-up addresses, which samples use for frames of interpreted code.
#[derive(Clone, Copy, Debug)]
pub struct JitNames<'a> {
    pub(crate) count: u32,
    pub(crate) pairs: Fields<'a>,
}

impl<'a> JitNames<'a> {
    /// The made-up addresses are this plus a serial number.
    pub const FIRST_ADDRESS: u64 = 0xE000_0000_0000_0000;

    /// Each address with its name.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &'a [u8])> + use<'a> {
        let mut pairs = self.pairs;
        (0..self.count).map_while(move |_| {
            let pair = (pairs.u64(0)?, pairs.text(8)?);
            pairs = pairs.rest(8 + pair.1.len() + 1)?;
            Some(pair)
        })
    }
}

/// The value of a counter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CounterValue {
    /// Of an integer counter.
    Integer(i64),
    /// Of a floating-point counter.
    Double(f64),
}

impl CounterValue {
    /// Reads `bits` as a value of the same type as this one.
    pub fn with_bits(self, bits: u64) -> Self {
        match self {
            Self::Integer(_) => Self::Integer(bits as i64),
            Self::Double(_) => Self::Double(f64::from_bits(bits)),
        }
    }

    pub(crate) fn to_bits(self) -> u64 {
        match self {
            Self::Integer(value) => value as u64,
            Self::Double(value) => value.to_bits(),
        }
    }
}

/// A counter's definition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counter<'a> {
    /// Up to 31 bytes.
    pub category: &'a [u8],
    /// Up to 31 bytes.
    pub name: &'a [u8],
    /// Up to 51 bytes.
    pub description: &'a [u8],
    /// 24 bits, and not 0.
    pub id: u32,
    /// The first value, which also sets the type.
    pub value: CounterValue,
}

/// Definitions of counters.
#[derive(Clone, Copy, Debug)]
pub struct Counters<'a>(pub(crate) Fields<'a>);

impl<'a> Counters<'a> {
    /// Each definition.
    pub fn iter(&self) -> impl Iterator<Item = Counter<'a>> + use<'a> {
        self.0.records(COUNTER_LEN).filter_map(|entry| {
            // C bit fields: the id takes the first three bytes in either byte order.
            let id = match entry.order {
                ByteOrder::Little => entry.u32(116)? & 0xff_ffff,
                ByteOrder::Big => entry.u32(116)? >> 8,
            };
            let kind = match entry.u8(119)? {
                0 => CounterValue::Integer(0),
                _ => CounterValue::Double(0.0),
            };
            Some(Counter {
                category: entry.fixed_text(0, 32)?,
                name: entry.fixed_text(32, 32)?,
                description: entry.fixed_text(64, 52)?,
                id,
                value: kind.with_bits(entry.u64(120)?),
            })
        })
    }
}

/// New values of counters.
#[derive(Clone, Copy, Debug)]
pub struct CounterValues<'a>(pub(crate) Fields<'a>);

impl<'a> CounterValues<'a> {
    /// Each counter's id with the bits of its value. Only the definition knows the type: see
    /// [`CounterValue::with_bits`].
    pub fn iter(&self) -> impl Iterator<Item = (u32, u64)> + use<'a> {
        self.0.records(VALUE_GROUP_LEN).flat_map(|group| {
            (0..VALUES_IN_GROUP)
                .filter_map(move |slot| Some((group.u32(4 * slot)?, group.u64(32 + 8 * slot)?)))
                .filter(|&(id, _)| id != 0)
        })
    }
}
