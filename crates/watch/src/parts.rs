//! An interval as profiles that a store takes with its default limits. Pyroscope's are the tightest.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;
use unspool_capture::State;
use unspool_import::requests::KINDS;
use unspool_profile::{DistinctStack, Filter, Location, Profile, TooManyStacks};

use crate::labels::{Labeller, Labels, Series};
use crate::stamps::since_1970;

/// It refuses a profile with over 16,000.
const MAX_STACKS: usize = 15_000;
/// The most bytes of a request that is not compressed. Its burst is twice that, and gRPC's limit four times.
pub(crate) const MAX_BYTES: usize = 1 << 20;

/// What an interval has of one kind of time.
pub struct Measured {
    pub(crate) profile: Profile,
    pub(crate) is_of_waits: bool,
}

/// Some stacks of one series.
pub struct Part<'a> {
    pub(crate) of: &'a Measured,
    pub(crate) labels: Labels,
    pub(crate) stacks: Vec<DistinctStack>,
    /// Whether each of those is of one thread, which is to be named.
    pub(crate) has_threads: bool,
    /// No encoding of it is larger.
    pub(crate) size: usize,
    /// Its place among those of its series.
    number: u32,
}

impl Measured {
    /// Its CPU time, and its waits if it has any.
    pub fn of(profile: Profile) -> Result<Vec<Self>, TooManyStacks> {
        if !profile.summary.account.is_wall() {
            return Ok(vec![Self {
                profile,
                is_of_waits: false,
            }]);
        }
        let select = |states: &[State]| {
            profile.select(&Filter {
                states: states.into(),
                ..Filter::default()
            })
        };
        Ok(vec![
            Self {
                profile: select(&[State::Running])?,
                is_of_waits: false,
            },
            Self {
                profile: select(&[State::Runnable, State::Blocked])?,
                is_of_waits: true,
            },
        ])
    }

    fn size_of(&self, location: Location<'_>) -> usize {
        let texts = location.frames.iter().map(|it| {
            40 + self.profile.function(it.function).name.len()
                + self.profile.names().text(it.file).len()
        });
        40 + texts.sum::<usize>()
    }

    /// With `has_threads`, the stacks of a series' threads are not added up.
    pub fn parts(&self, labeller: &Labeller, has_threads: bool) -> Vec<Part<'_>> {
        let (all, mut parts) = (self.profile.distinct_stacks(), Vec::new());
        for Series { labels, threads } in labeller.series(&self.profile) {
            let mut stacks = BTreeMap::<_, DistinctStack>::new();
            for &stack in threads.iter().flat_map(|&thread| {
                all[all.partition_point(|it| it.thread < thread)..]
                    .iter()
                    .take_while(move |it| it.thread == thread)
            }) {
                stacks
                    .entry((stack.id, has_threads.then_some(stack.thread)))
                    .and_modify(|it| it.amount += stack.amount)
                    .or_insert(stack);
            }
            let heading = 200
                + labels
                    .iter()
                    .map(|it| 16 + it.0.len() + it.1.len())
                    .sum::<usize>();
            let empty = |number| Part {
                of: self,
                labels: labels.clone(),
                stacks: Vec::new(),
                has_threads,
                size: heading,
                number,
            };
            let (mut part, mut seen, mut files) =
                (empty(0), FxHashSet::default(), FxHashSet::default());
            for stack in stacks.into_values() {
                if part.stacks.len() >= MAX_STACKS || part.size >= MAX_BYTES {
                    let next = empty(part.number + 1);
                    parts.push(std::mem::replace(&mut part, next));
                    (seen, files) = Default::default();
                }
                part.size += 24 + usize::from(has_threads) * 64;
                for it in self.profile.locations(stack) {
                    let file = it.file.filter(|it| files.insert(it.0));
                    part.size +=
                        3 + if seen.insert(it.id) {
                            self.size_of(it)
                        } else {
                            0
                        } + file.map_or(0, |it| 100 + it.0.len());
                }
                part.stacks.push(stack);
            }
            parts.push(part);
        }
        parts
    }
}

impl Part<'_> {
    pub(crate) fn kind(&self) -> &'static str {
        KINDS[usize::from(self.of.is_of_waits)]
    }

    /// The nanoseconds of one sample, if all have the same.
    pub(crate) fn period(&self) -> Option<u64> {
        let is_kept = |period: &u64| {
            self.stacks
                .iter()
                .all(|it| it.amount.samples.checked_mul(*period) == Some(it.amount.weight))
        };
        self.of
            .profile
            .summary
            .period()
            .filter(|it| !self.of.is_of_waits && is_kept(it))
    }

    /// Its start since 1970, and its length. A store takes two profiles of one series and one millisecond for copies.
    pub(crate) fn times(&self) -> [u64; 2] {
        let start = self.of.profile.started.map_or(Duration::ZERO, since_1970)
            + Duration::from_millis(self.number.into());
        [
            start.as_nanos() as u64,
            self.of.profile.summary.account.elapsed().unwrap_or(0),
        ]
    }
}
