//! The requests that a store has yet to take, oldest first. None is sent again once the store may have it.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::post::{Attempt, Delivery};
use crate::stamps::{random_id, since_1970};
use crate::store::Store;

/// What waits for one store, in memory and on disk alike. Pyroscope refuses what is older.
const MAX_BYTES: usize = 16 << 20;
const MAX_AGE: Duration = Duration::from_secs(3600);
/// The pause after a failure doubles between these, unless the server asks for a longer one.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A request's file is named after the time that it came, and ends in one of these.
const PART: &str = "part";
const READY: &str = "ready";
const SENDING: &str = "sending";

/// How an outbox has fared.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutboxStatus {
    /// The requests that are over.
    pub fates: [u64; 6],
    /// The tries that failed and left their request waiting.
    pub retries: u64,
    /// The requests that wait.
    pub waiting: usize,
    /// Their size.
    pub waiting_bytes: usize,
}

struct Queued {
    /// When it came, since 1970.
    came: Duration,
    body: Vec<u8>,
    is_on_disk: bool,
}

#[derive(Default)]
struct Backlog {
    queue: VecDeque<Queued>,
    counts: OutboxStatus,
    is_closing: bool,
}

/// One store's queue.
pub struct Outbox {
    /// The store.
    pub store: Store,
    /// Where requests outlast the process.
    folder: Option<PathBuf>,
    log: fn(&str),
    state: Mutex<Backlog>,
    changed: Condvar,
}

impl Outbox {
    /// Takes up what an earlier process has left in `folder`, which is this store's alone.
    pub fn new(store: Store, folder: Option<PathBuf>, log: fn(&str)) -> Self {
        let this = Self {
            store,
            folder,
            log,
            state: Mutex::default(),
            changed: Condvar::new(),
        };
        let entries = this
            .folder
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        let mut paths = Vec::from_iter(entries.map(|it| it.path()));
        paths.sort();
        for path in paths {
            let name = path.file_name().and_then(|it| it.to_str()?.split_once('.'));
            let Some((Ok(came), ending)) = name.map(|it| (it.0.parse(), it.1)) else {
                continue;
            };
            match (ending, fs::read(&path)) {
                (READY, Ok(body)) if !body.is_empty() => this.enqueue(Queued {
                    came: Duration::from_nanos(came),
                    body,
                    is_on_disk: true,
                }),
                _ => {
                    let _ = fs::remove_file(&path);
                    let why = "the last run ended in the middle of it";
                    this.tell(&mut this.lock(), Delivery::Unconfirmed, why);
                }
            }
        }
        this
    }

    fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How it has fared so far.
    pub fn counts(&self) -> OutboxStatus {
        let state = self.lock();
        OutboxStatus {
            waiting: state.queue.len(),
            ..state.counts
        }
    }

    fn path(&self, request: &Queued, ending: &str) -> Option<PathBuf> {
        let name = format!("{:020}.{ending}", request.came.as_nanos());
        Some(self.folder.as_ref()?.join(name))
    }

    /// Renames its file. If that fails the file goes, so that a later run cannot send it again.
    fn mark(&self, request: &mut Queued, from: &str, to: Option<&str>) {
        if let Some(old) = self.path(request, from).filter(|_| request.is_on_disk) {
            let new = to.and_then(|to| self.path(request, to));
            request.is_on_disk = new.is_some_and(|new| fs::rename(&old, new).is_ok());
            if !request.is_on_disk {
                let _ = fs::remove_file(old);
            }
        }
    }

    fn say(&self, line: &str) {
        (self.log)(&format!("{}: {line}", self.store.protocol.name()));
    }

    fn tell(&self, state: &mut Backlog, fate: Delivery, why: &str) {
        state.counts.fates[fate as usize] += 1;
        if fate != Delivery::Sent {
            let (count, fate) = (state.counts.fates[fate as usize], fate.name());
            self.say(&format!(
                "an interval is dropped ({fate}, {count} so far): {why}"
            ));
        }
    }

    fn take(state: &mut Backlog) -> Option<Queued> {
        let request = state.queue.pop_front()?;
        state.counts.waiting_bytes -= request.body.len();
        Some(request)
    }

    fn enqueue(&self, request: Queued) {
        let mut state = self.lock();
        state.counts.waiting_bytes += request.body.len();
        let place = state.queue.partition_point(|it| it.came < request.came);
        state.queue.insert(place, request);
        while let Some(oldest) = state.queue.front() {
            let (fate, why) = if state.counts.waiting_bytes > MAX_BYTES {
                (Delivery::Overflow, "16 MiB are waiting for the store")
            } else if since_1970(SystemTime::now()).saturating_sub(oldest.came) > MAX_AGE {
                (Delivery::Expired, "it has waited for an hour")
            } else {
                break;
            };
            (Self::take(&mut state).iter_mut()).for_each(|it| self.mark(it, READY, None));
            self.tell(&mut state, fate, why);
        }
        self.changed.notify_all();
    }

