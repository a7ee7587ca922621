//! The way of one event: through the process table and the unwinder to the sinks. Nothing here waits.

use unspool_capture::Stamp;
use unspool_perf::record::Task;
use unspool_unwind::Shape;

use crate::event::{Event, EventKind, RawStack, SampleValue};
use crate::files::Files;
use crate::need::Want;
use crate::pauses::Pauses;
use crate::processes::{Life, ProcessTable};
use crate::sinks::{Sampled, Sinks};
use crate::unwinder::Unwinder;

/// Nothing tells when a process is moved to another cgroup.
pub(crate) const CGROUP_TRUST: u64 = 60 * crate::time::SECOND;
pub(crate) const LEAST_CGROUP_TRUST: u64 = crate::time::SECOND / 100;

pub(crate) struct Pipeline {
    pub table: ProcessTable,
    pub files: Files,
    pub unwinder: Unwinder,
    pub sinks: Sinks,
    /// Whether samples are still those of the program that is to start the target.
    pub awaits_exec: bool,
    pub pauses: Pauses,
}

impl Pipeline {
    /// Handles an event, or changes nothing that a second try would repeat. With `gives_up` it
    /// wants nothing.
    #[inline(always)]
    pub fn handle(&mut self, event: &Event<'_>, gives_up: bool) -> Result<(), Want> {
        match &event.kind {
            EventKind::Plain(plain) => self.sinks.plain(event.stamp, event.tid, *plain),
            EventKind::Sample(..) if self.awaits_exec => {}
            EventKind::Sample(value, raw) if self.pauses.count() > 0 => {
                self.sample_between_pauses(event, value, raw, gives_up)?
            }
            EventKind::Sample(value, raw) => {
                self.sample(event.stamp, event.tid, value, raw, gives_up)?
            }
            _ => self.follow(event, gives_up)?,
        }
        Ok(())
    }

    fn follow(&mut self, event: &Event<'_>, gives_up: bool) -> Result<(), Want> {
        let (table, stamp, tell) = (&mut self.table, event.stamp, self.sinks.listener());
        match event.kind {
            EventKind::Fork(child) => {
                if !gives_up {
                    table.check_parent(stamp.pid, child)?;
                }
                table.fork(stamp, child, tell);
            }
            EventKind::Exec(name) => {
                table.exec(stamp, name, tell);
                self.awaits_exec = false;
            }
            EventKind::Rename(name) => table.rename(stamp, event.tid, name, tell),
            EventKind::Map(map) => table.map(stamp, map),
            EventKind::Exit => table.exit(stamp, event.task(), tell),
            EventKind::Cgroup(id, path) => table.add_cgroup(id, path),
            EventKind::Sample(..) | EventKind::Plain(_) => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn sample_between_pauses(
        &mut self,
        event: &Event<'_>,
        value: &SampleValue,
        raw: &RawStack<'_>,
        gives_up: bool,
    ) -> Result<(), Want> {
        let pauses = std::mem::take(&mut self.pauses);
        // Only the first part may want something, or a second try would repeat it.
        let handled = (pauses
            .leave_out(*value, event.stamp.time as u64)
            .enumerate())
        .try_for_each(|(at, part)| {
            self.sample(event.stamp, event.tid, &part, raw, gives_up || at > 0)
        });
        self.pauses = pauses;
        handled
    }

    /// A wait does not say which it is in, and under the first version of cgroups most samples do not.
    fn cgroup(&mut self, stamp: Stamp, stated: u64) -> Result<u64, Want> {
        let is_told = stated != 0
            && !self
                .table
                .cgroup(stated)
                .ok_or(Want::Cgroup(stated))?
                .is_empty();
        let (time, Some(process)) = (stamp.time as u64, self.table.get_mut(stamp.pid)) else {
            return if is_told {
                Ok(stated)
            } else {
                Err(Want::OwnCgroup)
            };
        };
        if is_told {
            process.cgroup = (stated, time + CGROUP_TRUST);
        }
        (time < process.cgroup.1)
            .then_some(process.cgroup.0)
            .ok_or(Want::OwnCgroup)
    }

    fn sample(
        &mut self,
        stamp: Stamp,
        tid: i32,
        value: &SampleValue,
        raw: &RawStack<'_>,
        gives_up: bool,
    ) -> Result<(), Want> {
        if self.sinks.out.is_congested() {
            self.sinks.accounts.drop_for_slow_reader(value);
            return Ok(());
        }
        let cgroup = match self.sinks.tasks.wants_details() {
            true => 0,
            false => self
                .cgroup(stamp, raw.cgroup)
                .or_else(|it| if gives_up { Ok(0) } else { Err(it) })?,
        };
        let (known, thread) = (
            (&mut self.table, &self.files),
            Task {
                pid: stamp.pid,
                tid,
            },
        );
        let stack = (self.unwinder).unwind(known, (thread, stamp.time as u64), raw, gives_up)?;
        if !self.unwinder.interleaver.thread_name.is_empty() {
            self.adopt_thread_name(stamp, tid);
        }
        let holds_gil = self.unwinder.interleaver.holds_gil;
        let (frames, catalog) = self.unwinder.results(&stack);
        let sample = Sampled {
            stamp,
            tid,
            cgroup,
            value,
            stack: frames,
            user_start: stack.user_start,
            end: stack.end,
            last_native: stack.last_native,
            holds_gil,
        };
        (self.sinks).sample(&sample, (&mut self.table, &self.files), catalog);
        Ok(())
    }

    /// Takes the name that the last sample's language has given, unless the kernel has a better one.
    fn adopt_thread_name(&mut self, stamp: Stamp, tid: i32) {
        let (given, Some(process)) = (
            &self.unwinder.interleaver.thread_name[..],
            self.table.get(stamp.pid),
        ) else {
            return;
        };
        let is_made_up = self.unwinder.interleaver.is_made_up;
        let is_chosen = |known: &[u8]| {
            let is_inherited = || {
                process
                    .identity
                    .name
                    .windows(known.len())
                    .any(|it| it == known)
            };
            // Every name starts with an empty one, for which there are no windows.
            !given.starts_with(known) && !is_made_up(known) && !is_inherited()
        };
        let stays = |known: &[u8]| known == given || (is_made_up(given) && is_chosen(known));
        if !(process.threads.names.get(&tid)).is_some_and(|it| stays(it)) {
            let stamp = Stamp { cpu: -1, ..stamp };
            (self.table).name_thread(stamp, tid, given, self.sinks.listener());
        }
    }

    /// Has a function named, and gives the shape of the frame that a call returns to at `pc`.
    pub fn note_function(&mut self, pid: i32, function: u64, pc: u64) -> Result<Shape, Want> {
        let (now, loss_epoch) = (self.table.now, self.table.loss_epoch());
        let process = self.table.get_mut(pid);
        let process = process.filter(|it| it.life != Life::Exited && it.is_ready(true, loss_epoch));
        let process = process.ok_or(Want::Process)?;
        process.last_seen = now;
        let shape = self.unwinder.shape(process, &self.files, function, pc)?;
        (self.sinks.hits).note_user(&mut process.memory, &self.files, &[function]);
        Ok(shape)
    }
}
