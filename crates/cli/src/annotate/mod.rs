//! `unspool annotate`.

mod sheet;

use std::io;
use std::sync::Arc;

use unspool_profile::CallTree;
use unspool_reader::FileBroker;
use unspool_symbolize::Sources;

use crate::export::buffered;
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
            !self.function.ends_with(".syscap"),
            "the function comes last: unspool annotate {} FUNCTION",
            printable(&self.function)
        );
        self.capture.start_reader()?.finish()
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let capture = self.capture.input.open()?;
        let selection = &self.capture.selection;
        let profile = selection.load(&capture, &selection.span(), file_broker)?;
        let ranking = Ranking {
            profile: &profile,
            order: SortBy::Total,
            limit: None,
        };
        let ((function, counts), others) =
            ranking.find(&CallTree::by_function(&profile)?, &self.function)?;
        let name = &profile.function(function).name;
        if !name
            .split([':', '.', '(', '<', ' '])
            .any(|it| it == self.function)
            && *name != self.function
        {
            terminal::say(format_args!(
                "No sampled function is called just {}; this is the heaviest that fits.",
                printable(&self.function)
            ));
        }
        let rivals = others
            .rows
            .iter()
            .filter(|it| it.1.total.share_of(counts.total) >= RIVAL);
        for (other, _) in rivals.take(MAX_OTHERS) {
            terminal::say(format_args!(
                "{} also fits the name.",
                printable(&profile.function(*other).name)
            ));
        }
        let (lines, mut files) = (ranking.lines(Some(function))?.rows, Sources::default());
        let source = profile.source(
            function,
            lines.iter().map(|it| (it.0.file, it.0.line)),
            &mut files,
            false,
        );
        let (listings, mut notes) = match self.no_disassembly {
            true => Default::default(),
            false => profile.listings(&capture, function)?,
        };
        let library = profile.function(function).library;
        let no_lines = || {
            let why = profile.why_no_lines(library).map(|why| format!(": {why}"));
            Some(format!("it has no source lines{}", why.unwrap_or_default()))
        };
        notes.splice(
            ..0,
            source.as_ref().map_or_else(no_lines, |it| it.note.clone()),
        );
        notes.extend(profile.summary.warnings().iter().map(ToString::to_string));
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
            true => buffered(io::stdout().lock(), |out| sheet.write_json(out)),
            false => buffered(anstream::stdout().lock(), |out| {
                sheet.write_text(self.all, out)
            }),
        }?)
    }
}
