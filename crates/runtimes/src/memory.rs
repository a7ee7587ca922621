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

/// The items of a linked list, up to `most` of them.
pub fn linked(
    head: Option<u64>,
    most: usize,
    next: impl Fn(u64) -> Option<u64>,
) -> impl Iterator<Item = u64> {
    let all = std::iter::successors(head, move |&it| next(it));
    all.take_while(|&it| it != 0).take(most)
}
