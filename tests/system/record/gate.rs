//! `diff --fail-above` passes only runs that have done their work.

use super::*;

#[test]
fn a_run_that_failed_or_is_not_whole_does_not_pass() {
    isolated_in_full_run(|| {
        let place = Place::new();
        let record = "record() { $RECORD -o \"$1\" -- sh -c \"./known_chain $2; $3\" || true; }";
        let script = |lines| place.script(&format!("{record}\n{lines}"));
        script(
            "record before 300 true; record faster 100 true; record failed 100 false; record fails_too 300 false
            record crashed 100 'kill -SEGV $$'; record killed 100 'kill -KILL $$'; record ended 100 'kill $$'
            record wrapped 100 'sh -c \"kill -ABRT \\$\\$\"; exit $?'
            head -c $(($(stat -c %s before) / 2)) before >cut",
        );
        if is_full_run() {
            script(
                "unspool record -q -o stopped -d 150ms -- ./known_chain 9000
                unspool record -q -o user --no-kernel -- sh -c './known_chain 100'
                record hidden 300 'sh -c \"kill -SEGV \\$\\$\" | cat; true'; record piped 300 'yes | head -1'
                ulimit -f $(($(stat -c %s before) / 2048)); record full 300 true",
            );
        }
        let of_the_recorder = [
            (
                "before",
                "hidden",
                1,
                "1 of the processes of hidden crashed, and 0 of before",
            ),
            ("hidden", "hidden", 0, ""),
            ("piped", "faster", 0, ""),
            ("before", "stopped", 1, "was still running"),
            ("before", "user", 1, "and user lacks it"),
            ("before", "full", 1, "no verdict, since in full"),
        ];
        let of_any_capture = [
            ("before", "faster", 0, ""),
            ("fails_too", "failed", 0, ""),
            (
                "before",
                "crashed",
                1,
                "in crashed the command crashed with SIGSEGV",
            ),
            ("crashed", "crashed", 1, "crashed with SIGSEGV"),
            ("before", "killed", 1, "was killed by SIGKILL"),
            ("before", "ended", 1, "was ended by signal 15"),
            ("wrapped", "wrapped", 1, "exited with 134"),
            (
                "before",
                "failed",
                1,
                "failed exited with 1, while the command of before exited with 0",
            ),
            ("before", "cut", 1, "no verdict, since in cut"),
        ];
        for (before, after, code, words) in cases(of_any_capture, of_the_recorder) {
            // A shell's own samples can be new: in a pipe, and by ptrace, which gives it its time in the kernel.
            let shows_all = is_full_run() && !["hidden", "piped"].contains(&after);
            let only = if shows_all { "" } else { "-p known_chain" };
            let script =
                format!("unspool diff --fail-above 100 --no-kernel {only} {before} {after}");
            let (exit, printed) = place.try_script(User::Root, &script);
            assert!(
                exit == code && printed.contains(words),
                "{script}: {exit} {printed}"
            );
        }
        assert!(
            place
                .script("unspool diff before failed")
                .contains("exited with 1")
        );
        assert!(
            place
                .script("unspool report crashed")
                .contains("crashed with SIGSEGV")
        );
    });
}
