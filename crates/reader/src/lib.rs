//! The reader: a confined copy of this program, which parses all that a profiled program controls.
//!
//! The process that the user started is its file broker. That one has the user's rights, perhaps root's.
//! It opens files for the reader, and takes only a few kinds of message from it.

mod clock;
mod confined;
mod file_broker;
pub mod intervals;
pub mod mapped;
mod privacy;
mod protocol;
pub mod series;

pub use clock::{now, on_clock};
pub use confined::{FileBroker, is_closed_pipe};
pub use file_broker::{IGNORED, Reader, Turn};
pub use protocol::{News, Progress, brief};
