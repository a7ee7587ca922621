//! Blocks of memory, as probes see them from outside: in the allocators that no library of ours stands before, and at `mmap`.

mod calls;
mod census;
mod duty;
mod functions;
mod ledger;
mod phase;
mod process;
mod sites;
mod speed;
mod ticks;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use unspool_bpf::hits::IN_GO;
use unspool_capture::{Lack, Stamp};
use unspool_perf::record::{Hit, SampleRecord, Task};
use unspool_unwind::edges::RETURN;

use super::probes::{Find, Finder, LONGEST_SLEEP};
use super::source::{Again, Inputs, MaybeSource, Source, Transition};
use crate::engine::Engine;
use crate::event::{Event, EventKind, Moment, Plain, RawStack, SampleValue};
use crate::need::Want;
use crate::time::SECOND;
use calls::Call;
use census::Census;
use functions::{Group, OF_OTHER_ALLOCATOR, Role};
use phase::Phase;
use process::{GROUPS, Watched, emitting, is_in_allocator};
use sites::Survey;
use ticks::Ticks;

const MAX_PROCESSES: usize = 512;
/// The most windows that are open at once.
const MAX_WINDOWS: usize = 2;
/// Beside those in an allocator, the probes at `mmap` get this part of a share, so that both stay under 10% with the ticks.
const PART_OF_MAPPINGS: f64 = 0.4;
/// Placing a probe takes milliseconds, so a command's child gets those at `mmap` only at this age, unless it is a runtime.
const CHILDHOOD: u64 = SECOND / 4;

/// What is to be handled before the next record.
enum Sighting {
    /// With its role, arguments, instruction and stack pointers, and the nanoseconds that BPF has taken.
    Start(Role, [u64; 4], [u64; 2], u64),
    Hit(Role, Hit),
    Tick(u64),
}

struct Heaps {
    finder: Finder<Survey>,
    processes: FxHashMap<i32, Watched>,
    sighting: Option<(Task, u64, Sighting)>,
    /// Room for one stack.
    frames: Vec<u64>,
    is_attached: bool,
    is_exhaustive: bool,
    /// In nanoseconds.
    cost_of_hit: u64,
    ticks: Ticks,
    lost: u64,
    /// The processes past the limit.
    passed_over: u64,
    /// How many censuses have been started.
    censuses: u32,
    /// By program: how many of its processes had their own allocator probed, and the least part that was seen of one.
    programs: BTreeMap<String, (u64, Option<f64>)>,
    languages: BTreeSet<&'static str>,
}

pub(super) fn open(inputs: &mut Inputs<'_>, _: &mut Engine) -> MaybeSource {
    let (description, settings) = (inputs.description, &inputs.description.settings);
    let source = description
        .probe_cost
        .filter(|_| settings.memory == Some(true))
        .map(|cost| Heaps {
            finder: Finder::new(settings, Survey::of),
            processes: FxHashMap::default(),
            sighting: None,
            frames: Vec::new(),
            is_attached: description.is_attached,
            is_exhaustive: settings.is_exhaustive(),
            cost_of_hit: cost / 2,
            ticks: Ticks::of(description),
            lost: 0,
            passed_over: 0,
            censuses: 0,
            programs: BTreeMap::new(),
            languages: BTreeSet::new(),
        });
    Ok(source.map(|it| Box::new(it) as _))
}

impl Heaps {
    fn add(&mut self, finds: Vec<(i32, Find<Survey>)>, since: u64) {
        for (pid, find) in finds {
            self.languages.extend(find.2.language);
            if self.processes.len() < MAX_PROCESSES || self.processes.contains_key(&pid) {
                self.processes
                    .entry(pid)
                    .or_insert_with(|| Watched::new(pid, since, self.is_exhaustive))
                    .add(find);
            } else {
                self.passed_over += u64::from(!sites::file_name(&find.0.path).contains(".so"));
            }
        }
    }

