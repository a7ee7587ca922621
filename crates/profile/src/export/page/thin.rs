//! Keeping a part of a profile that is too large for a browser, without biasing any share.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::sample::StackSample;
use crate::trie::path;
use crate::{Filter, HeapMeasure, HeapSums, Profile, TooManyStacks};

/// With more frames in its tree, or more samples, the page would not answer a click in time.
const MAX_FRAMES: usize = 4_000_000;
const MAX_SAMPLES: usize = 1_200_000;

fn frames_in(profile: &Profile, samples: &[StackSample]) -> usize {
    let (mut is_counted, mut count) = (vec![false; profile.stacks.len()], 0);
    for sample in samples {
        let nodes = path(&profile.stacks, sample.stack);
        let new = nodes.take_while(|&it| !std::mem::replace(&mut is_counted[it as usize], true));
        count += new.map(|it| profile.frames(it).len()).sum::<usize>();
    }
    count
}

/// Each stretch of a thread's samples that weighs `least` is stood for by one of them, which is
/// chosen at random by weight. So the totals of threads, states and measures of memory stay exact.
fn one_in_each<'a>(
    samples: impl Iterator<Item = &'a StackSample>,
    least: u64,
    heap: Option<HeapSums>,
) -> Vec<StackSample> {
    let (mut kept, mut open) = (Vec::new(), FxHashMap::<_, StackSample>::default());
    for (at, sample) in samples.enumerate() {
        let measures = heap.map(|heap| HeapMeasure::ALL.map(|it| heap.counts(sample, it)));
        let key = (sample.thread, sample.state.code(), measures);
        let chosen = match sample.weight >= least {
            true => *sample,
            false => open.remove(&key).map_or(*sample, |before| {
                let weight = before.weight.saturating_add(sample.weight);
                let dice = FxBuildHasher.hash_one(FxBuildHasher.hash_one(at)) % weight.max(1);
                let mut chosen = if dice < sample.weight {
                    *sample
                } else {
                    before
                };
                let count = f64::from(chosen.count) * weight as f64 / chosen.weight.max(1) as f64;
                // Rounded up or down by chance.
                let fraction = (FxBuildHasher.hash_one(at) >> 20 & 1023) as f64 / 1024.0;
                (chosen.weight, chosen.count) = (weight, (count + fraction) as u32);
                chosen
            }),
        };
        match chosen.weight >= least {
            true => kept.push(chosen),
            false => drop(open.insert(key, chosen)),
        }
    }
    kept.extend(open.into_values());
    kept
}

/// None if the profile fits as it is.
pub fn to_fit(profile: &Profile) -> Result<Option<Profile>, TooManyStacks> {
    let fits = |samples: &[StackSample]| {
        samples.len() <= MAX_SAMPLES && frames_in(profile, samples) <= MAX_FRAMES
    };
    if fits(&profile.samples) {
        return Ok(None);
    }
    let even = profile.summary.total.weight / (16 * MAX_SAMPLES as u64);
    let usual = profile.summary.period().unwrap_or(even).max(1);
    let (mut least, heap) = (usual, profile.summary.heap);
    // The peak and the leaks are mostly a small part of all blocks, of which thinning would leave little.
    let is_rare = |it: &StackSample| {
        it.is_live || heap.is_some_and(|heap| heap.counts(it, HeapMeasure::Peak))
    };
    let mut rare = Vec::from_iter(profile.samples.iter().copied().filter(is_rare));
    let spares = rare.len() <= MAX_SAMPLES / 2 && frames_in(profile, &rare) <= MAX_FRAMES / 2;
    rare.retain(|_| spares);
    let others = || profile.samples.iter().filter(|it| !(spares && is_rare(it)));
    let samples = loop {
        least = least.saturating_add((least / usual / 3).max(1).saturating_mul(usual));
        let mut samples = one_in_each(others(), least, heap);
        samples.extend(&rare);
        if least == u64::MAX || fits(&samples) {
            break samples;
        }
    };
    profile.select_among(&samples, &Filter::default()).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_is_in_step_with_the_thinning_keeps_its_shares_and_its_total() {
        let sample = |time: u64| StackSample {
            time,
            weight: if time == 7 { 9000 } else { 10 },
            stack: if time == 7 { 9 } else { time as u32 % 4 },
            ..StackSample::default()
        };
        let kept = one_in_each(Vec::from_iter((0..40_003).map(sample)).iter(), 40, None);
        let of = |stack| kept.iter().filter(move |it| it.stack == stack);
        let [usual @ .., long] = [0, 1, 2, 3, 9].map(|it| of(it).map(|it| it.weight).sum::<u64>());
        let sum: u64 = usual.iter().sum();
        assert_eq!((kept.len(), long, sum), (10_002, 9000, 400_020));
        let is_fair = usual.iter().all(|it| it.abs_diff(100_000) < 5000);
        assert!(is_fair, "{usual:?}");
    }
}
