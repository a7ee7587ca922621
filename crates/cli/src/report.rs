//! `unspool report`.

mod json;
mod ranking;
mod text;

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anstream::AutoStream;
use unspool_profile::{CallTree, Filter, Profile};
use unspool_symbols::{Detail, Options};

use crate::source::{self, Source};
use ranking::{Order, Ranking};

/// The rows of a table, unless told otherwise.
const DEFAULT_LIMIT: usize = 25;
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
  unspool report --lines --no-kernel       the hottest source lines
  unspool report --json build.syscap       functions and lines, for an editor";

/// Show where a capture's time went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Report {
    /// Show the call tree, callers first
    #[arg(long, group = "view")]
    top_down: bool,

    /// Show the hot functions, each followed by its callers
    #[arg(long, group = "view")]
    bottom_up: bool,

    /// Show the callers, callees and lines of the function with this name, or this part of one
    #[arg(short, long, visible_aliases = ["callers", "callees"], value_name = "NAME", group = "view")]
    function: Option<String>,

    /// Show source lines; the program needs debug information
    #[arg(long, group = "view", conflicts_with = "no_inlines")]
    lines: bool,

    /// Show processes and threads
    #[arg(long, group = "view")]
    threads: bool,

    /// Print one JSON object, by default with all functions and lines
    #[arg(long)]
    json: bool,

    /// The order of a table's rows
    #[arg(short, long, default_value = "self")]
    sort: Order,

    /// The most rows in a table, or 0 for all [default: 25; all with --json]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,

    /// Leave out a tree's branches with less than this share of the whole
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = percent)]
    min_percent: f64,

    /// The most levels of a tree, or 0 for all [default: 12 bottom-up, else all]
    #[arg(long, value_name = "LEVELS")]
    depth: Option<usize>,

    /// Do not leave type arguments and scopes out of long names
    #[arg(long)]
    full_names: bool,

    #[command(flatten)]
    source: Source,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or("give a number from 0 to 100")
}

/// What a report shows, ready to be written as text or as JSON.
enum Section {
    Functions(&'static str, ranking::Table<u32>),
    Lines(ranking::Table<ranking::Line>),
    Threads(ranking::Table<u32>),
    Tree(&'static str, Vec<unspool_profile::Row>),
}

impl Report {
    pub fn run(self) -> anyhow::Result<()> {
        let profile = self.source.load()?;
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

    fn sections(&self, profile: &Profile) -> anyhow::Result<Vec<Section>> {
        let limit = self
            .limit
            .unwrap_or(if self.json { 0 } else { DEFAULT_LIMIT });
        let ranking = Ranking {
            profile,
            order: self.sort,
            limit: Some(limit).filter(|&rows| rows > 0),
        };
        if self.threads {
            return Ok(vec![Section::Threads(ranking.threads())]);
        }
        if self.lines {
            return Ok(vec![Section::Lines(ranking.lines(None)?)]);
        }
        let tree = CallTree::by_function(profile)?;
        let least = (self.min_percent / 100.0 * profile.summary.total.weight as f64).ceil() as u64;
        let levels = |default| match self.depth.unwrap_or(default) {
            0 => usize::MAX,
            levels => levels,
        };
        Ok(if self.top_down {
            vec![Section::Tree("top_down", tree.top_down(least, levels(0)))]
        } else if self.bottom_up {
            vec![Section::Tree(
                "bottom_up",
                tree.bottom_up(least, levels(DEFAULT_CALLERS)),
            )]
        } else if let Some(name) = &self.function {
            let (function, counts) = ranking.find(&tree, name)?;
            let by_total = Ranking {
                order: Order::Total,
                ..ranking
            };
            vec![
                Section::Functions("functions", ranking.functions([(function, counts)])),
                Section::Functions("callers", by_total.functions(tree.callers(function))),
                Section::Functions("callees", by_total.functions(tree.callees(function))),
                Section::Lines(by_total.lines(Some(function))?),
            ]
        } else {
            let functions = Section::Functions("functions", ranking.hottest(&tree));
            drop(tree);
            let lines = self.json.then(|| ranking.lines(None)).transpose()?;
            [functions]
                .into_iter()
                .chain(lines.map(Section::Lines))
                .collect()
        })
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

/// The `count` hottest functions of the capture at `path`. It is quick, since it takes only the
/// names that the capture holds.
pub fn hottest(path: &Path, count: usize) -> anyhow::Result<Vec<HotFunction>> {
    let options = Options {
        detail: Detail::Bundled,
        ..Options::default()
    };
    let profile = source::load(path, &Filter::default(), &options)?;
    let ranking = Ranking {
        profile: &profile,
        order: Order::Own,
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
            own_weight: summary.unit().brief(counts.own.weight),
        });
    Ok(rows.collect())
}
