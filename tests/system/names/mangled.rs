//! C++ names, against `c++filt`.

use std::fs::{self, File};
use std::process::Command;

use unspool_symtab::{Dots, demangle, with_parameters};
use unspool_tests::{cases, is_full_run, repository, run};

/// `c++filt` leaves a comma for some empty packs, and after others no space between two `>`.
fn tidy(name: &str) -> String {
    let name = name.trim_end_matches('…').replace(" >", ">");
    (name.replace(", ,", ",").replace("<, ", "<")).replace("(, ", "(")
}

/// Each C++ symbol that a script lists is read, with and without parameters, if `c++filt` reads it.
fn assert_read(script: &str, least: usize) {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("({script}) | grep '^_Z[^.]*$' | LC_ALL=C sort -u >symbols");
    run(Command::new("sh")
        .args(["-c", &script])
        .current_dir(&folder));
    let path = folder.path().join("symbols");
    let symbols = fs::read_to_string(&path).unwrap();
    // From its input, it takes only ASCII for a symbol.
    let filter = |flags| {
        run(Command::new("xargs")
            .args(["c++filt", flags, "--"])
            .stdin(File::open(&path).unwrap()))
    };
    let (names, signatures) = (filter("-ip"), filter("-i"));
    let (mut read, mut different) = (0, Vec::new());
    for ((symbol, name), signature) in symbols.lines().zip(names.lines()).zip(signatures.lines()) {
        if signature == symbol {
            continue;
        }
        let own_name = demangle(symbol.as_bytes(), Dots::AreSuffixes);
        assert_ne!(own_name, symbol);
        let own_signature = with_parameters(symbol).expect(symbol);
        // It keeps the parameters of a thunk, and shows return types.
        let is_shorter = symbol[2..].starts_with(['T', 'G']) || own_name.ends_with('…');
        let (own_name, name) = (tidy(&own_name), tidy(name));
        let is_same = own_name == name || is_shorter && name.starts_with(&own_name);
        if !is_same || !tidy(signature).contains(&tidy(&own_signature)) {
            // Around a lambda, it takes some `T&` for that of another template.
            assert!(
                signature.contains("{lambda("),
                "{symbol}\n{own_signature}\n{signature}"
            );
            // There it contradicts libstdc++'s source.
            different.extend((!symbol.contains("call_once")).then_some(symbol));
        }
        read += 1;
    }
    println!("{read} read, {} differently", different.len());
    assert!(
        read >= least && different.len() * 100 <= read,
        "{read} {different:#?}"
    );
}

#[test]
fn every_symbol_of_libstdcxx_llvm_and_qt_is_read() {
    let exported = "nm -Dj --without-symbol-versions";
    assert_read("nm -j $(g++ -print-file-name=libstdc++.a)", 5000);
    if is_full_run() {
        assert_read(&format!("{exported} /usr/lib/*/libLLVM-*.so.1"), 30_000);
        assert_read(&format!("{exported} /usr/lib/*/libQt6*.so.6"), 15_000);
    }
}

#[test]
fn what_both_compilers_make_of_templates_is_read() {
    let source = repository("tests/fixtures/names/templates.cc");
    for compiler in cases(["g++"], ["clang++"]) {
        assert_read(
            &format!(
                "{compiler} -std=c++20 -c {} -o a.o && nm -j a.o",
                source.display()
            ),
            1000,
        );
    }
}
