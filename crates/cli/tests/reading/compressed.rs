//! Compressed captures, made and checked by the real `zstd` and `gzip`.

use std::process::Command;

use crate::made::*;

const PRELUDE: &str = r#"set -exo pipefail
    PATH=${0%/*}:$PATH
    fails() { if "$@"; then exit 9; fi; }
    says() { grep -q -- "$1" said || { cat said; exit 9; }; }
    flip() { printf 'flipped' | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }
    mv unspool.syscap plain; size=$(stat -c %s plain)
"#;

fn run(made: Made, script: &str) {
    let saved = made.save();
    let mut bash = Command::new("bash");
    bash.args([
        "-c",
        &[PRELUDE, script].concat(),
        env!("CARGO_BIN_EXE_unspool"),
    ]);
    bash.current_dir(&saved.0).env_remove("DEBUGINFOD_URLS");
    let output = bash.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
}

/// With so many more samples, at uneven times.
fn with_samples(count: u64, depth: usize) -> Made {
    let mut made = Made::usual();
    for number in 0..count {
        let mut stamp = at(5, 10);
        stamp.time += (number.pow(3) % 999_999_937) as i64;
        made.whole(stamp, 1, &vec![PARSE; depth]);
    }
    made
}

#[test]
#[ignore = "needs the zstd of tests/setup"]
fn every_command_reads_either_by_its_content() {
    let script = r#"
        for tool in zstd gzip; do
            $tool -c plain >one.$tool
            { head -c 100 plain | $tool; head -c 1001 plain | tail -c +101 | $tool; $tool </dev/null; tail -c +1002 plain | $tool; } >several.$tool
        done
        pzstd -qc plain >skippable; zstd --long=27 <plain >long
        for file in one.* several.* skippable long; do
            for words in dump export 'report --json'; do
                unspool $words $file 2>&1 | cmp - <(unspool $words plain 2>&1)
            done
            cat $file | unspool dump - | cmp - <(unspool dump plain)
        done
        for file in one.*; do
            unspool annotate $file parse | cmp - <(unspool annotate plain parse)
            unspool diff plain $file >said; says 'Functions: 0 changed'
        done
        unspool export one.zstd -o page.html; grep -q parse page.html"#;
    run(Made::usual(), script);
}

#[test]
#[ignore = "needs the zstd of tests/setup"]
fn export_converts_byte_for_byte_and_replaces_only_captures() {
    let script = r#"
        for pair in zst:zstd gz:gzip; do
            name=x.syscap.${pair%:*} tool=${pair#*:}
            unspool export plain -o $name; $tool -t $name; $tool -dc $name | cmp - plain
            [ $(stat -c %s $name) -lt $((size / 8)) ]; [ $(stat -c %a $name) = 600 ]
            unspool export $name -o back.syscap; cmp back.syscap plain
            unspool export $name -f syscap | cmp - plain
            $tool -c plain >theirs; cp theirs $name; unspool export plain -o $name; cmp theirs $name.old
            $tool </bin/sh >other.$tool; fails unspool export plain -f syscap -o other.$tool 2>said; says --force
            fails unspool export other.$tool -o back.syscap 2>said; says 'not a capture'; cmp back.syscap plain
        done
        fails unspool export plain -p app -o less.syscap 2>said; says 'copied whole'
        head -c 5001 plain >cut; unspool export cut -o cut.syscap.zst 2>said; says 'cut off'
        zstd -dc cut.syscap.zst | cmp - cut"#;
    // It takes several members.
    run(with_samples(1200, 1000), script);
}

#[test]
#[ignore = "needs the zstd of tests/setup"]
fn what_is_whole_of_a_cut_or_damaged_file_is_read() {
    let script = r#"
        for tool in zstd gzip; do
            $tool -c plain >whole; packed=$(stat -c %s whole)
            for len in $((packed / 2)) $((packed - 1)); do
                head -c $len whole >cut; $tool -dc <cut >theirs || true
                unspool export cut -f syscap >ours 2>said; says 'cut off'
                cmp -n $(stat -c %s ours) ours plain; [ $(stat -c %s ours) -ge $(stat -c %s theirs) ]
                unspool report cut >said; says 'cut off: it was read up to its last whole frame'; says parse
            done
            head -c 12 whole >cut; fails unspool report cut 2>said; says 'inside its header'

            head -c 100001 plain >first; $tool -c first >two; tail -c +100002 plain | $tool >>two
            flip two $(($(stat -c %s two) - 900)); fails $tool -t <two
            unspool export two -f syscap 2>said | cmp - first; says 'damaged: it was read up to'
            { cat whole; echo more; } >longer; unspool export longer -f syscap 2>said | cmp - plain; says damaged
            flip whole $((packed - 900)); unspool report whole >said 2>&1; says 'may be wrong'; says parse
        done"#;
    run(with_samples(20_000, 1), script);
}

#[test]
#[ignore = "needs the zstd of tests/setup"]
fn the_window_and_the_expansion_are_limited_and_no_file_is_left() {
    let script = r#"
        mkdir room; export TMPDIR=$PWD/room
        zstd --long=28 <plain >wide; fails unspool report wide 2>said; says 'over the limit of 128 MiB'
        head -c 100M /dev/zero | cat plain - | zstd >zeros; fails unspool report zeros 2>said; says 'expands over 10000 times'
        head -c 1M /dev/zero | cat plain - | gzip >zeros
        (ulimit -f 100; fails unspool report zeros 2>said); says 'set TMPDIR'
        rmdir room"#;
    run(Made::usual(), script);
}

#[test]
#[ignore = "needs the zstd of tests/setup"]
fn a_folder_may_hold_every_kind() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stored");
    let script = r#"/01e7de8/watch.syscap mixed; cp -r mixed old; gunzip -r old
        set -- mixed/*; gunzip $1 $2 $3; zstd -q --rm ${1%.gz}; zstd -q ${2%.gz}
        unspool dump mixed | cmp - <(unspool dump old)
        unspool report mixed >said 2>&1; says ' spin '; fails grep damaged said
        flip ${1%.gz}.zst 900; unspool report mixed >said 2>&1; says 'left out: 1;'"#;
    run(Made::usual(), &format!("cp -r '{stored}'{script}"));
}
