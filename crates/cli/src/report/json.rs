//! A report for programs. docs/reports.md describes its keys.

use serde_json::{Value, json};
use unspool_profile::{Amount, Counts, HeapMeasure, HeapSums, Profile};

use super::ranking::{FunctionLine, Ranked};
use super::section::Section;
use super::spans::Span;
use super::{counters, wall};
use crate::json::{merged, of_capture};

fn heap(heap: HeapSums, is_estimate: bool) -> Value {
    let mut all = json!({"measure": heap.measure.name(), "is_estimate": is_estimate, "peak_seconds": heap.peak_time.as_secs_f64()});
    for (measure, it) in HeapMeasure::ALL.into_iter().zip(heap.amounts) {
        all[measure.name()] = json!({"bytes": it.weight, "count": it.count, "samples": it.samples});
    }
    all
}

fn rows<T: Copy>(table: &Ranked<T>, row: impl Fn(T, Counts) -> Value) -> Value {
    table.rows.iter().map(|it| row(it.0, it.1)).collect()
}

pub fn report(profile: &Profile, sections: &[Section<'_>]) -> Value {
    let (summary, account) = (&profile.summary, &profile.summary.account);
    let warnings = summary.warnings();
    let sentences = warnings.iter().map(ToString::to_string);
    let states = |amount| account.is_wall().then(|| wall::states_as_json(amount));
    let report = json!({
        "version": 1,
        "samples": summary.total.samples,
        "count": summary.total.count,
        "heap": summary.heap.map(|it| heap(it, account.is_estimate())),
        "recorded": summary.recorded(),
        "lost": account.lost(),
        "seconds": summary.duration.as_secs_f64(),
        "frequency": account.description.as_ref().and_then(|it| it.settings.frequency),
        "event": account.event().map(|it| &it.name),
        "period": summary.period(),
        "weight": summary.total.weight,
        "states": states(summary.total),
        "warnings": Vec::from_iter(sentences.chain(profile.names().warnings.clone()).chain(summary.unmatched.clone())),
        "from": summary.from.map(|it| it.as_secs_f64()),
        "to": summary.to.map(|it| it.as_secs_f64()),
    });
    let mut report = merged(report, of_capture(account, &summary.kept, &warnings));
    let with_counts = |row, counts: Counts| {
        let counts = json!({
            "self": counts.own.samples,
            "total": counts.total.samples,
            "self_count": counts.own.count,
            "total_count": counts.total.count,
            "self_weight": counts.own.weight,
            "total_weight": counts.total.weight,
            "states": states(counts.total),
        });
        merged(row, counts)
    };
    let (sources, enclosing) = (profile.names().sources(), profile.names().enclosing());
    let text = |number| Some(profile.names().text(number)).filter(|text| !text.is_empty());
    let function = |number: u32, counts: Counts| {
        let (function, source) = (profile.function(number), sources[number as usize]);
        let row = json!({
            "name": function.name,
            "kind": function.kind.name(),
            "library": text(function.library),
            "file": source.and_then(|(file, _)| text(file)),
            "line": source.map(|(_, line)| line),
            "may_stand_for_inlined": enclosing[number as usize],
        });
        with_counts(row, counts)
    };
    let line = |it: FunctionLine, counts| {
        let function = &profile.function(it.function).name;
        let row = json!({"file": text(it.file), "line": it.line, "function": function});
        with_counts(row, counts)
    };
    let thread = |number: u32, Counts { own, .. }| {
        let it = &profile.threads[number as usize];
        json!({"pid": it.pid, "tid": it.tid, "process": it.process, "name": it.name, "samples": own.samples, "count": own.count, "weight": own.weight})
    };
    let library = |path, counts| with_counts(json!({"library": text(path)}), counts);
    let without_line = |(library, amount): (u32, Amount)| {
        let cause = profile.names().no_lines.get(&library)?.to_string();
        Some(json!({"library": text(library), "samples": amount.samples, "cause": cause}))
    };
    report["missing_lines"] =
        (profile.without_line().into_iter().filter_map(without_line)).collect();
    for section in sections {
        let (key, rows): (_, Value) = match section {
            Section::Functions(key, table) => (*key, rows(table, function)),
            Section::Lines(table) => ("lines", rows(table, line)),
            Section::Threads(table) => ("threads", rows(table, thread)),
            Section::Libraries(table) => ("libraries", rows(table, library)),
            Section::Lives(overview, most) => ("threads", overview.threads_as_json(*most)),
            Section::Places(overview, most) => ("places", overview.places_as_json(*most)),
            Section::TaskPlaces(overview, most) => ("task_places", overview.places_as_json(*most)),
            Section::Gil(overview, most) => ("gil", overview.gil_as_json(*most)),
            Section::Wakers(wakers) => ("wakers", wall::wakers_as_json(wakers)),
            Section::Holders(blame) => ("holders", blame.json()),
            Section::Deadlocks(all) => ("deadlocks", all.json()),
            Section::Spans(all) => ("spans", all.iter().map(Span::json).collect()),
            Section::Growth(it) => ("growth", it.json()),
            Section::Waste(it) => ("waste", it.json()),
            Section::Counters => ("counters", counters::json(profile)),
            Section::Steps(steps) => ("critical_path", steps.json()),
            Section::Tree(key, outline) => {
                let rows = outline.rows.iter().map(|row| {
                    let mut value = function(row.key, row.counts);
                    value["depth"] = row.depth.into();
                    value["is_cut"] = row.is_cut.into();
                    value
                });
                (*key, rows.collect())
            }
        };
        report[key] = rows;
    }
    report
}
