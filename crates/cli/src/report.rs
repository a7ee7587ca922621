//! `unspool report`.

pub mod answers;
mod counters;
pub mod holders;
mod json;
mod memory;
mod path;
pub mod ranking;
mod section;
mod spans;
pub mod text;
pub mod wall;

use std::rc::Rc;
use std::sync::Arc;

use unspool_profile::{CallTree, Profile, Pruning};
use unspool_reader::FileBroker;

use crate::selection::{CaptureArgs, why_no_causes};
use crate::values;
use answers::{Answers, Extent};
use path::Steps;
use ranking::{Ranking, SortBy};
use section::Section;
use wall::Overview;

/// The rows of a table, unless told otherwise.
const DEFAULT_LIMIT: usize = 25;
/// The threads and the places with which a wall-clock report starts.
const LEADING_THREADS: usize = 6;
const LEADING_PLACES: usize = 10;
/// The levels of a bottom-up tree, unless told otherwise. Far callers are the same everywhere.
const DEFAULT_CALLERS: usize = 12;

const EXAMPLES: &str = "\
Examples:
  unspool report                           the functions that take the most time themselves
  unspool report --sort total              the same, counting what they call
  unspool report --top-down                the call tree, from main down
  unspool report --bottom-up               each hot function with the paths that lead to it
  unspool report --function parse_line     its callers, callees and hot lines
  unspool report -f malloc --bottom-up     all the paths that lead to it
  unspool report --lines --no-kernel       the hottest source lines
  unspool report --state blocked -t io     where the thread io waited, after record --wall
  unspool report --holders                 who had the lock, and what they were doing
  unspool report --span handle             what its slow calls did, after record --span
  unspool report --critical-path           the steps that set the wall time of a build
  unspool report --measure leaked          what was never freed, after record --memory
  unspool report --json build.syscap       functions and lines, for an editor";

/// Show where a capture's time or memory went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ReportArgs {
    /// Show the call tree, callers first
    #[arg(long, short_alias = 'g', alias = "call-graph", group = "view")]
    top_down: bool,

    /// Show the hot functions, each followed by its callers
    #[arg(long, group = "view")]
    bottom_up: bool,

    /// Show the callers, callees and lines of the function with this name, or this part of one;
    /// with --top-down or --bottom-up, the tree from there
    #[arg(short, long, visible_aliases = ["callers", "callees"], value_name = "NAME", conflicts_with_all = ["lines", "threads", "libraries"])]
    function: Option<String>,

    /// Show source lines; the program needs debug information
    #[arg(long, group = "view", conflicts_with = "no_inlines")]
    lines: bool,

    /// Show processes and threads
    #[arg(long, group = "view")]
    threads: bool,

    /// Show programs and libraries
    #[arg(long, alias = "libs", group = "view")]
    libraries: bool,

    /// Of a recording with --wall, show whom each wait was for, with the stacks of both threads
    #[arg(long, group = "view", conflicts_with_all = ["function", "critical_path"])]
    holders: bool,

    /// Show each process's memory and I/O, and the program's own counters
    #[arg(long, group = "view", conflicts_with = "function")]
    counters: bool,

    /// Accepted as perf's
    #[arg(long, hide = true)]
    stdio: bool,

    /// Print one JSON object, by default with all functions and lines
    #[arg(long)]
    json: bool,

    /// The order of a table's rows
    #[arg(short, long, default_value = "self")]
    sort: SortBy,

    /// The most rows, or 0 for all [default: 25; all in a tree and with --json]
    #[arg(short = 'n', long, value_name = "ROWS", value_parser = values::limit)]
    limit: Option<usize>,

    /// Leave out a tree's branches, or a path's steps, with less than this share of the whole, or of --function
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = percent)]
    min_percent: f64,

    /// The most levels of a tree, or 0 for all [default: 12 bottom-up, else all]
    #[arg(long, value_name = "LEVELS", value_parser = values::limit)]
    depth: Option<usize>,

    /// Do not leave type arguments and scopes out of long names
    #[arg(long)]
    full_names: bool,

    #[command(flatten)]
    capture: CaptureArgs,
}

fn percent(text: &str) -> Result<f64, String> {
    Some(values::percent(text)?)
        .filter(|&it| it <= 100.0)
        .ok_or("give a number from 0 to 100".into())
}

impl ReportArgs {
    pub fn run(self) -> anyhow::Result<()> {
        self.capture.start_reader()?.finish()
    }

    pub fn read(mut self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        self.capture.selection.only_sums = true;
        let (selection, (capture, period)) =
            (&self.capture.selection, self.capture.open(file_broker)?);
        let profile = selection.load(&capture, period, file_broker)?;
        let has_places = !(self.top_down
            || self.bottom_up
            || self.lines
            || self.threads
            || self.libraries
            || self.holders
            || self.counters
            || self.function.is_some());
        let tasks = has_places
            .then(|| selection.tasks_beside(&profile, &capture, period, file_broker))
            .flatten();
        let asks_why = self.holders || has_places;
        let whole = asks_why
            .then(|| selection.whole_beside(&profile, &capture, file_broker))
            .transpose()?
            .flatten();
        drop(capture);
        let answers = asks_why
            .then(|| Answers::of(&profile, whole.as_ref(), self.extent(), self.holders))
            .transpose()?;
        if self.holders && !profile.has_causes() {
            anyhow::bail!(why_no_causes(&profile));
        }
        let sections = self.sections(&profile, tasks.as_ref(), answers)?;
        Ok(match self.json {
            true => crate::json::print(&json::report(&profile, &sections)),
            false => text::print(&profile, &sections, self.full_names),
        }?)
    }

