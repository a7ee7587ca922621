//! `unspool diff`.

mod fitness;
mod gate;
mod gathering;
mod table;
mod turns;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use unspool_profile::diff::{Comparison, Design, Diff};
use unspool_profile::{Format, Page, Syntax};
use unspool_reader::{Bound, FileBroker, News, Period, Reader, brief, is_closed_pipe, now, series};

use crate::command_line::same_job;
use crate::export::{self, ExportFile};
use crate::moment::TimeFlag;
use crate::selection::Selection;
use crate::terminal::{self, buffered};
use crate::values;
use gate::Gate;
pub use gathering::Gathering;
use table::DiffTable;
use turns::Turns;

const TOO_SLOW: u8 = 3;
const CANNOT_TELL: u8 = 4;
const EXAMPLES: &str = "\
Examples:
  unspool diff --run './old input' './new input'         run both until it is settled
  unspool diff --run ./old ./new --fail-above 10         a gate for CI
  unspool diff old.syscap new.syscap -o change.html      two captures, and their page
  unspool diff --before old-*.syscap --after new-*.syscap
  unspool diff /var/lib/unspool-watch --from '5m ago'    against the five minutes before

Both sides must do the same work. One capture of each shows only large changes.";

/// Tell which functions have become slower or faster
#[derive(clap::Args)]
#[command(mut_arg("event", |it| it.help("The event to compare: one of the files', or with --run one to record, such as page-faults")), after_help = EXAMPLES, group = clap::ArgGroup::new("other_side").args(["second", "from"]).multiple(true))]
pub struct DiffArgs {
    /// The capture from before the change; with --run, the command
    #[arg(value_name = "BEFORE", required_unless_present = "before", conflicts_with_all = ["before", "after"], requires = "other_side")]
    first: Option<PathBuf>,

    /// The capture from after it; without one, two parts of the first are compared
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,

    /// Several captures from before the change
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,

    /// Several captures from after it
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,

    /// For the side before the change, in place of --from [default with one capture or folder: as long
    /// before --from as --to is after it]
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    before_from: Option<TimeFlag>,

    /// For that side, in place of --to [default with one capture or folder: --from]
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    before_to: Option<TimeFlag>,

    /// Write JSON, with every function
    #[arg(long)]
    json: bool,

    /// The most rows; 0 is all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 25, value_parser = values::limit)]
    limit: usize,

    /// Also write a page (.html) or a differential flame graph (.svg)
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,

    /// Replace the output even if it is not an export
    #[arg(long)]
    force: bool,

    /// Leave the source code out of a page
    #[arg(long)]
    no_source: bool,

    /// Exit with 3 if a function that takes at least 1% is slower by more than this much of what it
    /// took; with 4 if the runs are too few to tell; and with 1 if one has failed or is not whole
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    fail_above: Option<f64>,

    /// Tell inlined functions apart; every recorded build must still be at hand, with -g
    #[arg(long, conflicts_with = "no_inlines", help_heading = "Names")]
    inlines: bool,

    #[command(flatten)]
    turns: Turns,

    #[command(flatten)]
    selection: Selection,
}

/// Serves the reader to its end, and gives the exit code that it asks for.
fn verdict(reader: &Reader) -> anyhow::Result<ExitCode> {
    let (code, objection) = match reader.news()? {
        None => return Ok(ExitCode::SUCCESS),
        Some(News::TooSlow) => (TOO_SLOW.into(), None),
        Some(News::CannotTell) => (CANNOT_TELL.into(), None),
        Some(News::NoVerdict(why)) => (ExitCode::FAILURE, Some(why)),
        Some(_) => return Err(Reader::out_of_turn()),
    };
    reader.answer(&(), &[]).and_then(|()| reader.finish())?;
    objection.inspect(|why| terminal::error(format!("there is no verdict, since {why}")));
    Ok(code)
}

pub fn give_capture(reader: &Reader, path: &Path, period: Period) -> anyhow::Result<()> {
    let file = series::open(path, period, terminal::warn);
    let file = file.with_context(|| format!("cannot read {}", path.display()))?;
    reader.give_capture(file, period)
}

impl DiffArgs {
    /// Each with whether it is from after the change. A single one is on both sides.
    fn captures(&self) -> impl Iterator<Item = (&PathBuf, bool)> {
        let before = self.first.iter().chain(&self.before).map(|it| (it, false));
        let second = self.second.as_ref().or(self.first.as_ref());
        before.chain(second.into_iter().chain(&self.after).map(|it| (it, true)))
    }

    /// The output's format, if it is a page.
    fn page(&self) -> Option<Format> {
        Format::for_path(self.output.as_ref()?)
            .filter(|it| matches!(it.syntax, Syntax::Html { .. }))
    }

