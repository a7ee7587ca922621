//! Fetching what a language's frames need: answers, sources, and the files of JITs.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, poll};
use unspool_broker::protocol::{self, Denial, FileRequest};
use unspool_perf::record::Task;
use unspool_runtimes::jit::{Dump, is_dump_path};
use unspool_runtimes::{MAX_ANSWER, Query, Recognised, is_library};

use super::files::resource_of;
use crate::context::Context;
use crate::files::FileId;
use crate::host::{Opener, Resource, open_one};
use crate::need::Need;
use crate::pipeline::Pipeline;
use crate::processes::{Instance, Jit, MAX_INSTANCES, Mapping, MappingKind, OpenDump};
use crate::time::{self, SECOND};

const MAX_SOURCE: u64 = 64 << 20;
/// The most files of a process that are opened only for their names.
const MAX_HOSTS: usize = 16;
/// An inspector that is silent for this long is given up.
const ANSWER_MILLISECONDS: u16 = 900;
/// Before its first answer it starts, and reads the runtime's file, perhaps from a cold disk.
const FIRST_ANSWER_MILLISECONDS: u16 = 5000;

fn inquire(mut socket: &File, question: &[u8], milliseconds: u16) -> Option<Vec<u8>> {
    socket.write_all(question).ok()?;
    let mut ready = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
    (poll(&mut ready, milliseconds) == Ok(1)).then_some(())?;
    let mut answer = [0; MAX_ANSWER];
    let length = socket.read(&mut answer).ok()?;
    Some(answer[..length].into())
}

fn fetch<T: Send + 'static>(
    cx: &mut Context,
    pid: i32,
    job: impl FnOnce(&dyn Opener) -> Option<T> + Send + 'static,
) -> Option<T> {
    cx.try_fetch(Resource::Process(pid), job).ok()?
}

/// Takes in what a process's dump has gained.
pub(crate) fn read_dump(cx: &mut Context, jit: &mut Jit) -> Option<()> {
    let OpenDump { reader, until } = jit.dump.clone()?;
    let job = move |_: &dyn Opener| {
        let (file, dump) = &mut *reader.lock().ok()?;
        Some(dump.read(file))
    };
    let Some(mut loads) = fetch(cx, jit.pid, job) else {
        // What a stalled job still reads would be missed, and with it some replacements.
        (jit.dump, jit.code.is_full) = (None, true);
        return None;
    };
    loads.retain(|it| it.time <= until);
    jit.code.add(loads);
    Some(())
}

/// Starts a session if a mapping's file is a runtime's. Gives the number of the instance, if it has tasks.
pub(super) fn greet_runtime(
    cx: &mut Context,
    pid: i32,
    file: FileId,
    mapping: &Mapping,
) -> Option<usize> {
    let opened = &cx.pipeline.files.loaded.get(&file)?.opened;
    let process = cx.pipeline.table.get_mut(pid)?;
    let known = &mut process.runtimes;
    // A program's own functions come before those of its libraries.
    known.specifics = match mapping.origin {
        MappingKind::Program => opened.specifics.or(known.specifics),
        _ => known.specifics.or(opened.specifics),
    };
    let (runtime, instances) = (opened.runtime.as_ref()?, &mut known.instances);
    known.met |= runtime.runtime;
    (instances.len() < MAX_INSTANCES && instances.iter().all(|it| it.file != file)).then_some(())?;
    instances.push(Instance {
        session: runtime.start(mapping.start, mapping.offset)?,
        query: None,
        file,
        address: mapping.start,
        inspector: None,
    });
    runtime.has_tasks.then(|| instances.len() - 1)
}

/// Looks at the files that no stack has gone through. If one cannot be had, nothing is ruled out.
pub(super) fn take_census(cx: &mut Context, task: Task) -> Option<()> {
    let process = cx.pipeline.table.get_mut(task.pid)?;
    process.runtimes.census.absent = Some(0);
    // Without mappings, they are not known.
    process.memory.mappings().all().next()?;
    let ask = |it| {
        (
            resource_of(it),
            FileRequest::Mapped(process.describe(it, task)),
        )
    };
    let mut found = 0;
    for (resource, request) in Vec::from_iter(process.memory.unopened().map(ask)) {
        let job = move |opener: &dyn Opener| match open_one(opener, &request) {
            Ok(file) => Some(Recognised::of(&file).map_or(0, |it| it.runtime)),
            Err(refusal) => matches!(refusal, Denial::NotElf).then_some(0),
        };
        found |= cx.try_fetch(resource, job).ok()??;
    }
    cx.pipeline.table.get_mut(task.pid)?.runtimes.census.absent = Some(!found);
    Some(())
}

/// The generated code of every process that has run any, until it has been named.
#[derive(Default)]
pub(crate) struct Jits(pub Vec<Rc<RefCell<Jit>>>);

impl Jits {
    /// Prepares for a process's generated code. Gives an address in each file that must be placed
    /// before that can be walked.
    pub(super) fn greet(&mut self, cx: &mut Context, pid: i32) -> Option<Vec<u64>> {
        let process = cx
            .pipeline
            .table
            .get_mut(pid)
            .filter(|it| it.runtimes.jit.is_none())?;
        let jit = Rc::new(RefCell::new(Jit {
            pid,
            ..Jit::default()
        }));
        process.runtimes.jit = Some(Rc::clone(&jit));
        self.0.push(jit);
        let memory = &process.memory;
        let hosts = memory.mappings().all().filter(|it| is_library(&it.path));
        let unplaced = hosts
            .map(|it| it.start)
            .filter(|&it| memory.placement_at(it).is_none());
        Some(unplaced.take(MAX_HOSTS).collect())
    }
}

