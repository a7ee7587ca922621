//! What `record` says at the end: what it got, what it missed and why, and what to do next.

use std::cmp::Reverse;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use unspool_account::{Concern, Warning};
use unspool_client::Statistics;
use unspool_client::capture::{Map, StackEnd, Stacks, Subject, Totals, Unit};
use unspool_profile::{Format, Syntax, also_held};

use crate::report::Highlights;
use crate::terminal::{self, BAD, BOLD, DIM, DOUBTFUL, GOOD, printable};
use crate::units::{self, grouped};
use crate::values::DEFAULT_CAPTURE;

/// The files named for each reason why stacks were cut off.
const FILES_SHOWN: usize = 3;
/// The columns of a line where no terminal tells, and those that the shares and the time take.
const LINE_WIDTH: usize = 120;
const SHARES_WIDTH: usize = 26;
/// No larger copy can be asked for.
const LARGEST_STACK_SIZE: u64 = 65_528;

pub struct ClosingWords<'a> {
    /// The output and its size, if it was saved as a file.
    pub saved: Option<(PathBuf, u64)>,
    pub has_failed: bool,
    pub statistics: &'a Statistics,
}

impl ClosingWords<'_> {
    pub fn print(&self, highlights: &Highlights) {
        let statistics = self.statistics;
        let mut lines = vec![String::new(), self.headline()];
        lines.extend(highlights.heap_lines.iter().map(|it| format!("  {it}")));
        lines.extend(also_held(statistics.account()).map(|it| format!("  {it}")));
        lines.extend(self.stacks());
        lines.extend(shortfalls(statistics));
        let advice = crate::selection::abridged(&highlights.advice);
        lines.extend(advice.map(|it| format!("  {DOUBTFUL} note:{DOUBTFUL:#} {it}")));
        lines.extend(functions(highlights));
        for (title, rows) in &highlights.tables {
            lines.push(format!("\n {BOLD}{title}{BOLD:#}"));
            lines.extend(rows.iter().map(|row| format!(" {row}")));
        }
        if let Some((output, _)) = self.saved.as_ref().filter(|_| statistics.samples() > 0) {
            lines.extend(self.next_steps(output));
        }
        terminal::say(lines.join("\n"));
    }

    fn headline(&self) -> String {
        let (statistics, account) = (self.statistics, self.statistics.account());
        let weight =
            (account.in_words(account.weight())).filter(|_| account.subject() == Subject::Samples);
        let place = self.saved.as_ref().map(|(output, size)| {
            let name = printable(output.as_os_str().as_bytes());
            format!(" to {name} ({})", units::bytes(*size))
        });
        format!(
            "{BOLD}Recorded {}{}{BOLD:#}{} in {:.2} s{}",
            if account.is_estimate() { "about " } else { "" },
            counted(account.count(), account.subject()),
            weight.map(|it| format!(" ({it})")).unwrap_or_default(),
            statistics.elapsed().as_secs_f64(),
            place.unwrap_or_default(),
        )
    }

    fn stacks(&self) -> Vec<String> {
        let statistics = self.statistics;
        let subject = statistics.account().subject();
        if subject == Subject::Calls
            || (subject == Subject::Allocations && statistics.samples() == 0)
        {
            return Vec::new();
        }
        let Some(whole) = statistics.whole_share() else {
            let explains =
                |it: &Warning| matches!(it.concern, Concern::UnsampledTime | Concern::MostlyWaited);
            let why = match statistics.samples() {
                0 if self.has_failed || statistics.warnings().iter().any(explains) => {
                    return Vec::new();
                }
                0 if statistics.account().unit() != Unit::Nanoseconds => {
                    let period = statistics.account().event().map_or(1, |it| it.period);
                    return vec![match statistics.totals().and_then(|it| it.event_count) {
                        Some(count @ 1..) => format!(
                            "  The event occurred {count} times, and a sample takes {period}: try -c 1."
                        ),
                        _ => "  The event did not occur.".into(),
                    }];
                }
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
            let telling = statistics.account().telling_ends();
            let share = units::share(telling.count(end) as f64 / telling.judged() as f64);
            lines.push(format!("  {share:>6} {end} ({})", samples(count)));
            let details = files_at_fault(statistics.totals(), end).into_iter();
            let details = details.chain(self.remedy(end));
            lines.extend(details.map(|detail| format!("           {DIM}{detail}{DIM:#}")));
        }
        lines
    }

    fn remedy(&self, end: StackEnd) -> Option<String> {
        let description = self.statistics.account().description.as_ref();
        let stack_size = description.and_then(|it| it.settings.stack_size);
        let stacks = description.and_then(|it| it.stacks);
        let is_of_memory = self.statistics.account().subject() == Subject::Allocations;
        let remedy = match end {
            StackEnd::CopyRanOut | StackEnd::OtherStack | StackEnd::StackNotReadable
                if is_of_memory =>
            {
                "Of a coroutine's stack or a signal stack, 64 KiB are read, and no other stack."
            }
            StackEnd::CopyRanOut if stacks == Some(Stacks::Bpf) => {
                "Large stacks came faster than they could be learnt: try a lower -F."
            }
            StackEnd::CopyRanOut => match stack_size.map(u64::from) {
                Some(size @ ..LARGEST_STACK_SIZE) => {
                    let size = units::bytes(size);
                    return Some(format!(
                        "The copy was {size}: try --stacks bpf, or --stack-size 64k."
                    ));
                }
                _ => "The copy is at its largest: --stacks bpf reaches any depth.",
            },
            StackEnd::StackNotReadable | StackEnd::OtherStack if stacks != Some(Stacks::Bpf) => {
                "The copy has one stretch of one stack: --stacks bpf reads the rest."
            }
            StackEnd::NoUnwindInfo => "Build that code with unwind tables, or with frame pointers.",
            StackEnd::FileNotAvailable => "Keep the file in place and readable while recording.",
            StackEnd::BadUnwindInfo => {
                "Look for hand-written assembly, or a file changed in place."
            }
            StackEnd::OtherNamespace => "Record from outside the container.",
            _ => return None,
        };
        Some(remedy.into())
    }

    fn next_steps(&self, output: &Path) -> Vec<String> {
        let file = shell_word(output);
        if let Some(format) = Format::for_path(output) {
            let is_page = matches!(format.syntax, Syntax::Html { .. });
            let in_browser = (is_page || format.syntax == Syntax::Svg) && !format.gzip;
            let open = in_browser.then(|| format!("\n{BOLD}Next:{BOLD:#} xdg-open {file}"));
            return Vec::from_iter(open);
        }
        let file = match output == Path::new(DEFAULT_CAPTURE) {
            true => String::new(),
            false => format!(" {file}"),
        };
        // A capture is readable only by its owner.
        let sudo = std::env::var_os("SUDO_UID").map_or("", |_| "sudo ");
        let measures = match self.statistics.account().subject() {
            Subject::Allocations => " [--measure peak|leaked]",
            _ => "",
        };
        vec![
            format!("\n{BOLD}Next:{BOLD:#} {sudo}unspool report{file}{measures}"),
            format!("  or: {sudo}unspool view{file}"),
        ]
    }
}

