//! Ids and times, as stores take them.

use std::io;
use std::time::{Duration, SystemTime};

/// What tells one profile from all others.
pub fn random_id() -> io::Result<[u8; 16]> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(id)
}

pub fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}
