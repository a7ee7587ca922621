//! The watch's own health, in Prometheus's text format.

use std::fmt::Write as _;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::http::{requested_path, respond};
use crate::outbox::Outbox;
use crate::post::Delivery;
use crate::upload::Upload;

const MAX_CONNECTIONS: usize = 4;
/// Each with its help. A name that ends in `_total` is a counter's.
const OF_RECORDING: [(&str, &str); 9] = [
    ("intervals_total", "Intervals that have ended."),
    ("samples_total", "Samples in those."),
    (
        "cut_off_samples_total",
        "Samples whose stack lacks its outer frames.",
    ),
    (
        "lost_samples_total",
        "Samples that were lost while recording.",
    ),
    (
        "sampled_cpu_seconds_total",
        "The CPU time that the samples stand for.",
    ),
    (
        "machine_cpu_seconds_total",
        "The CPU time by the kernel's account.",
    ),
    (
        "unkept_intervals_total",
        "Intervals that could not be written to the folder.",
    ),
    ("kept_bytes", "The size of the captures in the folder."),
    (
        "last_interval_timestamp_seconds",
        "When the last interval ended.",
    ),
];

const OF_STORES: [(&str, &str); 3] = [
    ("retries_total", "Tries that failed and will be repeated."),
    ("waiting_requests", "Intervals that wait for the store."),
    ("waiting_bytes", "Their size."),
];

pub struct Metrics {
    pub outboxes: Vec<Outbox>,
    of_recording: Mutex<[f64; OF_RECORDING.len()]>,
}

fn heading(text: &mut String, name: &str, help: &str) {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    let _ = writeln!(
        text,
        "# HELP unspool_{name} {help}\n# TYPE unspool_{name} {kind}"
    );
}

impl Metrics {
    pub fn new(outboxes: Vec<Outbox>) -> Self {
        Self {
            outboxes,
            of_recording: Mutex::default(),
        }
    }

    pub fn count(&self, it: &Upload) {
        let [counters @ .., kept_bytes, last] = &mut *self.sums();
        let [sampled, all] = [it.sampled_time, it.cpu_time].map(|it| it as f64 / 1e9);
        let more = [
            1.0,
            it.samples as f64,
            it.cut_off as f64,
            it.lost as f64,
            sampled,
            all,
            f64::from(it.is_unkept),
        ];
        counters
            .iter_mut()
            .zip(more)
            .for_each(|(sum, more)| *sum += more);
        *kept_bytes = it.folder_size.map_or(*kept_bytes, |it| it as f64);
        *last = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs() as f64;
    }

    fn sums(&self) -> MutexGuard<'_, [f64; OF_RECORDING.len()]> {
        (self.of_recording.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for ((name, help), value) in OF_RECORDING.into_iter().zip(*self.sums()) {
            heading(&mut text, name, help);
            let _ = writeln!(text, "unspool_{name} {value}");
        }
        let status = |it: &Outbox| (it.store.protocol.name(), it.counts());
        let stores = Vec::from_iter(self.outboxes.iter().map(status));
        let help = "Intervals by what became of them. All but `sent` are losses.";
        heading(&mut text, "requests_total", help);
        for (store, counts) in &stores {
            for (fate, count) in Delivery::ALL.into_iter().zip(counts.fates) {
                let labels = format!(r#"store="{store}",fate="{}""#, fate.name());
                let _ = writeln!(text, "unspool_requests_total{{{labels}}} {count}");
            }
        }
        for (at, (name, help)) in OF_STORES.into_iter().enumerate() {
            heading(&mut text, name, help);
            for (store, it) in &stores {
                let value = [it.retries, it.waiting as u64, it.waiting_bytes as u64][at];
                let _ = writeln!(text, r#"unspool_{name}{{store="{store}"}} {value}"#);
            }
        }
        text
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let path = requested_path(&mut stream).unwrap_or_default();
        let (status, body) = match path.split('?').next() {
            Some("/metrics") => ("200 OK", self.text()),
            _ => ("404 Not Found", "See /metrics.\n".into()),
        };
        let headers = "Content-Type: text/plain; version=0.0.4\r\n";
        respond(stream, status, headers, body.as_bytes())
    }

    /// Serves them on threads of their own.
    pub fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        (0..MAX_CONNECTIONS).try_for_each(|_| {
            let (this, listener) = (Arc::clone(&self), listener.try_clone()?);
            let work = move || {
                listener
                    .incoming()
                    .flatten()
                    .for_each(|stream| drop(this.answer(stream)))
            };
            std::thread::Builder::new().spawn(work).map(drop)
        })
    }
}
