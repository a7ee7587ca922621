//! The functions of an ELF file, by file offset, from everything but DWARF: `.symtab`, `.dynsym`,
//! MiniDebugInfo, PLT stubs, Go's own table, and the ranges in the unwind information.
//!
//! It opens neither files nor sockets, so the confined unwinder can use it. The input is
//! untrusted: a source that is damaged or over a limit is skipped, and the others still count.
//!
//! Internal to Unspool: its interface may change in any release.

mod bounded;
mod builder;
mod cfi;
mod demangle;
mod dynamic;
mod elf;
mod embedded;
mod focus;
mod go;
mod go_lines;
mod itanium;
mod names;
mod origin;
mod plt;
mod segments;
mod strings;
mod suffix;
mod symbols;
mod table;
mod usdt;
mod window;

pub use bounded::MAX_NAME;
pub use demangle::{demangle, with_parameters};
pub use embedded::{find_embedded, read_from};
pub use focus::Focus;
pub use go_lines::{GoFrame, GoLines};
pub use names::SymbolList;
pub use origin::{Form, Origin};
pub use segments::Segments;
pub use suffix::Dots;
pub use table::{ElfFunction, SymbolTable};
pub use usdt::Usdt;

/// The most bytes read or unpacked for one section. Chromium's names take about 150 MiB.
pub const MAX_SECTION: u64 = 512 << 20;
/// The most functions kept from one file. Chromium has about a million.
pub const MAX_FUNCTIONS: usize = 8 << 20;

/// Why a file has no table.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The magic number is wrong.
    #[error("not an ELF file")]
    NotElf,
    /// The file header or the program headers cannot be read.
    #[error("damaged ELF file: {0}")]
    Damaged(#[from] object::Error),
}
