//! Kernel names, from `kallsyms`.

use crate::{CaptureIndex, FileSource, Wish, files, last_of};

/// `kallsyms` gives no sizes. An address further than this from a symbol is not in it.
const MAX_FUNCTION_LEN: u64 = 256 << 10;

/// The capture's `kallsyms`, or this kernel's if it made the capture.
pub fn read(index: &CaptureIndex<'_>, host: Option<&dyn FileSource>) -> Vec<u8> {
    let own = || Some(files::read(host?, &Wish::KernelSymbols));
    let bundled = index.bundled("/proc/kallsyms");
    bundled.or_else(own).unwrap_or_default()
}

#[derive(Debug, PartialEq, Eq)]
pub struct KallsymsLine<'a> {
    address: u64,
    is_code: bool,
    pub name: &'a [u8],
    /// As `[ext4]`.
    pub module: Option<&'a [u8]>,
}

pub struct KernelSymbolTable<'a>(Vec<KallsymsLine<'a>>);

impl<'a> KernelSymbolTable<'a> {
    pub fn parse(text: &'a [u8]) -> Self {
        let symbol = |line: &'a [u8]| {
            let words = line.split(u8::is_ascii_whitespace);
            let mut words = words.filter(|word| !word.is_empty());
            let address = u64::from_str_radix(str::from_utf8(words.next()?).ok()?, 16).ok()?;
            let is_code = matches!(words.next()?, b"t" | b"T" | b"w" | b"W");
            // A reader without privilege sees only zeros.
            (address != 0).then_some(KallsymsLine {
                address,
                is_code,
                name: words.next()?,
                module: words.next(),
            })
        };
        let mut symbols = Vec::from_iter(text.split(|&byte| byte == b'\n').filter_map(symbol));
        // Of aliases the last is found: prefer code, and a function to a marker such as `_stext`.
        symbols.sort_by_key(|it| (it.address, it.is_code, !it.name.starts_with(b"_")));
        Self(symbols)
    }

    pub fn find(&self, address: u64) -> Option<&KallsymsLine<'a>> {
        let symbol = last_of(&self.0, |symbol| symbol.address <= address)?;
        let ends_code = matches!(symbol.name, b"_etext" | b"_einittext");
        (symbol.is_code && !ends_code && address - symbol.address < MAX_FUNCTION_LEN)
            .then_some(symbol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_near_a_symbol_is_named() {
        let text =
            b"2000 t read\t[ext4]\n1000 T start\n1000 T _stext\n1100 D data\n0000 T hidden\nodd";
        let symbols = KernelSymbolTable::parse(text);
        let find = |address| symbols.find(address).map(|it| (it.name, it.module));
        assert_eq!(find(0x10ff), Some((&b"start"[..], None)));
        assert_eq!(find(0x2001), Some((&b"read"[..], Some(&b"[ext4]"[..]))));
        assert_eq!([1, 0x1100, 0x2000 + MAX_FUNCTION_LEN].map(find), [None; 3]);
    }
}
