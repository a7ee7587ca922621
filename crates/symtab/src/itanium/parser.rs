//! The parser's state, and the smallest pieces of a symbol.

use std::collections::BTreeSet;

use super::tree::{Id, MAX_DEPTH, Node, Part};

const MAX_NODES: usize = 1 << 17;

/// What follows `sr`, as in `A::x`. A symbol does not say which it has.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// `sr1AE1x`
    Abi,
    /// `sr1A1x`, where `A` can be substituted later.
    OldGcc,
}

pub struct Parser<'a> {
    pub rest: &'a str,
    pub dialect: Dialect,
    pub nodes: Vec<Node<'a>>,
    pub substitutions: Vec<Id>,
    /// Those of them that are modules.
    pub modules: BTreeSet<Id>,
    /// What a constructor would be called.
    pub class: &'a str,
    /// Whether template arguments that follow a parameter are a conversion operator's.
    pub is_in_conversion: bool,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, dialect: Dialect) -> Self {
        Self {
            rest,
            dialect,
            nodes: Vec::with_capacity(32),
            substitutions: Vec::with_capacity(16),
            modules: BTreeSet::new(),
            class: "",
            is_in_conversion: false,
            depth: 0,
        }
    }

    /// The next two bytes, with zeros past the end.
    pub fn peek(&self) -> [u8; 2] {
        [0, 1].map(|at| self.rest.as_bytes().get(at).copied().unwrap_or(0))
    }

    pub fn eat(&mut self, code: &str) -> bool {
        let rest = self.rest.strip_prefix(code);
        rest.inspect(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    /// The meaning of the first code that comes next.
    pub fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let [next, _] = self.peek();
        let mut likely = table.iter().filter(|it| it.0.as_bytes()[0] == next);
        likely.find(|it| self.eat(it.0)).map(|it| it.1)
    }

    pub fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    pub fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> &'a str {
        let length = self.rest.bytes().take_while(is_wanted).count();
        self.take(length).unwrap_or_default()
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(u8::is_ascii_digit)
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|&it| char::from(it).is_digit(radix));
        self.expect("_")?;
        match digits {
            "" => Some(0),
            _ => Some(u32::from_str_radix(digits, radix).ok()? as usize + 1),
        }
    }

    /// Its length is in bytes.
    pub fn identifier(&mut self) -> Option<&'a str> {
        let length = self.digits().parse().ok().filter(|&it| it > 0)?;
        self.take(length)
    }

    pub fn add(&mut self, node: Node<'a>) -> Option<Id> {
        (self.nodes.len() < MAX_NODES).then(|| self.nodes.push(node))?;
        Some(Id(self.nodes.len() - 1))
    }

    pub fn phrase(&mut self, parts: Vec<Part<'a>>) -> Option<Id> {
        self.add(Node::Phrase(parts))
    }

    /// Every cycle of the grammar goes through here.
    pub fn nest<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        (self.depth < MAX_DEPTH).then(|| self.depth += 1)?;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    pub fn items(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Vec<Id>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            (items.len() < MAX_NODES).then_some(())?;
            items.push(item(self)?);
        }
        Some(items)
    }

    pub fn list(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let items = self.items(end, item)?;
        self.add(Node::List(items))
    }
}
