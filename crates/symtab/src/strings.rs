//! Names in an ELF string table.

use std::ffi::CStr;

/// The most bytes of a mangled name. Template-heavy C++ reaches a few thousand.
pub(crate) const MAX_MANGLED: usize = 32 << 10;

/// The name at an offset in a string table, less any version such as `@@GLIBC_2.2.5`.
pub(crate) fn name_at(names: &[u8], offset: u32) -> Option<&[u8]> {
    let rest = names.get(offset as usize..)?;
    let rest = &rest[..rest.len().min(MAX_MANGLED)];
    let name = CStr::from_bytes_until_nul(rest).map_or(rest, CStr::to_bytes);
    let is_version = |pair: &[u8]| matches!(pair, [b'@', b'@' | b'A'..=b'Z']);
    let version = (name.contains(&b'@')).then(|| name.windows(2).position(is_version));
    Some(&name[..version.flatten().unwrap_or(name.len())]).filter(|name| !name.is_empty())
}
