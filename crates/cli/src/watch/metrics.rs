//! The watch's own health, in Prometheus's text format.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use unspool_watch::{Counts, Fate, Outbox};

use super::sender::Upload;
use crate::view::requested_path;

const MAX_CONNECTIONS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(10);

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
        let [counters @ .., kept_bytes, last] = &mut *self
            .of_recording
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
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

    fn text(&self) -> String {
        let mut text = String::new();
        for ((name, help), value) in OF_RECORDING.into_iter().zip(
            *self
                .of_recording
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        ) {
            heading(&mut text, name, help);
            let _ = writeln!(text, "unspool_{name} {value}");
        }
        let stores = Vec::from_iter(
            self.outboxes
                .iter()
                .map(|it| (it.store.protocol.name(), it.counts())),
        );
        heading(
            &mut text,
            "requests_total",
            "Intervals by what became of them. All but `sent` are losses.",
        );
        for (store, counts) in &stores {
            for (fate, count) in Fate::ALL.into_iter().zip(counts.fates) {
                let _ = writeln!(
                    text,
                    r#"unspool_requests_total{{store="{store}",fate="{}"}} {count}"#,
                    fate.name()
                );
            }
        }
        let mut of_stores = |name, help, value: fn(&Counts) -> u64| {
            heading(&mut text, name, help);
            for (store, counts) in &stores {
                let _ = writeln!(
                    text,
                    r#"unspool_{name}{{store="{store}"}} {}"#,
                    value(counts)
                );
            }
        };
        of_stores(
            "retries_total",
            "Tries that failed and will be repeated.",
            |it| it.retries,
        );
        of_stores(
            "waiting_requests",
            "Intervals that wait for the store.",
            |it| it.waiting as u64,
        );
        of_stores("waiting_bytes", "Their size.", |it| it.waiting_bytes as u64);
        text
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let (status, body) = match requested_path(&mut stream)
            .unwrap_or_default()
            .split('?')
            .next()
        {
            Some("/metrics") => ("200 OK", self.text()),
            _ => ("404 Not Found", "See /metrics.\n".into()),
        };
        stream.set_write_timeout(Some(PATIENCE))?;
        let headers = "Connection: close\r\nContent-Type: text/plain; version=0.0.4";
        stream.write_all(
            format!(
                "HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .as_bytes(),
        )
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
