//! The BPF program of the last recording, which spares the next the kernel's verifier.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use unspool_perf::bpf_outputs::Collector;

/// At most one program, with empty maps.
#[derive(Default)]
pub struct Spare(Mutex<Option<Arc<Collector>>>);

impl Spare {
    fn slot(&self) -> MutexGuard<'_, Option<Arc<Collector>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only for a caller who may record everything. A child that is between its fork and its exec
    /// can keep the last recording's events, and so the program, running for a moment.
    pub fn take(&self) -> Option<Arc<Collector>> {
        self.slot().take()
    }

    /// Keeps that of a recording whose unwinder has been reaped.
    pub fn put(&self, collector: Arc<Collector>) {
        if collector.clear().is_ok() {
            *self.slot() = Some(collector);
        }
    }
}
