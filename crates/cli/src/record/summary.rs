//! What `record` says at the end: what it got, what it missed and why, and what to do next.

use std::cmp::Reverse;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use unspool_account::{Concern, Warning};
use unspool_capture::{Capture, Fault, Map, StackEnd, Stacks, Subject, Totals, Unit};
use unspool_client::Statistics;
use unspool_profile::{
    Counts, Filter, Format, Profile, Syntax, Table, View, abbreviate, also_held,
};
use unspool_reader::{FileBroker, News};
use unspool_symbolize::{Detail, NameOptions};

use super::json::{Conclusion, Json};
use crate::receiver::Reopen;
use crate::report::answers::{Answers, Extent};
use crate::report::ranking::{Ranking, SortBy};
use crate::report::text::weight_title;
use crate::report::wall::Overview;
use crate::selection::abridged;
use crate::terminal::{self, BAD, BOLD, DIM, DOUBTFUL, GOOD, printable};
use crate::units::{self, grouped};
use crate::values::DEFAULT_CAPTURE;

const HOTTEST_SHOWN: usize = 8;
/// The files named for each reason why stacks were cut off.
const FILES_SHOWN: usize = 3;
/// The columns of a line where no terminal tells, and those that the shares and the time take.
const LINE_WIDTH: usize = 120;
const SHARES_WIDTH: usize = 26;
const GENERATED: &str = "generated code, where only frame pointers help";
/// No larger copy can be asked for.
const LARGEST_STACK_SIZE: u64 = 65_528;

/// Writes the summary and the last JSON line, which quote the capture and so are the reader's.
pub fn give_account(
    file_broker: &Arc<FileBroker>,
    statistics: &Statistics,
    capture: Reopen<'_>,
) -> anyhow::Result<()> {
    let (outcome, mut files): (Conclusion, _) = file_broker.ask(News::Saved)?;
    if outcome.speaks {
        // The summary can do without it, and `report` would name the cause.
        let capture = capture();
        let load = |subject, with_tasks| {
            quick_profile(
                capture.as_ref()?,
                Filter {
                    subject,
                    with_tasks,
                    only_sums: true,
                    ..Filter::default()
                },
                file_broker,
            )
        };
        let has_tasks = statistics.account().held(Subject::Tasks) > 0;
        let (profile, tasks) = (
            load(None, false),
            has_tasks
                .then(|| load(Some(Subject::Tasks), false))
                .flatten(),
        );
        let whole = profile
            .as_ref()
            .filter(|it| it.summary.spans.has_tasks())
            .and_then(|_| load(None, true));
        let extent = Extent {
            names: 1,
            calls: 3,
            places: 0,
        };
        let answers = profile.as_ref().and_then(|it| {
            Some(
                Answers::of(it, whole.as_ref(), extent, false)
                    .ok()?
                    .tables(it),
            )
        });
        let outcome = &outcome;
        ClosingWords {
            outcome,
            statistics,
        }
        .print(
            profile.as_ref(),
            tasks.as_ref(),
            answers.unwrap_or_default(),
        );
    }
    Json::to(files.pop()).finished(statistics, &outcome);
    Ok(())
}

/// It reads no DWARF.
fn quick_profile(
    capture: &Capture,
    filter: Filter,
    file_broker: &Arc<FileBroker>,
) -> Option<Profile> {
    let options = NameOptions {
        detail: Detail::Quick,
        debug_dirs: Vec::new(),
        files: file_broker.clone(),
        known_lines: None,
    };
    let mut profile = Profile::load(capture, &filter, &options).ok()?;
    profile.show(View::Mixed).ok().map(|()| profile)
}

struct ClosingWords<'a> {
    outcome: &'a Conclusion,
    statistics: &'a Statistics,
}

