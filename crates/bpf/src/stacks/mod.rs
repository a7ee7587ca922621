//! The statements that make a [payload](crate::payload), for every program that sends one.
//!
//! They decide no frame. They only choose which of the thread's memory the unwinder gets.

mod bounds;
pub mod deposit;
pub mod frame;
mod gather;
mod go;
pub mod limits;
pub mod maps;
pub mod memory;
pub mod record;
pub mod specifics;
pub mod state;
mod switches;
pub mod thinning;
pub mod user;
mod walk;
