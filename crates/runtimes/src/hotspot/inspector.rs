//! Answering questions from a JVM's memory.

use std::os::unix::fs::FileExt;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_unwind::Explorer;

use super::code_cache::{Blob, CodeCache, is_alive, is_gone};
use super::collections::{Collections, now};
use super::methods::{self, Classes};
use super::structs::{Layout, Memory, Tables};
use super::talk::{Age, Answer, Duty, Question, Scope, Spot, Stamp};
use super::waiting::Waiting;
use super::{interpreter, nmethod, stubs};
use crate::Inspector;

/// As many addresses as fit into an answer.
const MAX_CHANGES: usize = crate::MAX_ANSWER / 16;
const MAX_PREPARED: usize = 1 << 16;
/// The most methods that are kept with one blob.
const MAX_BLOB_METHODS: usize = 1024;
/// What a collection has found unused is freed within this many nanoseconds.
const AFTERMATH: u64 = 1_000_000_000;
/// JDK 17 also frees code without one, two passes over all of it after its last use.
const SWEPT_EVERY: u64 = 500_000_000;
const FREEZER: &str = "jdk.internal.vm.Continuation.doYield";

pub struct JvmInspector {
    major: u64,
    /// None for a version that is not known.
    layout: Option<Layout>,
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
    prepared: FxHashMap<Question, Vec<u8>>,
}

impl Inspector for JvmInspector {
    fn answer(&mut self, memory: &dyn FileExt, question: &[u8]) -> Option<Vec<u8>> {
        let question = postcard::from_bytes(question).ok()?;
        match (
            self.work_out(Memory(memory), question),
            self.prepared.get(&question),
        ) {
            (Answer::Unreadable, Some(prepared)) => Some(prepared.clone()),
            (answer, _) => postcard::to_stdvec(&answer).ok(),
        }
    }

    fn prepare(&mut self, memory: &dyn FileExt) -> bool {
        let (memory, Some((waiting, layout))) =
            (Memory(memory), self.waiting.as_mut().zip(self.layout))
        else {
            return false;
        };
        // The list of threads may just be changing.
        let mut questions = waiting
            .news(memory, &layout, |it| self.code.holds(it))
            .unwrap_or_default();
        let mut seen = FxHashSet::default();
        questions.retain(|&it| seen.insert(it));
        for question in questions {
            if self.prepared.len() == MAX_PREPARED {
                (self.prepared, self.waiting) = (FxHashMap::default(), Some(Waiting::default()));
            }
            if let answer @ (Answer::Spot(Some(_)) | Answer::Method(Some(_))) =
                self.work_out(memory, question)
            {
                self.prepared
                    .extend(postcard::to_stdvec(&answer).map(|it| (question, it)));
            }
        }
        !is_gone(memory, &layout)
    }
}

impl JvmInspector {
    pub fn new(tables: &Tables, memory: Memory<'_>) -> Self {
        let major = tables.major_version(memory).unwrap_or(0);
        let is_known = (17..=21).contains(&major) && cfg!(target_arch = "x86_64");
        Self {
            major,
            layout: Layout::new(tables, major).filter(|_| is_known),
            records_inlining: tables.has_flag(memory, "DebugNonSafepoints") == Some(true),
            code: CodeCache::default(),
            classes: Classes::default(),
            collections: Collections::default(),
            swept: 0,
            call_stub_return: 0,
            explorer: Explorer::new(),
            waiting: None,
            prepared: FxHashMap::default(),
        }
    }

    fn work_out(&mut self, memory: Memory<'_>, question: Question) -> Answer {
        if question == Question::Version(true) {
            self.waiting = Some(Waiting::default());
        }
        match (question, &self.layout.clone()) {
            (Question::Version(_), layout) | (_, layout @ None) => {
                let bound = |of: fn(&Layout) -> u64| memory.word(of(layout.as_ref()?), 0);
                let code = [bound(|it| it.code_start), bound(|it| it.code_end)];
                Answer::Version {
                    major: self.major,
                    is_known: layout.is_some(),
                    records_inlining: self.records_inlining,
                    build: layout.and_then(|it| it.build()),
                    code: code[0].unwrap_or(0)..code[1].unwrap_or(0),
                }
            }
            (Question::Spot(address, is_return, noted), Some(layout)) => {
                match self.spot(memory, layout, (address, is_return), noted) {
                    None if is_gone(memory, layout) => Answer::Unreadable,
                    None if self.code.holds(address) => Answer::Spot(Some(Spot::default())),
                    spot => Answer::Spot(spot),
                }
            }
            (_, Some(layout)) if is_gone(memory, layout) => Answer::Unreadable,
            (Question::Method(address), Some(layout)) => {
                let method = self.classes.method(memory, layout, address);
                let since = self.collections.poll(memory, layout);
                Answer::Method(method.map(|(it, is_lasting)| (it, Age { since, is_lasting })))
            }
            (Question::Changes, Some(layout)) => self.changes(memory, layout),
        }
    }

