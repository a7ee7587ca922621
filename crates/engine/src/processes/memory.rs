//! One process's address space: what is mapped, how sure that is, and which files have been found.

use std::collections::VecDeque;
use std::ops::Range;

use unspool_unwind::SpaceKey;

use super::mappings::{Mapping, MappingKind, Mappings};
use super::procfs::parse_maps;
use super::spans::{Span, Spans};
use crate::files::FileId;

/// A stack that ends in no mapping has `/proc` asked again, this long after an unsure answer.
const DOUBTED_FOR: u64 = 50_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    File(FileId),
    Generated,
    Unavailable,
    /// Unavailable for now, because the file is slow to come.
    Overdue,
}

impl Content {
    #[inline]
    pub fn file(self) -> Option<FileId> {
        match self {
            Self::File(id) => Some(id),
            _ => None,
        }
    }
}

/// A mapping that a stack has gone through, so its file has been sought and the sinks told.
pub(crate) struct Placement {
    pub range: Range<u64>,
    pub offset: u64,
    pub content: Content,
    /// Its number in the spool.
    pub number: u32,
}

impl Placement {
    /// Where an address of it is in its file.
    #[inline]
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address - self.range.start)
    }
}

/// What happened to a process between an event and a look at `/proc`, which shows the present.
#[derive(Default)]
pub(crate) struct Since {
    /// It executed another program, or its pid was reused.
    pub replaced: bool,
    /// Files were mapped here.
    pub mapped: Spans<Range<u64>>,
    /// Records were lost, so there is no knowing all of it.
    pub uncertain: bool,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// The walker's and the spool's numbers for the placements, as long as none is taken away.
    pub key: SpaceKey,
    pub layout: Option<u64>,
    mappings: Mappings,
    /// Whether events have told of all the mappings, or `/proc` has been asked for the rest.
    is_known: bool,
    /// The time of the event for which `/proc` gave no sure answer.
    doubted_since: Option<u64>,
    /// The loss epoch in which the mappings were last right.
    loss_epoch: u32,
    /// Whether mappings had to be forgotten because records were lost.
    has_lost: bool,
    /// Whether the next file to be mapped is the program.
    awaits_program: bool,
    /// In order. Every new frame is looked up here, and most additions are at one end.
    placements: VecDeque<Placement>,
}

impl Memory {
    pub fn unknown(loss_epoch: u32) -> Self {
        Self {
            loss_epoch,
            ..Self::default()
        }
    }

    pub fn after_exec(loss_epoch: u32) -> Self {
        Self {
            is_known: true,
            awaits_program: true,
            ..Self::unknown(loss_epoch)
        }
    }

    pub fn fork(&self) -> Self {
        Self {
            mappings: self.mappings.clone(),
            // A child may outlive a parent whose mappings could not be read.
            is_known: self.is_known && self.doubted_since.is_none(),
            has_lost: self.has_lost,
            ..Self::unknown(self.loss_epoch)
        }
    }

    /// What is left after an exit.
    pub fn clear(&mut self) {
        *self = Self::unknown(self.loss_epoch);
    }

    #[inline]
    pub fn mappings(&self) -> &Spans<Mapping> {
        &self.mappings
    }

    pub fn program(&self) -> Option<&Mapping> {
        self.mappings
            .all()
            .find(|it| it.origin == MappingKind::Program)
    }

    #[inline]
    pub fn is_current(&self, loss_epoch: u32) -> bool {
        self.is_known && !self.predates(loss_epoch)
    }

    /// Whether records may have been lost since it was last right.
    #[inline]
    pub fn predates(&self, loss_epoch: u32) -> bool {
        self.loss_epoch != loss_epoch
    }

    pub fn has_lost(&self) -> bool {
        self.has_lost
    }

    /// Takes back an unsure answer of `/proc` that is not too recent, and says whether there was one.
    pub fn drop_doubtful(&mut self, time: u64) -> bool {
        let is_due = |since: &mut u64| time.saturating_sub(*since) >= DOUBTED_FOR;
        let was_doubted = self.doubted_since.take_if(is_due).is_some();
        self.is_known &= !was_doubted;
        was_doubted
    }

