//! A report for programs. docs/reports.md describes its keys.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use unspool_profile::{Counts, Heap, Memory, Profile};

use super::{Section, wall};

fn heap(heap: Heap, is_estimate: bool) -> Value {
    let mut all = json!({"measure": heap.measure.name(), "is_estimate": is_estimate, "peak_seconds": heap.peak_time.as_secs_f64()});
    for (measure, it) in Memory::ALL.into_iter().zip(heap.amounts) {
        all[measure.name()] = json!({"bytes": it.weight, "count": it.count, "samples": it.samples});
    }
    all
}

pub fn write(profile: &Profile, sections: &[Section<'_>], out: &mut impl Write) -> io::Result<()> {
    let (summary, account) = (&profile.summary, &profile.summary.account);
    let warnings = summary.warnings();
    let sentences = warnings.iter().map(ToString::to_string);
    let ends: Map<_, _> = summary
        .kept
        .iter()
        .map(|(end, count)| (end.name().into(), count.into()))
        .collect();
    let states = |amount| account.is_wall().then(|| wall::states_as_json(amount));
    let mut report = json!({
        "version": 1,
        "samples": summary.total.samples,
        "subject": summary.subject().name(),
        "count": summary.total.count,
        "heap": summary.heap.map(|it| heap(it, account.is_estimate())),
        "recorded": summary.recorded(),
        "lost": account.lost(),
        "seconds": summary.duration.as_secs_f64(),
        "frequency": account.description.as_ref().and_then(|it| it.settings.frequency),
        "event": account.event().map(|it| &it.name),
        "unit": summary.unit().name(),
        "period": summary.period(),
        "weight": summary.total.weight,
        "waits": account.description.as_ref().and_then(|it| Some(it.waits?.name())),
        "states": states(summary.total),
        "cpu_seconds": crate::json::cpu_seconds(account),
        "stack_ends": ends,
        "warnings": Vec::from_iter(sentences.chain(profile.names().warnings.clone()).chain(summary.unmatched.clone())),
        "from": summary.from.map(|it| it.as_secs_f64()),
        "to": summary.to.map(|it| it.as_secs_f64()),
        "concerns": crate::json::concerns(&warnings),
    });
    let sources = profile.names().sources();
    let text = |number| Some(profile.names().text(number)).filter(|text| !text.is_empty());
    let function = |number: u32, counts: Counts| {
        let (function, source) = (profile.function(number), sources[number as usize]);
        json!({
            "name": function.name,
            "kind": function.kind.name(),
            "library": text(function.library),
            "file": source.and_then(|(file, _)| text(file)),
            "line": source.map(|(_, line)| line),
            "self": counts.own.samples,
            "total": counts.total.samples,
            "self_count": counts.own.count,
            "total_count": counts.total.count,
            "self_weight": counts.own.weight,
            "total_weight": counts.total.weight,
            "states": states(counts.total),
        })
    };
    let without_line = profile
        .without_line()
        .into_iter()
        .filter_map(|(library, amount)| {
            let cause = profile.names().why_no_lines(library)?.to_string();
            Some(json!({"library": text(library), "samples": amount.samples, "cause": cause}))
        });
    report["missing_lines"] = without_line.collect();
    for section in sections {
        let (key, rows): (_, Value) = match section {
            Section::Functions(key, table) => (
                *key,
                table
                    .rows
                    .iter()
                    .map(|&(it, counts)| function(it, counts))
                    .collect(),
            ),
            Section::Lines(table) => {
                let rows = table.rows.iter().map(|(it, counts)| {
                    json!({
                        "file": text(it.file),
                        "line": it.line,
                        "function": profile.function(it.function).name,
                        "self": counts.own.samples,
                        "total": counts.total.samples,
                        "self_count": counts.own.count,
                        "total_count": counts.total.count,
                        "self_weight": counts.own.weight,
                        "total_weight": counts.total.weight,
                        "states": states(counts.total),
                    })
                });
                ("lines", rows.collect())
            }
            Section::Threads(table) => {
                let rows = table.rows.iter().map(|&(thread, counts)| {
                    let it = &profile.threads[thread as usize];
                    json!({"pid": it.pid, "tid": it.tid, "process": it.process, "name": it.name, "samples": counts.own.samples, "count": counts.own.count, "weight": counts.own.weight})
                });
                ("threads", rows.collect())
            }
            Section::Libraries(table) => {
                let rows = table.rows.iter().map(|&(library, counts)| {
                    json!({
                        "library": text(library),
                        "self": counts.own.samples,
                        "total": counts.total.samples,
                        "self_count": counts.own.count,
                        "total_count": counts.total.count,
                        "self_weight": counts.own.weight,
                        "total_weight": counts.total.weight,
                        "states": states(counts.total),
                    })
                });
                ("libraries", rows.collect())
            }
            Section::Lives(overview, most) => ("threads", overview.threads_as_json(*most)),
            Section::Places(overview, most) => ("places", overview.places_as_json(*most)),
            Section::Wakers(wakers) => ("wakers", wall::wakers_as_json(wakers)),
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
    crate::json::write_line(out, &report)
}
