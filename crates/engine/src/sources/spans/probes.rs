//! Finding the functions in each process's files, and having the broker probe them.

use std::fs::File;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_broker::protocol::{FileRequest, MappingClaim};
use unspool_capture::{Lack, Timing};
use unspool_perf::record::Task;

use super::calls::{RETURN_SITE, ReturnSite, cookie};
use super::sites::Survey;
use crate::engine::Engine;
use crate::files::Version;
use crate::host::{Opener, Resource, open_one};
use crate::need::Want;
use crate::processes::MappingKind;
use crate::span_words::Word;
use crate::time::{self, SECOND};

/// The symbols of a browser take some seconds.
const MAX_WAIT: u64 = 20 * SECOND;
/// The most files that are searched, and those that are for the nearest names.
const MAX_FILES: usize = 4096;
const MAX_FILES_FOR_NEAREST: usize = 256;
/// Each is a descriptor, and closing it takes some milliseconds.
const MAX_LINKS: usize = 2048;

type Surveys = FxHashMap<Version, Option<Arc<Survey>>>;
/// A file that has some of the functions.
pub(super) type Find = (MappingClaim, Version, Arc<Survey>);

#[derive(Default)]
struct Probed {
    /// The starts and the paths of the mappings that have been looked at.
    mappings: FxHashSet<(u64, Vec<u8>)>,
    files: FxHashSet<Version>,
    /// With the number of each one's name.
    links: Vec<(u16, File)>,
}

pub(super) struct Probes {
    pub words: Arc<[Word]>,
    can_probe: bool,
    surveys: Arc<Mutex<Surveys>>,
    processes: FxHashMap<i32, Probed>,
    /// The names that were called too often.
    pub dropped: FxHashSet<u16>,
    /// Those that were found, whether or not they could be probed.
    pub found: FxHashSet<String>,
}

fn run<T: Send + 'static>(
    engine: &mut Engine,
    job: impl FnOnce(&dyn Opener) -> T + Send + 'static,
) -> Option<T> {
    let ticket = engine.cx.submit(Resource::Symbols, job)?;
    engine.cx.wait_for(&ticket, MAX_WAIT)
}

fn survey(
    opener: &dyn Opener,
    mapping: MappingClaim,
    words: &[Word],
    surveys: &Mutex<Surveys>,
) -> Option<Find> {
    let file = open_one(opener, &FileRequest::Mapped(mapping.clone())).ok()?;
    let version = Version::of(&file)?.0;
    let (known, count) = surveys
        .lock()
        .map(|it| (it.get(&version).cloned(), it.len()))
        .ok()?;
    let survey = known.or_else(|| {
        let survey = (count < MAX_FILES)
            .then(|| Survey::of(opener, &mapping, file, words))?
            .map(Arc::new);
        surveys.lock().ok()?.insert(version, survey.clone());
        Some(survey)
    });
    Some((mapping, version, survey??)).filter(|it| !it.2.targets.is_empty())
}

/// Closing a link waits for a grace period.
fn close(engine: &mut Engine, links: Vec<(u16, File)>) {
    if let Some(&(name, _)) = links.first() {
        engine
            .cx
            .submit(Resource::Probes(name), move |_| drop(links));
    }
}

impl Probes {
    pub fn new(words: Vec<Word>, can_probe: bool) -> Self {
        let (surveys, processes, dropped, found) = Default::default();
        Self {
            words: words.into(),
            can_probe,
            surveys,
            processes,
            dropped,
            found,
        }
    }

    /// None if that takes too long for now.
    pub fn search(&self, engine: &mut Engine, mappings: Vec<MappingClaim>) -> Option<Vec<Find>> {
        let (words, surveys) = (Arc::clone(&self.words), Arc::clone(&self.surveys));
        run(engine, move |opener| {
            Vec::from_iter(
                mappings
                    .into_iter()
                    .filter_map(|it| survey(opener, it, &words, &surveys)),
            )
        })
    }

    /// The same for the files that a process has mapped since the last time.
    pub fn search_process(&mut self, engine: &mut Engine, pid: i32) -> Option<Vec<Find>> {
        let (task, epoch) = (
            Task { pid, tid: pid },
            engine.cx.pipeline.table.loss_epoch(),
        );
        if engine
            .process(pid)
            .is_none_or(|it| !it.is_ready(true, epoch))
        {
            engine.satisfy(Want::Process, task, engine.now());
        }
        let (process, seen) = (
            engine.process(pid)?,
            &self.processes.entry(pid).or_default().mappings,
        );
        let files = process
            .memory
            .mappings()
            .all()
            .filter(|it| matches!(it.origin, MappingKind::File | MappingKind::Program));
        let key = |it: &MappingClaim| (it.start, it.path.clone());
        let new = Vec::from_iter(
            files
                .map(|it| process.describe(it, task))
                .filter(|it| !seen.contains(&key(it))),
        );
        let keys = Vec::from_iter(new.iter().map(key));
        let finds = if new.is_empty() {
            Vec::new()
        } else {
            self.search(engine, new)?
        };
        self.processes.entry(pid).or_default().mappings.extend(keys);
        Some(finds)
    }

