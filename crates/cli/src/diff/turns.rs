//! Recording two commands in turns, for `diff --run`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use indicatif::ProgressBar;
use signal_hook::consts::SIGINT;
use unspool_perf::sizing::lockable_bytes;
use unspool_reader::{News, Period, Reader};

use crate::values;

/// In short runs most noise is that of sampling, and both sides bear the cost alike.
const FREQUENCY: u32 = 4000;
const MAX_PAIRS: usize = 10_000;
/// The bytes that are shown from the end of a failed command's errors.
const LAST_WORDS: u64 = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Runs")]
pub struct Turns {
    /// Take BEFORE and AFTER for shell commands, and record them in turns until the verdicts are settled
    #[arg(long, requires = "second", conflicts_with_all = ["before", "before_from", "before_to"])]
    pub run: bool,

    /// Start no run that would end later than this
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = values::duration, requires = "run")]
    time_limit: Duration,

    /// Samples a second [default: 4000 for root, or else that of record]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, requires = "run")]
    frequency: Option<u32>,

    /// Compare the time spent waiting too
    #[arg(long, requires = "run")]
    wall: bool,

    /// The event to record, which `--event` otherwise picks from a file.
    #[arg(skip)]
    pub event: Option<String>,

    /// Compare allocations; --memory=all records every one
    #[arg(long, value_name = "all|SIZE", num_args = 0..=1, require_equals = true, requires = "run")]
    memory: Option<Option<String>>,
}

fn last_words(mut errors: File) -> std::io::Result<String> {
    let (start, mut bytes) = (
        errors.metadata()?.len().saturating_sub(LAST_WORDS),
        Vec::new(),
    );
    errors.seek(SeekFrom::Start(start))?;
    errors.take(LAST_WORDS).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(String::from_iter(
        text.lines()
            .flat_map(|it| ["\n", it.trim_start_matches("error: ")]),
    ))
}

/// A shell that waited for a lone program would double the time of `--wall`.
fn for_shell(command: &Path) -> OsString {
    let text = command.to_string_lossy();
    let is_assignment = text
        .split_whitespace()
        .next()
        .is_some_and(|it| it.contains('='));
    let is_lone = !is_assignment && !text.contains([';', '&', '|', '(', '!', '\n']);
    OsString::from_iter([
        ["", "exec "][usize::from(is_lone)].as_ref(),
        command.as_os_str(),
    ])
}

impl Turns {
    fn flags(&self) -> impl Iterator<Item = OsString> {
        let memory = |size: &Option<String>| {
            size.as_ref()
                .map_or("--memory".into(), |it| format!("--memory={it}"))
        };
        // With little memory for the rings, a high rate would shorten the copies of stacks.
        let is_quick = self.event.is_none() && self.memory.is_none() && lockable_bytes(1).is_none();
        let frequency = self.frequency.or(is_quick.then_some(FREQUENCY));
        let flags = [
            Some(format!("--duration={}", self.time_limit.as_secs_f64())),
            frequency.map(|it| format!("--frequency={it}")),
            self.wall.then(|| "--wall".into()),
            self.event.as_ref().map(|it| format!("--event={it}")),
            self.memory.as_ref().map(memory),
        ];
        flags.into_iter().flatten().map(OsString::from)
    }

    /// Gives a capture that has no name, so that nothing is left however this program ends.
    fn record(&self, command: &Path) -> anyhow::Result<File> {
        let (capture, errors, start) =
            (tempfile::tempfile()?, tempfile::tempfile()?, Instant::now());
        let path = std::fs::canonicalize("/proc/self/fd")?.join(capture.as_raw_fd().to_string());
        let status = Command::new("/proc/self/exe")
            .args(["record", "--quiet", "--output"])
            .arg(path)
            .args(self.flags())
            .args(["--", "/bin/sh", "-c"])
            .arg(for_shell(command))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(errors.try_clone()?)
            .status()
            .context("cannot start a recording")?;
        ensure!(
            start.elapsed() < self.time_limit,
            "{command:?} did not end within the time limit; give a longer --time-limit, or a command that does a fixed piece of work"
        );
        match status.code() {
            code if matches!(code, Some(125..=127)) || capture.metadata()?.len() == 0 => {
                bail!("cannot record {command:?}{}", last_words(errors)?)
            }
            // Two runs that fail at once would pass for unchanged.
            Some(code @ 1..) => bail!(
                "{command:?} exits with {code}; if that is as it should be, add `|| true` to it{}",
                last_words(errors)?
            ),
            _ => {}
        }
        Ok(capture)
    }

    /// Their captures, in their own order whichever ran first.
    fn record_pair(
        &self,
        commands: [&Path; 2],
        is_ended: &AtomicBool,
    ) -> anyhow::Result<Option<Vec<File>>> {
        let first = usize::from(unspool_watch::random_id()?[0] & 1);
        let mut captures = Vec::new();
        for side in [first, 1 - first] {
            let capture = self.record(commands[side]);
            if is_ended.load(Ordering::SeqCst) {
                return Ok(None);
            }
            captures.push(capture?);
        }
        captures.rotate_left(first);
        Ok(Some(captures))
    }

    /// Gives the reader pairs until it is content, the time is up, or Ctrl-C comes.
    pub fn serve(
        &self,
        commands: [&Path; 2],
        reader: &Reader,
        period: Period,
    ) -> anyhow::Result<()> {
        let (start, is_ended) = (Instant::now(), Arc::new(AtomicBool::new(false)));
        // The second one ends this program.
        signal_hook::flag::register_conditional_default(SIGINT, is_ended.clone())?;
        signal_hook::flag::register(SIGINT, is_ended.clone())?;
        let fits_another = |last: Instant| start.elapsed() + last.elapsed() < self.time_limit;
        // The first runs fill the caches, and count only if there is no time for others.
        let mut pair = self.record_pair(commands, &is_ended)?;
        let (mut began, progress) = (start, ProgressBar::new_spinner());
        if pair.is_some() && fits_another(began) {
            began = Instant::now();
            pair = self.record_pair(commands, &is_ended)?.or(pair);
        }
        ensure!(pair.is_some(), "interrupted before both commands had run");
        for count in 1.. {
            let Some(captures) = pair.take() else { break };
            captures
                .into_iter()
                .try_for_each(|it| reader.give_capture(it, period))?;
            let Some(News::Open(open)) = reader.news()? else {
                return Err(Reader::out_of_turn());
            };
            progress.set_message(format!(
                "{count} runs of each; {open} verdicts are open. Ctrl-C ends it early."
            ));
            progress.tick();
            if open > 0
                && count < MAX_PAIRS
                && fits_another(began)
                && !is_ended.load(Ordering::SeqCst)
            {
                began = Instant::now();
                pair = self.record_pair(commands, &is_ended)?;
            }
            pair.is_none().then(|| progress.finish_and_clear());
            reader.answer(&pair.is_some(), &[])?;
        }
        Ok(())
    }
}