impl ClosingWords<'_> {
    fn print(&self, profile: Option<&Profile>, tasks: Option<&Profile>, answers: Vec<Table>) {
        let (statistics, saved) = (self.statistics, self.outcome.saved.as_ref());
        let mut lines = vec![String::new(), self.headline()];
        let held = profile.iter().flat_map(|it| it.summary.heap_lines());
        let held = held.chain(also_held(statistics.account()));
        lines.extend(held.map(|it| format!("  {it}")));
        lines.extend(self.stacks());
        lines.extend(shortfalls(statistics));
        let advice = profile.iter().flat_map(|it| abridged(&it.names().advice));
        lines.extend(advice.map(|it| format!("  {DOUBTFUL} note:{DOUBTFUL:#} {it}")));
        answers.into_iter().for_each(|it| add_table(&mut lines, it));
        if let Some(it) = profile.and_then(Overview::of) {
            let of_threads = [
                it.threads(HOTTEST_SHOWN / 2),
                it.gil(HOTTEST_SHOWN / 2),
                it.places(HOTTEST_SHOWN),
            ];
            let of_tasks = tasks
                .and_then(Overview::of)
                .map(|it| it.places(HOTTEST_SHOWN));
            of_threads
                .into_iter()
                .chain(of_tasks)
                .for_each(|it| add_table(&mut lines, it));
        } else {
            lines.extend(profile.and_then(functions).unwrap_or_default());
        }
        if let Some((output, _)) = saved.filter(|_| statistics.samples() > 0) {
            lines.extend(self.next_steps(std::ffi::OsStr::from_bytes(output).as_ref()));
        }
        terminal::say(lines.join("\n"));
    }

    fn headline(&self) -> String {
        let (statistics, account) = (self.statistics, self.statistics.account());
        let weight =
            (account.in_words(account.weight())).filter(|_| account.subject() == Subject::Samples);
        let place = (self.outcome.saved.as_ref())
            .map(|(name, size)| format!(" to {} ({})", printable(name), units::bytes(*size)));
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
                0 if self.outcome.failure.is_some()
                    || statistics.warnings().iter().any(explains) =>
                {
                    return Vec::new();
                }
                0 if statistics.totals().is_some_and(|it| {
                    it.paused >= statistics.account().elapsed().unwrap_or(u64::MAX) / 100 * 99
                }) =>
                {
                    "It was never resumed: send unspool the signal RTMIN+1, or shorten --delay."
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

fn add_table(lines: &mut Vec<String>, (title, rows): (String, Vec<impl std::fmt::Display>)) {
    lines.extend((!rows.is_empty()).then(|| format!("\n {BOLD}{title}{BOLD:#}")));
    lines.extend(rows.iter().map(|row| format!(" {row}")));
}

fn counted(count: u64, subject: Subject) -> String {
    let noun = unspool_account::noun(subject, count);
    format!("{} {noun}", grouped(count))
}

fn samples(count: u64) -> String {
    counted(count, Subject::Samples)
}

fn files_at_fault(totals: Option<&Totals>, end: StackEnd) -> Vec<String> {
    let faults = totals.iter().flat_map(|totals| &totals.faults);
    let mut faults: Vec<_> = faults.filter(|fault| fault.end == end).collect();
    faults.sort_by_key(|fault| Reverse(fault.samples));
    let describe = |&fault: &&Fault| match Map::is_anonymous(&fault.path) {
        true => format!("{} in {GENERATED}", grouped(fault.samples)),
        false => format!("{} in {}", grouped(fault.samples), printable(&fault.path)),
    };
    faults.iter().take(FILES_SHOWN).map(describe).collect()
}

fn shortfalls(statistics: &Statistics) -> Vec<String> {
    let warnings = statistics.warnings();
    let is_loss = |concern| {
        use Concern::*;
        matches!(concern, LostSamples | LostRecords | CutShort | LeftRunning)
            || matches!(concern, UnsampledTime | UnsampledEvents | UnseenProgram)
    };
    let mut lines = Vec::new();
    if !warnings.iter().any(|it| is_loss(it.concern)) {
        lines.push(format!("  {:>6} lost", 0));
    }
    for warning in warnings {
        let style = [DOUBTFUL, BAD][usize::from(is_loss(warning.concern))];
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

fn functions(profile: &Profile) -> Option<Vec<String>> {
    let ranking = Ranking {
        profile,
        order: SortBy::Own,
        limit: Some(HOTTEST_SHOWN),
    };
    let mut hottest = ranking.hottest().rows;
    hottest.retain(|it| it.1.own.samples > 0);
    let columns = terminal_size::terminal_size_of(std::io::stderr());
    let columns = columns.map_or(LINE_WIDTH, |(columns, _)| columns.0.into());
    let (summary, name) = (&profile.summary, |it: u32| &profile.function(it).name);
    let row = |&(function, Counts { own, total }): &(u32, Counts)| {
        let library = match profile.library_name(function) {
            "" => String::new(),
            name => format!("  ({})", printable(name)),
        };
        let width = columns.saturating_sub(SHARES_WIDTH + library.chars().count());
        let name = abbreviate(&printable(name(function)), width);
        let time = summary.account.brief(own.weight);
        let [own, total] = [own, total].map(|it| units::share(it.share_of(summary.total)));
        format!("  {own:>6} {time:>8} {total:>6}  {name}{DIM}{library}{DIM:#}")
    };
    let weight = weight_title(summary.unit());
    let heading = format!("\n  {BOLD}  self {weight:>8}  total  hottest functions{BOLD:#}");
    let mut lines = Vec::from_iter([heading].into_iter().chain(hottest.iter().map(row)));
    if hottest.iter().any(|it| name(it.0).contains("+0x")) {
        let note = "A debug package, or DEBUGINFOD_URLS with a report, may give the missing names.";
        lines.push(format!("{:SHARES_WIDTH$}{DIM}{note}{DIM:#}", ""));
    }
    (!hottest.is_empty()).then_some(lines)
}

/// A path as it would be typed in a shell.
fn shell_word(path: &Path) -> String {
    let mut name = printable(path.as_os_str().as_bytes());
    if name.starts_with('-') {
        name.insert_str(0, "./");
    }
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
