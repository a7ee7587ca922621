//! The parts of a report.

use std::rc::Rc;

use unspool_profile::{Outline, Woken};

use super::holders::{Blame, Deadlocks};
use super::memory::{Hoards, Wasted};
use super::path::Steps;
use super::ranking;
use super::spans::Span;
use super::wall::Overview;

/// What a report shows, ready to be written as text or as JSON.
pub enum Section<'a> {
    Functions(&'static str, ranking::Ranked<u32>),
    Lines(ranking::Ranked<ranking::FunctionLine>),
    Threads(ranking::Ranked<u32>),
    Libraries(ranking::Ranked<u32>),
    Tree(&'static str, Outline),
    /// So many of a wall-clock profile's threads.
    Lives(Rc<Overview<'a>>, usize),
    /// So many of the places of the first of them.
    Places(Rc<Overview<'a>>, usize),
    /// So many of the places where tasks waited.
    TaskPlaces(Overview<'a>, usize),
    /// So many of the threads that held the GIL, or waited for it.
    Gil(Rc<Overview<'a>>, usize),
    Wakers(Vec<Woken<'a>>),
    Holders(Blame<'a>),
    Deadlocks(Deadlocks<'a>),
    Spans(Vec<Span<'a>>),
    Growth(Hoards<'a>),
    Waste(Wasted<'a>),
    Counters,
    Steps(Steps<'a>),
}
