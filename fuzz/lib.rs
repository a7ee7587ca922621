//! The properties that the tests check, without the rest of the test rig.

#[path = "../tests/src/parsers.rs"]
pub mod parsers;
#[path = "../tests/src/ring.rs"]
mod ring;
#[path = "../tests/src/space.rs"]
pub mod space;
