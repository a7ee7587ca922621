//! From BPF's notes to Python frames in their places.
//!
//! Each call of the interpreter from native code runs one group of Python frames, and has a record
//! on the native stack: its anchor. A group goes inside the native frame that holds its anchor.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_bpf::stacks::python::tag;
use unspool_capture::{Function, Lack, Role};

use super::Version;
use super::objects::{self, word};
use super::scopes::Scopes;
use crate::catalog::Body;
use crate::{Catalog, Errand, Loom, Notes, Pending, Session, Walked};

/// The most source files whose scopes are kept.
const MAX_SOURCES: usize = 4096;
/// From 3.12 on, the owners of a frame from this one up are no functions.
const OWNED_BY_INTERPRETER: u8 = 3;

pub struct Python {
    name: Rc<str>,
    version: Option<Version>,
    /// The addresses of the function that runs bytecode.
    interpreter: Range<u64>,
    sources: FxHashMap<Vec<u8>, Scopes>,
    wanted_source: Option<Vec<u8>>,
    /// The functions that stand for frames of Python, and for native ones, that are not known.
    gaps: Option<[u32; 2]>,
}

struct Frame {
    key: u64,
    address: u64,
    /// Of its instruction, in bytes. A frame that has yet to start has none.
    offset: Option<u32>,
    first_line: u32,
    ends_group: bool,
    /// Whether it only marks a call from native code, and is that call's anchor.
    is_anchor: bool,
}

impl Frame {
    fn decode(bytes: &[u8], version: &Version) -> Option<Self> {
        let (since, instruction) = (version.layout.since, word(bytes, 2)?);
        let mark = *bytes.get(32 + version.entry_mark - 64)?;
        let is_anchor = since >= 12 && mark >= OWNED_BY_INTERPRETER;
        Some(Self {
            key: word(bytes, 0)?,
            address: word(bytes, 1)?,
            offset: match since {
                10 => (instruction as u32).checked_mul(2),
                _ => instruction
                    .wrapping_sub(version.instructions)
                    .try_into()
                    .ok(),
            },
            first_line: word(bytes, 3)? as u32,
            ends_group: is_anchor || since == 10 || (since == 11 && mark != 0),
            is_anchor,
        })
    }
}

fn tagged<'a>(notes: &Notes<'a>, wanted: u64) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
    notes.iter().filter(move |it| it.0 == wanted).map(|it| it.1)
}

/// Goes outward through a native stack, and marks where Python frames are missing.
struct Cursor<'a> {
    sample: &'a Walked<'a>,
    session: &'a Python,
    gaps: [u32; 2],
    /// The first native frame that has not been dealt with.
    next: usize,
    is_after_gap: bool,
    is_past_end: bool,
}

impl Cursor<'_> {
    fn mark(&mut self, depth: usize, loom: &mut Loom) {
        if !std::mem::replace(&mut self.is_after_gap, true) {
            let address = loom.catalog.address(self.gaps[0], 0);
            loom.insert(depth, address);
            loom.lacks(Lack::Inconsistent, &self.session.name);
        }
    }

    /// Passes native frames that run no known group.
    fn pass(&mut self, until: usize, loom: &mut Loom) {
        // At its very start and end, a call of the interpreter has no frame yet, or none left.
        for depth in self.next.max(1)..until {
            if self.session.runs_bytecode(self.sample, depth) {
                self.mark(depth, loom);
            }
        }
        self.next = self.next.max(until);
    }

    /// The depth for a group, unless its anchor is nowhere in a whole stack.
    fn seek(&mut self, anchor: u64, loom: &mut Loom) -> Option<usize> {
        let (count, pointers) = (self.sample.frames.len(), self.sample.stack_pointers);
        let holds = |&depth: &usize| {
            pointers[depth] != 0 && (pointers[depth]..pointers[depth + 1]).contains(&anchor)
        };
        if let Some(depth) = (self.next..count.saturating_sub(1)).find(holds) {
            self.pass(depth, loom);
            self.next = depth + 1;
            return Some(depth);
        }
        if self.sample.is_whole {
            return None;
        }
        self.pass(count, loom);
        if !std::mem::replace(&mut self.is_past_end, true) {
            let address = loom.catalog.address(self.gaps[1], 0);
            loom.insert(count, address);
        }
        Some(count)
    }
}

