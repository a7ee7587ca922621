//! What a profile says of a file, in the protocol's terms.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_profile::{Amount, CallTree, Counts, Profile, SourceFile, TooManyStacks, abbreviate};

use super::document::{Document, uri_of};
use crate::terminal::printable;
use crate::units::share;

/// A line or a function with less gets no mark.
const LEAST_SHARE: f64 = 0.005;
const MAX_CALLERS: usize = 8;
const MAX_SYMBOLS: usize = 100;
const NAME_WIDTH: usize = 80;
/// The protocol's numbers for a function, and for a message that only informs.
const FUNCTION: u32 = 12;
const INFORMATION: u32 = 3;

pub struct Annotations {
    profile: Profile,
    tree: CallTree,
    counts: FxHashMap<u32, Counts>,
    files: Vec<SourceFile>,
}

fn range(line: usize, len: usize) -> Value {
    json!({"start": {"line": line, "character": 0}, "end": {"line": line, "character": len}})
}

impl Annotations {
    pub fn of(profile: Profile) -> Result<Self, TooManyStacks> {
        let tree = CallTree::by_function(&profile)?;
        Ok(Self {
            files: profile.source_files(),
            counts: tree.flat(),
            tree,
            profile,
        })
    }

    /// A file may have several names in a profile.
    fn files<'a>(&'a self, document: &'a Document) -> impl Iterator<Item = &'a SourceFile> {
        self.files.iter().filter(|it| it.path == document.path)
    }

    fn part(&self, amount: Amount) -> f64 {
        amount.share_of(self.profile.summary.total)
    }

    fn name(&self, function: u32) -> String {
        abbreviate(
            &printable(&self.profile.function(function).name),
            NAME_WIDTH,
        )
    }

    fn in_words(&self, Counts { own, total }: Counts) -> String {
        let [all, itself] = [total, own].map(|it| share(self.part(it)));
        match own.weight {
            0 => format!("{all} in calls"),
            weight if weight == total.weight => all,
            _ => format!("{all}, {itself} self"),
        }
    }

    fn with_weight(&self, counts: Counts) -> String {
        format!(
            "{} ({})",
            self.in_words(counts),
            printable(
                self.profile
                    .summary
                    .account
                    .spelled_out(counts.total.weight)
            )
        )
    }

    fn lines(&self, document: &Document) -> std::collections::BTreeMap<u32, Counts> {
        let mut all = std::collections::BTreeMap::<u32, Counts>::new();
        for &(line, counts) in self.files(document).flat_map(|it| &it.lines) {
            all.entry(line)
                .and_modify(|it| *it = [*it, counts].into_iter().sum())
                .or_insert(counts);
        }
        all
    }

    fn staleness(&self, document: &Document) -> Option<String> {
        let edited = || {
            (document.is_edited && self.files(document).next().is_some())
                .then(|| "has been edited since the recording".into())
        };
        edited().or_else(|| self.files(document).find_map(|it| it.staleness.clone()))
    }

    pub fn hints(&self, document: &Document, wanted: &Value) -> Value {
        let [first, last] =
            ["start", "end"].map(|it| wanted[it]["line"].as_u64().unwrap_or(0) as usize);
        let hint = |(line, counts): (u32, Counts)| {
            let (line, len) = document
                .find(line)
                .filter(|it| (first..=last).contains(&it.0))?;
            Some(
                json!({"position": {"line": line, "character": len}, "label": self.in_words(counts), "paddingLeft": true}),
            )
        };
        self.lines(document)
            .into_iter()
            .filter(|it| self.part(it.1.total) >= LEAST_SHARE)
            .filter_map(hint)
            .collect()
    }

    pub fn lenses(&self, document: &Document) -> Value {
        let doubt = self
            .staleness(document)
            .map_or("", |_| "; the source is newer");
        let lens = |(function, lines): &(u32, std::ops::RangeInclusive<u32>)| {
            let counts = *self
                .counts
                .get(function)
                .filter(|it| self.part(it.total) >= LEAST_SHARE)?;
            let (line, len) = document.find(*lines.start())?;
            Some(
                json!({"range": range(line, len), "command": {"title": format!("{}: {}{doubt}", self.name(*function), self.with_weight(counts)), "command": ""}}),
            )
        };
        self.files(document)
            .flat_map(|it| &it.functions)
            .filter_map(lens)
            .collect()
    }

