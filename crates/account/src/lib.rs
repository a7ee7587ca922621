//! What a capture holds and lacks, in sums and in words.
//!
//! An [`Account`] adds up the frames and sets them against what the capture says of itself. Every
//! summary, report and export takes its unit and its [`Warning`]s from there.

mod account;
mod command;
mod languages;
mod preload;
mod sampling;
mod spans;
mod warning;
mod words;

pub use account::Account;
pub use command::{fate_in_words, is_crash};
pub use spans::no_such_function;
pub use warning::{Concern, Warning};
pub use words::{brief, marked, noun};
