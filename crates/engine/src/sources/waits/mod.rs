//! The time that threads spend off the CPU. The clock has the rest.

mod awaited;
mod cuts;
mod look;
mod polled;
mod snapshot;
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
    let settings = &inputs.description.settings;
    // The waits of tasks are not cut into intervals.
    engine.cx.pipeline.unwinder.interleaver.has_waits = settings.interval.is_none();
    match how {
        _ if settings.snapshot == Some(true) => Ok(Some(Box::<snapshot::Snapshot>::default())),
        Waits::Traced => traced::open(inputs),
        _ => polled::open(inputs),
    }
}
