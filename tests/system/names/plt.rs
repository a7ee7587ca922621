//! PLT stubs of each linker and architecture, against a disassembler.

use unspool_symtab::SymbolTable;
use unspool_tests::{Scratch, cases};

use super::shell;

#[test]
fn each_stub_has_the_name_that_objdump_gives_it() {
    let scratch = Scratch::new();
    // Taking `two`'s address makes GNU ld put its stub in `.plt.got`.
    scratch.write(
        "calls.c",
        "void one(), two(), three(); void *all() { one(); two(); three(); return two; }",
    );
    let of_gcc = [
        ("gcc", "objdump"),
        ("gcc -fcf-protection -Wl,-z,ibtplt", "objdump"),
        ("gcc -m32", "objdump"),
    ];
    let of_others = [
        ("gcc -fuse-ld=gold", "objdump"),
        ("clang -fuse-ld=lld", "llvm-objdump"),
        (
            "clang -fuse-ld=lld --target=aarch64-linux-gnu",
            "llvm-objdump",
        ),
    ];
    for (compiler, objdump) in cases(of_gcc, of_others) {
        shell(
            &scratch,
            &format!("{compiler} -fPIC -shared -nostdlib -s calls.c -o calls.so"),
        );
        let bytes = std::fs::read(scratch.join("calls.so")).unwrap();
        let table = SymbolTable::parse(&bytes[..]).unwrap();
        let stubs = table.overlapping(0..u64::MAX).filter_map(|function| {
            let name = str::from_utf8(function.name?).unwrap();
            let address = table.segments().address_of(function.offset).unwrap();
            name.ends_with("@plt")
                .then(|| format!("{address:x} <{name}>:"))
        });
        let labels = shell(&scratch, &format!("{objdump} -d calls.so | grep '@plt>:$'"));
        let labels: Vec<_> = labels
            .lines()
            .map(|line| line.trim_start_matches('0'))
            .collect();
        assert_eq!(labels.len(), 3, "{compiler}");
        assert_eq!(stubs.collect::<Vec<_>>(), labels, "{compiler}");
    }
}
