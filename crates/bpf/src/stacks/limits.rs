//! How much of a stack is taken.

use crate::hints::STRETCH;
use crate::payload::MAX_PIECES;

/// The most bytes that are copied of one stack at one sample.
pub const MAX_COPY: u64 = 16 << 20;
/// As many frames as a capture holds for one sample.
pub const MAX_FRAMES: u64 = 8000;
/// The most frames that are passed at one sample, those of false starts included.
pub const MAX_HOPS: u64 = 2 * MAX_FRAMES;
/// Copying this much costs no more than walking it.
pub const SMALL_STACK: u64 = 32 << 10;
/// A walk stops this near the top, where start-up code often has no plain rule.
pub const NEAR_TOP: u64 = 2 << 10;
/// What a function may keep below the stack pointer.
pub const RED_ZONE: u64 = 128;

const _: () = assert!(2 * MAX_HOPS + 3 * (MAX_COPY / STRETCH + 1024) < MAX_PIECES as u64);
