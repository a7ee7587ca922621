//! A machine that is always profiled: its folder of intervals, and what it sends to stores.
//!
//! The process that the user started [keeps](serve()) the recording and the [`Folder`]. The unwinder's stream
//! goes to a reader, which [cuts](digest()) it into intervals and encodes those, and from there to
//! the [`Sender`], which alone has the network.
//!
//! Internal to Unspool: its interface may change in any release.

mod answer;
mod archive;
mod backlog;
mod cgroup;
mod digest;
mod folder;
mod grpc;
pub mod http;
pub mod incidents;
mod labels;
mod metrics;
mod otlp;
mod outbox;
mod parts;
mod post;
mod protocol;
mod pyroscope;
mod rebase;
mod resend;
mod sender;
mod serve;
mod stamps;
mod store;
mod triggers;
mod upload;

pub use archive::Archive;
pub use digest::{Sent, digest};
pub use folder::Folder;
pub use labels::{Labeller, Labels, pairs};
pub use parts::{Measured, Part};
pub use protocol::Protocol;
pub use resend::{SetAside, resend};
pub use sender::{SENDER_NAME, Sender, send};
pub use serve::serve;
pub use stamps::random_id;
pub use store::parse_url;
pub use triggers::Trigger;
pub use ureq::http::Uri;
