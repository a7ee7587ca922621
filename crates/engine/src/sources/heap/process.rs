//! The probes of one process.

use std::fs::File;

use rustc_hash::FxHashSet;
use unspool_broker::protocol::MAX_SITES;
use unspool_capture::Lack;
use unspool_perf::record::Task;

use super::calls::Calls;
use super::census::Census;
use super::duty::{Duty, SHARE};
use super::functions::Group;
use super::ledger::Out;
use super::phase::Phase;
use super::sites::{Survey, file_name};
use crate::engine::Engine;
use crate::event::{Event, Plain};
use crate::processes::Process;
use crate::sources::probes::{Find, close, link};
use crate::time;

pub(super) const GROUPS: [Group; 3] = [Group::Library, Group::Allocator, Group::Mappings];
/// The most return addresses of the allocator's calls that are remembered.
const MAX_RETURNS: usize = 1 << 12;
/// How busy a process is goes by about this time. One that is nearly idle can spare as much as one that has this part of a CPU.
const MEMORY: f64 = 2.0 * time::SECOND as f64;
const LEAST_BUSY: f64 = 0.4;

#[derive(Default)]
pub(super) struct Probed {
    pub calls: Calls,
    /// Those on frees, and the others.
    links: [Vec<File>; 2],
    /// How many of the files it has been through since the last gap.
    tried: usize,
    pub has_had_probes: bool,
}

#[derive(Default)]
pub(super) struct Watched {
    pub pid: i32,
    /// When it was first seen.
    pub since: u64,
    pub files: Vec<Find<Survey>>,
    pub groups: [Probed; 3],
    pub census: Option<Census>,
    pub has_had_census: bool,
    /// A tick that falls into a probe on a return is seen at one of these.
    returns: FxHashSet<u64>,
    /// The nanoseconds for which it has lately worked, those that have passed meanwhile, and up to when.
    busy: [f64; 2],
    counted_until: u64,
}

/// Calls a function with what emits the events of a process.
pub(super) fn emitting<T>(
    engine: &mut Engine,
    pid: i32,
    then: impl FnOnce(&mut Out<'_>) -> T,
) -> T {
    then(&mut |tid, time, plain: Plain<'_>| {
        engine.emit(&Event::plain(Task { pid, tid }, time, plain))
    })
}

/// Whether an address is in an allocator's function. With `is_wide`, all of its library counts.
pub(super) fn is_in_allocator(
    files: &[Find<Survey>],
    process: &Process,
    address: u64,
    is_wide: bool,
) -> bool {
    process
        .memory
        .mappings()
        .at(address)
        .is_some_and(|mapping| {
            let mut surveys = files
                .iter()
                .filter(|it| *it.0.path == *mapping.path)
                .map(|it| &it.2);
            surveys.any(|it| {
                is_wide && it.is_dedicated
                    || it.is_in_allocator(address - mapping.start + mapping.offset)
            })
        })
}

impl Watched {
    pub fn new(pid: i32, since: u64, is_exhaustive: bool) -> Self {
        let mut watched = Self {
            pid,
            since,
            counted_until: time::now(),
            ..Self::default()
        };
        watched
            .groups
            .iter_mut()
            .for_each(|it| it.calls.ledger.is_exhaustive = is_exhaustive);
        watched
    }

    /// Its probes stay through an exec, since they are in files.
    pub fn add(&mut self, find: Find<Survey>) {
        match self.files.iter_mut().find(|it| it.1 == find.1) {
            Some(known) => *known = find,
            None => self.files.push(find),
        }
    }

    /// Places a group's probes in the files that lack them and are `wanted`. Says whether those are its first.
    pub fn place(
        &mut self,
        engine: &mut Engine,
        group: Group,
        wanted: impl Fn(&Survey) -> bool,
    ) -> bool {
        let probed = &mut self.groups[group as usize];
        for (mapping, _, survey) in self
            .files
            .iter()
            .skip(probed.tried)
            .filter(|it| wanted(&it.2))
        {
            // A block whose free went unseen would pass for a leak, so those come first.
            for (on_frees, links) in [true, false].into_iter().zip(&mut probed.links) {
                let sites = survey.sites(group, on_frees);
                let new: Option<Vec<_>> = sites
                    .chunks(MAX_SITES)
                    .map(|it| link(engine, mapping.clone(), it.into()))
                    .collect();
                links.extend(new.into_iter().flatten());
            }
        }
        probed.tried = self.files.len();
        let is_first =
            !probed.links[1].is_empty() && !std::mem::replace(&mut probed.has_had_probes, true);
        if is_first {
            probed.calls.duty = Duty::new(time::now());
        } else if probed.calls.duty.phase == Phase::Gap {
            probed.calls.duty.open(time::now());
            probed.calls.note_gap();
        }
        is_first
    }