    fn extent(&self) -> Extent {
        let rows = self.limit.map(|it| if it == 0 { usize::MAX } else { it });
        let usual = match (self.json, self.holders) {
            (true, _) => Extent {
                names: usize::MAX,
                calls: DEFAULT_LIMIT,
                places: usize::MAX,
            },
            (_, true) => Extent {
                names: 0,
                calls: 0,
                places: LEADING_PLACES,
            },
            _ => Extent::BRIEF,
        };
        rows.map_or(usual, |it| Extent {
            calls: it,
            places: it,
            ..usual
        })
    }

    fn sections<'a>(
        &self,
        profile: &'a Profile,
        tasks: Option<&'a Profile>,
        answers: Option<Answers<'a>>,
    ) -> anyhow::Result<Vec<Section<'a>>> {
        let usual = if self.json { 0 } else { DEFAULT_LIMIT };
        let ranking = Ranking {
            profile,
            order: self.sort,
            limit: Some(self.limit.unwrap_or(usual)).filter(|&rows| rows > 0),
        };
        let most = ranking.limit.unwrap_or(usize::MAX);
        if self.threads {
            let lives = Overview::of(profile).map(|it| Section::Lives(it.by_time().into(), most));
            return Ok(vec![
                lives.unwrap_or_else(|| Section::Threads(ranking.threads())),
            ]);
        }
        let Answers {
            hoards,
            wasted,
            deadlocks,
            spans,
            blame,
        } = answers.unwrap_or_default();
        let (deadlocks, blame) = (
            deadlocks.map(Section::Deadlocks),
            blame.map(Section::Holders),
        );
        if self.holders {
            return Ok(deadlocks.into_iter().chain(blame).collect());
        }
        if self.counters {
            return Ok(vec![Section::Counters]);
        }
        if self.lines {
            return Ok(vec![Section::Lines(ranking.lines(None))]);
        }
        if self.libraries {
            return Ok(vec![Section::Libraries(ranking.libraries())]);
        }
        let overview = Overview::of(profile).map(Rc::new);
        let path = profile.summary.path.as_ref();
        let tree = || CallTree::by_function(profile);
        let or_all = |count: usize| if count == 0 { usize::MAX } else { count };
        let found = self.function.as_ref().map(|name| ranking.find(name));
        let (chosen, others) = found.transpose()?.unzip();
        let from = chosen.map(|(function, _)| function);
        // The branches of a function that takes little are smaller still.
        let whole = chosen.map_or(profile.summary.total, |(_, counts)| counts.total);
        let pruning = |levels| Pruning {
            least: (self.min_percent / 100.0 * whole.weight as f64).ceil() as u64,
            levels: or_all(self.depth.unwrap_or(levels)),
            rows: or_all(self.limit.unwrap_or(0)),
        };
        let mut sections = if self.top_down {
            let outline = tree()?.top_down(from, pruning(0));
            vec![Section::Tree("top_down", outline)]
        } else if self.bottom_up {
            let outline = tree()?.bottom_up(from, pruning(DEFAULT_CALLERS));
            vec![Section::Tree("bottom_up", outline)]
        } else if let Some((function, counts)) = chosen {
            let (tree, mut by_total) = (tree()?, ranking);
            by_total.order = SortBy::Total;
            let mut sections = vec![
                Section::Functions("functions", ranking.functions([(function, counts)])),
                Section::Functions("callers", by_total.functions(tree.callers(function))),
                Section::Functions("callees", by_total.functions(tree.callees(function))),
                Section::Lines(by_total.lines(Some(function))),
            ];
            let wakers = || profile.wakers(function).into_iter().take(most).collect();
            sections.extend(overview.map(|_| Section::Wakers(wakers())));
            sections
        } else {
            let functions = Section::Functions("functions", ranking.hottest());
            let lines = self.json.then(|| ranking.lines(None));
            let is_brief = !self.json && self.limit.is_none();
            let rows = |usual| if is_brief { usual } else { most };
            let (least_share, overview) = (
                self.min_percent / 100.0,
                overview.filter(|_| path.is_none()),
            );
            let steps = path.map(|path| {
                Section::Steps(Steps {
                    path,
                    least_share,
                    most: or_all(self.limit.unwrap_or(0)),
                })
            });
            let of_threads = || overview.clone().filter(|it| !it.is_of_tasks());
            let lives = of_threads().map(|it| Section::Lives(it, rows(LEADING_THREADS)));
            let gil = of_threads().map(|it| Section::Gil(it, rows(LEADING_THREADS)));
            let tasks = tasks
                .and_then(Overview::of)
                .map(|it| Section::TaskPlaces(it, rows(LEADING_PLACES)));
            let places = overview.map(|it| Section::Places(it, rows(LEADING_PLACES)));
            let spans = (!spans.is_empty()).then_some(Section::Spans(spans));
            let all = [
                deadlocks,
                steps,
                spans,
                lives,
                gil,
                places,
                blame,
                tasks,
                hoards.map(Section::Growth),
                Some(functions),
                wasted.map(Section::Waste),
                lines.map(Section::Lines),
            ];
            all.into_iter().flatten().collect()
        };
        sections.extend(others.map(|table| Section::Functions("also_matching", table)));
        Ok(sections)
    }
}
