//! Real programs run alone and in each mode, with the same output, status and files.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use unspool_tests::{DEBIAN13, repository};

use super::*;

const SAMPLING: [&str; 4] = ["", "--wall", "-e page-faults", "--stacks copy"];
const PRELOADING: [&str; 3] = ["--memory", "--memory=all", "--trace"];

/// All that a run leaves for its user to see.
#[derive(Debug, PartialEq)]
struct Seen {
    status: ExitStatus,
    stdout: String,
    stderr: String,
    /// Each with its mode and a hash of its contents.
    files: BTreeMap<PathBuf, (u32, u64)>,
}

fn files_below(folder: &Path) -> BTreeMap<PathBuf, (u32, u64)> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        let found = path.symlink_metadata().unwrap();
        if found.is_dir() {
            all.extend(files_below(&path));
        }
        let contents = found.is_file().then(|| fs::read(&path).unwrap());
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(contents);
        all.insert(path, (found.mode(), hash));
    }
    all
}

/// Runs a command in a fresh copy of `tests/fixtures/differential`.
fn see(place: &Place, wrapper: &str, command: &str) -> Seen {
    let seed = repository("tests/fixtures/differential");
    place.script(&format!("rm -rf work; cp -r {} work", seed.display()));
    let script = format!("cd work; exec {wrapper} {command} <words.txt");
    let mut shell = place.shell(User::Root, &script);
    let home = place.join("home");
    shell
        .env("HOME", home)
        .env("DEBIAN13", DEBIAN13)
        .env("no_proxy", "*");
    let output = shell.output().unwrap();
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    Seen {
        status: output.status,
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
        files: files_below(&place.join("work")),
    }
}

/// Each command comes with its exit code and a part of what it prints, so that one which is
/// missing or broken does not pass for the same every time.
fn assert_same_in(modes: &[&str], commands: &[(&str, i32, &str)]) {
    isolated_in_full_run(|| {
        let place = Place::new();
        for &(command, code, printed) in commands {
            let alone = see(&place, "", command);
            assert!(
                alone.status.code() == Some(code)
                    && (alone.stdout.clone() + &alone.stderr).contains(printed),
                "{command}: {alone:#?}"
            );
            for mode in modes {
                let wrapper = format!("$RECORD -o ../seen.syscap {mode} --");
                assert_eq!(see(&place, &wrapper, command), alone, "{mode}: {command}");
                let capture = Capture::open(place.join("seen.syscap")).unwrap();
                assert!(capture.header().end_time > 0, "{mode}: {command}");
                place.script("rm seen.syscap");
            }
        }
    });
}

