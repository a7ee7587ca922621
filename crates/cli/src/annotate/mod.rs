//! `unspool annotate`.

mod sheet;

use std::sync::Arc;

use unspool_reader::FileBroker;
use unspool_symbolize::Sources;

use crate::report::ranking::{Ranking, SortBy};
use crate::selection::CaptureArgs;
use crate::terminal::{self, printable};
use sheet::Sheet;

/// The most functions that are named because they also fit.
const MAX_OTHERS: usize = 3;
/// Those with less than this part of the chosen one's weight are not.
const RIVAL: f64 = 0.02;
const EXAMPLES: &str = "\
Examples:
  unspool annotate parse                       a function in unspool.syscap
  unspool annotate build.syscap Lexer::next
  unspool annotate --no-disassembly parse      only its source
  unspool annotate --debug-dir ~/src parse     with source that was built elsewhere";

/// Show a function's source and disassembly, with its samples by line and instruction
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_missing_positional = true)]
pub struct AnnotateArgs {
    #[command(flatten)]
    capture: CaptureArgs,

    /// A name, a part of one, or a pattern; of several functions, the heaviest is shown
    function: String,

    /// Show only the source
    #[arg(long, help_heading = "Output")]
    no_disassembly: bool,

    /// Show every instruction, also far from any sample
    #[arg(long, help_heading = "Output", conflicts_with = "no_disassembly")]
    all: bool,

    /// Write JSON, with every instruction
    #[arg(long, help_heading = "Output")]
    json: bool,
}

impl AnnotateArgs {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.function.contains(".syscap"),
            "the function comes last: unspool annotate {} FUNCTION",
            printable(&self.function)
        );
        self.capture.start_reader()?.finish()
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let (capture, period) = self.capture.open(file_broker)?;
        let profile = self.capture.selection.load(&capture, period, file_broker)?;
        let ranking = Ranking {
            profile: &profile,
            order: SortBy::Total,
            limit: None,
        };
        let ((function, counts), others) = ranking.find(&self.function)?;
        let (name, asked) = (&profile.function(function).name, &self.function);
        if name != asked
            && !name
                .split([':', '.', '#', '\\', '(', '<', ' '])
                .any(|it| it == asked)
        {
            terminal::say(printable(format!(
                "No sampled function is called just {asked}; this is the heaviest that fits."
            )));
        }
        let rivals = (others.rows.iter()).filter(|it| it.1.total.share_of(counts.total) >= RIVAL);
        for &(other, _) in rivals.take(MAX_OTHERS) {
            let (other, names) = (profile.function(other), profile.names());
            terminal::say(printable(match other.name == *name {
                true => format!(
                    "{} has another function of that name, which --process can pick.",
                    names.text(other.library)
                ),
                false => format!("{} also fits the name.", other.name),
            }));
        }
        let (lines, mut files) = (ranking.lines(Some(function)).rows, Sources::default());
        let places = lines.iter().map(|it| (it.0.file, it.0.line));
        let source = profile.source(function, places, &mut files, false);
        let (listings, mut notes) = match self.no_disassembly {
            true => Default::default(),
            false => profile.listings(&capture, function)?,
        };
        let library = profile.function(function).library;
        let no_lines = || {
            let why = profile.why_no_lines(library).map(|why| format!(": {why}"));
            Some(format!("it has no source lines{}", why.unwrap_or_default()))
        };
        let of_source = source.as_ref().map_or_else(no_lines, |it| it.note.clone());
        notes.splice(..0, of_source);
        notes.extend(profile.summary.warnings().iter().map(ToString::to_string));
        notes.extend(unspool_profile::also_held(&profile.summary.account));
        let mut sheet = Sheet {
            profile: &profile,
            function,
            counts,
            lines,
            source,
            listings,
            notes,
            files,
        };
        Ok(match self.json {
            true => crate::json::print(&sheet.json()),
            false => terminal::print(|out| sheet.write_text(self.all, out)),
        }?)
    }
}
