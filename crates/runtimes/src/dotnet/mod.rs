//! .NET 8 to 10, on x86-64.
//!
//! Its frames are native ones, whose unwind information and names are in its memory. An inspector
//! reads both for each address. Code stays where it is when a better tier replaces it, so BPF has no part.

mod code;
mod image;
mod inspector;
mod layout;
mod metadata;
mod methods;
mod offsets;
mod pdb;
mod session;
mod talk;
mod unwinding;

use crate::exports::Exports;
use crate::runtime::{Runtime, Starter};

pub(crate) const DOTNET: Runtime = Runtime {
    language: ".NET",
    probe: |_, _| {},
    launcher: None,
    recognise,
    library: Some("libcoreclr"),
    sources: Some("pdb"),
    has_tasks: false,
    inspect: Some(inspector::start),
};

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    let (version, code) = (layout::version(file)?, file.code()?);
    let is_known = layout::is_known(file, version);
    Some(Box::new(move |bias| {
        let code = code.start.wrapping_add(bias)..code.end.wrapping_add(bias);
        Box::new(session::Clr::new(format!(".NET {version}"), is_known, code))
    }))
}
