//! `record --json`: one JSON object a line, for programs.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use unspool_capture::State;
use unspool_client::{Recording, Route, Statistics};
use unspool_reader::SoFar;

use crate::json::{merged, of_capture};

/// How the recording ended, as only the file broker knows. The descriptor for JSON comes with it.
#[derive(Default, Serialize, Deserialize)]
pub struct Conclusion {
    /// The output's name, and its size if it was saved as a file.
    pub saved: Option<(Vec<u8>, u64)>,
    /// The command's raw status.
    pub command: Option<i32>,
    pub failure: Option<String>,
    pub exit_code: u8,
    /// Whether there is to be a summary.
    pub speaks: bool,
}

/// Where the lines go. By default, nowhere.
#[derive(Default)]
pub struct Json {
    out: Option<(RawFd, File)>,
}

impl Json {
    /// Takes the descriptor, so that the command does not inherit it.
    pub fn open(&mut self, number: Option<RawFd>) -> anyhow::Result<()> {
        let Some(number) = number else { return Ok(()) };
        let fd = unspool_sys::fd::take_inherited(number).with_context(|| {
            format!("--json needs descriptor {number} to be open, as with {number}>events.jsonl")
        })?;
        let mode = OFlag::from_bits_truncate(fcntl(&fd, FcntlArg::F_GETFL)?) & OFlag::O_ACCMODE;
        ensure!(
            mode != OFlag::O_RDONLY,
            "--json: descriptor {number} is not open for writing"
        );
        self.out = Some((number, fd.into()));
        Ok(())
    }

    /// For the reader, which is handed the descriptor.
    pub fn to(fd: Option<OwnedFd>) -> Self {
        let out = fd.map(|fd| (fd.as_raw_fd(), fd.into()));
        Self { out }
    }

    pub fn share(&self) -> Vec<OwnedFd> {
        let copies = self.out.iter().flat_map(|it| it.1.try_clone());
        copies.map(Into::into).collect()
    }

    /// If so, nothing else may be written there.
    pub fn is_on_stderr(&self) -> bool {
        matches!(self.out, Some((nix::libc::STDERR_FILENO, _)))
    }

    fn write(&mut self, event: &str, fields: Value) {
        let Some((_, out)) = &mut self.out else {
            return;
        };
        let fields = merged(json!({"event": event}), fields);
        // One write keeps the line whole among the command's output. A reader that has gone is
        // no reason to lose the recording.
        let mut line = Vec::new();
        let _ = crate::json::write_line(&mut line, &fields).and_then(|()| out.write_all(&line));
    }

    pub fn started(&mut self, recording: &mut Recording, output: &Path) {
        let fields = json!({
            "pid": recording.child().map(|child| child.id()),
            "via": if recording.route() == Route::Daemon { "daemon" } else { "local" },
            "kernel_frames": recording.has_kernel_frames(),
            "output": output.to_string_lossy(),
        });
        self.write("started", fields);
    }

    /// Skipped while the reader is behind, since waiting for it would lose samples.
    pub fn progress(&mut self, so_far: SoFar) {
        let Some((_, out)) = &self.out else { return };
        let mut room = [PollFd::new(out.as_fd(), PollFlags::POLLOUT)];
        if poll(&mut room, PollTimeout::ZERO) == Ok(1) {
            self.write("progress", counts(so_far));
        }
    }

    pub fn finished(&mut self, statistics: &Statistics, outcome: &Conclusion) {
        let command = outcome.command.map(ExitStatus::from_raw);
        let ending = json!({
            "command": command.map(|status| json!({"code": status.code(), "signal": status.signal()})),
            "error": outcome.failure,
            "exit_code": outcome.exit_code,
        });
        let counts = counts(crate::receiver::progress_of(statistics));
        self.write(
            "finished",
            merged(merged(counts, details(statistics)), ending),
        );
    }
}

fn counts(counts: SoFar) -> Value {
    json!({
        "seconds": counts.elapsed.as_millis() as f64 / 1000.0,
        "samples": counts.samples,
        "whole_share": counts.whole_share,
        "lost": counts.lost,
    })
}

fn details(statistics: &Statistics) -> Value {
    let account = statistics.account();
    let totals = statistics.totals().map(|totals| {
        let faults = totals.faults.iter().map(|fault| {
            let path = String::from_utf8_lossy(&fault.path);
            json!({"stack_end": fault.end.name(), "samples": fault.samples, "path": path})
        });
        json!({
            "written": totals.written,
            "lost_in_kernel": totals.lost_in_kernel,
            "skipped_by_kernel": totals.skipped_by_kernel,
            "dropped_slow_reader": totals.dropped_slow_reader,
            "dropped_malformed": totals.dropped_malformed,
            "throttled": totals.throttled,
            "paused": totals.paused,
            "lost_records": totals.lost_records,
            "loss_is_estimate": totals.loss_is_estimate,
            "uncounted_loss": totals.uncounted_loss,
            "lost_weight": totals.lost_weight,
            "missed_cpu_time": totals.missed_cpu_time,
            "lost_in_program": totals.lost_in_program,
            "event_count": totals.event_count,
            "faults": Value::from_iter(faults),
        })
    });
    let states = State::ALL.map(|it| (it.name().into(), account.weight_in(it).into()));
    let warnings = statistics.warnings();
    let own = json!({
        "is_estimate": account.is_estimate(),
        "stacks": account.description.as_ref().and_then(|it| Some(it.stacks?.name())),
        "totals": totals,
        "count": account.count(),
        "weight": account.weight(),
        "source": account.event().map(|it| &it.name),
        "states": account.is_wall().then(|| Map::from_iter(states)),
        "warnings": Vec::from_iter(warnings.iter().map(ToString::to_string)),
    });
    merged(own, of_capture(account, &account.ends, &warnings))
}
