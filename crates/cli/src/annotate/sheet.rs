//! An annotated function as text and as JSON.

use std::io::{self, Write};

use anstyle::Style;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_capture::Subject;
use unspool_profile::{Amount, Counts, Excerpt, Listing, Profile, abbreviate};
use unspool_symbolize::{InlineScope, Instruction, Sources};

use crate::report::ranking::Line;
use crate::terminal::{BOLD, DIM, DOUBTFUL, printable};
use crate::units::share;

const NAME_WIDTH: usize = 80;
/// So many instructions are shown on either side of a sampled one.
const CONTEXT: usize = 8;
/// An inlined function can be in hundreds of others.
const MAX_LISTINGS: usize = 5;
/// A row with this part of the function stands out.
const HOT: f64 = 0.1;

pub struct Sheet<'a> {
    pub profile: &'a Profile,
    pub function: u32,
    pub counts: Counts,
    /// The heaviest first.
    pub lines: Vec<(Line, Counts)>,
    pub source: Option<Excerpt>,
    pub listings: Vec<Listing>,
    pub notes: Vec<String>,
    pub files: Sources,
}

fn place(scope: &InlineScope) -> String {
    let at = scope
        .1
        .as_ref()
        .map(|(file, line)| format!(" {}:{line}", file.rsplit('/').next().unwrap_or_default()));
    format!(
        "{}{}",
        abbreviate(&scope.0, NAME_WIDTH / 2),
        at.unwrap_or_default()
    )
}