    /// On the first line of a function, or on one that was sampled. It is plain text, since a program chooses the names.
    pub fn hover(&self, document: &Document, line: usize) -> Option<Value> {
        let line = document.origin(line)?;
        let own = self.lines(document).remove(&line);
        let around = self
            .files(document)
            .flat_map(|it| &it.functions)
            .filter(|it| it.1.contains(&line) && (own.is_some() || *it.1.start() == line));
        let (function, counts) = around
            .filter_map(|it| Some((*it.1.start(), *self.counts.get(&it.0)?, it.0)))
            .max_by_key(|it| (it.0, it.1.total))
            .map(|it| (it.2, it.1))?;
        let mut callers = Vec::from_iter(self.tree.callers(function));
        callers.sort_by_key(|it| (Reverse(it.1.total), it.0));
        let mut lines =
            Vec::from_iter(own.map(|it| format!("This line: {}", self.with_weight(it))));
        lines.extend([
            format!("{}: {}", self.name(function), self.with_weight(counts)),
            "Called by:".into(),
        ]);
        lines.extend(callers.iter().take(MAX_CALLERS).map(|it| {
            format!(
                "{:>7}  {}",
                share(it.1.total.share_of(counts.total)),
                self.name(it.0)
            )
        }));
        lines.extend(
            self.staleness(document)
                .map(|it| format!("This file {it}.")),
        );
        Some(json!({"contents": {"kind": "plaintext", "value": lines.join("\n")}}))
    }

    pub fn diagnostics(&self, document: &Document) -> Value {
        let diagnostic = |words| json!({"range": range(0, 0), "severity": INFORMATION, "source": "unspool", "message": format!("This file {words}. Record again to bring the figures up to date.")});
        self.staleness(document)
            .map(diagnostic)
            .into_iter()
            .collect()
    }

    /// The hottest functions whose source is at hand.
    pub fn symbols(&self, query: &str) -> Value {
        let query = query.trim().to_lowercase();
        let all = self.files.iter().flat_map(|file| {
            file.functions
                .iter()
                .map(move |it| (file, it.0, *it.1.start()))
        });
        let all = all.filter(|it| {
            self.profile
                .function(it.1)
                .name
                .to_lowercase()
                .contains(&query)
        });
        let mut all = Vec::from_iter(all.filter_map(|it| Some((it, *self.counts.get(&it.1)?))));
        let counts = |it: Amount| Some(it).filter(|&it| self.part(it) >= LEAST_SHARE);
        all.retain(|it| !query.is_empty() || counts(it.1.total).is_some());
        all.sort_by_key(|&((_, function, _), it)| (Reverse((counts(it.own), it.total)), function));
        all.dedup_by_key(|it| it.0.1);
        let symbol = |((file, function, line), counts): ((&SourceFile, u32, u32), Counts)| json!({"name": format!("{}  {}", self.name(function), self.in_words(counts)), "kind": FUNCTION, "location": {"uri": uri_of(&file.path), "range": range(line.saturating_sub(1) as usize, 0)}});
        all.into_iter().take(MAX_SYMBOLS).map(symbol).collect()
    }

    /// What the user should know of it.
    pub fn notes(&self) -> Vec<String> {
        let why = self
            .profile
            .without_line()
            .first()
            .and_then(|it| self.profile.why_no_lines(it.0));
        let lacks_source = self.files.is_empty().then(|| {
            format!(
                "none of the profile's source files is at hand: {}",
                why.unwrap_or("--debug-dir can point to a copy of the source".into())
            )
        });
        self.profile
            .summary
            .warnings()
            .iter()
            .map(ToString::to_string)
            .chain(lacks_source)
            .map(printable)
            .collect()
    }
}
