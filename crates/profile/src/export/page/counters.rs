//! A page's tracks of values that change over time.

use serde_json::{Value, json};
use unspool_account::brief;
use unspool_capture::Unit;

use crate::{Profile, Series, printable};

/// The most counters that get a track, and the points of each.
const MAX_TRACKS: usize = 12;
const POINTS: u64 = 4000;

fn part_at(time: u64, duration: u64) -> usize {
    (time / duration.div_ceil(POINTS).max(1)).min(POINTS - 1) as usize
}

/// Its highest value in each equal part of the recording. Of a sum, that is how fast it grew.
fn heights(series: &Series, duration: u64) -> Vec<f64> {
    let (mut all, part) = (vec![0.0_f64; POINTS as usize], |time| {
        part_at(time, duration)
    });
    let last = series
        .points
        .last()
        .map(|&(time, value)| (if series.is_bytes() { time } else { duration }, value));
    for (&(start, value), (end, next)) in series
        .points
        .iter()
        .zip(series.points.iter().copied().skip(1).chain(last))
    {
        let height = if series.is_sum() {
            1e9 * (next - value) / (end - start).max(1) as f64
        } else {
            value
        };
        all[part(start)..=part(end.max(start))]
            .iter_mut()
            .for_each(|it| *it = it.max(height));
    }
    all
}

/// The most bytes that were live in each part, or nothing if the profile is not of blocks.
fn heap(profile: &Profile) -> Option<Value> {
    profile.summary.heap?;
    let blocks = profile.samples.iter().filter(|it| !it.is_sum);
    let steps =
        blocks.flat_map(|it| [(it.time, it.weight as f64), (it.until, -(it.weight as f64))]);
    let mut steps = Vec::from_iter(steps);
    steps.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let (duration, mut live) = (profile.summary.duration.as_nanos() as u64, 0.0);
    let (mut heights, mut reached) = (vec![0.0_f64; POINTS as usize], 0);
    for (time, step) in steps {
        let part = part_at(time, duration);
        (heights[reached..=part].iter_mut()).for_each(|it| *it = it.max(live));
        (live, reached) = (live + step, part);
    }
    let mark = profile.summary.account.mark();
    Some(track(&heights, |most| {
        format!("Heap ≤ {mark}{}", brief(Unit::Bytes, most as u64))
    }))
}

/// `label` is given the highest value.
fn track(heights: &[f64], label: impl FnOnce(f64) -> String) -> Value {
    let most = heights.iter().copied().fold(0.0, f64::max);
    let percents = heights.iter().map(|it| (100.0 * it / most).ceil() as u8);
    json!({"label": printable(label(most)), "heights": Vec::from_iter(percents)})
}

pub fn tracks(profile: &Profile) -> Value {
    let process = |pid| {
        profile
            .threads
            .iter()
            .rfind(|it| it.pid == pid)
            .map(|it| &it.process)
    };
    let all = profile
        .summary
        .counters
        .iter()
        .filter(|it| it.size_class().is_none())
        .filter(|it| it.height() > 0.0 && it.name != unspool_capture::usage::IN_FILES);
    let mut all = Vec::from_iter(all.filter(|it| !it.is_bytes() || process(it.pid).is_some()));
    all.sort_by_key(|it| {
        std::cmp::Reverse(if it.is_bytes() {
            it.points.len()
        } else {
            usize::MAX
        })
    });
    let of_series = |series: &&Series| {
        let heights = heights(series, profile.summary.duration.as_nanos() as u64);
        track(&heights, |most| {
            match process(series.pid).filter(|_| series.is_bytes()) {
                Some(name) => format!(
                    "{} ≤ {}{}, {name} ({})",
                    series.name,
                    brief(Unit::Bytes, most as u64),
                    if series.is_sum() { "/s" } else { "" },
                    series.pid
                ),
                None => format!("{}: {} ≤ {most:.0}", series.category, series.name),
            }
        })
    };
    heap(profile)
        .into_iter()
        .chain(all.iter().take(MAX_TRACKS).map(of_series))
        .collect()
}
