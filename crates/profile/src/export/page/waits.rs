//! Who ended a page's waits, and what their holders were doing.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_capture::State;
use unspool_symbolize::{Numbered, Numbering};

use crate::sample::{Gil, StackSample};
use crate::{Holders, Holding, Profile, base_name, printable};

/// The places that get their holders, and the holders of each.
const MAX_PLACES: usize = 40;
const MAX_HOLDINGS: usize = 8;

/// Numbers the waits that have one waker and are at one place.
pub struct WaitKinds<'a> {
    profile: &'a Profile,
    /// By a wait's stack, and whether it is for the GIL.
    place_of: FxHashMap<(u32, bool), usize>,
    holdings: Vec<Value>,
    /// A waker's thread, and a place.
    kinds: Numbered<(Option<i32>, Option<usize>)>,
    wakers: FxHashMap<i32, String>,
}

fn holding(profile: &Profile, it: &Holding) -> Value {
    let thread = it.threads.first().map(|it| &profile.threads[it.0 as usize]);
    let name = |&function: &u32| printable(&profile.function(function).name);
    let file = |file| printable(base_name(profile.names().text(file)));
    json!({
        "weight": it.weight,
        "state": it.state.name(),
        "functions": Vec::from_iter(it.at.functions.iter().map(name)),
        "line": it.at.line.map(|it| format!("{}:{}", file(it.file), it.line)),
        "tid": thread.map(|it| it.tid),
        "thread": thread.map(|it| printable(&it.name)),
        "others": it.threads.len().saturating_sub(1),
    })
}

impl<'a> WaitKinds<'a> {
    /// None unless the profile has waits. `everything` has all threads, states and moments.
    pub fn of(profile: &'a Profile, everything: &Profile) -> Option<Self> {
        profile.summary.account.is_wall().then_some(())?;
        let (mut place_of, mut holdings) = (FxHashMap::default(), Vec::new());
        if let Some(holders) = Holders::of(everything) {
            let places = profile.places(None);
            let blocked = places.iter().filter(|it| it.state == State::Blocked);
            for (number, place) in blocked.take(MAX_PLACES).enumerate() {
                let stacks = place.samples.iter().map(|it| (it.stack, place.is_for_gil));
                place_of.extend(stacks.map(|it| (it, number)));
                let all = holders.explain(profile, place);
                let largest = all.iter().take(MAX_HOLDINGS);
                let largest = Value::from_iter(largest.map(|it| holding(everything, it)));
                holdings.push(json!({"weight": place.amount.weight, "holdings": largest}));
            }
        }
        Some(Self {
            profile,
            place_of,
            holdings,
            kinds: Numbered::from_iter([(None, None)]),
            wakers: FxHashMap::default(),
        })
    }

    pub fn number(&mut self, sample: &StackSample) -> u32 {
        if sample.state != State::Blocked {
            return 0;
        }
        let waker = self.profile.waker(sample).map(|it| {
            let name = || printable(&*it.name());
            self.wakers.entry(it.tid).or_insert_with(name);
            it.tid
        });
        let key = (sample.stack, sample.gil == Gil::Awaited);
        self.kinds.number((waker, self.place_of.get(&key).copied()))
    }

    pub fn facts(self) -> Value {
        json!({"kinds": Vec::from_iter(self.kinds), "wakers": self.wakers, "places": self.holdings})
    }
}
