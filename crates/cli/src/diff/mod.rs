//! `unspool diff`.

mod fitness;
mod table;

use std::io::Write;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use unspool_capture::Unit;
use unspool_profile::diff::{self, Change, FunctionChange, Verdict};
use unspool_profile::{Format, Syntax};
use unspool_reader::series::{self, WatchedTime};
use unspool_reader::{Bound, FileBroker, News, Period, Reader, brief, is_closed_pipe, now};

use crate::command_line::same_job;
use crate::export::{self, ExportFile};
use crate::moment::TimeFlag;
use crate::selection::{Selection, abridged};
use crate::terminal::{self, buffered, printable};
use crate::values;
use fitness::Fitness;
use table::DiffTable;

const TOO_SLOW: u8 = 3;
const MAX_BLAMED: usize = 3;
const EXAMPLES: &str = "\
Examples:
  unspool diff old.syscap new.syscap
  unspool diff old.syscap new.syscap -o change.svg
  unspool diff --before old-*.syscap --after new-*.syscap --fail-above 10
  unspool diff /var/lib/unspool-watch --from '5m ago'    against the five minutes before

Record the same work on both sides. Three or more recordings on each show how much runs differ.";

/// Tell which functions have become slower or faster
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("other_side").args(["second", "from"]).multiple(true))]
pub struct DiffArgs {
    /// The capture from before the change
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

    /// Also draw a differential flame graph
    #[arg(short, long, value_name = "OUT.svg")]
    output: Option<PathBuf>,

    /// Replace the output even if it is not an export
    #[arg(long)]
    force: bool,

    /// Exit with 3 if a function that takes at least 1% is slower, beyond noise, by more than this
    /// much of what it took; and with 1 if a run has failed or its capture is not whole
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    fail_above: Option<f64>,

    /// Tell inlined functions apart; every recorded build must still be at hand, with -g
    #[arg(long, conflicts_with = "no_inlines", help_heading = "Names")]
    inlines: bool,

    #[command(flatten)]
    selection: Selection,
}

/// Serves the reader to its end, and gives the exit code that it asks for.
fn verdict(reader: &Reader) -> anyhow::Result<ExitCode> {
    let (code, objection) = match reader.news()? {
        None => return Ok(ExitCode::SUCCESS),
        Some(News::TooSlow) => (TOO_SLOW.into(), None),
        Some(News::NoVerdict(why)) => (ExitCode::FAILURE, Some(why)),
        Some(_) => return Err(Reader::out_of_turn()),
    };
    reader.answer(&(), &[]).and_then(|()| reader.finish())?;
    objection.inspect(|why| terminal::error(format!("--fail-above has no verdict, since {why}")));
    Ok(code)
}

impl DiffArgs {
    /// Each with whether it is from after the change. A single one is on both sides.
    fn captures(&self) -> impl Iterator<Item = (&PathBuf, bool)> {
        let before = self.first.iter().chain(&self.before).map(|it| (it, false));
        let second = self.second.as_ref().or(self.first.as_ref());
        before.chain(second.into_iter().chain(&self.after).map(|it| (it, true)))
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

    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(output) = &self.output {
            ensure!(
                Format::for_path(output).is_some_and(|it| it.syntax == Syntax::Svg && !it.gzip),
                "-o draws a flame graph, so end its name in .svg; text and --json go to standard output"
            );
            ensure!(
                !self.captures().any(|it| export::is_same_file(output, it.0)),
                "the output is one of the captures; give -o another name"
            );
            ExportFile::new(output, self.force).check()?;
        }
        let periods = self.periods()?;
        let reader = Reader::start(same_job(), Stdio::inherit(), self.selection.check()?)?;
        for (path, is_after) in self.captures() {
            let period = periods[usize::from(is_after)];
            let file = series::open(path, period, terminal::warn);
            let file = file.with_context(|| format!("cannot read {}", path.display()))?;
            reader.give_capture(file, period)?;
        }
        match &self.output {
            Some(output) => ExportFile::new(output, self.force).serve(&reader, verdict),
            None => verdict(&reader),
        }
    }

