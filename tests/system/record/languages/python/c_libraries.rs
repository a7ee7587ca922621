//! Where C libraries keep the values among which a thread's state is found.

use unspool_runtimes::specifics_of;

use super::*;

/// Each library runs a program that looks where Unspool would.
#[test]
#[ignore = "needs clang, qemu-user and C libraries for aarch64; run tests/run"]
fn each_c_library_keeps_its_values_where_its_file_says() {
    let place = Place::new();
    let newer = format!("{CACHE}/debian13/usr/lib/x86_64-linux-gnu");
    let musl = format!("{CACHE}/musl-arm64/lib/aarch64-linux-musl");
    for (machine, folder, library, loader) in [
        (
            "x86_64",
            "/lib/x86_64-linux-gnu",
            "libc.so.6",
            "ld-linux-x86-64.so.2",
        ),
        ("x86_64", &newer, "libc.so.6", "ld-linux-x86-64.so.2"),
        ("x86_64", "/lib/x86_64-linux-musl", "libc.so", "libc.so"),
        (
            "aarch64",
            "/usr/aarch64-linux-gnu/lib",
            "libc.so.6",
            "ld-linux-aarch64.so.1",
        ),
        ("aarch64", &musl, "libc.so", "libc.so"),
    ] {
        let file = File::open(format!("{folder}/{library}")).unwrap();
        let (offset, words) = specifics_of(&file).expect(folder).shape();
        place.script(&format!(
            "clang --target={machine}-linux-gnu -fuse-ld=lld -O2 -nostdlib -DOFFSET={offset} -DWORDS={words} \
                 {} -L{folder} -l:{library} -o look; \
             qemu-{machine} {folder}/{loader} --library-path {folder} ./look",
            fixture("specifics.c")
        ));
    }
    assert_eq!(specifics_of(&File::open(DEBIANS).unwrap()), None);
}

/// BPF has only the unwinder's word for this place, so the first samples have no frames.
#[test]
#[ignore = "needs root and Python's library; run tests/run"]
fn python_is_found_in_a_place_that_only_the_code_tells() {
    isolated(|| {
        let place = place();
        let flags = [
            &fixture("own_keys.c"),
            "-rdynamic",
            "-Wl,--no-as-needed",
            "-lpython3.11",
        ];
        place.scratch.compile("languages/embedder.c", &flags);
        let process = busy(&place, User::Root, "./embedder chain.py plain 200");
        let recorded = place.start(User::Root, &format!("-d 1s -p {}", process.pid()));
        Stacks::of(&recorded.succeed(), "language").assert_chain(PLAIN, 20);
    });
}
