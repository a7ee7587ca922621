//! Go's parked goroutines. Its running ones need nothing: the walker knows Go's own tables.

mod goroutines;
mod layout;

use crate::exports::Exports;
use crate::runtime::{Runtime, Session, Starter};

pub(crate) const GO: Runtime = Runtime {
    language: "Go",
    probe: |_, _| {},
    launcher: None,
    recognise,
    library: None,
    sources: None,
    has_tasks: true,
    inspect: Some(goroutines::start),
};

struct Go;

impl Session for Go {}

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    file.section(layout::MARK)?;
    Some(Box::new(|_| Box::new(Go)))
}
