//! Slow calls against typical ones.

pub(crate) mod calls;
pub(crate) mod contrast;
pub(crate) mod lengths;
mod picture;
mod select;

use unspool_capture::{State, Timing};

use crate::sample::StackSample;
use crate::timelines::Timelines;
use crate::{Profile, TooManyStacks, Whereabouts, nanoseconds};
use calls::{Call, Timed};
use contrast::Contrast;
use lengths::Lengths;

/// Unless a time is given, the slow calls are the longest one in so many, if they took this many times the median.
const ONE_SLOW_IN: usize = 100;
const LEAST_SLOWNESS: f64 = 1.5;
/// Of the longest so many unfinished calls, those hang that had their function on the stack for this much of the time.
const MAX_HUNG: usize = 256;
const HUNG_SHARE: f64 = 0.8;
/// Where a call hangs goes by its last so many nanoseconds, since a signal that ends it makes it run for a moment.
const LAST_MOMENTS: u64 = 10_000_000;

/// What is known of the selected calls of one name.
pub struct SpanReport<'a> {
    /// Their name.
    pub timed: &'a Timed,
    /// Their lengths.
    pub lengths: Lengths,
    /// The longest first.
    pub calls: Vec<Call>,
    /// The slow ones are those above this many nanoseconds.
    pub threshold: u64,
}

/// A slow call that had not ended, with the last that was seen of it.
pub struct Hung {
    /// It took at least this long.
    pub call: Call,
    /// What it was doing.
    pub state: State,
    /// Where.
    pub at: Whereabouts,
}

/// The heaviest of the last few samples, leaving out waits for a CPU.
fn last_seen<'a>(samples: impl Iterator<Item = &'a StackSample>) -> Option<&'a StackSample> {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by_key(|it| (it.state != State::Runnable, it.time));
    let mut later = 0_u64;
    let last = samples.into_iter().rev().take_while(|it| {
        let is_late = later < LAST_MOMENTS;
        later = later.saturating_add(it.weight);
        is_late
    });
    last.max_by_key(|it| (it.state != State::Runnable, it.weight, it.time))
}

impl Profile {
    /// A span of an overloaded function has its parameters, and the function has them if another of its name was sampled.
    fn is_timed_as(&self, function: u32, span: &str) -> bool {
        let function = self.function(function);
        let rest = span.strip_prefix(&function.name[..]);
        function.plain_name() == span || rest.is_some_and(|it| it.is_empty() || it.starts_with('('))
    }

    /// The name with the most time first.
    pub fn spans(&self) -> Vec<SpanReport<'_>> {
        let summary = &self.summary;
        let settings = summary.account.description.as_ref().map(|it| &it.settings);
        let recorded = settings
            .and_then(|it| it.slower_than)
            .map(|it| 1000 * u64::from(it));
        let given = summary
            .slower_than
            .map(|it| nanoseconds(Some(it), 0))
            .max(recorded);
        // Calls that were only counted have no time and no thread.
        let is_whole = summary.from.is_none() && summary.to.is_none() && !summary.is_of_some_tasks;
        let mut all = Vec::from_iter(self.chosen_calls().into_iter().map(|(timed, mut calls)| {
            calls.retain(|it| is_whole || it.length > recorded.unwrap_or(0));
            let counted = timed.counted.iter().copied().filter(|_| is_whole);
            let lengths = Lengths::of(
                calls
                    .iter()
                    .map(|it| (it.length, 1))
                    .chain(counted)
                    .collect(),
            );
            let longest_usual = calls
                .get(calls.len().div_ceil(ONE_SLOW_IN))
                .map_or(u64::MAX, |it| it.length);
            let threshold =
                given.unwrap_or(longest_usual.max((lengths.median as f64 * LEAST_SLOWNESS) as u64));
            SpanReport {
                timed,
                lengths,
                calls,
                threshold,
            }
        }));
        all.sort_by_key(|it| std::cmp::Reverse(it.lengths.total));
        all
    }
}

