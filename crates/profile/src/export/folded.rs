//! Folded stacks, in order of name.

use std::cmp::Reverse;
use std::io::{self, Write};

use unspool_capture::Unit;
use unspool_symbols::{Kind, Numbered};

use crate::trie::ROOT;
use crate::{CallTree, Profile, printable};

pub fn write(profile: &Profile, label_cut_off: bool, out: &mut dyn Write) -> io::Result<()> {
    // Functions of one name in different files share a line. The format has no way to quote `;`.
    let mut names = Numbered::default();
    let keys: Vec<_> = (profile.names().functions.iter())
        .map(|function| {
            (label_cut_off || function.kind != Kind::CutOff).then(|| {
                names
                    .insert_full(printable(&function.name).replace(';', ":"))
                    .0 as u32
            })
        })
        .collect();
    let tree =
        CallTree::new(profile, |frame| keys[frame.function as usize]).map_err(io::Error::other)?;
    let name = |node| &names[tree.key(node) as usize];

    // The format has no unit, and its readers say "samples".
    let counts_samples = profile.summary.unit() == Unit::Nanoseconds
        && profile.summary.period().is_some()
        && profile.is_uniform();
    let mut line = String::new();
    // Each node to come, with the length of the line up to its parent.
    let mut pending = vec![(ROOT, 0)];
    while let Some((node, len)) = pending.pop() {
        line.truncate(len);
        if node != ROOT {
            line.push_str(name(node));
            let own = tree.counts(node).own;
            if own.samples > 0 {
                let amount = match (profile.summary.account.is_wall(), counts_samples) {
                    (true, _) => (own.weight.saturating_add(500) / 1000).max(1),
                    (_, true) => own.samples,
                    _ => own.weight,
                };
                writeln!(out, "{line} {amount}")?;
            }
            line.push(';');
        }
        let first = pending.len();
        pending.extend(tree.children(node).map(|child| (child, line.len())));
        pending[first..].sort_unstable_by_key(|&(child, _)| Reverse(name(child)));
    }
    Ok(())
}
