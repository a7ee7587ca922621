//! A function's source, around the lines that were sampled. No line from outside it is taken.

mod extent;
pub mod files;

use std::collections::{BTreeMap, BTreeSet};

use unspool_symbolize::{Function, FunctionKind, Sources, Text};

use crate::{Profile, printable};

/// The lines that are shown on either side of a sampled one. A shorter gap is not worth leaving out.
const CONTEXT: u32 = 4;
const LONGEST_GAP: u32 = 60;
const MAX_LINE_LENGTH: usize = 400;

/// What can be shown of one function.
pub struct Excerpt {
    /// The file that most of its lines are in; see [`Names::text`](unspool_symbolize::Names::text).
    pub file: u32,
    /// Each with its number, and fit to print.
    pub lines: Vec<(u32, String)>,
    /// That the file is missing, or may have other lines by now.
    pub note: Option<String>,
}

fn fit_to_print(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line).replace('\t', "    ");
    printable(&text[..text.floor_char_boundary(MAX_LINE_LENGTH)])
}

/// The numbers of the lines to show, given the sampled ones in order. One that lies in no definition
/// of the function is shown only if `is_trusted`, and then alone.
fn shown(
    text: &[Vec<u8>],
    function: &str,
    sampled: &[u32],
    is_trusted: impl Fn(u32) -> bool,
) -> BTreeSet<u32> {
    let (mut all, mut rest) = (BTreeSet::new(), sampled);
    while let Some(&first) = rest.first() {
        let Some(extent) = extent::around(text, function, first) else {
            all.extend(is_trusted(first).then_some(first));
            rest = &rest[1..];
            continue;
        };
        let inside;
        (inside, rest) = rest.split_at(rest.partition_point(|it| it <= extent.end()));
        let mut next = *extent.start();
        for &number in inside {
            if number.saturating_sub(next) > LONGEST_GAP {
                all.extend(next..next + CONTEXT * u32::from(number == first));
                next = number - CONTEXT;
            }
            let last = (number + CONTEXT).min(*extent.end());
            all.extend(next..=last);
            next = last + 1;
        }
    }
    all
}

impl Profile {
    /// If the source of a function has changed: words that say so, and read on from its name.
    fn staleness(&self, function: &Function, text: &Text) -> Option<String> {
        let built = self.names().built.get(&function.library);
        let (time, is_rounded, what) = match built.filter(|_| function.kind == FunctionKind::User) {
            Some(&time) => (time, false, "program"),
            None => (self.started?, true, "recording"),
        };
        text.is_newer_than(time, is_rounded)
            .then(|| format!("is newer than the {what}, so its lines may have moved"))
    }

    /// One line of a source file.
    pub fn source_line(&self, path: &str, line: u32, files: &mut Sources) -> Option<String> {
        let text = files.get(path, &self.code.options).ok()?;
        let line = text.lines.get((line as usize).checked_sub(1)?)?;
        Some(fit_to_print(line))
    }

    /// The source of a function that was seen at these pairs of a file and a line, if any is known.
    /// If it `is_for_others`, a line that may not be the function's is left out.
    pub fn source(
        &self,
        function: u32,
        places: impl Iterator<Item = (u32, u32)>,
        files: &mut Sources,
        is_for_others: bool,
    ) -> Option<Excerpt> {
        let mut by_file = BTreeMap::<u32, Vec<u32>>::new();
        for (file, line) in places.filter(|it| it.0 != 0 && it.1 != 0) {
            by_file.entry(file).or_default().push(line);
        }
        let (file, mut sampled) = by_file.into_iter().max_by_key(|it| it.1.len())?;
        sampled.sort_unstable();
        let (path, function) = (self.names().text(file), self.function(function));
        let noted = |words: &str| Some(printable(format!("{path} {words}")));
        let text = match files.get(path, &self.code.options) {
            Ok(text) => text,
            Err(why) => {
                let (lines, note) = (Vec::new(), noted(why));
                return Some(Excerpt { file, lines, note });
            }
        };
        sampled.dedup();
        let note = self.staleness(function, text).and_then(|it| noted(&it));
        // Code that has no line of its own is put on a file's first or last one.
        let is_trusted = |line| note.is_none() && (2..text.lines.len()).contains(&(line as usize));
        let line = |number: u32| Some((number, fit_to_print(text.lines.get(number as usize - 1)?)));
        let may_show = |line| !is_for_others || is_trusted(line);
        let numbers = shown(&text.lines, function.plain_name(), &sampled, may_show);
        let lines = numbers.into_iter().filter_map(line).collect();
        Some(Excerpt { file, lines, note })
    }
}
