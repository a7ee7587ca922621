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
            cp good kept; for try in 1 2; do (ulimit -f 2; fails unspool record -q -o kept -- ./known_chain 50); done; cmp good kept.old
            for turn in 1 2; do unspool export good -f folded -o /dev/fd/4; echo turn; done >log 4>&1; [ $(grep -c ^turn log) = 2 ]
            echo 'int main;' | tee main.cpp >main.svg
            for name in main.cpp main.svg; do fails unspool record -o $name -- touch ran; grep -q main $name; done
            fails unspool record -o x.syscap.gz -- touch ran; [ ! -e ran ]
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