fn counted(count: u64, subject: Subject) -> String {
    format!(
        "{} {}",
        grouped(count),
        unspool_account::noun(subject, count)
    )
}

fn samples(count: u64) -> String {
    counted(count, Subject::Samples)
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

fn shortfalls(statistics: &Statistics) -> Vec<String> {
    let warnings = statistics.warnings();
    let is_loss = |concern| {
        matches!(
            concern,
            Concern::LostSamples
                | Concern::LostRecords
                | Concern::UnsampledTime
                | Concern::UnsampledEvents
                | Concern::UnseenProgram
                | Concern::CutShort
                | Concern::LeftRunning
        )
    };
    let mut lines = Vec::new();
    if !warnings.iter().any(|it| is_loss(it.concern)) {
        lines.push(format!("  {:>6} lost", 0));
    }
    for warning in warnings {
        let style = if is_loss(warning.concern) {
            BAD
        } else {
            DOUBTFUL
        };
        // Whoever lacks BPF reads this after every recording, so it gets one line.
        let (text, advice) = match warning.concern {
            Concern::StacksCopied | Concern::MostlyWaited | Concern::LanguageFrames => {
                (warning.to_string(), None)
            }
            _ => (warning.message, warning.advice),
        };
        lines.push(format!("  {style} note:{style:#} {}", printable(&text)));
        lines.extend(advice.map(|it| format!("           {DIM}{it}{DIM:#}")));
    }
    lines
}

fn functions(highlights: &Highlights) -> Vec<String> {
    let (hottest, weight) = (&highlights.functions, highlights.weight_title);
    let columns = terminal_size::terminal_size_of(std::io::stderr());
    let columns = columns.map_or(LINE_WIDTH, |(columns, _)| columns.0.into());
    let width = columns.saturating_sub(SHARES_WIDTH);
    let heading = format!("\n  {BOLD}  self {weight:>8}  total  hottest functions{BOLD:#}");
    let rows = hottest.iter().map(|function| {
        let library = Some(printable(&function.library)).filter(|name| !name.is_empty());
        let library = library
            .map(|name| format!("  ({name})"))
            .unwrap_or_default();
        let width = width.saturating_sub(library.chars().count());
        let name = unspool_profile::abbreviate(&printable(&function.name), width);
        let (own, total) = (units::share(function.own), units::share(function.total));
        let time = &function.own_weight;
        format!("  {own:>6} {time:>8} {total:>6}  {name}{DIM}{library}{DIM:#}")
    });
    let has_offsets = hottest.iter().any(|function| function.name.contains("+0x"));
    let note = format!(
        "{:SHARES_WIDTH$}{DIM}A debug package, or DEBUGINFOD_URLS with a report, may give the missing names.{DIM:#}",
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