    /// The times of the two sides.
    fn periods(&self) -> anyhow::Result<[Period; 2]> {
        use Bound::{Clock, Offset};
        let after @ Period([from, to]) = self.selection.period();
        let usual = match (from, to.unwrap_or(Clock(now().timestamp().into()))) {
            _ if self.first.is_none() || self.second.is_some() => [from, to],
            (None, _) => {
                bail!("give a second capture, or with --from the time at which the change came")
            }
            (Some(Offset(start)), Offset(end)) => {
                [Some(Offset((start * 2).saturating_sub(end))), from]
            }
            (Some(Clock(start)), Clock(end)) => {
                let length = end.duration_since(start).unwrap_or_default();
                [start.checked_sub(length).map(Clock), from]
            }
            _ => [None, from],
        };
        let given = [&self.before_from, &self.before_to];
        let before = Period([0, 1].map(|end| TimeFlag::bound(given[end]).or(usual[end])));
        Ok([before.check()?, after.check()?])
    }

    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        self.turns.event = self.selection.event.take_if(|_| self.turns.run);
        if let Some(output) = &self.output {
            ensure!(
                Format::for_path(output).is_some_and(|it| it.syntax == Syntax::Svg && !it.gzip)
                    || self.page().is_some(),
                "-o writes a page or a flame graph, so end its name in .html or .svg; text and --json go to standard output"
            );
            ensure!(
                !self.captures().any(|it| export::is_same_file(output, it.0)),
                "the output is one of the captures; give -o another name"
            );
            ExportFile::new(output, self.force).check()?;
        }
        for side in [&self.before, &self.after] {
            let is_repeated = |(at, path): &(usize, &PathBuf)| {
                side[..*at].iter().any(|it| export::is_same_file(it, path))
            };
            if let Some((_, path)) = side.iter().enumerate().find(is_repeated) {
                bail!(
                    "{} is on one side twice, and would pass for two runs that agree; give it once",
                    path.display()
                );
            }
        }
        let is_program = |(path, _): (&PathBuf, bool)| {
            path.metadata()
                .is_ok_and(|it| it.is_file() && it.mode() & 0o100 != 0)
        };
        let are_programs = !self.turns.run && self.captures().all(is_program);
        let periods = self.periods()?;
        let reader = Reader::start(same_job(), Stdio::inherit(), self.selection.check()?)?;
        match self.first.as_deref().zip(self.second.as_deref()) {
            Some(commands) if self.turns.run => {
                self.turns.serve(commands.into(), &reader, periods[1])?
            }
            _ => (self.captures()).try_for_each(|(path, is_after)| {
                give_capture(&reader, path, periods[usize::from(is_after)])
            })?,
        }
        match &self.output {
            Some(output) => ExportFile::new(output, self.force).serve(&reader, verdict),
            None => verdict(&reader),
        }
        .inspect_err(|_| {
            if are_programs {
                terminal::say("To compare two programs, add --run.");
            }
        })
    }

    /// How many of a comparison's questions further runs could settle.
    fn open(&self, all: &Gathering) -> usize {
        let comparison = all.compare(self.fail_above);
        match self.gate(&all.diff, &comparison) {
            _ if fitness::objection(&all.runs).is_some() => 0,
            Some(gate) => gate.open(),
            None => comparison.open(),
        }
    }

    fn gate<'a>(&self, diff: &'a Diff, comparison: &'a Comparison) -> Option<Gate<'a>> {
        self.fail_above.map(|percent| Gate {
            diff,
            comparison,
            percent,
        })
    }

    fn gather(&self, file_broker: &Arc<FileBroker>) -> anyhow::Result<Gathering> {
        let design = [Design::Apart, Design::InTurns][usize::from(self.turns.run)];
        let mut all = Gathering::new(
            self.selection.clone(),
            design,
            self.inlines,
            self.page().is_some(),
        );
        all.notes_names |= self.json;
        loop {
            for (path, is_after) in self.captures() {
                all.take(path, is_after, file_broker)?;
            }
            if !self.turns.run || !file_broker.ask::<bool>(News::Open(self.open(&all)))?.0 {
                return Ok(all);
            }
        }
    }

    fn write_output(&self, table: &DiffTable<'_>, file_broker: &FileBroker) -> std::io::Result<()> {
        let (diff, comparison, notes) = (table.diff, table.comparison, table.notes);
        let Some(format) = self.page() else {
            let draw = |out: &mut dyn Write| diff.write_svg(comparison, notes.into(), out);
            return buffered(file_broker.next_file()?, draw);
        };
        let mut page = Page::new(!self.no_source);
        page.add_comparison(diff, comparison, notes)?;
        export::save_page(&page, format.gzip, false, file_broker)
    }

    pub fn read(mut self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        self.turns.event = self.selection.event.take_if(|_| self.turns.run);
        let mut all = self.gather(file_broker)?;
        let (notes, comparison) = (all.finish(), all.compare(self.fail_above));
        let objection = fitness::objection(&all.runs);
        let gate = self.gate(&all.diff, &comparison);
        let judged = gate.as_ref().map(|it| (it, it.outcome(objection.clone())));
        let remedy = match self.turns.run {
            true => "A longer --time-limit narrows the intervals.",
            false => {
                "More recordings narrow the intervals. `unspool diff --run` takes them in turns, and needs the fewest."
            }
        };
        let is_open = comparison.open() > 0 && objection.is_none() && gate.is_none();
        let table = DiffTable {
            advice: is_open.then_some(remedy),
            diff: &all.diff,
            comparison: &comparison,
            notes: &notes,
        };
        let written = match self.json {
            true => crate::json::print(&table.json(judged.as_ref())),
            false => terminal::print(|out| table.write_text(self.limit, out)),
        };
        // The verdict stands, also after `| head`.
        if let Some(failure) = (written.err().map(Into::into)).filter(|it| !is_closed_pipe(it)) {
            return Err(failure);
        }
        if let Some(output) = &self.output {
            let written = self.write_output(&table, file_broker);
            written.with_context(|| export::cannot_write(output))?;
        }
        let conclusion = match judged {
            Some((gate, outcome)) => gate.conclusion(outcome, remedy),
            // The runs have ended early for it.
            None => objection
                .filter(|_| self.turns.run)
                .map(|why| (None, News::NoVerdict(brief(why)))),
        };
        if let Some((message, news)) = conclusion {
            message.into_iter().for_each(terminal::error);
            file_broker.tell(news)?;
        }
        Ok(())
    }
}
