//! An annotated function as text and as JSON.

use std::io::{self, Write};
use std::mem::replace;

use anstyle::Style;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_capture::Subject;
use unspool_profile::{Counts, Excerpt, Listing, Profile, abbreviate};
use unspool_symbolize::{InlineScope, Instruction, Sources};

use crate::report::ranking::FunctionLine;
use crate::terminal::{BOLD, DIM, printable, write_notes};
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
    pub lines: Vec<(FunctionLine, Counts)>,
    pub source: Option<Excerpt>,
    pub listings: Vec<Listing>,
    pub notes: Vec<String>,
    pub files: Sources,
}

fn place((function, at): &InlineScope) -> String {
    let function = abbreviate(function, NAME_WIDTH / 2);
    let Some((path, line)) = at else {
        return function;
    };
    let file = path.rsplit('/').next().unwrap_or_default();
    format!("{function} {file}:{line}")
}

impl Sheet<'_> {
    fn row(&self, counts: Counts, text: &str, out: &mut dyn Write) -> io::Result<()> {
        let (summary, whole) = (&self.profile.summary, self.counts.total);
        let [own, total] = [counts.own, counts.total].map(|it| match it.samples {
            0 => " ".repeat(15),
            _ => format!(
                "{:>6} {:>8}",
                share(it.share_of(whole)),
                summary.number(it.count)
            ),
        });
        let is_hot = counts.total.share_of(whole) >= HOT;
        let style = if is_hot { BOLD } else { Style::new() };
        let text = printable(text.trim_end());
        writeln!(out, "{style}{own} {total} {text}{style:#}")
    }

    fn heading(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let is_sampled = self.profile.summary.subject() == Subject::Samples;
        let count = if is_sampled { "samples" } else { "count" };
        let titles = format!("  self {count:>8}  total {count:>8} {}", printable(title));
        writeln!(out, "\n{BOLD}{titles}{BOLD:#}")
    }

    fn write_source(&self, out: &mut dyn Write) -> io::Result<()> {
        let by_place = self.lines.iter().map(|it| ((it.0.file, it.0.line), it.1));
        let (mut unlisted, names) = (FxHashMap::from_iter(by_place), self.profile.names());
        if let Some(source) = &self.source {
            self.heading(names.text(source.file), out)?;
            for (at, (number, text)) in source.lines.iter().enumerate() {
                if at > 0 && source.lines[at - 1].0 + 1 != *number {
                    self.row(Counts::default(), "    ⋮", out)?;
                }
                let counts = unlisted.remove(&(source.file, *number)).unwrap_or_default();
                self.row(counts, &format!("{number:>5}  {text}"), out)?;
            }
        }
        for &(FunctionLine { file, line, .. }, counts) in &self.lines {
            if unlisted.contains_key(&(file, line)) {
                self.row(counts, &format!("{}:{line}", names.text(file)), out)?;
            }
        }
        Ok(())
    }

    /// Where an instruction is in this function, and in the innermost that is inlined, with that line.
    fn origin(&mut self, scopes: &[InlineScope]) -> String {
        let line = scopes.last().and_then(|it| it.1.as_ref());
        let text =
            line.and_then(|(file, line)| self.profile.source_line(file, *line, &mut self.files));
        let function = self.profile.function(self.function);
        let name = &function.name[..function.plain_len];
        let own = scopes.iter().rposition(|it| it.0 == name);
        let places = match &scopes[own.unwrap_or(0)..] {
            [first, _, .., last] => format!("{} > … > {}", place(first), place(last)),
            few => Vec::from_iter(few.iter().map(place)).join(" > "),
        };
        format!("{places}  {}", text.unwrap_or_default().trim())
    }

    fn listing(&mut self, of: &Listing, shows_all: bool, out: &mut dyn Write) -> io::Result<()> {
        let (all, short) = (&of.instructions, |name: &str| abbreviate(name, NAME_WIDTH));
        let name = short(all[0].0.scopes.first().map_or("", |it| &it.0));
        self.heading(&format!("{name} in {}", of.library), out)?;
        let (mut scopes, mut was_shown) = (&[][..], true);
        for (at, (it, counts)) in all.iter().enumerate() {
            let near = &all[at.saturating_sub(CONTEXT)..all.len().min(at + CONTEXT + 1)];
            let is_shown = shows_all || near.iter().any(|it| it.1.total.samples > 0);
            if replace(&mut was_shown, is_shown) && !is_shown {
                self.row(Counts::default(), "       ⋮", out)?;
            }
            if !is_shown {
                continue;
            }
            let is_new = replace(&mut scopes, &it.scopes) != it.scopes;
            if is_new && scopes.iter().any(|it| it.1.is_some()) {
                let origin = printable(self.origin(scopes).trim_end());
                writeln!(out, "{:32}{DIM}{origin}{DIM:#}", "")?;
            }
            let mut text = format!("{:>8x}  {}", it.address, it.text);
            text.extend(it.target.iter().map(|it| format!(" <{}>", short(it))));
            self.row(*counts, &text, out)?;
        }
        Ok(())
    }

    pub fn write_text(&mut self, shows_all: bool, out: &mut dyn Write) -> io::Result<()> {
        let summary = &self.profile.summary;
        let [own, total] = [self.counts.own, self.counts.total].map(|it| {
            let weight = summary.account.spelled_out(it.weight);
            format!("{weight} ({})", share(it.share_of(summary.total)))
        });
        let name = printable(&self.profile.function(self.function).name);
        let sums = format!("{own} itself, {total} in total. Shares below are of that total.");
        writeln!(out, "{BOLD}{name}{BOLD:#}: {sums}")?;
        write_notes(&self.notes, out)?;
        self.write_source(out)?;
        let listings = std::mem::take(&mut self.listings);
        let most = if shows_all { usize::MAX } else { MAX_LISTINGS };
        (listings.iter().take(most)).try_for_each(|it| self.listing(it, shows_all, out))?;
        if let more @ 1.. = listings.len().saturating_sub(most) {
            let note = format!("Its code is also in {more} more functions; --all shows them.");
            writeln!(out, "\n{note}")?;
        }
        Ok(())
    }

    pub fn json(&self) -> Value {
        let with = |counts: &Counts, mut row: Value| {
            for (key, it) in [("self", counts.own), ("total", counts.total)] {
                row[key] = json!({"samples": it.samples, "weight": it.weight});
            }
            row
        };
        let line = |&(FunctionLine { file, line, .. }, ref counts): &(FunctionLine, Counts)| {
            let source = self.source.as_ref().filter(|it| it.file == file);
            let text = source.and_then(|it| Some(&it.lines.iter().find(|it| it.0 == line)?.1));
            let file = self.profile.names().text(file);
            with(counts, json!({"file": file, "line": line, "text": text}))
        };
        let scope = |(name, at): &InlineScope| {
            let (file, line) = at.clone().unzip();
            json!({"function": name, "file": file, "line": line})
        };
        let instruction = |(it, counts): &(Instruction, Counts)| {
            let scopes = Value::from_iter(it.scopes.iter().map(scope));
            let row = json!({"address": it.address, "text": it.text, "target": it.target, "scopes": scopes});
            with(counts, row)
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
        with(&self.counts, all)
    }
}
