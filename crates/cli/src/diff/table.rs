//! A comparison as text and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use unspool_capture::{Subject, Unit};
use unspool_profile::diff::{Change, Comparison, Diff, FunctionChange, Verdict};
use unspool_profile::{abbreviate, grouped};

use crate::terminal::{BOLD, DIM, DOUBTFUL, GOOD, printable};

const NAME_WIDTH: usize = 100;
/// Of the differences that may be noise, so many are shown where nothing has changed.
const UNSURE_ROWS: usize = 3;

pub struct Table<'a> {
    pub diff: &'a Diff,
    pub comparison: &'a Comparison,
    pub unit: Unit,
    pub notes: &'a [String],
}

impl Table<'_> {
    fn brief(&self, weight: f64) -> String {
        unspool_account::brief(self.unit, weight.abs().round() as u64)
    }

    /// The weights before and after.
    fn sides(&self, weights: [f64; 2]) -> [String; 2] {
        [0, 1].map(|side| {
            unspool_account::marked(
                self.unit,
                weights[side].round() as u64,
                self.diff.is_estimate[side],
            )
        })
    }

    /// The column of allocations or calls.
    fn counts(&self, cell: &str) -> String {
        match self.diff.subject {
            Subject::Samples => String::new(),
            _ => format!(" {cell:>23}"),
        }
    }

    fn part(
        &self,
        title: &str,
        rows: &[(&FunctionChange, Change)],
        limit: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if !rows.is_empty() {
            writeln!(
                out,
                "\n{BOLD}{:>9} {:>9} {:>10} {:>7} {:>9}{}  {title}{BOLD:#}",
                "before",
                "after",
                "change",
                "",
                "noise",
                self.counts(self.diff.subject.name())
            )?;
        }
        let shown = if limit == 0 {
            rows.len()
        } else {
            limit.min(rows.len())
        };
        for (row, change) in &rows[..shown] {
            let name = &self.diff.names[row.function as usize];
            let sign = if change.difference() < 0.0 { '-' } else { '+' };
            let percent = match (change.before, change.after) {
                (0.0, _) => "new".into(),
                (_, 0.0) => "gone".into(),
                _ => format!("{:+.0}%", change.percent()),
            };
            let style = [DIM, DOUBTFUL, GOOD][change.verdict as usize];
            let [before, after] = self.sides([change.before, change.after]);
            let [by, noise] = [change.difference(), change.noise].map(|it| self.brief(it));
            let marks = self.diff.is_estimate.map(|it| if it { "~" } else { "" });
            let counts = [0, 1]
                .map(|side| marks[side].to_owned() + &grouped(change.counts[side].round() as u64));
            let label = printable(
                format!("{}  {}", abbreviate(&name.text, NAME_WIDTH), name.file).trim_end(),
            );
            writeln!(
                out,
                "{before:>9} {after:>9} {style}{:>10} {percent:>7}{style:#} {noise:>9}{}  {label}",
                format!("{}{sign}{by}", marks[0].max(marks[1])),
                self.counts(&counts.join(" → "))
            )?;
        }
        match rows.len() - shown {
            0 => Ok(()),
            more => writeln!(out, "and {more} more; -n 0 shows all"),
        }
    }

    pub fn write_text(&self, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let Comparison {
            whole: [before, after],
            drift,
            rows,
        } = self.comparison;
        let runs = match self.diff.counts() {
            [1, 1] => String::new(),
            [before, after] => format!(", as means of {before} and {after} recordings"),
        };
        let percent = 100.0 * (after - before) / before.max(1.0);
        let [before, after] = self.sides([*before, *after]);
        writeln!(
            out,
            "{BOLD}{before} before, {after} after ({percent:+.1}%){runs}{BOLD:#}"
        )?;
        self.notes
            .iter()
            .try_for_each(|it| writeln!(out, "{DOUBTFUL}{}{DOUBTFUL:#}", printable(it)))?;
        if (drift - 1.0).abs() >= 0.02 {
            writeln!(
                out,
                "A change of {:+.0}% that most functions share is put down to the machine. Three recordings on each side can tell.",
                100.0 * (drift - 1.0)
            )?;
        }
        let has_changed = |it: &(&FunctionChange, Change)| it.1.verdict != Verdict::Same;
        let (own, rest): (Vec<_>, Vec<_>) =
            rows.iter().map(|it| (it, it.own)).partition(has_changed);
        let total = Vec::from_iter(rest.iter().map(|it| (it.0, it.0.total)).filter(has_changed));
        self.part("in the function itself", &own, limit, out)?;
        self.part("with what it calls", &total, limit, out)?;
        if own.is_empty() && total.is_empty() {
            writeln!(out, "No function has changed by more than noise.")?;
            let unsure = Vec::from_iter(
                rest.into_iter()
                    .filter(|it| it.1.difference() != 0.0)
                    .take(UNSURE_ROWS),
            );
            self.part("the largest differences", &unsure, 0, out)?;
        }
        Ok(())
    }

    pub fn write_json(
        &self,
        too_slow: &[&FunctionChange],
        mut out: &mut dyn Write,
    ) -> io::Result<()> {
        let change = |it: &Change| json!({"before": it.before.round(), "after": it.after.round(), "counts": it.counts.map(f64::round), "noise": it.noise.round(), "verdict": it.verdict.name()});
        let name = |row: &FunctionChange| &self.diff.names[row.function as usize];
        let function = |row: &FunctionChange| {
            let name = name(row);
            json!({"name": name.text, "kind": name.kind.name(), "file": name.file, "self": change(&row.own), "total": change(&row.total)})
        };
        let rows = self
            .comparison
            .rows
            .iter()
            .filter(|it| it.total.before + it.total.after > 0.0);
        let side = |at: usize| json!({"recordings": self.diff.counts()[at], "weight": self.comparison.whole[at].round(), "is_estimate": self.diff.is_estimate[at]});
        let all = json!({
            "unit": self.unit.name(),
            "before": side(0),
            "after": side(1),
            "drift": self.comparison.drift,
            "warnings": self.notes,
            "too_slow": Vec::from_iter(too_slow.iter().map(|it| &name(it).text)),
            "functions": Value::from_iter(rows.map(function)),
        });
        crate::json::write_line(&mut out, &all)
    }
}
