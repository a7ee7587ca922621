//! The test program is a real ELF file that is always at hand.

use object::{Object, ObjectSection, ObjectSymbol};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use unspool_symtab::{Error, SymbolTable};

#[inline(never)]
fn own_bytes() -> Vec<u8> {
    std::fs::read("/proc/self/exe").unwrap()
}

/// The file offset and the size of `own_bytes`, by another route than the table's.
fn known_function(bytes: &[u8]) -> (u64, u64) {
    let file = object::File::parse(bytes).unwrap();
    let symbol = file
        .symbols()
        .find(|it| it.name().unwrap().contains("9own_bytes"))
        .unwrap();
    let section = file
        .section_by_index(symbol.section_index().unwrap())
        .unwrap();
    (
        symbol.address() - section.address() + section.file_range().unwrap().0,
        symbol.size(),
    )
}

#[test]
fn a_function_is_found_from_its_first_byte_to_its_last() {
    let bytes = own_bytes();
    let (offset, len) = known_function(&bytes);
    let table = SymbolTable::parse(&bytes[..]).unwrap();
    let function = table.find(offset).unwrap();
    assert_eq!((function.offset, function.len), (offset, len));
    assert_eq!(function.plain_name(), "own_binary::own_bytes");
    assert_eq!(table.find(offset + len - 1), Some(function));
    assert_ne!(table.find(offset + len), Some(function));
}

#[test]
fn without_section_headers_the_unwind_information_gives_its_range() {
    let mut bytes = own_bytes();
    let (offset, len) = known_function(&bytes);
    bytes[0x28..0x30].fill(0);
    let table = SymbolTable::parse(&bytes[..]).unwrap();
    let function = table.find(offset + 1).unwrap();
    assert_eq!(
        (function.offset, function.len, function.name),
        (offset, len, None)
    );
}

#[test]
fn other_files_are_refused() {
    assert!(matches!(
        SymbolTable::parse(&b"#!/bin/sh"[..]),
        Err(Error::NotElf)
    ));
    assert!(matches!(
        SymbolTable::parse(&b"\x7fELF\x02"[..]),
        Err(Error::Damaged(_))
    ));
}

#[test]
fn a_damaged_file_gives_ordered_functions_or_an_error() {
    let bytes = std::fs::read("/bin/sh").unwrap();
    let len = bytes.len();
    // The headers are at both ends of the file.
    let place = prop_oneof![0..1024_usize, len - 2048..len, 0..len];
    let damage = proptest::collection::vec((place, any::<u8>()), 1..60);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let result = TestRunner::new(config).run(&damage, |damage| {
        let mut bytes = bytes.clone();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        if let Ok(table) = SymbolTable::parse(&bytes[..]) {
            let functions: Vec<_> = table.overlapping(0..u64::MAX).collect();
            prop_assert!(functions.is_sorted_by(|a, b| a.offset + a.len <= b.offset));
        }
        Ok(())
    });
    result.unwrap();
}
