//! Folded stacks, in order of name.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::Import;
use unspool_symbolize::{FunctionKind, Numbered, Numbering};

use crate::trie::ROOT;
use crate::{CallTree, Profile, TooManyStacks, printable};

/// The format has no place for a file. So these are the languages' functions that have a name and a
/// caller in common with another, and would be added to it.
fn needing_files(profile: &Profile) -> Result<FxHashSet<u32>, TooManyStacks> {
    let mut uses = FxHashMap::<&str, u32>::default();
    let functions = profile.names().functions.iter();
    for function in functions.filter(|it| it.kind == FunctionKind::Language) {
        *uses.entry(&function.name).or_default() += 1;
    }
    let mut needing = FxHashSet::default();
    if uses.values().all(|&count| count == 1) {
        return Ok(needing);
    }
    let (tree, mut seen) = (CallTree::by_function(profile)?, FxHashMap::default());
    let mut is_in_language = vec![false; tree.nodes.len()];
    for (at, node) in tree.nodes.iter().enumerate().skip(1) {
        let function = profile.function(node.key);
        let is_inside = is_in_language[node.parent as usize];
        is_in_language[at] = match function.kind {
            FunctionKind::Gap => false,
            kind => is_inside || kind == FunctionKind::Language,
        };
        // A program's top level has the same name as those that its runtime runs as it starts.
        let is_top = !is_inside && function.name.starts_with(['<', '(']);
        if function.kind == FunctionKind::Language
            && uses[&function.name[..]] > 1
            && !is_top
            && let Some(other) = seen.insert((node.parent, &function.name), node.key)
        {
            needing.extend([other, node.key]);
        }
    }
    needing.retain(|&it| !profile.library_name(it).is_empty());
    Ok(needing)
}

pub fn write(profile: &Profile, label_cut_off: bool, out: &mut dyn Write) -> io::Result<()> {
    let needs_file = needing_files(profile)?;
    // Native functions of one name in different files share a line. The format has no way to quote `;`.
    let mut names = Numbered::default();
    let key = |(number, function): (u32, &unspool_symbolize::Function)| {
        let name = match needs_file.contains(&number) {
            true => &format!("{} [{}]", function.name, profile.library_name(number)),
            false => &function.name,
        };
        let is_kept = match function.kind {
            FunctionKind::CutOff => label_cut_off,
            // Their root was made up as they were read.
            FunctionKind::Process => profile.summary.account.imported() != Some(Import::Folded),
            _ => true,
        };
        is_kept.then(|| names.number(printable(name).replace(';', ":")))
    };
    let keys = Vec::from_iter((0..).zip(&profile.names().functions).map(key));
    let tree = CallTree::new(profile, |frame| keys[frame.function as usize])?;
    let name = |node| &names[tree.key(node) as usize];

    // The format has no unit, and its readers say "samples".
    let counts_samples = profile.summary.interval().is_some() && profile.is_uniform();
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
