//! The progress of debuginfod's downloads, on a terminal's standard error.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use unspool_symbolize::Download;

use crate::terminal::printable;

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

pub fn new() -> impl Fn(Download<'_>) + Send + Sync {
    let current = Mutex::new(ProgressBar::hidden());
    move |download| {
        let mut bar = current.lock().unwrap_or_else(PoisonError::into_inner);
        match download {
            Download::Asking(path) => {
                *bar = ProgressBar::no_length()
                    .with_style(style("debuginfod: {msg} {elapsed} {binary_bytes}"))
                    .with_message(printable(path.rsplit('/').next().unwrap_or(path)));
                bar.enable_steady_tick(Duration::from_millis(250));
            }
            Download::Received(bytes, length) => {
                if let (None, Some(length)) = (bar.length(), length) {
                    bar.set_length(length);
                    bar.set_style(style(
                        "debuginfod: {msg} {wide_bar} {binary_bytes} of {binary_total_bytes}",
                    ));
                }
                bar.set_position(bytes);
            }
            Download::Ended => bar.finish_and_clear(),
        }
    }
}
