//! C++ names, as the Itanium ABI mangles them, in the words of `c++filt`.
//!
//! A symbol is parsed into a [tree](tree::Node), which is then printed. Substitutions share its
//! branches, so a short symbol can stand for a vast text: both steps have limits.

mod expressions;
mod names;
mod operators;
mod parser;
mod printer;
mod tree;
mod types;

use parser::{Dialect, Parser};
pub use tree::Spelling;

use crate::bounded::Bounded;

pub fn demangle(symbol: &str, extent: Spelling) -> Option<String> {
    let mangled = symbol.strip_prefix("_Z")?;
    [Dialect::Abi, Dialect::OldGcc]
        .into_iter()
        .find_map(|dialect| {
            let (nodes, root) = Parser::new(mangled, dialect).symbol(extent)?;
            let mut out = Bounded::default();
            let is_whole = printer::print(&nodes, root, &mut out).is_some();
            (is_whole || out.is_full).then_some(out.text)
        })
}
