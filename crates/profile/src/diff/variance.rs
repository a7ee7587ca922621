//! How far sampling alone can move a function's weight in one recording.
//!
//! A clock's samples are evenly spaced, so they measure better than chance would. Half the squared
//! steps between neighbours estimate the variance. Between single samples, that is too high for a
//! quick loop over several functions; between blocks of them, for a program with phases.

use std::iter::zip;
use std::mem::replace;

use unspool_capture::Subject;

use super::sums::RunWeight;
use crate::sample::StackSample;
use crate::trie::{ROOT, path};
use crate::{CallTree, Profile};

const BLOCKS: usize = 50;
const LEAST_BLOCK: usize = 20;
/// So few blocks may agree by chance.
const MARGIN: f64 = 1.4;
/// Up to this many samples may have come together by chance, however evenly they are spaced.
const FEW_SAMPLES: f64 = 10.0;
/// A trace's times are exact, but include interruptions, which are taken to come in lumps of so many nanoseconds.
const INTERRUPTION: f64 = 250_000.0;

/// A recording's stacks, by function.
pub struct SampledStacks<'a> {
    pub profile: &'a Profile,
    pub tree: &'a CallTree,
    /// The tree's node for each of the profile's.
    pub places: &'a [u32],
}

impl SampledStacks<'_> {
    /// Sets each function's variances, for itself and in total, and that of the whole.
    pub fn add_variances(&self, readings: &mut [[RunWeight; 2]], whole: &mut RunWeight) {
        let (samples, flat) = (&self.profile.samples, readings.as_flattened_mut());
        match self.profile.summary.subject() {
            Subject::Calls => (flat.iter_mut().chain([whole]))
                .for_each(|it| it.variance = it.weight * INTERRUPTION),
            Subject::Allocations => {
                // A block that stands for `count` was taken with about one chance in so many.
                let of =
                    |it: &StackSample| (it.weight as f64).powi(2) * (1.0 - 1.0 / it.count as f64);
                let sums = self.sums(samples.iter().filter(|it| it.count > 1), flat.len(), of);
                whole.variance = sums.iter().step_by(2).sum();
                zip(flat, sums).for_each(|(it, sum)| it.variance = sum);
            }
            Subject::Samples | Subject::Tasks => {
                self.between_samples(flat);
                if samples.len() >= BLOCKS * LEAST_BLOCK {
                    self.between_blocks(flat);
                }
                let period = self.profile.summary.period().unwrap_or(1) as f64;
                for it in flat.iter_mut().chain([whole]) {
                    it.variance = it
                        .variance
                        .max(period * it.weight.min(FEW_SAMPLES * period));
                }
            }
        }
    }

    /// The functions of a node, innermost first.
    fn functions(&self, node: u32) -> impl Iterator<Item = usize> {
        path(&self.tree.nodes, node).map(|it| self.tree.key(it) as usize)
    }

    /// Adds up something of each sample, for each function itself and in total.
    fn sums<'s>(
        &self,
        samples: impl Iterator<Item = &'s StackSample>,
        len: usize,
        value: impl Fn(&StackSample) -> f64,
    ) -> Vec<f64> {
        let (mut sums, mut seen_in) = (vec![0.0; len], vec![usize::MAX; len / 2]);
        for (number, sample) in samples.enumerate() {
            let functions = self.functions(self.places[sample.stack as usize]);
            for (depth, function) in functions.enumerate() {
                if replace(&mut seen_in[function], number) != number {
                    sums[2 * function] += if depth == 0 { value(sample) } else { 0.0 };
                    sums[2 * function + 1] += value(sample);
                }
            }
        }
        sums
    }

    fn between_blocks(&self, readings: &mut [RunWeight]) {
        let (samples, len) = (&self.profile.samples, readings.len());
        let (mut variances, mut last) = (vec![0.0; len], Vec::new());
        for block in 0..BLOCKS {
            let [start, end] = [block, block + 1].map(|it| it * samples.len() / BLOCKS);
            let weights = self.sums(samples[start..end].iter(), len, |it| it.weight as f64);
            for (variance, (now, before)) in zip(&mut variances, zip(&weights, last)) {
                *variance += f64::powi(now - before, 2) / 2.0;
            }
            last = weights;
        }
        for (reading, variance) in zip(readings, variances) {
            reading.variance = reading.variance.min(MARGIN * variance);
        }
    }

    fn between_samples(&self, readings: &mut [RunWeight]) {
        let mut last = vec![ROOT; self.profile.threads.len()];
        // For each function, a sample that has it.
        let mut seen_in = vec![[usize::MAX; 2]; readings.len() / 2];
        let period = self.profile.summary.period().unwrap_or(1);
        for (number, it) in self.profile.samples.iter().enumerate() {
            let node = self.places[it.stack as usize];
            let pair = [replace(&mut last[it.thread as usize], node), node];
            if pair[0] == node {
                continue;
            }
            // A wait is measured to within a period.
            let step = if it.is_wait() { period } else { it.weight } as f64;
            let leaves = pair.map(|it| self.functions(it).next());
            for leaf in leaves.iter().flatten().filter(|_| leaves[0] != leaves[1]) {
                readings[2 * leaf].variance += step * step / 2.0;
            }
            for (side, node) in pair.into_iter().enumerate() {
                (self.functions(node)).for_each(|it| seen_in[it][side] = number);
            }
            for function in pair.into_iter().flat_map(|it| self.functions(it)) {
                if replace(&mut seen_in[function], [number; 2]) != [number; 2] {
                    readings[2 * function + 1].variance += step * step / 2.0;
                }
            }
        }
    }
}
