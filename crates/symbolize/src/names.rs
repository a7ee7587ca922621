//! The names of all sites of a profile.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use unspool_symtab::Form;

use crate::found::{Distinction, FoundFrame};
use crate::namesakes::{tell_apart, tell_places_apart};
use crate::sites::Wanted;
use crate::{FunctionKind, NoLines, Numbered, Numbering};

/// A function. Its text comes from the profiled program, and may hold any character.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Demangled, and followed by its parameters or its file if others have the same.
    pub name: String,
    /// The length of the name without those.
    pub plain_len: usize,
    /// Its file's path, `[kernel]` or a kernel module's name, or empty; see [`Names::text`].
    pub library: u32,
    /// What sort it is.
    pub kind: FunctionKind,
    /// For a language's function, the line of its definition if that is known. Else 0.
    pub first_line: u32,
}

impl Function {
    /// Its name without what tells it from its namesakes.
    pub fn plain_name(&self) -> &str {
        &self.name[..self.plain_len]
    }
}

/// One function at a site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// An index into [`Names::functions`].
    pub function: u32,
    /// The source file's path, or empty; see [`Names::text`].
    pub file: u32,
    /// The line, or 0.
    pub line: u32,
    /// Whether the compiler inlined it into the frame before.
    pub inlined: bool,
    /// Whether this is a part that the compiler split off the function, which calls it.
    pub is_part: bool,
    /// Whether it may stand for a function that was inlined into this one.
    pub is_enclosing: bool,
}

/// The functions at each site.
#[derive(Clone, Default)]
pub struct Names {
    /// All distinct functions.
    pub functions: Numbered<Function>,
    /// What the user should know about names that are missing.
    pub warnings: Vec<String>,
    /// Those of the warnings that tell how to record again.
    pub advice: Vec<String>,
    /// Until namesakes are settled, frames have the numbers of these.
    variants: Numbered<(u32, Option<Arc<Distinction>>)>,
    /// Why code in a library may have no lines.
    pub no_lines: FxHashMap<u32, NoLines>,
    /// When each library that is at hand was written.
    pub built: FxHashMap<u32, SystemTime>,
    texts: Numbered<String>,
    frames: Vec<SourceFrame>,
    by_site: Vec<Range<u32>>,
}

impl Names {
    pub(crate) fn new(sites: usize) -> Self {
        Self {
            by_site: vec![0..0; sites],
            texts: [String::new()].into_iter().collect(),
            ..Self::default()
        }
    }

    /// Gives each function of the source a name of its own.
    pub(crate) fn settle_namesakes(&mut self) {
        let plain = std::mem::take(&mut self.functions);
        let variants = std::mem::take(&mut self.variants);
        let function = |at: usize| &plain[variants[at].0 as usize];
        let place = |at: usize| {
            let defined = variants[at].1.as_ref().and_then(|it| it.defined.as_ref());
            let defined = defined.filter(|_| function(at).kind == FunctionKind::Language);
            defined.map_or(("", 0), |(file, line)| (&file[..], *line as u32))
        };
        // Each group has the number of its first function.
        let mut groups = FxHashMap::default();
        let group = |(at, &(number, _)): (usize, &(u32, _))| match function(at).kind {
            FunctionKind::Language => {
                let file = place(at).0.rsplit('/').next();
                *groups.entry((&function(at).name, file)).or_insert(number)
            }
            _ => number,
        };
        let groups = Vec::from_iter(variants.iter().enumerate().map(group));
        let mut order: Vec<_> = (0..variants.len()).collect();
        order.sort_by_key(|&at| groups[at]);
        let mut numbers = vec![0; variants.len()];
        let unknown = Distinction {
            is_inlined: true,
            ..Distinction::default()
        };
        for same in order.chunk_by(|&a, &b| groups[a] == groups[b]) {
            let Function { name, kind, .. } = function(same[0]);
            let identity = |&at: &usize| variants[at].1.as_deref().unwrap_or(&unknown).clone();
            let names = match (same, kind) {
                ([_], _) => vec![name.clone()],
                (_, FunctionKind::Language) => {
                    tell_places_apart(name, &Vec::from_iter(same.iter().map(|&at| place(at))))
                }
                _ => tell_apart(name, &Vec::from_iter(same.iter().map(identity))),
            };
            for (&at, name) in same.iter().zip(names) {
                let settled = Function {
                    name,
                    first_line: place(at).1,
                    ..*function(at)
                };
                numbers[at] = self.functions.number(settled);
            }
        }
        (self.frames.iter_mut()).for_each(|it| it.function = numbers[it.function as usize]);
    }

