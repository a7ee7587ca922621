//! From the tree to text.
//!
//! A type is printed in two halves, as in `void (*` and `)(int)`, since others may stand between them.

use std::fmt::Write;

use super::tree::{Id, MAX_DEPTH, Node, Part};
use crate::bounded::Bounded;

/// The most nodes that are visited. The limit on the text is not enough: empty packs print nothing.
const MAX_STEPS: usize = 1 << 17;

/// What the parameters of a template stand for at some place. A substitution takes that of its use.
#[derive(Clone, Copy, Default)]
struct Bindings<'c> {
    /// The arguments of the innermost function's template, and the context that they are in.
    function: Option<(Id, &'c Bindings<'c>)>,
    /// Those of the template whose name is being printed.
    template: Option<Id>,
    /// Which item of its packs an expansion is at.
    item: Option<usize>,
    is_in_lambda: bool,
    depth: usize,
}

/// A node at one of its uses.
type Use<'c> = (Id, Bindings<'c>);

/// Whether a pointer to a type needs parentheses.
#[derive(Clone, Copy, PartialEq)]
enum TypeShape {
    Plain,
    Array,
    Function,
}

struct Printer<'a> {
    nodes: &'a [Node<'a>],
    out: &'a mut Bounded,
    steps: usize,
    /// Whether a comma is due before any further text.
    owes_comma: bool,
}

pub fn print<'a>(nodes: &'a [Node<'a>], root: Id, out: &'a mut Bounded) -> Option<()> {
    let mut printer = Printer {
        nodes,
        out,
        steps: 0,
        owes_comma: false,
    };
    printer.whole((root, Bindings::default()))
}

impl<'a> Printer<'a> {
    fn text(&mut self, text: &str) -> Option<()> {
        if !text.is_empty() && std::mem::take(&mut self.owes_comma) {
            self.out.write_str(", ").ok()?;
        }
        self.out.write_str(text).ok()
    }

    fn space_if(&mut self, is_needed: bool) -> Option<()> {
        self.text(if is_needed { " " } else { "" })
    }

    fn step(&mut self, context: &mut Bindings<'_>) -> Option<()> {
        (self.steps, context.depth) = (self.steps + 1, context.depth + 1);
        (self.steps < MAX_STEPS && context.depth < MAX_DEPTH).then_some(())
    }

    fn argument(&self, index: usize, context: Bindings<'_>) -> Option<Id> {
        match &self.nodes[context.function?.0.0] {
            Node::List(arguments) => arguments.get(index).copied(),
            _ => None,
        }
    }

