//! The names of functions, variables and classes.

use super::operators::{BINARY, OTHERS, POSTFIX, UNARY};
use super::parser::Parser;
use super::tree::{Id, Node, Part, Spelling, parts};

/// What the compiler makes for a type, for a variable and for a function.
const OF_TYPES: &[(&str, &str)] = &[
    ("TV", "vtable for "),
    ("TT", "VTT for "),
    ("TI", "typeinfo for "),
    ("TS", "typeinfo name for "),
    ("TF", "typeinfo fn for "),
];
const OF_VARIABLES: &[(&str, &str)] = &[
    ("GV", "guard variable for "),
    ("TH", "TLS init function for "),
    ("TW", "TLS wrapper function for "),
];
const OF_FUNCTIONS: &[(&str, &str)] = &[
    ("GA", "hidden alias for "),
    ("GTt", "transaction clone for "),
    ("GTn", "non-transaction clone for "),
];

/// Each has its short name, the name of its constructor, and the arguments of that template.
const ABBREVIATIONS: &[(&str, [&str; 3])] = &[
    ("Sa", ["allocator", "allocator", ""]),
    ("Sb", ["basic_string", "basic_string", ""]),
    ("Ss", ["string", "basic_string", OF_STRING]),
    ("Si", ["istream", "basic_istream", OF_STREAM]),
    ("So", ["ostream", "basic_ostream", OF_STREAM]),
    ("Sd", ["iostream", "basic_iostream", OF_STREAM]),
];
const OF_STRING: &str = "<char, std::char_traits<char>, std::allocator<char> >";
const OF_STREAM: &str = "<char, std::char_traits<char> >";

/// A name, with what it says of the function's type.
pub struct ParsedName<'a> {
    pub id: Id,
    arguments: Option<Id>,
    /// Constructors, destructors and conversions have no return type.
    may_return: bool,
    suffix: Vec<Part<'a>>,
}

impl<'a> Parser<'a> {
    /// All that follows `_Z`. What is not wanted is not read.
    pub fn symbol(mut self, extent: Spelling) -> Option<(Vec<Node<'a>>, Id)> {
        let root = self.encoding(extent, false)?;
        (extent == Spelling::Name || self.rest.is_empty()).then_some((self.nodes, root))
    }

    pub fn encoding(&mut self, extent: Spelling, shows_result: bool) -> Option<Id> {
        if let [b'T' | b'G', _] = self.peek() {
            return self.nest(|it| it.special_name(extent));
        }
        let name = self.name()?;
        if extent == Spelling::Name || matches!(self.peek(), [0 | b'E', _]) {
            return Some(name.id);
        }
        // Clang's attribute `enable_if`.
        if self.eat("Ua9enable_if") {
            self.arguments()?;
        }
        let result = match name.arguments.is_some() && name.may_return {
            true => Some(self.ty()?).filter(|_| shows_result),
            false => None,
        };
        let parameters = self.parameters()?;
        self.skip_constraint()?;
        let function = self.add(Node::Function {
            result,
            parameters,
            suffix: name.suffix,
        })?;
        self.add(Node::Signature(name.id, name.arguments, function))
    }

    fn skip_offset(&mut self) -> Option<()> {
        self.eat("n");
        self.digits();
        self.expect("_")
    }

