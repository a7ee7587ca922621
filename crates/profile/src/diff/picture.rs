//! A differential flame graph.

use std::io::{self, Write};

use unspool_capture::Unit;
use unspool_symbolize::Kind;

use super::{Comparison, Diff, Verdict};
use crate::export::svg::{Look, Picture, draw};
use crate::trie::ROOT;
use crate::{Amount, CallTree};

const SAME: &str = "#dcdcdc";

/// Red for more and blue for less, the deeper the nearer `change` is to 1 or -1.
fn colour(change: f64) -> String {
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
            CallTree::summing(
                self.stacks.nodes().into(),
                self.amounts.iter().map(of).collect(),
            )
        };
        let sides = [0, 1].map(|side| tree(&|it| mean(it, side)));
        let wider = tree(&|it| mean(it, 0).max(mean(it, 1)));
        let mut has_changed = vec![false; self.names.len()];
        for row in &comparison.rows {
            has_changed[row.function as usize] = [row.own, row.total]
                .iter()
                .any(|it| it.verdict != Verdict::Same);
        }
        let look = |node| {
            let [before, after] = sides.each_ref().map(|it| it.total(node).weight);
            let function = (node != ROOT).then(|| wider.key(node) as usize);
            let (name, kind) = function.map_or(("all", Kind::Process), |it| {
                (&self.names[it].text, self.names[it].kind)
            });
            let fill = match before != after && function.is_some_and(|it| has_changed[it]) {
                true => colour((after as f64 - before as f64) / before.max(after) as f64),
                false => SAME.into(),
            };
            Look {
                name,
                kind,
                details: format!(
                    ", {} before, {} after",
                    unspool_account::marked(unit, before, self.is_estimate[0]),
                    unspool_account::marked(unit, after, self.is_estimate[1])
                ),
                fill,
            }
        };
        let [before, after] = [0, 1].map(|side| {
            unspool_account::marked(unit, comparison.whole[side] as u64, self.is_estimate[side])
        });
        let picture = Picture {
            tree: &wider,
            noun: self.subject.name(),
            title: "Difference",
            summary: format!(
                "{before} before, {after} after; each stack is as wide as on its heavier side"
            ),
            legend: vec![
                ("slower", colour(0.5)),
                ("faster", colour(-0.5)),
                ("within noise", SAME.into()),
            ],
            notes,
            in_words: &|weight| {
                unspool_account::marked(unit, weight, self.is_estimate.contains(&true))
            },
            mark: if self.is_estimate.contains(&true) {
                "~"
            } else {
                ""
            },
            look: &look,
        };
        draw(&picture, out)
    }
}