    pub fn map(&mut self, mut new: Mapping) {
        if new.origin == MappingKind::Generated {
            // Compilers flip the protection of their code all the time. And anonymous memory in
            // the middle of the program is its own code, moved onto huge pages.
            let changes_nothing = |old: &Mapping| {
                matches!(old.origin, MappingKind::Generated | MappingKind::Program)
                    && new.end <= old.end
            };
            if self.mappings.at(new.start).is_some_and(changes_nothing) {
                return;
            }
            // A library may have been moved like that too, or closed. Only `/proc` can tell.
            let mut old = self.mappings.within(&new.range());
            self.is_known &= old.all(|old| old.origin == MappingKind::Generated);
        } else if new.origin == MappingKind::File && std::mem::take(&mut self.awaits_program) {
            new.origin = MappingKind::Program;
        }
        self.unplace(&new.range());
        self.mappings.insert(new);
    }

    pub fn unplace(&mut self, range: &Range<u64>) {
        let all = &mut self.placements;
        let first = all.partition_point(|it| it.range.end <= range.start);
        let end = all.partition_point(|it| it.range.start < range.end);
        if first < end {
            all.drain(first..end);
            (self.key, self.layout) = Default::default();
        }
    }

    /// Has the files that were slow to come sought again.
    pub fn unplace_overdue(&mut self) {
        let before = self.placements.len();
        self.placements.retain(|it| it.content != Content::Overdue);
        if self.placements.len() < before {
            (self.key, self.layout) = Default::default();
        }
    }

    pub fn place(&mut self, placement: Placement) {
        self.unplace(&placement.range);
        let all = &mut self.placements;
        let index = all.partition_point(|it| it.range.start < placement.range.start);
        all.insert(index, placement);
    }

    #[inline]
    pub fn placement_at(&self, address: u64) -> Option<&Placement> {
        let index = (self.placements).partition_point(|it| it.range.end <= address);
        (self.placements.get(index)).filter(|it| it.range.start <= address)
    }

    #[inline]
    pub fn is_generated(&self, address: u64) -> bool {
        (self.placement_at(address)).is_some_and(|it| it.content == Content::Generated)
    }

    /// The mappings of files that no stack has gone through, or that could not be had then.
    pub fn unopened(&self) -> impl Iterator<Item = &Mapping> {
        let is_opened = |it: &Mapping| {
            self.placement_at(it.start)
                .and_then(|it| it.content.file())
                .is_some()
        };
        let is_file = |it: &&Mapping| matches!(it.origin, MappingKind::File | MappingKind::Program);
        self.mappings
            .all()
            .filter(is_file)
            .filter(move |it| !is_opened(it))
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.placements.iter().filter_map(|it| it.content.file())
    }

    /// Brings the mappings up to date from the text of `maps`, which is empty if the process is gone.
    /// There is none if the question has gone unanswered.
    pub fn reconcile(&mut self, maps: Option<&[u8]>, since: &Since, loss_epoch: u32, time: u64) {
        self.doubted_since = (maps.is_none() || since.uncertain).then_some(time);
        let present = parse_maps(maps.filter(|_| !since.replaced).unwrap_or_default(), time);
        let recorded = self.mappings.clone();
        if self.loss_epoch != loss_epoch {
            // Any recorded mapping may have been replaced unseen, so only those still there are kept.
            self.mappings = Mappings::default();
            for old in recorded.all() {
                let range = old.range();
                let mut now = present.within(&range);
                if present.touches(&range)
                    && !since.mapped.touches(&range)
                    && now.all(|now| now.agrees_with(old) || merely_beside(now, old))
                {
                    self.mappings.insert(old.clone());
                } else {
                    self.unplace(&old.range());
                }
            }
            self.has_lost = since.uncertain || present.is_empty() || !since.mapped.is_empty();
        }
        for new in present.all() {
            let range = new.range();
            let is_later = since.mapped.touches(&range);
            // With records missing, there is no telling which of two files was there at the sample.
            let disputed =
                since.uncertain && recorded.within(&range).any(|old| !old.agrees_with(new));
            let is_news = match new.origin {
                MappingKind::Generated | MappingKind::Beside(_) => self
                    .mappings
                    .within(&range)
                    .all(|old| old.origin == MappingKind::Generated),
                _ => !self.mappings.touches(&range),
            };
            if is_news && !is_later && !disputed {
                self.unplace(&range);
                self.mappings.insert(new.clone());
            }
        }
        (self.is_known, self.loss_epoch) = (true, loss_epoch);
    }
}

/// Whether `now` is generated code that merely lies beside a file.
fn merely_beside(now: &Mapping, old: &Mapping) -> bool {
    matches!(now.origin, MappingKind::Beside(_)) && old.origin == MappingKind::Generated
}
