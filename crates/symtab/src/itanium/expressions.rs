//! The expressions in template arguments and in `decltype`.

use super::operators::{BINARY, CASTS, POSTFIX, UNARY};
use super::parser::{Dialect, Parser};
use super::tree::{Id, Node, Part, Spelling, parts};

/// The types whose literals need no cast.
const SUFFIXES: [(&str, &str); 6] = [
    ("int", ""),
    ("unsigned int", "u"),
    ("long", "l"),
    ("unsigned long", "ul"),
    ("long long", "ll"),
    ("unsigned long long", "ull"),
];
const OF_TYPES: &[(&str, &str)] = &[("at", "alignof ("), ("st", "sizeof ("), ("ti", "typeid (")];
const OF_VALUES: &[(&str, &str)] = &[("nx", "noexcept ("), ("te", "typeid (")];

impl<'a> Parser<'a> {
    pub fn expression(&mut self) -> Option<Id> {
        self.nest(|it| match it.peek() {
            [b'L', _] => it.literal(),
            [b'T', _] => it.parameter().and_then(|name| it.with_arguments(name)),
            [b'0'..=b'9', _] | [b'o' | b'd', b'n'] => it.unresolved_name(None),
            [b's', b'r'] => it.qualified_name(),
            _ => match it.atom()? {
                Some(node) => it.add(node),
                None => it.operation().and_then(|parts| it.phrase(parts)),
            },
        })
    }