impl Sheet<'_> {
    fn row(&self, counts: Counts, text: &str, out: &mut dyn Write) -> io::Result<()> {
        let cell = |it: Amount| match it.samples {
            0 => " ".repeat(15),
            _ => format!(
                "{:>6} {:>8}",
                share(it.share_of(self.counts.total)),
                self.profile.summary.number(it.count)
            ),
        };
        let style = if counts.total.share_of(self.counts.total) >= HOT {
            BOLD
        } else {
            Style::new()
        };
        writeln!(
            out,
            "{style}{} {} {}{style:#}",
            cell(counts.own),
            cell(counts.total),
            printable(text.trim_end())
        )
    }

    fn heading(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let count = if self.profile.summary.subject() == Subject::Samples {
            "samples"
        } else {
            "count"
        };
        writeln!(
            out,
            "\n{BOLD}  self {count:>8}  total {count:>8} {}{BOLD:#}",
            printable(title)
        )
    }

    fn write_source(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut unlisted = FxHashMap::from_iter(
            self.lines
                .iter()
                .map(|(it, counts)| ((it.file, it.line), *counts)),
        );
        if let Some(source) = &self.source {
            self.heading(self.profile.names().text(source.file), out)?;
            for (at, (number, text)) in source.lines.iter().enumerate() {
                if at > 0 && source.lines[at - 1].0 + 1 != *number {
                    self.row(Counts::default(), "    ⋮", out)?;
                }
                self.row(
                    unlisted.remove(&(source.file, *number)).unwrap_or_default(),
                    &format!("{number:>5}  {text}"),
                    out,
                )?;
            }
        }
        let mut rest = self
            .lines
            .iter()
            .filter(|(it, _)| unlisted.contains_key(&(it.file, it.line)));
        rest.try_for_each(|(it, counts)| {
            self.row(
                *counts,
                &format!("{}:{}", self.profile.names().text(it.file), it.line),
                out,
            )
        })
    }

    /// Where an instruction is in this function, and in the innermost that is inlined, with that line.
    fn origin(&mut self, scopes: &[InlineScope]) -> String {
        let line = scopes.last().and_then(|it| it.1.as_ref());
        let text =
            line.and_then(|(file, line)| self.profile.source_line(file, *line, &mut self.files));
        let function = self.profile.function(self.function);
        let own = scopes
            .iter()
            .rposition(|it| it.0 == function.name[..function.plain_len]);
        let places = match &scopes[own.unwrap_or(0)..] {
            [first, _, .., last] => format!("{} > … > {}", place(first), place(last)),
            few => Vec::from_iter(few.iter().map(place)).join(" > "),
        };
        format!("{places}  {}", text.unwrap_or_default().trim())
    }

    fn write_listing(
        &mut self,
        listing: &Listing,
        shows_all: bool,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let all = &listing.instructions;
        let name = all[0]
            .0
            .scopes
            .first()
            .map(|it| abbreviate(&it.0, NAME_WIDTH));
        self.heading(
            &format!("{} in {}", name.unwrap_or_default(), listing.library),
            out,
        )?;
        let (mut scopes, mut was_shown) = (&[][..], true);
        for (at, (it, counts)) in all.iter().enumerate() {
            let is_shown = shows_all
                || all[at.saturating_sub(CONTEXT)..all.len().min(at + CONTEXT + 1)]
                    .iter()
                    .any(|it| it.1.total.samples > 0);
            if std::mem::replace(&mut was_shown, is_shown) && !is_shown {
                self.row(Counts::default(), "       ⋮", out)?;
            }
            if !is_shown {
                continue;
            }
            if std::mem::replace(&mut scopes, &it.scopes) != it.scopes
                && it.scopes.iter().any(|it| it.1.is_some())
            {
                writeln!(
                    out,
                    "{:32}{DIM}{}{DIM:#}",
                    "",
                    printable(self.origin(scopes).trim_end())
                )?;
            }
            let target = it
                .target
                .as_ref()
                .map(|it| format!(" <{}>", abbreviate(it, NAME_WIDTH)));
            self.row(
                *counts,
                &format!(
                    "{:>8x}  {}{}",
                    it.address,
                    it.text,
                    target.unwrap_or_default()
                ),
                out,
            )?;
        }
        Ok(())
    }

    pub fn write_text(&mut self, shows_all: bool, out: &mut dyn Write) -> io::Result<()> {
        let summary = &self.profile.summary;
        let amount = |it: Amount| {
            format!(
                "{} ({})",
                summary.account.spelled_out(it.weight),
                share(it.share_of(summary.total))
            )
        };
        let name = printable(&self.profile.function(self.function).name);
        writeln!(
            out,
            "{BOLD}{name}{BOLD:#}: {} itself, {} in total. Shares below are of that total.",
            amount(self.counts.own),
            amount(self.counts.total)
        )?;
        self.notes
            .iter()
            .try_for_each(|it| writeln!(out, "{DOUBTFUL}{}{DOUBTFUL:#}", printable(it)))?;
        self.write_source(out)?;
        let listings = std::mem::take(&mut self.listings);
        let shown = if shows_all {
            listings.len()
        } else {
            listings.len().min(MAX_LISTINGS)
        };
        listings[..shown]
            .iter()
            .try_for_each(|it| self.write_listing(it, shows_all, out))?;
        match listings.len() - shown {
            0 => Ok(()),
            more => writeln!(
                out,
                "\nIts code is also in {more} more functions; --all shows them."
            ),
        }
    }

    pub fn write_json(&self, mut out: &mut dyn Write) -> io::Result<()> {
        let with = |counts: &Counts, mut row: Value| {
            for (key, it) in [("self", counts.own), ("total", counts.total)] {
                row[key] = json!({"samples": it.samples, "weight": it.weight});
            }
            row
        };
        let line = |(it, counts): &(Line, Counts)| {
            let source = self.source.iter().filter(|source| source.file == it.file);
            let text = source
                .flat_map(|it| &it.lines)
                .find(|line| line.0 == it.line)
                .map(|it| &it.1);
            with(
                counts,
                json!({"file": self.profile.names().text(it.file), "line": it.line, "text": text}),
            )
        };
        let scope = |(name, at): &InlineScope| json!({"function": name, "file": at.as_ref().map(|it| &it.0), "line": at.as_ref().map(|it| it.1)});
        let instruction = |(it, counts): &(Instruction, Counts)| {
            with(
                counts,
                json!({"address": it.address, "text": it.text, "target": it.target, "scopes": Value::from_iter(it.scopes.iter().map(scope))}),
            )
        };
        let listing = |it: &Listing| json!({"library": it.library, "instructions": Value::from_iter(it.instructions.iter().map(instruction))});
        let all = json!({
            "function": self.profile.function(self.function).name,
            "unit": self.profile.summary.unit().name(),
            "is_estimate": self.profile.summary.account.is_estimate(),
            "warnings": self.notes,
            "lines": Value::from_iter(self.lines.iter().map(line)),
            "code": Value::from_iter(self.listings.iter().map(listing)),
        });
        crate::json::write_line(&mut out, &with(&self.counts, all))
    }
}
