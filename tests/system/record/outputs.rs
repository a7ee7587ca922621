//! What `record` does to files that are there, and to a user with perf's habits.

use super::*;

#[test]
#[ignore = "needs root; run tests/run"]
fn nothing_that_was_there_is_lost_and_a_capture_is_private() {
    isolated(|| {
        let script = "set -ex
            unspool record -qg --call-graph dwarf,8192 -- ./known_chain 50; cp unspool.syscap good; chmod 644 unspool.syscap
            fails() { if \"$@\"; then exit 9; fi; }
            fails unspool record -q -- ./no-such-program; cmp good unspool.syscap
            fails unspool record -q -- false; cmp good unspool.syscap.old
            cp good kept; for try in 1 2; do (ulimit -f 2; fails unspool record -q -o kept -- ./known_chain 50); done; cmp good kept; rm kept.part
            for turn in 1 2; do unspool export good -f folded -o /dev/fd/4; echo turn; done >log 4>&1; [ $(grep -c ^turn log) = 2 ]
            echo 'int main;' | tee main.cpp >main.svg
            for name in main.cpp main.svg; do fails unspool record -o $name -- touch ran; grep -q main $name; done
            for name in x.syscap.xz x.svg.zst; do fails unspool record -o $name -- touch ran; done; [ ! -e ran ]
            unspool record -q --force -o main.cpp -- true; grep -q main main.cpp.old
            install -m 644 /dev/null empty; ln empty twin; unspool record -q -o empty -- true; [ -s twin ]
            [ $(stat -c %a unspool.syscap main.cpp empty | sort -u) = 600 ]
            unspool record -q -o /dev/fd/3 -- ./known_chain 50 3>&1 | unspool report - | grep spin
            unspool record -q -o x.svg.gz -- ./known_chain 50; gzip -dc x.svg.gz | grep -c '<svg'
            fails unspool record -- 'a | b' 2>log; grep 'sh -c' log
            [ -z \"$(ls -A | grep -e '^[.]' -e unspool-)\" ]";
        let (code, printed) = Place::new().try_script(User::Root, script);
        assert_eq!(code, 0, "{printed}");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_full_disk_leaves_nothing_hidden_and_is_not_blamed_on_the_rate() {
    isolated(|| {
        let place = Place::new();
        for room in ["4k", "64k"] {
            let script = format!(
                "mkdir -p small; mount -t tmpfs -o size={room} tmpfs small; head -c 4096 /dev/zero >small/filler
                 unspool record -o small/x.svg -- ./known_chain 1500; code=$?; echo left: $(ls -A small); exit $code"
            );
            let (code, printed) = place.try_script(User::Root, &script);
            assert!(
                code == 125 && printed.contains("No space") && !printed.contains(" -F"),
                "{printed}"
            );
            let mut left = printed.rsplit("left: ").next().unwrap().split_whitespace();
            assert!(
                left.all(|name| name == "filler" || printed.contains(&format!("small/{name}"))),
                "{printed}"
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn nothing_whole_is_replaced_until_its_successor_is_whole() {
    isolated(|| {
        let script = "set -ex
            fails() { if \"$@\"; then exit 9; fi; }
            mkdir small; mount -t tmpfs -o size=400k tmpfs small; cd small
            for name in x.syscap x.syscap x.html; do unspool record -q -o $name -- ../known_chain 20; done
            unspool man man; md5sum x.* man/* >../sums
            # A recording that fills the disk, one whose unwinder dies, and one that is killed.
            for name in x.syscap x.html; do
                for try in 1 2; do fails unspool record -q -F 20k -o $name -- ../known_chain 400; md5sum -c ../sums; done
                fails cp /dev/zero filler; fails unspool man man; md5sum -c ../sums
                rm -f *.part unspool-* filler
                fails unspool record -q -o $name -- sh -c '../known_chain 300; pkill -KILL -P $PPID -f ^unspool-unwinder' 2>../said
                md5sum -c ../sums
                unspool report $(grep -oE '(x.syscap.part|unspool-[[:alnum:]]+.syscap)' ../said) | grep ' samples in '
                rm -f *.part unspool-*
                fails unspool record -q -o $name -- sh -c '../known_chain 400; kill -KILL $PPID'; md5sum -c ../sums
                for try in $(seq 100); do kept=$(ls x.syscap.part unspool-*.syscap 2>&- || true); [ $kept ] && break; sleep 0.1; done
                unspool report $kept | grep ' samples in '
                rm -f *.part unspool-*
            done
            # A command that fails gives a whole profile, but hardly the one that was wanted.
            cp x.html ../good.html
            fails unspool record -q -F 1 -o x.html -- false; cmp x.html ../good.html
            fails unspool record -q -o x.html -- sh -c '../known_chain 50; false'; cmp x.html.old ../good.html
            # The remains of a first recording do not push a whole capture out.
            cp x.syscap.old ../good; rm x.syscap
            (ulimit -f 2; fails unspool record -q -o x.syscap -- ../known_chain 50)
            unspool record -q -o x.syscap -- true; cmp x.syscap.old ../good";
        let (code, printed) = Place::new().try_script(User::Root, script);
        assert_eq!(code, 0, "{printed}");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_command_can_neither_see_the_capture_nor_remove_it() {
    isolated(|| {
        let script = "set -ex
            has_samples() { unspool report $1 | grep ' spin '; }
            mkdir work; cd work; git init -q
            for name in x.syscap x.syscap x.svg; do
                before=$(ls -A); [ \"$(unspool record -q -o $name -- ls -A)\" = \"$before\" ]
            done
            unspool record -q -o x.syscap -- sh -c '../known_chain 100; git clean -fdq'; has_samples x.syscap
            unspool record -q -o x.svg -- sh -c '../known_chain 100; git clean -fdq'; grep -q spin x.svg
            mkdir build; unspool record -q -o build/x -- sh -c '../known_chain 100; rm -r build'; has_samples build/x
            touch empty; unspool record -q -o empty -- sh -c '../known_chain 100; rm empty'; has_samples empty
            # A file that is mounted into a container cannot be replaced.
            unspool record -q -o outer -- true; touch inner; mount --bind outer inner
            unspool record -q -o inner -- ../known_chain 100; umount inner; has_samples outer";
        let (code, printed) = Place::new().try_script(User::Root, script);
        assert_eq!(code, 0, "{printed}");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_compressed_capture_is_whole_or_opens_after_a_kill() {
    isolated(|| {
        let script = r#"set -ex
            fails() { if "$@"; then exit 9; fi; }
            spun() { unspool export $1 | awk '/;spin/ { sum += $NF } END { print sum }'; }
            for tool in zstd gzip; do
                name=x.syscap.$(echo $tool | sed 's/zstd/zst/; s/gzip/gz/')
                unspool record -o $name -- ./known_chain 100 2>said; grep ' spin ' said
                $tool -t $name; $tool -dc $name >plain; unspool dump plain >dumped
                unspool dump $name | cmp - dumped; fails grep '"end_time":0' dumped
                cp $name good
                for try in 1 2; do
                    fails unspool record -q -F 500 -o $name -- sh -c './known_chain 300; sleep 1; kill -KILL $PPID'
                    for wait in $(seq 100); do [ -e $name.part ] && ! ls unspool-*.part 2>&- && break; sleep 0.1; done
                done
                cmp good $name; fails $tool -t <$name.part
                unspool report $name.part | grep 'cut off'; [ $(spun $name.part) -ge 120 ]
                (ulimit -f 2; fails unspool record -q -o $name -- ./known_chain 100); cmp good $name
                unspool record -q -o $name -- true; cmp good $name.old
            done"#;
        let (code, printed) = Place::new().try_script(User::Root, script);
        assert_eq!(code, 0, "{printed}");
    });
}
