//! The locks that threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic in one call must not fail every later one.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
