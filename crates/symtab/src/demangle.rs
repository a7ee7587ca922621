use std::borrow::Cow;
use std::fmt::Write;

use crate::bounded::{Bounded, MAX_NAME};
use crate::itanium::{self, Spelling};
use crate::suffix::{self, Dots};

/// The name that a programmer would write: Rust's without its hash, C++'s without parameters,
/// and none with a suffix such as `.constprop.0`. A name over [`MAX_NAME`] ends in `…`.
pub fn demangle(name: &[u8], dots: Dots) -> Cow<'_, str> {
    let Ok(name) = str::from_utf8(name) else {
        return Bounded::of(|out| out.write_str(&String::from_utf8_lossy(name))).into();
    };
    let target = name.strip_suffix("@plt");
    if let Some(target) = target.filter(|target| !target.ends_with("@plt")) {
        return format!("{}@plt", demangle(target.as_bytes(), dots)).into();
    }
    // Go's linker marks assembly functions so in `.symtab`, but not in its own table.
    let (name, _) = suffix::split(name.strip_suffix(".abi0").unwrap_or(name), dots);
    let cpp = suffix::is_cpp(name).then(|| itanium::demangle(name, Spelling::Name));
    match cpp.flatten().or_else(|| rust(name)) {
        Some(demangled) => demangled.into(),
        None if name.len() <= MAX_NAME => name.into(),
        None => Bounded::of(|out| out.write_str(name)).into(),
    }
}

/// A C++ function's name with its parameters, from a symbol without a suffix.
pub fn with_parameters(symbol: &str) -> Option<String> {
    itanium::demangle(symbol, Spelling::Parameters)
}

fn rust(name: &str) -> Option<String> {
    // The demangler also takes names without the underscore, as on Windows.
    name.strip_prefix('_')?;
    let demangled = rustc_demangle::try_demangle(name).ok()?;
    Some(Bounded::of(|out| write!(out, "{demangled:#}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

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
            ("_Z7größev", "größe"),
            ("_ZN6計算4𝒳Ev", "計算::𝒳"),
            ("_Z3größev", "_Z3größev"),
            ("_ZN1AIiJEE1fEv", "A<int>::f"),
            ("_ZNW3geo5Shape4areaEv", "Shape@geo::area"),
            ("_Z1fIiTnNSt9enable_ifILb1EiE4typeELi0EEvT_", "f<int, 0>"),
            ("_Z1fITk5SmalliQ3BigIT_EEvS1_", "f<int>"),
            ("_Z9short", "_Z9short"),
            ("_ZN3Foo", "_ZN3Foo"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(demangle(mangled.as_bytes(), Dots::MayBeSuffixes), plain);
        }
        assert_eq!(demangle(b"a\xff", Dots::AreScopes), "a\u{fffd}");
    }

    #[test]
    fn a_references_parameter_is_that_of_its_own_template() {
        // `A::A<T>(T&)`, for a lambda in `f<T>(T&&)`.
        assert_eq!(
            with_parameters("_ZN1AC1IZ1fIiEvOT_EUlvE_EERS2_").unwrap(),
            "A::A<f<int>(int&&)::{lambda()#1}>(f<int>(int&&)::{lambda()#1}&)"
        );
    }

    #[test]
    fn no_nesting_overflows_the_stack() {
        for (start, level) in [
            ("1fI", "P"),
            ("1fI", "J"),
            ("1fI", "1aI"),
            ("1fI", "Tp"),
            ("1fI", "F"),
            ("1fIX", "ng"),
            ("1fIX", "L_Z1fIX"),
            ("1fIX", "sr1aIX"),
            ("", "Z"),
            ("", "Th_"),
            ("", "cv"),
            ("", "Ul"),
            ("N", "1a"),
        ] {
            let symbol = format!("_Z{start}{}Ev", level.repeat(50_000));
            assert_eq!(with_parameters(&symbol), None, "{level}");
        }
        assert_eq!(with_parameters("_Z1fIT_EvT_"), None);
        assert_eq!(with_parameters("_ZN1AcvT_IS0_EEv"), None);
    }

    #[test]
    fn a_name_that_doubles_at_each_step_ends() {
        let digits = ('0'..='9').chain('A'..='X');
        let doubled = String::from_iter(digits.map(|it| format!("FvS{it}_S{it}_E")));
        let name = with_parameters(&format!("_Z1f1a1b{doubled}")).unwrap();
        assert!(name.ends_with('…') && name.len() <= MAX_NAME + '…'.len_utf8());
        // Here all of it is searched for a pack before anything is printed.
        assert_eq!(with_parameters(&format!("_Z1f1a1bDpFv{doubled}E")), None);
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 1000,
            ..Config::default()
        })]
        #[test]
        fn any_symbol_gives_a_bounded_name(
            symbol in "_Z(1fI|N1a|Z1fvE)(1a|2é|S_|S0_|T_|Dp|cv|sr|Ul|Li1E|C1|[EEEIJNPRKFXMA_iv]){0,16}",
        ) {
            let name = demangle(symbol.as_bytes(), Dots::AreSuffixes);
            prop_assert!(!name.is_empty() && name.len() <= MAX_NAME + '…'.len_utf8());
            prop_assert!(with_parameters(&symbol).is_none_or(|_| name != symbol));
        }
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
