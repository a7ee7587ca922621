//! Learning from `/proc` what the records do not say of a process or a thread.

use std::rc::Rc;

use unspool_broker::protocol::Request;
use unspool_capture::{Stamp, metadata_id};
use unspool_perf::record::Record;

use super::Fetcher;
use crate::clock;
use crate::flow::Flow;
use crate::track::mappings::Origin;
use crate::track::process::{Life, View};
use crate::track::snapshot::{Question, Since, Snapshot};
use crate::track::{Need, Tracker};

impl Fetcher {
    /// What the records after the present one say of a process.
    fn since(flow: &mut Flow, pid: i32) -> Since {
        let mut since = Since {
            uncertain: flow.may_lack_records(),
            ..Since::default()
        };
        // After a gap every process is asked about, and a search for each would feed the backlog.
        if !flow.tracker.may_change(pid) {
            return since;
        }
        flow.merger.for_each_pending(|record| match record {
            Record::Comm {
                task, exec: true, ..
            } => since.replaced |= task.pid == pid,
            Record::Fork { child, .. } => since.replaced |= child.tid == pid,
            Record::Map(map)
                if map.task.pid == pid && Origin::of_path(map.path) != Origin::Generated =>
            {
                since.mapped.cover(map.start..map.end);
            }
            _ => {}
        });
        since
    }

    pub(super) fn learn_process(
        &mut self,
        flow: &mut Flow,
        Need {
            task,
            time,
            loss_epoch,
            ..
        }: Need,
    ) {
        let (pid, is_in_intervals) = (task.pid, flow.tracker.interval.is_some());
        let process = flow.tracker.process(pid);
        let (wants_maps, introduced, is_old) = (
            !process.has_mappings(loss_epoch),
            process.introduced,
            process.name.is_empty(),
        );
        // An interval tells only of the kernel's name for a process, which records give.
        if is_in_intervals && !is_old && !wants_maps && flow.tracker.presume_view(pid) {
            return;
        }
        let process = flow.tracker.process(pid);
        let is_alone = process.threads == Some(1);
        let is_leaving = flow.tracker.leaving.contains_key(&pid);
        // Once its only thread has exited or executed a program, `/proc` has nothing to tell.
        let asks_maps = wants_maps && !(is_leaving && is_alone);
        let wants_rest = !introduced && (asks_maps || !is_leaving);
        let mut snapshot = Question::of_process(pid, asks_maps, wants_rest)
            .and_then(|question| self.ask(flow, question, pid, loss_epoch));
        // The sampled thread may have exited by now, and so may the main one.
        let has_memory = |found: &Snapshot| !(wants_maps && found.maps.is_empty());
        let mut is_leaderless = false;
        if task.tid != pid && !snapshot.as_ref().is_some_and(has_memory) {
            snapshot = Question::of_process(task.tid, asks_maps, wants_rest)
                .and_then(|question| self.ask(flow, question, pid, loss_epoch));
            is_leaderless = snapshot.is_some();
        }
        // A main thread that has ended has no mounts to open, but still has its status.
        let of_main_thread = (is_in_intervals && is_leaderless).then(|| {
            self.ask_alone(flow, Question::of_thread(pid), pid)
                .flatten()
                .unwrap_or_default()
        });
        let went_unanswered = asks_maps && snapshot.is_none();
        let may_have_changed =
            snapshot.is_some() && (wants_maps || flow.tracker.leaving.contains_key(&pid));
        let since = if may_have_changed {
            Self::since(flow, pid)
        } else {
            Since::default()
        };
        let mut snapshot = snapshot.filter(|_| !since.replaced).unwrap_or_default();

        let Some(process) = flow.tracker.processes.get_mut(&pid) else {
            return;
        };
        if wants_maps {
            process.reconcile(&snapshot.maps, &since, loss_epoch, time);
            process.doubted_since = (went_unanswered || since.uncertain).then_some(time);
        }
        if is_leaderless && !since.replaced {
            process.life = Life::Leaderless;
        }
        if std::mem::replace(&mut process.introduced, true) {
            return;
        }
        let lacks_view =
            std::mem::take(&mut process.presumes_view) && snapshot.mountinfo.is_empty();
        if process
            .view
            .as_ref()
            .is_none_or(|view| view.mountinfo != snapshot.mountinfo)
            && !snapshot.mountinfo.is_empty()
        {
            process.view = Some(Rc::new(View::new(std::mem::take(&mut snapshot.mountinfo))));
        }
        if is_old && process.ancestors[0] == 0 {
            process.ancestors[0] = snapshot.status.number("PPid").unwrap_or(0);
            process.threads =
                (snapshot.status.number("Threads") == Some(1) && task.tid == pid).then_some(1);
        }
        if let Some(interval) = &mut flow.tracker.interval {
            // After a gap, the record of an exec may be missing.
            let name = of_main_thread
                .as_ref()
                .unwrap_or(&snapshot)
                .status
                .field("Name");
            if let Some(name) = name.filter(|_| (is_old || wants_maps) && !since.replaced) {
                process.name = name.into();
            }
            interval.forget(pid);
            if lacks_view {
                self.inherit_view(flow, pid, loss_epoch);
            }
            return;
        }
        let command = snapshot
            .name()
            .map_or_else(|| process.best_name().into(), Rc::from);
        let chosen = match process.is_renamed {
            true => Some(Rc::clone(&process.name)),
            false => snapshot
                .chosen_name()
                .filter(|_| is_old && !is_leaderless)
                .map(Rc::from),
        };
        process.is_renamed = chosen.is_some();
        process.name = chosen.unwrap_or_else(|| Rc::clone(&command));
        let stamp = clock::stamp(time, pid);
        flow.tracker.output.write(|writer| {
            if !command.is_empty() {
                writer.process(stamp, &command)?;
            }
            if process.is_renamed {
                // A CPU marks the name as the kernel's.
                writer.process(Stamp { cpu: 0, ..stamp }, &process.name)?;
            }
            let uid = snapshot
                .status
                .numbers::<u32>("Uid")
                .and_then(|mut it| it.pop());
            if let Some(uid) = uid.filter(|&uid| process.uid.replace(uid) != Some(uid)) {
                writer.metadata(stamp, metadata_id::UID, uid.to_string())?;
            }
            let pids = snapshot.status.numbers::<i32>("NStgid").unwrap_or_default();
            if let Some(inner) = pids.last().filter(|&&inner| inner != pid) {
                writer.metadata(stamp, metadata_id::NSPID, inner.to_string())?;
            }
            process.view.iter().try_for_each(|view| {
                writer.file(stamp, format!("/proc/{pid}/mountinfo"), &view.mountinfo)
            })
        });
    }

