//! The errors that callers get most.

use zbus::fdo;

/// The error for a cause that is not the caller's doing.
pub fn failed(cause: impl ToString) -> fdo::Error {
    fdo::Error::Failed(cause.to_string())
}

/// The error for a bad request.
pub fn invalid(cause: impl ToString) -> fdo::Error {
    fdo::Error::InvalidArgs(cause.to_string())
}