    /// Takes a group's probes away for a tail, and after that the rest.
    pub fn pause(&mut self, engine: &mut Engine, group: Group) {
        let probed = &mut self.groups[group as usize];
        let (is_tail, duty) = (
            probed.calls.duty.phase != Phase::Tail,
            &mut probed.calls.duty,
        );
        let links = std::mem::take(&mut probed.links[usize::from(is_tail)]);
        match is_tail {
            true => duty.begin_tail(time::now()),
            false => duty.close(time::now()),
        }
        probed.tried = 0;
        // One would otherwise stay for as long as the other's closing waits.
        for (at, link) in (0..).zip(links) {
            close(
                engine,
                (self.pid as u16) << 3 ^ at << 1 ^ u16::from(is_tail),
                vec![link],
            );
        }
    }

    pub fn close(self, engine: &mut Engine) {
        close(
            engine,
            (self.pid as u16) << 3,
            self.groups
                .into_iter()
                .flat_map(|it| it.links)
                .flatten()
                .collect(),
        );
    }

    pub fn note_return(&mut self, address: u64) {
        self.returns
            .extend((self.returns.len() < MAX_RETURNS).then_some(address));
    }

    /// Counts a tick of so many nanoseconds, unless probes may have caused it.
    pub fn tick(&mut self, process: &Process, (time, period): (u64, u64), pc: u64) {
        let is_stepped = || {
            process
                .memory
                .mappings()
                .at(pc)
                .is_some_and(|it| *it.path == *crate::unwinder::SLOTS)
        };
        if !(self.returns.contains(&pc)
            || is_stepped()
            || is_in_allocator(&self.files, process, pc, false))
        {
            self.busy[0] += period as f64;
            for duty in self.groups.iter_mut().map(|it| &mut it.calls.duty) {
                duty.speed.tick(duty.phase_at(time), period);
            }
        }
    }

    /// The part of the time that each group's probes may take.
    pub fn share(&mut self, now: u64) -> f64 {
        let passed = (now.saturating_sub(std::mem::replace(&mut self.counted_until, now)) as f64)
            .min(MEMORY / 2.0);
        self.busy = [self.busy[0], self.busy[1] + passed].map(|it| it * (1.0 - passed / MEMORY));
        SHARE * (self.busy[0] / self.busy[1].max(1.0)).clamp(LEAST_BUSY, 1.0)
    }

    pub fn program(&self, engine: &Engine) -> String {
        let known = engine.process(self.pid).and_then(|it| it.memory.program());
        // Nothing marks the program among the mappings that were there before, but it comes first.
        file_name(
            known
                .map(|it| &it.path[..])
                .or(self.files.first().map(|it| &it.0.path[..]))
                .unwrap_or_default(),
        )
    }

    /// Writes all that is left of its blocks, and what they lack. Gives the least part of the allocations that a group has seen.
    pub fn finish(&mut self, engine: &mut Engine, time: u64) -> Option<f64> {
        let (program, mut least) = (self.program(engine), None::<f64>);
        self.census
            .take()
            .and_then(|mut it| it.collect(engine, self.pid));
        for Probed { calls, .. } in self.groups.iter_mut().filter(|it| it.has_had_probes) {
            emitting(engine, self.pid, |out| calls.finish(out, time));
            if let missed @ 1.. = std::mem::take(&mut calls.ledger.missed) {
                engine.lacks(Lack::BlocksMissed, missed, &program);
            }
            // The allocator's own mappings may have been all that came too often.
            let part = calls.duty.part_seen(time).filter(|_| calls.has_counted);
            least = least.into_iter().chain(part).reduce(f64::min);
        }
        least
    }
}
