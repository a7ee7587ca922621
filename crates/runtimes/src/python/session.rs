//! One process's CPython: from BPF's notes to its functions, its frames and its threads' names.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_capture::{Lack, Role, RuntimeFunction};
use unspool_unwind::{Departure, Generated};

use super::frames::{Frame, frames, tagged};
use super::interpreter::Interpreter;
use super::objects::{self, word};
use super::placing::Cursor;
use super::probe::tag;
use super::scopes::Scopes;
use super::trampolines::Trampolines;
use super::version::Version;
use crate::catalog::Body;
use crate::{Catalog, Interleaver, Notes, Pending, Query, Session, Walked};

/// The most source files whose scopes are kept.
const MAX_SOURCES: usize = 4096;

pub struct Python {
    name: Rc<str>,
    version: Option<Version>,
    /// Whether its file does not tell the version, so that the layout of a thread's state must.
    is_unstated: bool,
    interpreter: Interpreter,
    trampolines: Trampolines,
    sources: FxHashMap<Vec<u8>, Scopes>,
    wanted_source: Option<Vec<u8>>,
    /// The functions that stand for unknown frames of Python, unknown native ones, and trampolines.
    marks: Option<[u32; 3]>,
}

/// Whether Python has made the name up: `Thread-1`, or `Thread-1 (work)`.
fn is_made_up(name: &[u8]) -> bool {
    let number = name.strip_prefix(b"Thread-");
    number.is_some_and(|it| it.first().is_some_and(u8::is_ascii_digit))
}

impl Python {
    /// `interpreter` has the addresses of the function that runs bytecode, or is empty.
    pub fn new(name: &str, version: Option<Version>, interpreter: Range<u64>) -> Self {
        Self {
            name: name.into(),
            version,
            is_unstated: false,
            interpreter: Interpreter::at(interpreter),
            trampolines: Trampolines::default(),
            sources: FxHashMap::default(),
            wanted_source: None,
            marks: None,
        }
    }

    /// One of 3.10, 3.11 and 3.12, each of which has a layout of its own.
    pub fn before_3_13(interpreter: Range<u64>) -> Self {
        Self {
            is_unstated: true,
            ..Self::new("CPython", None, interpreter)
        }
    }

    /// Gives the addresses of all code of its file.
    pub fn in_code(mut self, code: Range<u64>) -> Self {
        self.trampolines.callers = code;
        self
    }

    /// Notes that a sample has run Python code for which it has no name.
    fn admit(&self, lack: Lack, sample: &Walked<'_>, interleaver: &mut Interleaver) {
        let is_named = |depth: usize| {
            let caller = sample.frames.get(depth + 1);
            caller.is_some_and(|&it| self.trampolines.has(it))
        };
        let is_unnamed = |depth| self.interpreter.is_at(sample, depth) && !is_named(depth);
        if !self.interpreter.has_symbol() || (0..sample.frames.len()).any(is_unnamed) {
            interleaver.lacks(lack, &self.name);
        }
    }

    fn describe(
        &mut self,
        [name, file, lines]: [&[u8]; 3],
        (frame, version): (&Frame, &Version),
        catalog: &mut Catalog,
    ) -> Result<Option<Body>, Pending> {
        let layout = &version.layout;
        let Some(mut name) = objects::text(name, layout) else {
            return Ok(None);
        };
        let file = objects::text(file, layout).unwrap_or_default();
        if layout.since == 10 && file.starts_with(b"/") && name != b"<module>" {
            let Some(scopes) = self.sources.get(&file) else {
                self.wanted_source = Some(file);
                return Err(Pending);
            };
            name = scopes.qualify(&name, frame.first_line).unwrap_or(name);
        }
        // From 3.13 on, this stands between a constructor and its caller. No traceback shows it.
        let is_shim = name == b"__init__" && file == name;
        let function =
            RuntimeFunction::new(Role::Language, &name).defined_at(&file, frame.first_line);
        Ok(Some(Body {
            function: (!is_shim).then(|| catalog.function(function)),
            lines: objects::lines(lines, layout, frame.first_line),
        }))
    }

