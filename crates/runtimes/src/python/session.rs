//! One process's CPython: from BPF's notes to its functions, its frames and its threads' names.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::{Lack, Role, RuntimeFunction};
use unspool_unwind::{Departure, GeneratedFrame};

use super::awaiters::Awaiters;
use super::frames::{PyFrame, frames, is_shim, outermost_anchor, tagged};
use super::interpreter::Interpreter;
use super::placing::{Placer, PlacerState};
use super::probe::{lessons, tag};
use super::release::PyRelease;
use super::scopes::Scopes;
use super::talk::PyQuery;
use super::trampolines::Trampolines;
use super::version::PyVersion;
use super::{greenlet, objects, polling};
use crate::bytes::word;
use crate::catalog::Bytecode;
use crate::polling::History;
use crate::tasks::TaskFrame;
use crate::{Catalog, Cause, Interleaver, Notes, Query, Session, Walked};

/// The most source files whose scopes are kept.
const MAX_SOURCES: usize = 4096;

pub struct Python {
    release: PyRelease,
    /// The addresses of its file's code.
    code: Range<u64>,
    interpreter: Interpreter,
    trampolines: Trampolines,
    sources: FxHashMap<Vec<u8>, Scopes>,

    history: History,
    awaiters: Awaiters,
    /// The functions that stand for unknown frames of Python, unknown native ones, trampolines and seams.
    marks: Option<[u32; 4]>,
}

/// Whether Python has made the name up: `Thread-1`, or `Thread-1 (work)`.
fn is_made_up(name: &[u8]) -> bool {
    let number = name.strip_prefix(b"Thread-");
    number.is_some_and(|it| it.first().is_some_and(u8::is_ascii_digit))
}

impl Python {
    /// `interpreter` has the addresses of the function that runs bytecode, or is empty.
    pub fn new(release: PyRelease, interpreter: Range<u64>, code: Range<u64>) -> Self {
        Self {
            release,
            code: code.clone(),
            interpreter: Interpreter::at(interpreter),
            trampolines: Trampolines::called_by(code),
            sources: FxHashMap::default(),
            history: History::default(),
            awaiters: Awaiters::default(),
            marks: None,
        }
    }

    /// Whether a sample has run Python code that no trampoline names.
    fn has_unnamed(&self, sample: &Walked<'_>) -> bool {
        let is_named = |depth: usize| {
            let caller = sample.frames.get(depth + 1);
            caller.is_some_and(|&it| self.trampolines.has(it))
        };
        let is_unnamed = |depth| self.interpreter.is_at(sample, depth) && !is_named(depth);
        !self.interpreter.has_symbol() || (0..sample.frames.len()).any(is_unnamed)
    }

    /// A function's name with its class, if its code lacks that.
    fn qualified(
        &self,
        name: &[u8],
        file: &[u8],
        first_line: u32,
    ) -> Result<Option<Vec<u8>>, Query> {
        let is_bare = self.release.version.is_some_and(|it| it.minor == 10);
        if !is_bare || !file.starts_with(b"/") || name == b"<module>" {
            return Ok(None);
        }
        let scopes = self.sources.get(file);
        Ok(scopes
            .ok_or_else(|| Query::Source(file.into()))?
            .qualify(name, first_line))
    }

    /// Has the polls up to a sample's time at hand, with their names.
    fn fetch_polls(&mut self, out: &mut Interleaver) -> Result<(), Query> {
        while let Some(mut frame) = self.history.unlabelled.front().cloned() {
            if let TaskFrame::Named {
                name,
                file,
                first_line,
                ..
            } = &mut frame
                && let Some(whole) = self.qualified(name, file, *first_line)?
            {
                *name = whole;
            }
            self.history.unlabelled.pop_front();
            self.history.addresses.push(frame.address(&mut out.catalog));
        }
        self.history.ask(out.time, &PyQuery::Polls)
    }

    fn describe(
        &self,
        [name, file, lines]: [&[u8]; 3],
        (frame, version): (&PyFrame, &PyVersion),
        catalog: &mut Catalog,
    ) -> Result<Option<Bytecode>, Query> {
        let Some(name) = objects::text(name, version) else {
            return Ok(None);
        };
        let file = objects::text(file, version).unwrap_or_default();
        let name = self
            .qualified(&name, &file, frame.first_line)?
            .unwrap_or(name);
        let function =
            RuntimeFunction::new(Role::Language, &name).defined_at(&file, frame.first_line);
        Ok(Some(Bytecode {
            function: (!is_shim(&name, &file)).then(|| catalog.function(function)),
            lines: objects::lines(lines, version, frame.first_line),
            entry: 0,
        }))
    }

    /// Tells BPF where to find this process's threads.
    fn teach(&self, sample: &Walked<'_>) -> Option<()> {
        let (hints, program) = sample.notes.and_then(|it| Some((it.hints?, it.program)))?;
        sample.specifics.inspect(|&it| hints.locate(program, it));
        let version = self.release.version.filter(|it| it.minor >= 12)?;
        lessons::teach(hints, program, self.release.interpreters?, version.bits());
        Some(())
    }

