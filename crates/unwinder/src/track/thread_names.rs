//! What threads are called, by the kernel or by their language.

use unspool_capture::{Stamp, metadata_id};
use unspool_perf::record::Task;

use super::Tracker;

/// Whether Python has made the name up: `Thread-1`, or `Thread-1 (work)`.
fn is_made_up(name: &[u8]) -> bool {
    let number = name.strip_prefix(b"Thread-");
    number.is_some_and(|it| it.first().is_some_and(u8::is_ascii_digit))
}

impl Tracker {
    pub fn name_thread(&mut self, task: Task, name: &[u8], stamp: Stamp) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.thread_names.insert(task.tid, name.into());
        }
        if let Some(interval) = &mut self.interval {
            interval.forget(task.tid);
        } else {
            self.named_ids.insert(task.tid);
            let stamp = Stamp {
                pid: task.tid,
                ..stamp
            };
            self.output
                .write(|writer| writer.metadata(stamp, metadata_id::THREAD, name));
        }
    }

    /// Takes the name that the last sample's language has given, unless the kernel has a better one.
    #[inline]
    pub(super) fn adopt_thread_name(&mut self, task: Task, time: u64) {
        let given = &self.loom.thread_name[..];
        let Some(process) = self.processes.get(&task.pid).filter(|_| !given.is_empty()) else {
            return;
        };
        let is_chosen = |known: &[u8]| {
            let is_inherited = || process.name.windows(known.len()).any(|it| it == known);
            // Every name starts with an empty one, for which there are no windows.
            !given.starts_with(known) && !is_made_up(known) && !is_inherited()
        };
        let stays = |known: &[u8]| known == given || (is_made_up(given) && is_chosen(known));
        if !(process.thread_names.get(&task.tid)).is_some_and(|it| stays(it)) {
            let name = std::mem::take(&mut self.loom.thread_name);
            self.name_thread(task, &name, crate::clock::stamp(time, task.tid));
            self.loom.thread_name = name;
        }
    }
}
