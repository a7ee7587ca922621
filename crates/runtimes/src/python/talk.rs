//! What the unwinder asks CPython's inspector, and what that says.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum PyQuery {
    /// It is the same as [`crate::tasks::QUESTION`].
    Tasks,
    /// Answered with the addresses of the outermost frames of the tasks that others await.
    Awaited,
    /// One of those, and the time of a sample. Answered with the frames that await it.
    Awaiters(u64, u64),
    /// Answered with a row of [polls](crate::polling).
    Polls,
}
