//! Fetching what a record needs. Each way through here, failure included, meets the need.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use nix::sys::stat::{major, makedev};
use unspool_broker::protocol::{Channel, Refusal, Request};
use unspool_capture::Map;
use unspool_perf::record::Task;
use unspool_sys::runtime::page_size;
use unspool_unwind::Image;

use super::Fetcher;
use crate::clock;
use crate::files::{self, Fetched, FileId, Key, Opened, Version};
use crate::flow::Flow;
use crate::track::mappings::{Mapping, Origin};
use crate::track::process::{Content, Placement};
use crate::track::{Need, Want};
use crate::workers::Subject;

/// The most paths of one file that the bundled names list.
const MAX_PATHS: usize = 64;
/// Put in a MAP frame for a file that has changed since, so that no file is ever taken for it.
const NO_SUCH_INODE: u64 = u64::MAX;

fn subject_of(mapping: &Mapping) -> Subject {
    let (device, inode) = mapping.inode.map_or((0, 0), |inode| {
        (
            makedev(inode.major.into(), inode.minor.into()),
            inode.number,
        )
    });
    Subject::File { device, inode }
}

/// The file offset of anonymous memory that lies where the file's own code would be.
fn offset_of_moved_code(image: &Image, mapping: &Mapping, neighbour: u64) -> Option<u64> {
    let page = page_size() as u64;
    let pages = |start: u64, size: u64| {
        start & !(page - 1)..start.saturating_add(size).saturating_add(page - 1) & !(page - 1)
    };
    let anchors = image
        .segments()
        .iter()
        .filter(|segment| pages(segment.offset, segment.size).contains(&mapping.offset));
    anchors.into_iter().find_map(|anchor| {
        let bias = neighbour
            .wrapping_sub(mapping.offset)
            .wrapping_add(anchor.offset)
            .wrapping_sub(anchor.address);
        let (first, last) = (
            mapping.start.wrapping_sub(bias),
            (mapping.end - 1).wrapping_sub(bias),
        );
        let code = image.segments().iter().find(|segment| {
            let span = pages(segment.address, segment.size);
            segment.executable && span.contains(&first) && span.contains(&last)
        })?;
        Some(first.wrapping_sub(code.address).wrapping_add(code.offset))
    })
}

impl Fetcher {
    #[inline(never)]
    pub fn satisfy(&mut self, flow: &mut Flow, need: Need) {
        match need.want {
            Want::Process => self.learn_process(flow, need),
            Want::ThreadName => self.learn_thread_name(flow, need),
            Want::Placement(address) => drop(self.place(flow, need, address)),
            Want::DebugFile(id, address) => {
                Self::seek_debug_file(flow, need.task, id, address);
            }
            Want::Errand(guest) => drop(Self::run_errand(flow, need.task, guest)),
            Want::Cgroup(id) => drop(Self::learn_cgroup(flow, id)),
            Want::JitFiles => drop(Self::refresh_jit(flow, need)),
            Want::Code(id, chunk) => {
                let opened = flow
                    .tracker
                    .files
                    .loaded
                    .get(&id)
                    .map(|file| (Arc::clone(&file.opened.file), file.opened.version));
                let bytes = opened.and_then(|(file, version)| {
                    flow.try_fetch(version.subject(), move |_| {
                        files::read_chunk(&file, version, chunk)
                    })
                    .ok()
                });
                flow.tracker
                    .files
                    .add_chunk(id, chunk, bytes.unwrap_or_default());
            }
        }
    }

