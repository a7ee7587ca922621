//! What a symbol is parsed into. Only what prints differently in different places has a node of its own.

/// An index into the nodes. A node refers only to earlier ones, except through [`Node::Parameter`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub usize);

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Text(&'a str),
    Number(usize),
    Node(Id),
    /// In parentheses, unless it is a name or the like.
    Operand(Id),
}

impl<'a> From<&'a str> for Part<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl From<usize> for Part<'_> {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<Id> for Part<'_> {
    fn from(id: Id) -> Self {
        Self::Node(id)
    }
}

/// A list of [`Part`]s.
macro_rules! parts {
    ($($part:expr),*) => { vec![$($crate::itanium::tree::Part::from($part)),*] };
}
pub(super) use parts;

pub enum Node<'a> {
    Identifier(&'a str),
    Builtin(&'static str),
    Phrase(Vec<Part<'a>>),
    /// A phrase that needs no parentheses as an operand.
    Atom(Vec<Part<'a>>),
    /// Items between commas.
    List(Vec<Id>),
    /// A list that is one argument of a template.
    Pack(Vec<Id>),
    /// A scope, and a name in it.
    Nested(Id, Id),
    /// A name, and the list of its arguments.
    Template(Id, Id),
    /// A conversion operator. Its type may refer to the arguments that follow it.
    Conversion(Id),
    /// The list of a lambda's parameters.
    Lambda(Id),
    /// A function's name, the arguments of its template, and its [`Node::Function`].
    Signature(Id, Option<Id>, Id),
    Function {
        result: Option<Id>,
        parameters: Id,
        /// Such as ` const`.
        suffix: Vec<Part<'a>>,
    },
    /// A type, and one word such as ` const`.
    Qualified(Id, &'static str),
    Pointer(Id),
    /// A type, and `&` or `&&`.
    Reference(Id, &'static str),
    /// A class, and the type of its member.
    MemberPointer(Id, Id),
    /// A length, and the type of the elements.
    Array(Id, Id),
    /// The index of an argument of the function's template.
    Parameter(usize),
    /// A pattern that is repeated for each item of the pack in it.
    Expansion(Id),
    /// `sizeof...`
    PackLength(Id),
}

impl Node<'_> {
    pub fn children(&self) -> Vec<Id> {
        match self {
            Self::Phrase(parts) | Self::Atom(parts) => {
                let id = |part: &Part<'_>| match *part {
                    Part::Node(id) | Part::Operand(id) => Some(id),
                    _ => None,
                };
                parts.iter().filter_map(id).collect()
            }
            Self::List(items) | Self::Pack(items) => items.clone(),
            &(Self::Nested(a, b)
            | Self::Template(a, b)
            | Self::MemberPointer(a, b)
            | Self::Array(a, b)) => vec![a, b],
            &(Self::Conversion(a)
            | Self::Qualified(a, _)
            | Self::Pointer(a)
            | Self::Reference(a, _)) => vec![a],
            &Self::Function {
                result, parameters, ..
            } => result.into_iter().chain([parameters]).collect(),
            // The parameters in these are not of the pattern around them.
            Self::Lambda(_) | Self::Signature(..) | Self::Expansion(_) | Self::PackLength(_) => {
                Vec::new()
            }
            Self::Identifier(_) | Self::Builtin(_) | Self::Parameter(_) => Vec::new(),
        }
    }
}

/// How deep names, types and expressions may be nested.
pub const MAX_DEPTH: usize = 512;

/// How much of a function is wanted. Neither has its return type.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Name,
    Parameters,
}
