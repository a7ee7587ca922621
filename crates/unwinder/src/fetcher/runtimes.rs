//! Fetching what a language's frames need: answers, sources, and the files of JITs.

use std::cell::RefCell;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, poll};
use unspool_broker::protocol::{self, Channel, Request};
use unspool_perf::record::Task;
use unspool_runtimes::jit::{Dump, is_dump_path};
use unspool_runtimes::{Errand, MAX_ANSWER};

use super::Fetcher;
use crate::clock::{self, SECOND};
use crate::files::FileId;
use crate::flow::Flow;
use crate::track::Need;
use crate::track::guests::{Guest, Jit, MAX_GUESTS, OpenDump};
use crate::track::mappings::{Mapping, Origin};
use crate::workers::Subject;

const MAX_SOURCE: u64 = 8 << 20;
/// An inspector that is silent for this long is given up.
const ANSWER_MILLISECONDS: u16 = 900;

fn open(lane: &Channel, request: &Request) -> Option<File> {
    lane.ask(request).ok()?.ok()?.pop().map(File::from)
}

fn inquire(mut socket: &File, question: &[u8]) -> Option<Vec<u8>> {
    socket.write_all(question).ok()?;
    let mut ready = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
    (poll(&mut ready, ANSWER_MILLISECONDS) == Ok(1)).then_some(())?;
    let mut answer = [0; MAX_ANSWER];
    let length = socket.read(&mut answer).ok()?;
    Some(answer[..length].into())
}

/// Has a worker ask the broker, unless that is of a release which would take it for a breach.
fn fetch<T: Send + 'static>(
    flow: &mut Flow,
    pid: i32,
    job: impl FnOnce(&Channel) -> Option<T> + Send + 'static,
) -> Option<T> {
    flow.broker_knows_runtimes.then_some(())?;
    flow.try_fetch(Subject::Process(pid), job).ok()?
}

/// Takes in what a process's dump has gained.
pub(crate) fn read_dump(flow: &mut Flow, jit: &mut Jit) -> Option<()> {
    let OpenDump { reader, until } = jit.dump.clone()?;
    let job = move |_: &Channel| {
        let (file, dump) = &mut *reader.lock().ok()?;
        Some(dump.read(file))
    };
    let Some(mut loads) = fetch(flow, jit.pid, job) else {
        // What a stalled job still reads would be missed, and with it some replacements.
        (jit.dump, jit.code.is_full) = (None, true);
        return None;
    };
    loads.retain(|it| it.time <= until);
    jit.code.add(loads);
    Some(())
}

impl Fetcher {
    /// Starts a session if a mapping's file is a runtime's.
    pub(super) fn greet_runtime(
        flow: &mut Flow,
        pid: i32,
        file: FileId,
        mapping: &Mapping,
    ) -> Option<()> {
        let opened = &flow.tracker.files.loaded.get(&file)?.opened;
        let process = flow.tracker.processes.get_mut(&pid)?;
        // A program's own functions come before those of its libraries.
        process.specifics = match mapping.origin {
            Origin::Program => opened.specifics.or(process.specifics),
            _ => process.specifics.or(opened.specifics),
        };
        let (runtime, guests) = (opened.runtime.as_ref()?, &mut process.guests);
        (guests.len() < MAX_GUESTS && guests.iter().all(|it| it.file != file)).then_some(())?;
        guests.push(Guest {
            session: runtime.start(mapping.start, mapping.offset)?,
            file,
            address: mapping.start,
            inspector: None,
        });
        Some(())
    }

