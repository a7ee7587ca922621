//! `unspool share`.

use unspool_tests::mount_tmpfs;

use super::*;

/// One for each place. The other process's is in its name and in its function's.
const PASSWORDS: [&str; 8] = [
    "pwargument",
    "pwvariable",
    "pwuser",
    "pwhost",
    "pwmark",
    "pwlog",
    "pwother",
    "pwcomment",
];

/// All that anyone can get out of a file, unpacked.
fn everything_in(place: &Place, file: &str) -> String {
    let exports = "for it in folded svg html json pprof cpuprofile syscap; do unspool export -o out.$it $file; zcat -f out.$it; done";
    let page = "grep -oE '[A-Za-z0-9+/=]{200,}' out.html | while read -r it; do base64 -d <<<$it | zcat -f || true; done";
    place.script(&format!("file={file}; zstd -dcf $file; unspool dump $file; unspool report --threads $file; {exports}; {page}; rm out.*"))
}

#[test]
#[ignore = "needs root; run tests/run"]
fn no_planted_password_is_in_any_export() {
    isolated(|| {
        mount_tmpfs("/home");
        let usr = "/var/cache/unspool-tests/collector/usr";
        let place = Place::with("spans", &format!(
            "mkdir -p /home/pwuser/pwhost; sed 's/\"over\"/\"pwlog\"/; s/\\\\033.31m/pwmark/; s|sink++;$|& // pwcomment|' frames.c >/home/pwuser/pwhost/frames.c
             gcc -O2 -g -pthread -I{usr}/include/sysprof-4 /home/pwuser/pwhost/frames.c {usr}/lib/*/libsysprof-capture-4.a -o /home/pwuser/frames"
        ));
        place
            .scratch
            .compile_with("gcc", "known_chain.c", "pwother", &["-Dspin=pwother_spin"]);
        let _other = Running::start(Command::new(place.join("pwother")).arg(FOR_EVER));
        let on_host = |script: &str| {
            place.try_script(
                User::Root,
                &format!("unshare --uts sh -ec 'hostname pwhost; {script}'"),
            )
        };
        let recorded = on_host(
            "TOKEN=$(echo pw)variable unspool record -a --wall --marks -- /home/pwuser/frames --password=pwargument",
        );
        assert_eq!(recorded.0, 0, "{recorded:?}");
        assert!(
            on_host("unspool share")
                .1
                .contains("name those to keep with -p")
        );

        let (code, listed) = on_host("unspool share -p frames");
        assert!(
            code == 0
                && listed.contains("~/frames")
                && listed.contains("stacks of other processes"),
            "{listed}"
        );
        let (original, shared) = (
            everything_in(&place, "unspool.syscap"),
            everything_in(&place, "shared.syscap.zst"),
        );
        for password in PASSWORDS {
            assert_eq!(
                [&original, &shared].map(|it| it.contains(password)),
                [password != "pwvariable", false],
                "{password} in {:?}",
                shared.lines().find(|it| it.contains(password))
            );
        }
        let has_kernel_address = |file: &str| {
            let dump = place.script(&format!("unspool dump {file}"));
            let text = place
                .script("awk '$3 == \"do_syscall_64\" { print substr($1, 1, 12) }' /proc/kallsyms");
            dump.contains(text.trim())
        };
        assert!(
            has_kernel_address("unspool.syscap")
                && !has_kernel_address("shared.syscap.zst")
                && shared.contains("do_syscall_64")
        );

        assert_eq!(on_host("unspool share -p \"*\" --with arguments,names,messages,kernel-addresses -o all.syscap").0, 0);
        let all =
            String::from_utf8_lossy(&fs::read(place.join("all.syscap")).unwrap()).into_owned();
        assert!(
            PASSWORDS
                .iter()
                .all(|it| all.contains(it) != ["pwvariable", "pwcomment"].contains(it))
                && has_kernel_address("all.syscap")
        );
    });
}

#[test]
#[ignore = "needs root and Python; run tests/run"]
fn it_opens_with_none_of_the_programs() {
    isolated(|| {
        let (place, fixtures) = (Place::new(), repository("tests/fixtures"));
        place.script(&format!("cp {}/{{languages/chain.py,names/inlined.cpp}} .; g++ -O2 -g inlined.cpp -o inlined; gcc -O2 -g -pthread {0}/preload/heap.c -o heap", fixtures.display()));
        let views = |file: &str| {
            let pprof = format!(
                "unspool export -o x.pprof {file} 2>/dev/null; /usr/bin/go tool pprof -top -lines -cum -nodefraction=0 -symbolize=none x.pprof 2>&1 | sed '1,/cum%/d' | sort"
            );
            [
                "unspool export --label-cut-off {} 2>/dev/null",
                "unspool export --frames native {} 2>/dev/null",
                &pprof,
            ]
            .map(|it| place.script(&it.replace("{}", file)))
        };
        let recordings = [
            "--wall -- sh -c 'timeout 0.3 ./inlined 300; python3 chain.py plain 0.1'",
            "--memory -- ./heap known",
        ];
        let expected = Vec::from_iter((0..).zip(recordings).map(|(at, words)| {
            place.script(&format!(
                "unspool record -q {words}; unspool share -o {at}.zst"
            ));
            views("unspool.syscap")
        }));
        assert!(
            expected[0][2].contains("inlined.cpp:")
                && expected[0][2].contains("(inline)")
                && expected[0][2].contains("chain.py:"),
            "{}",
            expected[0][2]
        );
        place.script("rm inlined heap *.py *.cpp");
        mount_tmpfs("/usr/lib/debug");
        (0..)
            .zip(expected)
            .for_each(|(at, it)| assert_eq!(views(&format!("{at}.zst")), it));
    });
}
