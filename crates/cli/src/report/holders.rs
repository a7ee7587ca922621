//! Whom the threads waited for, and deadlocks.

use serde_json::{Value, json};
use unspool_capture::State;
use unspool_profile::{Holders, Holding, Link, Profile, Row, Stuck, Table, WaitPlace, Whereabouts};
use unspool_symbolize::SourceFrame;

use super::wall::{self, TAIL_TITLES, code_as_json, code_in_words, time};
use crate::json::merged;
use crate::terminal::printable;
use crate::units::{grouped, share};

/// The lines for one place, and the smallest share that gets one.
const MAX_HOLDINGS: usize = 3;
const LEAST_SHARE: f64 = 0.02;
/// The frames of a stack that are printed, and the characters of each.
const MAX_FRAMES: usize = 24;
const NAME_WIDTH: usize = 80;

/// The places with a known holder, the most waiting first.
pub struct Blame<'a> {
    selected: &'a Profile,
    /// It has the holders, whatever the filters have left out.
    whole: &'a Profile,
    places: Vec<(WaitPlace<'a>, Vec<Holding>)>,
    shows_stacks: bool,
}

pub struct Deadlocks<'a>(pub &'a Profile, pub Vec<Vec<Stuck>>);

pub fn thread_in_words(profile: &Profile, thread: u32) -> String {
    let it = &profile.threads[thread as usize];
    format!("{} ({})", printable(&it.name), it.tid)
}

pub fn thread_as_json(profile: &Profile, thread: u32) -> Value {
    let it = &profile.threads[thread as usize];
    json!({"pid": it.pid, "tid": it.tid, "name": it.name})
}

fn stack_as_json(profile: &Profile, stack: &[SourceFrame]) -> Value {
    let frame = |it: &SourceFrame| {
        let line = Some(it.line).filter(|&it| it > 0);
        json!({"name": profile.function(it.function).name, "file": line.map(|_| profile.names().text(it.file)), "line": line})
    };
    stack.iter().map(frame).collect()
}

fn stack_lines(profile: &Profile, stack: &[SourceFrame], margin: usize) -> Vec<Row> {
    let frame =
        |&it: &SourceFrame| wall::frame_in_words(profile, it.function, Some(it), NAME_WIDTH);
    let more = (stack.len() > MAX_FRAMES).then(|| format!("and {} more", stack.len() - MAX_FRAMES));
    let lines = stack.iter().take(MAX_FRAMES).map(frame).chain(more);
    lines
        .map(|it| format!("{:margin$}{it}", "").into())
        .collect()
}

pub fn doing(state: State) -> &'static str {
    match state {
        State::Running => "running",
        State::Runnable => "waiting for a CPU",
        _ => "blocked",
    }
}

/// To the function that the program has called there, or to its caller if that has a line.
pub fn link_to(profile: &Profile, at: &Whereabouts, thread: Option<u32>) -> Link {
    let function = at
        .line
        .map(|it| it.function)
        .or(at.functions.first().copied());
    Link {
        time: None,
        id: thread.map(|it| profile.threads[it as usize].tid),
        function: function.map(|it| printable(&profile.function(it).name)),
    }
}

pub fn holding_in_words(profile: &Profile, holding: &Holding, margin: &str) -> Row {
    let (first, weight) = holding.threads[0];
    let mut who = thread_in_words(profile, first);
    if (weight as f64) < 0.995 * holding.weight as f64 {
        who += &format!(" and {} more", grouped(holding.threads.len() as u64 - 1));
    }
    let text = format!(
        "{margin}    for {who}, {} at {}",
        doing(holding.state),
        code_in_words(profile, &holding.at)
    );
    Row {
        text,
        link: Some(link_to(profile, &holding.at, Some(first))),
    }
}

pub fn holding_as_json(profile: &Profile, it: &Holding) -> Value {
    let thread = |&(thread, weight): &(u32, u64)| {
        merged(thread_as_json(profile, thread), json!({"weight": weight}))
    };
    let threads = Value::from_iter(it.threads.iter().map(thread));
    let rest = json!({"state": it.state.name(), "weight": it.weight, "threads": threads, "stack": stack_as_json(profile, &it.stack)});
    merged(code_as_json(profile, &it.at), rest)
}