    pub(super) fn place(
        &mut self,
        flow: &mut Flow,
        need @ Need { task, time, .. }: Need,
        address: u64,
    ) -> Option<()> {
        let mut mapping = flow
            .tracker
            .processes
            .get(&task.pid)?
            .mappings
            .at(address)?
            .clone();
        let mut content = match mapping.origin {
            Origin::Generated => Content::Generated,
            _ => match self.find_file(flow, task, &mapping)? {
                Content::File(id) => self.find_within(flow, id, &mapping)?,
                content => content,
            },
        };
        let mut file = content
            .file()
            .and_then(|id| flow.tracker.files.loaded.get_mut(&id));
        let mut inode = file
            .as_ref()
            .map_or(mapping.inode.map_or(0, |inode| inode.number), |file| {
                file.opened.version.inode
            });
        let mut build_id = mapping.build_id.as_deref().map(files::hex);
        let is_other_build = |found: &files::Loaded| match &build_id {
            Some(wanted) => *wanted != found.build_id,
            None => {
                flow.events.is_monotonic()
                    && mapping.origin != Origin::Vdso
                    && found.opened.since > mapping.time
            }
        };
        if file.take_if(|found| is_other_build(found)).is_some() {
            (content, inode) = (Content::Unavailable, NO_SUCH_INODE);
        }
        if let Origin::Beside(neighbour) = mapping.origin {
            let image = file.as_ref().and_then(|file| file.opened.image.as_ref());
            match image.and_then(|image| offset_of_moved_code(image, &mapping, neighbour)) {
                Some(offset) => mapping.offset = offset,
                None => {
                    (content, file, inode, mapping.path) =
                        (Content::Generated, None, 0, Map::ANONYMOUS.into())
                }
            }
        }
        if let Some(file) = file {
            file.last_used = flow.tracker.now;
            file.last_placed = flow.tracker.interval.as_ref().map_or(0, |_| file.last_used);
            if file.paths.len() < MAX_PATHS && !file.paths.contains(&mapping.path) {
                file.paths.push(Rc::clone(&mapping.path));
            }
            build_id = Some(file.build_id.clone());
        }

        let Mapping {
            start,
            end,
            offset,
            ref path,
            origin,
            ..
        } = mapping;
        let inode = if origin == Origin::Vdso { 0 } else { inode };
        let map = Map {
            start,
            end,
            offset,
            inode,
            path,
            build_id: build_id.as_deref().unwrap_or_default(),
        };
        flow.tracker
            .output
            .write(|writer| writer.map(clock::stamp(time, task.pid), &map));
        let note = flow.tracker.notes.as_mut().map_or(0, |notes| {
            notes.place(task.pid, start, offset, content.file())
        });
        flow.tracker.processes.get_mut(&task.pid)?.place(Placement {
            range: start..end,
            offset,
            content,
            note,
        });
        match content {
            Content::File(id) => Self::greet_runtime(flow, task.pid, id, &mapping),
            Content::Generated => self.greet_jit(flow, need),
            _ => None,
        }
    }

    fn find_file(&mut self, flow: &mut Flow, task: Task, mapping: &Mapping) -> Option<Content> {
        let key = flow.tracker.processes.get(&task.pid)?.key_for(mapping);
        let by_inode = mapping
            .inode
            .filter(|_| mapping.origin != Origin::Vdso)
            .and_then(|inode| flow.tracker.files.find(&Key::Inode(inode)));
        if let Some(id) = by_inode.or_else(|| flow.tracker.files.find(&key)) {
            match self.is_unchanged(flow, id, mapping) {
                Some(true) => return Some(Content::File(id)),
                Some(false) => flow.tracker.files.outdate(id),
                None => return Some(Content::Overdue),
            }
        }
        if !flow.tracker.files.has_room() {
            return Some(Content::Unavailable);
        }
        let request = match key {
            Key::Vdso { is_32_bit: true } => Request::Vdso32,
            _ => Request::Mapped(
                flow.tracker
                    .processes
                    .get(&task.pid)?
                    .describe(mapping, task),
            ),
        };
        let known = flow.tracker.files.candidates(mapping.inode);
        let job = move |lane: &Channel| files::fetch(lane, &request, &known);
        Some(self.load(flow, key, subject_of(mapping), job))
    }

    /// The file itself, unless the mapping's code is that of a library inside it.
    fn find_within(
        &mut self,
        flow: &mut Flow,
        holder: FileId,
        mapping: &Mapping,
    ) -> Option<Content> {
        let (files, offset) = (&mut flow.tracker.files, mapping.offset);
        let mapped = offset..offset.saturating_add(mapping.end - mapping.start);
        let loaded = files.loaded.get_mut(&holder)?;
        let opened = &loaded.opened;
        let is_own = opened
            .image
            .as_ref()
            .is_some_and(|it| it.has_code_in(&mapped));
        if is_own || offset == 0 || mapping.origin != Origin::File {
            return Some(Content::File(holder));
        }
        let (file, version) = (Arc::clone(&opened.file), opened.version);
        loaded.last_used = flow.tracker.now;
        let key = Key::Embedded { holder, offset };
        if let Some(id) = files.find(&key) {
            return Some(Content::File(id));
        }
        if !files.has_room() {
            return Some(Content::Unavailable);
        }
        let job = move |_: &Channel| match Opened::read_embedded(file, &mapped) {
            Some(opened) => Fetched::New(opened.into()),
            None => Fetched::Known(holder),
        };
        Some(self.load(flow, key, version.subject(), job))
    }

