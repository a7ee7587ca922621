//! A differential flame graph.

use std::io::{self, Write};

use unspool_account::marked;
use unspool_capture::Unit;
use unspool_symbolize::FunctionKind;

use super::{Comparison, Diff, Verdict};
use crate::export::svg::{Picture, TileLook, draw};
use crate::trie::ROOT;
use crate::{Amount, CallTree};

pub(crate) const SAME: &str = "#dcdcdc";

/// Red for more and blue for less, the deeper the nearer `change` is to 1 or -1.
pub(crate) fn colour(change: f64) -> String {
    let pale = (215.0 - 115.0 * change.abs().min(1.0).sqrt()) as u8;
    match change > 0.0 {
        true => format!("#ff{pale:02x}{pale:02x}"),
        false => format!("#{pale:02x}{:02x}ff", pale + 20),
    }
}

impl Diff {
    /// A stack's width is the larger of its two means, so what has vanished is seen too. Only the
    /// functions whose change is more than noise have a colour.
    pub fn write_svg(
        &self,
        comparison: &Comparison,
        unit: Unit,
        notes: Vec<String>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let runs = self.counts().map(|it| it.max(1) as u64);
        let mean = |both: &[Amount; 2], side: usize| Amount {
            weight: both[side].weight / runs[side],
            samples: both[side].samples.div_ceil(runs[side]),
            ..Amount::default()
        };
        let tree = |of: &dyn Fn(&[Amount; 2]) -> Amount| {
            let own = self.amounts.iter().map(of).collect();
            CallTree::summing(self.stacks.nodes().into(), own)
        };
        let sides = [0, 1].map(|side| tree(&|it| mean(it, side)));
        let wider = tree(&|it| mean(it, 0).max(mean(it, 1)));
        let mut has_changed = vec![false; self.names.len()];
        for row in &comparison.rows {
            let verdicts = [row.own.verdict, row.total.verdict];
            has_changed[row.function as usize] = verdicts != [Verdict::Same; 2];
        }
        let in_words = |weights: [u64; 2]| {
            let [before, after] = [0, 1].map(|it| marked(unit, weights[it], self.is_estimate[it]));
            format!("{before} before, {after} after")
        };
        let look = |node| {
            let [before, after] = sides.each_ref().map(|it| it.total(node).weight);
            let function = (node != ROOT).then(|| wider.key(node) as usize);
            let (name, kind) = function.map_or(("all", FunctionKind::Process), |it| {
                (&self.names[it].text, self.names[it].kind)
            });
            let fill = match before != after && function.is_some_and(|it| has_changed[it]) {
                true => colour((after as f64 - before as f64) / before.max(after) as f64),
                false => SAME.into(),
            };
            TileLook {
                name,
                kind,
                details: format!(", {}", in_words([before, after])),
                fill,
            }
        };
        let whole = in_words(comparison.whole.map(|it| it as u64));
        let is_estimate = self.is_estimate.contains(&true);
        let picture = Picture {
            tree: &wider,
            noun: self.subject.name(),
            title: "Difference",
            summary: format!("{whole}; each stack is as wide as on its heavier side"),
            legend: vec![
                ("slower", colour(0.5)),
                ("faster", colour(-0.5)),
                ("within noise", SAME.into()),
            ],
            notes,
            in_words: &|weight| marked(unit, weight, is_estimate),
            mark: if is_estimate { "~" } else { "" },
            look: &look,
        };
        draw(&picture, out)
    }
}
