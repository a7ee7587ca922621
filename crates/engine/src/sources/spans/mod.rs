//! The calls of native functions, timed by probes at their entries and exits. No return address is touched.

mod budget;
mod calls;
mod probes;
mod sites;

use unspool_bpf::hits::OF_HEAP;
use unspool_capture::{Lack, Span, SpanKind, Stamp, Timing};
use unspool_perf::record::{Hit, SampleRecord, Task};

use super::probes::LONGEST_SLEEP;
use super::source::{Again, Inputs, MaybeSource, Source, Transition};
use crate::engine::Engine;
use crate::event::{Event, Plain};
use crate::span_words::{MAX_FUNCTIONS, Word};
use budget::Budget;
use calls::Calls;
use probes::Probes;

/// The most return sites that get a probe.
const MAX_RETURN_SITES: usize = 256;

struct Spans {
    probes: Probes,
    calls: Calls,
    budget: Budget,
    /// What is to be handled before the next record.
    hit: Option<(Task, Stamp, Hit)>,
    visit: Option<(Stamp, Span)>,
    loss_epoch: u32,
}

pub(super) fn open(inputs: &mut Inputs<'_>, _: &mut Engine) -> MaybeSource {
    let (settings, cost) = (&inputs.description.settings, inputs.description.probe_cost);
    let source = settings.spans.as_ref().map(|lines| Spans {
        probes: Probes::new(Word::all(lines), settings, cost.is_some()),
        calls: Calls::default(),
        budget: Budget::new(cost.unwrap_or(0)),
        hit: None,
        visit: None,
        loss_epoch: 0,
    });
    Ok(source.map(|it| Box::new(it) as _))
}

impl Spans {
    fn emit_ended(&mut self, engine: &mut Engine) {
        for (stamp, span) in self
            .visit
            .take()
            .into_iter()
            .chain(self.calls.ended.drain(..))
        {
            engine.emit_plain(stamp, Plain::Span(span));
        }
    }

    fn take_hit(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, hit: Hit) {
        engine.cx.pipeline.unwinder.traps.note(task, hit.pc);
        let epoch = engine.cx.pipeline.table.loss_epoch();
        if std::mem::replace(&mut self.loss_epoch, epoch) != epoch {
            self.calls.abandon(stamp.time, |_, _| true);
        }
        if self.probes.dropped.contains(&calls::name_of(&hit)) {
            return;
        }
        self.calls.hit(task, stamp.time, hit);
        if let Some((name, rate)) = self.budget.spend(
            calls::name_of(&hit),
            [task.tid, !i32::from(stamp.cpu)],
            stamp.time as u64,
        ) {
            self.probes.drop_name(engine, name);
            self.calls.abandon(stamp.time, |_, it| it == name);
            let text = engine
                .cx
                .pipeline
                .sinks
                .spans
                .names
                .of(Timing::Probes)
                .find(|it| it.1 == name)
                .map(|it| it.0.to_owned());
            engine.lacks(Lack::CalledTooOften, rate, &text.unwrap_or_default());
        }
    }

    /// The numbers of the words that fit no function so far.
    fn unmatched(&self, engine: &Engine) -> Vec<usize> {
        let names = || {
            engine
                .cx
                .pipeline
                .sinks
                .spans
                .names
                .of(Timing::Samples)
                .map(|it| it.0)
        };
        let is_found = |word: &Word| {
            self.probes
                .found
                .iter()
                .map(String::as_str)
                .chain(names())
                .any(|it| word.fits(it))
        };
        Vec::from_iter((0..self.probes.words.len()).filter(|&it| !is_found(&self.probes.words[it])))
    }
}

impl Source for Spans {
    fn prepare(&mut self, engine: &mut Engine) -> Result<(), String> {
        // Nothing watches their cost until the recording begins, so they come after all searching.
        for find in self.probes.finder.search_targets(engine) {
            self.probes.place(engine, find, false);
        }
        // A command may be a script, and a language's functions are known only once they are sampled.
        let may_turn_up = engine.awaits_exec() || !self.probes.finder.changed.is_empty();
        let is_missing = |&it: &usize| {
            !may_turn_up
                && (self.probes.words[it].usdt().is_some() || !self.probes.has_met_runtime())
        };
        match self.unmatched(engine).into_iter().find(is_missing) {
            Some(word) => Err(unspool_account::no_such_function(
                &self.probes.with_nearest(engine, word),
            )),
            None => Ok(()),
        }
    }

    fn start(&mut self, engine: &mut Engine) {
        self.probes.finder.catch_up(engine);
    }

    fn run_until(&mut self, engine: &mut Engine, _: u64) {
        if let Some((task, stamp, hit)) = self.hit.take() {
            self.take_hit(engine, task, stamp, hit);
        }
        self.emit_ended(engine);
    }

    /// A goroutine's call may go on in any thread, so the capture is told which samples are its own.
    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        let task = self
            .calls
            .task_in_call(stamp.pid, sample.bpf_sample?.last.goroutine_record())?;
        let length = sample
            .wait
            .map_or(1, |it| (stamp.time as u64).saturating_sub(it.since));
        let mut visit = Span::new(SpanKind::Visit, 0, sample.task.tid, length);
        (visit.task, visit.count) = (task, 0);
        self.visit = Some((stamp, visit));
        None
    }

    fn hit(&mut self, task: Task, stamp: Stamp, hit: Hit) {
        self.hit = (hit.cookie & OF_HEAP == 0).then_some((task, stamp, hit));
    }

    fn map(&mut self, pid: i32) {
        self.probes.finder.changed.insert(pid);
    }

    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {
        match step {
            Transition::Fork(_) if task.pid == task.tid => return self.map(task.pid),
            // Its probes stay, since they are in files.
            Transition::Exec => {}
            Transition::Exit if engine.is_last_thread(task) => {
                // A process that lives for less than a batch can have no probe, but it may have lacked one.
                if self.probes.finder.changed.remove(&task.pid) {
                    for find in self.probes.finder.search_process(engine, task.pid) {
                        self.probes.place(engine, find, true);
                    }
                }
                self.probes.forget(engine, |it| it == task.pid);
            }
            _ => return,
        }
        self.probes.finder.forget(task.pid);
        self.calls.abandon(stamp.time, |pid, _| pid == task.pid);
        self.calls.return_sites.retain(|it, _| it.0 != task.pid);
    }

    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        for find in self.probes.finder.search_changed(engine) {
            self.probes.place(engine, find, true);
        }
        let has_room = self.calls.return_sites.len() <= MAX_RETURN_SITES;
        self.calls.return_sites.retain(|&site, since| {
            if since.is_none() && has_room {
                *since = Some(
                    self.probes
                        .place_return_site(engine, site)
                        .unwrap_or(u64::MAX),
                );
            }
            since.is_some()
        });
        engine.now() + LONGEST_SLEEP
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        self.probes.forget(engine, |_| true);
        self.calls.abandon(time as i64, |_, _| true);
        self.emit_ended(engine);
        false
    }

    fn account(&mut self, engine: &mut Engine) {
        for word in self.unmatched(engine) {
            let lines = self.probes.with_nearest(engine, word);
            engine.lacks(Lack::NoSuchFunction, 1, &lines);
        }
        let names = &engine.cx.pipeline.sinks.spans.names;
        if self.probes.found.len() > MAX_FUNCTIONS
            || names.of(Timing::Samples).len() == MAX_FUNCTIONS
        {
            let words = Vec::from_iter(self.probes.words.iter().map(|it| &it.text[..]));
            engine.lacks(Lack::TooManyFunctions, 1, &words.join(" or "));
        }
    }
}
