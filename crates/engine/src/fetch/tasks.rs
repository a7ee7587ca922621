//! Learning from `/proc` what the records do not say of a process, a thread or a cgroup.

use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::FxBuildHasher;
use unspool_broker::protocol::FileRequest;
use unspool_capture::Stamp;
use unspool_perf::record::{Record, Task};

use super::procfs::Procfs;
use crate::context::Context;
use crate::need::Need;
use crate::pipeline::{CGROUP_TRUST, LEAST_CGROUP_TRUST, Pipeline};
use crate::processes::{
    Details, Identity, Life, Mapping, MappingKind, MountView, ProcessChange, Question, Since,
    Snapshot,
};
use crate::time;

#[derive(Default)]
pub(crate) struct TaskFetcher {
    procfs: Procfs,
    /// The batch in which the cgroups were last listed.
    listed: Option<u64>,
}

/// What the records after the present one say of a process.
fn since(cx: &mut Context, pid: i32) -> Since {
    let mut since = Since {
        uncertain: cx.rings.may_lack_records(),
        ..Since::default()
    };
    // After a gap every process is asked about, and a search for each would feed the backlog.
    if !cx.pipeline.table.upcoming.may_change(pid) {
        return since;
    }
    cx.rings.merger.for_each_pending(|record| match record {
        Record::Comm {
            task, exec: true, ..
        } => since.replaced |= task.pid == pid,
        Record::Fork { child, .. } => since.replaced |= child.tid == pid,
        Record::Map(map)
            if map.task.pid == pid && MappingKind::of_path(map.path) != MappingKind::Generated =>
        {
            since.mapped.cover(map.start..map.end);
        }
        _ => {}
    });
    since
}

/// Does without a process's mounts if its files can be told apart by their inodes alone.
fn presume_view(Pipeline { table, files, .. }: &mut Pipeline, pid: i32) -> bool {
    let is_sure =
        |it: &Mapping| !it.may_need_view() || it.inode.is_some_and(|it| files.has_device_of(it));
    let process = table
        .get_mut(pid)
        .filter(|it| it.memory.mappings().all().all(is_sure));
    let presume = |it: &mut Identity| (it.is_asked, it.presumes_view) = (true, true);
    process.map(|it| presume(&mut it.identity)).is_some()
}

/// Tells the sinks all that a snapshot says. `may_be_renamed` says that no record would have told of a new name.
fn describe(
    pipeline: &mut Pipeline,
    stamp: Stamp,
    snapshot: &Snapshot,
    may_be_renamed: bool,
) -> Option<()> {
    let process = pipeline.table.get_mut(stamp.pid)?;
    let command = (snapshot.name()).map_or_else(|| process.best_name().into(), Rc::from);
    let identity = &mut process.identity;
    let chosen = match identity.is_renamed {
        true => Some(Rc::clone(&identity.name)),
        false => snapshot
            .chosen_name()
            .filter(|_| may_be_renamed)
            .map(Rc::from),
    };
    identity.is_renamed = chosen.is_some();
    identity.name = Rc::clone(chosen.as_ref().unwrap_or(&command));
    let uid = snapshot.status.numbers("Uid").and_then(|mut it| it.pop());
    let inner_pid = snapshot
        .status
        .numbers("NStgid")
        .and_then(|mut it| it.pop());
    let details = Details {
        command: &command,
        chosen_name: chosen.as_deref(),
        uid: uid.filter(|&uid| identity.uid.replace(uid) != Some(uid)),
        inner_pid: inner_pid.filter(|&it| it != stamp.pid),
        mountinfo: identity.view.as_ref().map(|it| &it.mountinfo[..]),
    };
    pipeline.sinks.listener()(stamp, ProcessChange::Described(details));
    Some(())
}

impl TaskFetcher {
    pub fn end_batch(&mut self) {
        self.procfs.end_batch();
    }

    pub fn sweep(&self, cx: &mut Context) {
        self.procfs.forget_mounts(cx);
    }

