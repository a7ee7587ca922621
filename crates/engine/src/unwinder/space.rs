//! A process as the walker sees it.

use unspool_bpf::hints::{Hints, Hop};
use unspool_runtimes::{Interleaver, jit};
use unspool_unwind::{AddressSpace, Departure, GeneratedFrame, Guessed, Place, Shape, Voucher};

use crate::files::{CHUNK_SIZE, Files};
use crate::need::Want;
use crate::processes::{Content, Instance, Memory, Placement};

pub(super) struct Space<'a> {
    pub memory: &'a Memory,
    pub files: &'a Files,
    /// Where BPF takes hints, and its number for the process's program.
    pub hints: Option<(&'a Hints, u64)>,
    pub instances: &'a mut [Instance],
    pub generated: Option<&'a jit::JitCode>,
    pub interleaver: &'a mut Interleaver,
}

impl<'a> Space<'a> {
    /// The placement that holds an address, and the address's offset in its file.
    #[inline]
    fn placement(&self, address: u64) -> Result<Option<(&'a Placement, u64)>, Want> {
        match self.memory.placement_at(address) {
            Some(placement) => Ok(Some((placement, placement.offset_of(address)))),
            None if self.memory.mappings().at(address).is_some() => Err(Want::Placement(address)),
            None => Ok(None),
        }
    }
}

impl AddressSpace for Space<'_> {
    type Pending = Want;

    fn locate(&mut self, address: u64) -> Result<Place<'_>, Want> {
        let Some((placement, offset)) = self.placement(address)? else {
            return Ok(Place::Unmapped);
        };
        let id = placement.content.file();
        let file = id.and_then(|id| self.files.loaded.get(&id));
        let image = file.and_then(|file| file.opened.image.as_ref());
        Ok(match image.map(|image| (image, image.address_of(offset))) {
            Some((image, Some(address))) => Place::File { image, address },
            // The rest of a page that code shares with data.
            Some((_, None)) => Place::Unmapped,
            None if placement.content == Content::Generated => {
                let tables = self.generated.and_then(|it| it.tables_at(address));
                tables.map_or(Place::Generated, |(image, address)| Place::File {
                    image,
                    address,
                })
            }
            None => Place::Unavailable,
        })
    }

    fn leave_generated(&mut self, frame: &GeneratedFrame) -> Result<Departure, Want> {
        self.interleaver.rewind(frame.depth);
        for (index, instance) in self.instances.iter_mut().enumerate() {
            match instance.session.leave(frame, self.interleaver) {
                Ok(Departure::NotMine) => {}
                result => return result.map_err(|it| instance.wants(it, index)),
            }
        }
        Ok(Departure::NotMine)
    }

    fn vouch(&mut self, frame: &GeneratedFrame) -> Voucher {
        let vouchers = self.instances.iter().map(|it| it.session.vouch(frame));
        vouchers.max().unwrap_or(Voucher::None)
    }

    fn pass_guessed(&mut self, guessed: &Guessed<'_>) {
        (self.instances.iter_mut()).for_each(|it| it.session.pass(guessed));
    }

    fn want_more_tables(&mut self, address: u64) -> Result<(), Want> {
        match self.placement(address)? {
            Some((
                &Placement {
                    content: Content::File(id),
                    ..
                },
                _,
            )) if self
                .files
                .loaded
                .get(&id)
                .is_some_and(|file| !file.sought_debug_file) =>
            {
                Err(Want::DebugFile(id, address))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn learn(&mut self, address: u64, shape: Shape) {
        let hop = match shape {
            Shape::Outermost => Hop::ROOT,
            Shape::Link { size } => Hop::by_link(size),
            Shape::Slots {
                from_fp,
                size,
                return_slot,
                fp_slot,
            } => Hop::by_slots(from_fp, size, return_slot, fp_slot),
            Shape::Other => Hop::NONE,
        };
        if let Some((hints, program)) = self.hints {
            hints.teach(program, address, hop);
        }
    }

    #[inline]
    fn learn_slot(&mut self, slot: u64) {
        if let Some((hints, program)) = self.hints {
            hints.point_at(program, slot);
        }
    }

    /// Bytes before the mapping's start read as zeros, since a function can start right there.
    fn read_code(&mut self, address: u64, mut code: &mut [u8]) -> Result<bool, Want> {
        let Some(last) = address.checked_add(code.len().saturating_sub(1) as u64) else {
            return Ok(false);
        };
        let holder = match self.placement(last)? {
            None => self.placement(address)?,
            found => found,
        };
        let Some((
            &Placement {
                content: Content::File(id),
                ref range,
                offset,
                ..
            },
            _,
        )) = holder
        else {
            return Ok(false);
        };
        let before = range.start.saturating_sub(address) as usize;
        code.split_off_mut(..before).unwrap_or_default().fill(0);
        let mut offset = offset.wrapping_add(address.saturating_sub(range.start));
        while !code.is_empty() {
            let chunk = self
                .files
                .chunk(id, offset / CHUNK_SIZE)
                .ok_or(Want::Code(id, offset / CHUNK_SIZE))?;
            let Some(bytes) = chunk
                .get((offset % CHUNK_SIZE) as usize..)
                .filter(|bytes| !bytes.is_empty())
            else {
                return Ok(false);
            };
            let count = bytes.len().min(code.len());
            code.split_off_mut(..count)
                .unwrap_or_default()
                .copy_from_slice(&bytes[..count]);
            offset = offset.wrapping_add(count as u64);
        }
        Ok(true)
    }
}
