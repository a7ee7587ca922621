//! Errors that end the program.

/// Why the engine cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub(crate) trait Step<T> {
    /// Says which step an error came from.
    fn during(self, step: &str) -> Result<T, Error>;
}

impl<T, E: std::fmt::Display> Step<T> for Result<T, E> {
    fn during(self, step: &str) -> Result<T, Error> {
        self.map_err(|cause| Error(format!("{step}: {cause}")))
    }
}
