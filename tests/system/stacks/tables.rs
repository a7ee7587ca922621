//! Finding the tables.

use std::process::Command;

use unspool_capture::StackEnd;
use unspool_tests::{Scratch, repository, run};

use super::{M32, MAIN, Profile, attach, build, record};

const PLAIN: &str = "run;outer;inner;spin";

fn plain(flags: &[&str]) -> Profile {
    let scratch = Scratch::new();
    record(&scratch, build(&scratch, "plain.c", "plain", flags), &[])
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn every_linker_with_programs_and_libraries() {
    for linker in ["bfd", "gold", "lld", "mold"].map(|name| format!("-fuse-ld={name}")) {
        let scratch = Scratch::new();
        let library = build(
            &scratch,
            "plugin.c",
            "libplugin.so",
            &[&linker, "-shared", "-fPIC"],
        );
        for position in ["-pie", "-no-pie"] {
            let program = build(
                &scratch,
                "plain.c",
                "plain",
                &[&linker, position, "-DLIBRARY", library.to_str().unwrap()],
            );
            record(&scratch, program, &[])
                .assert_whole("run;outer;inner;plugin_outer;plugin_inner");
        }
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn static_glibc() {
    plain(&["-static"]).assert_whole(PLAIN);
    plain(&["-static-pie"]).assert_whole(PLAIN);
}

/// musl is built with no unwind tables and no frame pointers.
#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn musl_is_followed_into_its_start_up_code() {
    let scratch = Scratch::new();
    for flags in [&[][..], &["-static"]] {
        let profile = record(
            &scratch,
            scratch.compile_with("musl-gcc", "stacks/plain.c", "plain", flags),
            &[],
        );
        let stops_in_musl = |stack: &super::Stack| {
            stack.end == StackEnd::NoUnwindInfo && stack.is(&format!("*;main;{PLAIN}"))
        };
        let has_debug_frame = |stack: &super::Stack| {
            stack.end == StackEnd::Whole && stack.is(&format!("*;*;main;{PLAIN}"))
        };
        profile.assert_share(
            "main's chain",
            |stack| stack.is_in("spin"),
            |stack| stops_in_musl(stack) || has_debug_frame(stack),
        );
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn no_section_headers() {
    let scratch = Scratch::new();
    let program = build(&scratch, "plain.c", "plain", &["-rdynamic"]);
    run(Command::new("llvm-objcopy")
        .arg("--strip-sections")
        .arg(&program));
    record(&scratch, program, &[]).assert_whole(PLAIN);
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn no_eh_frame_hdr() {
    plain(&["-Wl,--no-eh-frame-hdr"]).assert_whole(PLAIN);
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn no_tables_at_all() {
    plain(&["-fno-asynchronous-unwind-tables"]).assert_whole(PLAIN);
}

/// For a build that only its `.debug_frame` can unwind.
const ONLY_DEBUG_FRAME: [&str; 5] = [
    "-g",
    "-fno-asynchronous-unwind-tables",
    "-fcf-protection=none",
    "-mfunction-return=thunk-extern",
    concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/fixtures/stacks/return_thunk.c"
    ),
];

/// The C library's start-up code in the same file keeps its `.eh_frame`.
#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn debug_frame_plain_and_compressed() {
    for compression in ["none", "zlib", "zlib-gnu", "zstd"] {
        let compress = format!("-Wl,--compress-debug-sections={compression}");
        plain(&[&ONLY_DEBUG_FRAME[..], &[&compress]].concat()).assert_whole(PLAIN);
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn debug_frame_in_a_separate_file_of_the_same_build_only() {
    let scratch = Scratch::new();
    let program = build(&scratch, "plain.c", "plain", &ONLY_DEBUG_FRAME);
    let objcopy = |arguments: &[&str]| {
        run(Command::new("objcopy")
            .args(arguments)
            .current_dir(scratch.path()))
    };
    objcopy(&["--only-keep-debug", "plain", "plain.debug"]);
    objcopy(&["--strip-debug", "--add-gnu-debuglink=plain.debug", "plain"]);
    record(&scratch, &program, &[]).assert_whole(PLAIN);

    build(
        &scratch,
        "plain.c",
        "plain.debug",
        &[&ONLY_DEBUG_FRAME[..], &["-DPADDING=100"]].concat(),
    );
    let profile = record(&scratch, &program, &[]);
    let is_true = |stack: &super::Stack| stack.is("spin") || stack.is("inner;spin");
    profile.assert_share(
        "no wrong frame",
        |stack| stack.is_in("spin"),
        |stack| stack.end == StackEnd::NoUnwindInfo && is_true(stack),
    );
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn the_vdso_of_both_word_sizes() {
    let scratch = Scratch::new();
    for flags in [&[][..], &M32] {
        let profile = record(
            &scratch,
            build(&scratch, "rules.c", "rules", flags),
            &["time_often"],
        );
        profile.assert_all_whole();
        // Below its caller are the C library's function, and then the vDSO's.
        let in_vdso = |stack: &super::Stack| stack.frames.len() >= 8 && stack.has("time_often");
        let chain = format!("{MAIN};run;time_often");
        let from_main = |stack: &super::Stack| {
            super::Stack {
                frames: stack.frames[..6].to_vec(),
                ..*stack
            }
            .is(&chain)
        };
        profile.assert_share(&chain, in_vdso, from_main);
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn a_32_bit_program() {
    for extra in ["-pie", "-no-pie", "-static"] {
        plain(&[&M32[..], &[extra]].concat()).assert_whole(PLAIN);
    }
}

fn go(scratch: &Scratch, source: &str, flags: &[&str]) -> Profile {
    let mut build = Command::new("go");
    build
        .args(["build", "-o", "program"])
        .args(flags)
        .arg(repository("tests/fixtures/stacks").join(source));
    build.env(
        "CGO_CFLAGS",
        "-O2 -fomit-frame-pointer -fno-optimize-sibling-calls",
    );
    run(build
        .current_dir(scratch.path())
        .env("GOCACHE", "/var/cache/unspool-tests/go"));
    record(scratch, scratch.join("program"), &[])
}

const GO_MAIN: &str = "runtime.goexit;runtime.main;main.main;main.outer";

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn go_also_stripped() {
    let scratch = Scratch::new();
    for flags in [&[][..], &["-ldflags=-s -w"]] {
        go(&scratch, "chain.go", flags)
            .assert_ends(StackEnd::Whole, &format!("{GO_MAIN};main.inner;main.spin"));
    }
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn go_whose_table_is_completed_by_relocations() {
    let flags = ["-buildmode=pie", "-ldflags=-s -w -extldflags=-fuse-ld=lld"];
    go(&Scratch::new(), "through_c.go", &flags)
        .assert_ends(StackEnd::Whole, &format!("{GO_MAIN};main.spin"));
}

/// C runs on the thread's stack, and the goroutine's is not in the copy.
#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn go_through_cgo() {
    let profile = go(&Scratch::new(), "through_c.go", &[]);
    profile.assert_ends(StackEnd::Whole, &format!("{GO_MAIN};main.spin"));
    let stops = |stack: &super::Stack| {
        stack.end == StackEnd::OtherStack && stack.is("runtime.asmcgocall;*;c_outer;c_spin")
    };
    // From Go 1.21 the switch keeps a frame record, which the kernel can follow.
    let chain = format!("{GO_MAIN};*;runtime.cgocall;runtime.asmcgocall;*;c_outer;c_spin");
    profile.assert_share(
        "C's chain",
        |stack| stack.is_in("c_spin"),
        |stack| stops(stack) || stack.is(&chain),
    );
}

#[test]
#[ignore = "needs root and compilers; run tests/run"]
fn code_moved_onto_anonymous_pages() {
    let scratch = Scratch::new();
    for linker in ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld"] {
        let program = build(&scratch, "lifetimes.c", "lifetimes", &[linker]);
        record(&scratch, &program, &["moved"]).assert_whole("run;work;spin");
        record(&scratch, &program, &["moved_and_reported"]).assert_whole("run;work;spin");
        attach(&scratch, Command::new(&program).arg("moved")).assert_whole("run;work;spin");
    }
}
