//! Each thread's samples in the order of time.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::State;

use crate::Profile;
use crate::sample::StackSample;

#[derive(Default)]
struct Timeline<'a> {
    all: Vec<&'a StackSample>,
    blocked: Vec<&'a StackSample>,
}

/// By the threads' ids.
pub(crate) struct Timelines<'a>(FxHashMap<i32, Timeline<'a>>);

impl<'a> Timelines<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut threads = FxHashMap::<_, Timeline<'_>>::default();
        for sample in &profile.samples {
            let tid = profile.threads[sample.thread as usize].tid;
            threads.entry(tid).or_default().all.push(sample);
        }
        for Timeline { all, blocked } in threads.values_mut() {
            all.sort_by_key(|it| it.time);
            blocked.extend(all.iter().filter(|it| it.state == State::Blocked));
        }
        Self(threads)
    }

    pub fn all(&self, tid: i32) -> &[&'a StackSample] {
        self.0.get(&tid).map_or(&[], |it| &it.all)
    }

    /// The times that a thread was blocked, split into those that ended before a time and the rest.
    pub fn blocked(&self, tid: i32, time: u64) -> (&[&'a StackSample], &[&'a StackSample]) {
        let waits = self.0.get(&tid).map_or(&[][..], |it| &it.blocked);
        waits.split_at(waits.partition_point(|it| it.time < time))
    }

    /// What a thread did after the start of a span and up to its end. A long wait is cut to that.
    pub fn during(&self, tid: i32, span: Range<u64>) -> impl Iterator<Item = StackSample> {
        let (all, Range { start, end }) = (self.all(tid), span);
        let later = &all[all.partition_point(|it| it.time <= start)..];
        let begun = later.iter().take_while(move |it| it.extent().start <= end);
        begun.filter_map(move |&&(mut part)| {
            if part.is_exact() {
                let from = part.start().max(start);
                part.time = part.time.min(end);
                part.weight = part.time.saturating_sub(from);
            }
            (part.weight > 0 && part.time <= end).then_some(part)
        })
    }
}
