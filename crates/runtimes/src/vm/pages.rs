//! A process's memory, each page as it was at its first use.

use std::cell::RefCell;
use std::io;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use crate::memory::Memory;

const PAGE: u64 = 4096;

/// The frames that share a page are seen at one moment, and by one system call.
pub struct Pages<'a> {
    memory: &'a dyn FileExt,
    known: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl<'a> Pages<'a> {
    pub fn of(memory: &'a dyn FileExt) -> Self {
        Self {
            memory,
            known: RefCell::default(),
        }
    }
}

impl FileExt for Pages<'_> {
    fn read_at(&self, bytes: &mut [u8], address: u64) -> io::Result<usize> {
        let mut known = self.known.borrow_mut();
        let page = (known.entry(address & !(PAGE - 1)))
            .or_insert_with_key(|&start| self.memory.some_bytes(start, PAGE as usize));
        let mut rest = page.get((address % PAGE) as usize..).unwrap_or_default();
        io::Read::read(&mut rest, bytes)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
