//! Surveying each file that the recorded processes map, once.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_broker::protocol::{FileRequest, MappingClaim};
use unspool_capture::Settings;
use unspool_perf::record::Task;

use super::links::run;
use crate::engine::Engine;
use crate::files::Version;
use crate::host::{Opener, open_one};
use crate::need::Want;
use crate::processes::{Life, MappingKind};

/// The most files that are surveyed.
const MAX_FILES: usize = 4096;

/// A mapped file, with what it has.
pub type Find<S> = (MappingClaim, Version, Arc<S>);
type Surveyor<S> = dyn Fn(&dyn Opener, &MappingClaim, File) -> Option<S> + Send + Sync;

struct Surveys<S> {
    surveyor: Box<Surveyor<S>>,
    done: Mutex<FxHashMap<Version, Option<Arc<S>>>>,
}

pub struct Finder<S> {
    surveys: Arc<Surveys<S>>,
    /// Those that a command is going to map.
    files: Vec<Vec<u8>>,
    /// The starts and the paths of each process's mappings that have been looked at.
    seen: FxHashMap<i32, FxHashSet<(u64, Vec<u8>)>>,
    /// The processes that may have new files.
    pub changed: BTreeSet<i32>,
}

impl<S> Surveys<S> {
    fn find(&self, opener: &dyn Opener, mapping: MappingClaim) -> Option<Find<S>> {
        let file = open_one(opener, &FileRequest::Mapped(mapping.clone())).ok()?;
        let version = Version::of(&file)?.0;
        let (known, count) = self
            .done
            .lock()
            .map(|it| (it.get(&version).cloned(), it.len()))
            .ok()?;
        let survey = known.or_else(|| {
            let survey = (count < MAX_FILES)
                .then(|| (self.surveyor)(opener, &mapping, file))?
                .map(Arc::new);
            self.done.lock().ok()?.insert(version, survey.clone());
            Some(survey)
        });
        Some((mapping, version, survey??))
    }
}

impl<S: Send + Sync + 'static> Finder<S> {
    pub fn new(
        settings: &Settings,
        surveyor: impl Fn(&dyn Opener, &MappingClaim, File) -> Option<S> + Send + Sync + 'static,
    ) -> Self {
        let (surveyor, (done, seen, changed)) = (Box::new(surveyor), Default::default());
        Self {
            surveys: Arc::new(Surveys { surveyor, done }),
            files: settings
                .span_files
                .iter()
                .flat_map(|it| it.lines())
                .map(Into::into)
                .collect(),
            seen,
            changed,
        }
    }

    /// If that takes too long for now, the process counts as changed.
    fn search(
        &mut self,
        engine: &mut Engine,
        pid: i32,
        mappings: Vec<MappingClaim>,
    ) -> Vec<(i32, Find<S>)> {
        let (surveys, keys) = (
            Arc::clone(&self.surveys),
            Vec::from_iter(mappings.iter().map(|it| (it.start, it.path.clone()))),
        );
        let job = move |opener: &dyn Opener| {
            Vec::from_iter(
                mappings
                    .into_iter()
                    .filter_map(|it| Some((pid, surveys.find(opener, it)?))),
            )
        };
        let Some(finds) = (if keys.is_empty() {
            Some(Vec::new())
        } else {
            run(engine, job)
        }) else {
            self.changed.insert(pid);
            return Vec::new();
        };
        self.seen.entry(pid).or_default().extend(keys);
        finds
    }

    /// The files that a process has mapped since the last time.
    pub fn search_process(&mut self, engine: &mut Engine, pid: i32) -> Vec<(i32, Find<S>)> {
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
        let Some(process) = engine.process(pid) else {
            self.changed.insert(pid);
            return Vec::new();
        };
        let (files, seen) = (
            process.memory.mappings().all(),
            self.seen.entry(pid).or_default(),
        );
        let files =
            files.filter(|it| matches!(it.origin, MappingKind::File | MappingKind::Program));
        let new = files
            .map(|it| process.describe(it, task))
            .filter(|it| !seen.contains(&(it.start, it.path.clone())));
        let new = Vec::from_iter(new);
        self.search(engine, pid, new)
    }

    /// Those of the recording's targets, before it begins.
    pub fn search_targets(&mut self, engine: &mut Engine) -> Vec<(i32, Find<S>)> {
        let threads: Vec<(i32, i32)> = engine
            .cx
            .request_list(FileRequest::Threads)
            .unwrap_or_default();
        let mut finds = Vec::new();
        for pid in BTreeSet::from_iter(threads.into_iter().map(|it| it.0)) {
            let claim = |path: &Vec<u8>| MappingClaim {
                tid: pid,
                ancestors: Vec::new(),
                start: 0,
                end: 0,
                inode: None,
                path: path.clone(),
            };
            let claims = self.files.iter().map(claim).collect();
            finds.extend(match engine.awaits_exec() {
                true => self.search(engine, pid, claims),
                false => self.search_process(engine, pid),
            });
        }
        finds
    }

    /// The recording begins. Nothing has told of what the targets mapped since they were searched, such as the kernel's page for probes.
    pub fn catch_up(&mut self, engine: &mut Engine) {
        if !engine.awaits_exec() {
            engine.cx.pipeline.table.doubt_all();
            engine.fetcher.tasks.end_batch();
            self.changed.extend(self.seen.keys());
        }
    }

    /// Those of the processes that have changed, and still run.
    pub fn search_changed(&mut self, engine: &mut Engine) -> Vec<(i32, Find<S>)> {
        let mut pids = std::mem::take(&mut self.changed);
        pids.retain(|&pid| {
            engine
                .process(pid)
                .is_some_and(|it| it.life != Life::Exited)
        });
        pids.into_iter()
            .flat_map(|pid| self.search_process(engine, pid))
            .collect()
    }

    /// Its program has ended.
    pub fn forget(&mut self, pid: i32) {
        self.seen.remove(&pid);
    }

    pub fn surveys(&self) -> Vec<Arc<S>> {
        self.surveys
            .done
            .lock()
            .map(|it| it.values().flatten().cloned().collect())
            .unwrap_or_default()
    }
}
