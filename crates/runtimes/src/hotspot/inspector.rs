//! Answering questions from a JVM's memory.

use std::os::unix::fs::FileExt;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_unwind::Explorer;

use super::code_cache::{Blob, CodeCache};
use super::methods::Methods;
use super::structs::{Layout, Memory, Tables};
use super::talk::{Answer, Question, Scope, Spot};
use super::waiting::Waiting;
use super::{interpreter, nmethod, stubs};
use crate::Inspector;

/// As many addresses as fit into an answer.
const MAX_CHANGES: usize = crate::MAX_ANSWER / 16;
const MAX_PREPARED: usize = 1 << 16;

pub struct Jvm {
    major: u64,
    /// None for a version that is not known.
    layout: Option<Layout>,
    records_inlining: bool,
    code: CodeCache,
    methods: Methods,
    explorer: Explorer,
    /// Set if waits are recorded.
    waiting: Option<Waiting>,
    prepared: FxHashMap<Question, Vec<u8>>,
}

impl Inspector for Jvm {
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

fn is_gone(memory: Memory<'_>, layout: &Layout) -> bool {
    memory.word(layout.heaps, 0).is_none()
}

impl Jvm {
    pub fn new(tables: &Tables, memory: Memory<'_>) -> Self {
        let major = tables.major_version(memory).unwrap_or(0);
        let is_known = (17..=21).contains(&major) && cfg!(target_arch = "x86_64");
        Self {
            major,
            layout: Layout::new(tables, major).filter(|_| is_known),
            records_inlining: tables.has_flag(memory, "DebugNonSafepoints") == Some(true),
            code: CodeCache::default(),
            methods: Methods::default(),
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
            (Question::Version(_), _) | (_, None) => Answer::Version {
                major: self.major,
                is_known: self.layout.is_some(),
                records_inlining: self.records_inlining,
            },
            (Question::Spot(address, is_return), Some(layout)) => {
                match self.spot(memory, layout, address, is_return) {
                    None if is_gone(memory, layout) => Answer::Unreadable,
                    spot => Answer::Spot(spot),
                }
            }
            (Question::Method(_), Some(layout)) if is_gone(memory, layout) => Answer::Unreadable,
            (Question::Method(address), Some(layout)) => {
                Answer::Method(self.methods.get_checked(memory, layout, address).cloned())
            }
            (Question::Changes, Some(layout)) if is_gone(memory, layout) => Answer::Unreadable,
            (Question::Changes, Some(layout)) => {
                let has_unloaded = self.methods.has_unloaded(memory, layout);
                let blobs = self.code.sweep(memory, layout, MAX_CHANGES);
                if !blobs.is_empty() {
                    self.methods.forget_names();
                }
                Answer::Changes {
                    blobs,
                    has_unloaded,
                }
            }
        }
    }

    fn spot(
        &mut self,
        memory: Memory<'_>,
        layout: &Layout,
        address: u64,
        is_return: bool,
    ) -> Option<Spot<Scope>> {
        let blob = self
            .code
            .blob_at(memory, layout, address.wrapping_sub(is_return.into()))?;
        let offset = (address - blob.start) as usize;
        let mut spot = Spot {
            blob: blob.start,
            step: None,
            follows_call: blob.follows_call(offset),
            scopes: vec![Scope::of_stub(&blob.name)],
            interpreted: None,
            is_compiled: false,
        };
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
            spot.scopes = scopes(&mut self.methods, memory, layout, blob, found)?;
        } else if is_return && memory.word(layout.call_stub_return, 0) == Some(address) {
            spot.step = Some(stubs::OF_CALL_STUB);
        } else {
            spot.step = stubs::step(&mut self.explorer, blob, layout, offset, is_return);
        }
        Some(spot)
    }
}

/// The inlined methods if they are known, and else only the one that was compiled.
fn scopes(
    methods: &mut Methods,
    memory: Memory<'_>,
    layout: &Layout,
    blob: &Blob,
    inlined: Option<Vec<(u64, u32)>>,
) -> Option<Vec<Scope>> {
    let mut scope = |method, bytecode: Option<u32>| {
        let method = methods.get(memory, layout, method)?;
        let line = bytecode.map_or(0, |it| method.lines.at(it));
        Some(Scope {
            line,
            ..method.scope.clone()
        })
    };
    match inlined {
        Some(all) => all.into_iter().map(|it| scope(it.0, Some(it.1))).collect(),
        None => Some(vec![scope(blob.word(layout.method)?, None)?]),
    }
}
