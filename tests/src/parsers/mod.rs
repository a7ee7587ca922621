//! What must hold of each of our parsers on any bytes. Property tests and `fuzz/run` share these.

mod arena;
mod capture;
mod chunks;
mod dotnet;
mod elf;
mod hotspot;
mod imports;
mod jit;
mod landings;
mod python;
mod records;
mod stopped;
mod tasks;
mod text;
mod v8;
mod vms;
mod walker;

pub use records::real_seeds as real_records;

/// One or more parsers.
pub struct Target {
    /// What `fuzz/run` calls it.
    pub name: &'static str,
    /// Panics unless they do right by these bytes.
    pub check: fn(&[u8]),
    /// Makes good inputs, quickly and without root.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($module:ident::$name:ident, $seeds:expr;)*) => {
        /// All of them.
        pub const TARGETS: &[Target] = &[$(Target {
            name: stringify!($name),
            check: $module::$name,
            seeds: $seeds,
        }),*];
    };
}

targets! {
    capture::capture, capture::seeds;
    capture::answers, capture::answer_seeds;
    capture::compressed, capture::compressed_seeds;
    hotspot::hotspot, hotspot::seeds;
    records::recording, records::seeds;
    elf::dwarf, elf::seeds;
    elf::elf, elf::seeds;
    elf::edges, elf::edge_seeds;
    jit::jit, jit::seeds;
    walker::walker, Vec::new;
    records::records, records::seeds;
    text::proc_files, text::proc_seeds;
    text::messages, text::message_seeds;
    python::python, python::seeds;
    v8::v8, v8::seeds;
    vms::ruby, vms::seeds;
    vms::php, vms::seeds;
    dotnet::dotnet, dotnet::seeds;
    tasks::tasks, tasks::seeds;
    chunks::chunks, chunks::seeds;
    arena::arena, arena::seeds;
    landings::landings, landings::seeds;
    text::names, text::name_seeds;
    imports::imports, imports::seeds;
    imports::perf_data, imports::perf_seeds;
}

/// The target with this name.
pub fn target(name: &str) -> &'static Target {
    let found = TARGETS.iter().find(|it| it.name == name);
    found.unwrap_or_else(|| panic!("no target is called {name:?}"))
}
