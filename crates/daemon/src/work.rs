//! Work that can block, on other threads.

use std::time::Duration;

use zbus::fdo;

use crate::errors::failed;
use crate::limits::{Quota, Quotas};

/// How long reading files or opening events may take.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

tokio::task_local! {
    static PAYER: (Quotas, u32);
}

/// Runs a call whose [`blocking`] work counts against a user.
pub async fn on_behalf_of<T>(quotas: &Quotas, uid: u32, call: impl Future<Output = T>) -> T {
    PAYER.scope((quotas.clone(), uid), call).await
}

/// Runs work on another thread, and gives up on it after [`READ_TIMEOUT`]. The thread cannot be
/// freed, so it counts against the user for as long as it is stuck.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> fdo::Result<T> + Send + 'static,
) -> fdo::Result<T> {
    let (quotas, uid) = PAYER.try_with(Clone::clone).map_err(failed)?;
    drop(quotas.claim(uid, Quota::StuckThreads, 1)?);
    let mut thread = tokio::task::spawn_blocking(work);
    if let Ok(joined) = tokio::time::timeout(READ_TIMEOUT, &mut thread).await {
        return joined.map_err(failed)?;
    }
    let stuck = quotas.charge(uid, Quota::StuckThreads);
    tokio::spawn(async move { drop((thread.await, stuck)) });
    Err(fdo::Error::TimedOut(format!(
        "the kernel gave no answer in {READ_TIMEOUT:?}: a file system may be stalled"
    )))
}