    /// Prepares for a process's generated code.
    pub(super) fn greet_jit(&mut self, flow: &mut Flow, need: Need) -> Option<()> {
        let pid = need.task.pid;
        let process = flow
            .tracker
            .processes
            .get_mut(&pid)
            .filter(|it| it.jit.is_none())?;
        let jit = Rc::new(RefCell::new(Jit {
            pid,
            ..Jit::default()
        }));
        process.jit = Some(Rc::clone(&jit));
        flow.tracker.jits.push(jit);
        let libraries = unspool_runtimes::ALL.iter().filter_map(|it| it.library());
        let hosts = libraries.filter_map(|name| {
            let is_named =
                |it: &&Mapping| it.path.windows(name.len()).any(|it| it == name.as_bytes());
            Some(process.mappings.all().find(is_named)?.start)
                .filter(|&it| process.placement_at(it).is_none())
        });
        for address in Vec::from_iter(hosts) {
            self.place(flow, need, address);
        }
        Some(())
    }

    pub(super) fn run_errand(flow: &mut Flow, task: Task, index: usize) -> Option<()> {
        let process = flow.tracker.processes.get(&task.pid)?;
        let guest = process.guests.get(index)?;
        let mapping = process
            .mappings
            .at(guest.address)
            .map(|it| process.describe(it, task));
        let (mut inspector, asked) = (guest.inspector.clone(), clock::now());
        // The process may not live much longer.
        if guest.session.is_pressing() {
            flow.pace.hurry();
        }
        let result = match guest.session.errand()? {
            Errand::Source(path) => mapping.filter(|_| path.len() < 4096).and_then(|mapping| {
                let request = Request::Source(protocol::Mapping {
                    path,
                    inode: None,
                    ..mapping
                });
                fetch(flow, task.pid, move |lane| {
                    let mut text = Vec::new();
                    open(lane, &request)?
                        .take(MAX_SOURCE)
                        .read_to_end(&mut text)
                        .ok()?;
                    Some(text)
                })
            }),
            Errand::Inspect(question) => {
                let socket = inspector.get_or_insert_with(|| {
                    let request = Request::Inspector(mapping?);
                    fetch(flow, task.pid, move |lane| {
                        open(lane, &request).map(Arc::new)
                    })
                });
                let answer = socket
                    .clone()
                    .and_then(|it| fetch(flow, task.pid, move |_| inquire(&it, &question)));
                // A late answer would be taken for that to the next question.
                socket.take_if(|_| answer.is_none());
                answer
            }
        };
        let guest = flow
            .tracker
            .processes
            .get_mut(&task.pid)?
            .guests
            .get_mut(index)?;
        guest.inspector = inspector;
        guest
            .session
            .learn(result.as_deref(), asked, &mut flow.tracker.loom.catalog);
        Some(())
    }

    /// Opens a JIT's files while its process and its container are there, and reads on in its dump.
    pub(super) fn refresh_jit(flow: &mut Flow, Need { task, time, .. }: Need) -> Option<()> {
        let process = flow.tracker.processes.get(&task.pid)?;
        let (shared, now) = (Rc::clone(process.jit.as_ref()?), clock::now().max(time));
        let jit = &mut *shared.borrow_mut();
        if !std::mem::replace(&mut jit.has_sought_dump, true)
            && let Some(marker) = (process.mappings.all().filter(|it| is_dump_path(&it.path)))
                .max_by_key(|it| it.time)
        {
            let until = process
                .forked_at
                .filter(|&it| it > marker.time)
                .unwrap_or(u64::MAX);
            let request = Request::JitDump(process.describe(marker, task));
            let file = fetch(flow, task.pid, move |lane| open(lane, &request));
            let reader = file.map(|file| Arc::new(Mutex::new((file, Dump::default()))));
            jit.dump = reader
                .map(|reader| OpenDump { reader, until })
                .or(jit.dump.take());
        }
        if jit.map.is_none() && now >= jit.sought_map + SECOND / 4 {
            jit.sought_map = now;
            jit.map = fetch(flow, task.pid, move |lane| {
                open(lane, &Request::PerfMap(task.tid)).map(Arc::new)
            });
        }
        read_dump(flow, jit);
        jit.fresh_until = match (&jit.dump, &jit.map) {
            (Some(_), _) => now,
            (None, Some(_)) => u64::MAX,
            (None, None) => now + SECOND / 4,
        };
        Some(())
    }
}