    /// Also says whether the main thread has gone.
    fn snapshot(
        &mut self,
        cx: &mut Context,
        task: Task,
        maps: bool,
        rest: bool,
    ) -> (Option<Snapshot>, bool) {
        let mut ask = |tid| {
            self.procfs
                .ask(cx, Question::of_process(tid, maps, rest)?, task.pid)
        };
        // The sampled thread may have exited by now, and so may the main one.
        match ask(task.pid) {
            Some(found) if !(maps && found.maps.is_empty()) => (Some(found), false),
            found if task.tid == task.pid => (found, false),
            _ => ask(task.tid).map_or((None, false), |it| (Some(it), true)),
        }
    }

    pub fn learn_process(&mut self, cx: &mut Context, Need { task, time, .. }: Need) {
        let (pid, loss_epoch) = (task.pid, cx.pipeline.table.loss_epoch());
        let wants_details = cx.pipeline.sinks.tasks.wants_details();
        let process = cx.pipeline.table.living(pid);
        let (is_asked, is_old) = (process.identity.is_asked, process.identity.name.is_empty());
        let (wants_maps, is_alone) = (
            !process.memory.is_current(loss_epoch),
            process.threads.count == Some(1),
        );
        if !wants_details && !is_old && !wants_maps && presume_view(&mut cx.pipeline, pid) {
            return;
        }
        let is_leaving = cx.pipeline.table.upcoming.is_leaving(pid);
        // Once its only thread has exited or executed a program, `/proc` has nothing to tell.
        let asks_maps = wants_maps && !(is_leaving && is_alone);
        let asks_rest = !is_asked && (asks_maps || !is_leaving);
        let (snapshot, is_leaderless) = self.snapshot(cx, task, asks_maps, asks_rest);
        // A main thread that has ended has no mounts to open, but still has its status.
        let of_main_thread = (!wants_details && is_leaderless).then(|| {
            self.procfs
                .ask_alone(cx, Question::of_thread(pid), pid)
                .flatten()
                .unwrap_or_default()
        });
        let may_have_changed = wants_maps || cx.pipeline.table.upcoming.is_leaving(pid);
        let since = match snapshot.is_some() && may_have_changed {
            true => since(cx, pid),
            false => Since::default(),
        };
        let is_answered = !asks_maps || snapshot.is_some();
        let mut snapshot = snapshot.filter(|_| !since.replaced).unwrap_or_default();

        let Some(process) = cx.pipeline.table.get_mut(pid) else {
            return;
        };
        if wants_maps {
            let maps = is_answered.then_some(&snapshot.maps[..]);
            process.memory.reconcile(maps, &since, loss_epoch, time);
        }
        if is_leaderless && !since.replaced {
            process.life = Life::Leaderless;
        }
        let identity = &mut process.identity;
        if std::mem::replace(&mut identity.is_asked, true) {
            return;
        }
        let mountinfo = std::mem::take(&mut snapshot.mountinfo);
        let lacks_view = std::mem::take(&mut identity.presumes_view) && mountinfo.is_empty();
        if !mountinfo.is_empty()
            && identity
                .view
                .as_ref()
                .is_none_or(|it| it.mountinfo != mountinfo)
        {
            identity.view = Some(Rc::new(MountView::new(mountinfo)));
        }
        if is_old && identity.ancestors[0] == 0 {
            identity.ancestors[0] = snapshot.status.number("PPid").unwrap_or(0);
            let is_alone = snapshot.status.number("Threads") == Some(1) && task.tid == pid;
            process.threads.count = is_alone.then_some(1);
        }
        let stamp = time::stamp(time, pid);
        if wants_details {
            describe(&mut cx.pipeline, stamp, &snapshot, is_old && !is_leaderless);
            return;
        }
        // After a gap, the record of an exec may be missing.
        let name = of_main_thread
            .as_ref()
            .unwrap_or(&snapshot)
            .status
            .field("Name");
        if let Some(name) = name.filter(|_| (is_old || wants_maps) && !since.replaced) {
            identity.name = name.into();
        }
        cx.pipeline.sinks.listener()(stamp, ProcessChange::Renamed(&identity.name));
        if lacks_view {
            self.inherit_view(cx, pid);
        }
    }

