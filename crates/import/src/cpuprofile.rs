//! V8's `.cpuprofile`: a tree of calls, and the node of each sample. Its times are in microseconds.

use std::io::Write;

use anyhow::{Context as _, ensure};
use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use unspool_capture::places::{Owner, Place, PlaceFrame};
use unspool_capture::{Import, MAX_ADDRESSES, Role, SampleEvent, Unit};

use crate::context::Context;
use crate::transcript::{ONLY_TASK, Transcript};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CpuProfile {
    nodes: Vec<Node>,
    start_time: f64,
    end_time: f64,
    samples: Vec<i64>,
    time_deltas: Vec<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    id: i64,
    call_frame: CallFrame,
    children: Vec<i64>,
    parent: Option<i64>,
    /// The lines of its own samples, which count from 1.
    position_ticks: Vec<Ticks>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    url: String,
    /// From 0, or negative.
    line_number: i64,
}

#[derive(Deserialize)]
struct Ticks {
    line: i64,
    ticks: u64,
}

pub(crate) fn fits(start: &str) -> bool {
    start.starts_with('{')
        && ["\"callFrame\"", "\"timeDeltas\""]
            .iter()
            .any(|it| start.contains(it))
}

impl Node {
    fn place(&self, line: i64) -> Place {
        let CallFrame {
            function_name,
            url,
            line_number,
        } = &self.call_frame;
        let file = url
            .strip_prefix("file://")
            .map_or(url.into(), |it| percent_decode_str(it).decode_utf8_lossy());
        let name = if function_name.is_empty() {
            "(anonymous)"
        } else {
            function_name
        };
        Place {
            owner: Owner::Runtime(Role::Language),
            library: String::new(),
            first_line: line_number.saturating_add(1).try_into().unwrap_or(0),
            frames: vec![PlaceFrame {
                name: name.into(),
                file: file.into(),
                line: line.try_into().unwrap_or(0),
                is_part: false,
            }],
        }
    }

    /// The file says how many samples each line has, but not which.
    fn next_line(&mut self) -> i64 {
        while self.position_ticks.pop_if(|it| it.ticks == 0).is_some() {}
        self.position_ticks.last_mut().map_or(0, |it| {
            it.ticks -= 1;
            it.line
        })
    }
}

pub(crate) fn convert(text: &str, out: impl Write, context: &Context<'_>) -> anyhow::Result<()> {
    context.choose(&["cpu"], 0)?;
    let mut profile: CpuProfile =
        serde_json::from_str(text).context("it is not a whole .cpuprofile")?;
    ensure!(
        profile.samples.len() == profile.time_deltas.len(),
        "its samples and their times differ in number"
    );
    let places = FxHashMap::from_iter(profile.nodes.iter().enumerate().map(|(at, it)| (it.id, at)));
    let mut parents = Vec::from_iter(
        profile
            .nodes
            .iter()
            .map(|it| places.get(&it.parent?).copied()),
    );
    for (at, node) in profile.nodes.iter().enumerate() {
        node.children
            .iter()
            .filter_map(|it| places.get(it))
            .for_each(|&child| parents[child] = Some(at));
    }
    let nanoseconds = |time: f64| (time * 1e3).round() as u64;
    let times = profile.time_deltas.iter().scan(0.0, |time, delta| {
        *time += delta;
        Some(nanoseconds(*time))
    });
    let mut samples = Vec::from_iter(times.zip(&profile.samples));
    samples.sort_by_key(|it| it.0);
    let (first, last) = (
        samples.first().map_or(0, |it| it.0),
        samples.last().map_or(0, |it| it.0),
    );
    let (end, period) = (
        nanoseconds(profile.end_time - profile.start_time).max(last),
        (last - first) / (samples.len().max(2) as u64 - 1),
    );
    let mut transcript = Transcript::new(
        out,
        Import::CpuProfile,
        SampleEvent::new("cpu", Unit::Nanoseconds, period.max(1)),
        context.modified,
    )?;
    transcript.name(ONLY_TASK, "all", None)?;
    let callers = Vec::from_iter(
        profile
            .nodes
            .iter()
            .map(|it| transcript.places.address(it.place(0))),
    );
    let (mut tips, mut stack) = (FxHashMap::default(), Vec::new());
    for (at, &(time, id)) in samples.iter().enumerate() {
        let tip = *places
            .get(id)
            .with_context(|| format!("a sample is of node {id}, which it lacks"))?;
        let node = &mut profile.nodes[tip];
        if node.call_frame.function_name == "(idle)" {
            continue;
        }
        let line = node.next_line();
        stack.clear();
        stack.push(
            *tips
                .entry((tip, line))
                .or_insert_with(|| transcript.places.address(node.place(line))),
        );
        let outer = std::iter::successors(parents[tip], |&it| parents[it]).take(MAX_ADDRESSES);
        stack.extend(
            outer
                .filter(|&it| profile.nodes[it].call_frame.function_name != "(root)")
                .map(|it| callers[it]),
        );
        // As in Chrome, a sample lasts until the next.
        let length = samples.get(at + 1).map_or(end, |it| it.0) - time;
        transcript.add(time, ONLY_TASK, &stack, [1, length.max(1)])?;
    }
    transcript.finish(end)
}
