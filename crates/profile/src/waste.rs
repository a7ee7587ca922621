//! Allocations that a program could do without.

use unspool_symbolize::SourceFrame;

use crate::sample::StackSample;
use crate::{Amount, Profile};

/// A place with fewer is not worth a change.
const LEAST_BRIEF: u64 = 100;
const LEAST_REGROWN: u64 = 10;

/// Places, each with its last few frames, by the count of such blocks.
pub struct Waste {
    /// Of those that were freed within a millisecond.
    pub brief: Vec<(Vec<SourceFrame>, Amount)>,
    /// Of those that `realloc` grew from one that it had made before.
    pub regrown: Vec<(Vec<SourceFrame>, Amount)>,
}

impl Waste {
    /// None unless the profile has all blocks.
    pub fn of(profile: &Profile) -> Option<Self> {
        profile
            .summary
            .heap
            .filter(|it| it.measure == Default::default())?;
        let places = |is_such: fn(&StackSample) -> bool, least| {
            let groups = profile
                .by_origin(profile.samples.iter().filter(|it| is_such(it)))
                .into_iter();
            let sums = groups.map(|(frames, blocks)| {
                (frames, blocks.iter().map(|it| it.amount()).sum::<Amount>())
            });
            let mut all = Vec::from_iter(sums.filter(|it| it.1.count >= least));
            all.sort_by_key(|it| std::cmp::Reverse(it.1.count));
            all
        };
        Some(Self {
            brief: places(|it| it.is_brief && !it.is_regrown, LEAST_BRIEF),
            regrown: places(|it| it.is_regrown, LEAST_REGROWN),
        })
    }
}
