//! A report for people.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use unspool_capture::{Subject, Unit};
use unspool_profile::{Amount, Counts, Outline, Profile, Woken, abbreviate, also_held};
use unspool_symbolize::FunctionKind;

use super::ranking::{FunctionLine, Ranked};
use super::section::Section;
use super::spans::Span;
use super::{counters, wall};
use crate::terminal::{BOLD, DIM, DOUBTFUL, buffered, printable};
use crate::units::{grouped, share};

const KERNEL: Style = AnsiColor::Blue.on_default();
/// The characters of a name past which it is abbreviated.
const NAME_WIDTH: usize = 80;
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
    enclosing: Vec<bool>,
    out: &'a mut dyn Write,
}

pub fn print(profile: &Profile, sections: &[Section<'_>], full_names: bool) -> io::Result<()> {
    buffered(io::stdout().lock(), |out| {
        let mut page = Page {
            profile,
            // The text is styled only where that is wanted, so it needs no filter on its way out.
            is_styled: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            name_width: if full_names { usize::MAX } else { NAME_WIDTH },
            always_inlined: profile.names().always_inlined(),
            enclosing: profile.names().enclosing(),
            out,
        };
        page.heading().and_then(|()| page.body(sections))
    })
}

impl Page<'_> {
    fn body(&mut self, sections: &[Section<'_>]) -> io::Result<()> {
        use Section::{Functions, Lines};
        if self.profile.summary.total.samples == 0 && self.profile.summary.spans.is_empty() {
            return Ok(());
        }
        sections.iter().try_for_each(|it| self.section(it))?;
        match sections {
            [.., Section::Holders(blame)] if blame.is_empty() => {
                writeln!(
                    self.out,
                    "\nNo wait has a known holder: none was ended by a recorded thread."
                )
            }
            [Lines(table)] => self.missing_lines(table.rows.is_empty()),
            [Functions(_, chosen), _, _, Lines(lines), ..] if lines.rows.is_empty() => {
                let why = self.why_no_lines(self.profile.function(chosen.rows[0].0).library);
                why.map_or(Ok(()), |it| writeln!(self.out, "\nIt has no lines: {it}."))
            }
            _ => Ok(()),
        }
    }

    fn section(&mut self, section: &Section<'_>) -> io::Result<()> {
        let function = |page: &Self, &function: &u32| page.function(function);
        match section {
            Section::Functions("callers", table) => self.table("when called by", table, function),
            Section::Functions("callees", table) => self.table("calls", table, function),
            Section::Functions("also_matching", table) => {
                self.table("also fits the name", table, function)
            }
            Section::Functions(_, table) => self.table("function", table, function),
            Section::Libraries(table) => self.table("library", table, Self::library),
            Section::Lines(table) => self.table("line", table, Self::line),
            Section::Threads(table) => self.threads(table),
            Section::Tree(title, rows) => self.tree(title, rows),
            Section::Lives(overview, most) => self.lines(overview.threads(*most)),
            Section::Places(overview, most) => self.lines(overview.places(*most)),
            Section::TaskPlaces(overview, most) => self.lines(overview.places(*most)),
            Section::Gil(overview, most) => self.lines(overview.gil(*most)),
            Section::Holders(blame) => self.lines(blame.text()),
            Section::Deadlocks(all) => self.lines(all.text()),
            Section::Spans(all) => all
                .iter()
                .flat_map(Span::tables)
                .try_for_each(|it| self.lines(it)),
            Section::Growth(all) => all.tables().into_iter().try_for_each(|it| self.lines(it)),
            Section::Waste(all) => all.tables().into_iter().try_for_each(|it| self.lines(it)),
            Section::Counters => self.lines(counters::text(self.profile)),
            Section::Steps(steps) => self.lines(steps.text()),
            Section::Wakers(wakers) => {
                let row = |it: &Woken<'_>| {
                    format!(
                        "{} {}  {}",
                        self.amount(it.amount),
                        wall::tail_cells(it.tail),
                        wall::waker_in_words(it.by)
                    )
                };
                let title = format!("{} {}  woken by", self.title("share"), wall::TAIL_TITLES);
                self.lines((title, Vec::from_iter(wakers.iter().map(row))))
            }
        }
    }

    fn lines(&mut self, (title, rows): (String, Vec<impl std::fmt::Display>)) -> io::Result<()> {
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
        if missing.samples == 0 {
            return writeln!(self.out, "\nNo sample is in code that has source lines.");
        }
        let percent = self.percent(missing);
        writeln!(self.out, "\n{percent} of the samples have no line.")?;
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
        let account = &self.profile.summary.account;
        match amount.samples {
            0 => self.cells("-", "-"),
            _ => self.cells(&self.percent(amount), &account.brief(amount.weight)),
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
            Subject::Samples | Subject::Tasks => String::new(),
            _ => format!("{cell:>13} "),
        }
    }

    fn both_titles(&self) -> String {
        let count = self.count(self.profile.summary.subject().name());
        let [own, total] = ["self", "total"].map(|it| self.title(it));
        format!("{count}{own} {total}{}", self.states(wall::STATE_TITLES))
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
        let mut warnings = summary.warnings().into_iter().map(|it| it.to_string());
        warnings.try_for_each(|it| writeln!(self.out, "{}", self.styled(DOUBTFUL, &it)))
    }

    fn function(&self, number: u32) -> String {
        let function = self.profile.function(number);
        let style = match function.kind {
            FunctionKind::Kernel => KERNEL,
            FunctionKind::Process => BOLD,
            FunctionKind::CutOff => DOUBTFUL,
            _ => Style::new(),
        };
        let name = self.styled(style, &self.name(number));
        let is_inlined = self.always_inlined[number as usize];
        let aside = match self.profile.library_name(number) {
            "" => return name,
            library if is_inlined => format!("({library}, inlined)"),
            library if self.enclosing[number as usize] => {
                format!("({library}, or inlined into it)")
            }
            library => format!("({library})"),
        };
        format!("{name}  {}", self.styled(DIM, &aside))
    }

    fn library(&self, &library: &u32) -> String {
        match self.profile.names().text(library) {
            "" => "[no file]".into(),
            path => printable(path),
        }
    }

    fn line(&self, line: &FunctionLine) -> String {
        let path = Path::new(self.profile.names().text(line.file));
        // Rust's own sources are under /rustc/ and the compiler's commit.
        let in_rust = path.strip_prefix("/rustc").ok();
        let in_rust = in_rust.map(|rest| PathBuf::from_iter(rest.iter().skip(1)));
        let path = in_rust.as_deref().unwrap_or(path);
        let here = (std::env::current_dir().ok()).filter(|here| here.parent().is_some());
        let relative = here.and_then(|here| path.strip_prefix(here).ok());
        let path = printable(&*relative.unwrap_or(path).to_string_lossy());
        let function = self.styled(DIM, &self.name(line.function));
        format!("{path}:{}  {function}", line.line)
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
        let count = self.count(&self.profile.summary.number(count));
        let [own, total] = [counts.own, counts.total].map(|it| self.amount(it));
        let states = self.states(&wall::state_cells(counts.total));
        format!("{count}{own} {total}{states}")
    }

    fn table<T>(
        &mut self,
        title: &str,
        table: &Ranked<T>,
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

    /// A remark below the names of a table.
    fn footnote(&mut self, text: &str) -> io::Result<()> {
        let note = " ".repeat(self.both_titles().len() + 2) + text;
        writeln!(self.out, "{}", self.styled(DIM, &note))
    }

    fn more(&mut self, rows: usize) -> io::Result<()> {
        match rows as u64 {
            0 => Ok(()),
            rows => self.footnote(&format!("and {} more; -n 0 shows all", grouped(rows))),
        }
    }

    fn threads(&mut self, table: &Ranked<u32>) -> io::Result<()> {
        let summary = &self.profile.summary;
        let title = self.count(summary.subject().name()) + &self.title("share");
        self.columns(&(title + wall::THREAD_TITLES))?;
        for &(thread, Counts { own, .. }) in &table.rows {
            let share = self.count(&summary.number(own.count)) + &self.amount(own);
            let thread = wall::thread_cells(self.profile, thread);
            writeln!(self.out, "{share} {thread}")?;
        }
        self.more(table.left_out)
    }

    /// Indents only where the tree forks, so that deep stacks stay on the screen.
    fn tree(&mut self, title: &str, outline: &Outline) -> io::Result<()> {
        let is_top_down = title == "top_down";
        let what = if is_top_down { "callees" } else { "callers" };
        self.columns(&(self.both_titles() + "  function, then its " + what))?;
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
            let (shares, function) = (self.shares(row.counts), self.function(row.key));
            let more = if row.is_cut { " …" } else { "" };
            writeln!(self.out, "{shares}  {lines}{function}{more}")?;
            margins.push(margin + below);
        }
        if outline.left_out == 0 && outline.rows.iter().any(|row| row.is_cut) {
            self.footnote(&format!("… has more {what}; --depth 0 shows all"))?;
        }
        self.more(outline.left_out)
    }
}
