//! PHP 8.1 to 8.5 without thread safety, on x86-64.
//!
//! Without opcache a function lives only as long as its request. So the probe sends the names too, and
//! an inspector is needed only where there is no BPF.

mod generated;
mod inspector;
mod layout;
mod names;
mod probe;
mod session;

pub use probe::tag;

use crate::exports::Exports;
use crate::runtime::{Runtime, Starter};
use crate::vm::Vm;

pub(crate) const PHP: Runtime = Runtime {
    language: "PHP",
    probe: probe::probe,
    launcher: Some("php"),
    recognise,
    library: Some("php"),
    sources: None,
    has_tasks: false,
    inspect: Some(inspector::start),
};

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    let release = layout::Release::of(file)?;
    let code = [file.code()?, file.find(layout::RUNNER)?];
    Some(Box::new(move |bias| {
        let vm = Vm::new("PHP", &release.version, &code, bias);
        Box::new(session::Php::new(vm, release.globals(bias)))
    }))
}
