//! The heaps of glibc's allocator.

use std::io;
use std::os::unix::fs::FileExt;

use unspool_runtimes::chunks::{Tally, count};

/// A thread's heap may start here too.
const START: u64 = 64 << 20;

/// These bytes from `START` on.
struct Heap<'a>(&'a [u8]);

impl FileExt for Heap<'_> {
    fn read_at(&self, bytes: &mut [u8], address: u64) -> io::Result<usize> {
        let rest = self.0.get(address.wrapping_sub(START) as usize..);
        io::Read::read(&mut rest.unwrap_or_default(), bytes)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        unreachable!("a census only reads")
    }
}

/// As the heap at the break, and as a thread's.
fn tallies(input: &[u8]) -> [Option<Tally>; 2] {
    let range = Some(START..START + input.len() as u64);
    [(range.clone(), None), (None, range)].map(|it| count(&Heap(input), it.0, it.1.into_iter()))
}

pub fn chunks(input: &[u8]) {
    for tally in tallies(input).into_iter().flatten() {
        assert!(tally.classes.iter().sum::<u64>() <= tally.all && tally.all <= input.len() as u64);
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    // A thread's header, a chunk in use, a free one, another in use, and the top.
    let mut words = [0; 512];
    words[..4].copy_from_slice(&[START + 48, 0, 4096, 4096]);
    for (at, before, size) in [
        (48, 0, 608 | 1),
        (656, 0, 64 | 1),
        (720, 64, 32),
        (752, 0, 3344 | 1),
    ] {
        words[at / 8..][..2].copy_from_slice(&[before, size]);
    }
    let mut seed = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
    assert_eq!(tallies(&seed).map(|it| Some(it?.all)), [Some(640); 2]);
    let good = seed.clone();
    seed[753 + 8] ^= 1;
    assert_eq!(tallies(&seed), [None, None]);
    vec![good]
}
