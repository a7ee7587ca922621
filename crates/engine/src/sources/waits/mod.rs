//! The time that threads spend off the CPU. The clock has the rest.

mod awaited;
mod polled;
mod threads;
mod traced;
mod wait;

use unspool_capture::Waits;

use super::source::{Inputs, MaybeSource};
use crate::engine::Engine;

pub(super) fn open(inputs: &mut Inputs<'_>, engine: &mut Engine) -> MaybeSource {
    let Some(how) = inputs.description.waits else {
        return Ok(None);
    };
    engine.cx.pipeline.unwinder.interleaver.has_waits = true;
    match how {
        Waits::Traced => traced::open(inputs),
        _ => polled::open(inputs),
    }
}
