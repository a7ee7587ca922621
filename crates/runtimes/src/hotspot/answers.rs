//! What a JVM's inspector has said, and for which samples that holds.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::{Lack, Role, RuntimeFunction};

use super::talk::{Age, BlobId, JavaScope, JvmAnswer, JvmQuery, JvmVersion, Method, Spot, SpotKey};
use crate::catalog::LineMap;
use crate::{Catalog, Query};

/// Past this many addresses of one kind, all are asked for again.
const MAX_KEPT: usize = 1 << 19;
/// An old version of a method is freed if it is on no stack this long after a collection, in nanoseconds.
const RESPITE: u64 = 50_000_000;
/// A JVM that has collected, or put one thing in another's place, is expected to go on for this long.
const RESTLESS_FOR: u64 = 1_000_000_000;

/// A method with its number in the catalog.
#[derive(PartialEq)]
pub struct NamedMethod {
    function: u32,
    pub bytecode: Range<u64>,
    lines: LineMap,
}

impl JavaScope {
    pub fn function(&self) -> RuntimeFunction<'_> {
        let (role, name) = match &self.name[..] {
            "" => (Role::Gap, "[unknown Java frames]"),
            name if self.is_hidden => (Role::Stub, name),
            name if self.is_enclosing => (Role::Enclosing, name),
            name => (Role::Language, name),
        };
        RuntimeFunction::new(role, name.as_bytes())
            .defined_at(self.file.as_bytes(), self.first_line)
    }
}

impl NamedMethod {
    pub fn new(method: Method, catalog: &mut Catalog) -> Self {
        Self {
            function: catalog.function(method.scope.function()),
            bytecode: method.bytecode,
            lines: method.lines,
        }
    }

    /// The address that stands for it at one of its bytecodes.
    pub fn at(&self, bytecode: Option<u64>, catalog: &mut Catalog) -> u64 {
        let line = bytecode.map_or(0, |it| self.lines.at((it - self.bytecode.start) as u32));
        catalog.address(self.function, line)
    }
}

/// The answer on one address of a method.
struct Lease {
    method: Option<(NamedMethod, Age)>,
    /// When it was last given, and the time of the sample that it was asked for.
    given: u64,
    sampled: u64,
}

#[derive(Default)]
pub struct JvmAnswers {
    /// Empty until the version has been asked for.
    pub name: String,
    pub version: JvmVersion,
    /// Why the walker is left to guess, if it is.
    pub refusal: Option<Lack>,
    /// The addresses of the interpreter, once that has been met.
    pub interpreter: Range<u64>,
    /// With the time of the sample that has it.
    question: Option<(JvmQuery, u64)>,
    /// Whether the process is gone.
    is_gone: bool,
    /// Whether its inspector is.
    is_mute: bool,
    /// When that last gave an answer.
    heard: u64,
    /// When it was last asked for changes, and what it said.
    checked: u64,
    quiet_since: u64,
    restless_until: u64,

    noted: FxHashMap<(u64, bool, BlobId), Option<Spot>>,
    unnoted: FxHashMap<(u64, bool), Option<Spot>>,
    /// Whether any of those is of a place that had no blob.
    has_voids: bool,
    methods: FxHashMap<u64, Lease>,
}

/// A spot, and whether it is known to have been so at the sample.
pub type DatedSpot<'a> = Option<(&'a Spot, bool)>;

impl JvmAnswers {
    pub fn ask(&mut self, question: JvmQuery, time: u64) -> Result<(), Query> {
        if self.is_mute {
            return Ok(());
        }
        self.question = Some((question, time));
        Err(Query::Inspect {
            is_pressing: question != JvmQuery::Changes || time <= self.restless_until,
            question: postcard::to_stdvec(&question).unwrap_or_default(),
        })
    }

    /// Whether nothing is likely to have changed up to a time, for want of a way to ask.
    fn was_calm(&self, time: u64) -> bool {
        let is_recent = !self.is_mute || time <= self.heard.saturating_add(RESTLESS_FOR);
        self.heard > self.restless_until && is_recent
    }

    /// Whether the changes up to a time are known. Those of a JVM's last moment never are.
    fn check(&mut self, time: u64) -> Result<bool, Query> {
        if time > self.checked && !self.is_gone {
            self.ask(JvmQuery::Changes, time)?;
        }
        Ok(time <= self.checked || self.was_calm(time))
    }

    pub fn knows(&self, address: u64, stamp: BlobId) -> bool {
        let has = |is_return| self.noted.contains_key(&(address, is_return, stamp));
        has(true) || has(false)
    }

