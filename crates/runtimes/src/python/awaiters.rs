//! The frames that await a running task of asyncio.

use rustc_hash::FxHashMap;

use super::talk::PyQuery;
use crate::tasks::TaskFrame;
use crate::{Catalog, Query};

/// Which tasks are awaited is asked again after so many nanoseconds.
const REFRESH: u64 = 40_000_000;

#[derive(Default)]
pub struct Awaiters {
    /// By the address of a task's outermost frame: the time up to which an answer holds, and that.
    known: FxHashMap<u64, (u64, Box<[u64]>)>,
    fresh_until: u64,
}

impl Awaiters {
    /// Asks for what a sample with frames at these addresses needs.
    pub fn ask(&self, time: u64, mut frames: impl Iterator<Item = u64>) -> Result<(), Query> {
        if time > self.fresh_until {
            return Err(Query::inspect_at_leisure(&PyQuery::Awaited));
        }
        let is_stale = |frame: &u64| self.known.get(frame).is_some_and(|it| time > it.0);
        match (!self.known.is_empty()).then(|| frames.find(is_stale)) {
            Some(Some(frame)) => Err(Query::inspect(&PyQuery::Awaiters(frame, time))),
            _ => Ok(()),
        }
    }

    /// Innermost first.
    pub fn of(&self, frame: u64) -> &[u64] {
        self.known.get(&frame).map_or(&[], |it| &it.1)
    }

    pub fn learn_awaited(&mut self, answer: Option<&[u8]>, time: u64) {
        let all: Option<Vec<u64>> = answer.and_then(|it| postcard::from_bytes(it).ok());
        let pause = all.as_ref().map_or(u64::MAX, |_| REFRESH);
        self.known = all
            .into_iter()
            .flatten()
            .map(|it| (it, Default::default()))
            .collect();
        self.fresh_until = time.saturating_add(pause);
    }

    pub fn learn(&mut self, frame: u64, answer: Option<&[u8]>, time: u64, catalog: &mut Catalog) {
        let all: Option<Vec<TaskFrame>> = answer.and_then(|it| postcard::from_bytes(it).ok());
        let addresses = all.iter().flatten().map(|it| it.address(catalog));
        self.known.insert(frame, (time, addresses.collect()));
    }
}
