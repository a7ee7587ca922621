//! Finding the right file after its process has gone, and never a wrong one.

use unspool_capture::Capture;
use unspool_tests::{Scratch, isolated, isolated_in_full_run, mount_tmpfs};

use super::{CHAIN, Folded, record, remove_bundled_names, shell};

/// The capture alone gives the names; and so does the file alone, found through the mounts.
fn assert_named_both_ways(scratch: &Scratch, file: &str) {
    shell(scratch, &format!("mv '{file}' hidden"));
    Folded::of(scratch, "").assert_hot("known_chain", CHAIN);
    shell(scratch, &format!("mv hidden '{file}'"));
    remove_bundled_names(scratch);
    Folded::of(scratch, "").assert_hot("known_chain", CHAIN);
}

#[test]
#[ignore = "needs root and bubblewrap; run tests/run"]
fn a_program_inside_bubblewrap() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &[]);
        shell(
            &scratch,
            "mkdir -p 'my app/bin' && mv known_chain 'my app/bin'",
        );
        record(
            &scratch,
            "bwrap --unshare-pid --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
             --ro-bind 'my app' /app /app/bin/known_chain 300",
        );
        assert_named_both_ways(&scratch, "my app/bin/known_chain");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_program_in_the_second_layer_of_an_overlay_mount() {
    isolated(|| {
        let scratch = Scratch::new();
        mount_tmpfs(scratch.path());
        scratch.compile("known_chain.c", &[]);
        shell(&scratch, "mkdir a b upper work merged && mv known_chain b");
        record(
            &scratch,
            "unshare -m sh -ec 'mount -t overlay overlay merged \
             -o lowerdir=$PWD/a:$PWD/b,upperdir=$PWD/upper,workdir=$PWD/work; merged/known_chain 300'",
        );
        assert_named_both_ways(&scratch, "b/known_chain");
        shell(&scratch, "umount --lazy $PWD");
    });
}

#[test]
fn a_program_that_was_deleted_before_it_ran() {
    isolated_in_full_run(|| {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &[]);
        record(
            &scratch,
            "exec 3<known_chain; rm known_chain; exec -a known_chain /proc/self/fd/3 500",
        );
        let folded = Folded::of(&scratch, "");
        assert!(
            folded.samples(|stack| stack.ends_with(CHAIN)) > 100,
            "{folded:?}"
        );
    });
}

#[test]
fn a_rebuilt_program_gives_no_wrong_name() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &["-g", build_id]);
        scratch.compile_with(
            "gcc",
            "known_chain.c",
            "other",
            &["-g", build_id, "-Dspin=wrong"],
        );
        record(&scratch, "./known_chain 300");
        // The same inode and, at first, the same age.
        shell(
            &scratch,
            "touch -r known_chain age; cat other >known_chain; touch -r age known_chain",
        );
        let folded = Folded::of(&scratch, "");
        folded.assert_hot("known_chain", CHAIN);
        assert!(
            folded.warnings.contains("known_chain does not match"),
            "{folded:?}"
        );

        remove_bundled_names(&scratch);
        shell(&scratch, "touch -d '2 seconds' known_chain");
        let folded = Folded::of(&scratch, "");
        folded.assert_nameless("known_chain");
        assert!(
            folded.warnings.contains("known_chain does not match"),
            "{folded:?}"
        );
    }
}

#[test]
fn two_programs_at_one_address_keep_their_own_names() {
    let scratch = Scratch::new();
    scratch.compile("known_chain.c", &["-no-pie"]);
    scratch.compile_with(
        "gcc",
        "known_chain.c",
        "other",
        &["-no-pie", "-Dspin=twirl"],
    );
    record(
        &scratch,
        "./known_chain 200; ./other 200; rm known_chain other",
    );
    let folded = Folded::of(&scratch, "");
    folded.assert_hot("known_chain", CHAIN);
    folded.assert_hot("other", ";inner;twirl");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn each_process_has_its_mounts_as_they_were_when_it_ran() {
    isolated(|| {
        let scratch = Scratch::new();
        scratch.compile("known_chain.c", &[]);
        scratch.write("spin", "echo $$ >$1; exec ./known_chain 150");
        record(
            &scratch,
            "mkdir shared private
             sh spin first
             mount -t tmpfs made-later shared
             sh spin second
             unshare --mount sh -c 'mount -t tmpfs made-apart private; sh spin third'
             sh spin fourth
             umount shared",
        );
        let capture = Capture::open(scratch.join("unspool.syscap")).unwrap();
        let seen = ["first", "second", "third", "fourth"].map(|name| {
            let pid = std::fs::read_to_string(scratch.join(name)).unwrap();
            let files = capture.files();
            let file = files.get(format!("/proc/{}/mountinfo", pid.trim()));
            let text = String::from_utf8(file.unwrap().read().unwrap()).unwrap();
            ["made-later", "made-apart"].map(|source| text.contains(source))
        });
        assert_eq!(
            seen,
            [[false, false], [true, false], [true, true], [true, false]]
        );
    });
}
