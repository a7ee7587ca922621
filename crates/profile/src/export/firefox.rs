//! The Firefox Profiler's processed format, version 55: one track for each thread, with every
//! sample's time.
//!
//! The `fxprof-processed-profile` crate keeps every thread's tables until the end, which takes
//! over 600 MiB for a million samples, and it has no lines. Here each thread is written in turn.

mod calls;
mod counters;
mod markers;
mod tables;

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_capture::Subject;

use crate::sample::StackSample;
use crate::{Call, Holders, Profile, Thread, Waker, printable};
use markers::{MAX_SPANS, Marker, marker_table};
use tables::{CATEGORIES, TrackTables, USUAL_INTERVAL, milliseconds};

/// The Profiler draws a thread's last stretch of a trace this long.
const TRACE_INTERVAL: u64 = 1000;

/// Waits are spread over about this many samples at most.
const MAX_MOMENTS: u64 = 500_000;

/// The samples of one thread, under its last name.
struct Track<'a> {
    thread: &'a Thread,
    /// The Profiler tells processes and threads apart by these.
    pid: String,
    tid: String,
    process_start: u64,
    samples: &'a [StackSample],
}

#[derive(serde::Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    description: Value,
    #[serde(flatten)]
    tables: TrackTables<'a>,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let summary = &profile.summary;
    let interval = summary.interval().unwrap_or(match summary.subject() {
        Subject::Calls => TRACE_INTERVAL,
        _ => USUAL_INTERVAL,
    });
    let mut samples = profile.samples.clone();
    let tracks = tracks(profile, &mut samples);
    let sources = profile.names().sources();
    let step = interval.max(summary.total.weight / MAX_MOMENTS);
    let meta = meta(profile, &tracks, interval);
    let main_track = |pid| {
        let (number, track) = tracks
            .iter()
            .enumerate()
            .rfind(|it| (it.1.thread.pid, it.1.thread.tid) == (pid, pid))?;
        Some((number, &track.pid[..]))
    };
    let counters = counters::all(profile, main_track);
    // With only some of the samples, a handover may be missing.
    let holders = Holders::of(profile).filter(|_| summary.total.samples == summary.recorded());
    let mut spans = FxHashMap::<i32, Vec<(usize, Call)>>::default();
    for (timed, calls) in profile.chosen_calls() {
        let name = summary
            .spans
            .names()
            .position(|it| it == timed.name)
            .unwrap_or(0);
        calls
            .into_iter()
            .take(MAX_SPANS)
            .for_each(|it| spans.entry(it.tid).or_default().push((name, it)));
    }
    write!(
        out,
        r#"{{"meta":{meta},"libs":[],"pages":[],"counters":{counters},"threads":["#
    )?;
    for (number, track) in tracks.iter().enumerate() {
        if number > 0 {
            out.write_all(b",")?;
        }
        let moments = spread(track.samples, step);
        let tables = TrackTables::new(profile, &sources, &moments);
        let mut description = track.description(interval);
        description["markers"] = match summary.subject() {
            Subject::Calls => calls::markers(profile, track.samples, &tables),
            _ => {
                let waits = wait_markers(profile, holders.as_ref(), track, interval, &tables);
                let spans = spans
                    .get(&track.thread.tid)
                    .into_iter()
                    .flatten()
                    .filter(|it| it.1.end() >= track.samples[0].start());
                let spans = spans.map(|&(name, it)| {
                    Marker::of_call(tables.name_of_span(name), it.start..it.end())
                });
                marker_table(waits.into_iter().chain(spans).collect())
            }
        };
        let written = Written {
            description,
            tables,
        };
        serde_json::to_writer(&mut *out, &written)?;
    }
    out.write_all(b"]}")
}

/// The Profiler takes a sample for a moment, so a long wait becomes one for each `step`.
fn spread(samples: &[StackSample], step: u64) -> Vec<StackSample> {
    let pieces = |sample: &StackSample| {
        let sample = *sample;
        let steps = (sample.weight / step).clamp(1, MAX_MOMENTS);
        let count = if sample.is_wait() { steps } else { 1 };
        let (weight, rest) = (sample.weight / count, sample.weight % count);
        (0..count).map(move |at| StackSample {
            time: sample.start() + at * weight,
            weight: weight + u64::from(at < rest),
            ..sample
        })
    };
    let mut moments = Vec::from_iter(samples.iter().flat_map(pieces));
    moments.sort_by_key(|it| it.time);
    moments
}

