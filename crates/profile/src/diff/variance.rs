//! How far sampling alone can move a function's weight in one recording.
//!
//! A clock's samples are evenly spaced, so they measure better than chance would. Half the squared
//! steps between neighbours estimate the variance. Between single samples, that is too high for a
//! quick loop over several functions; between blocks of them, for a program with phases.

use unspool_capture::Subject;

use super::noise::Reading;
use crate::trie::{ROOT, path};
use crate::{CallTree, Profile};

const BLOCKS: usize = 50;
const LEAST_BLOCK: usize = 20;
/// So few blocks may agree by chance.
const MARGIN: f64 = 1.4;
/// A trace's times are exact, but include interruptions, which are taken to come in lumps of so many nanoseconds.
const INTERRUPTION: f64 = 250_000.0;

/// Sets each function's variances, for itself and in total.
pub fn add(profile: &Profile, tree: &CallTree, places: &[u32], readings: &mut [[Reading; 2]]) {
    match profile.summary.subject() {
        Subject::Calls => {
            return readings
                .as_flattened_mut()
                .iter_mut()
                .for_each(|it| it.variance = it.weight * INTERRUPTION);
        }
        Subject::Allocations => return of_blocks(profile, tree, places, readings),
        _ => between_samples(profile, tree, places, readings),
    }
    if profile.samples.len() >= BLOCKS * LEAST_BLOCK {
        let by_blocks = between_blocks(profile, tree, places, readings.len());
        for (reading, variance) in readings.as_flattened_mut().iter_mut().zip(by_blocks) {
            reading.variance = reading.variance.min(MARGIN * variance);
        }
    }
}

/// A block that stands for `count` was taken with about one chance in so many.
fn of_blocks(profile: &Profile, tree: &CallTree, places: &[u32], readings: &mut [[Reading; 2]]) {
    let mut seen_in = vec![usize::MAX; readings.len()];
    for (number, block) in profile
        .samples
        .iter()
        .enumerate()
        .filter(|it| it.1.count > 1)
    {
        let variance = (block.weight as f64).powi(2) * (1.0 - 1.0 / f64::from(block.count));
        for (depth, node) in path(&tree.nodes, places[block.stack as usize]).enumerate() {
            let function = tree.key(node) as usize;
            if std::mem::replace(&mut seen_in[function], number) != number {
                (readings[function][usize::from(depth > 0)..].iter_mut())
                    .for_each(|it| it.variance += variance);
            }
        }
    }
}

fn between_blocks(
    profile: &Profile,
    tree: &CallTree,
    places: &[u32],
    functions: usize,
) -> Vec<f64> {
    let (mut variances, mut last) = (vec![0.0; 2 * functions], None::<Vec<f64>>);
    let (mut seen_in, mut number) = (vec![0; functions], 0_usize);
    for block in 0..BLOCKS {
        let [start, end] = [block, block + 1].map(|it| it * profile.samples.len() / BLOCKS);
        let mut weights = vec![0.0; 2 * functions];
        for sample in &profile.samples[start..end] {
            number += 1;
            for (depth, node) in path(&tree.nodes, places[sample.stack as usize]).enumerate() {
                let function = tree.key(node) as usize;
                if std::mem::replace(&mut seen_in[function], number) != number {
                    weights[2 * function] += if depth == 0 {
                        sample.weight as f64
                    } else {
                        0.0
                    };
                    weights[2 * function + 1] += sample.weight as f64;
                }
            }
        }
        for ((variance, now), before) in variances
            .iter_mut()
            .zip(&weights)
            .zip(last.iter().flatten())
        {
            *variance += (now - before).powi(2) / 2.0;
        }
        last = Some(weights);
    }
    variances
}

fn between_samples(
    profile: &Profile,
    tree: &CallTree,
    places: &[u32],
    readings: &mut [[Reading; 2]],
) {
    let mut last = vec![ROOT; profile.threads.len()];
    // For each function, a sample that has it. A wait is measured to within a period.
    let (mut seen_in, period) = (
        vec![[usize::MAX; 2]; readings.len()],
        profile.summary.period().unwrap_or(1),
    );
    for (number, sample) in profile.samples.iter().enumerate() {
        let node = places[sample.stack as usize];
        let pair = [
            std::mem::replace(&mut last[sample.thread as usize], node),
            node,
        ];
        if pair[0] == node {
            continue;
        }
        let step = if sample.is_wait() {
            period
        } else {
            sample.weight
        } as f64;
        let leaves = pair.map(|it| (it != ROOT).then(|| tree.key(it) as usize));
        for leaf in leaves
            .into_iter()
            .flatten()
            .filter(|_| leaves[0] != leaves[1])
        {
            readings[leaf][0].variance += step * step / 2.0;
        }
        for (side, node) in pair.into_iter().enumerate() {
            path(&tree.nodes, node).for_each(|it| seen_in[tree.key(it) as usize][side] = number);
        }
        for function in pair
            .into_iter()
            .flat_map(|it| path(&tree.nodes, it))
            .map(|it| tree.key(it) as usize)
        {
            if std::mem::replace(&mut seen_in[function], [number; 2]) != [number; 2] {
                readings[function][1].variance += step * step / 2.0;
            }
        }
    }
}
