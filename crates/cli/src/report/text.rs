//! A report for people.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};
use unspool_capture::{Subject, Unit};
use unspool_profile::{Amount, Counts, Outline, Profile, Waker, abbreviate, also_held};
use unspool_symbolize::FunctionKind;

use super::ranking::{Line, Table};
use super::section::Section;
use super::wall;
use crate::terminal::{BOLD, DIM, DOUBTFUL, printable};
use crate::units::{grouped, share};

const KERNEL: Style = AnsiColor::Blue.on_default();
/// The most files that are blamed for missing lines.
const MAX_FAULTS: usize = 3;

pub fn weight_title(unit: Unit) -> &'static str {
    match unit {
        Unit::Nanoseconds => "time",
        _ => unit.name(),
    }
}

struct Page<'a> {
    profile: &'a Profile,
    is_styled: bool,
    name_width: usize,
    always_inlined: Vec<bool>,
    out: &'a mut dyn Write,
}

pub fn write(
    profile: &Profile,
    sections: &[Section<'_>],
    is_styled: bool,
    name_width: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let always_inlined = profile.names().always_inlined();
    let mut page = Page {
        profile,
        is_styled,
        name_width,
        always_inlined,
        out,
    };
    page.heading()?;
    sections
        .iter()
        .filter(|_| profile.summary.total.samples > 0)
        .try_for_each(|section| page.section(section))?;
    match sections {
        _ if profile.summary.total.samples == 0 => Ok(()),
        [Section::Lines(table)] => page.missing_lines(table.rows.is_empty()),
        [
            Section::Functions(_, chosen),
            _,
            _,
            Section::Lines(lines),
            ..,
        ] if lines.rows.is_empty() => {
            let library = profile.function(chosen.rows[0].0).library;
            page.why_no_lines(library).map_or(Ok(()), |why| {
                writeln!(page.out, "\nIt has no lines: {why}.")
            })
        }
        _ => Ok(()),
    }
}

impl Page<'_> {
    fn section(&mut self, section: &Section<'_>) -> io::Result<()> {
        let function = |page: &Self, &function: &u32| page.function(function);
        match section {
            Section::Functions("callers", table) => self.table("when called by", table, function),
            Section::Functions("callees", table) => self.table("calls", table, function),
            Section::Functions("also_matching", table) => {
                self.table("also fits the name", table, function)
            }
            Section::Functions(_, table) => self.table("function", table, function),
            Section::Libraries(table) => {
                self.table("library", table, |page, &library| {
                    match page.profile.names().text(library) {
                        "" => "[no file]".into(),
                        path => printable(path),
                    }
                })
            }
            Section::Lines(table) => self.table("line", table, Self::line),
            Section::Threads(table) => self.threads(table),
            Section::Tree(title, rows) => self.tree(title, rows),
            Section::Lives(overview, most) => self.lines(overview.threads(*most)),
            Section::Places(overview, most) => self.lines(overview.places(*most)),
            Section::Wakers(wakers) => {
                let row = |(waker, amount): &(&Waker, Amount)| {
                    format!("{}  {}", self.amount(*amount), wall::waker_in_words(waker))
                };
                self.lines((
                    format!("{}  woken by", self.title("share")),
                    wakers.iter().map(row).collect(),
                ))
            }
        }
    }

    fn lines(&mut self, (title, rows): wall::TextTable) -> io::Result<()> {
        if !rows.is_empty() {
            self.columns(&title)?;
        }
        rows.iter().try_for_each(|row| writeln!(self.out, "{row}"))
    }

    fn why_no_lines(&self, library: u32) -> Option<String> {
        self.profile.why_no_lines(library).map(printable)
    }

    /// The C library's lines alone can make a table look complete.
    fn missing_lines(&mut self, has_none: bool) -> io::Result<()> {
        let by_library = self.profile.without_line();
        let missing: Amount = by_library.iter().map(|it| it.1).sum();
        if missing.share_of(self.profile.summary.total) < 0.1 && !has_none {
            return Ok(());
        }
        match missing.samples {
            0 => return writeln!(self.out, "\nNo sample is in code that has source lines."),
            _ => writeln!(
                self.out,
                "\n{} of the samples have no line.",
                self.percent(missing)
            )?,
        }
        for &(library, amount) in by_library.iter().take(MAX_FAULTS) {
            if let Some(why) = self.why_no_lines(library) {
                writeln!(self.out, "{:>7}: {why}", self.percent(amount))?;
            }
        }
        Ok(())
    }

    fn name(&self, function: u32) -> String {
        abbreviate(&self.profile.function(function).name, self.name_width)
    }

    fn styled(&self, style: Style, text: &str) -> String {
        let style = if self.is_styled { style } else { Style::new() };
        format!("{style}{}{style:#}", printable(text))
    }

    fn percent(&self, amount: Amount) -> String {
        share(amount.share_of(self.profile.summary.total))
    }

    /// A share and, if the capture has a unit, a weight.
    fn cells(&self, share: &str, weight: &str) -> String {
        match self.profile.summary.unit() {
            Unit::Samples => format!("{share:>7}"),
            _ => format!("{share:>7} {weight:>8}"),
        }
    }

    fn amount(&self, amount: Amount) -> String {
        match amount.samples {
            0 => self.cells("-", "-"),
            _ => self.cells(
                &self.percent(amount),
                &self.profile.summary.account.brief(amount.weight),
            ),
        }
    }

    fn title(&self, share: &str) -> String {
        self.cells(share, weight_title(self.profile.summary.unit()))
    }

    /// The columns that divide a total by state, where that says something.
    fn states(&self, cells: &str) -> String {
        let summary = &self.profile.summary;
        match summary.account.is_wall() && !summary.is_of_one_state {
            true => format!(" {cells}"),
            false => String::new(),
        }
    }

    /// The column of allocations or calls.
    fn count(&self, cell: &str) -> String {
        match self.profile.summary.subject() {
            Subject::Samples => String::new(),
            _ => format!("{cell:>13} "),
        }
    }

    fn both_titles(&self) -> String {
        format!(
            "{}{} {}{}",
            self.count(self.profile.summary.subject().name()),
            self.title("self"),
            self.title("total"),
            self.states(wall::STATE_TITLES)
        )
    }

    fn heading(&mut self) -> io::Result<()> {
        let summary = &self.profile.summary;
        writeln!(self.out, "{}", self.styled(BOLD, &summary.headline()))?;
        (summary.heap_lines().iter()).try_for_each(|line| writeln!(self.out, "{line}"))?;
        also_held(&summary.account).try_for_each(|line| writeln!(self.out, "{line}"))?;
        for line in summary.cut_offs() {
            let (share, rest) = line.split_once(' ').unwrap_or_default();
            writeln!(self.out, "{share:>7} {rest}")?;
        }
        summary
            .warnings()
            .iter()
            .try_for_each(|it| writeln!(self.out, "{}", self.styled(DOUBTFUL, &it.to_string())))
    }

    fn function(&self, number: u32) -> String {
        let function = self.profile.function(number);
        let style = match function.kind {
            FunctionKind::Kernel => KERNEL,
            FunctionKind::Process => BOLD,
            FunctionKind::CutOff => DOUBTFUL,
            _ => Style::new(),
        };
        let library = self.profile.library_name(number);
        let inlined = if self.always_inlined[number as usize] {
            ", inlined"
        } else {
            ""
        };
        match library {
            "" => self.styled(style, &self.name(number)),
            _ => format!(
                "{}  {}",
                self.styled(style, &self.name(number)),
                self.styled(DIM, &format!("({library}{inlined})"))
            ),
        }
    }

    fn line(&self, line: &Line) -> String {
        let path = Path::new(self.profile.names().text(line.file));
        // Rust's own sources are under /rustc/ and the compiler's commit.
        let in_rust = path
            .strip_prefix("/rustc")
            .map(|rest| rest.iter().skip(1).collect::<PathBuf>());
        let path = in_rust.as_deref().unwrap_or(path);
        let here = std::env::current_dir()
            .ok()
            .filter(|here| here.parent().is_some());
        let path = here
            .and_then(|here| path.strip_prefix(here).ok())
            .unwrap_or(path);
        let function = self.styled(DIM, &self.name(line.function));
        format!(
            "{}:{}  {function}",
            printable(&*path.to_string_lossy()),
            line.line
        )
    }

    fn columns(&mut self, titles: &str) -> io::Result<()> {
        writeln!(self.out, "\n{}", self.styled(BOLD, titles))
    }

    fn shares(&self, counts: Counts) -> String {
        // A function's calls are its own, and its allocations mostly those of its callees.
        let count = match self.profile.summary.subject() {
            Subject::Calls => counts.own.count,
            _ => counts.total.count,
        };
        format!(
            "{}{} {}{}",
            self.count(&self.profile.summary.number(count)),
            self.amount(counts.own),
            self.amount(counts.total),
            self.states(&wall::state_cells(counts.total))
        )
    }

    fn table<T>(
        &mut self,
        title: &str,
        table: &Table<T>,
        label: impl Fn(&Self, &T) -> String,
    ) -> io::Result<()> {
        if !table.rows.is_empty() {
            self.columns(&format!("{}  {title}", self.both_titles()))?;
        }
        for (row, counts) in &table.rows {
            writeln!(self.out, "{}  {}", self.shares(*counts), label(self, row))?;
        }
        self.more(table.left_out)
    }

    fn more(&mut self, rows: usize) -> io::Result<()> {
        let margin = self.both_titles().len() + 2;
        let note = format!(
            "{:margin$}and {} more; -n 0 shows all",
            "",
            grouped(rows as u64)
        );
        if rows > 0 {
            writeln!(self.out, "{}", self.styled(DIM, &note))
        } else {
            Ok(())
        }
    }

    fn threads(&mut self, table: &Table<u32>) -> io::Result<()> {
        self.columns(&format!(
            "{}{}      pid      tid  process          thread",
            self.count(self.profile.summary.subject().name()),
            self.title("share")
        ))?;
        for &(thread, counts) in &table.rows {
            let it = &self.profile.threads[thread as usize];
            let (share, process, name) = (
                self.count(&self.profile.summary.number(counts.own.count))
                    + &self.amount(counts.own),
                printable(&it.process),
                printable(&it.name),
            );
            writeln!(
                self.out,
                "{share} {:>8} {:>8}  {process:16} {name}",
                it.pid, it.tid
            )?;
        }
        self.more(table.left_out)
    }

    /// Indents only where the tree forks, so that deep stacks stay on the screen.
    fn tree(&mut self, title: &str, outline: &Outline) -> io::Result<()> {
        let what = if title == "top_down" {
            "callees"
        } else {
            "callers"
        };
        self.columns(&format!(
            "{}  function, then its {what}",
            self.both_titles()
        ))?;
        // The margin for the children of the latest row at each depth.
        let mut margins: Vec<String> = Vec::new();
        for row in &outline.rows {
            margins.truncate(row.depth);
            let (branch, below) = match (row.depth, row.is_first, row.is_last) {
                (0, ..) => ("", "  "),
                (_, true, true) => ("", ""),
                (_, _, true) => ("└ ", "  "),
                _ => ("├ ", "│ "),
            };
            let margin = margins.last().cloned().unwrap_or_default();
            let lines = self.styled(DIM, &format!("{margin}{branch}"));
            writeln!(
                self.out,
                "{}  {lines}{}{}",
                self.shares(row.counts),
                self.function(row.key),
                if row.is_cut { " …" } else { "" }
            )?;
            margins.push(margin + below);
        }
        if outline.left_out == 0 && outline.rows.iter().any(|row| row.is_cut) {
            let margin = self.both_titles().len() + 2;
            let note = format!("{:margin$}… has more {what}; --depth 0 shows all", "");
            writeln!(self.out, "{}", self.styled(DIM, &note))?;
        }
        self.more(outline.left_out)
    }
}
