//! Reading a process's memory, which only an inspector can.

use std::os::unix::fs::FileExt;

const MAX_C_NAME: usize = 64;

/// Every read may fail, and what it gives may be changing.
pub trait Memory: Copy {
    /// The process's `/proc/PID/mem`.
    fn file(&self) -> &dyn FileExt;

    fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file().read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// As many bytes as can be read, up to `length`.
    fn some_bytes(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let length = self.file().read_at(&mut bytes, address);
        bytes.truncate(length.unwrap_or(0));
        bytes
    }

    /// A number of `size` bytes that is so far from an address.
    fn number(self, address: u64, offset: u64, size: usize) -> Option<u64> {
        let (mut bytes, address) = ([0; 8], address.checked_add(offset)?);
        (self.file().read_exact_at(&mut bytes[..size], address)).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    fn word(self, address: u64, offset: u64) -> Option<u64> {
        self.number(address, offset, 8)
    }

    /// The first words at an address.
    fn words<const N: usize>(self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        (self.file().read_exact_at(words.as_flattened_mut(), address)).ok()?;
        Some(words.map(u64::from_le_bytes))
    }

    /// The start of a C string.
    fn name(self, address: u64) -> Option<String> {
        let bytes = self.some_bytes(address, MAX_C_NAME);
        let text = bytes.split(|&byte| byte == 0).next();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(text.unwrap_or_default()).into())
    }
}

impl Memory for &dyn FileExt {
    fn file(&self) -> &dyn FileExt {
        *self
    }
}

/// The items of a linked list, up to `most` of them. One that is read as it changes may lead in a
/// circle, which ends it within three turns.
pub fn linked(
    head: Option<u64>,
    most: usize,
    next: impl Fn(u64) -> Option<u64>,
) -> impl Iterator<Item = u64> {
    let (all, mut circle) = (
        std::iter::successors(head, move |&it| next(it)),
        Circle::default(),
    );
    all.take_while(move |&it| it != 0 && !circle.closes_at(it))
        .take(most)
}

/// Brent's way to find a circle in a sequence of addresses.
#[derive(Default)]
pub struct Circle {
    mark: u64,
    steps: u64,
}

impl Circle {
    pub fn closes_at(&mut self, address: u64) -> bool {
        let is_marked = address == self.mark;
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.mark = address;
        }
        is_marked
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_is_whole_and_a_circle_ends_soon() {
        let of = |after_last| {
            let next = move |it| Some(if it == 20 { after_last } else { it + 1 });
            Vec::from_iter(super::linked(Some(1), 10_000, next))
        };
        assert_eq!(of(0), Vec::from_iter(1..=20));
        for back in 1..=20 {
            assert!(of(back).starts_with(&of(0)) && of(back).len() <= 60);
        }
    }
}