impl<'a> Blame<'a> {
    pub fn of(
        selected: &'a Profile,
        holders: &Holders<'a>,
        most: usize,
        shows_stacks: bool,
    ) -> Self {
        let blocked = selected
            .places(None)
            .into_iter()
            .filter(|it| it.state == State::Blocked);
        let explained = blocked
            .map(|it| (holders.explain(selected, &it), it))
            .filter(|it| !it.0.is_empty());
        let places = explained
            .map(|(holdings, place)| (place, holdings))
            .take(most)
            .collect();
        Self {
            selected,
            whole: holders.profile,
            places,
            shows_stacks,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn text(&self) -> Table {
        let mut rows = Vec::new();
        for (place, holdings) in &self.places {
            let waiters = match place.waiters {
                1 => "1 thread".into(),
                count => format!("{} threads", grouped(count as u64)),
            };
            let (total, tail) = (time(place.amount.weight), wall::tail_cells(place.tail));
            let text = format!(
                "{total:>8} {tail}  {waiters} at {}",
                wall::place_in_words(self.selected, place)
            );
            rows.push(Row {
                text,
                link: holding_in_words(self.whole, &holdings[0], "").link,
            });
            if self.shows_stacks {
                rows.extend(stack_lines(
                    self.selected,
                    &self.selected.stack_of(place),
                    16,
                ));
            }
            let part = |it: &Holding| it.weight as f64 / place.amount.weight.max(1) as f64;
            let shown = holdings
                .partition_point(|it| part(it) >= LEAST_SHARE)
                .min(MAX_HOLDINGS);
            for it in &holdings[..shown] {
                rows.push(holding_in_words(
                    self.whole,
                    it,
                    &format!("{:>8}", share(part(it))),
                ));
                rows.extend(stack_lines(
                    self.whole,
                    if self.shows_stacks { &it.stack } else { &[] },
                    16,
                ));
            }
            let [elsewhere, known] =
                [&holdings[shown..], holdings].map(|it| it.iter().map(part).sum::<f64>());
            for (part, what) in [
                (elsewhere, "for threads at other places"),
                (1.0 - known, "with no known holder"),
            ] {
                rows.extend(
                    (part >= 2.5 * LEAST_SHARE)
                        .then(|| format!("{:>8}    {what}", share(part)).into()),
                );
            }
        }
        (
            format!("    time {TAIL_TITLES}  who waited, and for whom"),
            rows,
        )
    }

    pub fn json(&self) -> Value {
        let row = |(place, holdings): &(WaitPlace<'_>, Vec<Holding>)| {
            let stack = stack_as_json(self.selected, &self.selected.stack_of(place));
            let rest = json!({"stack": stack, "holders": Value::from_iter(holdings.iter().map(|it| holding_as_json(self.whole, it)))});
            merged(wall::place_as_json(self.selected, place), rest)
        };
        self.places.iter().map(row).collect()
    }
}

impl<'a> Deadlocks<'a> {
    pub fn of(holders: &Holders<'a>) -> Self {
        Self(holders.profile, holders.profile.deadlocks())
    }

    pub fn text(&self) -> Table {
        let mut rows = Vec::<Row>::new();
        for cycle in &self.1 {
            rows.extend((!rows.is_empty()).then(|| String::from("  and in another cycle:").into()));
            for (it, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
                let [waiter, owner] = [it, next].map(|it| thread_in_words(self.0, it.thread));
                let owner = if cycle.len() == 1 {
                    "it has itself".into()
                } else {
                    owner + " has"
                };
                let text = format!(
                    "  {waiter} waits for the mutex {:#x}, which {owner}, at {}",
                    it.mutex,
                    code_in_words(self.0, &it.at)
                );
                rows.push(Row {
                    text,
                    link: Some(link_to(self.0, &next.at, Some(next.thread))),
                });
            }
        }
        ("deadlock: none of these threads can go on".into(), rows)
    }

    pub fn json(&self) -> Value {
        let stuck = |it: &Stuck| {
            let rest = json!({"mutex": it.mutex, "stack": stack_as_json(self.0, &it.stack)});
            merged(thread_as_json(self.0, it.thread), rest)
        };
        self.1
            .iter()
            .map(|it| Value::from_iter(it.iter().map(stuck)))
            .collect()
    }
}
