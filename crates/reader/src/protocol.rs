//! The messages between a reader and its file broker.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use unspool_symbolize::{Order, Wish};

/// The reader's `argv[0]`. The number of its socket comes next, and then its job.
pub const NAME: &str = "unspool-reader";

/// From the reader. Each has one answer, but for a download.
#[derive(Serialize, Deserialize)]
pub enum FromReader {
    /// Answered by the real path with a descriptor, or by a [`OpenFailure`].
    Open(Wish),
    /// Answered by [`Offer`]s, of which the reader takes or leaves each file.
    Download(Order),
    /// Answered by what the user's clock showed then.
    OnClock(std::time::SystemTime),
    /// Answered by a size, with an empty file that may take that much.
    Scratch,
    Tell(News),
    /// Its job is over, with this error if it failed.
    Done(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum OpenFailure {
    System(i32),
    Unfit(String),
    Other(String),
}

impl From<io::Error> for OpenFailure {
    fn from(cause: io::Error) -> Self {
        match (cause.raw_os_error(), cause.kind()) {
            (Some(code), _) => Self::System(code),
            (_, io::ErrorKind::InvalidData) => Self::Unfit(brief(cause)),
            _ => Self::Other(brief(cause)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Offer {
    File,
    /// There are no more, and these are the warnings.
    End(Vec<String>),
}

/// What a job has to say to the file broker's side of it.
#[derive(Serialize, Deserialize)]
pub enum News {
    /// It is ready for the descriptors that its job takes.
    WantsFiles,
    /// More frames have come.
    Progress(SoFar),
    /// The last frame has come. These of the command's processes have not been seen to end.
    Survivors(Vec<i32>),
    /// The capture has ended. Unless it breaks off without a word, this says how.
    Ended(Option<Result<(), String>>),
    /// A line for the user.
    Line(String),
    /// The capture is whole on disk.
    Saved,
    /// Something has become slower than is allowed.
    TooSlow,
    /// Nothing has, but for this reason that proves nothing.
    NoVerdict(String),
    /// Something may have.
    CannotTell,
    /// So many of a comparison's questions are open. It asks whether another pair of captures will come.
    Open(usize),
    /// It wants a file for an interval of so many bytes: the last one again, or else a new one.
    WantsDraft(u64, bool),
    /// It has written that file, or has failed to.
    Drafted(bool),
    /// It wants the list of the kubelet's containers.
    WantsContainers,
    /// It wants another recording in place of the present one.
    WantsRecording {
        /// It is to have waits.
        wall: bool,
        /// The job is to stop first, and it is to start when the job goes on.
        suspends: bool,
    },
    /// It asks whether its capture has changed, which it then takes again.
    Expects,
}

/// How far a recording has come.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "see `progress` in docs/ide.md")]
pub struct SoFar {
    pub elapsed: Duration,
    pub samples: u64,
    pub whole_share: Option<f64>,
    pub lost: u64,
}

/// Text that fits into a message.
pub fn brief(text: impl std::fmt::Display) -> String {
    let mut text = format!("{text:#}");
    text.truncate(text.floor_char_boundary(unspool_broker::protocol::MAX_MESSAGE_SIZE * 3 / 4));
    text
}
