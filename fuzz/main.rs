//! Checks the target that `FUZZ_TARGET` names: with libFuzzer's inputs if that is linked in, and
//! else with the files that are given.

#![cfg_attr(feature = "libfuzzer", no_main)]

use std::sync::LazyLock;
use std::{env, fs, process};

use unspool_tests::parsers::{self, TARGETS, Target};

/// Without a name, the program lists the names.
static TARGET: LazyLock<&Target> = LazyLock::new(|| match env::var("FUZZ_TARGET") {
    Ok(name) => parsers::target(&name),
    Err(_) => {
        TARGETS.iter().for_each(|it| println!("{}", it.name));
        process::exit(0)
    }
});

/// Adds the target's seeds to the folder that `FUZZ_CORPUS` names.
fn sow() {
    let Target { name, seeds, .. } = *TARGET;
    let Ok(folder) = env::var("FUZZ_CORPUS") else {
        return;
    };
    let real = name.starts_with("record").then(parsers::real_records);
    for (number, seed) in seeds().iter().chain(real.iter().flatten()).enumerate() {
        fs::write(format!("{folder}/seed-{number}"), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| (TARGET.check)(input));

#[cfg(not(feature = "libfuzzer"))]
fn main() {
    for path in env::args_os().skip(1) {
        (TARGET.check)(&fs::read(path).unwrap());
    }
}