    fn load(
        &mut self,
        flow: &mut Flow,
        key: Key,
        subject: Subject,
        job: impl FnOnce(&Channel) -> Fetched + Send + 'static,
    ) -> Content {
        let asked = clock::now();
        flow.pace.hurry();
        match flow.try_fetch(subject, job) {
            Ok(fetched) => Self::keep(flow, key, asked, fetched),
            Err(ticket) => {
                self.overdue
                    .extend(ticket.map(|ticket| (key, asked, ticket)));
                self.has_overdue_placements = true;
                Content::Overdue
            }
        }
    }

    fn keep(flow: &mut Flow, key: Key, asked: u64, fetched: Fetched) -> Content {
        let id = match fetched {
            Fetched::New(opened) => {
                let (wants_names, is_fresh) = (flow.tracker.notes.is_some(), opened.is_fresh());
                let id = flow.tracker.files.add(*opened, wants_names, asked);
                if wants_names && is_fresh {
                    flow.tracker.files.fresh.push_back(id);
                }
                id
            }
            Fetched::Known(id) => id,
            // Some compilers map their code from a file, to have it writable at another address.
            Fetched::Refused(Refusal::NotElf) => return Content::Generated,
            Fetched::Refused(_) => return Content::Unavailable,
        };
        flow.tracker.files.remember(key, id);
        Content::File(id)
    }

    /// Whether a file in memory still had those bytes when the mapping was made; `None` if it stalls.
    fn is_unchanged(&mut self, flow: &mut Flow, id: FileId, mapping: &Mapping) -> Option<bool> {
        let loaded = flow.tracker.files.loaded.get(&id)?;
        if mapping.origin == Origin::Vdso
            || (flow.events.is_monotonic() && loaded.checked >= mapping.time)
        {
            return Some(true);
        }
        // A path alone may have come to name another file, which only the broker can tell.
        if mapping.inode.is_none() && mapping.build_id.is_none() {
            return Some(false);
        }
        let (version, asked) = (loaded.opened.version, clock::now());
        let is_same = |file: &File, version| Version::of(file).is_some_and(|it| it.0 == version);
        // On a disk the answer is in memory. Any other file system may have to ask a server.
        let unchanged = if major(version.device) == 0 {
            let due = flow
                .tracker
                .files
                .due_for_check(id, flow.tracker.now.max(mapping.time));
            let check = move |_: &_| {
                let same = due.into_iter().filter(|it| is_same(&it.1, it.2));
                Vec::from_iter(same.map(|it| it.0))
            };
            flow.try_fetch(version.subject(), check).ok()
        } else {
            Some(Vec::from_iter(
                is_same(&loaded.opened.file, version).then_some(id),
            ))
        };
        if unchanged.is_none() {
            self.has_overdue_placements = true;
            flow.tracker.files.stop_checking_together();
        }
        for &same in unchanged.iter().flatten() {
            flow.tracker
                .files
                .loaded
                .entry(same)
                .and_modify(|it| it.checked = asked);
        }
        Some(unchanged?.contains(&id))
    }

    /// Takes in the files that were slow to come, and has their mappings tried again.
    pub fn collect_overdue(&mut self, flow: &mut Flow, retry: bool) {
        let before = self.overdue.len();
        for (key, asked, ticket) in std::mem::take(&mut self.overdue) {
            match ticket.take() {
                Some(fetched) => drop(Self::keep(flow, key, asked, fetched)),
                None => self.overdue.push((key, asked, ticket)),
            }
        }
        let arrived = self.overdue.len() < before;
        if (arrived || (retry && self.overdue.is_empty()))
            && std::mem::take(&mut self.has_overdue_placements)
        {
            for process in flow.tracker.processes.values_mut() {
                process.unplace_overdue();
            }
        }
    }

    fn seek_debug_file(flow: &mut Flow, task: Task, id: FileId, address: u64) -> Option<()> {
        let loaded = flow.tracker.files.loaded.get_mut(&id)?;
        loaded.sought_debug_file = true;
        let image = loaded
            .opened
            .image
            .as_ref()
            .filter(|image| !(image.build_id().is_empty() && image.debug_link().is_empty()))?;
        let process = flow.tracker.processes.get(&task.pid)?;
        let request = Request::Debug {
            mapping: process.describe(process.mappings.at(address)?, task),
            build_id: image.build_id().to_vec(),
            link: image.debug_link().to_vec(),
        };
        let subject = loaded.opened.version.subject();
        let job = move |lane: &Channel| match files::fetch(lane, &request, &[]) {
            Fetched::New(opened) => opened.image,
            _ => None,
        };
        let debug = flow.try_fetch(subject, job).ok()??;
        flow.tracker
            .files
            .loaded
            .get_mut(&id)?
            .opened
            .image
            .as_mut()?
            .add_debug_file(debug);
        Some(())
    }
}
