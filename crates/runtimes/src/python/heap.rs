//! CPython's objects, as an inspector reads them. Offsets are those of the usual build.

use std::cell::RefCell;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::objects;
use super::probe::{COPIES, COPY_INDEX};
use super::version::PyVersion;
use crate::bytes::{number, words};
use crate::catalog::LineMap;
use crate::memory::Memory;

/// The most items of one container, and the most bytes of a string and of a table of lines.
const MAX_ITEMS: u64 = 1 << 22;
const MAX_TEXT: u64 = 4 << 10;
const MAX_LINE_TABLE: u64 = 1 << 20;
/// Past so many classes or code objects, all are read again.
const MAX_KEPT: usize = 1 << 16;

/// Of a class.
const CLASS_NAME: u64 = 24;
const BASIC_SIZE: u64 = 32;
const BASE: u64 = 256;
const DICT_OFFSET: u64 = 288;

pub struct PyCode {
    pub name: Vec<u8>,
    pub file: Vec<u8>,
    pub first_line: u32,
    lines: LineMap,
}

/// An object's first bytes, without what a free-threaded build adds to its header.
pub struct Object {
    pub address: u64,
    /// The name of its class.
    pub class: Rc<str>,
    bytes: Vec<u8>,
}

impl Object {
    pub fn at(&self, offset: u64) -> u64 {
        number(&self.bytes, offset, 8).unwrap_or(0)
    }
}

pub struct PyHeap<'a> {
    pub memory: &'a dyn FileExt,
    pub version: PyVersion,
    classes: RefCell<FxHashMap<u64, Rc<str>>>,
    /// By their members, which tell each from any that has had its address.
    code: RefCell<FxHashMap<Vec<u64>, Rc<PyCode>>>,
}

pub fn is_pointer(word: u64) -> bool {
    word & 7 == 0 && (1 << 16..1 << 48).contains(&word)
}

impl<'a> PyHeap<'a> {
    pub fn new(memory: &'a dyn FileExt, version: PyVersion) -> Self {
        Self {
            memory,
            version,
            classes: RefCell::default(),
            code: RefCell::default(),
        }
    }

    /// A class may be freed, and another made in its place.
    pub fn forget_classes(&self) {
        self.classes.borrow_mut().clear();
    }

    pub fn field(&self, object: u64, offset: u64) -> Option<u64> {
        let object = Some(object).filter(|&it| is_pointer(it))?;
        self.memory
            .word(object, self.version.layout.header + offset)
    }

    fn class_name(&self, class: u64) -> Option<Rc<str>> {
        let mut known = self.classes.borrow_mut();
        if !known.contains_key(&class) && known.len() < MAX_KEPT {
            known.insert(
                class,
                self.memory.name(self.field(class, CLASS_NAME)?)?.into(),
            );
        }
        known.get(&class).cloned()
    }

    pub fn object(&self, address: u64) -> Option<Object> {
        let start = is_pointer(address).then(|| address + self.version.layout.header)?;
        let bytes = self.memory.some_bytes(start, 256);
        Some(Object {
            address,
            class: self.class_name(number(&bytes, 8, 8)?)?,
            bytes,
        })
    }

    pub fn object_of(&self, address: u64, class: &str) -> Option<Object> {
        self.object(address).filter(|it| *it.class == *class)
    }

    pub fn is_instance(&self, object: &Object, class: &str) -> bool {
        let mut bases = crate::memory::linked(Some(object.at(8)), 16, |it| self.field(it, BASE));
        bases.any(|it| self.class_name(it).is_some_and(|it| *it == *class))
    }

    pub fn text(&self, string: u64) -> Option<Vec<u8>> {
        let size =
            self.version.layout.compact + 4 * self.object_of(string, "str")?.at(16).min(MAX_TEXT);
        objects::text(
            &self.memory.some_bytes(string, size as usize),
            &self.version,
        )
    }

    fn array(&self, start: u64, count: u64) -> Option<Vec<u64>> {
        let count = (count <= MAX_ITEMS).then_some(count)?;
        Some(words(&self.memory.bytes(start, 8 * count as usize)?).collect())
    }

    /// Of a tuple, a list or a set.
    pub fn items(&self, container: &Object) -> Option<Vec<u64>> {
        match &*container.class {
            "tuple" => {
                let first =
                    self.version.layout.header + if self.version.minor >= 14 { 32 } else { 24 };
                self.array(container.address + first, container.at(16))
            }
            "list" => self.array(container.at(24), container.at(16)),
            "set" => {
                let table =
                    self.array(container.at(40), 2 * (container.at(32).min(MAX_ITEMS) + 1))?;
                // An entry that has been removed has the hash -1.
                let entries = table
                    .as_chunks()
                    .0
                    .iter()
                    .filter(|[key, hash]| *key != 0 && *hash != u64::MAX);
                Some(entries.map(|it| it[0]).collect())
            }
            _ => None,
        }
    }

