//! The sink that notes addresses.

use super::kernel::KernelHits;
use super::spool::{Hit, Spool};
use crate::files::Files;
use crate::processes::Memory;

/// Either is missing if the client finds those names itself.
pub(crate) struct Hits {
    pub spool: Option<Spool>,
    pub kernel: Option<KernelHits>,
}

impl Hits {
    #[inline]
    pub fn note_kernel(&mut self, frames: &[u64]) {
        self.kernel.iter_mut().for_each(|it| it.note(frames));
    }

    #[inline]
    pub fn note_user(&mut self, memory: &mut Memory, files: &Files, frames: &[u64]) {
        let Some(spool) = &mut self.spool else {
            return;
        };
        let layout = *memory.layout.get_or_insert_with(|| spool.new_layout());
        spool.stack(layout, frames, files, |address| {
            let placement = memory.placement_at(address)?;
            Some(Hit {
                placement: placement.number,
                distance: address - placement.range.start,
                file: placement.content.file(),
                offset: placement.offset_of(address),
            })
        });
    }

    /// Brings the spool, and each file's map of hits, up to date.
    pub fn settle(&mut self, files: &Files) {
        self.spool.iter_mut().for_each(|it| it.settle(files));
    }
}