    /// Takes in all that a sample's notes say but the places of its frames.
    fn take_notes(
        &self,
        sample: &Walked<'_>,
        (version, notes): (PyVersion, Notes<'_>),
        out: &mut Interleaver,
    ) -> Result<(), Query> {
        self.learn_functions(notes, &version, &mut out.catalog)?;
        if out.has_waits {
            self.awaiters
                .ask(out.time, frames(notes, version).map(|it| it.address))?;
        }
        let mut states = tagged(notes, tag::BEGIN);
        out.holds_gil = version.layout.header == 0 && states.any(|it| word(it, 1) != Some(0));
        out.root =
            outermost_anchor(notes, version).and_then(|it| greenlet::root(sample, it, &self.code));
        if let Some(name) = tagged(notes, tag::THREAD_NAME).next() {
            objects::add_text(name, &version, &mut out.thread_name);
            out.is_made_up = is_made_up;
        }
        Ok(())
    }

    /// Takes in the functions that are described, and tells BPF which are known.
    fn learn_functions(
        &self,
        notes: Notes<'_>,
        version: &PyVersion,
        catalog: &mut Catalog,
    ) -> Result<(), Query> {
        let mut texts = None::<[&[u8]; 3]>;
        for (kind, bytes) in notes.iter() {
            match (kind, &mut texts) {
                (tag::NAME, _) => texts = Some([bytes, &[], &[]]),
                (tag::FILE, Some(texts)) => texts[1] = bytes,
                (tag::LINES, Some(texts)) => texts[2] = bytes,
                (tag::FRAME, Some(_)) => {
                    let (Some(texts), Some(frame)) =
                        (texts.take(), PyFrame::decode(bytes, version))
                    else {
                        continue;
                    };
                    let key = notes.program ^ frame.key;
                    if catalog.body(key).is_none()
                        && let Some(body) = self.describe(texts, (&frame, version), catalog)?
                    {
                        catalog.add_body(key, body);
                    }
                    notes.acknowledge(frame.key, catalog.body(key).is_some());
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Session for Python {
    fn leave(&mut self, frame: &GeneratedFrame, _: &mut Interleaver) -> Result<Departure, Query> {
        Ok(self.trampolines.leave(frame))
    }

    fn interleave(&mut self, sample: &Walked<'_>, out: &mut Interleaver) -> Result<(), Query> {
        let layout = (sample.notes).and_then(|it| word(tagged(it, tag::BEGIN).next()?, 0));
        self.teach(sample);
        if self.release.is_unstated && layout.is_some() {
            self.release.version = layout
                .filter(|&it| it < 13)
                .and_then(|it| PyVersion::of(it, false));
        }
        let ours = (self.release.version.zip(sample.notes))
            .filter(|it| layout == Some(it.0.layout.number()));
        let all = ours.iter().flat_map(|it| frames(it.1, it.0));
        let anchors = all.filter(|it| it.is_anchor).map(|it| it.address);
        if self.trampolines.learn(sample, &self.interpreter, anchors) {
            return Err(Query::WalkAgain);
        }
        let (is_known, has_notes) = (self.release.version.is_some(), sample.notes.is_some());
        let lack = match is_known || self.release.is_unstated {
            true if has_notes || is_known && sample.cause != Cause::Other => None,
            true => Some(Lack::NeedsBpf),
            false => Some(Lack::UnknownVersion),
        };
        // A stack may be cut off before it shows the interpreter.
        if (lack.is_some() || !has_notes && sample.is_whole) && !self.has_unnamed(sample) {
            return Ok(());
        } else if let Some(lack) = lack {
            out.lacks(lack, &self.release.name);
            return Ok(());
        } else if !has_notes {
            self.fetch_polls(out)?;
        }
        if let Some((version, notes)) = ours {
            self.take_notes(sample, (version, notes), out)?;
        }
        let [python, native, trampoline, seam] = *self.marks.get_or_insert_with(|| {
            [
                RuntimeFunction::new(Role::Gap, b"[unknown Python frames]"),
                RuntimeFunction::new(Role::Gap, b"[unknown native frames]"),
                RuntimeFunction::new(Role::Stub, b"[perf trampoline]"),
                RuntimeFunction::new(Role::Seam, b"[at about this time]"),
            ]
            .map(|it| out.catalog.function(it))
        });
        let sample = &match out.root {
            Some(root) => Walked {
                frames: &sample.frames[..=root],
                is_whole: true,
                ..*sample
            },
            None => *sample,
        };
        let seam = (!has_notes).then(|| out.catalog.address(seam, 0));
        let placer = Placer {
            sample,
            runtime: &self.release.name,
            interpreter: &mut self.interpreter,
            awaiters: &self.awaiters,
            out,
            gaps: [python, native],
            at: PlacerState::default(),
        };
        if let Some(seam) = seam {
            let lack = polling::place(&self.history, placer, seam);
            lack.inspect(|&it| out.lacks(it, &self.release.name));
            return Ok(());
        }
        placer.place(ours);
        // Their own names would show each function a second time.
        for (depth, &address) in sample.frames.iter().enumerate() {
            if self.trampolines.has(address) {
                let stub = out.catalog.address(trampoline, 0);
                out.replace(depth, stub);
            }
        }
        Ok(())
    }

    fn learn(&mut self, query: Query, result: Option<&[u8]>, time: u64, catalog: &mut Catalog) {
        match query {
            Query::Source(path) => {
                if self.sources.len() == MAX_SOURCES {
                    self.sources.clear();
                }
                self.sources
                    .insert(path, Scopes::parse(result.unwrap_or_default()));
            }
            Query::Inspect { question, .. } => match postcard::from_bytes(&question) {
                Ok(PyQuery::Polls) => self.history.learn(result, time),
                Ok(PyQuery::Awaiters(frame, _)) => {
                    self.awaiters.learn(frame, result, time, catalog)
                }
                _ => self.awaiters.learn_awaited(result, time),
            },
            Query::WalkAgain => {}
        }
    }
}