    /// A table's keys and values, in order. `values` is where those are if they are kept apart.
    fn entries(&self, keys: u64, values: u64) -> Option<Vec<(u64, u64)>> {
        let head = self.array(Some(keys).filter(|&it| is_pointer(it))?, 5)?;
        let (start, count, stride) = match self.version.minor {
            10 => {
                let size = head[1].min(MAX_ITEMS);
                (
                    40 + size * (1 + u64::from(size > 0xff) + 2 * u64::from(size > 0xffff)),
                    head[4],
                    3,
                )
            }
            _ => (
                32 + (1 << (head[1] >> 8 & 31)),
                head[3],
                2 + u64::from(head[1] >> 16 & 0xff == 0),
            ),
        };
        let table = self.array(keys + start, stride * count.min(MAX_ITEMS))?;
        let mut entries = Vec::from_iter(
            table
                .chunks_exact(stride as usize)
                .map(|it| (it[it.len() - 2], it[it.len() - 1])),
        );
        if is_pointer(values) {
            let first = values + if self.version.minor >= 13 { 8 } else { 0 };
            (entries.iter_mut().zip(self.array(first, count)?))
                .for_each(|(entry, it)| entry.1 = it);
        }
        entries.retain(|it| it.1 != 0);
        Some(entries)
    }

    fn value(&self, entries: Vec<(u64, u64)>, name: &str) -> Option<u64> {
        let is_it = |key| {
            self.field(key, 16) == Some(name.len() as u64)
                && self.text(key).is_some_and(|it| it == name.as_bytes())
        };
        entries.into_iter().find(|it| is_it(it.0)).map(|it| it.1)
    }

    /// The value of a dictionary's key.
    pub fn get(&self, dict: u64, name: &str) -> Option<u64> {
        self.value(
            self.entries(self.field(dict, 32)?, self.field(dict, 40)?)?,
            name,
        )
    }

    /// From 3.11 on, an object has no dictionary until one is asked for.
    pub fn attribute(&self, object: &Object, name: &str) -> Option<u64> {
        let (class, layout) = (object.at(8), &self.version.layout);
        let before = |distance| {
            self.memory
                .word(object.address + layout.header - distance, 0)
        };
        let (dict, values) = match self.version.minor {
            10 => (
                self.memory
                    .word(object.address, self.field(class, DICT_OFFSET)?)?,
                0,
            ),
            11 => (before(24)?, before(32)?),
            12 => before(24).map(|it| (it * (!it & 1), it.wrapping_add(1)))?,
            _ => (
                before(24)?,
                object.address.checked_add(self.field(class, BASIC_SIZE)?)?,
            ),
        };
        match dict {
            0 => self.value(
                self.entries(self.memory.word(class, layout.cached_keys)?, values)?,
                name,
            ),
            _ => self.get(dict, name),
        }
    }

    pub fn code(&self, address: u64) -> Option<Rc<PyCode>> {
        let (object, layout) = (self.object_of(address, "code")?, &self.version.layout);
        let member = |offset| object.at(offset - layout.header);
        let [name, file, table] = [layout.name, layout.filename, layout.line_table].map(member);
        let key = vec![
            address,
            name,
            file,
            table,
            object.at(16),
            object.at(40),
            object.at(64),
            object.at(72),
            object.at(88),
        ];
        if let Some(known) = self.code.borrow().get(&key) {
            return Some(Rc::clone(known));
        }
        let first_line = member(layout.first_line) as u32;
        let size = layout.header + 32 + self.field(table, 16)?.min(MAX_LINE_TABLE);
        let code = Rc::new(PyCode {
            name: self.text(name)?,
            file: self.text(file)?,
            first_line,
            lines: objects::lines(
                &self.memory.some_bytes(table, size as usize),
                &self.version,
                first_line,
            ),
        });
        let mut known = self.code.borrow_mut();
        if known.len() == MAX_KEPT {
            known.clear();
        }
        known.insert(key, Rc::clone(&code));
        Some(code)
    }

    /// The code and the line of a frame that starts with these bytes.
    pub fn place(&self, frame: &[u8]) -> Option<(Rc<PyCode>, u32)> {
        let layout = &self.version.layout;
        let (address, instruction) = (
            number(frame, layout.code, 8)? & !7,
            number(frame, layout.instruction, 8)?,
        );
        let code = self.code(address)?;
        let offset = match self.version.minor {
            10 => 2 * u64::from(instruction as u32),
            _ if self.version.has_copies => {
                let copy = 8 + 8 * number(frame, COPY_INDEX, 4)?;
                instruction
                    .wrapping_sub(self.memory.word(self.memory.word(address, COPIES)?, copy)?)
            }
            _ => instruction.wrapping_sub(address + self.version.instructions),
        };
        let line = u32::try_from(offset).map_or(code.first_line, |it| code.lines.at(it));
        Some((code, line))
    }
}
