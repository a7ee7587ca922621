//! The messages between a reader and its file broker.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use unspool_symbolize::{Order, Wish};

/// The reader's `argv[0]`. The number of its socket comes next, and then its job.
pub const NAME: &str = "unspool-reader";

/// From the reader. Each has one answer, but for a download.
#[derive(Serialize, Deserialize)]
pub enum FromReader {
    /// Answered by the real path with a descriptor, or by a [`Refusal`].
    Open(Wish),
    /// Answered by [`Offer`]s, of which the reader takes or leaves each file.
    Download(Order),
    /// Answered by the time that this text stands for on the user's clock.
    Clock(String),
    /// Answered by what the user's clock showed then.
    OnClock(std::time::SystemTime),
    Tell(News),
    /// Its job is over, with this error if it failed.
    Done(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    System(i32),
    Unfit(String),
    Other(String),
}

#[derive(Serialize, Deserialize)]
pub enum Offer {
    File,
    /// There are no more, and these are the warnings.
    End(Vec<String>),
}

/// What a job has to say to the file broker's side of it.
#[derive(Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum News {
    /// It is ready for the descriptors that its job takes.
    WantsFiles,
    /// More frames have come.
    Progress(Progress),
    /// The last frame has come. These of the command's processes have not been seen to end.
    Survivors(Vec<i32>),
    /// The capture has ended: in vain, or with its own verdict if it has one.
    Ended {
        failure: Option<String>,
        has_verdict: bool,
    },
    /// A line for the user.
    Line(String),
    /// The path of a jitdump that is no longer needed.
    Litter(Vec<u8>),
    /// The capture is whole on disk.
    Saved,
    /// It is ready to give its account.
    WantsOutcome,
    /// Something has become slower than is allowed.
    TooSlow,
    /// Nothing has, but for this reason that proves nothing.
    NoVerdict(String),
    /// It wants a file for an interval of so many bytes.
    WantsDraft(u64),
    /// It has written that file, or has failed to.
    Drafted { is_whole: bool },
    /// It wants the list of the kubelet's containers.
    WantsContainers,
}

/// How far a recording has come.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[allow(
    missing_docs,
    reason = "they are the fields of `progress` in docs/ide.md"
)]
pub struct Progress {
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
