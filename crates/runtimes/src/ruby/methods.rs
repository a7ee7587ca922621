//! The name, the file and the lines of a method or a block. Names are those of Ruby 3.4's backtraces.

use super::heap::Heap;
use super::layout::{body, memo};
use super::talk::{Identity, RubyFunction, mark_of};
use crate::bytes::number;
use crate::catalog::LineMap;
use crate::memory::Memory;

/// The most words of a body that have lines, and the most changes of line among those.
const MAX_WORDS: u64 = 1 << 18;
const MAX_STRETCHES: usize = 4096;
/// The size of what is said of each run of instructions. Its line comes first.
const INFO_SIZE: u64 = 12;

/// Of a method's definition.
const C_FUNCTION: u64 = 1;
const ORIGINAL_ID: usize = 4;

/// How many runs of instructions have begun by each word, from Ruby's succinct table of their starts.
/// The first 54 counts have 7 bits each. After them, blocks of 80 bytes end with a bit for each of 512 words.
fn ranks(table: &[u8], words: u64) -> impl Iterator<Item = u64> {
    (0..words).scan(0, move |rank, word| {
        *rank = match word.checked_sub(54) {
            None => number(table, word / 9 * 8, 8)? >> (word % 9 * 7) & 127,
            Some(bit) => {
                *rank
                    + (number(table, 48 + bit / 512 * 80 + 16 + bit % 512 / 8, 1)? >> (bit % 8) & 1)
            }
        };
        Some(*rank)
    })
}

impl Heap<'_> {
    /// The address and the first words of an `iseq`'s body.
    pub fn body(&self, iseq: u64) -> Option<(u64, [u64; body::WORDS])> {
        let [flags, _, address] = self.memory.words(iseq)?;
        (flags & memo::KIND == memo::ISEQ).then_some((address, self.memory.words(address)?))
    }

    /// What a frame with these has as its identity now.
    pub fn identify(&self, iseq: u64, method: u64) -> Option<Identity> {
        let mark = match iseq {
            0 => self
                .entry(method)
                .map(|it| mark_of([it[memo::DEFINITION], it[memo::OWNER]])),
            _ => self
                .body(iseq)
                .map(|it| mark_of(body::MARKED.map(|index| it.1[index]))),
        };
        Some(Identity {
            iseq,
            method,
            mark: mark?,
        })
    }

    pub fn entry(&self, method: u64) -> Option<[u64; 5]> {
        (self.memory.words(method)).filter(|it| it[0] & memo::KIND == memo::METHOD)
    }

    /// A method's own name, that with its class, and its code if that is C.
    fn method(&self, method: u64) -> Option<(Vec<u8>, Vec<u8>, u64)> {
        let entry = self.entry(method)?;
        let definition: [u64; 5] = self.memory.words(entry[memo::DEFINITION])?;
        let name = self.symbol(definition[ORIGINAL_ID])?;
        let whole = [
            &self.prefix(entry[memo::OWNER]).unwrap_or_default()[..],
            &name,
        ]
        .concat();
        Some((
            name,
            whole,
            if definition[0] & 15 == C_FUNCTION {
                definition[1]
            } else {
                0
            },
        ))
    }

    fn lines(&self, body: u64, words: u64, first_line: u32) -> Option<LineMap> {
        let [infos, _, count, table] = self.memory.words(body.checked_add(self.layout.lines)?)?;
        let (count, words) = (u64::from(count as u32).min(MAX_WORDS), words.min(MAX_WORDS));
        let infos = self.memory.bytes(infos, (count * INFO_SIZE) as usize)?;
        let table = self
            .memory
            .some_bytes(table, (48 + (words / 512 + 1) * 80) as usize);
        let (mut lines, mut end) = (vec![(0, first_line)], 1);
        // A frame's counter is past the start of its instruction.
        for (counter, rank) in (1..).zip(ranks(&table, words)) {
            let line = number(&infos, rank.saturating_sub(1) * INFO_SIZE, 4)? as i32;
            let line = if line > 0 { line as u32 } else { first_line };
            if lines.len() == MAX_STRETCHES {
                break;
            }
            lines.extend((lines.last()?.1 != line).then_some((counter, line)));
            end = counter + 1;
        }
        // A JIT sets no counter until it calls something.
        lines.push((end, first_line));
        Some(LineMap(lines))
    }

    fn ruby_function(&self, identity: Identity) -> Option<RubyFunction> {
        let (address, words) = self.body(identity.iseq)?;
        let (label, base) = (
            self.text(words[body::LABEL])?,
            self.text(words[body::BASE_LABEL])?,
        );
        // A block that `define_method` has made a method keeps the name of the place where it is written.
        let name = match (self.method(identity.method), label.strip_suffix(&base[..])) {
            (Some((own, whole, _)), Some(start)) if own == base => [start, &whole].concat(),
            _ => label,
        };
        // It has the path as it was given, or that and the real one.
        let paths = [1, 0].map(|it| self.element(words[body::PATH], it));
        let file = paths
            .into_iter()
            .flatten()
            .chain([words[body::PATH]])
            .find_map(|it| self.text(it))?;
        let first_line = ((words[body::FIRST_LINE] >> u8::from(self.layout.is_line_tagged)) as i32)
            .max(1) as u32;
        let lines = self.lines(address, words[body::KIND_AND_SIZE] >> 32, first_line);
        Some(RubyFunction {
            name,
            file,
            first_line,
            lines: lines.unwrap_or_default(),
            entry: 0,
        })
    }

    /// None if the function is no longer there.
    pub fn function(&self, identity: Identity) -> Option<RubyFunction> {
        let function = match identity.iseq {
            0 => self
                .method(identity.method)
                .map(|(_, name, entry)| RubyFunction {
                    name,
                    file: b"<cfunc>".into(),
                    first_line: 0,
                    lines: LineMap::default(),
                    entry,
                }),
            _ => self.ruby_function(identity),
        };
        function.filter(|_| self.identify(identity.iseq, identity.method) == Some(identity))
    }
}