    pub fn read(mut self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        // A rebuild takes the old DWARF away, and then only one side would have inlined functions.
        self.selection.no_inlines = !self.inlines;
        let (mut all, mut notes, mut first) = (diff::Diff::default(), Vec::new(), None);
        let (mut runs, mut watched) = (Vec::new(), Vec::new());
        for (path, is_after) in self.captures() {
            let name = printable(&*path.to_string_lossy());
            let opened = file_broker.next_capture(terminal::warn);
            let (capture, period) = opened.with_context(|| format!("cannot read {name}"))?;
            let side = if is_after { "after" } else { "before" };
            let profile = self.selection.load(&capture, period, file_broker);
            let profile = profile.with_context(|| format!("{name}, {side} the change"))?;
            if self.inlines && !profile.names().warnings.is_empty() {
                notes.push(format!("{name}: where a file is missing, so are its inlined functions, which then seem to have changed"));
            }
            let (summary, account) = (&profile.summary, &profile.summary.account);
            watched.push(WatchedTime::of(&capture, summary).map(|it| it.watched.as_secs_f64()));
            ensure!(
                summary.recorded() > 0,
                "{name} has no samples; record for longer, or with a higher -F"
            );
            let (unit, subject) = (summary.unit(), summary.subject());
            let event = account.event().filter(|_| unit != Unit::Nanoseconds);
            let event = event.map(|it| it.name.clone());
            let measure = (unit, subject, account.is_wall(), event);
            let (other, usual) = first.get_or_insert_with(|| (name.clone(), measure.clone()));
            ensure!(
                *usual == measure,
                "{other} and {name} do not measure the same thing, as the second has {}; record both with one release, and the same --wall, --memory, --trace and --event",
                account.spelled_out(summary.total.weight)
            );
            let mut told = summary.cut_offs();
            told.extend(summary.warnings().into_iter().map(|it| it.message));
            told.extend(abridged(&profile.names().warnings).filter(|_| self.json));
            notes.extend(told.iter().map(|it| format!("{name}: {it}")));
            runs.push(Fitness::of(name, summary));
            all.add(&profile, is_after)?;
        }
        notes.extend(fitness::unlike_ends(&runs));
        // A watch has no fixed piece of work, so what counts is the rate.
        if let [Some(before), Some(after)] = watched[..] {
            all.scale_before(after / before);
            notes.push(format!("the watch has {before:.1} s before and {after:.1} s after; the first side is scaled to the second's length"));
        }
        let (comparison, unit) = (all.compare(), first.context("there is no capture")?.1.0);
        let is_over = |it: &Change| {
            it.is_notable
                && it.verdict == Verdict::Slower
                && self.fail_above.is_some_and(|most| it.percent() > most)
        };
        let mut too_slow: Vec<&FunctionChange> = comparison.rows.iter().collect();
        too_slow.retain(|it| is_over(&it.own) || is_over(&it.total));
        let table = DiffTable {
            diff: &all,
            comparison: &comparison,
            unit,
            notes: &notes,
        };
        let written = match self.json {
            true => crate::json::print(&table.json(&too_slow)),
            false => terminal::print(|out| table.write_text(self.limit, out)),
        };
        // The verdict stands, also after `| head`.
        if let Some(failure) = written
            .err()
            .map(Into::into)
            .filter(|it| !is_closed_pipe(it))
        {
            return Err(failure);
        }
        if let Some(output) = &self.output {
            let draw = |out: &mut dyn Write| all.write_svg(&comparison, unit, notes, out);
            buffered(file_broker.next_file()?, draw)
                .with_context(|| export::cannot_write(output))?;
        }
        let unfit = fitness::objection(&runs).filter(|_| self.fail_above.is_some());
        if let Some(most) = self.fail_above.filter(|_| !too_slow.is_empty()) {
            let name = |it: &&FunctionChange| printable(&all.names[it.function as usize].text);
            let mut names = Vec::from_iter(too_slow.iter().take(MAX_BLAMED).map(name));
            names.extend((too_slow.len() > MAX_BLAMED).then(|| "and more".into()));
            let worse = ["slower", "more"][usize::from(unit == Unit::Bytes)];
            let names = names.join(", ");
            terminal::error(format!("new, or over {most}% {worse}: {names}"));
            file_broker.tell(News::TooSlow)?;
        } else if let Some(why) = unfit {
            file_broker.tell(News::NoVerdict(brief(why)))?;
        }
        Ok(())
    }
}