    /// Places the probes that are wanted and lacking, and takes away those that have cost enough.
    fn attend(&mut self, engine: &mut Engine, is_late: bool) {
        let (now, is_attached) = (engine.now(), self.is_attached);
        let groups = || self.processes.values().flat_map(|it| &it.groups);
        let mut windows = groups()
            .filter(|it| it.calls.duty.deadline().is_some())
            .count();
        for watched in self.processes.values_mut() {
            let share = watched.share(now);
            let is_runtime = watched.files.iter().any(|it| it.2.language.is_some());
            let is_unseen = |it: &Survey| is_attached || it.is_self_contained;
            let is_ripe = !is_late
                || is_runtime
                || watched.files.iter().any(|it| is_unseen(&it.2))
                || now > watched.since + CHILDHOOD;
            for group in GROUPS.into_iter().filter(|_| is_ripe) {
                let is_second = group == Group::Mappings
                    && watched.groups[Group::Allocator as usize].has_had_probes;
                let share = share * if is_second { PART_OF_MAPPINGS } else { 1.0 };
                let duty = &mut watched.groups[group as usize].calls.duty;
                let is_due = !self.is_exhaustive && duty.is_due(now, share);
                match duty.phase {
                    Phase::Gap if !is_due || windows >= MAX_WINDOWS => continue,
                    Phase::Gap => windows += 1,
                    _ if is_due => {
                        watched.pause(engine, group);
                        continue;
                    }
                    Phase::Tail => continue,
                    _ => {}
                }
                let is_first = watched.place(engine, group, |it| {
                    group != Group::Allocator || is_unseen(it)
                });
                if is_first && is_late && group == Group::Allocator {
                    engine.lacks(Lack::HeapProbedLate, 1, &watched.program(engine));
                }
            }
        }
        let mut groups = self.processes.values().flat_map(|it| &it.groups);
        self.ticks
            .quicken(engine, groups.any(|it| it.calls.duty.is_brief()));
    }

    /// A process gets a census in its first gap.
    fn take_censuses(&mut self, engine: &mut Engine) {
        let mut running = self.processes.values().flat_map(|it| &it.census).count();
        for watched in self.processes.values_mut() {
            if watched.groups[Group::Allocator as usize].calls.duty.phase == Phase::Gap
                && running < census::MAX_AT_ONCE
                && !std::mem::replace(&mut watched.has_had_census, true)
            {
                watched.census = Census::start(engine, watched.pid, self.censuses);
                (running, self.censuses) = (running + 1, self.censuses + 1);
            }
            watched
                .census
                .take_if(|it| it.collect(engine, watched.pid).is_none());
        }
    }

    fn take(
        &mut self,
        engine: &mut Engine,
        task: Task,
        time: u64,
        sighting: Sighting,
    ) -> Option<()> {
        if std::mem::replace(&mut self.lost, engine.cx.rings.loss.samples()) != self.lost {
            self.processes
                .values_mut()
                .flat_map(|it| &mut it.groups)
                .for_each(|it| it.calls.note_gap());
        }
        let watched = self.processes.get_mut(&task.pid)?;
        let (role, pc, cost) = match sighting {
            Sighting::Tick(pc) => {
                return engine
                    .process(task.pid)
                    .map(|it| watched.tick(it, (time, self.ticks.period_at(time)), pc));
            }
            Sighting::Start(role, _, [pc, _], cost) => (role, pc, cost),
            Sighting::Hit(role, hit) => (role, hit.pc, 0),
        };
        engine.cx.pipeline.unwinder.traps.note(task, pc);
        let calls = &mut watched.groups
            [Some(role.group()).filter(|&it| it != Group::Library)? as usize]
            .calls;
        calls.duty.spend(time, self.cost_of_hit + cost);
        calls
            .duty
            .speed
            .hit(calls.duty.phase_at(time), role.is_free());
        if let Sighting::Start(_, arguments, [_, sp], _) = sighting {
            let end = engine
                .cx
                .pipeline
                .sinks
                .held
                .take(task.tid, time, &mut self.frames)?;
            let (process, is_mapping) =
                (engine.process(task.pid)?, role.group() == Group::Mappings);
            // After the marker comes `mmap` itself, which an allocator may have its own of.
            let mut callers = self.frames.iter().skip(1 + usize::from(is_mapping));
            let is_nested = || {
                callers.any(|&it| {
                    is_in_allocator(&watched.files, process, it.wrapping_sub(1), is_mapping)
                })
            };
            let origin = calls.ledger.origin(&self.frames, end, is_nested);
            // A mapping of the allocator's may still take the place of one of the program's.
            (is_mapping || !origin.is_nested).then_some(())?;
            emitting(engine, task.pid, |out| {
                calls.begin(
                    out,
                    task.tid,
                    Call {
                        role,
                        arguments,
                        time,
                        pc,
                        sp,
                        origin,
                    },
                )
            });
        } else if let Sighting::Hit(_, hit) = sighting {
            emitting(engine, task.pid, |out| {
                calls.hit(out, (task.tid, time), role, &hit)
            });
            if hit.cookie as u8 == RETURN {
                watched.note_return(hit.return_address);
                // A census would not count this block.
                if role.group() == Group::Allocator && hit.cookie & OF_OTHER_ALLOCATOR != 0 {
                    (watched.census, watched.has_had_census) = (None, true);
                }
            }
        }
        Some(())
    }