/// The mapping of an instance's file, as the broker takes it.
fn claim(cx: &Context, task: Task, index: usize) -> Option<protocol::MappingClaim> {
    let process = cx.pipeline.table.get(task.pid)?;
    let address = process.runtimes.instances.get(index)?.address;
    Some(process.describe(process.memory.mappings().at(address)?, task))
}

fn instance(cx: &mut Context, task: Task, index: usize) -> Option<&mut Instance> {
    cx.pipeline
        .table
        .get_mut(task.pid)?
        .runtimes
        .instances
        .get_mut(index)
}

/// Starts the inspector of an instance at the first question.
pub(crate) fn ask_inspector(
    cx: &mut Context,
    task: Task,
    index: usize,
    question: Vec<u8>,
) -> Option<Vec<u8>> {
    let known = instance(cx, task, index)?.inspector.clone();
    let milliseconds = match known {
        Some(_) => ANSWER_MILLISECONDS,
        None => FIRST_ANSWER_MILLISECONDS,
    };
    let (resource, limit) = (
        Resource::Process(task.pid),
        u64::from(milliseconds + 100) * SECOND / 1000,
    );
    let socket = known.unwrap_or_else(|| {
        let request = FileRequest::Inspector(claim(cx, task, index)?);
        let ticket = cx.submit(resource, move |opener| {
            open_one(opener, &request).ok().map(Arc::new)
        })?;
        cx.wait_for(&ticket, limit)?
    });
    let answer = socket.clone().and_then(|it| {
        let ticket = cx.submit(resource, move |_| inquire(&it, &question, milliseconds))?;
        cx.wait_for(&ticket, limit)?
    });
    // A late answer would be taken for that to the next question.
    instance(cx, task, index)?.inspector = Some(socket.filter(|_| answer.is_some()));
    answer
}

fn read_source(cx: &mut Context, task: Task, index: usize, path: Vec<u8>) -> Option<Vec<u8>> {
    let mapping = claim(cx, task, index).filter(|_| path.len() < 4096)?;
    let request = FileRequest::Source(protocol::MappingClaim {
        path,
        inode: None,
        ..mapping
    });
    fetch(cx, task.pid, move |opener| {
        let (file, mut text) = (open_one(opener, &request).ok()?, Vec::new());
        file.take(MAX_SOURCE)
            .read_to_end(&mut text)
            .ok()
            .map(|_| text)
    })
}

pub(super) fn run_query(cx: &mut Context, task: Task, index: usize) -> Option<()> {
    let (query, asked) = (instance(cx, task, index)?.query.take()?, time::now());
    // The process may not live much longer.
    if matches!(
        query,
        Query::Source(_)
            | Query::Inspect {
                is_pressing: true,
                ..
            }
    ) {
        cx.pace.hurry();
    }
    let result = match query.clone() {
        Query::WalkAgain => return None,
        Query::Source(path) => read_source(cx, task, index, path),
        Query::Inspect { question, .. } => ask_inspector(cx, task, index, question),
    };
    let Pipeline {
        table, unwinder, ..
    } = &mut cx.pipeline;
    let instance = table.get_mut(task.pid)?.runtimes.instances.get_mut(index)?;
    (instance.session).learn(
        query,
        result.as_deref(),
        asked,
        &mut unwinder.interleaver.catalog,
    );
    Some(())
}

/// Opens a JIT's files while its process and its container are there, and reads on in its dump.
pub(super) fn refresh_jit(cx: &mut Context, Need { task, time, .. }: Need) -> Option<()> {
    let process = cx.pipeline.table.get(task.pid)?;
    let (shared, now) = (
        Rc::clone(process.runtimes.jit.as_ref()?),
        time::now().max(time),
    );
    let jit = &mut *shared.borrow_mut();
    if !std::mem::replace(&mut jit.has_sought_dump, true)
        && let Some(marker) = (process
            .memory
            .mappings()
            .all()
            .filter(|it| is_dump_path(&it.path)))
        .max_by_key(|it| it.time)
    {
        let until = process
            .birth
            .filter(|it| !it.has_executed)
            .map(|it| it.time)
            .filter(|&it| it > marker.time)
            .unwrap_or(u64::MAX);
        let request = FileRequest::JitDump(process.describe(marker, task));
        let file = fetch(cx, task.pid, move |opener| open_one(opener, &request).ok());
        let reader = file.map(|file| Arc::new(Mutex::new((file, Dump::default()))));
        jit.dump = reader
            .map(|reader| OpenDump { reader, until })
            .or(jit.dump.take());
    }
    if jit.map.is_none() && now >= jit.sought_map.saturating_add(SECOND / 4) {
        jit.sought_map = now;
        jit.map = fetch(cx, task.pid, move |opener| {
            open_one(opener, &FileRequest::PerfMap(task.tid))
                .ok()
                .map(Arc::new)
        });
    }
    read_dump(cx, jit);
    jit.fresh_until = match (&jit.dump, &jit.map) {
        (Some(_), _) => now,
        (None, Some(_)) => u64::MAX,
        (None, None) => now.saturating_add(SECOND / 4),
    };
    Some(())
}
