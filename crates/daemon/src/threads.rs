//! Work on other threads, and the locks that it shares.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use zbus::fdo;

use crate::errors::failed;

/// How long reading files or opening events may take.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// A panic in one call must not fail every later one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
