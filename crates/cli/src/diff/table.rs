//! A comparison as text and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use unspool_account::{brief, marked};
use unspool_capture::{Subject, Unit};
use unspool_profile::diff::{Change, Comparison, Diff, FunctionChange, Verdict};
use unspool_profile::{abbreviate, grouped};

use crate::terminal::{BOLD, DIM, DOUBTFUL, GOOD, printable, write_notes};

const TITLES: &str = "   before     after     change             noise";
const NAME_WIDTH: usize = 100;
/// Of the differences that may be noise, so many are shown where nothing has changed.
const UNSURE_ROWS: usize = 3;

pub struct DiffTable<'a> {
    pub diff: &'a Diff,
    pub comparison: &'a Comparison,
    pub unit: Unit,
    pub notes: &'a [String],
}

impl DiffTable<'_> {
    /// The weights before and after.
    fn sides(&self, weights: [f64; 2]) -> [String; 2] {
        let is_estimate = self.diff.is_estimate;
        [0, 1].map(|side| marked(self.unit, weights[side].round() as u64, is_estimate[side]))
    }

    /// The column of allocations or calls.
    fn counts(&self, cell: &str) -> String {
        match self.diff.subject {
            Subject::Samples | Subject::Tasks => String::new(),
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
            let counts = self.counts(self.diff.subject.name());
            writeln!(out, "\n{BOLD}{TITLES}{counts}  {title}{BOLD:#}")?;
        }
        let shown = rows.len().min(if limit == 0 { usize::MAX } else { limit });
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
            let [by, noise] = [change.difference(), change.noise]
                .map(|it| brief(self.unit, it.abs().round() as u64));
            let marks = self.diff.is_estimate.map(|it| if it { "~" } else { "" });
            let counts = [0, 1]
                .map(|side| marks[side].to_owned() + &grouped(change.counts[side].round() as u64));
            let counts = self.counts(&counts.join(" → "));
            let label = format!("{}  {}", abbreviate(&name.text, NAME_WIDTH), name.file);
            let label = printable(label.trim_end());
            let by = format!("{}{sign}{by}", marks[0].max(marks[1]));
            let by = format!("{style}{by:>10} {percent:>7}{style:#} {noise:>9}");
            writeln!(out, "{before:>9} {after:>9} {by}{counts}  {label}")?;
        }
        match rows.len() - shown {
            0 => Ok(()),
            more => writeln!(out, "and {more} more; -n 0 shows all"),
        }
    }

    pub fn write_text(&self, limit: usize, out: &mut dyn Write) -> io::Result<()> {
        let Comparison { whole, drift, rows } = self.comparison;
        let runs = match self.diff.counts() {
            [1, 1] => String::new(),
            [before, after] => format!(", as means of {before} and {after} recordings"),
        };
        let percent = 100.0 * (whole[1] - whole[0]) / whole[0].max(1.0);
        let [before, after] = self.sides(*whole);
        let headline = format!("{before} before, {after} after ({percent:+.1}%){runs}");
        writeln!(out, "{BOLD}{headline}{BOLD:#}")?;
        write_notes(self.notes, out)?;
        if (drift - 1.0).abs() >= 0.02 {
            writeln!(
                out,
                "A change of {:+.0}% that most functions share is put down to the machine. Three recordings on each side can tell.",
                100.0 * (drift - 1.0)
            )?;
        }
        let has_changed = |it: &(&FunctionChange, Change)| it.1.verdict != Verdict::Same;
        let (own, mut rest): (Vec<_>, Vec<_>) =
            rows.iter().map(|it| (it, it.own)).partition(has_changed);
        let total = Vec::from_iter(rest.iter().map(|it| (it.0, it.0.total)).filter(has_changed));
        self.part("in the function itself", &own, limit, out)?;
        self.part("with what it calls", &total, limit, out)?;
        if own.is_empty() && total.is_empty() {
            writeln!(out, "No function has changed by more than noise.")?;
            rest.retain(|it| it.1.difference() != 0.0);
            rest.truncate(UNSURE_ROWS);
            self.part("the largest differences", &rest, 0, out)?;
        }
        Ok(())
    }

    pub fn json(&self, too_slow: &[&FunctionChange]) -> Value {
        let change = |it: &Change| json!({"before": it.before.round(), "after": it.after.round(), "counts": it.counts.map(f64::round), "noise": it.noise.round(), "verdict": it.verdict.name()});
        let name = |row: &FunctionChange| &self.diff.names[row.function as usize];
        let function = |row: &FunctionChange| {
            let name = name(row);
            json!({"name": name.text, "kind": name.kind.name(), "file": name.file, "self": change(&row.own), "total": change(&row.total)})
        };
        let rows =
            (self.comparison.rows.iter()).filter(|it| it.total.before + it.total.after > 0.0);
        let side = |at: usize| json!({"recordings": self.diff.counts()[at], "weight": self.comparison.whole[at].round(), "is_estimate": self.diff.is_estimate[at]});
        json!({
            "unit": self.unit.name(),
            "before": side(0),
            "after": side(1),
            "drift": self.comparison.drift,
            "warnings": self.notes,
            "too_slow": Vec::from_iter(too_slow.iter().map(|it| &name(it).text)),
            "functions": Value::from_iter(rows.map(function)),
        })
    }
}
