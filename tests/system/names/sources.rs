//! Each source of names.

use unspool_tests::{Scratch, cases, is_full_run, isolated, isolated_in_full_run, mount_tmpfs};

use super::{CHAIN, Folded, fixture_path, record, remove_bundled_names, shell};

#[test]
fn a_stripped_program_and_the_places_for_its_debug_file() {
    isolated_in_full_run(|| {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &["-g", "-gz"]);
        shell(
            &scratch,
            "objcopy --only-keep-debug known_chain symbols
             objcopy --strip-all --add-gnu-debuglink=symbols known_chain
             mv symbols hidden",
        );
        record(&scratch, "./known_chain 300");
        let folded = Folded::of(&scratch, "--process known_chain");
        folded.assert_nameless("known_chain");
        let hottest = folded
            .stacks
            .lines()
            .filter_map(|line| line.rsplit_once(' ')?.1.parse::<u64>().ok())
            .max();
        assert!(
            hottest.unwrap() * 10 > folded.samples(|_| true) * 9,
            "one function is one box: {folded:?}"
        );

        let id = shell(
            &scratch,
            "readelf -n known_chain | sed -n 's/.*Build ID: //p'",
        );
        let by_id = format!(".build-id/{}/{}.debug", &id[..2], id[2..].trim());
        let here = scratch.path().display();
        if is_full_run() {
            mount_tmpfs("/usr/lib/debug");
        }
        let of_the_system = [
            (format!("/usr/lib/debug{here}/symbols"), ""),
            (format!("/usr/lib/debug/{by_id}"), ""),
        ];
        let own = [
            ("symbols".into(), ""),
            (".debug/symbols".into(), ""),
            ("given/symbols".into(), "--debug-dir given"),
            (format!("given/{by_id}"), "--debug-dir given --no-inlines"),
        ];
        for (place, flags) in cases(own, of_the_system) {
            shell(&scratch, &format!("install -D hidden {place}"));
            Folded::of(&scratch, flags).assert_hot("known_chain", CHAIN);
            shell(&scratch, &format!("rm {place}"));
        }
        // The debug file is enough on its own.
        shell(
            &scratch,
            &format!("install -D hidden given/{by_id}; rm known_chain"),
        );
        Folded::of(&scratch, "--debug-dir given").assert_hot("known_chain", CHAIN);
    });
}

#[test]
#[ignore = "needs root and bubblewrap; run tests/run"]
fn a_debug_file_inside_the_processs_root() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &["-g"]);
        shell(
            &scratch,
            "mkdir -p app/bin app/lib/debug/bin
             objcopy --only-keep-debug known_chain app/lib/debug/bin/known_chain.debug
             strip -o app/bin/known_chain known_chain",
        );
        record(
            &scratch,
            "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
             --ro-bind app /app /app/bin/known_chain 300",
        );
        Folded::of(&scratch, "").assert_hot("known_chain", CHAIN);
    });
}

#[test]
fn mini_debug_info() {
    let scratch = Scratch::new();
    scratch.compile("known_chain.c", &[]);
    shell(
        &scratch,
        "objcopy --only-keep-debug known_chain mini && xz mini
             objcopy --strip-all --add-section .gnu_debugdata=mini.xz known_chain",
    );
    record(&scratch, "./known_chain 300; rm known_chain");
    Folded::of(&scratch, "").assert_hot("known_chain", CHAIN);
}

#[test]
#[ignore = "needs root and Go; run tests/run"]
fn a_stripped_go_program() {
    isolated(|| {
        let scratch = Scratch::new();
        let source = fixture_path("chain.go");
        for mode in ["exe", "pie"] {
            let flags = format!("-buildmode={mode} -ldflags='-s -w' -o {mode}");
            shell(
                &scratch,
                &format!(
                    "GOCACHE=/var/cache/unspool-tests/go go build {flags} '{}'",
                    source.display()
                ),
            );
        }
        record(&scratch, "./exe; ./pie; rm exe pie");
        let folded = Folded::of(&scratch, "");
        folded.assert_hot("exe", ";main.spin");
        folded.assert_hot("pie", ";main.spin");
    });
}

#[test]
fn plt_stubs_the_vdso_and_the_kernel() {
    isolated_in_full_run(|| {
        let scratch = Scratch::new();
        scratch.compile("names/library_calls.c", &["-fno-builtin"]);
        scratch.compile("known_chain.c", &[]);
        // On a busy machine, ptrace stops the program in few places.
        let calls = "./library_calls; ".repeat(if is_full_run() { 1 } else { 4 });
        record(&scratch, &format!("{calls}./known_chain 200 syscall"));
        let check = || {
            let folded = Folded::of(&scratch, "");
            assert!(
                folded.samples(|stack| stack.ends_with("@plt")) > 0,
                "{folded:?}"
            );
            let functions = shell(&scratch, "unspool report -n 0");
            let in_vdso = functions.lines().filter(|line| line.ends_with("([vdso])"));
            assert!(
                in_vdso.filter(|line| !line.contains("+0x")).count() > 0,
                "{functions}"
            );
            assert!(
                functions.contains("  vfs_read  ([kernel])") || !is_full_run(),
                "{functions}"
            );
        };
        check();
        remove_bundled_names(&scratch);
        check();
    });
}

#[test]
#[ignore = "needs root and Node.js; run tests/run"]
fn nodes_perf_map_is_bundled() {
    isolated(|| {
        let scratch = Scratch::new();
        std::fs::copy(fixture_path("chain.js"), scratch.join("chain.js")).unwrap();
        // A /tmp of our own, in which node has another pid than the recorder sees.
        shell(
            &scratch,
            "mount -t tmpfs tmpfs /tmp
             cp chain.js /tmp; (cd /tmp
             unspool record -q -- unshare --pid --fork node --perf-basic-prof --interpreted-frames-native-stack chain.js)
             cp /tmp/unspool.syscap .
             umount /tmp",
        );
        let folded = Folded::of(&scratch, "");
        // V8 may have inlined one function into the other.
        let is_hot =
            |stack: &str| stack.ends_with(";jsOuter;jsSpin") || stack.ends_with(";jsOuter");
        assert!(folded.samples(is_hot) > 100, "{folded:?}");
    });
}
