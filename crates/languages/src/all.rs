use unspool_capture::{Role, RuntimeFunction};

use crate::python::{CPython, LinkedIn};
use crate::{Language, dotnet::DotNet, go::Go, hotspot::HotSpot, php::Php, ruby::Ruby, v8::V8};

/// Every language.
pub const ALL: &[&dyn Language] = &[
    &CPython, &LinkedIn, &HotSpot, &V8, &Go, &Ruby, &Php, &DotNet,
];

/// The function that a name in a perf map or a jitdump stands for.
pub fn function_of(name: &[u8]) -> RuntimeFunction<'_> {
    let known = ALL.iter().find_map(|language| language.function_of(name));
    known.unwrap_or(RuntimeFunction::new(Role::Generated, name))
}