    fn changes(&mut self, memory: Memory<'_>, layout: &Layout) -> Answer {
        let (mut quiet_since, mut blobs) = (self.collections.poll(memory, layout), Vec::new());
        if self.swept < quiet_since + AFTERMATH || self.swept + SWEPT_EVERY < now() {
            self.swept = now();
            self.classes.forget();
            blobs = self.code.sweep(memory, layout, MAX_CHANGES);
            if layout.major < 20 && !blobs.is_empty() {
                (quiet_since, self.collections.quiet_since) = (self.swept, self.swept);
            }
        }
        Answer::Changes { blobs, quiet_since }
    }

    fn spot(
        &mut self,
        memory: Memory<'_>,
        layout: &Layout,
        (address, is_return): (u64, bool),
        noted: Option<Stamp>,
    ) -> Option<Spot<Scope>> {
        if self.call_stub_return == 0 {
            self.call_stub_return = memory.word(layout.call_stub_return, 0).unwrap_or(0);
        }
        let instruction = address.wrapping_sub(is_return.into());
        let blob = self.code.blob_at(memory, layout, instruction, noted)?;
        let offset = address.checked_sub(blob.start)? as usize;
        let mut spot = Spot {
            blob: blob.start..blob.start + blob.bytes.len() as u64,
            follows_call: blob.follows_call(offset),
            scopes: vec![Scope::of_stub(&blob.name)],
            ..Spot::default()
        };
        spot.age.is_lasting = !blob.is_method();
        if blob.name == "Interpreter" {
            // It pushes its own return addresses.
            spot.follows_call = true;
            let state = interpreter::state(blob, memory, layout, offset, is_return);
            (spot.step, spot.interpreted) = state.map_or((None, None), |it| (Some(it.0), it.1));
        } else if blob.is_method() {
            let is_native = blob.name.starts_with("native");
            spot.follows_call |= nmethod::is_deoptimized(blob, layout, offset);
            spot.is_compiled = !is_native;
            let derived =
                (is_native && !is_return).then(|| stubs::derive(&mut self.explorer, blob, offset));
            spot.step = derived
                .flatten()
                .or_else(|| nmethod::step(blob, layout, offset, is_return));
            let has_all =
                self.records_inlining && spot.step == nmethod::step(blob, layout, offset, true);
            let found = nmethod::scopes(blob, layout, (offset, is_return), has_all);
            spot.scopes = scopes(memory, layout, blob, found)?;
            if spot.scopes.iter().any(|it| it.name == FREEZER) {
                spot.duty = Duty::Freezes;
            }
            if noted.is_none() {
                spot.age.since = self.collections.poll(memory, layout);
            }
        } else if is_return && self.call_stub_return == address {
            spot.step = Some(stubs::OF_CALL_STUB);
        } else if stubs::thaws(blob, offset, is_return) {
            // A frame that returns there has not called it.
            if is_return && !spot.follows_call {
                spot.scopes.clear();
            }
            (spot.duty, spot.step) = (Duty::Thaws, Some(stubs::OF_CALL_STUB));
            spot.follows_call = true;
        } else {
            spot.step = stubs::step(&mut self.explorer, blob, layout, offset, is_return);
        }
        Some(spot)
    }
}

/// The inlined methods if they are known, and else only the one that was compiled.
fn scopes(
    memory: Memory<'_>,
    layout: &Layout,
    blob: &mut Blob,
    inlined: Option<Vec<(u64, u32)>>,
) -> Option<Vec<Scope>> {
    let wanted = match inlined {
        Some(all) => all.into_iter().map(|it| (it.0, Some(it.1))).collect(),
        None => vec![(blob.word(layout.method)?, None)],
    };
    let new = wanted.iter().filter(|it| !blob.methods.contains_key(&it.0));
    let new =
        Vec::from_iter(new.filter_map(|it| Some((it.0, methods::read(memory, layout, it.0)?))));
    // Only if the code has outlived the reading were they its methods.
    if !new.is_empty() && is_alive(memory, layout, blob.stamp(layout)) {
        if blob.methods.len() >= MAX_BLOB_METHODS {
            blob.methods
                .retain(|at, _| wanted.iter().any(|it| it.0 == *at));
        }
        blob.methods.extend(new);
    }
    let scope = |&(method, bytecode): &(u64, Option<u32>)| {
        let method = blob.methods.get(&method)?;
        Some(Scope {
            line: bytecode.map_or(0, |it| method.lines.at(it)),
            ..method.scope.clone()
        })
    };
    Some(
        wanted
            .iter()
            .map(|it| scope(it).unwrap_or_default())
            .collect(),
    )
}
