//! The stack walker: bytes in, addresses out.
//!
//! [`Image`] holds the unwind tables of one ELF file, and [`Walker`] follows them through a copy
//! of a stack. Both take hostile input. A walk allocates nothing, but for the decoder's
//! tables when code is first read, and does no I/O: what it cannot
//! get from its [`AddressSpace`] at once, it reports as pending.
//!
//! Internal to Unspool: its interface may change in any release.

mod arch;
mod cache;
pub mod edges;
mod landings;
mod long_entries;
mod paths;
mod rule;
mod space;
mod tables;
mod trail;
mod walk;

pub use arch::Arch;
pub use arch::effect::Base;
pub use cache::SpaceKey;
pub use landings::{Catcher, calls_after_throw};
pub use paths::{Explorer, FpValue};
pub use rule::Shape;
pub use space::{AddressSpace, CallerFrame, Departure, GeneratedFrame, Guessed, Place, Voucher};
pub use tables::{Image, Segment};
pub use walk::{Collected, GoThread, Piece, ThreadState, Walker};