/// A span for each wait whose length is known, rather than sampled.
fn wait_markers(
    profile: &Profile,
    holders: Option<&Holders<'_>>,
    track: &Track<'_>,
    period: u64,
    tables: &TrackTables<'_>,
) -> Vec<Marker> {
    let is_exact =
        |it: &&StackSample| it.is_wait() && it.weight > period && !it.weight.is_multiple_of(period);
    let woken_by = |it: &Waker| format!("woken by {} ({})", printable(&*it.name()), it.tid);
    let marker = |wait: &StackSample| {
        let mut ending = profile.waker(wait).map(woken_by).unwrap_or_default();
        let holder = holders
            .filter(|_| !ending.is_empty())
            .and_then(|it| it.main_holder(track.thread.tid, wait));
        ending.extend(holder.map(|it| format!(", but mostly held up by thread {it}")));
        Marker {
            name: tables.name_of(wait.state),
            category: tables::category(wait.kind_of_wait()),
            data: json!({"type": "Wait", "waker": ending}),
            time: wait.start()..wait.time,
        }
    };
    track.samples.iter().filter(is_exact).map(marker).collect()
}

/// Sorts `samples` into tracks. A thread keeps its track when it is renamed, but not at an exec.
fn tracks<'a>(profile: &'a Profile, samples: &'a mut [StackSample]) -> Vec<Track<'a>> {
    let thread = |sample: &StackSample| &profile.threads[sample.thread as usize];
    let process = |sample: &StackSample| (thread(sample).process_id, &thread(sample).process);
    samples.sort_by_key(|sample| (process(sample), thread(sample).tid, sample.time));
    let (mut pids, mut tids) = (FxHashMap::default(), FxHashMap::default());
    let mut tracks = Vec::new();
    for of_process in samples.chunk_by(|a, b| process(a) == process(b)) {
        let pid = distinct(&mut pids, thread(&of_process[0]).pid);
        let start = of_process.iter().map(StackSample::start).min();
        for samples in of_process.chunk_by(|a, b| thread(a).tid == thread(b).tid) {
            let thread = thread(&samples[samples.len() - 1]);
            tracks.push(Track {
                thread,
                pid: pid.clone(),
                tid: distinct(&mut tids, thread.tid),
                process_start: start.unwrap_or(0),
                samples,
            });
        }
    }
    tracks
}

/// `7` for an id's first use, then `7.1`, `7.2` and so on.
fn distinct(uses: &mut FxHashMap<i32, u32>, id: i32) -> String {
    match *uses.entry(id).and_modify(|count| *count += 1).or_insert(0) {
        0 => id.to_string(),
        count => format!("{id}.{count}"),
    }
}

fn meta(profile: &Profile, tracks: &[Track<'_>], interval: u64) -> Value {
    let mut title = vec![super::title::title(profile).to_owned()];
    title.extend(profile.summary.weight_in_words());
    title.extend(profile.summary.caveat().map(Into::into));
    title.extend(profile.summary.warnings().into_iter().map(|it| it.message));
    let lead = (profile.summary.account.is_wall()).then(|| profile.lives().first().copied());
    let lead = lead.flatten().map(|it| profile.threads[it.0 as usize].tid);
    let rank = |track: &Track<'_>| (Some(track.thread.tid) == lead, track.samples.len());
    let busiest = (0..tracks.len()).max_by_key(|&number| rank(&tracks[number]));
    let categories = CATEGORIES
        .map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]}));
    json!({
        "version": 24,
        "preprocessedProfileVersion": 55,
        "product": printable(title.join("; ")),
        "processType": 0,
        "startTime": profile.since_1970().as_millis() as u64,
        "interval": milliseconds(interval),
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs"},
        "categories": categories,
        "markerSchema": [{
            "name": "Wait",
            "display": ["marker-chart", "marker-table"],
            "chartLabel": "{marker.data.waker}",
            "tableLabel": "{marker.data.waker}",
            "fields": [{"key": "waker", "label": "Ended", "format": "string"}],
        }, {
            "name": "Call",
            "display": ["marker-chart", "marker-table"],
            "fields": [],
        }],
        "initialSelectedThreads": busiest.as_slice(),
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
    })
}

impl Track<'_> {
    fn description(&self, interval: u64) -> Value {
        let (first, last) = (self.samples[0], self.samples[self.samples.len() - 1]);
        let thread = self.thread;
        let is_main = thread.tid == thread.pid;
        json!({
            "pid": self.pid,
            "tid": self.tid,
            "name": printable(if is_main { &thread.process } else { &thread.name }),
            "isMainThread": is_main,
            "processName": printable(&thread.process),
            "processType": "default",
            "processStartupTime": milliseconds(self.process_start),
            "processShutdownTime": null,
            "registerTime": milliseconds(first.start()),
            "unregisterTime": milliseconds(last.time.saturating_add(interval)),
            "pausedRanges": [],
            "nativeSymbols": {
                "length": 0, "address": [], "functionSize": [], "libIndex": [], "name": [],
            },
            "resourceTable": {"length": 0, "lib": [], "name": [], "host": [], "type": []},
        })
    }
}
