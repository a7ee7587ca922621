use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

use crate::suffix::{self, Dots};

/// The most bytes of a name that is shown. A short mangled name can expand without bound.
pub const MAX_NAME: usize = 4096;

/// The name that a programmer would write: Rust's without its hash, C++'s without parameters,
/// and none with a suffix such as `.constprop.0`. A name over [`MAX_NAME`] ends in `…`.
pub fn demangle(name: &[u8], dots: Dots) -> Cow<'_, str> {
    let Ok(name) = str::from_utf8(name) else {
        return Bounded::of(|out| out.write_str(&String::from_utf8_lossy(name))).into();
    };
    if let Some(target) = name
        .strip_suffix("@plt")
        .filter(|target| !target.ends_with("@plt"))
    {
        return format!("{}@plt", demangle(target.as_bytes(), dots)).into();
    }
    // Go's linker marks assembly functions so in `.symtab`, but not in its own table.
    let (name, _) = suffix::split(name.strip_suffix(".abi0").unwrap_or(name), dots);
    match rust(name).or_else(|| plain_cpp(name)).or_else(|| cpp(name)) {
        Some(demangled) => demangled.into(),
        None if name.len() <= MAX_NAME => name.into(),
        None => Bounded::of(|out| out.write_str(name)).into(),
    }
}

/// A C++ function's name with its parameters, from a symbol without a suffix.
pub fn with_parameters(symbol: &str) -> Option<String> {
    cpp_with(symbol, DemangleOptions::new())
}

fn rust(name: &str) -> Option<String> {
    // The demangler also takes names without the underscore, as on Windows.
    let demangled = rustc_demangle::try_demangle(name)
        .ok()
        .filter(|_| name.starts_with('_'))?;
    Some(Bounded::of(|out| write!(out, "{demangled:#}")))
}

/// Most C++ names are only identifiers, and the demangler would spend its time on their parameters.
fn plain_cpp(name: &str) -> Option<String> {
    fn identifier<'a>(rest: &mut &'a str) -> Option<&'a str> {
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let (length, after) = rest.split_at(digits);
        let identifier;
        (identifier, *rest) = after.split_at_checked(length.parse().ok()?)?;
        (!length.starts_with('0') && !identifier.starts_with("_GLOBAL_")).then_some(identifier)
    }
    let is_simple = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let mut rest = name.strip_prefix("_Z")?;
    if name.len() > MAX_NAME / 2 || !name.bytes().all(is_simple) {
        return None;
    }
    let Some(nested) = rest.strip_prefix("NK").or_else(|| rest.strip_prefix('N')) else {
        rest = rest.strip_prefix('L').unwrap_or(rest);
        let function = identifier(&mut rest)?;
        // A template's arguments and an ABI tag are part of the name.
        return (!rest.starts_with(['I', 'B'])).then(|| function.into());
    };
    rest = nested;
    let mut path = String::from(identifier(&mut rest)?);
    while !rest.starts_with('E') {
        path.extend(["::", identifier(&mut rest)?]);
    }
    Some(path)
}

fn cpp(name: &str) -> Option<String> {
    cpp_with(name, DemangleOptions::new().no_params())
}

fn cpp_with(name: &str, options: DemangleOptions) -> Option<String> {
    // The demangler also takes a bare type, and would turn a C function `f` into `float`.
    let symbol = Symbol::new(name.starts_with("_Z").then_some(name)?).ok()?;
    let mut out = Bounded::default();
    let options = options.no_return_type();
    (symbol.structured_demangle(&mut out, &options).is_ok() || out.is_full).then_some(out.text)
}

/// Takes text up to [`MAX_NAME`], and then fails so that the demangler stops.
#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
}

impl Bounded {
    fn of(write: impl FnOnce(&mut Self) -> fmt::Result) -> String {
        let mut out = Self::default();
        let _ = write(&mut out);
        out.text
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if !self.is_full {
            let kept = text.floor_char_boundary(MAX_NAME - self.text.len());
            self.text.push_str(&text[..kept]);
            if kept == text.len() {
                return Ok(());
            }
            self.text.push('…');
            self.is_full = true;
        }
        Err(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain() {
        for (mangled, plain) in [
            ("f", "f"),
            ("RC4_set_key", "RC4_set_key"),
            ("main.(*T).run.func1", "main.(*T).run.func1"),
            ("spin.constprop.0.isra.0", "spin"),
            (
                "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42",
                "core::fmt::write",
            ),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("_ZNK2ns3Foo3barEic", "ns::Foo::bar"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_Znwm@plt", "operator new@plt"),
            ("runtime.goexit.abi0", "runtime.goexit"),
            ("_ZL4spinPv", "spin"),
            (
                "_ZN12_GLOBAL__N_14pass3runEv",
                "(anonymous namespace)::pass::run",
            ),
            ("_ZN3Foo3barIiEEvv", "Foo::bar<int>"),
            ("_ZN3FooC2Ev", "Foo::Foo"),
            ("_Z4nameB5cxx11v", "name[abi:cxx11]"),
            ("_Z9short", "_Z9short"),
            ("_ZN3Foo", "_ZN3Foo"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(demangle(mangled.as_bytes(), Dots::MayBeSuffixes), plain);
        }
        assert_eq!(demangle(b"a\xff", Dots::AreScopes), "a\u{fffd}");
    }

    #[test]
    #[ignore = "needs g++; run tests/run"]
    fn the_shortcut_agrees_with_the_demangler_on_a_compilers_names() {
        let script = "nm -D --defined-only --without-symbol-versions -j \
                      $(gcc -print-prog-name=cc1) $(gcc -print-file-name=libstdc++.so)";
        let listing = std::process::Command::new("sh")
            .args(["-c", script])
            .output();
        let names = String::from_utf8(listing.unwrap().stdout).unwrap();
        let compared = names.lines().filter_map(|name| {
            assert_eq!(plain_cpp(name)?, cpp(name)?, "{name}");
            Some(())
        });
        assert!(compared.count() > 100);
    }

    #[test]
    fn a_long_name_is_cut() {
        let name = "é".repeat(MAX_NAME);
        assert_eq!(
            demangle(name.as_bytes(), Dots::AreScopes),
            "é".repeat(MAX_NAME / 2) + "…"
        );
    }
}
