//! Seeded property tests of our parsers, on noise and on good input with a few bytes changed.

mod findings;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unspool_broker::maps::MapsLine;
use unspool_broker::protocol::Inode;
use unspool_tests::parsers;

fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..400)
}

fn damaged(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let changes = vec(any::<(Index, u8)>(), 0..12);
    (select(seeds), changes, any::<Option<Index>>()).prop_map(|(mut bytes, changes, cut)| {
        for (place, byte) in changes {
            *place.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        bytes
    })
}

fn check(name: &str, cases: u32) {
    let target = parsers::target(name);
    let inputs = match (target.seeds)() {
        seeds if seeds.is_empty() => noise().boxed(),
        seeds => prop_oneof![1 => noise(), 4 => damaged(seeds)].boxed(),
    };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let property = |input: Vec<u8>| {
        (target.check)(&input);
        Ok(())
    };
    TestRunner::new(config).run(&inputs, property).unwrap();
}

macro_rules! properties {
    ($($(#[$attribute:meta])* $name:ident: $cases:literal,)*) => {
        $(#[test] $(#[$attribute])* fn $name() {
            check(stringify!($name), $cases)
        })*

        #[test]
        fn every_fuzz_target_has_a_property_test() {
            let names = Vec::from_iter(parsers::TARGETS.iter().map(|it| it.name));
            assert_eq!(names, [$(stringify!($name)),*]);
        }
    };
}

properties! {
    capture: 600,
    answers: 600,
    compressed: 300,
    #[ignore = "needs the JDK of tests/setup"]
    hotspot: 100,
    recording: 300,
    dwarf: 300,
    elf: 1000,
    edges: 3000,
    jit: 600,
    walker: 3000,
    records: 1000,
    proc_files: 3000,
    messages: 2000,
    #[ignore = "needs the Pythons of tests/setup"]
    python: 1000,
    #[ignore = "needs the node of tests/setup"]
    v8: 100,
    #[ignore = "needs the Ruby of tests/setup"]
    ruby: 100,
    #[ignore = "needs the PHP of tests/setup"]
    php: 300,
    #[ignore = "needs the .NET of tests/setup"]
    dotnet: 200,
    #[ignore = "needs the Go and the Pythons of tests/setup"]
    tasks: 200,
    chunks: 1000,
    arena: 300,
    landings: 2000,
    names: 2000,
    imports: 1500,
    #[ignore = "needs the perf of tests/setup"]
    perf_data: 300,
}

const MAPS: &[u8] = b"55d0-56d0 r-xp 00001000 103:2ff 77                  /a b\\012\xff (deleted)\n7f00-7f80 rw-p 00000000 00:00 0 \n";

#[test]
fn a_line_of_maps_gives_its_numbers_and_its_path() {
    let [file, anonymous]: [MapsLine; 2] = unspool_broker::maps::parse(MAPS)
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    assert_eq!(
        (file.start, file.end, file.executable, file.offset),
        (0x55d0, 0x56d0, true, 0x1000)
    );
    assert_eq!(
        (file.inode, file.path()),
        (
            Inode {
                major: 0x103,
                minor: 0x2ff,
                number: 77
            },
            b"/a b\n\xff (deleted)".into()
        )
    );
    assert_eq!(
        (anonymous.executable, anonymous.path()),
        (false, Vec::new())
    );
}
