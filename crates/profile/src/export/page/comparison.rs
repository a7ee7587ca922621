//! A comparison as a page has it: each stack's mean weight on either side, and the verdicts.

use std::io;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::Page;
use super::code::{Code, PageFunction};
use super::columns::{Entry, encode};
use super::quoting::Quoter;
use crate::diff::{Change, Comparison, Diff, Verdict};
use crate::export::title::busiest_program;
use crate::printable;

fn change(diff: &Diff, it: &Change) -> Value {
    json!({
        "verdict": it.verdict().name(), "before": it.before, "after": it.after, "noise": it.noise,
        "interval": diff.interval_in_words(it),
    })
}

/// Gives each function its source on one side, as far as that side's last recording has the function.
fn quote_side(
    (diff, comparison): (&Diff, &Comparison),
    side: usize,
    quoter: &mut Quoter,
    functions: &mut [PageFunction<'_>],
) -> Option<()> {
    let (profile, numbers) = diff.latest[side].as_ref()?;
    let frames = profile.distinct_frames();
    let files = FxHashMap::from_iter(
        frames
            .iter()
            .map(|it| (profile.names().text(it.file), it.file)),
    );
    let common = |own: u32| Some((numbers[own as usize]?, own));
    let own = FxHashMap::from_iter(frames.iter().filter_map(|it| common(it.function)));
    let mut places = vec![Vec::new(); functions.len()];
    let mut is_on_side = Vec::from_iter(diff.means().map(|it| it[side] > 0.0));
    for (at, node) in diff.stacks.nodes().iter().enumerate().skip(1).rev() {
        if is_on_side[at] {
            is_on_side[node.parent as usize] = true;
            let (function, path, line) = diff.lines[node.key as usize];
            let file = files.get(&diff.paths[path as usize][..]);
            places[function as usize].extend(file.map(|&file| (file, line)));
        }
    }
    for (row, &own) in (comparison.rows.iter()).filter_map(|it| Some((it, own.get(&it.function)?)))
    {
        let (function, places) = (
            &mut functions[row.function as usize],
            &mut places[row.function as usize],
        );
        places.sort_unstable();
        places.dedup();
        function.why_no_source = profile.why_no_lines(profile.function(own).library);
        if let Some(mut listing) = quoter.quote(profile, own, places) {
            listing["side"] = side.into();
            function.listings.push(listing);
        }
    }
    Some(())
}

impl Page {
    /// Adds a comparison.
    pub fn add_comparison(
        &mut self,
        diff: &Diff,
        comparison: &Comparison,
        notes: &[String],
    ) -> io::Result<()> {
        let rows = diff.names.iter().zip(comparison.by_function());
        let mut functions = Vec::from_iter(rows.map(|(name, row)| PageFunction {
            name: &name.text,
            kind: name.kind,
            library: &name.file,
            listings: Vec::new(),
            why_no_source: None,
            changes: json!({"self": change(diff, &row.own), "total": change(diff, &row.total)}),
        }));
        if let Some(quoter) = &mut self.quoter {
            for side in [1, 0] {
                quote_side((diff, comparison), side, quoter, &mut functions);
            }
        }
        let sides = |(stack, means): (u32, [f64; 2])| {
            [0, 1].map(|side| Entry {
                // The page's sums are exact for such fractions.
                weight: (means[side] * 256.0).round() / 256.0,
                stack,
                part: u8::from(side == 0),
                ..Entry::default()
            })
        };
        let entries = (0..).zip(diff.means()).flat_map(sides);
        let entries = Vec::from_iter(entries.filter(|it| it.weight > 0.0));
        let [before, after] = diff
            .latest
            .each_ref()
            .map(|latest| latest.as_ref().map_or("", |it| busiest_program(&it.0)));
        let words = Verdict::ALL.map(|it| (it.name(), diff.verdict_in_words(it)));
        let facts = json!({
            "title": printable(format!("{before} → {after}")),
            "summary": format!("{}: {}", diff.headline(&comparison.whole), diff.change_in_words(&comparison.whole)),
            "notes": Vec::from_iter(notes.iter().map(printable)),
            "subject": diff.subject.name(),
            "unit": diff.unit.name(),
            "isEstimate": diff.is_estimate.contains(&true),
            "memory": null,
            "waits": null,
            "comparison": {"whole": change(diff, &comparison.whole), "words": Value::from_iter(words), "bound": comparison.bound_in_words()},
            "answers": [],
            "duration": 1,
            "firstSamples": [0, entries.len()],
            "processes": [],
            "counters": [],
        });
        let line = |&(function, path, line): &(u32, u32, u32)| {
            (function, &diff.paths[path as usize][..], line)
        };
        let code = Code {
            functions,
            lines: diff.lines.iter().map(line).collect(),
            nodes: diff.stacks.nodes(),
        };
        self.subjects
            .push((diff.subject.name(), encode(facts, code, &entries)?));
        Ok(())
    }
}
