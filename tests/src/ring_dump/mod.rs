//! The raw input of a recording, to be replayed through the real unwinder without root.
//!
//! A ring dump holds stack bytes, so it lives only in memory, and only tests and benchmarks make one.

pub mod records;
mod replay;

use std::ffi::OsStr;
use std::io::Write;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use unspool_perf::events::{self, Request, Target};
use unspool_perf::record::Record;
use unspool_perf::{Layout, MappedRing};
use unspool_sys::ring::PerfRing;

pub use replay::Replay;
pub(crate) use replay::broker_for;

/// The bytes that went through each CPU's ring, in the layout of [`Layout::sysprof`].
#[derive(Clone, Default)]
pub struct RingDump(pub Vec<Vec<u8>>);

impl RingDump {
    /// Samples a command. It takes only the right to profile one's own processes.
    pub fn record(command: &[&OsStr], frequency: u32, stack_size: u32) -> Self {
        let mut held = Command::new("sh");
        held.args(["-c", "echo; read -r _; exec \"$@\" >/dev/null", "sh"])
            .args(command);
        let mut child = held
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let target = Target::Processes {
            pids: vec![child.id() as i32],
            from_exec: true,
        };
        let events = events::open(&Request {
            stack_size: Some(stack_size),
            ..Request::new(target, frequency)
        })
        .unwrap();
        let map =
            |event: &events::PerfEvent| PerfRing::map(event.fd.as_fd(), events.ring_size).unwrap();
        let mut rings: Vec<PerfRing> = events.list.iter().map(map).collect();
        for (other, owner) in events.side_band.iter().zip(&events.list) {
            unspool_sys::perf::redirect(other.fd.as_fd(), owner.fd.as_fd()).unwrap();
        }
        let mut ring_dump = Self(vec![Vec::new(); rings.len()]);
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        loop {
            let status = child.try_wait().unwrap();
            for (ring, bytes) in rings.iter_mut().zip(&mut ring_dump.0) {
                let head = ring.refresh();
                let (first, second) = ring
                    .read(ring.tail(), (head - ring.tail()) as usize)
                    .unwrap();
                bytes.extend_from_slice(first);
                bytes.extend_from_slice(second);
                ring.release(head);
            }
            match status {
                Some(status) => break assert!(status.success(), "{command:?}: {status}"),
                None => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        ring_dump
    }

    /// Rings that hold it. Each wraps around after `before_wrap` bytes.
    pub fn sources(&self, before_wrap: usize) -> Vec<MappedRing> {
        let source = |(cpu, bytes): (i32, &Vec<u8>)| MappedRing {
            ring: crate::ring::ring_holding(bytes, 4 * bytes.len() + (128 << 10), before_wrap),
            layout: Layout {
                bpf_output: Some(crate::ring::BPF_OUTPUT),
                ..Layout::sysprof()
            },
            cpu,
        };
        (0..).zip(&self.0).map(source).collect()
    }

    /// Every record, ring by ring.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.0.iter().flat_map(|bytes| {
            let mut rest = &bytes[..];
            std::iter::from_fn(move || {
                let size = u16::from_ne_bytes(*rest.get(6..)?.first_chunk()?);
                Some(Record::decode(
                    &Layout::sysprof(),
                    rest.split_off(..usize::from(size))?,
                ))
            })
        })
    }
}