    /// Adds a request's body. It never waits for the store.
    pub fn push(&self, body: Vec<u8>) -> std::io::Result<()> {
        let mut request = Queued {
            came: since_1970(SystemTime::now()),
            body: self.store.pack(body)?,
            is_on_disk: self.folder.is_some(),
        };
        let path = self.path(&request, PART);
        let is_written = path.is_some_and(|it| fs::write(it, &request.body).is_ok());
        self.mark(&mut request, PART, is_written.then_some(READY));
        self.enqueue(request);
        Ok(())
    }

    /// Sends requests as they come. Once it is [closed](Self::close), it ends at the first failure.
    pub fn deliver(&self) {
        let (mut pause, mut resume) = (Duration::ZERO, Instant::now());
        loop {
            let is_idle = |it: &mut Backlog| it.queue.is_empty() && !it.is_closing;
            let state = self.changed.wait_while(self.lock(), is_idle);
            let state = state.unwrap_or_else(PoisonError::into_inner);
            let rest = resume.saturating_duration_since(Instant::now());
            let waited = (self.changed).wait_timeout_while(state, rest, |it| !it.is_closing);
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if state.is_closing && (state.queue.is_empty() || Instant::now() < resume) {
                return;
            }
            let Some(mut request) = Self::take(&mut state) else {
                continue;
            };
            drop(state);
            self.mark(&mut request, READY, Some(SENDING));
            match self.store.post(&request.body) {
                Attempt::Over(fate, why) => {
                    self.mark(&mut request, SENDING, None);
                    self.tell(&mut self.lock(), fate, &why);
                    if fate == Delivery::Sent && !std::mem::take(&mut pause).is_zero() {
                        self.say("the store takes profiles again");
                    }
                }
                Attempt::Again(asked, why) => {
                    if pause.is_zero() {
                        self.say(&format!(
                            "cannot send to {}, so profiles wait for up to an hour: {why}",
                            self.store.url
                        ));
                    }
                    pause = (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                    // A fleet should not come back all at once.
                    let share = 0.5 + f64::from(random_id().map_or(0, |it| it[0])) / 512.0;
                    let asked = asked.unwrap_or_default().min(MAX_AGE);
                    resume = Instant::now() + pause.mul_f64(share).max(asked);
                    self.mark(&mut request, SENDING, Some(READY));
                    self.lock().counts.retries += 1;
                    self.enqueue(request);
                }
            }
        }
    }

    /// Says that no more will come.
    pub fn close(&self) {
        self.lock().is_closing = true;
        self.changed.notify_all();
    }

    /// Tells of the requests that end with this process, and takes all out of the queue.
    pub fn abandon(&self) {
        let mut state = self.lock();
        let (kept, lost): (Vec<_>, Vec<_>) =
            std::iter::from_fn(|| Self::take(&mut state)).partition(|it| it.is_on_disk);
        let why = "the watch has ended, and it is not in the folder of --dir";
        (lost.iter()).for_each(|_| self.tell(&mut state, Delivery::Expired, why));
        if let count @ 1.. = kept.len() {
            self.say(&format!("{count} intervals wait on disk for the next run"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Protocol;

    #[test]
    fn what_waits_is_bounded_on_disk_too_and_what_may_have_arrived_is_not_taken_up() {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            let mut store =
                Store::new(Protocol::Otlp, "http://127.0.0.1:9".parse().unwrap()).unwrap();
            store.compresses = false;
            Outbox::new(store, Some(folder.path().into()), |_| {})
        };
        let files = || Vec::from_iter(fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path()));
        let outbox = open();
        (0..20).for_each(|number| outbox.push(vec![number; 1 << 20]).unwrap());
        assert_eq!(
            (
                outbox.counts().fates[Delivery::Overflow as usize],
                outbox.lock().queue[0].body[0],
                files().len()
            ),
            (4, 4, 16)
        );

        fs::rename(&files()[0], files()[0].with_extension(SENDING)).unwrap();
        fs::write(
            folder.path().join("00000000000000000001.ready"),
            "from 1970",
        )
        .unwrap();
        let OutboxStatus { fates, waiting, .. } = open().counts();
        assert_eq!(
            (fates, waiting, files().len()),
            ([0, 0, 0, 1, 0, 1], 15, 15)
        );
    }
}
