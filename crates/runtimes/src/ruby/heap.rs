//! Ruby's strings, arrays, symbols and classes.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::layout::RubyLayout;
use crate::bytes::{number, words};
use crate::memory::{Memory, linked};

const MAX_TEXT: u64 = 4096;
/// The most instance variables of a class that are searched for its name.
const MAX_VARIABLES: usize = 4096;
/// The most bytes of a file's variables that are searched. Ruby's own are under 128 KiB.
const MAX_SEARCHED: u64 = 1 << 20;

/// The kinds of objects, and flags.
const KIND: u64 = 0x1f;
const CLASS: u64 = 2;
const MODULE: u64 = 3;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const IS_FROZEN: u64 = 1 << 11;
/// A string with this has its bytes apart, and an array with this has its elements within.
const EMBEDDING: u64 = 1 << 13;

/// Of the VM and of a thread.
pub const MAIN_THREAD: u64 = 40;
const VM: u64 = 32;

pub fn is_pointer(word: u64) -> bool {
    word.is_multiple_of(8) && (1 << 16..1 << 48).contains(&word)
}

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: &'a dyn FileExt,
    pub layout: &'static RubyLayout,
    /// The addresses of the VM, and of the variable with the names of the symbols, once they have been found.
    pub vm: Option<u64>,
    pub symbols: Option<u64>,
}

impl Heap<'_> {
    /// Each variable among some that holds an address, with that.
    fn pointers(&self, among: &Range<u64>) -> Vec<(u64, u64)> {
        let (start, size) = (among.start & !7, among.end.saturating_sub(among.start));
        let bytes = self
            .memory
            .some_bytes(start, size.min(MAX_SEARCHED) as usize);
        let all = (start..among.end).step_by(8).zip(words(&bytes));
        all.filter(|it| is_pointer(it.1)).collect()
    }

    /// No symbol names the variable, so it is known by its name for the operator `+`.
    pub fn find_symbols(&mut self, data: &Range<u64>) {
        self.symbols = self.symbols.or_else(|| {
            let mut places = self.pointers(data).into_iter().map(|it| it.0);
            places.find(|&it| {
                Self {
                    symbols: Some(it),
                    ..*self
                }
                .symbol(b'+'.into())
                .is_some_and(|it| it == b"+")
            })
        });
    }

    /// Nor, from 3.3 on, does one name the VM. Its main thread leads back to it.
    pub fn find_vm(&mut self, zeroed: &Range<u64>) {
        let is_vm = |&vm: &u64| {
            let thread = self
                .memory
                .word(vm, MAIN_THREAD)
                .filter(|&it| is_pointer(it));
            thread.is_some_and(|it| {
                self.memory.word(it, VM) == Some(vm) && self.context_of(it).is_some()
            })
        };
        self.vm = (self.vm).or_else(|| {
            self.pointers(zeroed)
                .into_iter()
                .rev()
                .map(|it| it.1)
                .find(is_vm)
        });
    }

    /// The present execution context of a thread, if it is one.
    pub fn context_of(&self, thread: u64) -> Option<u64> {
        let context = self.memory.word(thread, self.layout.context)?;
        let owner = self
            .memory
            .word(context, 8 * super::layout::context::THREAD as u64)?;
        (owner == thread).then_some(context)
    }

    fn object(&self, address: u64, kinds: &[u64]) -> Option<[u64; 5]> {
        let object = self
            .memory
            .words(Some(address).filter(|&it| is_pointer(it))?);
        object.filter(|it| kinds.contains(&(it[0] & KIND)))
    }

    /// Every name and path is frozen, and most strings that take a freed one's place are not.
    pub fn text(&self, string: u64) -> Option<Vec<u8>> {
        let [flags, _, length, apart, _] = self.object(string, &[STRING])?;
        let (address, length) = match flags & EMBEDDING {
            0 if self.layout.has_packed_strings => (string + 16, flags >> 14 & 31),
            0 => (string + 24, length),
            _ => (apart, length),
        };
        (flags & IS_FROZEN != 0)
            .then(|| self.memory.bytes(address, length.min(MAX_TEXT) as usize))?
    }

    pub fn element(&self, array: u64, index: u64) -> Option<u64> {
        let [flags, _, length, _, apart] = self.object(array, &[ARRAY])?;
        let (elements, length) = match flags & EMBEDDING {
            0 => (apart, length),
            _ => (array + 16, flags >> 15 & 127),
        };
        (index < length).then(|| self.memory.word(elements, 8 * index))?
    }

    /// The name of the symbol with an `ID`. They are kept in blocks of 512 pairs.
    pub fn symbol(&self, id: u64) -> Option<Vec<u8>> {
        let serial = u64::from(
            (if id > self.layout.last_operator {
                id >> 4
            } else {
                id
            }) as u32,
        );
        let block = self.element(self.memory.word(self.symbols?, 0)?, serial / 512)?;
        self.text(self.element(block, serial % 512 * 2)?)
    }

    /// A member of a class, which before 3.3 is an instance variable with a hidden name.
    fn of_class(&self, class: u64, offset: u64, name: &[u8]) -> Option<u64> {
        let (memory, [flags, _, _, extension, variables]) =
            (self.memory, self.object(class, &[CLASS, MODULE])?);
        let is_it = |id: u64| self.symbol(id).is_some_and(|it| it == name);
        if offset != 0 {
            memory.word(class, offset)
        } else if self.layout.shapes != 0 {
            // A shape has its variable's name, the index after that one's, and its parent.
            let shapes = memory.word(self.vm?, self.layout.shapes)?;
            let parent = |shape| memory.number(shapes, 32 * shape + 28, 4);
            let mut chain = linked(Some(flags >> 32), MAX_VARIABLES, parent);
            let shape = chain.find(|it| memory.word(shapes, 32 * it + 8).is_some_and(is_it))?;
            memory.word(
                variables,
                8 * memory.number(shapes, 32 * shape + 16, 4)?.checked_sub(1)?,
            )
        } else {
            // A table has entries of a hash, a key and a value. One that is deleted has no hash.
            let [.., count, entries] = memory.words::<7>(memory.word(extension, 8)?)?;
            let entries = memory.bytes(entries, 24 * (count as usize).min(MAX_VARIABLES))?;
            let mut entries = entries
                .chunks(24)
                .filter(|it| number(it, 0, 8) != Some(u64::MAX));
            number(
                entries.find(|it| number(it, 8, 8).is_some_and(is_it))?,
                16,
                8,
            )
        }
    }

    /// What comes before the name of a method of this class or module: `Shop#`, or for a singleton `Shop.`.
    pub fn prefix(&self, owner: u64) -> Option<Vec<u8>> {
        let (layout, [flags, ..]) = (self.layout, self.object(owner, &[CLASS, MODULE])?);
        let (class, sign) = match flags & KIND == CLASS && flags & layout.singleton != 0 {
            true => (
                self.of_class(owner, layout.attached, b"__attached__")?,
                b'.',
            ),
            false => (owner, b'#'),
        };
        let mut name = self.text(self.of_class(class, layout.class_path, b"__classpath__")?)?;
        name.push(sign);
        // Within a module that has no name, a class is named by an address.
        Some(name).filter(|it| !it.starts_with(b"#<"))
    }
}
