//! `unspool report`.

mod json;
pub mod ranking;
mod section;
mod text;
pub mod wall;

use std::io::{self, BufWriter, Write};
use std::rc::Rc;
use std::sync::Arc;

use anstream::AutoStream;
use unspool_capture::Capture;
use unspool_profile::{CallTree, Filter, Profile, Pruning};
use unspool_reader::FileBroker;
use unspool_symbolize::{Detail, NameOptions};

use crate::selection::CaptureArgs;
use crate::values;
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
/// The characters of a name past which it is abbreviated.
const NAME_WIDTH: usize = 80;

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

    /// Leave out a tree's branches with less than this share of the whole, or of --function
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

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let profile = self.capture.load(file_broker)?;
        let sections = self.sections(&profile)?;
        // The text is styled only where that is wanted, so it needs no filter on its way out.
        let is_styled = AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            json::write(&profile, &sections, &mut out)?;
        } else {
            let width = if self.full_names {
                usize::MAX
            } else {
                NAME_WIDTH
            };
            text::write(&profile, &sections, is_styled, width, &mut out)?;
        }
        Ok(out.flush()?)
    }

    fn sections<'a>(&self, profile: &'a Profile) -> anyhow::Result<Vec<Section<'a>>> {
        let limit = self
            .limit
            .unwrap_or(if self.json { 0 } else { DEFAULT_LIMIT });
        let ranking = Ranking {
            profile,
            order: self.sort,
            limit: Some(limit).filter(|&rows| rows > 0),
        };
        let most = ranking.limit.unwrap_or(usize::MAX);
        if self.threads {
            let lives = Overview::of(profile).map(|it| Section::Lives(it.by_time().into(), most));
            return Ok(vec![
                lives.unwrap_or_else(|| Section::Threads(ranking.threads())),
            ]);
        }
        if self.lines {
            return Ok(vec![Section::Lines(ranking.lines(None)?)]);
        }
        if self.libraries {
            return Ok(vec![Section::Libraries(ranking.libraries()?)]);
        }
        let overview = Overview::of(profile).map(Rc::new);
        let tree = CallTree::by_function(profile)?;
        let or_all = |count: usize| if count == 0 { usize::MAX } else { count };
        let found = self
            .function
            .as_ref()
            .map(|name| ranking.find(&tree, name))
            .transpose()?;
        let (chosen, others) = found.unzip();
        let from = chosen.map(|(function, _)| function);
        // The branches of a function that takes little are smaller still.
        let whole = chosen.map_or(profile.summary.total, |(_, counts)| counts.total);
        let pruning = |levels| Pruning {
            least: (self.min_percent / 100.0 * whole.weight as f64).ceil() as u64,
            levels: or_all(self.depth.unwrap_or(levels)),
            rows: or_all(self.limit.unwrap_or(0)),
        };
        let mut sections = if self.top_down {
            vec![Section::Tree("top_down", tree.top_down(from, pruning(0)))]
        } else if self.bottom_up {
            vec![Section::Tree(
                "bottom_up",
                tree.bottom_up(from, pruning(DEFAULT_CALLERS)),
            )]
        } else if let Some((function, counts)) = chosen {
            let by_total = Ranking {
                order: SortBy::Total,
                ..ranking
            };
            let wakers = overview.map(|_| {
                Section::Wakers(profile.wakers(function).into_iter().take(most).collect())
            });
            [
                Section::Functions("functions", ranking.functions([(function, counts)])),
                Section::Functions("callers", by_total.functions(tree.callers(function))),
                Section::Functions("callees", by_total.functions(tree.callees(function))),
                Section::Lines(by_total.lines(Some(function))?),
            ]
            .into_iter()
            .chain(wakers)
            .collect()
        } else {
            let functions = Section::Functions("functions", ranking.hottest(&tree));
            drop(tree);
            let lines = self.json.then(|| ranking.lines(None)).transpose()?;
            let rows = |usual| {
                if self.json || self.limit.is_some() {
                    most
                } else {
                    usual
                }
            };
            let lead = overview.into_iter().flat_map(|it| {
                [
                    Section::Lives(it.clone(), rows(LEADING_THREADS)),
                    Section::Places(it, rows(LEADING_PLACES)),
                ]
            });
            lead.chain([functions])
                .chain(lines.map(Section::Lines))
                .collect()
        };
        sections.extend(others.map(|table| Section::Functions("also_matching", table)));
        Ok(sections)
    }
}

/// A function, with its own and total shares from 0 to 1.
pub struct HotFunction {
    pub name: String,
    /// The last part of its file's path.
    pub library: String,
    pub own: f64,
    pub total: f64,
    /// The weight of its own samples, with the unit.
    pub own_weight: String,
}

/// What `record` shows of its capture.
#[derive(Default)]
pub struct Highlights {
    pub functions: Vec<HotFunction>,
    /// Of a wall-clock capture, in place of those.
    pub tables: Vec<wall::TextTable>,
    /// What would give the names that generated code lacks.
    pub advice: Vec<String>,
    /// Of allocations: the three measures.
    pub heap_lines: Vec<String>,
    /// The heading of the weights.
    pub weight_title: &'static str,
}

/// The `count` hottest functions or places of a capture. It is quick, since it reads no DWARF.
pub fn highlights(
    capture: &Capture,
    file_broker: &Arc<FileBroker>,
    count: usize,
) -> anyhow::Result<Highlights> {
    let options = NameOptions {
        detail: Detail::Quick,
        debug_dirs: Vec::new(),
        files: file_broker.clone(),
    };
    let mut profile = Profile::load(capture, &Filter::default(), &options)?;
    profile.show(unspool_profile::View::Mixed)?;
    if let Some(overview) = Overview::of(&profile) {
        return Ok(Highlights {
            tables: vec![overview.threads(count / 2), overview.places(count)],
            advice: profile.names().advice.clone(),
            ..Highlights::default()
        });
    }
    let ranking = Ranking {
        profile: &profile,
        order: SortBy::Own,
        limit: Some(count),
    };
    let rows = ranking
        .hottest(&CallTree::by_function(&profile)?)
        .rows
        .into_iter();
    let summary = &profile.summary;
    let rows = rows
        .filter(|(_, counts)| counts.own.samples > 0)
        .map(|(function, counts)| HotFunction {
            name: profile.function(function).name.clone(),
            library: profile.library_name(function).into(),
            own: counts.own.share_of(summary.total),
            total: counts.total.share_of(summary.total),
            own_weight: summary.account.brief(counts.own.weight),
        });
    Ok(Highlights {
        functions: rows.collect(),
        tables: Vec::new(),
        advice: profile.names().advice.clone(),
        heap_lines: summary.heap_lines(),
        weight_title: text::weight_title(summary.unit()),
    })
}
