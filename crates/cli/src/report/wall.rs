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
        let name = |&it: &u32| abbreviate(&printable(&self.profile.function(it).name), NAME_WIDTH);
        let mut chain = Vec::from_iter(place.functions.iter().map(name)).join(" ← ");
        if chain.is_empty() {
            chain += "[no stack]";
        }
        if let Some(&(waker, amount)) = place.wakers.first() {
            chain += &format!(", woken by {}", waker_in_words(waker));
            let part = amount.share_of(place.amount);
            chain.extend((part < 0.995).then(|| format!(" for {}", share(part))));
        }
        let part = share(place.amount.share_of(whole));
        let (weight, state) = (time(place.amount.weight), place.state.name());
        format!("{part:>7} {weight:>8}  {state:8}  {chain}")
    }

    /// Where the first thread spent its time.
    pub fn places(&self, most: usize) -> TextTable {
        let (number, whole) = self.lives[0];
        let thread = &self.profile.threads[number as usize];
        let which = ["thread", "main thread of"][usize::from(thread.pid == thread.tid)];
        let (name, tid) = (printable(&thread.name), thread.tid);
        let title = format!("  share     time  state     where, in the {which} {name} ({tid})");
        let places = self.profile.places(number);
        let notable =
            (places.iter().take(most)).take_while(|it| it.amount.share_of(whole) >= 0.001);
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
        let places = self.profile.places(self.lives[0].0);
        places.iter().take(most).map(row).collect()
    }
}
