//! HotSpot's compressed numbers.

use crate::catalog::LineMap;

pub struct Varints<'a> {
    bytes: &'a [u8],
    /// From JDK 20 on, no byte of a number is 0.
    excess: u32,
}

impl<'a> Varints<'a> {
    pub fn new(bytes: &'a [u8], major_version: u64) -> Self {
        let excess = (major_version >= 20).into();
        Self { bytes, excess }
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for shift in (0..30).step_by(6) {
            let byte = u32::from(*self.bytes.split_off_first()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excess)? << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<u32> {
        self.unsigned()
            .map(|it| (it >> 1) ^ (it & 1).wrapping_neg())
    }

    /// Reads a method's table of lines.
    pub fn lines(mut self) -> LineMap {
        let (mut offset, mut line) = (0_u32, 0_u32);
        let mut lines = Vec::from_iter(std::iter::from_fn(|| {
            let (further, later) = match *self.bytes.split_off_first()? {
                0 => return None,
                0xff => (self.signed()?, self.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (offset, line) = (offset.wrapping_add(further), line.wrapping_add(later));
            Some((offset, line))
        }));
        lines.sort_by_key(|it| it.0);
        LineMap(lines)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn numbers_and_lines_are_read_in_both_forms() {
        assert_eq!(Varints::new(&[192, 3], 17).unsigned(), Some(384));
        assert_eq!(Varints::new(&[192, 3], 21).unsigned(), Some(319));
        let lines = Varints::new(&[0xff, 0, 40, 0x29, 0xff, 6, 3, 0, 9], 17).lines();
        assert_eq!(lines.0, [(0, 20), (5, 21), (8, 19)]);
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn any_bytes_give_ordered_lines(bytes: Vec<u8>, major in 17..22_u64) {
            let lines = Varints::new(&bytes, major).lines().0;
            prop_assert!(lines.is_sorted_by_key(|it| it.0) && lines.len() <= bytes.len());
        }
    }
}
