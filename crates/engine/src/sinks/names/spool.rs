//! Which process ran which code, kept in a spool file until `__symbols__` is made from it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize, Serializer};
use unspool_capture::bundle::NamedFunction;

use crate::files::GRANULE;
use crate::files::{FIRST_GENERATED, FileId, Files};

/// Past this size of the spool nothing more is noted, and `__symbols__` lacks the later processes.
/// That is some ten million pairs of a process and a piece of code.
const MAX_HITS_SIZE: u64 = 80 << 20;
const BUFFER_SIZE: usize = 64 << 10;
const FILTER_BITS: u32 = 14;
/// The frames that are held against the filter at once, so that its cache misses overlap.
const FRAMES_AT_ONCE: usize = 32;
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
/// Entering a hit misses the cache too.
const MAX_UNSETTLED: usize = 512;

/// The last stacks of so many processes are kept, with so many of their outermost frames.
const LAST_STACKS: usize = 8;
const LAST_FRAMES: usize = 128;

/// A process's next stack mostly has the same outer frames, which need no second look.
#[derive(Clone)]
struct LastStack {
    layout: u64,
    len: usize,
    /// Outermost first.
    frames: [u64; LAST_FRAMES],
}

impl LastStack {
    const EMPTY: Self = Self {
        layout: 0,
        len: 0,
        frames: [0; _],
    };

    /// Takes the return addresses of a new stack, and says how many at its root were the same.
    #[inline]
    fn replace(&mut self, layout: u64, callers: &[u64]) -> usize {
        let known = if self.layout == layout { self.len } else { 0 };
        let pairs = callers.iter().rev().zip(&self.frames[..known]);
        let same = pairs.take_while(|(new, old)| new == old).count();
        (self.layout, self.len) = (layout, callers.len().min(LAST_FRAMES));
        let new = callers[..callers.len() - same].iter().rev();
        (self.frames[same..].iter_mut())
            .zip(new)
            .for_each(|(old, new)| *old = *new);
        same
    }
}

/// An address that a stack went through.
#[derive(Clone, Copy)]
pub(crate) struct Hit {
    pub placement: u32,
    /// From the start of the placement.
    pub distance: u64,
    pub file: Option<FileId>,
    /// In the file.
    pub offset: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note<'a> {
    /// Placements are numbered in the order of these.
    Placed {
        pid: i32,
        start: u64,
        offset: u64,
        file: Option<FileId>,
    },
    /// See [`hits_in`].
    Hits(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    /// The functions of a file follow.
    File { id: FileId, name: &'a [u8] },
    Function {
        offset: u64,
        len: u64,
        name: &'a str,
    },
}

/// serde would write a slice byte by byte.
fn as_bytes<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}

/// The placements and their granules in a [`Note::Hits`].
pub(super) fn hits_in(bytes: &[u8]) -> impl Iterator<Item = (u32, u32)> {
    let keys = bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it));
    keys.map(|key| ((key >> 32) as u32, key as u32))
}

pub(crate) struct Spool {
    file: File,
    spooled: u64,
    buffer: Box<[u8]>,
    buffered: usize,
    unsettled: Vec<Hit>,
    /// Granules noted lately, which need not be noted again.
    filter: Box<[u64]>,
    last_stacks: Vec<LastStack>,
    layouts: u64,
    placements: u32,
    /// Whether anything was left out.
    pub incomplete: bool,
}

impl Spool {
    /// The most that is ever written to the spool. What hits leave is for the names.
    pub const MAX_SIZE: u64 = 128 << 20;

    pub fn new(file: File) -> Self {
        Self {
            file,
            spooled: 0,
            buffer: vec![0; BUFFER_SIZE].into(),
            buffered: 0,
            unsettled: Vec::with_capacity(MAX_UNSETTLED),
            filter: vec![u64::MAX; 1 << FILTER_BITS].into(),
            last_stacks: vec![LastStack::EMPTY; LAST_STACKS],
            layouts: 0,
            placements: 0,
            incomplete: false,
        }
    }

    fn append(&mut self, note: &Note<'_>, limit: u64) -> bool {
        for _ in 0..2 {
            if self.spooled + 2 * BUFFER_SIZE as u64 > limit {
                break;
            }
            if let Ok(bytes) = postcard::to_slice(note, &mut self.buffer[self.buffered..]) {
                self.buffered += bytes.len();
                return true;
            }
            if self
                .file
                .write_all_at(&self.buffer[..self.buffered], self.spooled)
                .is_err()
            {
                break;
            }
            self.spooled += std::mem::take(&mut self.buffered) as u64;
        }
        self.incomplete = true;
        false
    }

    /// Starts over, when no process has a placement.
    pub fn rewind(&mut self) {
        (
            self.spooled,
            self.buffered,
            self.placements,
            self.incomplete,
        ) = (0, 0, 0, false);
    }

