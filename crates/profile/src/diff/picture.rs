//! A differential flame graph.

use std::io::{self, Write};

use unspool_account::marked;
use unspool_symbolize::FunctionKind;

use super::{Change, Comparison, Diff, Verdict};
use crate::export::svg::{Picture, TileLook, draw};
use crate::trie::{ROOT, regroup};
use crate::{Amount, CallTree};

const UNKNOWN: &str = "#f4efd2";
pub(crate) const SAME: &str = "#dcdcdc";

/// Red for more and blue for less, the deeper the nearer `change` is to 1 or -1.
pub(crate) fn colour(change: f64) -> String {
    let pale = (215.0 - 115.0 * change.abs().min(1.0).sqrt()) as u8;
    match change > 0.0 {
        true => format!("#ff{pale:02x}{pale:02x}"),
        false => format!("#{pale:02x}{:02x}ff", pale + 20),
    }
}

fn fill(verdict: Verdict, [before, after]: [f64; 2]) -> String {
    match verdict {
        Verdict::Same => SAME.into(),
        Verdict::Unknown => UNKNOWN.into(),
        _ => colour((after - before) / before.max(after)),
    }
}

impl Diff {
    /// A stack's width is the larger of its two means, so what has vanished is seen too. Its colour is
    /// its function's verdict.
    pub fn write_svg(
        &self,
        comparison: &Comparison,
        notes: Vec<String>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (nodes, moved) = regroup(self.stacks.nodes(), |line| self.lines[line as usize].0)?;
        let mut own = vec![[0.0; 2]; nodes.len()];
        for (node, [before, after]) in moved.into_iter().zip(self.means()) {
            let sums = &mut own[node as usize];
            *sums = [sums[0] + before, sums[1] + after];
        }
        let tree = |of: fn(&[f64; 2]) -> f64| {
            let amount = |it| Amount {
                weight: of(it).round() as u64,
                ..Amount::default()
            };
            CallTree::summing(nodes.clone(), own.iter().map(amount).collect())
        };
        let (sides, wider) = (
            [tree(|it| it[0]), tree(|it| it[1])],
            tree(|it| it[0].max(it[1])),
        );
        let rows = comparison.by_function();
        let look = |node| {
            let total = sides.each_ref().map(|it| it.total(node).weight as f64);
            let (name, kind, measure): (_, _, (&Change, _, _)) = match node {
                ROOT => ("all", FunctionKind::Process, (&comparison.whole, total, "")),
                _ => {
                    let (name, row) = (
                        &self.names[wider.key(node) as usize],
                        rows[wider.key(node) as usize],
                    );
                    let measure = match row.own.has_changed() && !row.total.has_changed() {
                        true => (&row.own, own[node as usize], "the function itself: "),
                        false => (&row.total, total, "the function in all: "),
                    };
                    (&name.text[..], name.kind, measure)
                }
            };
            let ((change, part, label), [before, after]) = (measure, self.sides_in_words(total));
            TileLook {
                name,
                kind,
                details: format!(
                    ", {before} before, {after} after; {label}{}",
                    self.change_in_words(change)
                ),
                fill: fill(change.verdict_on_part(part), part),
            }
        };
        let labels = Verdict::ALL.map(|it| self.verdict_in_words(it));
        let colours = [SAME.into(), colour(0.5), colour(-0.5), UNKNOWN.into()];
        let is_estimate = self.is_estimate.contains(&true);
        let picture = Picture {
            tree: &wider,
            noun: "",
            title: "Difference",
            summary: self.headline(&comparison.whole),
            legend: labels.iter().map(|it| &it[..]).zip(colours).collect(),
            notes,
            in_words: &|weight| marked(self.unit, weight, is_estimate),
            mark: "",
            look: &look,
        };
        draw(&picture, out)
    }
}
