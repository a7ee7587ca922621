//! The counters of a process's [census](unspool_capture::census), which say exactly what windows only estimate.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use unspool_broker::protocol::FileRequest;
use unspool_capture::CounterValue;
use unspool_capture::census::{self, CATEGORY, CLASSES, IN_USE};

use crate::engine::Engine;
use crate::event::Plain;
use crate::host::open_one;
use crate::sources::probes::run;
use crate::time;

/// The most at one time, which leaves room for the inspectors of runtimes, and in a whole recording.
pub(super) const MAX_AT_ONCE: usize = 32;
const MAX_IN_ALL: u32 = 1 << 12;
/// Each has an id for all sizes and one for each class, from here on.
const FIRST_COUNTER: u32 = 1 << 21;
const COUNTERS: usize = 1 + CLASSES;
/// A class gets its counter when it has changed by so many bytes.
const NOTABLE: u64 = 4096;
/// The most messages that are taken at once.
const MAX_MESSAGES: usize = 16;

pub(super) struct Census {
    socket: File,
    first_id: u32,
    /// The time and the values of the first.
    first: Option<(u64, [u64; COUNTERS])>,
    is_defined: [bool; COUNTERS],
}

impl Census {
    /// It is the one after so many others.
    pub fn start(engine: &mut Engine, pid: i32, number: u32) -> Option<Self> {
        let request = (number < MAX_IN_ALL).then_some(FileRequest::Census(pid))?;
        Some(Self {
            socket: run(engine, move |opener| open_one(opener, &request).ok())??,
            first_id: FIRST_COUNTER + number * COUNTERS as u32,
            first: None,
            is_defined: [false; COUNTERS],
        })
    }

    /// Writes what has come. None once no more will.
    pub fn collect(&mut self, engine: &mut Engine, pid: i32) -> Option<()> {
        for _ in 0..MAX_MESSAGES {
            let ready = &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
            if poll(ready, PollTimeout::ZERO) != Ok(1) {
                break;
            }
            let mut words = [[0; 8]; 1 + COUNTERS];
            let length = self.socket.read(words.as_flattened_mut()).ok()?;
            (length == size_of_val(&words)).then_some(())?;
            let [time, values @ ..] = words.map(u64::from_ne_bytes);
            self.write(engine, pid, time.min(engine.now()), values);
        }
        Some(())
    }

    fn write(&mut self, engine: &mut Engine, pid: i32, time: u64, values: [u64; COUNTERS]) {
        let (began, first) = *self.first.get_or_insert((time, values));
        let mut changes = Vec::new();
        for (at, id) in (0..COUNTERS).zip(self.first_id..) {
            let value = |all: &[u64]| (id, CounterValue::Integer(all[at] as i64));
            if !self.is_defined[at] && (at == 0 || values[at].abs_diff(first[at]) >= NOTABLE) {
                let name = at.checked_sub(1).map_or(IN_USE.into(), census::name);
                let (stamp, about) = (time::stamp(began, pid), format!("Bytes, of process {pid}"));
                engine.define_counter(
                    stamp,
                    id,
                    [CATEGORY, &name, &about],
                    CounterValue::Integer(0),
                );
                if began < time {
                    engine.emit_plain(stamp, Plain::CounterValues(&[value(&first)]));
                }
                self.is_defined[at] = true;
            }
            changes.extend(self.is_defined[at].then(|| value(&values)));
        }
        engine.emit_plain(time::stamp(time, pid), Plain::CounterValues(&changes));
    }
}