    /// Gives a process that has gone the mounts of its nearest ancestor that has not.
    fn inherit_view(&mut self, flow: &mut Flow, pid: i32, loss_epoch: u32) -> Option<()> {
        let Tracker {
            processes, leaving, ..
        } = &flow.tracker;
        let is_there = |pid: &i32| {
            let known = processes.get(pid).filter(|it| it.life != Life::Exited);
            known.is_some_and(|it| !(it.presumes_view && leaving.contains_key(pid)))
        };
        let ancestor = processes.get(&pid)?.ancestors.into_iter().find(is_there)?;
        if processes.get(&ancestor)?.presumes_view {
            let question = Question::of_process(ancestor, false, true)?;
            let mounts = self.ask(flow, question, ancestor, loss_epoch)?.mountinfo;
            let view = (!mounts.is_empty()).then(|| Rc::new(View::new(mounts)))?;
            let process = flow.tracker.processes.get_mut(&ancestor)?;
            (process.view, process.presumes_view) = (Some(view), false);
        }
        let view = flow.tracker.processes.get(&ancestor)?.view.clone()?;
        flow.tracker.processes.get_mut(&pid)?.view = Some(view);
        Some(())
    }

    pub(super) fn learn_thread_name(
        &mut self,
        flow: &mut Flow,
        Need {
            task,
            time,
            loss_epoch,
            ..
        }: Need,
    ) {
        flow.tracker
            .process(task.pid)
            .named_threads
            .as_mut()
            .map(|named| named.insert(task.tid));
        if task.tid != task.pid
            && let Some(snapshot) =
                self.ask(flow, Question::of_thread(task.tid), task.pid, loss_epoch)
            && let Some(name) = snapshot.status.field("Name")
        {
            flow.tracker
                .name_thread(task, name, clock::stamp(time, task.tid));
        }
    }

    /// For a lasting recording, at most once in a batch.
    pub fn list_cgroups(flow: &mut Flow) -> Option<()> {
        let now = flow.tracker.now;
        if flow.tracker.interval.as_mut()?.listed.replace(now) == Some(now) {
            return None;
        }
        let all: Vec<(u64, Vec<u8>)> = crate::waiting::ask(flow, Request::Cgroups)?;
        let interval = flow.tracker.interval.as_mut()?;
        all.iter()
            .for_each(|(id, path)| interval.add_cgroup(*id, path));
        Some(())
    }

    /// A cgroup that is made during the recording comes with a record, so this is seldom needed.
    pub(super) fn learn_cgroup(flow: &mut Flow, id: u64) -> Option<()> {
        Self::list_cgroups(flow);
        let interval = flow.tracker.interval.as_mut()?;
        interval
            .lacks_cgroup(id)
            .then(|| interval.add_cgroup(id, &[]))
    }
}
