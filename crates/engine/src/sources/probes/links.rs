//! Placing probes, which stay for as long as their link is open.

use std::fs::File;

use unspool_broker::protocol::{FileRequest, MappingClaim};

use crate::engine::Engine;
use crate::host::{Opener, Resource, open_one};
use crate::time::SECOND;

/// The symbols of a browser take some seconds.
const MAX_WAIT: u64 = 20 * SECOND;

/// Waits for a job.
pub fn run<T: Send + 'static>(
    engine: &mut Engine,
    job: impl FnOnce(&dyn Opener) -> T + Send + 'static,
) -> Option<T> {
    let ticket = engine.cx.submit(Resource::Symbols, job)?;
    engine.cx.wait_for(&ticket, MAX_WAIT)
}

/// Each site is an offset, that of a semaphore or 0, and a cookie.
pub fn link(engine: &mut Engine, mapping: MappingClaim, sites: Vec<[u64; 3]>) -> Option<File> {
    run(engine, |opener| {
        open_one(opener, &FileRequest::Probes(mapping, sites)).ok()
    })?
}

/// That waits for a grace period, so it is a job, unless one with this number is under way.
pub fn close(engine: &mut Engine, number: u16, links: Vec<File>) {
    if !links.is_empty() {
        engine
            .cx
            .submit(Resource::Probes(number), move |_| drop(links));
    }
}
