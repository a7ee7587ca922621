//! Delivering one store's requests, oldest first. None that the store may have is sent again unasked.

use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::answer::is_packed;
use crate::backlog::{Backlog, Shelf};
use crate::post::{Attempt, Delivery};
use crate::stamps::{random_id, since_1970};
use crate::store::Store;

/// The pause after a failure doubles between the first two, unless the server asks for one up to the third.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED: Duration = Duration::from_secs(3600);
/// Plain bytes a second. Pyroscope takes twice as many.
const PACE: f64 = (2 << 20) as f64;

/// How an outbox has fared.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutboxStatus {
    /// The requests that are over.
    pub fates: [u64; 6],
    /// The tries that failed and left their request waiting.
    pub retries: u64,
    /// The requests that wait, their bytes, and those that are set aside.
    pub held: [u64; 3],
}

struct State {
    backlog: Backlog,
    counts: OutboxStatus,
    /// What was last said to have become of a request.
    told: Delivery,
    is_closing: bool,
}

/// One store's queue.
pub struct Outbox {
    /// The store.
    pub store: Store,
    log: fn(&str),
    state: Mutex<State>,
    changed: Condvar,
}

/// gzip ends with it.
fn plain_size(body: &[u8]) -> u32 {
    body.last_chunk()
        .filter(|_| is_packed(body))
        .map_or(body.len() as u32, |it| u32::from_le_bytes(*it))
}