    /// How a thunk adjusts a pointer.
    fn adjustment(&mut self) -> Option<&'static str> {
        let (offsets, words) = self.choose(&[
            ("h", (1, "non-virtual thunk to ")),
            ("v", (2, "virtual thunk to ")),
        ])?;
        (0..offsets).try_for_each(|_| self.skip_offset())?;
        Some(words)
    }

    fn special_name(&mut self, extent: Spelling) -> Option<Id> {
        let parts = if let Some(words) = self.choose(OF_TYPES) {
            parts![words, self.ty()?]
        } else if let Some(words) = self.choose(OF_VARIABLES) {
            parts![words, self.name()?.id]
        } else if let Some(words) = self.choose(OF_FUNCTIONS) {
            parts![words, self.encoding(extent, false)?]
        } else if self.eat("TA") {
            parts!["template parameter object for ", self.argument()?]
        } else if self.eat("TC") {
            let derived = self.ty()?;
            self.skip_offset()?;
            parts!["construction vtable for ", self.ty()?, "-in-", derived]
        } else if self.eat("GR") {
            let name = self.name()?.id;
            let number = self.index(36).unwrap_or(0);
            parts!["reference temporary #", number, " for ", name]
        } else if self.eat("GI") {
            parts!["initializer for module ", self.module(None)??]
        } else if self.eat("Tc") {
            self.adjustment().and_then(|_| self.adjustment())?;
            parts!["covariant return thunk to ", self.encoding(extent, false)?]
        } else {
            self.expect("T")?;
            parts![self.adjustment()?, self.encoding(extent, false)?]
        };
        self.phrase(parts)
    }

    pub fn name(&mut self) -> Option<ParsedName<'a>> {
        if self.eat("Z") {
            return self.nest(Self::local_name);
        }
        if !self.eat("N") {
            return self.path(false, true);
        }
        // An explicit `this`.
        self.eat("H");
        let mut suffix = Vec::from_iter(self.qualifiers().map(Part::Text));
        suffix.extend(self.choose(&[("R", " &"), ("O", " &&")]).map(Part::Text));
        Some(ParsedName {
            suffix,
            ..self.path(true, true)?
        })
    }

    /// Names within each other up to an `E`, or else just one, which may be in `std`.
    pub fn path(&mut self, is_nested: bool, is_remembered: bool) -> Option<ParsedName<'a>> {
        let (mut path, mut module, mut arguments, mut may_return) = (None, None, None, true);
        if self.eat("St") {
            path = Some(self.add(Node::Identifier("std"))?);
        }
        loop {
            let next = self.peek();
            let id = match (next, path) {
                ([b'S', _], _) => {
                    let known = self.substitution()?;
                    if self.modules.contains(&known) {
                        module = Some(known);
                        continue;
                    }
                    path.is_none().then_some(known)?
                }
                ([b'T', _], None) => self.parameter()?,
                ([b'D', b'T' | b't'], None) => self.decltype()?,
                ([b'I', _], Some(template)) => {
                    let list = *arguments.insert(self.arguments()?);
                    self.add(Node::Template(template, list))?
                }
                _ => {
                    may_return = !matches!(next, [b'C' | b'D', _] | [b'c', b'v']);
                    arguments = None;
                    let name = self.unqualified_name(module.take())?;
                    path.map_or(Some(name), |it| self.add(Node::Nested(it, name)))?
                }
            };
            let is_last = match is_nested {
                true => self.eat("E"),
                false => arguments.is_some() || self.peek()[0] != b'I',
            };
            if is_last {
                return Some(ParsedName {
                    id,
                    arguments,
                    may_return,
                    suffix: Vec::new(),
                });
            }
            if is_remembered && next[0] != b'S' {
                self.substitutions.push(id);
            }
            // It follows a variable in whose initializer a lambda is.
            self.eat("M");
            path = Some(id);
        }
    }

    fn local_name(&mut self) -> Option<ParsedName<'a>> {
        let mut parts = parts![self.encoding(Spelling::Parameters, false)?, "::"];
        self.expect("E")?;
        let name = if self.eat("s") {
            let id = self.add(Node::Identifier("string literal"))?;
            ParsedName {
                id,
                arguments: None,
                may_return: false,
                suffix: Vec::new(),
            }
        } else {
            if self.eat("d") {
                parts.extend(parts!["{default arg#", self.index(10)? + 1, "}::"]);
            }
            self.name()?
        };
        self.skip_discriminator();
        parts.push(name.id.into());
        Some(ParsedName {
            id: self.phrase(parts)?,
            ..name
        })
    }

    fn skip_discriminator(&mut self) {
        if self.eat("__") {
            self.digits();
            self.eat("_");
        } else if let [b'_', b'0'..=b'9'] = self.peek() {
            self.eat("_");
            self.digits();
        }
    }

    fn source_name(&mut self) -> Option<Id> {
        self.class = self.identifier()?;
        if let Some([b'.' | b'_' | b'$', b'N', ..]) =
            self.class.strip_prefix("_GLOBAL_").map(str::as_bytes)
        {
            self.class = "(anonymous namespace)";
        }
        self.add(Node::Identifier(self.class))
    }

    /// The module that a name is attached to, if any.
    fn module(&mut self, mut module: Option<Id>) -> Option<Option<Id>> {
        while let Some(separator) = self.choose(&[("WP", ":"), ("W", ".")]) {
            let name = self.identifier()?;
            let id = self.phrase(module.map_or(parts![name], |it| parts![it, separator, name]))?;
            self.substitutions.push(id);
            self.modules.insert(id);
            module = Some(id);
        }
        Some(module)
    }

    pub fn unqualified_name(&mut self, module: Option<Id>) -> Option<Id> {
        let module = self.module(module)?;
        // A friend that is defined in its class.
        self.eat("F");
        let mut name = if self.peek()[0].is_ascii_digit() {
            self.source_name()?
        } else if self.eat("L") {
            let name = self.source_name()?;
            self.skip_discriminator();
            name
        } else if self.eat("DC") {
            let names = self.list("E", Self::source_name)?;
            self.phrase(parts!["[", names, "]"])?
        } else if let Some(sign) = self.choose(&[("C", ""), ("D", "~")]) {
            let is_inherited = self.eat("I");
            self.take(1).filter(|&it| ("0"..="5").contains(&it))?;
            if is_inherited {
                self.ty()?;
            }
            self.phrase(parts![sign, self.class])?
        } else if self.eat("Ut") {
            let number = self.index(10)? + 1;
            self.phrase(parts!["{unnamed type#", number, "}"])?
        } else if self.eat("Ul") {
            self.lambda()?
        } else {
            self.eat("on");
            self.operator()?
        };
        if let Some(module) = module {
            name = self.phrase(parts![name, "@", module])?;
        }
        while self.eat("B") {
            let tag = self.identifier()?;
            name = self.phrase(parts![name, "[abi:", tag, "]"])?;
        }
        Some(name)
    }

    fn lambda(&mut self) -> Option<Id> {
        while self.is_at_declaration() {
            self.declaration()?;
        }
        self.skip_constraint()?;
        let parameters = self.parameters()?;
        self.skip_constraint()?;
        self.expect("E")?;
        let (parameters, number) = (self.add(Node::Lambda(parameters))?, self.index(10)? + 1);
        self.phrase(parts!["{lambda(", parameters, ")#", number, "}"])
    }

    fn operator(&mut self) -> Option<Id> {
        let parts = if self.eat("cv") {
            let before = std::mem::replace(&mut self.is_in_conversion, true);
            let target = self.ty()?;
            self.is_in_conversion = before;
            return self.add(Node::Conversion(target));
        } else if self.eat("li") {
            parts!["operator\"\" ", self.identifier()?]
        } else if let [b'v', b'0'..=b'9'] = self.peek() {
            self.take(2)?;
            parts!["operator ", self.identifier()?]
        } else {
            let tables = [OTHERS, BINARY, POSTFIX, UNARY];
            let sign = tables.into_iter().find_map(|it| self.choose(it))?;
            let is_word = sign.starts_with(char::is_alphabetic);
            let space = if is_word { " " } else { "" };
            parts!["operator", space, sign.trim_end()]
        };
        self.phrase(parts)
    }

    pub fn substitution(&mut self) -> Option<Id> {
        let Some([short, class, arguments]) = self.choose(ABBREVIATIONS) else {
            self.expect("S")?;
            let index = self.index(36)?;
            return self.substitutions.get(index).copied();
        };
        self.class = class;
        let mut parts = match self.peek() {
            [b'C' | b'D', b'0'..=b'5'] => parts!["std::", class, arguments],
            _ => parts!["std::", short],
        };
        let has_tags = self.peek()[0] == b'B';
        while self.eat("B") {
            parts.extend(parts!["[abi:", self.identifier()?, "]"]);
        }
        let id = self.phrase(parts)?;
        self.substitutions.extend(has_tags.then_some(id));
        Some(id)
    }
}
