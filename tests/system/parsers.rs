//! Seeded property tests of our parsers, on noise and on good input with a few bytes changed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unspool_broker::maps::Line;
use unspool_broker::protocol::Inode;
use unspool_capture::{StackEnd, Stamp, Writer};
use unspool_tests::tape::records::{At, User};
use unspool_tests::{Scratch, parsers};

fn check(cases: u32, inputs: impl Strategy<Value = Vec<u8>>, property: fn(&[u8])) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new(config)
        .run(&inputs, |input| {
            property(&input);
            Ok(())
        })
        .unwrap();
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..400)
}

fn damaged(good: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let damage = move |(changes, cut): (Vec<(Index, u8)>, Option<Index>)| {
        let mut bytes = good.clone();
        changes
            .iter()
            .for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(good.len())));
        bytes
    };
    prop_oneof![1 => noise(), 4 => (vec(any::<(Index, u8)>(), 0..12), any::<Option<Index>>()).prop_map(damage)]
}

#[test]
fn captures() {
    let (mut writer, stamp) = (
        Writer::appending(Vec::new()),
        Stamp {
            time: 1,
            cpu: 0,
            pid: 2,
        },
    );
    writer
        .process(stamp, "name")
        .and_then(|()| writer.fork(stamp, 3))
        .unwrap();
    writer
        .map(
            stamp,
            &unspool_capture::Map {
                start: 1,
                end: 9,
                path: b"/a",
                build_id: "ab",
                ..Default::default()
            },
        )
        .unwrap();
    writer
        .sample(stamp, 2, StackEnd::Whole, &[1, 2])
        .and_then(|()| writer.totals(stamp, &Default::default()))
        .unwrap();
    check(1000, damaged(writer.into_inner()), parsers::capture);
}

#[test]
fn perf_records() {
    let (at, user) = (
        At { pid: 1, time: 5 },
        User {
            pc: 1,
            stack: vec![0; 4],
            used: 16,
        },
    );
    let good = [
        vec![0; 8],
        at.sample(1, &[1, 2], Some(&user)),
        at.parcel(1, &[(0, &[1, 2])], true),
        at.parcel(1, &[(64, &[3]), (8, &[4])], false),
        at.exec("name"),
        at.map(0, "/".as_ref()),
        at.lost(3),
    ];
    check(1000, damaged(good.concat()), parsers::records);
}

const MAPS: &[u8] = b"55d0-56d0 r-xp 00001000 103:2ff 77                  /a b\\012\xff (deleted)\n7f00-7f80 rw-p 00000000 00:00 0 \n";

#[test]
fn maps() {
    check(2000, damaged(MAPS.into()), parsers::maps);
    let [file, anonymous]: [Line; 2] = unspool_broker::maps::parse(MAPS)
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

#[test]
fn mountinfo() {
    let good = b"1 2 0:3 /a\\040b /c rw shared:1 - overlay o rw,lowerdir=/l\\072:/m,upperdir=/u\n4 1 8:1 / / rw - ext4 /dev/a rw\n";
    check(2000, damaged(good.into()), parsers::mountinfo);
}

#[test]
fn broker_messages() {
    let mapped = b"\x01\x0e\x02\x02\x04\x80\x20\x80\x40\x01\x08\x01\x4d\x04/a/b";
    assert!(unspool_broker::protocol::decode::<unspool_broker::protocol::Request>(mapped).is_ok());
    check(2000, damaged(mapped.into()), parsers::messages);
}

#[test]
fn the_walker_on_any_cfi_and_stack() {
    check(3000, noise(), parsers::walker);
}

#[test]
fn elf_files() {
    let flags = [
        "-shared",
        "-nostdlib",
        "-Wl,-z,noseparate-code,-z,max-page-size=16,-z,norelro",
    ];
    let scratch = Scratch::new();
    check(
        1500,
        damaged(std::fs::read(scratch.compile("stacks/plugin.c", &flags)).unwrap()),
        parsers::elf,
    );
}

#[test]
fn a_segment_that_wraps_around_makes_a_file_corrupt() {
    let read = |offset: u64| {
        // The header of a library for x86-64, and one executable segment of 0x200 bytes.
        let header = [
            0x0001_0102_464c_457f,
            0,
            0x1_003e_0003,
            0,
            64,
            0,
            0x0038_0040 << 32,
            1,
        ];
        let segment = [5 << 32 | 1, offset, 0, 0, 0x200, 0x200, 8];
        let words = header.into_iter().chain(segment);
        let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        unspool_unwind::Image::read(std::io::Cursor::new(bytes)).map(|image| image.address_of(0x10))
    };
    assert_eq!(read(0), Ok(Some(0x10)));
    assert_eq!(
        read(u64::MAX - 0x100),
        Err(unspool_unwind::ImageError::Corrupt)
    );
}