    /// Returns the placement's number, or one that stands for none.
    pub fn place(&mut self, pid: i32, start: u64, offset: u64, file: Option<FileId>) -> u32 {
        if !self.append(
            &Note::Placed {
                pid,
                start,
                offset,
                file,
            },
            MAX_HITS_SIZE,
        ) {
            return u32::MAX;
        }
        self.placements += 1;
        self.placements - 1
    }

    /// A number for one process's placements, which tells its addresses from any other's.
    pub fn new_layout(&mut self) -> u64 {
        self.layouts = self.layouts.wrapping_add(SPREAD);
        self.layouts
    }

    /// Spool the code that a user stack went through.
    #[inline]
    pub fn stack(
        &mut self,
        layout: u64,
        stack: &[u64],
        files: &Files,
        hit_at: impl Fn(u64) -> Option<Hit>,
    ) {
        // Every frame but the first is named by the call before its address.
        let mut step_back = 0;
        let last = &mut self.last_stacks[(layout >> 32) as usize % LAST_STACKS];
        let noted = last.replace(layout, stack.get(1..).unwrap_or_default());
        for frames in stack[..stack.len() - noted].chunks(FRAMES_AT_ONCE) {
            let (mut news, mut count) = ([0; FRAMES_AT_ONCE], 0);
            for frame in frames {
                let address = frame.wrapping_sub(std::mem::replace(&mut step_back, 1));
                let key = layout ^ (address / GRANULE);
                let slot =
                    &mut self.filter[(key.wrapping_mul(SPREAD) >> (64 - FILTER_BITS)) as usize];
                // A branch on the slot would wait for it.
                news[count % FRAMES_AT_ONCE] = address;
                count += usize::from(std::mem::replace(slot, key) != key);
            }
            for hit in news[..count].iter().filter_map(|&address| hit_at(address)) {
                self.hit(hit, files);
            }
        }
    }

    #[inline]
    pub(super) fn hit(&mut self, hit: Hit, files: &Files) {
        self.unsettled.push(hit);
        if self.unsettled.len() == MAX_UNSETTLED {
            self.settle(files);
        }
    }

    /// Enters the latest hits in their files' maps and in the notes.
    pub fn settle(&mut self, files: &Files) {
        let (mut news, mut count) = ([[0; 8]; MAX_UNSETTLED], 0);
        let mut last = (None, None);
        for hit in self.unsettled.drain(..) {
            if last.0 != hit.file {
                last = (hit.file, hit.file.and_then(|id| files.loaded.get(&id)));
            }
            if let Some(file) = last.1 {
                file.hits.set(hit.offset);
            }
            let Ok(granule) = u32::try_from(hit.distance / GRANULE) else {
                continue;
            };
            let key = u64::from(hit.placement) << 32 | u64::from(granule);
            news[count] = key.to_ne_bytes();
            count += 1;
        }
        if count > 0 {
            self.append(&Note::Hits(news[..count].as_flattened()), MAX_HITS_SIZE);
        }
    }

    pub fn functions(&mut self, id: FileId, file_name: &[u8], functions: &[NamedFunction]) {
        let named = functions
            .iter()
            .filter(|function| !function.name.is_empty());
        let notes = named.map(
            |&NamedFunction {
                 offset,
                 len,
                 ref name,
                 ..
             }| Note::Function { offset, len, name },
        );
        let _all = std::iter::once(Note::File {
            id,
            name: file_name,
        })
        .chain(notes)
        .all(|note| self.append(&note, Self::MAX_SIZE));
    }

    /// Spool that a process ran these functions of no file, whose offsets are their addresses.
    pub fn generated(&mut self, pid: i32, functions: &[NamedFunction]) {
        let id = FIRST_GENERATED | self.placements;
        for function in functions {
            let placement = self.place(pid, function.offset, function.offset, Some(id));
            let hit = u64::from(placement) << 32;
            self.append(&Note::Hits(&hit.to_ne_bytes()), MAX_HITS_SIZE);
        }
        self.functions(id, b"JIT", functions);
    }

    /// Shows every note, in order.
    pub(super) fn read(&mut self, mut visit: impl FnMut(Note<'_>)) {
        let mut parse = |bytes: &[u8]| {
            let mut rest = bytes;
            while let Ok((note, after)) = postcard::take_from_bytes(rest) {
                visit(note);
                rest = after;
            }
            (bytes.len() - rest.len()) as u64
        };
        let (mut block, mut position) = (vec![0; BUFFER_SIZE], 0);
        while position < self.spooled {
            block.truncate((self.spooled - position) as usize);
            match self
                .file
                .read_exact_at(&mut block, position)
                .map(|()| parse(&block))
            {
                Ok(parsed @ 1..) => position += parsed,
                _ => return self.incomplete = true,
            }
        }
        parse(&self.buffer[..self.buffered]);
    }
}
