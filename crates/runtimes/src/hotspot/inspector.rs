//! Answering questions from a JVM's memory.

use std::os::unix::fs::FileExt;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_sys::runtime::now;
use unspool_unwind::Explorer;

use super::code_cache::{Blob, CodeCache, is_alive};
use super::collections::Collections;
use super::isa::{BY_RECORD, ISA};
use super::methods::{self, Classes};
use super::objects::JavaHeap;
use super::structs::{FIELDS, JvmLayout, Vm, VmStructs};
use super::talk::{Age, Duty, JavaScope, JvmAnswer, JvmQuery, JvmVersion, Spot, SpotKey};
use super::virtual_threads::VirtualThreads;
use super::waiting::Waiting;
use super::{interpreter, nmethod, stubs};
use crate::memory::Memory;
use crate::runtime::BoxedInspector;
use crate::tasks::{News, Pass, QUESTION, TaskInspector, TaskReader, Tracker};
use crate::{Exports, Inspector, Rest};

/// As many addresses as fit into an answer.
const MAX_CHANGES: usize = crate::MAX_ANSWER / 16;
const MAX_PREPARED: usize = 1 << 16;
/// The most methods that are kept with one blob.
const MAX_BLOB_METHODS: usize = 1024;
/// What a collection has found unused is freed within this many nanoseconds.
const AFTERMATH: u64 = 1_000_000_000;
/// Up to JDK 19 it also frees code without one, two passes over all of it after its last use.
const SWEPT_EVERY: u64 = 500_000_000;
const FREEZER: &str = "jdk.internal.vm.Continuation.doYield";

struct JvmInspector<'a> {
    memory: &'a dyn FileExt,
    major: u64,
    /// None for a version that is not known.
    layout: Option<JvmLayout>,
    records_inlining: bool,
    code: CodeCache,
    classes: Classes,
    collections: Collections,
    swept: u64,
    /// Where Java returns to native code, once the JVM has made that.
    call_stub_return: u64,
    explorer: Explorer,
    /// Set if waits are recorded.
    waiting: Option<Waiting>,
    prepared: FxHashMap<JvmQuery, Vec<u8>>,
    virtual_threads: Option<VirtualThreads>,
}

impl Inspector for JvmInspector<'_> {
    fn answer(&mut self, question: &[u8]) -> Option<Vec<u8>> {
        let question = postcard::from_bytes(question).ok()?;
        match (self.work_out(question), self.prepared.get(&question)) {
            (JvmAnswer::Unreadable, Some(prepared)) => Some(prepared.clone()),
            (answer, _) => postcard::to_stdvec(&answer).ok(),
        }
    }

    fn prepare(&mut self) -> Option<Rest> {
        let (waiting, layout) = self.waiting.as_mut().zip(self.layout)?;
        let vm = Vm(self.memory, &layout);
        // The list of threads may just be changing.
        let mut questions = waiting
            .news(vm, |it| self.code.holds(it))
            .unwrap_or_default();
        let mut seen = FxHashSet::default();
        questions.retain(|&it| seen.insert(it));
        for question in questions {
            if self.prepared.len() == MAX_PREPARED {
                (self.prepared, self.waiting) = (FxHashMap::default(), Some(Waiting::default()));
            }
            let answer = self.work_out(question);
            if let JvmAnswer::Spot(Some(_)) | JvmAnswer::Method(Some(_)) = answer {
                self.prepared
                    .extend(postcard::to_stdvec(&answer).map(|it| (question, it)));
            }
        }
        (!vm.is_gone()).then_some(Rest::FOR_WAITS)
    }
}

/// A JVM's tables and flags are read at a session's first question, which shows that it has started.
struct Deferred<'a> {
    file: Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
    started: TaskInspector<JvmInspector<'a>>,
}

impl Inspector for Deferred<'_> {
    fn answer(&mut self, question: &[u8]) -> Option<Vec<u8>> {
        match (&mut self.started.reader, question == QUESTION) {
            (None, true) => postcard::to_stdvec(&News::End(Pass::NoTasks)).ok(),
            (Some(_), true) => self.started.answer(question),
            (Some(jvm), _) => jvm.answer(question),
            (jvm, _) => (jvm.insert(JvmInspector::new(&self.file, self.bias, self.memory)?))
                .answer(question),
        }
    }

    fn prepare(&mut self) -> Option<Rest> {
        self.started.reader.as_mut()?.prepare()
    }
}

