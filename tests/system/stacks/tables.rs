//! Finding the tables.

use std::process::Command;

use unspool_capture::StackEnd;
use unspool_tests::{Scratch, cases, is_full_run, repository, run};

use super::{M32, MAIN, NO_WAY_TO_UNWIND, Profile, attach, build, record, record_with};

const PLAIN: &str = "run;outer;inner;spin";

fn plain(flags: &[&str]) -> Profile {
    let scratch = Scratch::new();
    record(&scratch, build(&scratch, "plain.c", "plain", flags), &[])
}

#[test]
fn every_linker_with_programs_and_libraries() {
    for linker in cases(["bfd"], ["gold", "lld", "mold"]) {
        let linker = format!("-fuse-ld={linker}");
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
fn libraries_inside_a_larger_file() {
    let scratch = Scratch::new();
    let program = build(&scratch, "embedded.c", "embedded", &[]);
    let archives = [
        (b"PK\x03\x04".repeat(3000), "-Wl,--build-id"),
        (b"PK\x03\x04".repeat(3000), "-Wl,--build-id=none"),
        (std::fs::read(&program).unwrap(), "-Wl,--build-id"),
    ];
    let other = if is_full_run() { "lld" } else { "bfd" };
    for (mut archive, build_id) in archives {
        let offsets = [("first", other, 24), ("second", "bfd", 200)].map(|(name, linker, pad)| {
            let flags = format!(
                "-shared -fPIC -g -Wl,-e,plugin_outer -fuse-ld={linker} -DNAME={name} -DPADDING={pad}"
            );
            let flags = Vec::from_iter(flags.split(' ').chain([build_id]));
            let offset = archive.len().next_multiple_of(4096);
            archive.resize(offset, 0);
            archive.extend(std::fs::read(build(&scratch, "plugin.c", "plugin", &flags)).unwrap());
            offset.to_string()
        });
        std::fs::write(scratch.join("archive"), archive).unwrap();
        let profile = record(&scratch, &program, &["archive", &offsets[0], &offsets[1]]);
        profile.assert_whole("run;plugin_outer;first");
        profile.assert_whole("run;plugin_outer;second");
        // Lines are not bundled, so they come from inside the file.
        let report = run(Command::new(unspool_tests::program("unspool"))
            .args(["report", "--lines", "--no-debuginfod"])
            .arg(scratch.join("out.syscap")));
        assert!(report.contains("plugin.c:1"), "{report}");
    }
}

#[test]
fn static_glibc() {
    plain(&["-static"]).assert_whole(PLAIN);
    plain(&["-static-pie"]).assert_whole(PLAIN);
}

/// musl is built with no unwind tables and no frame pointers.
#[test]
#[ignore = "needs root and musl; run tests/run"]
fn musl_is_followed_through_its_start_up_code_and_into_threads() {
    let scratch = Scratch::new();
    for linking in ["-pthread", "-static"] {
        let program = scratch.compile_with("musl-gcc", "stacks/deep.c", "deep", &[linking]);
        let chain = "build;narrow;top;run;spin";
        for route in ["--stacks=bpf", "--stacks=copy"] {
            let record = |place| record_with(&scratch, &[route], &program, &["shallow", place]);
            record("main").assert_ends(StackEnd::Whole, &format!("_start;*;main;{chain}"));
            record("thread").assert_ends(StackEnd::Whole, &format!("*;*;{chain}"));
        }
    }
}

#[test]
fn no_section_headers() {
    let scratch = Scratch::new();
    let program = build(&scratch, "plain.c", "plain", &["-rdynamic"]);
    if is_full_run() {
        run(Command::new("llvm-objcopy")
            .arg("--strip-sections")
            .arg(&program));
    } else {
        let mut bytes = std::fs::read(&program).unwrap();
        // `e_shoff`, and then `e_shentsize`, `e_shnum` and `e_shstrndx`.
        bytes[0x28..0x30].fill(0);
        bytes[0x3a..0x40].fill(0);
        std::fs::write(&program, bytes).unwrap();
    }
    record(&scratch, program, &[]).assert_whole(PLAIN);
}

#[test]
fn no_eh_frame_hdr() {
    plain(&["-Wl,--no-eh-frame-hdr"]).assert_whole(PLAIN);
}

#[test]
fn no_tables_at_all() {
    plain(&["-fno-asynchronous-unwind-tables"]).assert_whole(PLAIN);
}

/// The C library's start-up code in the same file keeps its `.eh_frame`.
#[test]
fn debug_frame_plain_and_compressed() {
    for compression in cases(["none", "zlib", "zlib-gnu"], ["zstd"]) {
        let compress = format!("-Wl,--compress-debug-sections={compression}");
        plain(&[&NO_WAY_TO_UNWIND[..], &["-g", &compress]].concat()).assert_whole(PLAIN);
    }
}

#[test]
fn debug_frame_in_a_separate_file_of_the_same_build_only() {
    let scratch = Scratch::new();
    let flags = [&NO_WAY_TO_UNWIND[..], &["-g"]].concat();
    let program = build(&scratch, "plain.c", "plain", &flags);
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
        &[&NO_WAY_TO_UNWIND[..], &["-g", "-DPADDING=100"]].concat(),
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
fn the_vdso_of_both_word_sizes() {
    let scratch = Scratch::new();
    for flags in cases([&[][..]], [&M32[..]]) {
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
#[ignore = "needs root and a 32-bit compiler; run tests/run"]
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
#[ignore = "needs Go; run tests/run"]
fn go_also_stripped() {
    let scratch = Scratch::new();
    for flags in [&[][..], &["-ldflags=-s -w"]] {
        go(&scratch, "chain.go", flags)
            .assert_ends(StackEnd::Whole, &format!("{GO_MAIN};main.inner;main.spin"));
    }
}

#[test]
#[ignore = "needs Go and lld; run tests/run"]
fn go_whose_table_is_completed_by_relocations() {
    let flags = ["-buildmode=pie", "-ldflags=-s -w -extldflags=-fuse-ld=lld"];
    go(&Scratch::new(), "through_c.go", &flags)
        .assert_ends(StackEnd::Whole, &format!("{GO_MAIN};main.spin"));
}

#[test]
fn code_moved_onto_anonymous_pages() {
    let scratch = Scratch::new();
    for linker in cases(["-fuse-ld=bfd"], ["-fuse-ld=gold", "-fuse-ld=lld"]) {
        let program = build(&scratch, "lifetimes.c", "lifetimes", &[linker]);
        record(&scratch, &program, &["moved"]).assert_whole("run;work;spin");
        record(&scratch, &program, &["moved_and_reported"]).assert_whole("run;work;spin");
        if is_full_run() {
            attach(&scratch, Command::new(&program).arg("moved")).assert_whole("run;work;spin");
        }
    }
}
