//! How a wall-clock report starts: the threads, and where the first of them spent its time.

use serde_json::{Value, json};
use unspool_capture::Subject;
use unspool_profile::{
    Amount, GilUse, Profile, Tail, WaitPlace, Waker, Whereabouts, Woken, abbreviate,
};
use unspool_symbolize::SourceFrame;

use crate::json::merged;
use crate::terminal::printable;
use crate::units::{grouped, share};

/// The characters of each name in a chain of calls.
const NAME_WIDTH: usize = 32;

/// A table's title, and its rows.
pub type TextTable = (String, Vec<String>);

pub struct Overview<'a> {
    profile: &'a Profile,
    lives: Vec<(u32, Amount)>,
}

pub fn states_as_json(amount: Amount) -> Value {
    let [running, runnable, blocked] = amount.by_state();
    json!({"running": running, "runnable": runnable, "blocked": blocked})
}

fn tail_as_json(tail: Option<Tail>) -> Value {
    let object = |it: Tail| json!({"count": it.count, "is_estimate": it.is_estimate, "median": it.median, "p99": it.p99, "longest": it.longest});
    tail.map(object).into()
}

pub fn wakers_as_json(wakers: &[Woken<'_>]) -> Value {
    let row = |it: &Woken<'_>| json!({"pid": it.by.pid, "tid": it.by.tid, "name": it.by.name(), "weight": it.amount.weight, "waits": tail_as_json(it.tail)});
    wakers.iter().map(row).collect()
}

pub const TAIL_TITLES: &str = "    waits   median      p99  longest";

pub fn tail_cells(tail: Option<Tail>) -> String {
    let count = tail.map_or("-".into(), |it| {
        format!(
            "{}{}",
            if it.is_estimate { "~" } else { "" },
            grouped(it.count)
        )
    });
    let lengths = tail.map_or([0; 3], |it| [it.median, it.p99, it.longest]);
    format!(
        "{count:>9} {}",
        lengths.map(|it| format!("{:>8}", time(it))).join(" ")
    )
}

fn file_name(profile: &Profile, frame: SourceFrame) -> String {
    printable(
        profile
            .names()
            .text(frame.file)
            .rsplit('/')
            .next()
            .unwrap_or_default(),
    )
}

/// A function, with its line if there is one.
pub fn frame_in_words(
    profile: &Profile,
    function: u32,
    line: Option<SourceFrame>,
    width: usize,
) -> String {
    let name = abbreviate(&printable(&profile.function(function).name), width);
    match line.filter(|it| it.function == function && it.line > 0) {
        Some(it) => format!("{name} ({}:{})", file_name(profile, it), it.line),
        None => name,
    }
}

pub fn code_in_words(profile: &Profile, at: &Whereabouts) -> String {
    let name = |&it: &u32| frame_in_words(profile, it, at.line, NAME_WIDTH);
    match &at.functions[..] {
        [] => "[no stack]".into(),
        all => Vec::from_iter(all.iter().map(name)).join(" ← "),
    }
}

pub fn place_in_words(profile: &Profile, place: &WaitPlace<'_>) -> String {
    let lock = if place.is_for_gil {
        "[the GIL] ← "
    } else {
        ""
    };
    format!("{lock}{}", code_in_words(profile, &place.at))
}

pub fn code_as_json(profile: &Profile, at: &Whereabouts) -> Value {
    json!({
        "functions": Value::from_iter(at.functions.iter().map(|&it| &profile.function(it).name[..])),
        "file": at.line.map(|it| profile.names().text(it.file)),
        "line": at.line.map(|it| it.line),
    })
}

pub fn place_as_json(profile: &Profile, place: &WaitPlace<'_>) -> Value {
    let sums = json!({
        "state": place.state.name(),
        "is_for_gil": place.is_for_gil,
        "waiters": place.waiters,
        "weight": place.amount.weight,
        "waits": tail_as_json(place.tail),
        "wakers": wakers_as_json(&place.wakers),
    });
    merged(code_as_json(profile, &place.at), sums)
}

pub fn waker_in_words(waker: &Waker) -> String {
    format!("{} ({})", printable(&*waker.name()), waker.tid)
}

pub fn time(nanoseconds: u64) -> String {
    match nanoseconds {
        0 => "-".into(),
        _ => unspool_account::brief(unspool_capture::Unit::Nanoseconds, nanoseconds),
    }
}

pub const STATE_TITLES: &str = " running runnable  blocked";

pub fn state_cells(amount: Amount) -> String {
    let cell = |weight| format!("{:>8}", time(weight));
    amount.by_state().map(cell).join(" ")
}

pub const THREAD_TITLES: &str = "      pid      tid  process          thread";

pub fn thread_cells(profile: &Profile, thread: u32) -> String {
    let it = &profile.threads[thread as usize];
    let (process, name) = (printable(&it.process), printable(&it.name));
    format!("{:>8} {:>8}  {process:16} {name}", it.pid, it.tid)
}

impl<'a> Overview<'a> {
    pub fn of(profile: &'a Profile) -> Option<Self> {
        let has_time = profile.summary.account.is_wall() && profile.summary.total.samples > 0;
        has_time.then(|| Self {
            profile,
            lives: profile.lives(),
        })
    }

    /// The same with the longest life first, and not the likeliest to be meant.
    pub fn by_time(mut self) -> Self {
        self.lives.sort_by_key(|it| std::cmp::Reverse(it.1.weight));
        self
    }

    pub fn threads(&self, most: usize) -> TextTable {
        let times = |it: Amount| format!("{:>8} {}", time(it.weight), state_cells(it));
        let (shown, rest) = self.lives.split_at(most.min(self.lives.len()));
        let row =
            |it: &(u32, Amount)| format!("{} {}", times(it.1), thread_cells(self.profile, it.0));
        let more = (!rest.is_empty()).then(|| {
            let times = times(rest.iter().map(|it| it.1).sum());
            let count = grouped(rest.len() as u64);
            format!("{times}  in {count} more; --threads -n 0 shows all")
        });
        let title = format!("    time {STATE_TITLES}{THREAD_TITLES}");
        (title, shown.iter().map(row).chain(more).collect())
    }

    fn place(&self, place: &WaitPlace<'_>, whole: Amount) -> String {
        let mut chain = place_in_words(self.profile, place);
        if let Some(woken) = place.wakers.first() {
            chain += &format!(", woken by {}", waker_in_words(woken.by));
            let part = woken.amount.share_of(place.amount);
            chain.extend((part < 0.995).then(|| format!(" for {}", share(part))));
        }
        let part = share(place.amount.share_of(whole));
        let state = match self.is_of_tasks() {
            true => format!("{:>9}", grouped(place.waiters as u64)),
            false => format!("{}  {:8}", tail_cells(place.tail), place.state.name()),
        };
        format!(
            "{part:>7} {:>8} {state}  {chain}",
            time(place.amount.weight)
        )
    }

    pub fn is_of_tasks(&self) -> bool {
        self.profile.summary.subject() == Subject::Tasks
    }

    /// The life whose places are shown. Tasks are too many and too alike for that, so all count.
    fn first(&self) -> Option<u32> {
        Some(self.lives[0].0).filter(|_| !self.is_of_tasks())
    }

    /// Where the first thread spent its time, or where tasks waited.
    pub fn places(&self, most: usize) -> TextTable {
        let (title, whole) = match self.first().map(|it| &self.profile.threads[it as usize]) {
            Some(thread) => {
                let which = ["thread", "main thread of"][usize::from(thread.pid == thread.tid)];
                let (name, tid) = (printable(&thread.name), thread.tid);
                (
                    format!("{TAIL_TITLES}  state     where, in the {which} {name} ({tid})"),
                    self.lives[0].1,
                )
            }
            None => (
                "    tasks  where goroutines, asyncio tasks or virtual threads waited".into(),
                self.profile.summary.total,
            ),
        };
        let (title, places) = (
            format!("  share     time {title}"),
            self.profile.places(self.first()),
        );
        let notable = (places.iter().take(most))
            .take_while(|it| self.is_of_tasks() || it.amount.share_of(whole) >= 0.001);
        (title, notable.map(|it| self.place(it, whole)).collect())
    }

    /// The threads that had to do with the GIL, unless waiting for it took too little to matter.
    fn gil_users(&self) -> Vec<GilUse> {
        let all = self.profile.gil();
        let sum = |of: fn(&GilUse) -> u64| all.iter().map(of).fold(0, u64::saturating_add);
        let matters = sum(|it| it.awaited) > sum(|it| it.held) / 100;
        if matters { all } else { Vec::new() }
    }

    pub fn gil(&self, most: usize) -> TextTable {
        let row = |it: &GilUse| {
            format!(
                "{:>8} {:>8} {}",
                time(it.held),
                time(it.awaited),
                thread_cells(self.profile, it.thread)
            )
        };
        (
            format!("held GIL   waited{THREAD_TITLES}"),
            self.gil_users().iter().take(most).map(row).collect(),
        )
    }

    pub fn gil_as_json(&self, most: usize) -> Value {
        let row = |it: &GilUse| {
            let thread = &self.profile.threads[it.thread as usize];
            json!({"pid": thread.pid, "tid": thread.tid, "name": thread.name, "held": it.held, "awaited": it.awaited})
        };
        self.gil_users().iter().take(most).map(row).collect()
    }

    pub fn threads_as_json(&self, most: usize) -> Value {
        let row = |&(number, amount): &(u32, Amount)| {
            let it = &self.profile.threads[number as usize];
            json!({
                "pid": it.pid, "tid": it.tid, "process": it.process, "name": it.name,
                "samples": amount.samples, "weight": amount.weight, "states": states_as_json(amount),
            })
        };
        self.lives.iter().take(most).map(row).collect()
    }

    pub fn places_as_json(&self, most: usize) -> Value {
        let places = self.profile.places(self.first());
        places
            .iter()
            .take(most)
            .map(|it| place_as_json(self.profile, it))
            .collect()
    }
}
