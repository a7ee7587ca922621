use unspool_capture::{Function, Role};

use crate::{Language, hotspot, python, v8};

/// Every language.
pub const ALL: &[&dyn Language] = &[
    &python::CPython,
    &python::LinkedIn,
    &hotspot::HotSpot,
    &v8::V8,
];

/// The function that a name in a perf map or a jitdump stands for.
pub fn function_of(name: &[u8]) -> Function<'_> {
    let known = ALL.iter().find_map(|language| language.function_of(name));
    known.unwrap_or(Function::new(Role::Generated, name))
}
