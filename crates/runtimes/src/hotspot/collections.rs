//! Since when nothing can have taken the place of a method or of its code.
//!
//! What was on a stack at a sample is freed only after a later collection of the whole heap, or a later
//! marking of it, has found it unused. So if none has begun since the sample, what is at an address
//! now was there then.

use unspool_sys::runtime::now;

use super::structs::Vm;
use crate::bytes::number;
use crate::memory::Memory;

/// The JVM's counters take 64 KiB unless it is told otherwise.
const MAX_COUNTERS: u64 = 1 << 20;
/// When the last pause of each kind began. Collector 0 is that of the young generation.
const PAUSES: [&[u8]; 2] = [
    b"sun.gc.collector.1.lastEntryTime",
    b"sun.gc.collector.2.lastEntryTime",
];
/// Their clock, which the JVM copies there every 50 ms.
const CLOCK: &[u8] = b"sun.os.hrt.ticks";

/// The name and the value's offset of each counter in the file that `jstat` reads.
fn counters(bytes: &[u8]) -> impl Iterator<Item = (&[u8], u64)> {
    const FIRST_ENTRY: u64 = 24;
    let (length, name, data) = (0, 4, 16);
    let int = |at| number(bytes, at, 4);
    let next = move |&at: &u64| Some(at + int(at + length).filter(|&it| it != 0)?);
    std::iter::successors(int(FIRST_ENTRY), next).map_while(move |at| {
        let text = bytes.get((at + int(at + name)?) as usize..)?;
        Some((text.split(|&it| it == 0).next()?, at + int(at + data)?))
    })
}

#[derive(Default)]
pub struct Collections {
    /// The addresses of the clock and of the pauses, once they have been found.
    counters: Option<(u64, Vec<u64>)>,
    /// What changes with each.
    mark: u64,
    pub quiet_since: u64,
    /// Whether a marking of the whole heap shows in no counter.
    lacks_counters: bool,
}

impl Collections {
    pub fn new(lacks_counters: bool) -> Self {
        Self {
            lacks_counters,
            ..Self::default()
        }
    }

    fn find_counters(vm: Vm<'_>) -> Option<(u64, Vec<u64>)> {
        let (is_ready, used) = (7, 8);
        let start = vm.word(vm.counters, 0).filter(|&it| it < 1 << 48)?;
        vm.number(start, is_ready, 1).filter(|&it| it != 0)?;
        let length = vm.number(start, used, 4)?.min(MAX_COUNTERS);
        let bytes = vm.bytes(start, length as usize)?;
        let find = |name: &[u8]| Some(start + counters(&bytes).find(|it| it.0 == name)?.1);
        let pauses = Vec::from_iter(PAUSES.into_iter().filter_map(find));
        // The JVM adds it some time after it has called the counters ready.
        Some((find(CLOCK)?, pauses))
    }

    /// The mark, and how long ago at least it changed.
    fn read(&mut self, vm: Vm<'_>) -> Option<(u64, u64)> {
        if self.counters.is_none() && !self.lacks_counters {
            self.counters = Self::find_counters(vm);
        }
        match self.counters.as_ref().filter(|it| !it.1.is_empty()) {
            Some((clock, pauses)) => {
                let later = |last: u64, &at| Some(last.max(vm.word(at, 0)?));
                let last = pauses.iter().try_fold(0, later)?;
                Some((last, vm.word(*clock, 0)?.saturating_sub(last)))
            }
            // Without counters, the young generation's collections count too.
            None => match vm.word(vm.heap, 0)? {
                0 => Some((0, 0)),
                heap => Some((vm.number(heap, vm.collections, 4)?, 0)),
            },
        }
    }

    /// Looks again, and gives the time from which all has been quiet.
    pub fn poll(&mut self, vm: Vm<'_>) -> u64 {
        if let Some((mark, age)) = self.read(vm).filter(|it| it.0 != self.mark) {
            self.mark = mark;
            self.quiet_since = self.quiet_since.max(now().saturating_sub(age));
        }
        self.quiet_since
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn any_list_of_counters_ends(words in prop::collection::vec(0..48_u32, 0..64)) {
            let bytes = Vec::from_iter(words.into_iter().flat_map(u32::to_le_bytes));
            prop_assert!(counters(&bytes).count() <= bytes.len());
        }
    }
}
