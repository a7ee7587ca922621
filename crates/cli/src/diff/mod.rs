//! `unspool diff`.

mod fitness;
mod table;

use std::io;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use unspool_profile::diff::{self, Change, FunctionChange, Verdict};
use unspool_profile::{Format, Syntax};
use unspool_reader::series::Coverage;
use unspool_reader::{FileBroker, News, Reader, brief, is_closed_pipe, mapped};

use crate::command_line::same_job;
use crate::export::{self, buffered};
use crate::moment::{self, Moment};
use crate::output::cannot_write;
use crate::selection::{Selection, Span};
use crate::{terminal, values};
use fitness::Fitness;
use table::Table;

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
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, help_heading = "Filters")]
    before_from: Option<Moment>,

    /// For that side, in place of --to [default with one capture or folder: --from]
    #[arg(long, value_name = "TIME", value_parser = Moment::parse, help_heading = "Filters")]
    before_to: Option<Moment>,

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
    match reader.news()? {
        None => Ok(ExitCode::SUCCESS),
        Some(News::TooSlow) => reader
            .answer(&(), &[])
            .and_then(|()| reader.finish())
            .map(|()| TOO_SLOW.into()),
        Some(News::NoVerdict(why)) => {
            reader.answer(&(), &[]).and_then(|()| reader.finish())?;
            terminal::error(format_args!("--fail-above has no verdict, since {why}"));
            Ok(ExitCode::FAILURE)
        }
        Some(_) => Err(Reader::out_of_turn()),
    }
}

impl DiffArgs {
    /// Each with whether it is from after the change.
    fn captures(&self) -> impl Iterator<Item = (&PathBuf, bool)> {
        let before = self.first.iter().chain(&self.before).map(|it| (it, false));
        before.chain(
            self.second
                .iter()
                .chain(self.only())
                .chain(&self.after)
                .map(|it| (it, true)),
        )
    }

    /// The capture or the folder that is on both sides.
    fn only(&self) -> Option<&PathBuf> {
        self.first.as_ref().filter(|_| self.second.is_none())
    }

    /// The times of the two sides. `clock` reads one by the user's clock.
    fn spans(
        &self,
        clock: impl Fn(&str) -> anyhow::Result<SystemTime>,
    ) -> anyhow::Result<[Span; 2]> {
        let after @ Span([from, to]) = &self.selection.span();
        let usual = match (self.only(), from, to) {
            (None, ..) => [from.clone(), to.clone()],
            (_, None, _) => {
                bail!("give a second capture, or with --from the time at which the change came")
            }
            (_, Some(Moment::Offset(from)), Some(Moment::Offset(to))) => {
                [(*from * 2).saturating_sub(*to), *from].map(|it| Some(Moment::Offset(it)))
            }
            (_, Some(Moment::Clock(start)), None | Some(Moment::Clock(_))) => {
                let end = match to {
                    Some(Moment::Clock(end)) => end,
                    _ => "now",
                };
                let (start, end) = (clock(start)?, clock(end)?);
                let earlier = start.checked_sub(end.duration_since(start).unwrap_or_default());
                [
                    earlier
                        .and_then(|it| jiff::Timestamp::try_from(it).ok())
                        .map(|it| Moment::Clock(it.to_string())),
                    from.clone(),
                ]
            }
            _ => [None, from.clone()],
        };
        let [from, to] = usual;
        Ok([
            Span([
                self.before_from.clone().or(from),
                self.before_to.clone().or(to),
            ]),
            after.clone(),
        ])
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(output) = &self.output {
            let svg = Format {
                syntax: Syntax::Svg,
                gzip: false,
            };
            ensure!(
                Format::for_path(output) == Some(svg),
                "-o draws a flame graph, so end its name in .svg; text and --json go to standard output"
            );
            ensure!(
                !self.captures().any(|it| export::is_same_file(output, it.0)),
                "the output is one of the captures; give -o another name"
            );
            export::check(output, self.force)?;
        }
        let spans = self.spans(|text| moment::resolve(text).context("that is no time"))?;
        spans.iter().try_for_each(Span::check)?;
        let mut reader = Reader::start(
            same_job(),
            (Stdio::null(), Stdio::inherit()),
            self.selection.check()?,
        )?;
        reader.clock = moment::resolve;
        for (path, is_after) in self.captures() {
            let file = spans[usize::from(is_after)].open(path);
            reader.give(file.with_context(|| format!("cannot read {}", path.display()))?)?;
        }
        match &self.output {
            Some(output) => export::ExportFile::new(output, self.force).serve(&reader, verdict),
            None => verdict(&reader),
        }
    }

