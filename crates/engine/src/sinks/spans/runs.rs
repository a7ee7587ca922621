//! The calls of a language's functions, which can have no probes. A call is a run of one thread's samples that
//! have the function on their stacks, under the same callers.

use std::hash::Hasher;

use rustc_hash::{FxHashMap, FxHasher};
use unspool_capture::{Role, Span, SpanKind, StackEnd, Stamp, Timing};
use unspool_runtimes::Catalog;

use super::names::SpanNames;
use crate::event::SampleValue;
use crate::sinks::buffer::Buffer;
use crate::sinks::sampled::Sampled;
use crate::span_words::Word;
use crate::time;

/// With more, those that are in no call are forgotten.
const MAX_THREADS: usize = 1 << 16;
/// A thread whose last sample is so many periods before the end has exited.
const QUIET_PERIODS: u64 = 16;

/// The number of a span's name, and a hash of the lines that have called it.
type Site = (u16, u64);

#[derive(Default)]
struct Thread {
    pid: i32,
    /// When its last sample ended.
    last: u64,
    /// Each with its start.
    open: Vec<(Site, u64)>,
}

pub(super) struct Runs {
    words: Vec<Word>,
    period: u64,
    /// For each function of the catalog that has been met, the number of its span's name.
    functions: FxHashMap<u32, Option<u16>>,
    threads: FxHashMap<i32, Thread>,
    /// Those of the present sample.
    sites: Vec<Site>,
    /// For the caller to take.
    pub ended: Vec<(Stamp, Span)>,
}

impl Runs {
    pub fn new(words: Vec<Word>, period: u64) -> Self {
        let (functions, threads, sites, ended) = Default::default();
        Self {
            words,
            period,
            functions,
            threads,
            sites,
            ended,
        }
    }

    /// Finds the outermost frame of each function, and says whether no frame is missing.
    fn find_sites(
        &mut self,
        sample: &Sampled<'_>,
        catalog: &Catalog,
        names: &mut SpanNames,
        out: &mut Buffer,
    ) -> bool {
        let (mut callers, mut is_whole) = (FxHasher::default(), sample.end == StackEnd::Whole);
        self.sites.clear();
        for &address in sample.stack[sample.user_start..].iter().rev() {
            let Some((function, role, name)) = catalog.function_at(address) else {
                continue;
            };
            is_whole &= role != Role::Gap;
            let number = *self.functions.entry(function).or_insert_with(|| {
                let name = String::from_utf8_lossy(name);
                let is_meant = matches!(role, Role::Language | Role::Enclosing)
                    && self.words.iter().any(|it| it.fits(&name));
                is_meant.then(|| names.number(out, Timing::Samples, &name))?
            });
            if let Some(number) =
                number.filter(|&number| is_whole && self.sites.iter().all(|it| it.0 != number))
            {
                self.sites.push((number, callers.finish()));
            }
            callers.write_u64(address);
        }
        is_whole
    }

    pub fn follow(
        &mut self,
        sample: &Sampled<'_>,
        catalog: &Catalog,
        names: &mut SpanNames,
        out: &mut Buffer,
    ) {
        let SampleValue::Measures(parts) = sample.value else {
            return;
        };
        let end = sample.stamp.time as u64;
        let age = parts
            .iter()
            .flatten()
            .map(|it| it.ended_ago + it.length.map_or(0, u64::from))
            .max();
        let (start, is_whole) = (
            end.saturating_sub(age.unwrap_or(0)),
            self.find_sites(sample, catalog, names, out),
        );
        if self.threads.len() >= MAX_THREADS {
            self.threads.retain(|_, it| !it.open.is_empty());
        }
        let thread = self.threads.entry(sample.tid).or_default();
        // The edge of a call is anywhere between two samples, of which a thread has one in each period.
        let margin = start.saturating_sub(thread.last).min(self.period) / 2;
        let is_over = |it: &mut (Site, u64)| is_whole && !self.sites.contains(&it.0);
        for ((name, _), began) in thread.open.extract_if(.., is_over) {
            let ended = thread.last + margin;
            let span = Span::new(
                SpanKind::Call,
                name,
                sample.tid,
                ended.saturating_sub(began),
            );
            self.ended.push((time::stamp(ended, thread.pid), span));
        }
        for &site in &self.sites {
            if thread.open.iter().all(|it| it.0.0 != site.0) {
                thread
                    .open
                    .push((site, start.saturating_sub(margin.max(1))));
            }
        }
        if is_whole || !self.sites.is_empty() {
            (thread.pid, thread.last) = (sample.stamp.pid, end);
        }
    }

    /// The calls that are still open.
    pub fn finish(self, time: u64) -> Vec<(Stamp, Span)> {
        let close = |(tid, thread): (i32, Thread)| {
            let (ended, has_exited) = (
                thread.last + self.period / 2,
                thread.last + QUIET_PERIODS * self.period < time,
            );
            thread
                .open
                .into_iter()
                .map(move |((name, _), began)| match has_exited {
                    true => (
                        time::stamp(ended, thread.pid),
                        Span::new(SpanKind::Call, name, tid, ended.saturating_sub(began)),
                    ),
                    false => (
                        time::stamp(time, thread.pid),
                        Span::new(SpanKind::Unfinished, name, tid, time.saturating_sub(began)),
                    ),
                })
        };
        self.threads.into_iter().flat_map(close).collect()
    }
}
