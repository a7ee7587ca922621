//! The groups of threads and tasks, for people and as JSON.

use std::io::{self, Write};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_account::{Concern, brief};
use unspool_capture::{Awaited, StackEnd, State, Subject, Unit};
use unspool_profile::{Profile, Stand, abbreviate};
use unspool_symbolize::{FunctionKind, SourceFrame};

use super::waited::Waited;
use crate::json::merged;
use crate::report::holders::{Deadlocks, thread_as_json, thread_in_words};
use crate::terminal::{self, BAD, BOLD, DIM, printable};
use crate::units::grouped;

/// The threads of a group that are named, and the characters of a function's name.
const THREADS_SHOWN: usize = 4;
const NAME_WIDTH: usize = 100;

pub struct Listing {
    pub threads: Profile,
    pub tasks: Option<Profile>,
    /// By thread, as it was just after the stacks were taken.
    pub waited: FxHashMap<i32, Waited>,
    /// From just before they were until then.
    pub elapsed: Duration,
    pub has_kernel: bool,
}

type Group<'a> = (&'a Profile, Stand, Vec<u32>);

fn time(time: Duration) -> String {
    match time.as_secs() {
        ..120 => brief(Unit::Nanoseconds, time.as_nanos() as u64),
        seconds => humantime::format_duration(Duration::from_secs(if seconds < 3600 {
            seconds
        } else {
            seconds / 60 * 60
        }))
        .to_string(),
    }
}

fn cause(stand: &Stand) -> Option<&'static str> {
    Some(match stand.awaited {
        _ if stand.is_for_gil => "the GIL",
        Awaited::Futex => "a lock, a condition or a thread",
        Awaited::FileLock => "a file's lock",
        Awaited::Timer => "a timer",
        Awaited::Child => "a child",
        Awaited::Socket => "a socket",
        Awaited::Stream => "input or output",
        Awaited::Poll => "any of its descriptors",
        _ => return None,
    })
}

/// Equal frames in a row, as of a recursion, are shown once.
fn write_stack(profile: &Profile, stack: &[SourceFrame], out: &mut dyn Write) -> io::Result<()> {
    for same in stack.chunk_by(|a, b| a == b) {
        let (frame, function) = (same[0], profile.function(same[0].function));
        let place = match (
            profile.names().text(frame.file).rsplit('/').next(),
            frame.line,
        ) {
            (Some(file), line @ 1..) => format!("{file}:{line}"),
            _ => profile.library_name(frame.function).into(),
        };
        let times = if same.len() > 1 {
            format!("  {} times", grouped(same.len() as u64))
        } else {
            String::new()
        };
        let line = format!(
            "{}  {DIM}{}{DIM:#}{times}",
            abbreviate(&printable(function.plain_name()), NAME_WIDTH),
            printable(place)
        );
        writeln!(out, "    {}", line.trim_end())?;
    }
    Ok(())
}

impl Listing {
    fn of_thread(&self, thread: u32) -> Option<Waited> {
        self.waited
            .get(&self.threads.threads[thread as usize].tid)
            .copied()
    }

    /// Of a thread that has run since its stack was taken, only that the wait was short is known.
    fn wait_of(&self, thread: u32) -> Option<Duration> {
        self.of_thread(thread)?
            .time
            .filter(|&it| it >= self.elapsed)
    }

