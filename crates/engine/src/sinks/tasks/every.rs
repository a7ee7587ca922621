//! Every task, as it comes and goes. Sysprof shows them all, and the client finds a command's
//! descendants by them.

use std::io;

use rustc_hash::FxHashSet;
use unspool_capture::{Stamp, Writer, metadata_id};
use unspool_runtimes::Catalog;

use super::sink::TaskSink;
use crate::processes::{Details, ProcessChange, ProcessTable};
use crate::sinks::buffer::Buffer;

#[derive(Default)]
pub(crate) struct EveryTask {
    /// The ids that the capture has a thread's name for. There are at most as many as pids.
    named: FxHashSet<i32>,
}

fn describe(writer: &mut Writer<Vec<u8>>, stamp: Stamp, details: Details<'_>) -> io::Result<()> {
    if !details.command.is_empty() {
        writer.process(stamp, details.command)?;
    }
    if let Some(name) = details.chosen_name {
        // A CPU marks the name as the kernel's.
        writer.process(Stamp { cpu: 0, ..stamp }, name)?;
    }
    if let Some(uid) = details.uid {
        writer.metadata(stamp, metadata_id::UID, uid.to_string())?;
    }
    if let Some(pid) = details.inner_pid {
        writer.metadata(stamp, metadata_id::NSPID, pid.to_string())?;
    }
    let path = format!("/proc/{}/mountinfo", stamp.pid);
    (details.mountinfo).map_or(Ok(()), |text| writer.file(stamp, path, text))
}

impl EveryTask {
    /// A reader finds a thread's name by its id alone, so one that gets a used id has the old name taken off.
    fn unname(&self, writer: &mut Writer<Vec<u8>>, thread: Stamp) -> io::Result<()> {
        match self.named.contains(&thread.pid) {
            true => writer.metadata(thread, metadata_id::THREAD, ""),
            false => Ok(()),
        }
    }
}

impl TaskSink for EveryTask {
    fn wants_details(&self) -> bool {
        true
    }

    fn change(&mut self, out: &mut Buffer, stamp: Stamp, change: ProcessChange<'_>) {
        out.write(|writer| match change {
            ProcessChange::Forked(child) => {
                if child.pid == child.tid {
                    writer.fork(stamp, child.pid)?;
                }
                self.unname(
                    writer,
                    Stamp {
                        pid: child.tid,
                        ..stamp
                    },
                )
            }
            ProcessChange::Renamed(name) => {
                writer.process(stamp, name)?;
                self.unname(writer, stamp)
            }
            ProcessChange::ThreadNamed(name) => {
                self.named.insert(stamp.pid);
                writer.metadata(stamp, metadata_id::THREAD, name)
            }
            ProcessChange::Described(details) => describe(writer, stamp, details),
            ProcessChange::Placed(map) => writer.map(stamp, map),
            ProcessChange::Exited => writer.exit(stamp),
        });
    }

    fn sample(
        &mut self,
        out: &mut Buffer,
        (stamp, _): (Stamp, i32),
        _: u64,
        _: &[u64],
        _: &mut ProcessTable,
        catalog: &mut Catalog,
    ) {
        if catalog.has_news() {
            let news = catalog.take_news();
            out.write(|writer| catalog.write(writer, Stamp { cpu: -1, ..stamp }, news));
        }
    }
}