    /// Gives a process that has gone the mounts of its nearest ancestor that has not.
    fn inherit_view(&mut self, cx: &mut Context, pid: i32) -> Option<()> {
        let table = &cx.pipeline.table;
        let is_there = |&pid: &i32| {
            let known = table.get(pid).filter(|it| it.life != Life::Exited);
            known.is_some_and(|it| !(it.identity.presumes_view && table.upcoming.is_leaving(pid)))
        };
        let ancestor = table
            .get(pid)?
            .identity
            .ancestors
            .into_iter()
            .find(is_there)?;
        if table.get(ancestor)?.identity.presumes_view {
            let question = Question::of_process(ancestor, false, true)?;
            let mounts = self.procfs.ask(cx, question, ancestor)?.mountinfo;
            let view = (!mounts.is_empty()).then(|| Rc::new(MountView::new(mounts)))?;
            let identity = &mut cx.pipeline.table.get_mut(ancestor)?.identity;
            (identity.view, identity.presumes_view) = (Some(view), false);
        }
        let view = cx.pipeline.table.get(ancestor)?.identity.view.clone()?;
        cx.pipeline.table.get_mut(pid)?.identity.view = Some(view);
        Some(())
    }

    pub fn learn_thread_name(&mut self, cx: &mut Context, Need { task, time, .. }: Need) {
        let asked = cx.pipeline.table.living(task.pid).threads.asked.as_mut();
        asked.map(|it| it.insert(task.tid));
        if task.tid != task.pid
            && let Some(snapshot) = self.procfs.ask(cx, Question::of_thread(task.tid), task.pid)
            && let Some(name) = snapshot.status.field("Name")
        {
            let Pipeline { table, sinks, .. } = &mut cx.pipeline;
            table.name_thread(
                time::stamp(time, task.pid),
                task.tid,
                name,
                sinks.listener(),
            );
        }
    }

    /// At most once in a batch.
    pub fn list_cgroups(&mut self, cx: &mut Context) {
        let now = cx.pipeline.table.now;
        if self.listed.replace(now) != Some(now) {
            let all: Option<Vec<(u64, Vec<u8>)>> = cx.request_list(FileRequest::Cgroups);
            for (id, path) in all.into_iter().flatten() {
                cx.pipeline.table.add_cgroup(id, &path);
            }
        }
    }

    /// A process that has gone is taken to be where its nearest ancestor is, unless that is the one that starts services.
    pub fn learn_own_cgroup(&mut self, cx: &mut Context, Need { task, time, .. }: Need) {
        let ancestors = cx
            .pipeline
            .table
            .living(task.pid)
            .identity
            .ancestors
            .into_iter()
            .take_while(|&it| it > 1);
        let id = [task.pid].into_iter().chain(ancestors).find_map(|pid| {
            let table = &cx.pipeline.table;
            if let Some((id, _)) = table
                .get(pid)
                .map(|it| it.cgroup)
                .filter(|it| it.0 != 0 && time < it.1)
            {
                return Some(id);
            }
            (pid == task.pid || !table.upcoming.exits(pid)).then_some(())?;
            let snapshot = self
                .procfs
                .ask_alone(cx, Question::of_cgroups(pid), pid)??;
            // The kernel's own ids are small.
            let (path, id) = snapshot
                .cgroup()
                .map(|it| (it, FxBuildHasher.hash_one(it) | 1 << 63))?;
            cx.pipeline.table.add_cgroup(id, path);
            Some(id)
        });
        // A service is moved just after it is made, so an answer holds no longer than the process had lived.
        let process = cx.pipeline.table.living(task.pid);
        let age = process
            .birth
            .map_or(u64::MAX, |it| time.saturating_sub(it.time));
        let trust = age.clamp(LEAST_CGROUP_TRUST, CGROUP_TRUST);
        process.cgroup = (id.unwrap_or(process.cgroup.0), time + trust);
    }

    /// A cgroup that is made during the recording comes with a record, so this is seldom needed.
    pub fn learn_cgroup(&mut self, cx: &mut Context, id: u64) {
        self.list_cgroups(cx);
        if cx.pipeline.table.cgroup(id).is_none() {
            cx.pipeline.table.add_cgroup(id, &[]);
        }
    }
}
