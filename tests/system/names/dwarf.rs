//! Inlined functions and lines.

use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::Value;
use unspool_capture::{Capture, Map, Stamp, Writer};
use unspool_symbolize::{Address, CaptureIndex, NameOptions, Names, Sites};
use unspool_tests::{Scratch, is_full_run, run};

use super::{Folded, fixture_path, line_with, record, shell};

const ADDRESSES: u64 = 1000;

/// A function's name, file and line, innermost first.
type Chain = Vec<(String, String, u64)>;

#[test]
#[ignore = "needs llvm-symbolizer; run tests/run"]
fn a_thousand_addresses_of_a_rust_program_match_llvm_symbolizer() {
    let scratch = Scratch::new();
    let program = scratch.join("word_count");
    run(Command::new("rustc")
        .args(["--edition=2021", "-O", "-g", "-o"])
        .arg(&program)
        .arg(fixture_path("word_count.rs")));
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let sections = shell(&scratch, "objdump -h word_count | grep ' .text '");
    let fields: Vec<_> = sections.split_whitespace().collect();
    let (len, start, offset) = (hex(fields[2]), hex(fields[3]), hex(fields[5]));
    // Evenly through the bytes of all Rust functions, and so never in the padding between them.
    let symbols = shell(
        &scratch,
        "nm -nS word_count | grep -E ' [tT] _(ZN|R)' | cut -d' ' -f1,2 | uniq",
    );
    let ranges = symbols
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(at, len)| hex(at)..hex(at) + hex(len));
    let bytes: Vec<u64> = ranges.flatten().collect();
    let addresses: Vec<_> = (0..ADDRESSES)
        .map(|n| bytes[(n * bytes.len() as u64 / ADDRESSES) as usize])
        .collect();

    let map = Map {
        start,
        end: start + len,
        offset,
        path: program.as_os_str().as_bytes(),
        ..Map::default()
    };
    let ours = our_chains(&map, &addresses);
    let mut llvm = Command::new("llvm-symbolizer");
    llvm.args(["--output-style=JSON", "--no-demangle", "--obj"])
        .arg(&program);
    let theirs: Vec<Value> =
        serde_json::from_str(&run(llvm.args(addresses.iter().map(u64::to_string)))).unwrap();

    // The linker gives equal functions one address, where any of their names is right.
    let symbols = shell(&scratch, "nm word_count");
    let symbols: Vec<_> = symbols
        .lines()
        .filter_map(|line| Some((line.get(..16)?, plain(line.get(19..)?))))
        .collect();
    let places = |name: &str| {
        symbols
            .iter()
            .filter(|it| it.1 == name)
            .map(|it| it.0)
            .collect::<Vec<_>>()
    };
    assert_eq!(theirs.len() as u64, ADDRESSES);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let mut expected = llvm_chain(theirs);
        let (outermost, own) = (expected.last_mut().unwrap(), &ours.last().unwrap().0);
        if outermost.0 != *own
            && places(&outermost.0)
                .iter()
                .any(|place| places(own).contains(place))
        {
            outermost.0.clone_from(own);
        }
        assert_eq!(*ours, expected, "at {}", theirs["Address"]);
    }
    assert!(ours.iter().filter(|chain| chain.len() >= 3).count() > 300);
}

fn plain(name: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(name))
}

fn llvm_chain(answer: &Value) -> Chain {
    // Without DWARF, LLVM gives the name of the object file from the symbol table.
    let file = |name: &str| {
        if name.contains('/') {
            name.into()
        } else {
            String::new()
        }
    };
    let frames = answer["Symbol"].as_array().unwrap().iter().map(|frame| {
        let text = |key: &str| frame[key].as_str().unwrap();
        (
            plain(text("FunctionName")),
            file(text("FileName")),
            frame["Line"].as_u64().unwrap(),
        )
    });
    frames.collect()
}

fn our_chains(map: &Map<'_>, addresses: &[u64]) -> Vec<Chain> {
    let mut writer = Writer::new(Vec::new(), 0).unwrap();
    writer
        .map(
            Stamp {
                time: 0,
                cpu: 0,
                pid: 1,
            },
            map,
        )
        .unwrap();
    let capture = Capture::from_bytes(writer.into_inner()).unwrap();
    let index = CaptureIndex::new(&capture);
    let (process, mut sites) = (index.process_at(1, 0).unwrap(), Sites::default());
    let add = |&value| {
        sites.add(
            &index,
            process,
            0,
            Address {
                value,
                in_kernel: false,
                is_return: false,
            },
        )
    };
    let numbers: Vec<_> = addresses.iter().map(add).collect();
    let names = Names::resolve(&index, sites, |_| true, &NameOptions::default());
    let chain = |site| {
        let frames = names.at(site).iter().rev();
        frames.map(|it| {
            (
                names.functions[it.function as usize].name.clone(),
                names.text(it.file).into(),
                it.line.into(),
            )
        })
    };
    numbers
        .into_iter()
        .map(|site| chain(site).collect())
        .collect()
}

#[test]
fn a_cpp_programs_inlined_function_and_hot_lines() {
    let scratch = Scratch::new();
    scratch.compile_with("g++", "names/inlined.cpp", "inlined", &["-g"]);
    // As distributions do, move the DWARF that two programs share into a third file.
    if is_full_run() {
        shell(
            &scratch,
            "cp inlined twin; dwz -m shared.debug inlined twin; test -e shared.debug",
        );
    }
    record(&scratch, "./inlined");
    let count = |flags, chain| Folded::of(&scratch, flags).samples(|stack| stack.ends_with(chain));
    assert!(count("", ";main;work::Mixer<int>::run;work::mix") > 20);
    assert!(count("--no-inlines", ";main;work::Mixer<int>::run") > 20);

    let report: Value =
        serde_json::from_str(&shell(&scratch, "unspool report --json --no-kernel")).unwrap();
    let row = |text| {
        let mut rows = report["lines"].as_array().unwrap().iter();
        let file = fixture_path("inlined.cpp");
        rows.find(|row| {
            row["line"] == line_with("inlined.cpp", text) && row["file"].as_str() == file.to_str()
        })
        .unwrap()
    };
    let (hot, call) = (row("The hot line"), row("The inlined call"));
    assert_eq!(
        (&hot["function"], &call["function"]),
        (&"work::mix".into(), &"work::Mixer<int>::run".into())
    );
    assert!(hot["self"].as_u64() > Some(20) && call["self"] == 0 && call["total"] == hot["total"]);
}

#[test]
fn inlined_lambdas_and_local_members_are_told_apart() {
    let with = |flag| {
        let scratch = Scratch::new();
        scratch.compile_with("g++", "names/local.cpp", "local", &["-g", flag]);
        record(&scratch, "./local");
        let lambda = |text| {
            format!(
                "main::{{lambda at line {}}}::operator()",
                line_with("local.cpp", text)
            )
        };
        let member = |class| format!("(anonymous namespace)::{class}::run");
        let folded = Folded::of(&scratch, "");
        for name in [
            lambda("first lambda"),
            lambda("second lambda"),
            member("Parser"),
            member("Writer"),
        ] {
            let count = folded.samples(|stack| stack.ends_with(&format!(";main;{name}")));
            assert!(count > 20, "{name}: {folded:?}");
        }
    };
    ["-O2", "-flto", "-gsplit-dwarf"].into_iter().for_each(with);
}
