//! Reading only the symbols near hits, against reading them all.

use std::fs::File;
use std::ops::Range;

use object::{Object, ObjectSection};
use unspool_symtab::{Focus, SymbolList, SymbolTable};
use unspool_tests::Scratch;
use unspool_unwind::Image;

use super::{fixture_path, shell};

const SPAN: u64 = 32;

/// Labels without a size, beside functions with and without a symbol or unwind information.
const LABELS: &str = "
    .macro filler; .fill 200, 1, 0x90; .endm
    .globl bare, sized, inside
    bare: filler
    .type sized, @function; sized: filler; within: filler; .size sized, . - sized
    filler
    .cfi_startproc; filler; inside: filler; .cfi_endproc
    filler
    .type outer, @function; .type nested, @function
    outer: filler; nested: filler; .size nested, . - nested; filler; late: filler; .size outer, . - outer
    filler
    second: filler
    .cfi_startproc; filler; .cfi_endproc
    filler
";

#[test]
fn the_same_functions_are_found_however_few_are_wanted() {
    let scratch = Scratch::new();
    scratch.write("labels.s", LABELS);
    let paths = shell(
        &scratch,
        "gcc -shared labels.s -o labels.so; gcc -shared -s labels.s -o stripped.so
         echo $PWD/labels.so $PWD/stripped.so $(gcc -print-prog-name=cc1) $(command -v unspool)
         for name in libc.so.6 ld-linux-x86-64.so.2 libstdc++.so; do gcc -print-file-name=$name; done",
    );
    for path in paths.split_whitespace() {
        let bytes = std::fs::read(path).unwrap();
        let file = File::open(path).unwrap();
        let all = SymbolTable::parse(&bytes[..]).unwrap();
        let image = Image::read(&file).unwrap();
        let code = image.segments.iter().find(|it| it.executable).unwrap();
        let every = |step: usize, skipped: usize| -> Vec<Range<u64>> {
            let starts = (code.offset..code.offset + code.size).step_by(SPAN as usize);
            let starts = starts.skip(skipped).step_by(step);
            starts.map(|start| start..start + SPAN).collect()
        };
        let mut choices = vec![every(1, 0), every(13, 5), every(997, 20)];
        if code.size < 8192 {
            choices.extend((0..(code.size / SPAN) as usize).map(|at| every(usize::MAX, at)));
        }
        for spans in &choices {
            let (focus, unwind_ranges) = (Focus::new(spans), image.functions_around(spans));
            let tables = [None, Some(&focus)].map(|known| {
                let names = SymbolList::read(&file, 0, known).unwrap();
                names.into_table(&focus, &unwind_ranges)
            });
            for (span, near) in spans
                .iter()
                .flat_map(|span| [span; 2].into_iter().zip(&tables))
            {
                let [found, expected] =
                    [near, &all].map(|table| table.overlapping(span.clone()).collect::<Vec<_>>());
                assert_eq!(found, expected, "{span:x?} of {path}");
            }
        }
    }
}

#[test]
#[ignore = "needs Go; run tests/run"]
fn a_symbol_table_beyond_the_files_end_leaves_the_other_sources() {
    const SECTION_HEADER_SIZE: usize = 64;
    let scratch = Scratch::new();
    let (source, path) = (fixture_path("chain.go"), scratch.join("chain"));
    let build = format!(
        "GOCACHE=/var/cache/unspool-tests/go go build -o chain '{}'",
        source.display()
    );
    shell(&scratch, &build);
    let mut bytes = std::fs::read(&path).unwrap();
    let elf = object::File::parse(&bytes[..]).unwrap();
    let index = elf.section_by_name(".symtab").unwrap().index().0;
    let headers = usize::from_le_bytes(*bytes[0x28..].first_chunk().unwrap());
    let end = bytes.len().to_le_bytes();
    bytes[headers + index * SECTION_HEADER_SIZE + 0x18..][..8].copy_from_slice(&end);
    std::fs::write(&path, &bytes).unwrap();

    let focus = Focus::new(std::slice::from_ref(&(0..u64::MAX)));
    let names = SymbolList::read(&File::open(path).unwrap(), 0, Some(&focus)).unwrap();
    let table = names.into_table(&focus, &[]);
    let mut functions = table.overlapping(0..u64::MAX);
    assert!(functions.any(|function| function.name == Some(b"main.main")));
}
