//! A profile by its source files, for an editor.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use unspool_symbolize::{Numbered, Numbering, Sources};

use super::extent;
use crate::{Amount, Counts, Profile};

/// The hottest so many files are sought.
const MAX_FILES: usize = 2000;

/// A source file that is at hand.
pub struct SourceFile {
    /// With no links.
    pub path: Vec<u8>,
    /// If it has changed: words that say so, and read on from its name.
    pub staleness: Option<String>,
    /// Its lines that stacks go through, in order.
    pub lines: Vec<(u32, Counts)>,
    /// Its functions, each with the lines of its definition.
    pub functions: Vec<(u32, std::ops::RangeInclusive<u32>)>,
}

impl Profile {
    /// The hottest first.
    pub fn source_files(&self) -> Vec<SourceFile> {
        let (mut keys, mut functions) = (
            Numbered::default(),
            FxHashMap::<u32, BTreeMap<u32, [u32; 2]>>::default(),
        );
        let counts = self.flat(|it| {
            if let line @ 1.. = Some(it.line)
                .filter(|&it| it > 0)
                .unwrap_or(self.function(it.function).first_line)
            {
                let span = functions
                    .entry(it.file)
                    .or_default()
                    .entry(it.function)
                    .or_insert([line; 2]);
                *span = [span[0].min(line), span[1].max(line)];
            }
            // A frame with no line still takes its own samples.
            Some(keys.number((it.file, it.line)))
        });
        let mut lines = FxHashMap::<u32, Vec<(u32, Counts)>>::default();
        counts.into_iter().for_each(|(key, it)| {
            lines
                .entry(keys[key as usize].0)
                .or_default()
                .push((keys[key as usize].1, it))
        });
        let mut lines = Vec::from_iter(
            lines
                .into_iter()
                .filter(|it| it.0 > 0 && functions.contains_key(&it.0)),
        );
        lines.sort_by_cached_key(|(file, all)| {
            (
                std::cmp::Reverse(all.iter().map(|it| it.1.total).sum::<Amount>()),
                *file,
            )
        });
        let mut sources = Sources::default();
        let file = |(file, mut lines): (u32, Vec<(u32, Counts)>)| {
            let text = sources
                .get(self.names().text(file), &self.code.options)
                .ok()?;
            let found = functions[&file].iter().map(|(&number, &[first, last])| {
                let function = self.function(number);
                (
                    number,
                    extent::around(&text.lines, function.plain_name(), first),
                    Some(function.first_line)
                        .filter(|&it| it > 0)
                        .unwrap_or(first)..=last,
                )
            });
            let found = Vec::from_iter(found);
            // Many files have the same last names, such as src/lib.rs.
            let named = found
                .iter()
                .filter(|it| !extent::is_nameless(self.function(it.0).plain_name()));
            (!text.is_elsewhere
                || 2 * named.clone().filter(|it| it.1.is_some()).count() >= named.count().max(1))
            .then_some(())?;
            lines.retain(|it| it.0 > 0);
            lines.sort_unstable_by_key(|it| it.0);
            Some(SourceFile {
                path: text.path.clone(),
                staleness: found
                    .iter()
                    .find_map(|it| self.staleness(self.function(it.0), text)),
                lines,
                functions: found
                    .into_iter()
                    .map(|(number, extent, sampled)| (number, extent.unwrap_or(sampled)))
                    .collect(),
            })
        };
        lines.into_iter().take(MAX_FILES).filter_map(file).collect()
    }
}
