//! The kernel's symbols in a capture, against its own list.

use std::collections::{BTreeMap, BTreeSet};

use unspool_capture::{Body, Capture, is_marker};
use unspool_tests::{Scratch, bundled_kallsyms, isolated};

use super::shell;

const KERNEL_HALF: u64 = 1 << 63;

/// The kinds and the names of the symbols at each address.
type Symbols = BTreeMap<u64, Vec<(String, String)>>;

fn parse(kallsyms: &str) -> Symbols {
    let mut symbols = Symbols::new();
    for line in kallsyms.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let address = u64::from_str_radix(words[0], 16).unwrap();
        let aliases = symbols.entry(address).or_default();
        aliases.push((words[1].into(), words[2].into()));
    }
    symbols
}

/// Records after `prefix`, and returns the kernel addresses in the stacks and the bundled symbols.
fn record(prefix: &str) -> (BTreeSet<u64>, Symbols) {
    let scratch = Scratch::new();
    let load = "for round in $(seq 100); do ls -l /proc/self/ /usr/bin; done >/dev/null";
    let script = format!("{prefix} unspool record -q --via local -F 5000 -- sh -c '{load}'");
    shell(&scratch, &script);
    let capture = Capture::open(scratch.join("unspool.syscap")).unwrap();
    let mut hits = BTreeSet::new();
    for frame in capture.frames() {
        if let Body::Sample(sample) = frame.body {
            hits.extend(sample.addresses.iter());
        }
    }
    hits.retain(|&address| address >= KERNEL_HALF && !is_marker(address));
    assert!(hits.len() > 100, "{hits:x?}");
    (hits, parse(&bundled_kallsyms(&capture)))
}

/// Checks each hit in the kernel's own code, and returns the kinds of symbol that were bundled.
fn assert_named_as_listed((hits, bundled): (BTreeSet<u64>, Symbols)) -> BTreeSet<String> {
    let listed = parse(&std::fs::read_to_string("/proc/kallsyms").unwrap());
    let address_of = |name: &str| {
        let mut all = listed.iter();
        *all.find(|(_, aliases)| aliases.iter().any(|it| it.1 == name))
            .unwrap()
            .0
    };
    let code = hits.range(address_of("_stext") + 1..address_of("_etext"));
    let places: Vec<_> = code.flat_map(|hit| [hit - 1, *hit]).collect();
    assert!(places.len() > hits.len());
    for place in places {
        let [(start, ours), (listed_start, aliases)] =
            [&bundled, &listed].map(|symbols| symbols.range(..=place).next_back().unwrap());
        assert!(
            start == listed_start && aliases.iter().any(|alias| alias.1 == ours[0].1),
            "{place:x} is in {aliases:?}, not {ours:?}"
        );
    }
    bundled.into_values().flatten().map(|it| it.0).collect()
}

#[test]
#[ignore = "needs root and BPF; run tests/run"]
fn symbols_that_are_looked_up_agree_with_kallsyms() {
    isolated(|| {
        let kinds = assert_named_as_listed(record(""));
        // Only the list tells which functions are global.
        assert!(!kinds.contains("T"), "kallsyms was read");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn without_the_right_to_use_bpf_they_come_from_kallsyms() {
    isolated(|| {
        let kinds = assert_named_as_listed(record("setpriv --bounding-set=-bpf,-sys_admin"));
        assert!(kinds.contains("T"));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn none_is_looked_up_where_kallsyms_hides_its_addresses() {
    isolated(|| {
        let hide = "echo 0000000000000000 T _stext >zeros; mount --bind zeros /proc/kallsyms;";
        assert_eq!(record(hide).1, Symbols::new());
    });
}
