//! From a sample's addresses to places in files.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::{JitNames, KERNEL_MARKER, is_marker};

use crate::{CaptureIndex, ProcessId};

/// On 64-bit machines the kernel lives at and above this.
const KERNEL_HALF: u64 = 0xff00 << 48;

/// One frame of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// As it is in the capture.
    pub value: u64,
    /// Whether it is in the kernel.
    pub in_kernel: bool,
    /// Whether it follows a call, rather than being where the thread was stopped.
    pub is_return: bool,
}

/// A sample's frames, innermost first, without the context markers.
pub fn addresses(all: impl Iterator<Item = u64>) -> impl Iterator<Item = Address> {
    let (mut marked_kernel, mut previous) = (false, None::<Address>);
    all.filter_map(move |value| {
        if is_marker(value) {
            (marked_kernel, previous) = (value == KERNEL_MARKER, None);
            return None;
        }
        // Sysprof's unwinder overwrites the marker before the user frames.
        marked_kernel &= !previous.is_some_and(|it| it.value >= KERNEL_HALF && value < KERNEL_HALF);
        let in_kernel = marked_kernel || value >= KERNEL_HALF;
        let is_return = previous.is_some_and(|previous| previous.in_kernel == in_kernel);
        previous = Some(Address {
            value,
            in_kernel,
            is_return,
        });
        previous
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Region {
    Kernel,
    /// A module, by its number.
    File(u32),
    Anonymous(ProcessId),
    Unmapped(ProcessId),
    /// An address that a JITMAP frame made up.
    MadeUp,
    /// What a CODE frame names. The offset is the label's number.
    Labelled,
}

/// A place in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub(crate) place: Region,
    /// The offset in its file, or else its address.
    pub offset: u64,
    /// Whether it follows a call.
    pub is_return: bool,
}

impl Site {
    /// The number of its module, if it is in a file.
    pub fn module(&self) -> Option<u32> {
        match self.place {
            Region::File(module) => Some(module),
            _ => None,
        }
    }

    /// Whether it is in the kernel.
    pub fn in_kernel(&self) -> bool {
        self.place == Region::Kernel
    }

    /// The byte to look up. A return address may be on the next line or in the next function,
    /// so it is the call before it that counts.
    pub(crate) fn probe(&self) -> u64 {
        self.offset.saturating_sub(self.is_return.into())
    }

    /// The same in twelve bytes, so that the table of all sites is small.
    fn key(&self) -> [u32; 3] {
        let (kind, number) = match self.place {
            Region::File(module) => (0, module),
            Region::Anonymous(process) => (1, process.0),
            Region::Unmapped(process) => (2, process.0),
            Region::Kernel => (3, 0),
            Region::MadeUp => (3, 1),
            Region::Labelled => (3, 2),
        };
        let place = number << 3 | kind << 1 | u32::from(self.is_return);
        [self.offset as u32, (self.offset >> 32) as u32, place]
    }
}

/// A site, with where it was first met for the sources that go by process and address.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub number: u32,
    pub site: Site,
    pub process: ProcessId,
    pub address: u64,
}

/// How many [`Translation`]s are remembered. One of a large library spans several slots.
const TRANSLATIONS: usize = 256;

/// Addresses of a process that for some time all lie in one mapping.
#[derive(Clone)]
struct Translation {
    process: ProcessId,
    times: Range<i64>,
    addresses: Range<u64>,
    place: Region,
    /// From an address to a site's offset.
    bias: u64,
}

/// The distinct sites of a profile, numbered from 0.
#[derive(Clone, Default)]
pub struct Sites {
    pub(crate) all: Vec<Wanted>,
    numbers: FxHashMap<[u32; 3], u32>,
    /// By a hash of the process and the address.
    recent: Vec<Option<Translation>>,
}

impl Sites {
    /// The number of the site that `address` meant in a process at `time`.
    #[inline]
    pub fn add(
        &mut self,
        index: &CaptureIndex<'_>,
        process: ProcessId,
        time: i64,
        address: Address,
    ) -> u32 {
        let (value, is_return) = (address.value, address.is_return);
        let probe = value.saturating_sub(is_return.into());
        let (place, offset) = if address.in_kernel {
            (Region::Kernel, value)
        } else if value >= JitNames::FIRST_ADDRESS {
            let label = index.labels.of_made_up(value);
            label.map_or((Region::MadeUp, value), |it| (Region::Labelled, it.into()))
        } else if let Some(label) = index.labels.of_generated(process, probe, time) {
            (Region::Labelled, label.into())
        } else {
            let (place, bias) = self.translate(index, process, time, probe);
            (place, value.wrapping_add(bias))
        };
        let site = Site {
            place,
            offset,
            is_return: is_return && place != Region::Labelled,
        };
        match self.numbers.get(&site.key()) {
            Some(&number) => number,
            None => self.insert(site, process, probe),
        }
    }

    #[cold]
    fn insert(&mut self, site: Site, process: ProcessId, address: u64) -> u32 {
        let number = self.all.len() as u32;
        self.all.push(Wanted {
            number,
            site,
            process,
            address,
        });
        *self.numbers.entry(site.key()).or_insert(number)
    }

    #[inline]
    fn translate(
        &mut self,
        index: &CaptureIndex<'_>,
        process: ProcessId,
        time: i64,
        address: u64,
    ) -> (Region, u64) {
        let slot = ((address >> 24) as usize + 37 * process.0 as usize) % TRANSLATIONS;
        if let Some(Some(it)) = self.recent.get(slot)
            && it.process == process
            && it.times.contains(&time)
            && it.addresses.contains(&address)
        {
            return (it.place, it.bias);
        }
        let it = Translation::find(index, process, time, address);
        let found = (it.place, it.bias);
        self.recent.resize(TRANSLATIONS, None);
        self.recent[slot] = Some(it);
        found
    }

    /// All sites, in the order of their numbers.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Site> {
        self.all.iter().map(|it| &it.site)
    }

    /// The sites in order of place and offset.
    pub(crate) fn into_sorted(mut self, is_wanted: impl Fn(usize) -> bool) -> Vec<Wanted> {
        self.all.retain(|it| is_wanted(it.number as usize));
        (self.all).sort_unstable_by_key(|it| (it.site.place, it.site.offset, it.number));
        self.all
    }
}

impl Translation {
    #[cold]
    fn find(index: &CaptureIndex<'_>, process: ProcessId, time: i64, address: u64) -> Self {
        let space = &index.process(process).space;
        let (mapping, (times, addresses)) = match space.at(address, time) {
            Some(own) => (Some(own), space.unchanged_around(address, time)),
            None => (index.presumed_mapping(process, address, time), (0..0, 0..0)),
        };
        let (place, bias) = match mapping.map(|it| (it, it.module)) {
            Some((it, Some(file))) => (
                Region::File(file),
                it.offset.wrapping_sub(it.addresses.start),
            ),
            Some(_) => (Region::Anonymous(process), 0),
            None => (Region::Unmapped(process), 0),
        };
        Self {
            process,
            times,
            addresses,
            place,
            bias,
        }
    }
}