    fn link(
        &mut self,
        engine: &mut Engine,
        pid: i32,
        name: u16,
        request: FileRequest,
    ) -> Option<()> {
        let count: usize = self.processes.values().map(|it| it.links.len()).sum();
        let link = (count < MAX_LINKS)
            .then(|| run(engine, move |opener| open_one(opener, &request).ok()))???;
        self.processes
            .entry(pid)
            .or_default()
            .links
            .push((name, link));
        Some(())
    }

    /// `is_late` says that the process may have run that code already.
    pub fn place(
        &mut self,
        engine: &mut Engine,
        pid: i32,
        (mapping, version, survey): Find,
        is_late: bool,
    ) {
        if !self.processes.entry(pid).or_default().files.insert(version) {
            return;
        }
        for target in &survey.targets {
            self.found.insert(target.name.clone());
            let name = (self.can_probe && target.sites.is_some())
                .then(|| engine.span_name(Timing::Probes, &target.name));
            let lack = match (name, &target.sites) {
                _ if !self.can_probe => Lack::NeedsProbes,
                (Some(Some(name)), Some(sites)) if !self.dropped.contains(&name) => {
                    let sites = sites
                        .iter()
                        .map(|&[offset, semaphore, bits]| [offset, semaphore, cookie(name, bits)]);
                    match self.link(
                        engine,
                        pid,
                        name,
                        FileRequest::Probes(mapping.clone(), sites.collect()),
                    ) {
                        Some(()) if !is_late => continue,
                        None if !is_late || !engine.cx.pipeline.table.upcoming.is_leaving(pid) => {
                            Lack::ProbeRefused
                        }
                        _ => Lack::ProbedLate,
                    }
                }
                (None, _) => Lack::NoSafeProbe,
                _ => continue,
            };
            engine.lacks(lack, 1, &target.name);
        }
    }

    /// A call that ends in a jump is seen to end only where it returns to.
    pub fn place_return_site(
        &mut self,
        engine: &mut Engine,
        (pid, name, address): ReturnSite,
    ) -> Option<u64> {
        let process = engine
            .process(pid)
            .filter(|_| !self.dropped.contains(&name))?;
        let mapping = process.memory.mappings().at(address);
        let mapping =
            mapping.filter(|it| matches!(it.origin, MappingKind::File | MappingKind::Program))?;
        let site = [
            address - mapping.start + mapping.offset,
            0,
            cookie(name, RETURN_SITE.into()),
        ];
        let request = FileRequest::Probes(
            process.describe(mapping, Task { pid, tid: pid }),
            vec![site],
        );
        self.link(engine, pid, name, request).map(|()| time::now())
    }

    pub fn drop_name(&mut self, engine: &mut Engine, name: u16) {
        self.dropped.insert(name);
        let links = self
            .processes
            .values_mut()
            .flat_map(|it| it.links.extract_if(.., |it| it.0 == name));
        close(engine, links.collect());
    }

    /// Its probes stay, since they are in files.
    pub fn exec(&mut self, pid: i32) {
        self.processes
            .entry(pid)
            .and_modify(|it| it.mappings.clear());
    }

    pub fn forget(&mut self, engine: &mut Engine, is_meant: impl Fn(i32) -> bool) {
        let gone = self.processes.extract_if(|&pid, _| is_meant(pid));
        close(engine, gone.flat_map(|it| it.1.links).collect());
    }

    fn all_surveys(&self) -> Vec<Arc<Survey>> {
        self.surveys
            .lock()
            .map(|it| it.values().flatten().cloned().collect())
            .unwrap_or_default()
    }

    pub fn has_met_runtime(&self) -> bool {
        self.all_surveys().iter().any(|it| it.is_runtime)
    }

    /// The word with this number, and the names that are most like it, each on a line.
    pub fn with_nearest(&self, engine: &mut Engine, word: usize) -> String {
        let (words, surveys) = (Arc::clone(&self.words), self.all_surveys());
        let of_files = run(engine, move |_| {
            Vec::from_iter(
                surveys
                    .iter()
                    .take(MAX_FILES_FOR_NEAREST)
                    .flat_map(|it| it.nearest(&words[word])),
            )
        });
        let of_languages = engine
            .cx
            .pipeline
            .unwinder
            .interleaver
            .catalog
            .names()
            .filter(|it| !it.starts_with(b"[") && self.words[word].usdt().is_none())
            .map(|it| String::from_utf8_lossy(it).into());
        let nearest = self.words[word].nearest(of_files.into_iter().flatten().chain(of_languages));
        [vec![self.words[word].text.clone()], nearest]
            .concat()
            .join("\n")
    }
}