impl SpanReport<'_> {
    /// None if no call is slow. `whole` has every thread, state and moment, and the waits of goroutines.
    pub fn contrast<'a>(&self, whole: &'a Profile) -> Result<Option<Contrast<'a>>, TooManyStacks> {
        let slow = &self.calls[..self.calls.partition_point(|it| it.length > self.threshold)];
        let rest = &self.timed.calls[self
            .timed
            .calls
            .partition_point(|it| it.length > self.threshold)..];
        let rest = Some(&self.calls[slow.len()..])
            .filter(|it| !it.is_empty())
            .unwrap_or(rest);
        let (typical, spans) = (
            &rest[rest.len() / 4..rest.len() - rest.len() / 4],
            &whole.summary.spans,
        );
        let contrast = || {
            Contrast::of(
                whole,
                &Timelines::of(whole),
                spans,
                &self.timed.name,
                [typical, slow],
            )
        };
        (!slow.is_empty()).then(contrast).transpose()
    }

    /// The unfinished calls that were slow and still on a stack, the longest first.
    pub fn hung(&self, whole: &Profile) -> Vec<Hung> {
        let least = self.threshold.min(self.lengths.longest);
        let mut calls = Vec::from_iter(self.timed.open.iter().filter(|it| it.length > least));
        if calls.is_empty() {
            return Vec::new();
        }
        calls.sort_by_key(|it| std::cmp::Reverse(it.length));
        let (timelines, passes) = (
            Timelines::of(whole),
            whole.stacks_through(|it| whole.is_timed_as(it, &self.timed.name)),
        );
        let hung = |&call: &Call| {
            let stretches = whole.summary.spans.stretches(&call);
            let samples = Vec::from_iter(stretches.flat_map(|it| timelines.during(it.0, it.1)));
            let inside = || samples.iter().filter(|it| passes[it.stack as usize]);
            let last = last_seen(inside())?;
            let is_inside =
                inside().map(|it| it.weight as f64).sum::<f64>() > HUNG_SHARE * call.length as f64;
            is_inside.then(|| Hung {
                call,
                state: last.state,
                at: whole.whereabouts(last.stack),
            })
        };
        calls.into_iter().take(MAX_HUNG).filter_map(hung).collect()
    }

    /// The share of the function's time that is in none of its timed calls, as where it was inlined.
    pub fn untimed_share(&self, whole: &Profile) -> f64 {
        let passes = whole.stacks_through(|it| whole.is_timed_as(it, &self.timed.name));
        let weigh = |it: &StackSample| it.weight as f64 * f64::from(passes[it.stack as usize]);
        let all: f64 = whole.samples.iter().map(weigh).sum();
        let inside: f64 = whole
            .samples_in(&[&self.timed.calls[..], &self.timed.open].concat())
            .iter()
            .map(weigh)
            .sum();
        // Each call spends a part of its probes' time before it begins or after it ends.
        let description = whole.summary.account.description.as_ref();
        let probes = description.and_then(|it| it.probe_cost).unwrap_or(0) as f64
            * self.timed.calls.len() as f64;
        let timed: f64 = self
            .timed
            .calls
            .iter()
            .chain(&self.timed.open)
            .map(|it| it.length as f64)
            .sum();
        match all - inside - probes {
            outside if outside > 0.0 && self.timed.timing == Timing::Probes => {
                outside / (outside + timed)
            }
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_as_a_call_is_killed_does_not_hide_where_it_hung() {
        let state_after = |ticks: u64| {
            let sample = |time, weight, state| StackSample {
                time,
                weight,
                state,
                ..StackSample::default()
            };
            let mut all = vec![
                sample(0, 1_000_000_000, State::Blocked),
                sample(1, 50_000_000, State::Runnable),
            ];
            all.extend((0..ticks).map(|it| sample(2 + it, 1_000_000, State::Running)));
            last_seen(all.iter()).unwrap().state
        };
        assert_eq!(
            [0, 2, 50].map(state_after),
            [State::Blocked, State::Blocked, State::Running]
        );
    }
}
