//! Finding the functions in each process's files, and having the broker probe them.

use std::fs::File;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_broker::protocol::MappingClaim;
use unspool_capture::{Lack, Settings, Timing};
use unspool_perf::record::Task;

use super::calls::{RETURN_SITE, ReturnSite, cookie};
use super::sites::Survey;
use crate::engine::Engine;
use crate::files::Version;
use crate::processes::MappingKind;
use crate::sources::probes::{Find, Finder, close, link, run};
use crate::span_words::Word;
use crate::time;

/// The most files that are searched for the nearest names.
const MAX_FILES_FOR_NEAREST: usize = 256;
/// Each is a descriptor, and closing it takes some milliseconds.
const MAX_LINKS: usize = 2048;

#[derive(Default)]
struct Probed {
    files: FxHashSet<Version>,
    /// With the number of each one's name.
    links: Vec<(u16, File)>,
}

pub(super) struct Probes {
    pub words: Arc<[Word]>,
    can_probe: bool,
    pub finder: Finder<Survey>,
    processes: FxHashMap<i32, Probed>,
    /// The names that were called too often.
    pub dropped: FxHashSet<u16>,
    /// Those that were found, whether or not they could be probed.
    pub found: FxHashSet<String>,
}

fn close_named(engine: &mut Engine, links: impl Iterator<Item = (u16, File)>) {
    let (names, links): (Vec<_>, _) = links.unzip();
    close(engine, names.first().copied().unwrap_or(0), links);
}

impl Probes {
    pub fn new(words: Vec<Word>, settings: &Settings, can_probe: bool) -> Self {
        let (words, (processes, dropped, found)) = (Arc::<[Word]>::from(words), Default::default());
        let sought = Arc::clone(&words);
        let finder = Finder::new(settings, move |opener, mapping, file| {
            Survey::of(opener, mapping, file, &sought)
        });
        Self {
            words,
            can_probe,
            finder,
            processes,
            dropped,
            found,
        }
    }

    fn link(
        &mut self,
        engine: &mut Engine,
        (pid, name): (i32, u16),
        mapping: MappingClaim,
        sites: Vec<[u64; 3]>,
    ) -> Option<()> {
        let count: usize = self.processes.values().map(|it| it.links.len()).sum();
        let link = (count < MAX_LINKS).then(|| link(engine, mapping, sites))??;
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
        (pid, (mapping, version, survey)): (i32, Find<Survey>),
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
                    match self.link(engine, (pid, name), mapping.clone(), sites.collect()) {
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
        let mapping = process.describe(mapping, Task { pid, tid: pid });
        self.link(engine, (pid, name), mapping, vec![site])
            .map(|()| time::now())
    }

    pub fn drop_name(&mut self, engine: &mut Engine, name: u16) {
        self.dropped.insert(name);
        let links = self
            .processes
            .values_mut()
            .flat_map(|it| it.links.extract_if(.., |it| it.0 == name));
        close_named(engine, links);
    }

    pub fn forget(&mut self, engine: &mut Engine, is_meant: impl Fn(i32) -> bool) {
        let gone = self.processes.extract_if(|&pid, _| is_meant(pid));
        close_named(engine, gone.flat_map(|it| it.1.links));
    }

    pub fn has_met_runtime(&self) -> bool {
        self.finder.surveys().iter().any(|it| it.is_runtime)
    }

    /// The word with this number, and the names that are most like it, each on a line.
    pub fn with_nearest(&self, engine: &mut Engine, word: usize) -> String {
        let (words, surveys) = (Arc::clone(&self.words), self.finder.surveys());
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
