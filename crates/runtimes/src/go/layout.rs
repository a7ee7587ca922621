//! Finding the runtime's structures without symbols.
//!
//! Every program has the descriptor of the type `runtime.g`, with the names and places of its fields.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use crate::Exports;
use crate::bytes::{first_words, words};
use crate::memory::Memory;

/// Stripping keeps this section.
pub const MARK: &str = ".go.buildinfo";
/// A name has a byte of flags, and its length.
const STATUS_FIELD: &[u8] = b"\0\x0catomicstatus";
/// The second of the reasons for waiting.
const SECOND_REASON: &[u8] = b"GC assist marking";
/// The most places that are tried for each.
const MAX_TRIED: usize = 8;
/// A field has its name, its type and its offset.
const FIELD_SIZE: u64 = 24;
const MAX_FIELDS: u64 = 64;
/// Where the descriptor of a struct has its fields.
const FIELDS: u64 = 56;
const MAX_REASON: u64 = 64;
const MAX_VARIABLES: u64 = 256 << 20;
const BLOCK: u64 = 1 << 20;
/// The most goroutines, dead ones included.
pub const MAX_GOROUTINES: u64 = 1 << 22;

/// The fields of a `g`, in bytes from its start.
#[derive(Clone, Copy, Debug)]
pub struct GoLayout {
    pub stack_top: u64,
    pub thread: u64,
    pub sp: u64,
    pub pc: u64,
    pub itself: u64,
    pub fp: u64,
    pub status: u64,
    pub id: u64,
    pub reason: u64,
    /// A byte that counts the times that it has stopped running.
    pub turns: u64,
    pub go_statement: u64,
    /// No field that is read lies beyond this.
    pub size: u64,
}

/// A file that a process has mapped.
pub struct Mapped<'a> {
    pub file: Exports<'a>,
    pub bias: u64,
    pub memory: &'a dyn FileExt,
}

impl Mapped<'_> {
    /// The words of the process that point at some bytes of its file.
    fn pointers_to<'s>(&'s self, bytes: &'s [u8]) -> impl Iterator<Item = u64> + 's {
        self.file.search(bytes).take(MAX_TRIED).flat_map(|target| {
            let word = target.to_le_bytes();
            // The file has the address in its place, or in a relocation that starts with its place.
            let places = self.file.search(&word).take(MAX_TRIED).flat_map(|it| {
                [
                    Some(it),
                    self.file.bytes(it.wrapping_sub(16)).map(u64::from_le_bytes),
                ]
            });
            let places = places.flatten().map(|it| it.wrapping_add(self.bias));
            let points =
                |&it: &u64| self.memory.word(it, 0) == Some(target.wrapping_add(self.bias));
            Vec::from_iter(places.filter(points))
        })
    }

    fn field(&self, address: u64) -> Option<(Vec<u8>, [u64; 2])> {
        let [name, kind, offset] = first_words(&self.memory.bytes(address, FIELD_SIZE as usize)?)?;
        let length = self.memory.number(name, 1, 1).filter(|_| offset < 1024)?;
        Some((
            self.memory.bytes(name + 2, length as usize)?,
            [kind, offset],
        ))
    }

    /// The type and the offset of each field at these addresses, as far as they are fields.
    fn fields(
        &self,
        addresses: impl Iterator<Item = u64>,
    ) -> impl Iterator<Item = (Vec<u8>, [u64; 2])> {
        addresses.map_while(|it| self.field(it))
    }

    fn layout_around(&self, status: u64) -> Option<GoLayout> {
        let before = (1..MAX_FIELDS).map(|it| status.wrapping_sub(it * FIELD_SIZE));
        let from =
            |first: u64, count| (0..count).map(move |it| first.wrapping_add(it * FIELD_SIZE));
        let all = self
            .fields(before)
            .chain(self.fields(from(status, MAX_FIELDS)));
        let fields = FxHashMap::from_iter(Vec::from_iter(all).into_iter().rev());
        let &[saved_type, saved] = fields.get(&b"sched"[..])?;
        let [first, count] = first_words(&self.memory.bytes(saved_type.checked_add(FIELDS)?, 16)?)?;
        let saved_fields = FxHashMap::from_iter(self.fields(from(first, count.min(MAX_FIELDS))));
        let of = |name: &str| Some(fields.get(name.as_bytes())?[1]);
        let of_saved = |name: &str| Some(saved + saved_fields.get(name.as_bytes())?[1]);
        Some(GoLayout {
            stack_top: of("stack")? + 8,
            thread: of("m")?,
            sp: of_saved("sp")?,
            pc: of_saved("pc")?,
            itself: of_saved("g")?,
            fp: of_saved("bp")?,
            status: of("atomicstatus")?,
            id: of("goid")?,
            reason: of("waitreason")?,
            turns: of("trackingSeq")?,
            go_statement: of("gopc")?,
            size: of("gopc")? + 8,
        })
    }

    pub fn layout(&self) -> Option<GoLayout> {
        self.pointers_to(STATUS_FIELD)
            .find_map(|it| self.layout_around(it))
    }

    /// What the runtime calls each reason for waiting.
    pub fn reasons(&self) -> Vec<Vec<u8>> {
        let table = |second: u64| {
            let strings = self.memory.some_bytes(second.checked_sub(16)?, 16 * 256);
            let strings = Vec::from_iter(words(&strings));
            let text = |&[start, length]: &[u64; 2]| match length {
                0 => Some(Vec::new()),
                _ => self
                    .memory
                    .bytes(start, (length <= MAX_REASON).then_some(length)? as usize),
            };
            let all = Vec::from_iter(strings.as_chunks().0.iter().map_while(text));
            (all.get(1)? == SECOND_REASON && all[0].is_empty()).then_some(all)
        };
        self.pointers_to(SECOND_REASON)
            .find_map(table)
            .unwrap_or_default()
    }

    /// The address of `allgs`: the slice whose first goroutine names itself. None before the runtime has started.
    pub fn list(&self, layout: &GoLayout) -> Option<u64> {
        let Range { start, end } = self.file.section(".bss")?;
        let is_it = |slice: &[u64]| {
            let &[array, length, room] = slice else {
                return None;
            };
            ((1..=room).contains(&length) && room <= 2 * MAX_GOROUTINES && array >> 16 != 0)
                .then_some(())?;
            let first = self.memory.word(array, 0)?;
            (self.memory.word(first, layout.itself)? == first).then_some(())
        };
        (0..(end - start).min(MAX_VARIABLES))
            .step_by(BLOCK as usize)
            .find_map(|offset| {
                let address = start.wrapping_add(self.bias).wrapping_add(offset);
                let block = self
                    .memory
                    .some_bytes(address, (end - start - offset).min(BLOCK + 16) as usize);
                let at = Vec::from_iter(words(&block))
                    .windows(3)
                    .position(|it| is_it(it).is_some())?;
                Some(address + 8 * at as u64)
            })
    }
}
