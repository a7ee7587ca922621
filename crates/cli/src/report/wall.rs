//! How a wall-clock report starts: the threads, and where the first of them spent its time.

use serde_json::{Value, json};
use unspool_profile::{Amount, Profile, WaitPlace, Waker, abbreviate};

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

pub fn wakers_as_json(wakers: &[(&Waker, Amount)]) -> Value {
    let row = |(it, amount): &(&Waker, Amount)| json!({"pid": it.pid, "tid": it.tid, "name": it.name(), "weight": amount.weight});
    wakers.iter().map(row).collect()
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
    amount
        .by_state()
        .map(|it| format!("{:>8}", time(it)))
        .join(" ")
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
        let rows = self.lives.iter().take(most).map(|&(number, amount)| {
            let it = &self.profile.threads[number as usize];
            let (all, states) = (time(amount.weight), state_cells(amount));
            let (process, name) = (printable(&it.process), printable(&it.name));
            format!(
                "{all:>8} {states} {:>8} {:>8}  {process:16} {name}",
                it.pid, it.tid
            )
        });
        let rest = &self.lives[most.min(self.lives.len())..];
        let more = (!rest.is_empty()).then(|| {
            let amount: Amount = rest.iter().map(|it| it.1).sum();
            let (all, states) = (time(amount.weight), state_cells(amount));
            format!(
                "{all:>8} {states}  in {} more; --threads -n 0 shows all",
                grouped(rest.len() as u64)
            )
        });
        let title = format!("    time {STATE_TITLES}      pid      tid  process          thread");
        (title, rows.chain(more).collect())
    }

    fn place(&self, place: &WaitPlace<'_>, whole: Amount) -> String {
        let name = |&it: &u32| abbreviate(&printable(&self.profile.function(it).name), NAME_WIDTH);
        let chain = match Vec::from_iter(place.functions.iter().map(name)).join(" ← ") {
            chain if chain.is_empty() => "[no stack]".into(),
            chain => chain,
        };
        let waker = place.wakers.first().map(|&(waker, amount)| {
            let part = Some(amount.share_of(place.amount)).filter(|&it| it < 0.995);
            let part = part
                .map(|it| format!(" for {}", share(it)))
                .unwrap_or_default();
            format!(", woken by {}{part}", waker_in_words(waker))
        });
        let (part, weight) = (
            share(place.amount.share_of(whole)),
            time(place.amount.weight),
        );
        format!(
            "{part:>7} {weight:>8}  {:8}  {chain}{}",
            place.state.name(),
            waker.unwrap_or_default()
        )
    }

    /// Where the first thread spent its time.
    pub fn places(&self, most: usize) -> TextTable {
        let (number, whole) = self.lives[0];
        let thread = &self.profile.threads[number as usize];
        let which = if thread.pid == thread.tid {
            "the main thread of"
        } else {
            "the thread"
        };
        let title = format!(
            "  share     time  state     where, in {which} {} ({})",
            printable(&thread.name),
            thread.tid
        );
        let places = self.profile.places(number);
        let notable = places
            .iter()
            .take(most)
            .take_while(|it| it.amount.share_of(whole) >= 0.001);
        (title, notable.map(|it| self.place(it, whole)).collect())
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
        let row = |place: &WaitPlace<'_>| {
            json!({
                "state": place.state.name(),
                "functions": Value::from_iter(place.functions.iter().map(|&it| &self.profile.function(it).name[..])),
                "weight": place.amount.weight,
                "wakers": wakers_as_json(&place.wakers),
            })
        };
        self.profile
            .places(self.lives[0].0)
            .iter()
            .take(most)
            .map(row)
            .collect()
    }
}
