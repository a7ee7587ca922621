//! What the sources of names give.

use std::sync::Arc;

use unspool_symtab::Origin;

/// What tells a function from others of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Distinction {
    /// Whether it is known only from a call that was inlined, and so has no symbol.
    pub is_inlined: bool,
    pub origin: Origin,
    /// The file, which may be empty, and the line of its definition.
    pub defined: Option<(String, u64)>,
}

/// A frame as a source gives it.
#[derive(Clone, Default)]
pub(crate) struct FoundFrame {
    pub name: String,
    pub source: Option<(String, u32)>,
    pub identity: Option<Arc<Distinction>>,
    /// For a source that has no identity to say so.
    pub is_part: bool,
}

impl FoundFrame {
    pub fn named(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}
