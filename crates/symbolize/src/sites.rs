//! From a sample's addresses to places in files.

use indexmap::IndexMap;
use unspool_capture::{Addresses, JitNames, KERNEL_MARKER, is_marker};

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
pub fn addresses(all: Addresses<'_>) -> impl Iterator<Item = Address> {
    let (mut marked_kernel, mut previous) = (false, None::<Address>);
    all.iter().filter_map(move |value| {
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
}

/// Where a site was first met, for the sources that go by process and address.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub process: ProcessId,
    pub address: u64,
}

/// The distinct sites of a profile, numbered from 0.
#[derive(Default)]
pub struct Sites(pub(crate) IndexMap<Site, Sighting, rustc_hash::FxBuildHasher>);

impl Sites {
    /// The number of the site that `address` meant in a process at `time`.
    pub fn add(
        &mut self,
        index: &CaptureIndex<'_>,
        process: ProcessId,
        time: i64,
        address: Address,
    ) -> u32 {
        let (value, is_return) = (address.value, address.is_return);
        let probe = value.saturating_sub(is_return.into());
        let label = match value >= JitNames::FIRST_ADDRESS {
            true => index.labels.of_made_up(value),
            false => index.labels.of_generated(process, probe, time),
        };
        let (place, offset) = if address.in_kernel {
            (Region::Kernel, value)
        } else if let Some(label) = label {
            (Region::Labelled, label.into())
        } else if value >= JitNames::FIRST_ADDRESS {
            (Region::MadeUp, value)
        } else if let Some(mapping) = index.mapping_at(process, probe, time) {
            let offset = mapping.offset.wrapping_add(value - mapping.addresses.start);
            let anonymous = (Region::Anonymous(process), value);
            (mapping.module).map_or(anonymous, |module| (Region::File(module), offset))
        } else {
            (Region::Unmapped(process), value)
        };
        let entry = self.0.entry(Site {
            place,
            offset,
            is_return: is_return && place != Region::Labelled,
        });
        let number = entry.index() as u32;
        entry.or_insert(Sighting {
            process,
            address: probe,
        });
        number
    }

    /// All sites, in the order of their numbers.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Site> {
        self.0.keys()
    }

    /// The sites of each place.
    pub(crate) fn by_place(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<(Region, Vec<Wanted>)> {
        let mut all: Vec<_> = (self.0.iter().enumerate())
            .filter(|&(number, _)| is_wanted(number))
            .map(|(number, (&site, &seen))| Wanted { number, site, seen })
            .collect();
        all.sort_unstable_by_key(|it| (it.site.place, it.site.offset, it.number));
        let places = all.chunk_by(|a, b| a.site.place == b.site.place);
        Vec::from_iter(places.map(|same| (same[0].site.place, same.to_vec())))
    }
}

/// A site that wants a name.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub number: usize,
    pub site: Site,
    pub seen: Sighting,
}
