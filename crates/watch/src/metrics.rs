//! The watch's own health, in Prometheus's text format.

use std::fmt::Write as _;
use std::net::TcpListener;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::outbox::Outbox;
use crate::post::Delivery;
use crate::stamps::since_1970;
use crate::upload::Upload;

const MAX_CONNECTIONS: usize = 4;
/// A name and its help on each line. A name that ends in `_total` is a counter's.
const OF_RECORDING: &str = "\
intervals_total Intervals that have ended.
samples_total Samples in those.
cut_off_samples_total Samples whose stack lacks its outer frames.
lost_samples_total Samples that were lost while recording.
sampled_cpu_seconds_total The CPU time that the samples stand for.
machine_cpu_seconds_total The CPU time by the kernel's account.
unkept_intervals_total Intervals that could not be written to the folder.
kept_bytes The size of the captures in the folder.
last_interval_timestamp_seconds When the last interval ended.";
const OF_STORES: &str = "\
retries_total Tries that failed and will be repeated.
waiting_requests Requests that wait for the store.
waiting_bytes Their size.
set_aside_requests Those that are kept for `unspool resend`.";
const OF_FATES: &str = "requests_total Requests by what became of them.";

#[derive(Default)]
pub struct Metrics {
    pub outboxes: Vec<Outbox>,
    of_recording: Mutex<[f64; 9]>,
}

/// Writes what comes before a metric's values, and gives its whole name.
fn heading(text: &mut String, line: &str) -> String {
    let name = format!("unspool_{}", line.split(' ').next().unwrap_or_default());
    let kind = ["gauge", "counter"][usize::from(name.ends_with("_total"))];
    let _ = writeln!(text, "# HELP unspool_{line}\n# TYPE {name} {kind}");
    name
}

impl Metrics {
    pub fn count(&self, it: &Upload) {
        let [counters @ .., kept_bytes, last] = &mut *self.sums();
        let [sampled, all] = [it.sampled_time, it.cpu_time].map(|it| it as f64 / 1e9);
        let [samples, cut_off, lost] = [it.samples, it.cut_off, it.lost].map(|it| it as f64);
        let more = [
            1.0,
            samples,
            cut_off,
            lost,
            sampled,
            all,
            f64::from(it.is_unkept),
        ];
        (counters.iter_mut().zip(more)).for_each(|(sum, more)| *sum += more);
        *kept_bytes = it.folder_size.map_or(*kept_bytes, |it| it as f64);
        *last = since_1970(SystemTime::now()).as_secs() as f64;
    }

    fn sums(&self) -> MutexGuard<'_, [f64; 9]> {
        (self.of_recording.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (line, value) in OF_RECORDING.lines().zip(*self.sums()) {
            let name = heading(&mut text, line);
            let _ = writeln!(text, "{name} {value}");
        }
        let status = |it: &Outbox| (it.store.protocol.name(), it.counts());
        let stores = Vec::from_iter(self.outboxes.iter().map(status));
        let name = heading(&mut text, OF_FATES);
        for (store, counts) in &stores {
            for (fate, count) in Delivery::ALL.map(Delivery::name).iter().zip(counts.fates) {
                let _ = writeln!(text, r#"{name}{{store="{store}",fate="{fate}"}} {count}"#);
            }
        }
        for (at, line) in OF_STORES.lines().enumerate() {
            let name = heading(&mut text, line);
            for (store, it) in &stores {
                let value = at.checked_sub(1).map_or(it.retries, |at| it.held[at]);
                let _ = writeln!(text, r#"{name}{{store="{store}"}} {value}"#);
            }
        }
        text
    }

    /// It never returns.
    pub fn serve(&self, listener: &TcpListener) {
        let answer = |path: &str| match path.split('?').next() {
            Some("/metrics") => ("200 OK".into(), self.text()),
            _ => ("404 Not Found".into(), "See /metrics.\n".into()),
        };
        let headers = "Content-Type: text/plain; version=0.0.4\r\n";
        crate::http::serve(listener, MAX_CONNECTIONS, headers, answer)
    }
}
