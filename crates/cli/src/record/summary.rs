//! What `record` says at the end: what it got, what it missed and why, and what to do next.

use std::cmp::Reverse;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use unspool_client::capture::{Body, Frame, Map, StackEnd, Totals, metadata_id};
use unspool_client::{Recording, Route, Statistics};

use super::Record;
use crate::DEFAULT_CAPTURE;
use crate::report::HotFunction;
use crate::terminal::{self, BAD, BOLD, DIM, DOUBTFUL, GOOD, printable};
use crate::units::{self, grouped};

/// The files named for each reason why stacks were cut off.
const FILES_SHOWN: usize = 3;
/// The columns of a line where no terminal tells, and those that the two shares take.
const LINE_WIDTH: usize = 120;
const SHARES_WIDTH: usize = 17;
/// No larger copy can be asked for.
const LARGEST_STACK_SIZE: u64 = 65_528;

pub struct Summary<'a> {
    output: &'a Path,
    /// Set if kernel frames were wanted but not allowed on this route.
    kernel_refused: Option<Route>,
    stack_size: Option<u64>,
}

impl<'a> Summary<'a> {
    pub fn new(arguments: &'a Record, recording: &Recording) -> Self {
        let refused = !arguments.sampling.no_kernel && !recording.has_kernel_frames();
        Self {
            output: &arguments.output,
            kernel_refused: refused.then(|| recording.route()),
            stack_size: None,
        }
    }

    /// Learns the size of the stack copies, which the route may have chosen.
    pub fn note(&mut self, frame: &Frame<'_>) {
        if let Body::Metadata(about) = frame.body
            && about.id == metadata_id::RECORDING.as_bytes()
        {
            let text = String::from_utf8_lossy(about.text);
            let mut sizes = text
                .lines()
                .filter_map(|line| line.strip_prefix("stack_size="));
            self.stack_size = sizes.next().and_then(|size| size.parse().ok());
        }
    }

    pub fn print(&self, statistics: &Statistics, hottest: &[HotFunction], is_saved: bool) {
        let mut lines = vec![String::new(), self.headline(statistics, is_saved)];
        lines.extend(self.stacks(statistics));
        lines.extend(loss(statistics));
        lines.extend(self.kernel_refused.map(without_kernel));
        lines.extend(functions(hottest));
        if is_saved && statistics.samples() > 0 {
            lines.extend(self.next_steps());
        }
        terminal::say(lines.join("\n"));
    }

    fn headline(&self, statistics: &Statistics, is_saved: bool) -> String {
        let file = self
            .output
            .metadata()
            .ok()
            .filter(|file| is_saved && file.is_file());
        let place = file.map(|file| {
            let name = printable(self.output.as_os_str().as_bytes());
            format!(" to {name} ({})", units::bytes(file.len()))
        });
        format!(
            "{BOLD}Recorded {}{BOLD:#} in {:.2} s{}",
            samples(statistics.samples()),
            statistics.elapsed().as_secs_f64(),
            place.unwrap_or_default(),
        )
    }

    fn stacks(&self, statistics: &Statistics) -> Vec<String> {
        let Some(whole) = statistics.whole_share() else {
            let why = match statistics.samples() {
                0 => "Only time on a CPU is sampled. For a very short run, raise -F or repeat it.",
                _ => "None has a user stack: all were in kernel threads, or in an exec or exit.",
            };
            return vec![format!("  {why}")];
        };
        let style = if whole >= 0.99 { GOOD } else { DOUBTFUL };
        let stackless = statistics.ending_with(StackEnd::NoUserStack);
        let aside = match stackless {
            0 => String::new(),
            _ => format!(", not counting {} with no user stack", samples(stackless)),
        };
        let whole = units::share(whole);
        let mut lines = vec![format!("  {style}{whole:>6}{style:#} whole stacks{aside}")];
        let mut ends = StackEnd::ALL.to_vec();
        ends.retain(|&end| !matches!(end, StackEnd::Whole | StackEnd::NoUserStack));
        ends.retain(|&end| statistics.ending_with(end) > 0);
        ends.sort_by_key(|&end| Reverse(statistics.ending_with(end)));
        for end in ends {
            let count = statistics.ending_with(end);
            let share = units::share(count as f64 / (statistics.samples() - stackless) as f64);
            lines.push(format!("  {share:>6} {end} ({})", samples(count)));
            let details = files_at_fault(statistics.totals(), end).into_iter();
            let details = details.chain(self.remedy(end));
            lines.extend(details.map(|detail| format!("           {DIM}{detail}{DIM:#}")));
        }
        lines
    }

    fn remedy(&self, end: StackEnd) -> Option<String> {
        let remedy = match end {
            StackEnd::CopyRanOut => match self.stack_size {
                Some(size @ ..LARGEST_STACK_SIZE) => {
                    let size = units::bytes(size);
                    return Some(format!("The copy was {size}: try --stack-size 64k."));
                }
                _ => "The copy is at its largest: only frame pointers would reach further.",
            },
            StackEnd::NoUnwindInfo => "Build that code with unwind tables, or with frame pointers.",
            StackEnd::FileNotAvailable => "Keep the file in place and readable while recording.",
            StackEnd::BadUnwindInfo => {
                "Look for hand-written assembly, or a file changed in place."
            }
            StackEnd::MappingsLost => "Lower -F or --stack-size, so that no records are lost.",
            StackEnd::OtherNamespace => "Record from outside the container.",
            _ => return None,
        };
        Some(remedy.into())
    }

