//! Types, and the arguments of templates.

use super::parser::Parser;
use super::tree::{Id, Node, Part, parts};

const BUILTINS: &[(&str, &str)] = &[
    ("a", "signed char"),
    ("b", "bool"),
    ("c", "char"),
    ("d", "double"),
    ("e", "long double"),
    ("f", "float"),
    ("g", "__float128"),
    ("h", "unsigned char"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("v", "void"),
    ("w", "wchar_t"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("z", "..."),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dd", "decimal64"),
    ("De", "decimal128"),
    ("Df", "decimal32"),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Dn", "decltype(nullptr)"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("DF16b", "std::bfloat16_t"),
];

impl<'a> Parser<'a> {
    /// In the order in which they are printed.
    pub fn qualifiers(&mut self) -> impl Iterator<Item = &'static str> + use<> {
        let all = [("r", " restrict"), ("V", " volatile"), ("K", " const")];
        let present = all.map(|(code, word)| self.eat(code).then_some(word));
        present.into_iter().rev().flatten()
    }

    pub fn ty(&mut self) -> Option<Id> {
        if let Some(name) = self.choose(BUILTINS) {
            return self.add(Node::Builtin(name));
        }
        if self.eat("DF") {
            let (bits, suffix) = (self.digits(), self.choose(&[("_", ""), ("x", "x")])?);
            return self.phrase(parts!["_Float", bits, suffix]);
        }
        let (next, known) = (self.peek(), self.nodes.len());
        let id = self.nest(Self::compound_type)?;
        // What is only a substitution does not become another.
        let is_abbreviation = matches!(self.nodes[id.0], Node::Phrase(_)) && next[1] != b't';
        if next[0] != b'S' || id.0 >= known && !(is_abbreviation && next[1].is_ascii_lowercase()) {
            self.substitutions.push(id);
        }
        Some(id)
    }

    fn compound_type(&mut self) -> Option<Id> {
        let mut qualifiers = self.qualifiers().peekable();
        if let [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'] = self.peek() {
            return self.function_type(qualifiers.map(Part::Text).collect());
        }
        if qualifiers.peek().is_some() {
            let plain = self.ty()?;
            return qualifiers.try_fold(plain, |it, word| self.add(Node::Qualified(it, word)));
        }
        let node = if self.eat("P") {
            Node::Pointer(self.ty()?)
        } else if let Some(sign) = self.choose(&[("R", "&"), ("O", "&&")]) {
            Node::Reference(self.ty()?, sign)
        } else if let Some(word) = self.choose(&[("C", " _Complex"), ("G", " _Imaginary")]) {
            Node::Qualified(self.ty()?, word)
        } else if self.eat("M") {
            Node::MemberPointer(self.ty()?, self.ty()?)
        } else if self.eat("A") {
            Node::Array(self.length()?, self.ty()?)
        } else if self.eat("Dp") {
            Node::Expansion(self.ty()?)
        } else if self.eat("Dv") {
            self.eat("_");
            let length = self.length()?;
            Node::Phrase(parts![self.ty()?, " __vector(", length, ")"])
        } else if let Some(name) = self.choose(&[("DB", "_BitInt("), ("DU", "unsigned _BitInt(")]) {
            Node::Phrase(parts![name, self.length()?, ")"])
        } else if let Some(name) = self.choose(&[("Dk", " auto"), ("DK", " decltype(auto)")]) {
            Node::Phrase(parts![self.name()?.id, name])
        } else if self.eat("u") {
            return self.vendors_word();
        } else if let [b'U', b'0'..=b'9'] = self.peek() {
            self.expect("U")?;
            let qualifier = self.vendors_word()?;
            Node::Phrase(parts![self.ty()?, " ", qualifier])
        } else {
            return self.named_type();
        };
        self.add(node)
    }

    fn named_type(&mut self) -> Option<Id> {
        self.choose(&[("Ts", ()), ("Tu", ()), ("Te", ())]);
        match self.peek() {
            [b'D', _] => self.decltype(),
            [b'T', _] if self.is_in_conversion => self.parameter(),
            [
                b'0'..=b'9' | b'L' | b'N' | b'S' | b'T' | b'U' | b'W' | b'Z',
                _,
            ] => Some(self.name()?.id),
            _ => None,
        }
    }

    fn vendors_word(&mut self) -> Option<Id> {
        let word = self.identifier()?;
        let word = self.add(Node::Identifier(word))?;
        self.with_arguments(word)
    }

    /// That of an array, and the `_` after it.
    fn length(&mut self) -> Option<Id> {
        let length = match self.digits() {
            "" if self.peek()[0] != b'_' => self.expression()?,
            digits => self.add(Node::Identifier(digits))?,
        };
        self.expect("_").map(|()| length)
    }

    fn function_type(&mut self, qualifiers: Vec<Part<'a>>) -> Option<Id> {
        let mut suffix = if self.eat("Do") {
            parts![" noexcept"]
        } else if let Some(words) = self.choose(&[("DO", " noexcept(")]) {
            parts![words, self.list("E", Self::expression)?, ")"]
        } else if self.eat("Dw") {
            parts![" throw(", self.list("E", Self::ty)?, ")"]
        } else {
            Vec::new()
        };
        suffix.extend(self.choose(&[("Dx", " transaction_safe")]).map(Part::Text));
        suffix.extend(qualifiers);
        self.expect("F")?;
        // `extern "C"`
        self.eat("Y");
        let (result, parameters) = (Some(self.ty()?), self.parameters()?);
        suffix.push(
            self.choose(&[("E", ""), ("RE", " &"), ("OE", " &&")])?
                .into(),
        );
        self.add(Node::Function {
            result,
            parameters,
            suffix,
        })
    }

    pub fn parameters(&mut self) -> Option<Id> {
        let mut types = Vec::new();
        while !matches!(self.peek(), [0 | b'E' | b'Q', _] | [b'R' | b'O', b'E']) {
            types.push(self.ty()?);
        }
        if let Node::Builtin("void") = self.nodes[types.first()?.0] {
            types.remove(0);
        }
        self.add(Node::List(types))
    }

    pub fn decltype(&mut self) -> Option<Id> {
        self.choose(&[("DT", ()), ("Dt", ())])?;
        let expression = self.expression()?;
        self.expect("E")?;
        self.phrase(parts!["decltype (", expression, ")"])
    }

    pub fn parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        // The level of a template within a template.
        if self.eat("L") {
            self.index(10)?;
        }
        let index = self.index(10)?;
        self.add(Node::Parameter(index))
    }

    pub fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if self.peek()[0] != b'I' {
            return Some(name);
        }
        let arguments = self.arguments()?;
        self.add(Node::Template(name, arguments))
    }

    pub fn arguments(&mut self) -> Option<Id> {
        self.expect("I")?;
        let before = (self.class, std::mem::take(&mut self.is_in_conversion));
        let list = self.list("E", |it| {
            let argument = it.argument()?;
            it.skip_constraint().map(|()| argument)
        });
        (self.class, self.is_in_conversion) = before;
        list
    }

    pub fn argument(&mut self) -> Option<Id> {
        if self.is_at_declaration() {
            self.declaration()?;
        }
        match self.peek() {
            [b'L', _] => self.expression(),
            [b'X', _] => {
                self.expect("X")?;
                let expression = self.expression()?;
                self.expect("E").map(|()| expression)
            }
            // The first is how GCC used to start a pack.
            [b'I' | b'J', _] => {
                self.take(1)?;
                let items = self.nest(|it| it.items("E", Self::argument))?;
                self.add(Node::Pack(items))
            }
            _ => self.ty(),
        }
    }

    /// A `requires` clause, which is not shown.
    pub fn skip_constraint(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }

    pub fn is_at_declaration(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    /// That of a template's parameter, which is not shown.
    pub fn declaration(&mut self) -> Option<()> {
        self.nest(|it| match it.take(2)? {
            "Ty" => Some(()),
            "Tk" => it.name().map(drop),
            "Tn" => it.ty().map(drop),
            "Tp" => it.declaration(),
            "Tt" => {
                while !it.eat("E") {
                    it.declaration()?;
                    it.skip_constraint()?;
                }
                Some(())
            }
            _ => None,
        })
    }
}