    /// A process's program has ended, or the recording has.
    fn finish(&mut self, engine: &mut Engine, pid: i32, time: u64) -> Option<()> {
        self.finder.forget(pid);
        let watched = self.processes.get_mut(&pid)?;
        let (part, name) = (watched.finish(engine, time), watched.program(engine));
        let (is_probed, is_go) = (
            watched.groups[Group::Allocator as usize].has_had_probes,
            watched.files.iter().any(|it| it.2.language == Some("Go")),
        );
        let is_seen = is_probed || is_go && watched.groups[Group::Mappings as usize].has_had_probes;
        if self.is_attached && !is_seen {
            engine.lacks(Lack::HeapNotProbed, 1, &name);
        }
        let is_its_own = watched
            .files
            .iter()
            .any(|it| (it.2.is_self_contained || is_go) && sites::file_name(&it.0.path) == name);
        let (count, least) = self.programs.entry(name).or_default();
        (*count, *least) = (
            *count + u64::from(is_seen && is_its_own),
            least.iter().copied().chain(part).reduce(f64::min),
        );
        Some(())
    }
}

impl Source for Heaps {
    fn prepare(&mut self, engine: &mut Engine) -> Result<(), String> {
        let finds = self.finder.search_targets(engine);
        // The probes would cost their most while the first stacks wait for these tables.
        for (pid, (mapping, ..)) in finds.iter().filter(|_| self.is_attached) {
            engine.satisfy(
                Want::Placement(mapping.start),
                Task {
                    pid: *pid,
                    tid: *pid,
                },
                engine.now(),
            );
        }
        self.add(finds, 0);
        self.attend(engine, false);
        let (mut all, has_sites) = (self.processes.values(), |it: &Watched| {
            it.files
                .iter()
                .any(|it| GROUPS.iter().any(|&group| it.2.has(group)))
        });
        let may_turn_up = !self.is_attached || !self.finder.changed.is_empty();
        match all.clone().flat_map(|it| &it.groups).any(|it| it.has_had_probes) || may_turn_up {
            true => Ok(()),
            false if all.any(has_sites) => Err("probes in its allocator were refused: org.unspool.record-own allows them only in your own files, so record as root".into()),
            false => Err("it has just ended, or has no allocator that probes can find, as when it is static and stripped, or of 32 bits: keep its symbol table, or start it with `unspool record --memory`".into()),
        }
    }

    fn start(&mut self, engine: &mut Engine) {
        self.finder.catch_up(engine);
    }

    fn run_until(&mut self, engine: &mut Engine, _: u64) {
        if let Some((task, time, sighting)) = self.sighting.take() {
            self.take(engine, task, time, sighting);
        }
    }