impl Python {
    pub fn new(name: &str, version: Option<Version>, interpreter: Range<u64>) -> Self {
        Self {
            name: name.into(),
            version,
            interpreter,
            sources: FxHashMap::default(),
            wanted_source: None,
            gaps: None,
        }
    }

    fn runs_bytecode(&self, sample: &Walked<'_>, depth: usize) -> bool {
        self.interpreter
            .contains(&sample.frames[depth].wrapping_sub((depth > 0).into()))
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
        let function = Function::new(Role::Language, &name).defined_at(&file, frame.first_line);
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

fn add_frame(
    frame: &Frame,
    depth: usize,
    notes: &Notes<'_>,
    cursor: &mut Cursor<'_>,
    loom: &mut Loom,
) {
    let Some(body) = loom.catalog.body(notes.program ^ frame.key) else {
        notes
            .hints
            .inspect(|it| it.acknowledge(notes.program, frame.key, false));
        return cursor.mark(depth, loom);
    };
    if let Some(function) = body.function {
        let line = frame
            .offset
            .map_or(frame.first_line, |it| body.lines.at(it));
        let address = loom.catalog.address(function, line);
        loom.insert(depth, address);
        cursor.is_after_gap = false;
    }
}

fn add_groups(notes: &Notes<'_>, version: &Version, cursor: &mut Cursor<'_>, loom: &mut Loom) {
    let mut frames = tagged(notes, tag::FRAME).filter_map(|it| Frame::decode(it, version));
    let mut anchors = tagged(notes, tag::ANCHOR).filter_map(|it| word(it, 0));
    let is_complete = tagged(notes, tag::END).next().is_some();
    if version.layout.since < 12 && is_complete {
        // A frame and its anchor are not added or removed in one step.
        let groups = frames.clone().filter(|it| it.ends_group).count();
        match anchors.clone().count() as isize - groups as isize {
            0 => {}
            1 => drop(anchors.next()),
            -1 => drop(frames.find(|it| it.ends_group)),
            _ => return cursor.mark(0, loom),
        }
    }
    while let Some(last) = frames.clone().find(|it| it.ends_group) {
        let anchor = if last.is_anchor {
            Some(last.address)
        } else {
            anchors.next()
        };
        let Some(depth) = anchor.and_then(|it| cursor.seek(it, loom)) else {
            return cursor.mark(cursor.next, loom);
        };
        for frame in frames.by_ref() {
            if !frame.is_anchor {
                add_frame(&frame, depth, notes, cursor, loom);
            }
            if frame.ends_group {
                break;
            }
        }
    }
    if !is_complete || frames.next().is_some() {
        let count = cursor.sample.frames.len();
        let depth =
            (cursor.next..count).find(|&it| cursor.session.runs_bytecode(cursor.sample, it));
        cursor.mark(depth.unwrap_or(cursor.next), loom);
    }
}

impl Session for Python {
    fn weave(&mut self, sample: &Walked<'_>, loom: &mut Loom) -> Result<(), Pending> {
        let (Some(version), Some(notes)) = (self.version, sample.notes) else {
            if (0..sample.frames.len()).any(|depth| self.runs_bytecode(sample, depth)) {
                loom.lacks(
                    self.version
                        .map_or(Lack::UnknownVersion, |_| Lack::NeedsBpf),
                    &self.name,
                );
            }
            return Ok(());
        };
        let layout = tagged(&notes, tag::BEGIN).next().and_then(|it| word(it, 0));
        let is_ours = layout == Some(version.layout.since);
        if is_ours {
            self.learn_functions(&notes, &version, &mut loom.catalog)?;
        }
        let gaps = *self.gaps.get_or_insert_with(|| {
            let names: [&[u8]; 2] = [b"[unknown Python frames]", b"[unknown native frames]"];
            names.map(|name| loom.catalog.function(Function::new(Role::Gap, name)))
        });
        let mut cursor = Cursor {
            sample,
            session: self,
            gaps,
            next: 0,
            is_after_gap: false,
            is_past_end: false,
        };
        if is_ours {
            add_groups(&notes, &version, &mut cursor, loom);
        }
        cursor.pass(sample.frames.len(), loom);
        Ok(())
    }

    fn errand(&self) -> Option<Errand> {
        self.wanted_source.clone().map(Errand::Source)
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
