//! A comparison as text and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use unspool_capture::Subject;
use unspool_profile::diff::{Change, Comparison, Diff, FunctionChange, Verdict};
use unspool_profile::{abbreviate, grouped};

use super::gate::{Gate, Outcome};
use crate::terminal::{BAD, BOLD, DIM, DOUBTFUL, GOOD, printable, write_notes};

const TITLES: &str = "   before     after     change          interval            verdict   ";
const NAME_WIDTH: usize = 80;
/// Of the measures with no verdict, so many are shown in each table.
const UNSURE_ROWS: usize = 5;

type Row<'a> = (&'a FunctionChange, &'a Change);

pub struct DiffTable<'a> {
    pub diff: &'a Diff,
    pub comparison: &'a Comparison,
    pub notes: &'a [String],
    /// How to settle what is open, if more runs could.
    pub advice: Option<&'a str>,
}

impl DiffTable<'_> {
    /// The column of allocations or calls.
    fn counts(&self, cell: &str) -> String {
        match self.diff.subject {
            Subject::Samples | Subject::Tasks => String::new(),
            _ => format!(" {cell:>23}"),
        }
    }

    fn row(&self, (row, change): Row<'_>) -> String {
        let (diff, name) = (self.diff, &self.diff.names[row.function as usize]);
        let [before, after] = diff.sides_in_words([change.before, change.after]);
        let marks = diff.is_estimate.map(|it| if it { "~" } else { "" });
        let by = marks[0].max(marks[1]).to_owned() + &diff.gain_in_words(change.difference());
        let (percent, interval) = (
            diff.percent_in_words(change),
            diff.interval_in_words(change),
        );
        let style = [DIM, BAD, GOOD, DOUBTFUL][change.verdict() as usize];
        let verdict = diff.verdict_in_words(change.verdict());
        let count =
            |side: usize| marks[side].to_owned() + &grouped(change.counts[side].round() as u64);
        let counts = self.counts(&[0, 1].map(count).join(" → "));
        let label = format!("{}  {}", abbreviate(&name.text, NAME_WIDTH), name.file);
        let label = printable(label.trim_end());
        format!(
            "{before:>9} {after:>9} {by:>10} {percent:>7}  {interval:19} {style}{verdict:10}{style:#}{counts}  {label}"
        )
    }

    /// Those that have changed, and then those of which that is not known. Each come largest first.
    fn part(
        &self,
        title: &str,
        mut rows: Vec<Row<'_>>,
        limit: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        rows.retain(|it| it.1.verdict() != Verdict::Same);
        let rank = |it: &Row<'_>| (it.1.difference().abs() as u64, it.1.after as u64);
        rows.sort_by_key(|it| std::cmp::Reverse(rank(it)));
        if !rows.is_empty() {
            let counts = self.counts(self.diff.subject.name());
            writeln!(out, "\n{BOLD}{TITLES}{counts}  {title}{BOLD:#}")?;
        }
        let (changed, unsure): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|it| it.1.has_changed());
        for (rows, most, which) in [
            (changed, limit, "have changed"),
            (unsure, limit.min(UNSURE_ROWS), "may have changed"),
        ] {
            let shown = rows.len().min(if limit == 0 { usize::MAX } else { most });
            (rows[..shown].iter()).try_for_each(|&it| writeln!(out, "{}", self.row(it)))?;
            if rows.len() > shown {
                writeln!(
                    out,
                    "and {} more that {which}; -n 0 shows all",
                    rows.len() - shown
                )?;
            }
        }
        Ok(())
    }

    /// How many functions have each verdict, which is that of the measure that says the most.
    fn tally(&self) -> String {
        let rows = self
            .comparison
            .rows
            .iter()
            .filter(|it| it.total.before + it.total.after > 0.0);
        let mut counts = [0; 3];
        for both in rows.map(|it| [it.own, it.total]) {
            let is_same = both.iter().all(|it| it.verdict() == Verdict::Same);
            counts[if both.iter().any(Change::has_changed) {
                0
            } else {
                1 + usize::from(is_same)
            }] += 1;
        }
        let ([changed, unsure, same], bound) =
            (counts.map(grouped), self.comparison.bound_in_words());
        format!(
            "Functions: {changed} changed, {unsure} can't tell, {same} unchanged (each {bound})."
        )
    }

    pub fn write_text(&self, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let (diff, Comparison { whole, rows, .. }) = (self.diff, self.comparison);
        writeln!(out, "{BOLD}{}{BOLD:#}", diff.headline(whole))?;
        writeln!(
            out,
            "The whole: {}.\n{}",
            diff.change_in_words(whole),
            self.tally()
        )?;
        write_notes(self.notes, out)?;
        let own = rows.iter().map(|it| (it, &it.own));
        self.part("in the function itself", own.collect(), limit, out)?;
        // What a function without callees takes in total has been told.
        let adds_news = |it: &&FunctionChange| match it.own.has_changed() {
            true => it.total.has_changed() && it.total.verdict() != it.own.verdict(),
            false => {
                it.total.has_changed()
                    || [it.own.before, it.own.after] != [it.total.before, it.total.after]
            }
        };
        let total = rows.iter().filter(adds_news).map(|it| (it, &it.total));
        self.part("with what it calls", total.collect(), limit, out)?;
        (self.advice.iter()).try_for_each(|it| writeln!(out, "\n{it}"))
    }

    pub fn json(&self, judged: Option<&(&Gate<'_>, Outcome)>) -> Value {
        let change = |it: &Change| {
            json!({
                "before": it.before.round(), "after": it.after.round(), "counts": it.counts.map(f64::round),
                "noise": it.noise.round(), "interval": it.interval().map(f64::round), "bound": it.bound.round(),
                "verdict": it.verdict().name(),
            })
        };
        let function = |row: &FunctionChange| {
            let name = &self.diff.names[row.function as usize];
            json!({"name": name.text, "kind": name.kind.name(), "file": name.file, "self": change(&row.own), "total": change(&row.total)})
        };
        let Comparison { whole, rows, .. } = self.comparison;
        let rows = rows
            .iter()
            .filter(|it| it.total.before + it.total.after > 0.0);
        let side = |at: usize, weight: f64| json!({"recordings": self.diff.counts[at], "weight": weight.round(), "is_estimate": self.diff.is_estimate[at]});
        json!({
            "unit": self.diff.unit.name(),
            "before": side(0, whole.before),
            "after": side(1, whole.after),
            "whole": change(whole),
            "warnings": self.notes,
            "gate": judged.map(|it| it.1.name()),
            "more_runs": judged.and_then(|it| if let Outcome::Open(runs) = it.1 { runs } else { None }),
            "too_slow": judged.map(|it| it.0.too_slow()).unwrap_or_default(),
            "functions": Value::from_iter(rows.map(function)),
        })
    }
}
