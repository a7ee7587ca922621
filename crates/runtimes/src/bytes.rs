//! Little-endian numbers among bytes that have been read.

/// A number of `size` bytes.
pub fn number(bytes: &[u8], offset: u64, size: usize) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(offset).ok()?..)?.get(..size)?;
    Some(bytes.iter().rfold(0, |sum, &it| sum << 8 | u64::from(it)))
}

/// The `index`th number of eight bytes.
pub fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

/// The first words.
pub fn first_words<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    Some(bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
}

/// Takes a number whose bytes have seven bits each, the lowest first.
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 127) << shift;
        if byte < 128 {
            return Some(number);
        }
    }
    None
}
