//! The bundled files that hold function names.
//!
//! [`SYMBOLS_PATH`] is Sysprof's: names by process and address, with no notion of time.
//! [`NAMES_PATH`] is Unspool's: names by file and offset, which stay right when a process execs
//! or loads another library at the same address.

use rustc_hash::FxHashMap;

use crate::Error;
use crate::bytes::{ByteOrder, Fields, until_nul};

/// The path of the file that a [`SymbolEncoder`] makes.
pub const SYMBOLS_PATH: &str = "__symbols__";
/// The path of the files that [`encode_names`] makes. A capture may hold several.
pub const NAMES_PATH: &str = "__unspool_names__";
/// As [`NAMES_PATH`], for the functions that share a name or are parts of others. In place of the
/// name, each has what tells it apart.
pub const ORIGINS_PATH: &str = "__unspool_origins__";

const SYMBOL_LEN: usize = 32;
const NAMES_MAGIC: &[u8] = b"unspool names 1\0";

/// A named range of addresses in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol<'a> {
    /// The process.
    pub pid: i32,
    /// The first address.
    pub begin: u64,
    /// One past the last address.
    pub end: u64,
    /// The demangled name.
    pub name: &'a [u8],
    /// A short name for the library, or empty.
    pub tag: &'a [u8],
}

/// Encodes [`SYMBOLS_PATH`] in this machine's byte order, piece by piece.
#[derive(Debug)]
pub struct SymbolEncoder<'a> {
    table_len: usize,
    entries_left: usize,
    strings: Vec<u8>,
    offsets: FxHashMap<&'a [u8], u32>,
}

impl<'a> SymbolEncoder<'a> {
    /// An encoder for up to `count` symbols. It ignores any more.
    pub fn new(count: usize) -> Self {
        Self {
            table_len: count.saturating_add(1).saturating_mul(SYMBOL_LEN),
            entries_left: count,
            strings: Vec::new(),
            offsets: FxHashMap::from_iter([(&b""[..], 0)]),
        }
    }

    /// Appends a symbol to `out`. They must come in order of pid and address, without overlap.
    pub fn push(&mut self, symbol: Symbol<'a>, out: &mut Vec<u8>) {
        let Some(left) = self.entries_left.checked_sub(1) else {
            return;
        };
        self.entries_left = left;
        let [name, tag] = [symbol.name, symbol.tag].map(|text| {
            *self.offsets.entry(text).or_insert_with(|| {
                let offset =
                    u32::try_from(self.table_len.saturating_add(self.strings.len())).unwrap_or(0);
                push_text(&mut self.strings, text);
                offset
            })
        });
        out.extend_from_slice(bytemuck::cast_slice(&[symbol.begin, symbol.end]));
        out.extend_from_slice(bytemuck::cast_slice(&[symbol.pid as u32, name, tag, 0]));
    }

    /// Appends the rest of the file to `out`.
    pub fn finish(self, out: &mut Vec<u8>) {
        out.resize(out.len() + (self.entries_left + 1) * SYMBOL_LEN, 0);
        out.extend(self.strings);
    }
}

/// Decodes [`SYMBOLS_PATH`], which has the byte order of its capture.
pub fn decode_symbols(bytes: &[u8], order: ByteOrder) -> Result<Vec<Symbol<'_>>, Error> {
    let file = Fields { bytes, order };
    let text = |offset| limited_text(file, offset);
    file.records(SYMBOL_LEN)
        .take_while(|entry| entry.bytes != [0; SYMBOL_LEN])
        .map(|entry| {
            Some(Symbol {
                begin: entry.u64(0)?,
                end: entry.u64(8)?,
                pid: entry.i32(16)?,
                name: text(entry.u32(20)?)?,
                tag: text(entry.u32(24)?)?,
            })
        })
        .collect::<Option<_>>()
        .ok_or(Error::BadNames)
}

/// Entries may share a text, so one without an end must not cost the whole file each time.
fn limited_text(file: Fields<'_>, offset: u32) -> Option<&[u8]> {
    let rest = file.bytes.get(offset as usize..)?;
    let limit = if offset == 0 { 0 } else { crate::MAX_TEXT };
    Some(until_nul(&rest[..rest.len().min(limit)]))
}

/// The functions that samples hit in one mapped file. The first three fields are as in the
/// file's MAP frames.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileNames {
    /// The path as the process sees it.
    pub path: Vec<u8>,
    /// The inode, or 0.
    pub inode: u64,
    /// The build id in hex, or empty.
    pub build_id: String,
    /// The file's `ctime` in nanoseconds since 1970, or 0. A file that still has it is unchanged.
    pub changed: u64,
    /// The functions, in any order.
    pub functions: Vec<NamedFunction>,
}

/// A function in a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedFunction {
    /// Its offset in the file.
    pub offset: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its demangled name; empty for a function that only unwind information tells of.
    pub name: String,
}

impl NamedFunction {
    /// The function of `len` bytes at `offset`.
    pub fn new(offset: u64, len: u64, name: impl Into<String>) -> Self {
        Self {
            offset,
            len,
            name: name.into(),
        }
    }
}

/// Encodes a [`NAMES_PATH`]. It is little-endian on every machine.
pub fn encode_names<'a>(files: impl IntoIterator<Item = &'a FileNames>) -> Vec<u8> {
    let mut bytes = NAMES_MAGIC.to_vec();
    for file in files {
        bytes.extend(file.inode.to_le_bytes());
        bytes.extend(file.changed.to_le_bytes());
        bytes.extend((file.functions.len() as u64).to_le_bytes());
        push_text(&mut bytes, &file.path);
        push_text(&mut bytes, file.build_id.as_bytes());
        for function in &file.functions {
            bytes.extend(function.offset.to_le_bytes());
            bytes.extend(function.len.to_le_bytes());
            push_text(&mut bytes, function.name.as_bytes());
        }
    }
    bytes
}

/// Decodes a [`NAMES_PATH`].
pub fn decode_names(bytes: &[u8]) -> Result<Vec<FileNames>, Error> {
    let bytes = bytes.strip_prefix(NAMES_MAGIC).ok_or(Error::BadNames)?;
    let mut rest = NamesReader(bytes);
    let mut files = Vec::new();
    while !rest.0.is_empty() {
        files.push(rest.file().ok_or(Error::BadNames)?);
    }
    Ok(files)
}

pub(crate) fn push_text(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.extend_from_slice(until_nul(text));
    bytes.push(0);
}

pub(crate) struct NamesReader<'a>(pub &'a [u8]);

impl<'a> NamesReader<'a> {
    fn file(&mut self) -> Option<FileNames> {
        let (inode, changed, count) = (self.number()?, self.number()?, self.number()?);
        let (path, build_id) = (self.bytes()?.to_vec(), self.string()?);
        let function = |_| {
            Some(NamedFunction {
                offset: self.number()?,
                len: self.number()?,
                name: self.string()?,
            })
        };
        let functions = (0..count).map(function).collect::<Option<_>>()?;
        Some(FileNames {
            path,
            inode,
            build_id,
            changed,
            functions,
        })
    }

    pub fn number(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        self.0.split_off(..=until_nul(self.0).len()).map(until_nul)
    }

    pub fn string(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes()?).into_owned())
    }
}
