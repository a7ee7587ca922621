//! Finding the file of a mapping, and making sure that it still has the bytes that were mapped.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use nix::sys::stat::{major, makedev};
use unspool_broker::protocol::{Denial, FileRequest};
use unspool_capture::Map;
use unspool_perf::record::Task;
use unspool_sys::runtime::page_size;
use unspool_unwind::Image;

use crate::context::Context;
use crate::files::{self, Fetched, FileId, Key, Opened, Version};
use crate::host::{Opener, Resource, Ticket};
use crate::need::Need;
use crate::processes::{Content, Mapping, MappingKind, Placement, ProcessChange};
use crate::time;

/// The most paths of one file that the bundled names list.
const MAX_PATHS: usize = 64;
/// Put in a MAP frame for a file that has changed since, so that no file is ever taken for it.
const NO_SUCH_INODE: u64 = u64::MAX;

pub(super) fn resource_of(mapping: &Mapping) -> Resource {
    let (device, inode) = mapping.inode.map_or((0, 0), |inode| {
        (
            makedev(inode.major.into(), inode.minor.into()),
            inode.number,
        )
    });
    Resource::File { device, inode }
}

/// The file offset of anonymous memory that lies where the file's own code would be.
fn offset_of_moved_code(image: &Image, mapping: &Mapping, neighbour: u64) -> Option<u64> {
    let page = page_size() as u64;
    let pages = |start: u64, size: u64| {
        start & !(page - 1)..start.saturating_add(size).saturating_add(page - 1) & !(page - 1)
    };
    let anchors = image
        .segments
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
        let code = image.segments.iter().find(|segment| {
            let span = pages(segment.address, segment.size);
            segment.executable && span.contains(&first) && span.contains(&last)
        })?;
        Some(first.wrapping_sub(code.address).wrapping_add(code.offset))
    })
}

#[derive(Default)]
pub(crate) struct FileFetcher {
    /// Files that were slow to come.
    overdue: Vec<(Key, u64, Ticket<Fetched>)>,
    has_overdue_placements: bool,
}