pub fn start<'a>(
    file: &Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    file.find(FIELDS)?;
    Some(Box::new(Deferred {
        file: file.clone(),
        bias,
        memory,
        started: TaskInspector::new(None),
    }))
}

impl TaskReader for JvmInspector<'_> {
    fn step(&mut self, tracker: &mut Tracker) -> Option<Pass> {
        let (layout, mut threads) = (self.layout?, self.virtual_threads.take()?);
        let vm = Vm(self.memory, &layout);
        let pass = threads.step(vm, &mut |pc| self.spot(vm, (pc, true, None)), tracker);
        self.virtual_threads = Some(threads);
        (pass == Pass::GoesOn || !vm.is_gone()).then_some(pass)
    }
}

impl<'a> JvmInspector<'a> {
    fn new(file: &Exports<'_>, bias: u64, memory: &'a dyn FileExt) -> Option<Self> {
        let vm = Vm(memory, &JvmLayout::default());
        let structs = VmStructs::read(file, bias, vm)?;
        let major = structs.major_version(vm).unwrap_or(0);
        let names = [
            "DebugNonSafepoints",
            "UseG1GC",
            "UseConcMarkSweepGC",
            "UseZGC",
            "UseShenandoahGC",
            "UseCompactObjectHeaders",
            "UseCompressedClassPointers",
            "UseCompressedOops",
        ];
        let [
            records_inlining,
            g1,
            cms,
            z,
            shenandoah,
            compact,
            narrow_classes,
            narrow,
        ] = structs.flags(vm, names).unwrap_or_default();
        let heap = (narrow_classes && !(z || shenandoah || compact)).then(|| JavaHeap::new(narrow));
        Some(Self {
            memory,
            major,
            layout: JvmLayout::new(&structs, major).filter(|_| ISA.versions.contains(&major)),
            records_inlining,
            code: CodeCache::default(),
            classes: Classes::default(),
            collections: Collections::new(major == 8 && (g1 || cms)),
            swept: 0,
            call_stub_return: 0,
            explorer: Explorer::default(),
            waiting: None,
            prepared: FxHashMap::default(),
            virtual_threads: (major >= 21).then(|| VirtualThreads::new(heap)),
        })
    }

    fn work_out(&mut self, question: JvmQuery) -> JvmAnswer {
        if question == JvmQuery::Version(true) {
            self.waiting = Some(Waiting::default());
        }
        let mut version = JvmVersion {
            major: self.major,
            ..JvmVersion::default()
        };
        let Some(layout) = self.layout else {
            return JvmAnswer::Version(version);
        };
        let vm = Vm(self.memory, &layout);
        match question {
            JvmQuery::Version(_) => {
                let code = self.code.bounds(vm).unwrap_or_default();
                (version.is_known, version.build, version.code) = (true, vm.build(), code);
                JvmAnswer::Version(version)
            }
            JvmQuery::Spot(key @ (address, ..)) => match self.spot(vm, key) {
                None if vm.is_gone() => JvmAnswer::Unreadable,
                None if self.code.holds(address) => JvmAnswer::Spot(Some(Default::default())),
                spot => JvmAnswer::Spot(spot),
            },
            _ if vm.is_gone() => JvmAnswer::Unreadable,
            JvmQuery::Method(address) => {
                let method = self.classes.method(vm, address);
                let since = self.collections.poll(vm);
                JvmAnswer::Method(method.map(|(it, is_lasting)| (it, Age { since, is_lasting })))
            }
            JvmQuery::Changes | JvmQuery::Tasks => self.changes(vm),
        }
    }

    fn changes(&mut self, vm: Vm<'_>) -> JvmAnswer {
        let (mut quiet_since, mut blobs) = (self.collections.poll(vm), Vec::new());
        if self.swept < quiet_since + AFTERMATH || self.swept + SWEPT_EVERY < now() {
            self.swept = now();
            self.classes.forget();
            blobs = self.code.sweep(vm, MAX_CHANGES);
            if vm.major < 20 && !blobs.is_empty() {
                (quiet_since, self.collections.quiet_since) = (self.swept, self.swept);
            }
        }
        JvmAnswer::Changes { blobs, quiet_since }
    }

