//! The state that all interfaces share.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use unspool_broker::Program;
use zbus::fdo;

use crate::access::Callers;
use crate::activity::Activity;
use crate::events::KnownEvents;
use crate::limits::{Ledger, READ_TIMEOUT};
use crate::settings::Setting;

/// It outlives any one connection to the bus.
pub struct Daemon {
    pub activity: Activity,
    pub callers: Callers,
    pub ledger: Ledger,
    pub known_events: KnownEvents,
    pub governor: Setting,
    pub paranoid: Setting,
    pub unwinder: Program,
}

impl Daemon {
    pub fn new() -> io::Result<Arc<Self>> {
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        Ok(Arc::new(Self {
            activity: Activity::default(),
            callers: Callers::default(),
            ledger: Ledger::new(descriptors.try_into().unwrap_or(usize::MAX)),
            known_events: KnownEvents::default(),
            governor: Setting::default(),
            paranoid: Setting::default(),
            unwinder: Program::beside_this()?,
        }))
    }
}

/// A panic in one call must not fail every later one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error for a cause that is not the caller's doing.
pub fn failed(cause: impl ToString) -> fdo::Error {
    fdo::Error::Failed(cause.to_string())
}

/// The error for a bad request.
pub fn invalid(cause: impl ToString) -> fdo::Error {
    fdo::Error::InvalidArgs(cause.to_string())
}

/// Runs work that can block on another thread, and gives up on it after [`READ_TIMEOUT`].
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> fdo::Result<T> + Send + 'static,
) -> fdo::Result<T> {
    match tokio::time::timeout(READ_TIMEOUT, tokio::task::spawn_blocking(work)).await {
        Ok(joined) => joined.map_err(failed)?,
        Err(_) => Err(fdo::Error::TimedOut(format!(
            "the kernel gave no answer in {READ_TIMEOUT:?}: a file system may be stalled"
        ))),
    }
}