    /// The node, or the argument that it stands for.
    fn resolve<'c>(
        &mut self,
        (mut id, mut context): Use<'c>,
    ) -> Option<(&'a Node<'a>, Bindings<'c>)> {
        loop {
            self.step(&mut context)?;
            match self.nodes[id.0] {
                Node::Parameter(index) if !context.is_in_lambda => {
                    id = self.argument(index, context)?;
                    if let (Node::Pack(items), Some(item)) = (&self.nodes[id.0], context.item) {
                        id = *items.get(item)?;
                    }
                    let depth = context.depth;
                    context = *context.function?.1;
                    context.depth = depth;
                }
                ref node => return Some((node, context)),
            }
        }
    }

    fn shape(&mut self, of: Use<'_>) -> Option<TypeShape> {
        Some(match self.resolve(of)? {
            (Node::Array(..), _) => TypeShape::Array,
            (Node::Function { .. }, _) => TypeShape::Function,
            (&Node::Qualified(plain, _), context) => self.shape((plain, context))?,
            _ => TypeShape::Plain,
        })
    }

    /// What a pointer or a reference leads to, and its sign. References to references collapse.
    fn target<'c>(
        &mut self,
        node: &Node<'_>,
        context: Bindings<'c>,
    ) -> Option<(Use<'c>, &'static str)> {
        Some(match *node {
            Node::Pointer(target) => ((target, context), "*"),
            Node::MemberPointer(_, target) => ((target, context), "::*"),
            Node::Reference(target, sign) => match self.resolve((target, context))? {
                (inner @ Node::Reference(..), context) => {
                    let (target, other) = self.target(inner, context)?;
                    (target, sign.min(other))
                }
                _ => ((target, context), sign),
            },
            _ => return None,
        })
    }

    /// The length of the first pack that a pattern names, if it names any.
    fn pack_length(&mut self, (id, mut context): Use<'_>) -> Option<Option<usize>> {
        self.step(&mut context)?;
        if let Node::Parameter(index) = self.nodes[id.0] {
            let argument = self.argument(index, context);
            return Some(match argument.map(|it| &self.nodes[it.0]) {
                _ if context.is_in_lambda => None,
                Some(Node::Pack(items)) => Some(items.len()),
                _ => None,
            });
        }
        let children = self.nodes[id.0].children();
        self.steps += children.len();
        for child in children {
            if let length @ Some(_) = self.pack_length((child, context))? {
                return Some(length);
            }
        }
        Some(None)
    }

    fn whole(&mut self, it: Use<'_>) -> Option<()> {
        self.left(it)?;
        self.right(it)
    }

    fn parts(&mut self, parts: &[Part<'_>], context: Bindings<'_>) -> Option<()> {
        parts.iter().try_for_each(|part| match *part {
            Part::Text(text) => self.text(text),
            Part::Number(number) => self.text(&number.to_string()),
            Part::Node(id) => self.whole((id, context)),
            Part::Operand(id) => match self.nodes[id.0] {
                Node::Identifier(_) | Node::Nested(..) | Node::Atom(_) => self.whole((id, context)),
                _ => self.parts(&["(".into(), id.into(), ")".into()], context),
            },
        })
    }

    fn list<'c>(&mut self, items: impl Iterator<Item = Use<'c>>) -> Option<()> {
        let start = self.out.text.len();
        for item in items {
            self.owes_comma |= self.out.text.len() > start;
            self.whole(item)?;
        }
        self.owes_comma &= self.out.text.len() == start;
        Some(())
    }

    /// Returns whether it leaves a parenthesis open for a declarator.
    fn left(&mut self, it: Use<'_>) -> Option<bool> {
        let (node, context) = self.resolve(it)?;
        match *node {
            Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer(..) => {
                let (target, sign) = self.target(node, context)?;
                let (is_open, shape) = (self.left(target)?, self.shape(target)?);
                match shape {
                    TypeShape::Array => self.text(" (")?,
                    TypeShape::Function => self.text("(")?,
                    TypeShape::Plain => self.space_if(sign == "::*")?,
                }
                if let Node::MemberPointer(class, _) = *node {
                    self.whole((class, context))?;
                }
                self.text(sign)?;
                Some(is_open || shape != TypeShape::Plain)
            }
            Node::Qualified(plain, word) => {
                let is_open = self.left((plain, context))?;
                // An argument may have it already, and it means nothing for a function.
                if !self.out.text.ends_with(word)
                    && self.shape((plain, context))? != TypeShape::Function
                {
                    self.text(word)?;
                }
                Some(is_open)
            }
            Node::Array(_, element) => self.left((element, context)),
            Node::Function {
                result: Some(result),
                ..
            } => {
                let is_open = self.left((result, context))?;
                self.space_if(!is_open).map(|()| is_open)
            }
            _ => self.undivided(node, context).map(|()| false),
        }
    }

    fn right(&mut self, it: Use<'_>) -> Option<()> {
        let (node, context) = self.resolve(it)?;
        match *node {
            Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer(..) => {
                let (target, _) = self.target(node, context)?;
                if self.shape(target)? != TypeShape::Plain {
                    self.text(")")?;
                }
                self.right(target)
            }
            Node::Qualified(plain, _) => self.right((plain, context)),
            Node::Array(length, element) => {
                self.space_if(!self.out.text.ends_with(']'))?;
                self.parts(&["[".into(), length.into(), "]".into()], context)?;
                self.right((element, context))
            }
            Node::Function {
                result,
                parameters,
                ref suffix,
            } => {
                self.parts(&["(".into(), parameters.into(), ")".into()], context)?;
                self.parts(suffix, context)?;
                result.map_or(Some(()), |it| self.right((it, context)))
            }
            _ => Some(()),
        }
    }

    fn undivided(&mut self, node: &Node<'_>, context: Bindings<'_>) -> Option<()> {
        let within = |arguments: Option<Id>| Bindings {
            function: arguments.map(|it| (it, &context)).or(context.function),
            ..context
        };
        let mut inner = context;
        match *node {
            Node::Identifier(text) | Node::Builtin(text) => self.text(text),
            Node::Phrase(ref parts) | Node::Atom(ref parts) => self.parts(parts, context),
            Node::List(ref items) | Node::Pack(ref items) => {
                self.list(items.iter().map(|&it| (it, context)))
            }
            Node::Nested(scope, name) => {
                self.parts(&[scope.into(), "::".into(), name.into()], context)
            }
            Node::Template(name, arguments) => {
                inner.template = Some(arguments);
                self.whole((name, inner))?;
                self.space_if(self.out.text.ends_with('<'))?;
                self.parts(&["<".into(), arguments.into()], context)?;
                self.space_if(self.out.text.ends_with('>'))?;
                self.text(">")
            }
            Node::Conversion(target) => {
                let parts = ["operator ".into(), target.into()];
                self.parts(&parts, within(context.template))
            }
            Node::Lambda(parameters) => {
                inner.is_in_lambda = true;
                self.whole((parameters, inner))
            }
            Node::Parameter(index) => self.parts(&["auto:".into(), (index + 1).into()], context),
            Node::Signature(name, arguments, function) => {
                inner = within(arguments);
                if arguments.is_some() {
                    (inner.item, inner.is_in_lambda) = (None, false);
                }
                self.left((function, inner))?;
                self.whole((name, context))?;
                self.right((function, inner))
            }
            Node::Expansion(pattern) => match self.pack_length((pattern, context))? {
                Some(length) => {
                    let items = (0..length).map(Some);
                    self.list(items.map(|item| (pattern, Bindings { item, ..context })))
                }
                None => self.parts(&[Part::Operand(pattern), "...".into()], context),
            },
            Node::PackLength(pack) => match self.pack_length((pack, context))? {
                Some(length) => self.parts(&[length.into()], context),
                None => self.parts(&["sizeof...(".into(), pack.into(), ")".into()], context),
            },
            _ => Some(()),
        }
    }
}
