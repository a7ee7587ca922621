//! The kernel's symbols, as lines of kallsyms.

mod listing;
mod lookup;

use std::fs::File;
use std::io::Seek;

use rustc_hash::FxHashSet;
use unspool_bpf::kernel_symbol::SymbolLookup;
use unspool_capture::is_marker;

/// The most distinct kernel addresses that are noted. Past it, all the symbols are bundled.
const MAX_ADDRESSES: usize = 50_000;

/// The kernel addresses in samples.
pub(crate) struct KernelHits {
    all: FxHashSet<u64>,
    /// Some of them, in few enough cache lines to spare most lookups in the sparse set.
    recent: [u64; 256],
}

impl KernelHits {
    pub fn new() -> Self {
        Self {
            all: FxHashSet::with_capacity_and_hasher(MAX_ADDRESSES, Default::default()),
            recent: [u64::MAX; _],
        }
    }

    #[inline]
    pub fn note(&mut self, addresses: &[u64]) {
        for &address in addresses.iter().filter(|&&address| !is_marker(address)) {
            let slot = &mut self.recent[usize::from((address ^ address >> 8) as u8)];
            if std::mem::replace(slot, address) != address && self.all.len() < MAX_ADDRESSES {
                self.all.insert(address);
            }
        }
    }

    /// Takes the addresses, in order, or `None` if there were too many.
    pub fn take_sorted(&mut self) -> Option<Vec<u64>> {
        self.recent.fill(u64::MAX);
        let mut addresses: Vec<u64> = self.all.drain().collect();
        addresses.sort_unstable();
        (addresses.len() < MAX_ADDRESSES).then_some(addresses)
    }
}

/// Where the kernel's symbols come from.
pub struct KernelSymbols {
    kallsyms: File,
    lookup: Option<lookup::Lookup>,
}

impl KernelSymbols {
    /// Those of a list in the form of `/proc/kallsyms`.
    pub fn listed(kallsyms: File) -> Self {
        Self {
            kallsyms,
            lookup: None,
        }
    }

    /// Those of the running kernel. Listing them all costs it as much as a recording of ten
    /// seconds, so a process that still has the privilege prepares to ask for single ones.
    pub(crate) fn of_this_kernel(kallsyms: File) -> Self {
        let lookup = listing::shows_addresses(&kallsyms).then(SymbolLookup::load);
        Self {
            lookup: lookup.and_then(Result::ok).map(lookup::Lookup::new),
            kallsyms,
        }
    }

    /// A job: the lines that name the sorted `hits`, or all of them.
    pub(crate) fn read(&mut self, hits: Option<&[u64]>) -> Vec<u8> {
        let by_lookup = self.lookup.as_mut().zip(hits);
        by_lookup
            .and_then(|(lookup, hits)| lookup.lines(hits))
            .unwrap_or_else(|| {
                let text = listing::read_kallsyms(&self.kallsyms, hits);
                // For the next interval.
                let _ = self.kallsyms.rewind();
                text
            })
    }
}