    pub fn spot(&mut self, key: SpotKey, time: u64) -> Result<DatedSpot<'_>, Query> {
        let ((address, is_return, noted), question) = (key, JvmQuery::Spot(key));
        if !self.version.code.contains(&address) {
            return Ok(None);
        }
        if let Some(stamp) = noted {
            let key = (address, is_return, stamp);
            if !self.noted.contains_key(&key) {
                self.ask(question, time)?;
            }
            let spot = self.noted.get(&key).and_then(Option::as_ref);
            return Ok(spot.map(|it| (it, true)));
        }
        let is_lasting = match self.unnoted.get(&(address, is_return)) {
            Some(spot) => spot.as_ref().is_some_and(|it| it.age.is_lasting),
            None => self.ask(question, time).map(|()| true)?,
        };
        let is_current = is_lasting || self.check(time)?;
        let spot = self
            .unnoted
            .get(&(address, is_return))
            .and_then(Option::as_ref);
        Ok(spot.map(|it| (it, is_current && it.age.since <= time)))
    }

    /// The method that was at an address at a time. `fits` says whether a frame bears one out, if
    /// it can tell.
    pub fn method(
        &mut self,
        address: u64,
        time: u64,
        fits: impl Fn(&NamedMethod) -> Option<bool>,
    ) -> Result<Option<&NamedMethod>, Query> {
        let holds = match self.methods.get(&address) {
            None => false,
            Some(lease) if time <= lease.given => true,
            Some(Lease { method: None, .. }) => false,
            Some(lease) if lease.method.as_ref().is_some_and(|it| it.1.is_lasting) => true,
            // What has been on a stack since the last collection is freed only after the next.
            Some(&Lease { sampled, .. }) => {
                self.check(time)? && sampled >= self.quiet_since.saturating_add(RESPITE)
            }
        };
        let is_new = !self.methods.contains_key(&address);
        if !holds && (is_new || !self.is_gone) {
            self.ask(JvmQuery::Method(address), time)?;
        }
        let holds = holds || self.was_calm(time);
        let method = self.methods.get(&address).and_then(|it| it.method.as_ref());
        let was_there = |(named, age): &&(NamedMethod, Age)| {
            let is_old_enough = age.since <= time;
            holds && fits(named).map_or(is_old_enough, |it| it && (is_old_enough || age.is_lasting))
        };
        Ok(method.filter(was_there).map(|it| &it.0))
    }

    /// Takes the time of a collection or of a replacement, or 0.
    fn note_change(&mut self, time: u64) {
        if time != 0 {
            self.restless_until = self.restless_until.max(time.saturating_add(RESTLESS_FOR));
        }
    }

    fn take_spot(
        &mut self,
        (mut spot, scopes): (Spot, Vec<JavaScope>),
        catalog: &mut Catalog,
    ) -> Spot {
        let address = |scope: &JavaScope| catalog.label(scope.function(), scope.line);
        spot.frames = scopes.iter().map(address).collect();
        self.note_change(spot.age.since);
        if spot.interpreted.is_some() {
            self.interpreter = spot.blob.clone();
        }
        spot
    }

    fn keep_spot(&mut self, (address, is_return, noted): SpotKey, spot: Option<Spot>) {
        self.has_voids |= noted.is_none() && spot.as_ref().is_none_or(|it| it.blob.is_empty());
        match noted {
            Some(stamp) => self.noted.insert((address, is_return, stamp), spot),
            None => self.unnoted.insert((address, is_return), spot),
        };
    }

    fn keep_method(&mut self, address: u64, mut lease: Lease) {
        self.note_change(lease.method.as_ref().map_or(0, |it| it.1.since));
        if let Some((old, age)) = self.methods.remove(&address).and_then(|it| it.method) {
            match &mut lease.method {
                // In a restless JVM, another may have had the place in between.
                Some((new, _)) if *new == old && lease.sampled <= self.restless_until => {}
                Some((new, its_age)) if *new == old => its_age.since = age.since,
                _ => self.note_change(lease.given),
            }
        }
        self.methods.insert(address, lease);
    }

    fn take_changes(&mut self, gone: Vec<u64>, quiet_since: u64, time: u64) {
        self.note_change(if gone.is_empty() { quiet_since } else { time });
        if std::mem::take(&mut self.has_voids) || !gone.is_empty() {
            let gone = FxHashSet::from_iter(gone);
            let stays = |it: &Spot| !it.blob.is_empty() && !gone.contains(&it.blob.start);
            self.unnoted.retain(|_, it| it.as_ref().is_some_and(stays));
        }
        (self.checked, self.quiet_since) = (time, quiet_since);
    }

    /// Takes the answer to the question, which was asked at `time`.
    pub fn learn(&mut self, answer: Option<JvmAnswer>, time: u64, catalog: &mut Catalog) {
        let sizes = [self.noted.len(), self.unnoted.len(), self.methods.len()];
        if sizes.iter().any(|&it| it >= MAX_KEPT) {
            (self.noted, self.unnoted, self.methods) = Default::default();
        }
        let Some((question, sampled)) = self.question.take() else {
            return;
        };
        let given = time.max(sampled);
        if !matches!(answer, None | Some(JvmAnswer::Unreadable)) {
            self.heard = given;
        }
        let lease = |method| Lease {
            method,
            given,
            sampled,
        };
        match (question, answer) {
            (JvmQuery::Version(_), Some(JvmAnswer::Version(version))) => {
                self.name = format!("HotSpot {}", version.major);
                self.refusal = (!version.is_known).then_some(Lack::UnknownVersion);
                self.version = version;
            }
            (JvmQuery::Version(_), _) => {
                (self.name, self.refusal) = ("a JVM".into(), Some(Lack::NoAccess))
            }
            (JvmQuery::Spot(key), Some(JvmAnswer::Spot(spot))) => {
                let spot = spot.map(|it| self.take_spot(it, catalog));
                self.keep_spot(key, spot);
            }
            (JvmQuery::Method(address), Some(JvmAnswer::Method(method))) => {
                let method = method.map(|(it, age)| (NamedMethod::new(it, catalog), age));
                self.keep_method(address, lease(method));
            }
            (JvmQuery::Changes, Some(JvmAnswer::Changes { blobs, quiet_since })) => {
                self.take_changes(blobs, quiet_since, given)
            }
            (question, answer) => {
                (self.is_gone, self.is_mute) =
                    (true, !matches!(answer, Some(JvmAnswer::Unreadable)));
                match question {
                    JvmQuery::Spot(key) => self.keep_spot(key, None),
                    JvmQuery::Method(address) => {
                        self.methods.entry(address).or_insert(lease(None));
                    }
                    _ => {}
                }
            }
        }
    }
}
