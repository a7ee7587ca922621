//! The reader: a confined copy of this program, which parses all that a profiled program controls.
//!
//! The process that the user started is its file broker. That one has the user's rights, perhaps root's.
//! It opens files for the reader, and takes only a few kinds of message from it.

mod clock;
mod confined;
mod copies;
mod file_broker;
mod foreign;
pub mod intervals;
mod mapped;
mod privacy;
mod protocol;
mod scratch;
pub mod series;
mod set_aside;
mod splitter;

pub use clock::{Bound, Period, now, on_clock};
pub use confined::{FileBroker, is_closed_pipe};
pub use copies::{own_copy, started_as};
pub use file_broker::Reader;
pub use protocol::{News, SoFar, brief};
pub use splitter::Splitter;
