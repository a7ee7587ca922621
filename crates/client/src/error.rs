use std::fmt;
use std::path::Path;

/// Why a recording did not start, or ended early. Its message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The sort of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is out of range, or the process or cgroup does not exist.
    InvalidRequest,
    /// The kernel or polkit refused.
    Denied,
    /// Something that is needed is missing: the daemon, the unwinder, memory or descriptors.
    Unavailable,
    /// There is no such command.
    CommandNotFound,
    /// The command exists but could not be run.
    CommandNotRunnable,
    /// [`Handle::stop`](crate::Handle::stop) was called before the recording had started.
    Cancelled,
    /// The output file could not be written.
    Output,
    /// The unwinder or the daemon failed during the recording.
    CutShort,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidRequest, message)
    }

    pub(crate) fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    #[doc(hidden)]
    pub fn writing<E: fmt::Display>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::new(ErrorKind::Output, format!("cannot write {path:?}: {cause}"))
    }

    pub(crate) fn cut_short(cause: impl fmt::Display) -> Self {
        let message = format!("the recording was cut short: {cause}");
        Self::new(ErrorKind::CutShort, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "stopped before the recording began")
    }

    /// For `map_err`, where the system lacked what `step` needs.
    pub(crate) fn cannot<E: fmt::Display>(step: &str) -> impl Fn(E) -> Self {
        move |cause| Self::new(ErrorKind::Unavailable, format!("cannot {step}: {cause}"))
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