impl FileFetcher {
    /// Gives what the mapping at this address has turned out to hold.
    pub(super) fn place(
        &mut self,
        cx: &mut Context,
        Need { task, time, .. }: Need,
        address: u64,
    ) -> Option<(Content, Mapping)> {
        let memory = &cx.pipeline.table.get(task.pid)?.memory;
        let mut mapping = memory.mappings().at(address)?.clone();
        let mut content = match mapping.origin {
            MappingKind::Generated => Content::Generated,
            _ => match self.find_file(cx, task, &mapping)? {
                Content::File(id) => self.find_within(cx, id, &mapping)?,
                content => content,
            },
        };
        let mut file = content
            .file()
            .and_then(|id| cx.pipeline.files.loaded.get_mut(&id));
        let mut inode = file
            .as_ref()
            .map_or(mapping.inode.map_or(0, |inode| inode.number), |file| {
                file.opened.version.inode
            });
        let mut build_id = mapping.build_id.as_deref().map(files::hex);
        let is_other_build = |found: &files::Loaded| match &build_id {
            Some(wanted) => *wanted != found.build_id,
            None => {
                cx.rings.is_monotonic()
                    && mapping.origin != MappingKind::Vdso
                    && found.opened.since > mapping.time
            }
        };
        if file.take_if(|found| is_other_build(found)).is_some() {
            (content, inode) = (Content::Unavailable, NO_SUCH_INODE);
        }
        if let MappingKind::Beside(neighbour) = mapping.origin {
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
            (file.last_used, file.last_placed) = (cx.pipeline.table.now, cx.pipeline.table.now);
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
        let inode = if origin == MappingKind::Vdso {
            0
        } else {
            inode
        };
        let map = Map {
            start,
            end,
            offset,
            inode,
            path,
            build_id: build_id.as_deref().unwrap_or_default(),
        };
        let sinks = &mut cx.pipeline.sinks;
        sinks.listener()(time::stamp(time, task.pid), ProcessChange::Placed(&map));
        let spool = sinks.hits.spool.as_mut();
        let placement = Placement {
            range: start..end,
            offset,
            content,
            number: spool.map_or(0, |it| it.place(task.pid, start, offset, content.file())),
        };
        cx.pipeline.table.get_mut(task.pid)?.memory.place(placement);
        Some((content, mapping))
    }

    fn find_file(&mut self, cx: &mut Context, task: Task, mapping: &Mapping) -> Option<Content> {
        let key = cx.pipeline.table.get(task.pid)?.key_for(mapping);
        let by_inode = mapping
            .inode
            .filter(|_| mapping.origin != MappingKind::Vdso)
            .and_then(|inode| cx.pipeline.files.find(&Key::Inode(inode)));
        if let Some(id) = by_inode.or_else(|| cx.pipeline.files.find(&key)) {
            match self.is_unchanged(cx, id, mapping) {
                Some(true) => return Some(Content::File(id)),
                Some(false) => cx.pipeline.files.outdate(id),
                None => return Some(Content::Overdue),
            }
        }
        if !cx.pipeline.files.has_room() {
            return Some(Content::Unavailable);
        }
        let request = match key {
            Key::Vdso { is_32_bit: true } => FileRequest::Vdso32,
            _ => FileRequest::Mapped(cx.pipeline.table.get(task.pid)?.describe(mapping, task)),
        };
        let known = cx.pipeline.files.candidates(mapping.inode);
        let job = move |opener: &dyn Opener| files::fetch(opener, &request, &known);
        Some(self.load(cx, key, resource_of(mapping), job))
    }

    /// The file itself, unless the mapping's code is that of a library inside it.
    fn find_within(
        &mut self,
        cx: &mut Context,
        holder: FileId,
        mapping: &Mapping,
    ) -> Option<Content> {
        let (files, offset) = (&mut cx.pipeline.files, mapping.offset);
        let mapped = offset..offset.saturating_add(mapping.end - mapping.start);
        let loaded = files.loaded.get_mut(&holder)?;
        let opened = &loaded.opened;
        let is_own = opened
            .image
            .as_ref()
            .is_some_and(|it| it.has_code_in(&mapped));
        if is_own || offset == 0 || mapping.origin != MappingKind::File {
            return Some(Content::File(holder));
        }
        let (file, version) = (Arc::clone(&opened.file), opened.version);
        loaded.last_used = cx.pipeline.table.now;
        let key = Key::Embedded { holder, offset };
        if let Some(id) = files.find(&key) {
            return Some(Content::File(id));
        }
        if !files.has_room() {
            return Some(Content::Unavailable);
        }
        let job = move |_: &dyn Opener| match Opened::read_embedded(file, &mapped) {
            Some(opened) => Fetched::New(opened.into()),
            None => Fetched::Known(holder),
        };
        Some(self.load(cx, key, version.resource(), job))
    }

    fn load(
        &mut self,
        cx: &mut Context,
        key: Key,
        resource: Resource,
        job: impl FnOnce(&dyn Opener) -> Fetched + Send + 'static,
    ) -> Content {
        let asked = time::now();
        cx.pace.hurry();
        match cx.try_fetch(resource, job) {
            Ok(fetched) => Self::keep(cx, key, asked, fetched),
            Err(ticket) => {
                self.overdue
                    .extend(ticket.map(|ticket| (key, asked, ticket)));
                self.has_overdue_placements = true;
                Content::Overdue
            }
        }
    }

    fn keep(cx: &mut Context, key: Key, asked: u64, fetched: Fetched) -> Content {
        let id = match fetched {
            Fetched::New(opened) => cx.pipeline.files.add(*opened, asked),
            Fetched::Known(id) => id,
            // Some compilers map their code from a file, to have it writable at another address.
            Fetched::Refused(Denial::NotElf) => return Content::Generated,
            Fetched::Refused(_) => return Content::Unavailable,
        };
        cx.pipeline.files.remember(key, id);
        Content::File(id)
    }

    /// Whether a file in memory still had those bytes when the mapping was made; `None` if it stalls.
    fn is_unchanged(&mut self, cx: &mut Context, id: FileId, mapping: &Mapping) -> Option<bool> {
        let loaded = cx.pipeline.files.loaded.get(&id)?;
        if mapping.origin == MappingKind::Vdso
            || (cx.rings.is_monotonic() && loaded.checked >= mapping.time)
        {
            return Some(true);
        }
        // A path alone may have come to name another file, which only the broker can tell.
        if mapping.inode.is_none() && mapping.build_id.is_none() {
            return Some(false);
        }
        let (version, asked) = (loaded.opened.version, time::now());
        let is_same = |file: &File, version| Version::of(file).is_some_and(|it| it.0 == version);
        // On a disk the answer is in memory. Any other file system may have to ask a server.
        let unchanged = if major(version.device) == 0 {
            let due = cx
                .pipeline
                .files
                .due_for_check(id, cx.pipeline.table.now.max(mapping.time));
            let check = move |_: &dyn Opener| {
                let same = due.into_iter().filter(|it| is_same(&it.1, it.2));
                Vec::from_iter(same.map(|it| it.0))
            };
            cx.try_fetch(version.resource(), check).ok()
        } else {
            Some(Vec::from_iter(
                is_same(&loaded.opened.file, version).then_some(id),
            ))
        };
        if unchanged.is_none() {
            self.has_overdue_placements = true;
            cx.pipeline.files.stop_checking_together();
        }
        for &same in unchanged.iter().flatten() {
            cx.pipeline
                .files
                .loaded
                .entry(same)
                .and_modify(|it| it.checked = asked);
        }
        Some(unchanged?.contains(&id))
    }

    /// Takes in the files that were slow to come, and has their mappings tried again.
    pub fn collect_overdue(&mut self, cx: &mut Context, retry: bool) {
        let before = self.overdue.len();
        for (key, asked, ticket) in std::mem::take(&mut self.overdue) {
            match ticket.take() {
                Some(fetched) => drop(Self::keep(cx, key, asked, fetched)),
                None => self.overdue.push((key, asked, ticket)),
            }
        }
        let arrived = self.overdue.len() < before;
        if (arrived || (retry && self.overdue.is_empty()))
            && std::mem::take(&mut self.has_overdue_placements)
        {
            (cx.pipeline.table.all()).for_each(|it| it.memory.unplace_overdue());
        }
    }
}

pub(super) fn read_code(cx: &mut Context, id: FileId, chunk: u64) {
    let opened = cx.pipeline.files.loaded.get(&id).map(|it| &it.opened);
    let bytes = opened
        .map(|it| (Arc::clone(&it.file), it.version))
        .and_then(|(file, version)| {
            cx.try_fetch(version.resource(), move |_| {
                files::read_chunk(&file, version, chunk)
            })
            .ok()
        });
    cx.pipeline
        .files
        .add_chunk(id, chunk, bytes.unwrap_or_default());
}

pub(super) fn seek_debug_file(
    cx: &mut Context,
    task: Task,
    id: FileId,
    address: u64,
) -> Option<()> {
    let loaded = cx.pipeline.files.loaded.get_mut(&id)?;
    loaded.sought_debug_file = true;
    let image = loaded
        .opened
        .image
        .as_ref()
        .filter(|image| !(image.build_id.is_empty() && image.debug_link.is_empty()))?;
    let process = cx.pipeline.table.get(task.pid)?;
    let request = FileRequest::Debug {
        mapping: process.describe(process.memory.mappings().at(address)?, task),
        build_id: image.build_id.to_vec(),
        link: image.debug_link.to_vec(),
    };
    let resource = loaded.opened.version.resource();
    let job = move |opener: &dyn Opener| match files::fetch(opener, &request, &[]) {
        Fetched::New(opened) => opened.image,
        _ => None,
    };
    let debug = cx.try_fetch(resource, job).ok()??;
    cx.pipeline
        .files
        .loaded
        .get_mut(&id)?
        .opened
        .image
        .as_mut()?
        .add_debug_file(debug);
    Some(())
}
