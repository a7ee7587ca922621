//! A page's functions and lines, which it numbers in the order of their names.

use serde_json::{Value, json};
use unspool_symbolize::{FunctionKind, Numbered, Numbering};

use crate::abbreviate::short_forms;
use crate::trie::TrieNode;
use crate::{base_name, printable};

pub struct PageFunction<'a> {
    pub name: &'a str,
    pub kind: FunctionKind,
    pub library: &'a str,
    /// Its source, in one file or in one for each side.
    pub listings: Vec<Value>,
    pub why_no_source: Option<String>,
    /// In a comparison, the verdicts on itself and in total.
    pub changes: Value,
}

pub struct Code<'a> {
    pub functions: Vec<PageFunction<'a>>,
    /// An index into those, a path and a line.
    pub lines: Vec<(u32, &'a str, u32)>,
    /// A tree whose keys index the lines.
    pub nodes: &'a [TrieNode],
}

/// The indexes up to `count` in the order of their keys, and the place of each in that order.
fn sorted<K: Ord>(count: usize, key: impl Fn(usize) -> K) -> (Vec<usize>, Vec<u32>) {
    let (mut order, mut places) = (Vec::from_iter(0..count), vec![0; count]);
    order.sort_by_key(|&at| key(at));
    (0..)
        .zip(&order)
        .for_each(|(place, &at)| places[at] = place);
    (order, places)
}

impl Code<'_> {
    /// Adds them to the facts. Gives the page's numbers for each line's function, and for the line.
    pub fn number(&self, facts: &mut Value) -> Vec<[u32; 2]> {
        let (order, numbers) = sorted(self.functions.len(), |at| self.functions[at].name);
        let functions = || order.iter().map(|&at| &self.functions[at]);
        let owner = |line: usize| numbers[self.lines[line].0 as usize];
        let (lines, line_numbers) = sorted(self.lines.len(), |at| (owner(at), self.lines[at]));
        let first_line = |function| lines.partition_point(|&at| (owner(at) as usize) < function);
        let names = Vec::from_iter(functions().map(|it| it.name));
        let short = |(short, name): (String, &&str)| match short == *name {
            true => String::new(),
            false => printable(short),
        };
        let mut texts = Numbered::from_iter([""]);
        let reasons = functions().map(|it| it.why_no_source.as_deref().unwrap_or_default());
        facts["code"] = json!({
            "names": Vec::from_iter(names.iter().map(printable)),
            "shortNames": Vec::from_iter(short_forms(&names).into_iter().zip(&names).map(short)),
            "kinds": Vec::from_iter(functions().map(|it| it.kind.name())),
            "libraries": Vec::from_iter(functions().map(|it| texts.number(base_name(it.library)))),
            "listings": Vec::from_iter(functions().map(|it| &it.listings)),
            "whyNoSource": Vec::from_iter(reasons.map(|it| texts.number(it))),
            "changes": Vec::from_iter(functions().map(|it| &it.changes)),
            "firstLines": Vec::from_iter((0..=order.len()).map(first_line)),
            "lineFiles": Vec::from_iter(lines.iter().map(|&at| texts.number(self.lines[at].1))),
            "lineNumbers": Vec::from_iter(lines.iter().map(|&at| self.lines[at].2)),
            "texts": Vec::from_iter(texts.iter().map(printable)),
        });
        Vec::from_iter((0..self.lines.len()).map(|at| [owner(at), line_numbers[at]]))
    }
}