impl Outbox {
    /// Takes up what an earlier process has left in `folder`, which may hold `room` bytes.
    pub fn new(store: Store, folder: Option<PathBuf>, room: u64, log: fn(&str)) -> Self {
        let backlog = Backlog::open(folder, store.protocol, room);
        let begun = Vec::from_iter(backlog.on(Shelf::Sending));
        let state = Mutex::new(State {
            backlog,
            counts: OutboxStatus::default(),
            told: Delivery::Sent,
            is_closing: false,
        });
        let this = Self {
            store,
            log,
            state,
            changed: Condvar::new(),
        };
        begun.into_iter().for_each(|it| {
            this.settle(
                it,
                Delivery::Unconfirmed,
                "the last run ended in the middle of it",
            )
        });
        this
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How it has fared so far.
    pub fn counts(&self) -> OutboxStatus {
        let State {
            backlog, counts, ..
        } = &*self.lock();
        let count = |it| backlog.on(it).len() as u64;
        OutboxStatus {
            held: [
                count(Shelf::Waiting) + count(Shelf::Sending),
                backlog.bytes_on(Shelf::Waiting),
                count(Shelf::Refused) + count(Shelf::Unconfirmed),
            ],
            ..*counts
        }
    }

    fn say(&self, line: &str) {
        (self.log)(&format!("{}: {line}", self.store.protocol.name()));
    }

    fn tell_of_loss(&self, state: &mut State, fate: Delivery, why: &str) {
        state.counts.fates[fate as usize] += 1;
        self.say(&format!(
            "a request is dropped ({}, {} so far): {why}",
            fate.name(),
            state.counts.fates[fate as usize]
        ));
    }

    /// Does what its fate asks with the request that was being sent. A night of one refusal is told once.
    fn settle(&self, (came, has_file): (u64, bool), fate: Delivery, why: &str) {
        let mut state = self.lock();
        let shelf = if fate == Delivery::Refused {
            Shelf::Refused
        } else {
            Shelf::Unconfirmed
        };
        if fate != Delivery::Sent && !has_file {
            state.backlog.remove(Shelf::Sending, came);
            return self.tell_of_loss(
                &mut state,
                fate,
                &format!("{why}; with --dir it would be kept"),
            );
        }
        state.counts.fates[fate as usize] += 1;
        let is_news = std::mem::replace(&mut state.told, fate) != fate;
        if fate == Delivery::Sent {
            return state.backlog.remove(Shelf::Sending, came);
        }
        state.backlog.shift(came, Shelf::Sending, shelf);
        if is_news {
            let (store, shelf) = (self.store.protocol.name(), shelf.name());
            self.say(&format!("requests are set aside in outbox/{store}/{shelf}, for `unspool resend` ({}): {why}", fate.name()));
        }
    }

    /// Adds a request's body. It never waits for the store.
    pub fn push(&self, body: Vec<u8>) -> std::io::Result<()> {
        let (body, mut state) = (self.store.pack(body)?, self.lock());
        state
            .backlog
            .add(since_1970(SystemTime::now()).as_nanos() as u64, body);
        while state.backlog.shed() {
            self.tell_of_loss(
                &mut state,
                Delivery::Overflow,
                "the outbox is full: see --dir and --max-outbox",
            );
        }
        self.changed.notify_all();
        Ok(())
    }

    /// Has those that were set aside there wait again.
    pub(crate) fn take_back(&self, shelf: Shelf) {
        let mut state = self.lock();
        let all = Vec::from_iter(state.backlog.on(shelf));
        all.iter()
            .for_each(|it| state.backlog.shift(it.0, shelf, Shelf::Waiting));
        state.told = Delivery::Sent;
        self.say(&format!(
            "{} {} requests are sent again",
            all.len(),
            shelf.name()
        ));
        self.changed.notify_all();
    }

    /// The next request once this time has come, unless the outbox is closed and either there is none or the store has failed.
    fn next(&self, resume: Instant, has_failed: bool) -> Option<((u64, bool), Vec<u8>)> {
        loop {
            let state = self.changed.wait_while(self.lock(), |it| {
                it.backlog.on(Shelf::Waiting).len() == 0 && !it.is_closing
            });
            let (state, rest) = (
                state.unwrap_or_else(PoisonError::into_inner),
                resume.saturating_duration_since(Instant::now()),
            );
            let waited = self
                .changed
                .wait_timeout_while(state, rest, |it| !(it.is_closing && has_failed));
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let oldest = state.backlog.on(Shelf::Waiting).next();
            let Some(request @ (came, _)) = oldest.filter(|_| Instant::now() >= resume) else {
                (!state.is_closing).then_some(())?;
                continue;
            };
            state.backlog.shift(came, Shelf::Waiting, Shelf::Sending);
            match state.backlog.body(Shelf::Sending, came) {
                Some(body) => return Some((request, body)),
                None => state.backlog.remove(Shelf::Sending, came),
            }
            self.tell_of_loss(&mut state, Delivery::Expired, "its file cannot be read");
        }
    }

    /// Sends requests as they come. Once it is [closed](Self::close), it ends at the first failure.
    pub fn deliver(&self) {
        let (mut pause, mut resume) = (Duration::ZERO, Instant::now());
        while let Some((request, body)) = self.next(resume, !pause.is_zero()) {
            resume = Instant::now()
                + Duration::from_secs_f64(f64::from(plain_size(&body)) / PACE).min(FIRST_PAUSE);
            match self.store.post(&body) {
                Attempt::Over(fate, why) => {
                    self.settle(request, fate, &why);
                    if !std::mem::take(&mut pause).is_zero() && fate == Delivery::Sent {
                        self.say("the store takes profiles again");
                    }
                }
                Attempt::Again(asked, why) => {
                    if pause.is_zero() {
                        self.say(&format!(
                            "cannot send to {}, so profiles wait: {why}",
                            self.store.url
                        ));
                    }
                    pause = (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                    // A fleet should not come back all at once.
                    let share = 0.5 + f64::from(random_id().map_or(0, |it| it[0])) / 512.0;
                    resume = Instant::now()
                        + pause
                            .mul_f64(share)
                            .max(asked.unwrap_or_default().min(LONGEST_ASKED));
                    let mut state = self.lock();
                    state
                        .backlog
                        .shift(request.0, Shelf::Sending, Shelf::Waiting);
                    state.counts.retries += 1;
                }
            }
        }
    }

    /// Says that no more will come.
    pub fn close(&self) {
        self.lock().is_closing = true;
        self.changed.notify_all();
    }

    /// Tells of the requests that end with this process.
    pub fn abandon(&self) {
        let mut state = self.lock();
        let (kept, lost): (Vec<_>, Vec<_>) = state.backlog.on(Shelf::Waiting).partition(|it| it.1);
        for (came, _) in lost {
            state.backlog.remove(Shelf::Waiting, came);
            self.tell_of_loss(
                &mut state,
                Delivery::Expired,
                "the watch has ended, and it is not in the folder of --dir",
            );
        }
        if let count @ 1.. = kept.len() {
            self.say(&format!("{count} requests wait on disk for the next run"));
        }
    }
}