    fn next_steps(&self) -> Vec<String> {
        if !self.output.is_file() {
            return Vec::new();
        }
        let file = shell_word(self.output);
        if unspool_profile::Format::for_path(self.output).is_some() {
            let in_browser = self
                .output
                .extension()
                .is_some_and(|ending| ending == "svg");
            let open = in_browser.then(|| format!("\n{BOLD}Next:{BOLD:#} xdg-open {file}"));
            return open.into_iter().collect();
        }
        let file = match self.output == Path::new(DEFAULT_CAPTURE) {
            true => String::new(),
            false => format!(" {file}"),
        };
        // A capture is readable only by its owner.
        let sudo = std::env::var_os("SUDO_UID").map_or("", |_| "sudo ");
        vec![
            format!("\n{BOLD}Next:{BOLD:#} {sudo}unspool report{file}"),
            format!("  or: {sudo}unspool export -o flame.svg{file}"),
        ]
    }
}

fn samples(count: u64) -> String {
    format!(
        "{} sample{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

fn files_at_fault(totals: Option<&Totals>, end: StackEnd) -> Vec<String> {
    let faults = totals.iter().flat_map(|totals| &totals.faults);
    let mut faults: Vec<_> = faults.filter(|fault| fault.end == end).collect();
    faults.sort_by_key(|fault| Reverse(fault.samples));
    let worst = faults.iter().take(FILES_SHOWN);
    worst
        .map(|fault| match &fault.path[..] {
            path if Map::is_anonymous(path) => format!(
                "{} in generated code, where only frame pointers help",
                grouped(fault.samples)
            ),
            path => format!("{} in {}", grouped(fault.samples), printable(path)),
        })
        .collect()
}

fn loss(statistics: &Statistics) -> Vec<String> {
    let line = |count: &str, what: &str| format!("  {BAD}{count:>6}{BAD:#} {what}");
    let Some(totals) = statistics.totals() else {
        let known = grouped(statistics.lost());
        return vec![line(
            &known,
            "lost before the recording was cut short, and all after that",
        )];
    };
    let kinds = [
        (
            totals.lost_in_kernel,
            "lost in the kernel, whose ring was full: lower -F or --stack-size",
        ),
        (
            totals.skipped_by_kernel,
            "skipped by the kernel, which could not keep to the frequency: lower -F",
        ),
        (
            totals.dropped_slow_reader,
            "dropped because writing was too slow: use a faster disk, or lower -F",
        ),
        (
            totals.dropped_malformed,
            "dropped because their records were malformed",
        ),
        (
            totals.throttled,
            "pauses in which the kernel throttled sampling: lower -F",
        ),
    ];
    let happened = kinds.iter().filter(|(count, _)| *count > 0);
    let mut lines: Vec<_> = happened
        .map(|(count, what)| line(&grouped(*count), what))
        .collect();
    if totals.uncounted_loss {
        lines.push(line(
            "some",
            "may be lost: a ring was full at the end, and the kernel gave no count",
        ));
    }
    if lines.is_empty() {
        lines.push(format!("  {:>6} lost", 0));
    }
    lines
}

fn without_kernel(route: Route) -> String {
    let remedy = match route {
        Route::Daemon => "that needs the polkit action org.gnome.sysprof3.profile",
        _ => "for that, use --via daemon or run as root",
    };
    format!("  Time in the kernel was not sampled: {remedy}.")
}

fn functions(hottest: &[HotFunction]) -> Vec<String> {
    let columns = terminal_size::terminal_size_of(std::io::stderr());
    let columns = columns.map_or(LINE_WIDTH, |(columns, _)| columns.0.into());
    let width = columns.saturating_sub(SHARES_WIDTH);
    let heading = format!("\n  {BOLD}  self  total  hottest functions{BOLD:#}");
    let rows = hottest.iter().map(|function| {
        let library = Some(printable(&function.library)).filter(|name| !name.is_empty());
        let library = library
            .map(|name| format!("  ({name})"))
            .unwrap_or_default();
        let width = width.saturating_sub(library.chars().count());
        let name = unspool_profile::abbreviate(&printable(&function.name), width);
        let (own, total) = (units::share(function.own), units::share(function.total));
        format!("  {own:>6} {total:>6}  {name}{DIM}{library}{DIM:#}")
    });
    let has_offsets = hottest.iter().any(|function| function.name.contains("+0x"));
    let note = format!(
        "{:SHARES_WIDTH$}{DIM}Reports also look in debug files for the missing names.{DIM:#}",
        ""
    );
    let heading = (!hottest.is_empty()).then_some(heading).into_iter();
    heading
        .chain(rows)
        .chain(has_offsets.then_some(note))
        .collect()
}

/// A path as it would be typed in a shell.
fn shell_word(path: &Path) -> String {
    let name = printable(path.as_os_str().as_bytes());
    let name = if name.starts_with('-') {
        format!("./{name}")
    } else {
        name
    };
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._-+,:@".contains(letter);
    match name.chars().all(is_plain) {
        true => name,
        false => format!("'{}'", name.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_command_can_be_pasted() {
        let words = ["out/a.syscap", "it's $HOME", "-x"].map(|path| shell_word(Path::new(path)));
        assert_eq!(words, ["out/a.syscap", r"'it'\''s $HOME'", "./-x"]);
    }
}