    fn state(&self, stand: &Stand, thread: u32) -> &'static str {
        match self.of_thread(thread).map(|it| it.state) {
            _ if stand.state != State::Blocked => stand.state.name(),
            Some(b'T' | b't') => "stopped",
            Some(b'D') => "uninterruptible",
            _ => "blocked",
        }
    }

    fn groups(&self) -> Vec<Group<'_>> {
        let profiles = [&self.threads].into_iter().chain(&self.tasks);
        let mut all = Vec::from_iter(profiles.flat_map(|profile| {
            profile
                .stands()
                .into_iter()
                .map(move |(stand, members)| (profile, stand, members))
        }));
        for (profile, stand, _) in all.iter_mut().filter(|_| !self.has_kernel) {
            stand
                .stack
                .retain(|it| profile.function(it.function).kind != FunctionKind::Kernel);
        }
        all.sort_by_key(|it| it.1.pid);
        all
    }

    /// A thread that has run since it was seen is in none.
    fn deadlocks(&self) -> Deadlocks<'_> {
        let mut cycles = self.threads.deadlocks();
        cycles.retain(|cycle| {
            cycle.iter().all(|it| {
                self.of_thread(it.thread)
                    .is_some_and(|it| it.time.is_none_or(|it| it >= self.elapsed))
            })
        });
        Deadlocks(&self.threads, cycles)
    }

    fn warnings(&self) -> Vec<String> {
        let mut all = self.threads.summary.warnings();
        // The rest is about samples, which are only a means here.
        all.retain(|it| {
            matches!(
                it.concern,
                Concern::CutShort | Concern::Damaged | Concern::LanguageFrames
            )
        });
        let zombies = std::collections::BTreeSet::from_iter(
            self.waited
                .iter()
                .filter(|it| it.1.state == b'Z')
                .map(|it| it.0),
        );
        let zombies = zombies.first().map(|first| match zombies.len() {
            1 => format!("{first} is a zombie: it has ended, and has no stack"),
            count => format!(
                "{first} and {} more are zombies: they have ended, and have no stacks",
                count - 1
            ),
        });
        let is_unread = self
            .threads
            .summary
            .account
            .totals
            .as_ref()
            .is_some_and(|it| it.lacks_last_waits);
        let unread =
            is_unread.then(|| "some threads could not be read in time, and are missing".into());
        all.into_iter()
            .map(|it| it.message)
            .chain(unread)
            .chain(zombies)
            .chain(crate::selection::abridged(&self.threads.names().warnings))
            .collect()
    }

    fn heading(&self, (profile, stand, members): &Group<'_>) -> String {
        let count = |noun| {
            format!(
                "{} {noun}{}",
                grouped(members.len() as u64),
                if members.len() == 1 { "" } else { "s" }
            )
        };
        if profile.summary.subject() == Subject::Tasks {
            return format!("{BOLD}{}{BOLD:#}", count("task"));
        }
        let mut names = Vec::from_iter(
            members
                .iter()
                .take(THREADS_SHOWN)
                .map(|&it| thread_in_words(profile, it)),
        );
        names.extend((members.len() > THREADS_SHOWN).then(|| {
            format!(
                "and {} more",
                grouped((members.len() - THREADS_SHOWN) as u64)
            )
        }));
        let waits = members.iter().map(|&it| self.wait_of(it));
        let length = match [waits.clone().min(), waits.max()].map(|it| it.flatten().map(time)) {
            _ if stand.state == State::Running => String::new(),
            [Some(least), Some(most)] if least != most => format!(" for {least} to {most}"),
            [Some(_), Some(most)] => format!(" for {most}"),
            [None, Some(most)] => format!(" for up to {most}"),
            _ if self
                .of_thread(members[0])
                .is_some_and(|it| it.time.is_some()) =>
            {
                format!(" for under {}", time(self.elapsed))
            }
            _ => String::new(),
        };
        let cause = cause(stand)
            .map(|it| format!(", on {it}"))
            .unwrap_or_default();
        format!(
            "{BOLD}{}, {}{length}{cause}:{BOLD:#} {}",
            count("thread"),
            self.state(stand, members[0]),
            names.join(", ")
        )
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.warnings().iter().for_each(terminal::warning);
        let (title, rows) = self.deadlocks().text();
        if !rows.is_empty() {
            writeln!(out, "{BAD}{}{BAD:#}", title.trim())?;
            rows.iter()
                .try_for_each(|it| writeln!(out, "{it}"))
                .and_then(|()| writeln!(out))?;
        }
        for (at, groups) in self
            .groups()
            .chunk_by(|a, b| a.1.pid == b.1.pid)
            .enumerate()
        {
            let (profile, stand, members) = &groups[0];
            let name = printable(&profile.threads[members[0] as usize].process);
            writeln!(
                out,
                "{}{BOLD}Process {}, {name}{BOLD:#}",
                if at > 0 { "\n" } else { "" },
                stand.pid
            )?;
            for group @ (profile, stand, _) in groups {
                writeln!(out, "\n  {}", self.heading(group))?;
                write_stack(profile, &stand.stack, out)?;
                match stand.end {
                    StackEnd::WaitNotSeen if stand.state == State::Running => writeln!(
                        out,
                        "    [no stack: a thread that runs must be sampled, and `unspool doctor` says what that needs]"
                    )?,
                    end if end.is_cut_off() => writeln!(out, "    [cut off: {end}]")?,
                    _ if stand.stack.is_empty() => {
                        writeln!(out, "    [no frames of the chosen kind]")?
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn json(&self) -> Value {
        let group = |(profile, stand, members): Group<'_>| {
            let frame = |it: &SourceFrame| {
                let (function, text) = (profile.function(it.function), |it| {
                    Some(profile.names().text(it)).filter(|it| !it.is_empty())
                });
                json!({"name": function.name, "kind": function.kind.name(), "library": text(function.library), "file": text(it.file), "line": Some(it.line).filter(|&it| it > 0), "inlined": it.inlined})
            };
            let thread = |&it: &u32| {
                let waited = self.wait_of(it).filter(|_| stand.state != State::Running);
                merged(
                    thread_as_json(profile, it),
                    json!({"state": self.state(&stand, it), "waited_seconds": waited.map(|it| it.as_secs_f64())}),
                )
            };
            let is_of_tasks = profile.summary.subject() == Subject::Tasks;
            json!({
                "pid": stand.pid,
                "process": profile.threads[members[0] as usize].process,
                "kind": if is_of_tasks { "tasks" } else { "threads" },
                "count": members.len(),
                "awaited": if stand.is_for_gil { Some("gil") } else { cause(&stand).map(|_| stand.awaited.name()) },
                "threads": Value::from_iter(members.iter().filter(|_| !is_of_tasks).map(thread)),
                "stack": Value::from_iter(stand.stack.iter().map(frame)),
                "stack_end": stand.end.name(),
            })
        };
        json!({"groups": Value::from_iter(self.groups().into_iter().map(group)), "deadlocks": self.deadlocks().json(), "warnings": self.warnings()})
    }
}
