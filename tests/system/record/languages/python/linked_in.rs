//! Programs that have CPython in their own file.

use super::*;

const CHAIN: &str = "<module>;script;spin";

#[test]
#[ignore = "needs root and Python's static library; run tests/run"]
fn python_is_found_however_it_is_linked() {
    isolated(|| {
        let place = Place::new();
        place.script(&format!(
            "gcc -O2 -fno-optimize-sibling-calls -fPIE -c {} $(/usr/bin/python3-config --includes)",
            fixture("host.c")
        ));
        for (flags, library) in [
            ("-no-pie", ""),
            ("-no-pie -rdynamic", ""),
            ("-pie", "-pic"),
            ("-pie -s", "-pic"),
            ("-static -s", ""),
        ] {
            eprintln!("{flags}");
            place.script(&format!(
                "gcc -fno-lto {flags} host.o $(/usr/bin/python3-config --configdir)/libpython3*[0-9]{library}.a -lm -lz -lexpat -o host"
            ));
            let recorded = place.start(User::Root, "-- ./host").succeed();
            Stacks::of(&recorded, "language").assert_chain(CHAIN, 100);
            if !flags.ends_with("-s") {
                let whole = ";main;host_script;<module>;script;host_callback;spin;";
                Stacks::of(&recorded, "mixed").assert_mostly("spin", 100, |it| it.contains(whole));
            }
        }
        let copied = place.start(User::Root, "--stacks copy -- ./host").succeed();
        copied.assert_says("the frames of CPython are read by BPF");
    });
}

/// conda's interpreters are linked statically. Here they lose the symbols that would give them away.
#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_every_version_is_found_without_its_symbols() {
    isolated(|| {
        let place = place();
        for python in condas(10..=14) {
            eprintln!("{python}");
            place.script(&format!(
                "strip -o bare {python}; \
                 LC_ALL=C sed -i 's/_EvalFrameDefault\\x00/_EvalFrameDefaulT\\x00/g; s/Py_Version\\x00/Py_VersioN\\x00/g' bare"
            ));
            // Modules in files of their own would miss those symbols.
            let script =
                "def spin():\n for _ in range(8000000): pass\ndef script(): spin()\nscript()";
            let home = python.trim_end_matches("/bin/python");
            let words = format!("-F 4000 -- env PYTHONHOME={home} ./bare -X perf -Sc '{script}'");
            Stacks::of(&place.start(User::Root, &words).succeed(), "language")
                .assert_chain(CHAIN, 50);
        }
    });
}