    #[inline]
    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        let (payload, task, time) = (sample.bpf_sample?.last, sample.task, stamp.time as u64);
        let Some((cookie, began)) = payload.probe() else {
            self.sighting = sample
                .wait
                .is_none()
                .then(|| (task, time, Sighting::Tick(payload.pc_and_sp()[0])));
            return None;
        };
        let (role, arguments) = (
            Role::in_cookie(cookie)?,
            payload.arguments(cookie & IN_GO != 0),
        );
        let cost = time.saturating_sub(began).min(SECOND / 1000);
        self.sighting = Some((
            task,
            time,
            Sighting::Start(role, arguments, payload.pc_and_sp(), cost),
        ));
        let (moment, key) = match role.group() {
            Group::Allocator => (Moment::AtAllocator, time),
            Group::Mappings => (Moment::InCall, time),
            Group::Library => (Moment::InOurLibrary, arguments[0]),
        };
        let raw = RawStack {
            moment,
            ..RawStack::of_record(sample)
        };
        Some(Event::new(
            task,
            time,
            EventKind::Sample(SampleValue::Held(key), raw),
        ))
    }

    fn hit(&mut self, task: Task, stamp: Stamp, hit: Hit) {
        self.sighting = Role::in_cookie(hit.cookie)
            .map(|role| (task, stamp.time as u64, Sighting::Hit(role, hit)));
    }

    fn map(&mut self, pid: i32) {
        self.finder.changed.insert(pid);
    }

    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {
        let time = stamp.time as u64;
        match step {
            Transition::Fork(_) if task.pid == task.tid => self.map(task.pid),
            Transition::Exec if !engine.awaits_exec() => {
                self.finish(engine, task.pid, time);
                self.is_attached
                    .then(|| engine.emit(&Event::plain(task, time, Plain::FreeAll)));
            }
            Transition::Exit if engine.is_last_thread(task) => {
                self.finish(engine, task.pid, time);
                self.finder.changed.remove(&task.pid);
                self.processes
                    .remove(&task.pid)
                    .into_iter()
                    .for_each(|it| it.close(engine));
            }
            _ => {}
        }
    }

    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        let now = engine.now();
        // A window that is over must not wait for a search.
        self.attend(engine, true);
        let finds = self.finder.search_changed(engine);
        if !finds.is_empty() {
            self.add(finds, now);
            self.attend(engine, true);
        }
        self.take_censuses(engine);
        let mut latest = now + LONGEST_SLEEP;
        for watched in self.processes.values_mut() {
            for calls in watched.groups.iter_mut().map(|it| &mut it.calls) {
                emitting(engine, watched.pid, |out| {
                    calls.ledger.settle(out, now, calls.duty.checked_until())
                });
                latest = latest.min(calls.duty.deadline().unwrap_or(latest));
            }
        }
        latest
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.finish(engine, pid, time);
            self.processes
                .remove(&pid)
                .into_iter()
                .for_each(|it| it.close(engine));
        }
        false
    }

    fn account(&mut self, engine: &mut Engine) {
        if self.passed_over > 0 && self.is_attached {
            engine.lacks(
                Lack::HeapNotProbed,
                self.passed_over,
                "the programs after the first 512",
            );
        }
        // The library has not seen these programs, but the probes have.
        engine.totals().shortfalls.retain_mut(|it| {
            let is_own = matches!(it.lack, Lack::StaticProgram | Lack::OwnAllocator);
            let probed = self
                .programs
                .get(&it.runtime)
                .filter(|_| is_own)
                .map_or(0, |it| it.0);
            it.samples = it.samples.saturating_sub(probed);
            probed == 0 || it.samples > 0
        });
        for (name, part) in self
            .programs
            .iter()
            .filter_map(|(name, it)| Some((name, it.1?)))
        {
            engine.lacks(Lack::BackedOff, (part * 1e6) as u64, name);
        }
        self.languages
            .iter()
            .for_each(|it| engine.lacks(Lack::OwnHeap, 1, it));
    }
}
