//! What the sources of names give.

/// A frame as a source gives it.
pub(crate) struct Found {
    pub name: String,
    pub source: Option<(String, u32)>,
}

impl Found {
    pub fn named(name: String) -> Self {
        Self { name, source: None }
    }
}