    /// Takes in the functions that are described, and tells BPF which are known.
    fn learn_functions(
        &mut self,
        notes: &Notes<'_>,
        version: &Version,
        catalog: &mut Catalog,
    ) -> Result<(), Pending> {
        let mut texts = None::<[&[u8]; 3]>;
        for (kind, bytes) in notes.iter() {
            match (kind, &mut texts) {
                (tag::NAME, _) => texts = Some([bytes, &[], &[]]),
                (tag::FILE, Some(texts)) => texts[1] = bytes,
                (tag::LINES, Some(texts)) => texts[2] = bytes,
                (tag::FRAME, Some(_)) => {
                    let (Some(texts), Some(frame)) = (texts.take(), Frame::decode(bytes, version))
                    else {
                        continue;
                    };
                    let key = notes.program ^ frame.key;
                    if catalog.body(key).is_none()
                        && let Some(body) = self.describe(texts, (&frame, version), catalog)?
                    {
                        catalog.add_body(key, body);
                    }
                    let is_known = catalog.body(key).is_some();
                    notes
                        .hints
                        .inspect(|it| it.acknowledge(notes.program, frame.key, is_known));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Session for Python {
    fn leave(
        &mut self,
        frame: &dyn Generated,
        _interleaver: &mut Interleaver,
    ) -> Result<Departure, Pending> {
        Ok(self.trampolines.leave(frame))
    }

    fn interleave(
        &mut self,
        sample: &Walked<'_>,
        interleaver: &mut Interleaver,
    ) -> Result<(), Pending> {
        let layout = (sample.notes).and_then(|it| word(tagged(&it, tag::BEGIN).next()?, 0));
        if let Some((notes, specifics)) = sample.notes.zip(sample.specifics) {
            notes
                .hints
                .inspect(|it| it.locate(notes.program, specifics));
        }
        if self.is_unstated && layout.is_some() {
            self.version = layout.filter(|&it| it < 13).and_then(Version::of);
        }
        let ours = (self.version.zip(sample.notes)).filter(|it| layout == Some(it.0.layout.since));
        let all = ours
            .iter()
            .flat_map(|(version, notes)| frames(notes, *version));
        let anchors = all.filter(|it| it.is_anchor).map(|it| it.address);
        if self.trampolines.learn(sample, &self.interpreter, anchors) {
            // There is no query, but the next walk gets further.
            return Err(Pending);
        }
        let is_readable = self.version.is_some() || self.is_unstated;
        if !is_readable || sample.notes.is_none() {
            let lack = if is_readable {
                Lack::NeedsBpf
            } else {
                Lack::UnknownVersion
            };
            self.admit(lack, sample, interleaver);
            return Ok(());
        }
        if let Some((version, notes)) = &ours {
            self.learn_functions(notes, version, &mut interleaver.catalog)?;
            if let Some(name) = tagged(notes, tag::THREAD_NAME).next() {
                objects::add_text(name, &version.layout, &mut interleaver.thread_name);
                interleaver.is_made_up = is_made_up;
            }
        }
        let [python, native, trampoline] = *self.marks.get_or_insert_with(|| {
            [
                RuntimeFunction::new(Role::Gap, b"[unknown Python frames]"),
                RuntimeFunction::new(Role::Gap, b"[unknown native frames]"),
                RuntimeFunction::new(Role::Stub, b"[perf trampoline]"),
            ]
            .map(|it| interleaver.catalog.function(it))
        });
        Cursor::new(sample, &self.name, &mut self.interpreter, [python, native])
            .place(ours, interleaver);
        // Their own names would show each function a second time.
        for (depth, &address) in sample.frames.iter().enumerate() {
            if self.trampolines.has(address) {
                let stub = interleaver.catalog.address(trampoline, 0);
                interleaver.replace(depth, stub);
            }
        }
        Ok(())
    }

    fn query(&self) -> Option<Query> {
        self.wanted_source.clone().map(Query::Source)
    }

    fn learn(&mut self, result: Option<&[u8]>, _time: u64, _catalog: &mut Catalog) {
        if self.sources.len() == MAX_SOURCES {
            self.sources.clear();
        }
        let scopes = Scopes::parse(result.unwrap_or_default());
        self.sources
            .extend(self.wanted_source.take().map(|path| (path, scopes)));
    }
}
