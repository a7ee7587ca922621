//! The rows of a report's tables, in order.

use std::cmp::Reverse;

use anyhow::bail;
use unspool_profile::{Counts, Profile};
use unspool_symbolize::{FunctionKind, Numbered};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SortBy {
    /// By the samples in the function itself
    #[value(name = "self")]
    Own,
    /// By the samples in it and in all that it calls
    Total,
    /// By its own allocations or calls; `calls` is the same
    #[value(alias = "calls")]
    Count,
}

pub struct Ranked<T> {
    pub rows: Vec<(T, Counts)>,
    /// The rows past the limit.
    pub left_out: usize,
}

/// A source line, in one function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FunctionLine {
    pub file: u32,
    pub line: u32,
    pub function: u32,
}

#[derive(Clone, Copy)]
pub struct Ranking<'a> {
    pub profile: &'a Profile,
    pub order: SortBy,
    pub limit: Option<usize>,
}

impl Ranking<'_> {
    /// `tie` orders equal rows, so that a report is the same on every run.
    fn table<T, K: Ord>(
        &self,
        rows: impl IntoIterator<Item = (T, Counts)>,
        tie: impl Fn(&T) -> K,
    ) -> Ranked<T> {
        let mut rows: Vec<_> = rows.into_iter().collect();
        let key = |(row, Counts { own, total }): &(T, Counts)| match self.order {
            SortBy::Own => (Reverse((0, *own, *total)), tie(row)),
            SortBy::Total => (Reverse((0, *total, *own)), tie(row)),
            SortBy::Count => (Reverse((own.count, *own, *total)), tie(row)),
        };
        let left_out = rows.len().saturating_sub(self.limit.unwrap_or(usize::MAX));
        if let (kept, 1..) = (rows.len() - left_out, left_out) {
            rows.select_nth_unstable_by_key(kept, key);
            rows.truncate(kept);
        }
        rows.sort_by_key(key);
        Ranked { rows, left_out }
    }

    fn name_and_library(&self, function: u32) -> (&str, &str) {
        let function = self.profile.function(function);
        (&function.name, self.profile.names().text(function.library))
    }

    pub fn functions(&self, rows: impl IntoIterator<Item = (u32, Counts)>) -> Ranked<u32> {
        self.table(rows, |&function| self.name_and_library(function))
    }

    fn is_code(&self, function: u32) -> bool {
        ![FunctionKind::Process, FunctionKind::CutOff]
            .contains(&self.profile.function(function).kind)
    }

    pub fn hottest(&self) -> Ranked<u32> {
        let all = self.profile.by_function().into_iter();
        self.functions(all.filter(|it| self.is_code(it.0)))
    }

    /// The lines of one function, or of all.
    pub fn lines(&self, only: Option<u32>) -> Ranked<FunctionLine> {
        let mut lines = Numbered::default();
        let counts = self.profile.flat(|frame| {
            let line = FunctionLine {
                file: frame.file,
                line: frame.line,
                function: frame.function,
            };
            Some(lines.insert_full(line).0 as u32)
        });
        let rows = (counts.into_iter()).map(|(key, counts)| (lines[key as usize], counts));
        let rows =
            rows.filter(|(it, _)| it.line != 0 && only.is_none_or(|only| it.function == only));
        let file = |it: &FunctionLine| self.profile.names().text(it.file);
        self.table(rows, |it| {
            (file(it), it.line, self.name_and_library(it.function))
        })
    }

    pub fn threads(&self) -> Ranked<u32> {
        let counts = (self.profile.by_thread().into_iter()).map(|own| Counts { own, total: own });
        self.table((0..).zip(counts), |&thread| thread)
    }

    /// By the number of each library's path.
    pub fn libraries(&self) -> Ranked<u32> {
        let counts = self.profile.flat(|frame| {
            (self.is_code(frame.function)).then(|| self.profile.function(frame.function).library)
        });
        self.table(counts, |&library| self.profile.names().text(library))
    }

    /// The hottest of the functions that `name` means, and the others.
    pub fn find(&self, name: &str) -> anyhow::Result<((u32, Counts), Ranked<u32>)> {
        let counts = self.profile.by_function();
        let called = self.profile.functions_called(name);
        let fitting = (called.into_iter()).filter_map(|it| Some((it, *counts.get(&it)?)));
        let by_total = Ranking {
            order: SortBy::Total,
            limit: self.limit.map(|rows| rows.saturating_add(1)),
            ..*self
        };
        let mut table = by_total.functions(fitting);
        if table.rows.is_empty() {
            bail!(
                "no sampled function has {name} in its name; `unspool report -n 0` lists them all, and a stripped program needs --debug-dir"
            );
        }
        Ok((table.rows.remove(0), table))
    }
}