    pub fn read(mut self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        // A rebuild takes the old DWARF away, and then only one side would have inlined functions.
        self.selection.no_inlines = !self.inlines;
        let (mut all, mut notes, mut first) = (diff::Diff::default(), Vec::new(), None);
        let mut runs = Vec::new();
        let (spans, mut watched) = (self.spans(|text| Ok(file_broker.clock(text)?))?, Vec::new());
        for (path, is_after) in self.captures() {
            let name = terminal::printable(&*path.to_string_lossy());
            let capture = mapped::open(&file_broker.next_file()?, terminal::warn)
                .with_context(|| format!("cannot read {name}"))?;
            let profile = self
                .selection
                .load(&capture, &spans[usize::from(is_after)], file_broker)
                .with_context(|| {
                    format!(
                        "{name}, {} the change",
                        if is_after { "after" } else { "before" }
                    )
                })?;
            watched
                .push(Coverage::of(&capture, &profile.summary).map(|it| it.watched.as_secs_f64()));
            if self.inlines && !profile.names().warnings.is_empty() {
                notes.push(format!("{name}: where a file is missing, so are its inlined functions, which then seem to have changed"));
            }
            let summary = &profile.summary;
            ensure!(
                summary.recorded() > 0,
                "{name} has no samples; record for longer, or with a higher -F"
            );
            let measure = (
                summary.unit(),
                (summary.account.is_wall(), summary.subject()),
                summary
                    .account
                    .event()
                    .map(|it| it.name.clone())
                    .filter(|_| summary.unit() != unspool_capture::Unit::Nanoseconds),
            );
            let (other, usual) = first.get_or_insert_with(|| (name.clone(), measure.clone()));
            if *usual != measure {
                bail!(
                    "{other} and {name} do not measure the same thing, as the second has {}; record both with one release, and the same --wall, --memory, --trace and --event",
                    summary.account.spelled_out(summary.total.weight)
                );
            }
            let told = summary
                .cut_offs()
                .into_iter()
                .chain(summary.warnings().into_iter().map(|it| it.message));
            let told = told
                .chain(crate::selection::abridged(&profile.names().warnings).filter(|_| self.json));
            notes.extend(told.map(|it| format!("{name}: {it}")));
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
        let too_slow: Vec<&FunctionChange> = comparison
            .rows
            .iter()
            .filter(|it| is_over(&it.own) || is_over(&it.total))
            .collect();
        let table = Table {
            diff: &all,
            comparison: &comparison,
            unit,
            notes: &notes,
        };
        let written = match self.json {
            true => buffered(io::stdout().lock(), |out| table.write_json(&too_slow, out)),
            false => buffered(anstream::stdout().lock(), |out| {
                table.write_text(self.limit, out)
            }),
        };
        // The verdict stands, also after `| head`.
        let failure = written.err().map(anyhow::Error::from);
        failure
            .filter(|it| !is_closed_pipe(it))
            .map_or(Ok(()), Err)?;
        if let Some(output) = &self.output {
            buffered(file_broker.next_file()?, |out| {
                all.write_svg(&comparison, unit, notes, out)
            })
            .with_context(|| cannot_write(output))?;
        }
        let unfit = fitness::objection(&runs).filter(|_| self.fail_above.is_some());
        if let Some(most) = self.fail_above.filter(|_| !too_slow.is_empty()) {
            let names = too_slow
                .iter()
                .take(MAX_BLAMED)
                .map(|it| terminal::printable(&all.names[it.function as usize].text));
            let more = if too_slow.len() > MAX_BLAMED {
                ", and more"
            } else {
                ""
            };
            let worse = if unit == unspool_capture::Unit::Bytes {
                "more"
            } else {
                "slower"
            };
            terminal::error(format_args!(
                "new, or over {most}% {worse}: {}{more}",
                Vec::from_iter(names).join(", ")
            ));
            file_broker.tell(News::TooSlow)?;
        } else if let Some(why) = unfit {
            file_broker.tell(News::NoVerdict(brief(why)))?;
        }
        Ok(())
    }
}
