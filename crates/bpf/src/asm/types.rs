//! The little type information (BTF) that a program needs: of its functions, and of the fields
//! that the kernel is to find in its own structures.

use super::value::{Field, FieldKind};

// The kinds of type, from linux/btf.h.
const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;

pub struct Types {
    words: Vec<u32>,
    strings: Vec<u8>,
    count: u32,
}

impl Types {
    pub fn new() -> Self {
        Self {
            words: Vec::new(),
            strings: vec![0],
            count: 0,
        }
    }

    /// What a map of tasks is described with.
    pub fn of_key_and_words(words: u32) -> Vec<u8> {
        let mut types = Self::new();
        let key = types.add("u32", INT, 0, &[4, 32]);
        types.add("", ARRAY, 0, &[0, key + 2, key, words]);
        types.add("u64", INT, 0, &[8, 64]);
        types.finish()
    }

    fn string(&mut self, text: &str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let offset = self.strings.len() as u32;
        self.strings.extend(text.bytes().chain([0]));
        offset
    }

    fn add(&mut self, name: &str, kind: u32, members: u32, rest: &[u32]) -> u32 {
        let name = self.string(name);
        self.words.extend([name, kind << 24 | members]);
        self.words.extend(rest);
        self.count += 1;
        self.count
    }

    /// The verifier works out a static function's arguments by itself, so none are declared.
    pub fn function(&mut self, name: &str) -> u32 {
        let result = self.add("u64", INT, 0, &[8, 64]);
        let prototype = self.add("", PROTOTYPE, 0, &[result]);
        self.add(name, FUNCTION, 0, &[prototype])
    }

    /// A structure with only this field in it, and the string that selects the field.
    pub fn field(&mut self, field: Field) -> (u32, u32) {
        let (mut inner, size) = match field.kind {
            FieldKind::U32 => (self.add("u32", INT, 0, &[4, 32]), 4),
            FieldKind::U64 => (self.add("u64", INT, 0, &[8, 64]), 8),
            FieldKind::Structures => {
                let index = self.add("u32", INT, 0, &[4, 32]);
                let element = self.add("", STRUCT, 0, &[8]);
                (self.add("", ARRAY, 0, &[0, element, index, 1]), 8)
            }
            FieldKind::Pointer => (self.add("", POINTER, 0, &[0]), 8),
        };
        let members: Vec<_> = field.path.split('.').collect();
        for (depth, member) in members.iter().enumerate().rev() {
            let member = self.string(member);
            let name = if depth == 0 { field.of } else { "" };
            inner = self.add(name, STRUCT, 1, &[size, member, inner, 0]);
        }
        (inner, self.string(&vec!["0"; members.len() + 1].join(":")))
    }

    pub fn finish(self) -> Vec<u8> {
        const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
        const HEADER_SIZE: u32 = 24;
        let (types, strings) = (4 * self.words.len() as u32, self.strings.len() as u32);
        let header = [MAGIC_AND_VERSION, HEADER_SIZE, 0, types, types, strings];
        let words = header.into_iter().chain(self.words);
        words
            .flat_map(u32::to_le_bytes)
            .chain(self.strings)
            .collect()
    }
}