    /// Adds a site that has some of another's frames, and returns its number.
    pub fn add_part_of(&mut self, site: u32, frames: Range<u32>) -> u32 {
        let start = self.by_site[site as usize].start;
        self.by_site.push(start + frames.start..start + frames.end);
        self.by_site.len() as u32 - 1
    }

    /// Adds a site with one frame that stands for no code, and returns its number.
    pub fn add_labelled_site(&mut self, name: String, kind: FunctionKind) -> u32 {
        let (frame, at) = (self.label(name, kind), self.frames.len() as u32);
        self.frames.push(frame);
        self.by_site.push(at..at + 1);
        self.by_site.len() as u32 - 1
    }

    /// The functions at a site, outermost first. One that was wanted has at least one.
    pub fn at(&self, site: u32) -> &[SourceFrame] {
        let range = &self.by_site[site as usize];
        &self.frames[range.start as usize..range.end as usize]
    }

    /// A library's or a source file's path by its number. Number 0 is empty.
    pub fn text(&self, number: u32) -> &str {
        &self.texts[number as usize]
    }

    /// The paths of all libraries and source files.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(String::as_str)
    }

    /// For each function, the file and the number of its first line that any site is on.
    pub fn sources(&self) -> Vec<Option<(u32, u32)>> {
        let mut sources = vec![None::<(u32, u32)>; self.functions.len()];
        for frame in self.frames.iter().filter(|frame| frame.line != 0) {
            let source = &mut sources[frame.function as usize];
            if source.is_none_or(|(_, line)| frame.line < line) {
                *source = Some((frame.file, frame.line));
            }
        }
        sources
    }

    /// For each function, whether it was inlined at every site.
    pub fn always_inlined(&self) -> Vec<bool> {
        let mut inlined = vec![None; self.functions.len()];
        for frame in &self.frames {
            *inlined[frame.function as usize].get_or_insert(true) &= frame.inlined;
        }
        inlined.into_iter().map(|it| it == Some(true)).collect()
    }

    /// A frame that stands for no code, such as a process's name.
    pub fn label(&mut self, name: String, kind: FunctionKind) -> SourceFrame {
        SourceFrame {
            function: self.add(name, 0, kind),
            ..SourceFrame::default()
        }
    }

    fn add(&mut self, name: String, library: u32, kind: FunctionKind) -> u32 {
        self.functions.number(Function {
            plain_len: name.len(),
            name,
            library,
            kind,
            first_line: 0,
        })
    }

    pub(crate) fn number(&mut self, text: &str) -> u32 {
        let known = self.texts.get_index_of(text);
        known.unwrap_or_else(|| self.texts.insert_full(text.to_owned()).0) as u32
    }

    pub(crate) fn set(
        &mut self,
        site: &Wanted,
        library: &str,
        kind: FunctionKind,
        found: impl IntoIterator<Item = FoundFrame>,
    ) {
        let (first, library) = (self.frames.len(), self.number(library));
        // An inlined function has no name when the file with its shared DWARF is missing.
        for it in found.into_iter().filter(|found| !found.name.is_empty()) {
            let is_part = it.is_part || it.identity.iter().any(|it| it.origin.form == Form::Part);
            let variant = (self.add(it.name, library, kind), it.identity);
            let (file, line) = it.source.map_or((0, 0), |it| (self.number(&it.0), it.1));
            self.frames.push(SourceFrame {
                function: self.variants.number(variant),
                file,
                line,
                inlined: self.frames.len() > first,
                is_part,
                is_enclosing: false,
            });
        }
        self.by_site[site.number as usize] = first as u32..self.frames.len() as u32;
    }

    pub(crate) fn mark_as_enclosing(&mut self, site: &Wanted) {
        let Range { start, end } = self.by_site[site.number as usize];
        (self.frames[start as usize..end as usize].iter_mut())
            .for_each(|it| it.is_enclosing = true);
    }

    /// For each function, whether any of its frames [may stand for another](SourceFrame::is_enclosing).
    pub fn enclosing(&self) -> Vec<bool> {
        let mut marks = vec![false; self.functions.len()];
        self.frames
            .iter()
            .for_each(|it| marks[it.function as usize] |= it.is_enclosing);
        marks
    }

    /// Gives some sites the frames of another.
    pub(crate) fn share(&mut self, site: &Wanted, others: &[Wanted]) {
        for other in others {
            self.by_site[other.number as usize] = self.by_site[site.number as usize].clone();
        }
    }

    pub(crate) fn has(&self, site: &Wanted) -> bool {
        !self.by_site[site.number as usize].is_empty()
    }
}