    fn spot(&mut self, vm: Vm<'_>, key: SpotKey) -> Option<(Spot, Vec<JavaScope>)> {
        let (address, is_return, noted) = key;
        if self.call_stub_return == 0 {
            self.call_stub_return = vm.word(vm.call_stub_return, 0).unwrap_or(0);
        }
        let instruction = address.wrapping_sub(is_return.into());
        let blob = self.code.blob_at(vm, instruction, noted)?;
        let offset = address.checked_sub(blob.start)? as usize;
        let mut spot = Spot {
            blob: blob.start..blob.start + blob.bytes.len() as u64,
            follows_call: blob.follows_call(offset),

            ..Spot::default()
        };
        let mut scopes = vec![JavaScope::of_stub(&blob.name)];
        spot.age.is_lasting = !blob.is_method();
        if blob.name == "Interpreter" {
            // It pushes its own return addresses.
            spot.follows_call = true;
            let state = interpreter::state(blob, vm, offset, is_return);
            (spot.step, spot.interpreted) = state.map_or((None, None), |it| (Some(it.0), it.1));
        } else if blob.is_method() {
            let is_native = blob.name.starts_with("native");
            spot.follows_call |= nmethod::is_deoptimized(blob, vm, offset);
            spot.is_vague = !is_native && !is_return && !self.records_inlining;
            if is_native && !is_return {
                spot.step = (ISA.derive)(&mut self.explorer, &blob.bytes, offset);
            }
            let by_size = || nmethod::step(blob, vm, offset, is_return);
            spot.step = spot.step.or_else(by_size);
            let has_all =
                self.records_inlining && spot.step == nmethod::step(blob, vm, offset, true);
            let found = nmethod::scopes(blob, vm, (offset, is_return), has_all);
            scopes = read_scopes(vm, blob, found)?;
            scopes
                .iter_mut()
                .for_each(|it| it.is_enclosing = spot.is_vague);
            if scopes.iter().any(|it| it.name == FREEZER) {
                spot.duty = Duty::Freezes;
            }
            if noted.is_none() {
                spot.age.since = self.collections.poll(vm);
            }
        } else if is_return && self.call_stub_return == address {
            spot.step = Some(BY_RECORD);
        } else if stubs::thaws(blob, offset, is_return) {
            // A frame that returns there has not called it.
            if is_return && !spot.follows_call {
                scopes.clear();
            }
            (spot.duty, spot.step) = (Duty::Thaws, Some(BY_RECORD));
            spot.follows_call = true;
        } else {
            spot.step = stubs::step(&mut self.explorer, blob, vm, offset, is_return);
        }
        Some((spot, scopes))
    }
}

/// The inlined methods if they are known, and else only the one that was compiled.
fn read_scopes(
    vm: Vm<'_>,
    blob: &mut Blob,
    inlined: Option<Vec<(u64, u32)>>,
) -> Option<Vec<JavaScope>> {
    let wanted = match inlined {
        Some(all) => all.into_iter().map(|it| (it.0, Some(it.1))).collect(),
        None => vec![(blob.word(vm.method)?, None)],
    };
    let new = wanted.iter().filter(|it| !blob.methods.contains_key(&it.0));
    let new = Vec::from_iter(new.filter_map(|it| Some((it.0, methods::read(vm, it.0)?))));
    // Only if the code has outlived the reading were they its methods.
    if !new.is_empty() && is_alive(vm, blob.stamp(vm)) {
        if blob.methods.len() >= MAX_BLOB_METHODS {
            blob.methods
                .retain(|at, _| wanted.iter().any(|it| it.0 == *at));
        }
        blob.methods.extend(new);
    }
    let scope = |&(method, bytecode): &(u64, Option<u32>)| {
        let method = blob.methods.get(&method)?;
        Some(JavaScope {
            line: bytecode.map_or(0, |it| method.lines.at(it)),
            ..method.scope.clone()
        })
    };
    let scopes = wanted.iter().map(scope);
    Some(scopes.map(Option::unwrap_or_default).collect())
}
