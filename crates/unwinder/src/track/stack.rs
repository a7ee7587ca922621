//! The user's side of one sample: its native frames, and then those of its languages.

use std::ops::Range;

use unspool_bpf::hints::Hints;
use unspool_capture::StackEnd;
use unspool_perf::record::Sample;
use unspool_runtimes::{Notes, Walked};
use unspool_unwind::{AddressSpace, End, Piece, Place, SpaceKey};

use super::evidence::{copy_words, snapshot};
use super::process::Content;
use super::space::Space;
use super::{Tracker, Want};

/// A parcel of this size would have been much smaller with hints.
const LONG_COPY: usize = 256 << 10;

fn reason(end: End) -> StackEnd {
    match end {
        End::Whole => StackEnd::Whole,
        End::CopyRanOut => StackEnd::CopyRanOut,
        End::StackNotReadable => StackEnd::StackNotReadable,
        End::OtherStack => StackEnd::OtherStack,
        End::NoUnwindInfo => StackEnd::NoUnwindInfo,
        End::FileNotAvailable => StackEnd::FileNotAvailable,
        End::NoMapping => StackEnd::NoMapping,
        End::BadUnwindInfo => StackEnd::BadUnwindInfo,
        End::TooDeep => StackEnd::TooDeep,
    }
}

#[inline]
fn notes<'a>(
    sample: &Sample<'a>,
    pieces: &'a [Piece],
    hints: Option<&'a Hints>,
) -> Option<Notes<'a>> {
    sample.delivery.map(|it| Notes {
        pieces,
        bytes: it.bytes,
        program: it.last.program(),
        hints,
    })
}

/// The kernel's own chain, as far as it stays in executable memory.
fn by_kernel_chain(
    sample: &Sample<'_>,
    space: &mut Space<'_>,
    frames: &mut [u64],
) -> Result<usize, Want> {
    let ip = sample
        .ip
        .filter(|_| sample.in_user_mode && sample.user_chain.is_empty())
        .map(u64::to_ne_bytes);
    let count = copy_words(
        if ip.is_some() {
            ip.as_slice()
        } else {
            sample.user_chain
        },
        frames,
    );
    for (depth, address) in frames[..count].iter().enumerate() {
        if matches!(
            space.locate(address.wrapping_sub((depth > 0).into()))?,
            Place::Unmapped
        ) {
            return Ok(depth);
        }
    }
    Ok(count)
}

impl Tracker {
    /// Writes the native frames from `start` on.
    #[inline]
    pub(super) fn walk(
        &mut self,
        sample: &Sample<'_>,
        start: usize,
        time: u64,
    ) -> Result<(usize, StackEnd), Want> {
        let process = self
            .processes
            .get_mut(&sample.task.pid)
            .ok_or(Want::Process)?;
        if let Some(mut jit) = process.jit.as_ref().map(|it| it.borrow_mut()) {
            if time > jit.fresh_until {
                return Err(Want::JitFiles);
            }
            if jit.code.advance(time) {
                process.key = SpaceKey::default();
            }
        }
        self.loom.begin(time);
        let (frames, mut key) = (&mut self.frames[start..], process.key);
        let mut guests = std::mem::take(&mut process.guests);
        let jit = process.jit.as_ref().map(|it| it.borrow());
        let mut space = Space {
            process,
            files: &self.files,
            pupil: self
                .hints
                .as_deref()
                .zip(sample.delivery.map(|it| it.last.program())),
            guests: &mut guests,
            generated: jit.as_ref().map(|it| &it.code),
            loom: &mut self.loom,
        };
        if let Some(((hints, program), delivery)) = space.pupil.zip(sample.delivery)
            && delivery.last.wants_hints()
        {
            hints.announce(program);
            self.saw_long_copy |= delivery.bytes.len() > LONG_COPY;
        }
        let snapshot = snapshot(sample, &mut self.pieces, &mut self.runtime_notes);
        for guest in &mut *space.guests {
            let notes = notes(sample, &self.runtime_notes, self.hints.as_deref());
            guest.session.begin(notes, &mut space.loom.catalog);
        }
        let walked = match snapshot {
            Some(snapshot) => (self.walker.walk(&snapshot, &mut key, &mut space, frames))
                .map(|(count, end)| (count, reason(end))),
            None => by_kernel_chain(sample, &mut space, frames)
                .map(|count| (count, StackEnd::FramePointersOnly)),
        };
        drop(jit);
        (process.key, process.guests) = (key, guests);
        walked
    }

    /// Puts the languages' frames among those native ones, and notes which generated code was hit.
    #[inline]
    pub(super) fn weave(
        &mut self,
        sample: &Sample<'_>,
        native: Range<usize>,
        end: StackEnd,
        time: u64,
    ) -> Result<(usize, StackEnd), Want> {
        let process = self
            .processes
            .get_mut(&sample.task.pid)
            .ok_or(Want::Process)?;
        let (mut count, mut is_cut) = (native.len(), false);
        if !process.guests.is_empty() && count > 0 {
            let mut guests = std::mem::take(&mut process.guests);
            let is_generated = |address| {
                let placement = process.placement_at(address);
                placement.is_some_and(|it| it.content == Content::Generated)
            };
            let walked = Walked {
                is_generated: process.jit.as_ref().map(|_| &is_generated as _),
                specifics: process.specifics,
                frames: &self.frames[native.clone()],
                stack_pointers: self.walker.stack_pointers(),
                is_whole: end == StackEnd::Whole,
                notes: notes(sample, &self.runtime_notes, self.hints.as_deref()),
            };
            let pending = (guests.iter_mut())
                .position(|guest| guest.session.weave(&walked, &mut self.loom).is_err());
            process.guests = guests;
            pending.map_or(Ok(()), |index| Err(Want::Errand(index)))?;
            (count, is_cut) = self.loom.finish(&mut self.frames[native.start..], count);
            if self.loom.catalog.has_news() {
                let stamp = crate::clock::stamp(time, sample.task.pid);
                let news = self
                    .loom
                    .catalog
                    .take_news()
                    .filter(|_| self.interval.is_none());
                self.output
                    .write(|writer| self.loom.catalog.write(writer, stamp, news));
                // Until BPF hears that they are known, it sends their names with every sample.
                self.saw_long_copy |= sample.delivery.is_some();
            }
        }
        if let Some(mut jit) = process.jit.as_ref().map(|it| it.borrow_mut()) {
            for (depth, address) in self.frames[native.start..][..count].iter().enumerate() {
                let address = address.wrapping_sub((depth > 0).into());
                if process
                    .placement_at(address)
                    .is_some_and(|it| it.content == Content::Generated)
                {
                    jit.code.hit(address, time);
                }
            }
        }
        self.adopt_thread_name(sample.task, time);
        Ok((count, if is_cut { StackEnd::TooDeep } else { end }))
    }
}
