//! The same program as the taker of a census: it alone can read the memory of one process, and it tells the unwinder
//! again and again how much of glibc's heap is in use, by size.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use unspool_broker::CENSUS;
use unspool_broker::maps::MapsLine;
use unspool_runtimes::chunks::{self, Tally};

use super::inspector::{confined, cpu_time};
use crate::error::{Error, Step};

/// It rests for so many times as long as it has worked, and at least this long.
const REST_PER_WORK: u32 = 20;
const LEAST_REST: Duration = Duration::from_millis(500);
/// After so many failures in a row it tries again sooner.
const QUICK_TRIES: u32 = 3;

fn text(mut file: &File) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    file.rewind().ok()?;
    file.take(1 << 26).read_to_end(&mut text).ok()?;
    Some(text)
}

fn take(memory: &File, mappings: &File, status: &File) -> Option<Tally> {
    // A walk would bring back what has been swapped out.
    let is_swapped = |line: &str| {
        let amount = line.strip_prefix("VmSwap:");
        amount.is_some_and(|it| it.trim() != "0 kB")
    };
    (!String::from_utf8_lossy(&text(status)?)
        .lines()
        .any(is_swapped))
    .then_some(())?;
    let text = text(mappings)?;
    let with_path = |path: &'static [u8]| {
        let lines = text.split(|&it| it == b'\n');
        let writable = lines.filter(|it| it.windows(6).any(|it| it == b" rw-p "));
        let all = writable
            .filter_map(MapsLine::parse)
            .filter(move |it| it.printed_path == path);
        all.map(|it| it.start..it.end)
    };
    let at_break = with_path(b"[heap]").reduce(|first, last| first.start..last.end);
    chunks::count(memory, at_break, with_path(b""))
}

/// Each message has the time, the bytes of all sizes, and those of each class.
pub(super) fn serve() -> Result<(), Error> {
    let ([mut socket, memory, mappings, status], []) = confined(CENSUS, 0)?;
    let mut failures = 0_u32;
    loop {
        let (before, time) = (cpu_time(), crate::time::now());
        let tally = take(&memory, &mappings, &status);
        failures = if tally.is_some() {
            0
        } else {
            failures.saturating_add(1)
        };
        let message = tally.map(|it| {
            let words = [time, it.all].into_iter().chain(it.classes);
            Vec::from_iter(words.flat_map(u64::to_ne_bytes))
        });
        if message.is_some_and(|it| socket.write_all(&it).is_err()) {
            break;
        }
        let least = LEAST_REST
            / if (1..=QUICK_TRIES).contains(&failures) {
                5
            } else {
                1
            };
        let rest = (cpu_time().saturating_sub(before) * REST_PER_WORK).max(least);
        let closing = &mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
        if ppoll(closing, Some(rest.into()), None).during(CENSUS)? > 0 {
            break;
        }
    }
    Ok(())
}