    fn operand(&mut self) -> Option<Part<'a>> {
        self.expression().map(Part::Operand)
    }

    fn expressions(&mut self) -> Option<Id> {
        self.list("E", Self::expression)
    }

    fn literal(&mut self) -> Option<Id> {
        if self.eat("L_Z") || self.eat("LZ") {
            let entity = self.encoding(Spelling::Parameters, true)?;
            return self.expect("E").map(|()| entity);
        }
        self.expect("L")?;
        let ty = self.ty()?;
        let sign = if self.eat("n") { "-" } else { "" };
        let value = self.take_while(|&it| it != b'E');
        self.expect("E")?;
        let name = match self.nodes[ty.0] {
            Node::Builtin(name) => name,
            _ => "",
        };
        let suffix = SUFFIXES.iter().find(|it| it.0 == name);
        self.phrase(match (name, value, suffix) {
            (_, "", _) => parts![ty],
            (_, _, Some(&(_, suffix))) => parts![sign, value, suffix],
            ("bool", "0", _) => parts!["false"],
            ("bool", "1", _) => parts!["true"],
            ("float" | "double" | "long double" | "__float128", ..) => {
                parts!["(", ty, ")[", value, "]"]
            }
            _ => parts!["(", ty, ")", sign, value],
        })
    }

    fn qualified_name(&mut self) -> Option<Id> {
        self.expect("sr")?;
        let scope = match (self.dialect, self.peek()) {
            (Dialect::Abi, [b'0'..=b'9', _]) => self.path(true, false)?.id,
            _ => self.ty()?,
        };
        self.unresolved_name(Some(scope))
    }

    fn unresolved_name(&mut self, scope: Option<Id>) -> Option<Id> {
        let name = if self.eat("dn") {
            let class = match self.peek() {
                [b'0'..=b'9', _] => self.unqualified_name(None)?,
                _ => self.ty()?,
            };
            self.add(Node::Atom(parts!["~", class]))?
        } else {
            self.unqualified_name(None)?
        };
        let name = scope.map_or(Some(name), |it| self.add(Node::Nested(it, name)))?;
        self.with_arguments(name)
    }

    /// What is no operation, if that comes next.
    fn atom(&mut self) -> Option<Option<Node<'a>>> {
        Some(Some(if self.eat("fpT") {
            Node::Atom(parts!["this"])
        } else if let [b'f', b'p', ..] | [b'f', b'L', b'0'..=b'9', ..] = self.rest.as_bytes() {
            self.take_while(|&it| it != b'p');
            self.expect("p")?;
            self.qualifiers().for_each(drop);
            Node::Atom(parts!["{parm#", self.index(10)? + 1, "}"])
        } else if self.eat("il") {
            Node::Atom(parts!["{", self.expressions()?, "}"])
        } else if self.eat("tl") {
            Node::Atom(parts![self.ty()?, "{", self.expressions()?, "}"])
        } else if self.eat("sp") {
            Node::Expansion(self.expression()?)
        } else if self.eat("sZ") {
            Node::PackLength(self.expression()?)
        } else {
            return Some(None);
        }))
    }

    fn operation(&mut self) -> Option<Vec<Part<'a>>> {
        Some(if let Some(sign) = self.choose(UNARY) {
            let operand = self.expression()?;
            let is_member = |name: Id| matches!(self.nodes[name.0], Node::Nested(..));
            match self.nodes[operand.0] {
                Node::Signature(name, _, function)
                    if sign == "&" && is_member(name) && !self.has_suffix(function) =>
                {
                    parts![sign, name]
                }
                _ => parts![sign, Part::Operand(operand)],
            }
        } else if let Some(sign) = self.choose(POSTFIX) {
            parts![self.operand()?, sign]
        } else if let Some(sign) = self.choose(BINARY) {
            match (self.operand()?, self.operand()?) {
                // It would end a template's arguments.
                (left, right) if sign == ">" => parts!["(", left, sign, right, ")"],
                (left, right) => parts![left, sign, right],
            }
        } else if let Some(words) = self.choose(CASTS) {
            parts![words, self.ty()?, ">(", self.expression()?, ")"]
        } else if let Some(words) = self.choose(OF_TYPES) {
            parts![words, self.ty()?, ")"]
        } else if let Some(words) = self.choose(OF_VALUES) {
            parts![words, self.expression()?, ")"]
        } else if self.eat("u") {
            parts![
                self.identifier()?,
                "(",
                self.list("E", Self::argument)?,
                ")"
            ]
        } else {
            let code = self.take(2)?;
            return self.irregular_operation(code);
        })
    }

    fn has_suffix(&self, function: Id) -> bool {
        matches!(&self.nodes[function.0], Node::Function { suffix, .. } if !suffix.is_empty())
    }

    fn irregular_operation(&mut self, code: &str) -> Option<Vec<Part<'a>>> {
        Some(match code {
            "cl" => {
                let callee = self.expression()?;
                let callee = match self.nodes[callee.0] {
                    Node::Signature(name, ..) => name,
                    _ => callee,
                };
                parts![Part::Operand(callee), "(", self.expressions()?, ")"]
            }
            "cv" => match (self.ty()?, self.eat("_")) {
                (ty, true) => parts!["(", ty, ")(", self.expressions()?, ")"],
                (ty, false) => parts!["(", ty, ")", self.operand()?],
            },
            "ix" => parts![self.operand()?, "[", self.expression()?, "]"],
            "qu" => parts![
                self.operand()?,
                "?",
                self.operand()?,
                " : ",
                self.operand()?
            ],
            "gs" => parts!["::", self.expression()?],
            "tr" => parts!["throw"],
            "sP" => parts!["sizeof...(", self.list("E", Self::argument)?, ")"],
            "di" => parts![".", self.identifier()?, "=", self.operand()?],
            "dx" => parts!["[", self.expression()?, "]=", self.operand()?],
            "dX" => parts![
                "[",
                self.expression()?,
                " ... ",
                self.expression()?,
                "]=",
                self.operand()?
            ],
            "fl" => parts!["(...", self.choose(BINARY)?, self.operand()?, ")"],
            "fr" | "fL" | "fR" => match (self.choose(BINARY)?, self.operand()?) {
                (sign, pack) if code == "fr" => parts!["(", pack, sign, "...)"],
                (sign, left) => parts!["(", left, sign, "...", sign, self.operand()?, ")"],
            },
            "nw" | "na" => self.new_expression()?,
            "rq" | "rQ" => {
                if code == "rQ" {
                    self.items("_", Self::ty)?;
                }
                parts!["requires {", self.list("E", Self::requirement)?, "}"]
            }
            _ => return None,
        })
    }

    fn new_expression(&mut self) -> Option<Vec<Part<'a>>> {
        let mut parts = parts!["new "];
        if !self.eat("_") {
            parts.extend(parts!["(", self.list("_", Self::expression)?, ") "]);
        }
        parts.push(self.ty()?.into());
        if self.eat("pi") {
            parts.extend(parts!["(", self.expressions()?, ")"]);
        } else if !self.eat("E") {
            parts.push(self.expression()?.into());
        }
        Some(parts)
    }

    fn requirement(&mut self) -> Option<Id> {
        match self.take(1)? {
            "T" => self.ty(),
            "Q" => self.expression(),
            "X" => {
                let expression = self.expression()?;
                self.eat("N");
                if self.eat("R") {
                    self.name()?;
                }
                Some(expression)
            }
            _ => None,
        }
    }
}
