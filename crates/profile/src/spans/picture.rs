//! A flame graph of slow calls against typical ones.

use std::io::{self, Write};

use unspool_account::brief;
use unspool_capture::Unit;
use unspool_symbolize::FunctionKind;

use super::contrast::{Contrast, KINDS};
use crate::diff::{SAME, colour};
use crate::export::svg::{Picture, TileLook, draw};
use crate::trie::{ROOT, TrieNode};
use crate::{Amount, CallTree};

/// The labels of the kinds of wait, whose keys count down from the highest number.
const WAITS: [&str; KINDS.len()] = ["", "[runnable]", "[blocked]", "[the GIL]"];

impl Contrast<'_> {
    /// A stack is as wide as its mean time in a call, on the side where that is longer.
    pub fn write_svg(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        let (mut nodes, mut own) = (
            self.nodes.clone(),
            Vec::from_iter(self.own.iter().map(|it| it[0])),
        );
        for (parent, kinds) in (0..).zip(&self.own) {
            for (kind, &means) in (0..).zip(kinds).skip(1).filter(|it| *it.1 != [0.0; 2]) {
                nodes.push(TrieNode { parent, key: !kind });
                own.push(means);
            }
        }
        let tree = |of: fn([f64; 2]) -> f64| {
            let amount = |&it: &[f64; 2]| Amount {
                weight: of(it) as u64,
                ..Amount::default()
            };
            CallTree::summing(nodes.clone(), own.iter().map(amount).collect())
        };
        let (sides, wider) = (
            [tree(|it| it[0]), tree(|it| it[1])],
            tree(|it| it[0].max(it[1])),
        );
        let time = |it| brief(Unit::Nanoseconds, it);
        let both = |[typical, slow]: [u64; 2]| {
            format!(
                "{} in a slow call, {} in a typical one",
                time(slow),
                time(typical)
            )
        };
        let look = |node| {
            let (means @ [typical, slow], key) = (
                sides.each_ref().map(|it| it.total(node).weight),
                wider.key(node),
            );
            let (name, kind) = match WAITS.get(!key as usize) {
                _ if node == ROOT => ("all", FunctionKind::Process),
                Some(&label) => (label, FunctionKind::Blocked),
                None => (
                    &self.profile.function(key).name[..],
                    self.profile.function(key).kind,
                ),
            };
            let change = (slow as f64 - typical as f64) / slow.max(typical).max(1) as f64;
            let fill = if change.abs() < 0.25 {
                SAME.into()
            } else {
                colour(change)
            };
            TileLook {
                name,
                kind,
                details: format!(", {}", both(means)),
                fill,
            }
        };
        let picture = Picture {
            tree: &wider,
            title: name,
            noun: "",
            mark: "",
            summary: format!(
                "{} slow calls against {} typical ones {}: {}",
                self.counts[1],
                self.counts[0],
                self.profile.summary.span_in_words(),
                both(self.means)
            ),
            legend: vec![
                ("more in slow calls", colour(0.5)),
                ("less", colour(-0.5)),
                ("about the same", SAME.into()),
            ],
            notes: self
                .profile
                .summary
                .warnings()
                .into_iter()
                .map(|it| it.message)
                .collect(),
            in_words: &time,
            look: &look,
        };
        draw(&picture, out)
    }
}