fn assert_same(commands: &[(&str, i32, &str)]) {
    assert_same_in(&cases(PRELOADING, SAMPLING), commands);
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_environment_and_the_process_are_as_they_would_be() {
    assert_same_in(&SAMPLING, &[("env -u _", 0, "PATH=")]);
    let probe = "sh -c 'grep -E \"^(Umask|Sig[BI]|Cap|NoNew|Seccomp|Cpus_allowed|TracerPid)\" /proc/self/status; \
                 cat /proc/self/limits /proc/self/personality; ls /proc/self/fd; nice; ps -o pgid=,sid= $$'";
    assert_same(&[(probe, 0, "SigBlk")]);
}

#[test]
fn shells_and_tools() {
    let of_any_machine = [
        ("bash script.sh", 3, "trapped"),
        ("sort -r -S 64k", 0, r"pear\nfig"),
        (
            "sed -i -e s/fig/plum/ -e 'w /dev/stdout' words.txt",
            0,
            "plum",
        ),
        ("xz -T2 -k words.txt missing", 1, "No such file"),
    ];
    let others = [
        ("dash script.sh", 3, "trapped"),
        ("zsh script.sh", 3, "trapped"),
        ("make -s -j2", 2, "Error 4"),
        (
            "sh -c 'tar cz --mtime=@0 --sort=name *.c | tee all.tgz | tar tz'",
            0,
            "main.c",
        ),
        (
            "sh -c 'git init -qb main ../$$; git -C ../$$ hash-object -w $PWD/main.c; git diff --no-index --stat main.c plugin.c'",
            1,
            "1 file changed",
        ),
        ("jq -R 'ascii_upcase'", 0, "APPLE"),
        (
            "vim.tiny -es -i NONE -c sort! -c %p -c wq words.txt",
            0,
            r"pear\nfig",
        ),
    ];
    assert_same(&cases(of_any_machine, others));
}

#[test]
fn compilers() {
    let of_any_machine = [("gcc -O1 -Wall main.c -o app", 0, "unused")];
    let others = [
        (
            "g++ -O1 -frandom-seed=1 -fuse-ld=mold -x c++ -Wall main.c -o app",
            0,
            "unused",
        ),
        ("clang -O1 -Wall -fuse-ld=lld main.c -o app", 0, "unused"),
        ("musl-gcc -static -Wall main.c -o app", 0, "unused"),
        ("cmake -P script.cmake", 0, "apple"),
        (
            "go tool compile -p main -o main.o broken.go",
            1,
            "undefined",
        ),
    ];
    assert_same(&cases(of_any_machine, others));
}

#[test]
#[ignore = "needs root and the programs; run tests/run"]
fn interpreters() {
    assert_same(&[
        (
            "python3 -c 'import sys, json; print(json.dumps(sys.stdin.read().split())); sys.exit(5)'",
            5,
            "fig",
        ),
        ("perl -ne 'print uc; END { warn; $? = 6 }'", 6, "FIG"),
        (
            "ruby --disable-gems -e 'puts Thread.new { STDIN.read.upcase }.value; File.write(%q(out), 1)'",
            0,
            "FIG",
        ),
        (
            "lua5.4 -e 'print(coroutine.wrap(function() return io.read() end)()) error(1)'",
            1,
            "apple",
        ),
        ("sh -c 'echo \"puts [expr 6*7]\" | tclsh'", 0, "42"),
        (
            "sqlite3 new.db 'create table t(w); insert into t values (6*7); select * from t'",
            0,
            "42",
        ),
        (
            "node -e 'console.log(fs.readdirSync(\".\"), process.execArgv.length)'",
            0,
            "words.txt",
        ),
        ("sh -c 'cd /proc; node -p 6*7'", 0, "42"),
    ]);
}

#[test]
#[ignore = "needs root and a JDK; run tests/run"]
fn the_jvm() {
    assert_same(&[
        ("java -version", 0, "Runtime"),
        (
            "sh -c 'javac -J-XX:TieredStopAtLevel=1 Main.java && java Main'",
            1,
            "IllegalStateException",
        ),
    ]);
}

#[test]
#[ignore = "needs root and the programs; run tests/run"]
fn servers() {
    assert_same(&[
        ("sh redis.sh", 0, r"OK\nripe"),
        ("python3 -B server.py", 0, "apple"),
        ("node server.js", 0, "apple"),
        (
            // Its warnings hold its pid.
            "sh -c 'dbus-run-session -- dbus-send --session --print-reply=literal --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames 2>&1 | sed /pid=/d'",
            0,
            ":1.0",
        ),
    ]);
}

#[test]
fn plugin_hosts() {
    let of_any_machine = [
        ("iconv -t IBM037", 0, r"\x81\x97"),
        ("getent -s compat passwd root", 0, "root:"),
    ];
    let others = [
        ("gawk -l ordchr '{ print ord($0) }'", 0, "97"),
        (
            "openssl dgst -md4 -provider legacy -provider default",
            0,
            "MD4",
        ),
        (
            "sh -c 'gcc -shared -fPIC plugin.c -o plugin.so && python3 -B host.py'",
            0,
            "1000 1000",
        ),
        (
            "gdb -nx -batch -ex 'python print(gdb.parse_and_eval(\"6*7\"))'",
            0,
            "42",
        ),
    ];
    assert_same(&cases(of_any_machine, others));
}
