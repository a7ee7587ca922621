//! Builds the preloaded libraries, so that one installed program can carry them.

use std::env;
use std::path::PathBuf;

mod layout {
    include!("src/preload/layout.rs");
}

const FLAGS: &str = "-std=gnu11 -O2 -g0 -Wall -shared -fPIC -fvisibility=hidden -fno-builtin \
                     -fno-stack-protector -fasynchronous-unwind-tables -U_FORTIFY_SOURCE -fno-plt \
                     -D_GNU_SOURCE -Wl,--build-id,--eh-frame-hdr,-z,now,-z,nodelete";
const COMMON: &str = "arena lane limits objects";
const LIBRARIES: [(&str, &str); 2] = [
    (
        "heap.so",
        "allocators census heap live_table stack wrappers",
    ),
    ("trace.so", "trace"),
];

fn main() {
    println!("cargo::rerun-if-changed=preload");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut build = cc::Build::new();
    let compiler = build
        .flag_if_supported("-mno-outline-atomics")
        .get_compiler();
    // A cross build says here which linker to take.
    let rust_flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let linker = rust_flags
        .split('\x1f')
        .filter_map(|flag| flag.rfind("-fuse-ld=").map(|start| &flag[start..]));
    for (library, sources) in LIBRARIES {
        let mut command = compiler.to_command();
        // With no C library named, no symbol has a version, and it loads with any glibc and with musl.
        command.args(FLAGS.split(' ')).arg("-nostdlib");
        command.args(linker.clone());
        command.args(
            layout::ALL
                .iter()
                .map(|(name, value)| format!("-D{name}={value}UL")),
        );
        let sources = COMMON.split(' ').chain(sources.split(' '));
        command.args(sources.map(|source| format!("preload/{source}.c")));
        let status = command.arg("-o").arg(out.join(library)).status();
        assert!(status.is_ok_and(|it| it.success()), "{command:?} failed");
    }
}
