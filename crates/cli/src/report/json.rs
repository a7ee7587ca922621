//! A report for programs. docs/reports.md describes its keys.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use unspool_profile::{Counts, Profile};

use super::Section;

pub fn write(profile: &Profile, sections: &[Section], out: &mut impl Write) -> io::Result<()> {
    let summary = &profile.summary;
    let ends: Map<_, _> = summary
        .kept
        .iter()
        .map(|(end, &count)| (end.name().into(), count.into()))
        .collect();
    let mut report = json!({
        "version": 1,
        "samples": summary.samples(),
        "recorded": summary.recorded,
        "lost": summary.lost(),
        "seconds": summary.duration.as_secs_f64(),
        "frequency": summary.frequency,
        "stack_ends": ends,
        "warnings": ([summary.losses(), profile.names.warnings.clone()].concat()),
    });
    let sources = profile.names.sources();
    let text = |number| Some(profile.names.text(number)).filter(|text| !text.is_empty());
    let function = |number: u32, counts: Counts| {
        let (function, source) = (profile.function(number), sources[number as usize]);
        json!({
            "name": function.name,
            "kind": function.kind.name(),
            "library": text(function.library),
            "file": source.and_then(|(file, _)| text(file)),
            "line": source.map(|(_, line)| line),
            "self": counts.own,
            "total": counts.total,
        })
    };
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
                        "self": counts.own,
                        "total": counts.total,
                    })
                });
                ("lines", rows.collect())
            }
            Section::Threads(table) => {
                let rows = table.rows.iter().map(|&(thread, counts)| {
                    let it = &profile.threads[thread as usize];
                    json!({"pid": it.pid, "tid": it.tid, "process": it.process, "name": it.name, "samples": counts.own})
                });
                ("threads", rows.collect())
            }
            Section::Tree(key, rows) => {
                let rows = rows.iter().map(|row| {
                    let mut value = function(row.key, row.counts);
                    value["depth"] = row.depth.into();
                    value
                });
                (*key, rows.collect())
            }
        };
        report[key] = rows;
    }
    crate::json::write_line(out, &report)
}
