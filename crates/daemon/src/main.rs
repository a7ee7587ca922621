//! `unspoold` opens perf events and starts unwinders for users whom polkit allows.
//!
//! It runs as root and anyone can call it. So every call passes [`access::CallGate`] first, and no
//! sample or capture passes through this process. It has one thread, and more only for work that
//! can block.

mod access;
mod activity;
mod api;
mod callers;
mod daemon;
mod energy;
mod errors;
mod events;
mod journal;
mod lifecycle;
mod limits;
mod ownership;
mod proc_files;
mod processes;
mod recording;
mod settings;
mod spare;
mod threads;
mod work;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tracing::Level;

/// Unspool's system service. The bus starts it on demand.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Exit after this long without work; 0 for never
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    idle_timeout: Duration,
    /// Only put back the settings that a killed daemon left changed, as each start does
    #[arg(long)]
    restore_settings: bool,
    /// Log every call
    #[arg(short, long)]
    verbose: bool,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.parse().map_err(|_| "expected a number of seconds")?;
    Duration::try_from_secs_f64(number).map_err(|error| error.to_string())
}

fn start_logging(verbose: bool) {
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_max_level(if verbose { Level::DEBUG } else { Level::INFO })
        .with_target(false);
    match std::env::var_os("JOURNAL_STREAM") {
        Some(_) => log.without_time().init(),
        None => log.init(),
    }
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn std::error::Error>> {
    journal::undo_abandoned();
    if arguments.restore_settings {
        return Ok(());
    }
    unspool_sys::runtime::keep_heap_small();
    let daemon = daemon::Daemon::new()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(lifecycle::run(daemon, arguments.idle_timeout));
    // A thread that is stuck on a stalled file system must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    start_logging(arguments.verbose);
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
