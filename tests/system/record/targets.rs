//! Each way of saying what to record and how, on both routes.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use unspool_capture::{Body, KERNEL_MARKER};
use unspool_tests::{Running, children, run, wait_for};

use super::{FOR_EVER, Recorded, assert_chain, on_both_routes, samples_where};

#[test]
#[ignore = "needs root; run tests/run"]
fn a_command_is_recorded_with_its_children_at_the_rate_asked_for() {
    on_both_routes(|place, user, via| {
        let words = format!("{via} -F 2k -- ./known_chain 300 fork");
        let recorded = place.start(user, &words).succeed();
        assert_eq!(recorded.started["via"], via["--via ".len()..]);
        assert_eq!(recorded.finished["command"]["code"], 0);
        // The default rate would give 300.
        assert_chain(&recorded.path, 450);
    });
}

fn has_kernel_frames(recorded: &Recorded) -> bool {
    recorded.capture().frames().any(|frame| match frame.body {
        Body::Sample(sample) => sample
            .addresses
            .iter()
            .any(|address| address == KERNEL_MARKER),
        _ => false,
    })
}

#[test]
#[ignore = "needs root; run tests/run"]
fn kernel_frames_are_there_unless_declined() {
    on_both_routes(|place, user, via| {
        let command = "sh -c './known_chain 100 syscall; ./known_chain 100'";
        let with = place.start(user, &format!("{via} -- {command}")).succeed();
        assert!(has_kernel_frames(&with));
        assert!(
            samples_where(&with.path, |stack| stack.contains(";in_kernel;")
                && stack.contains("vfs_read"))
                > 30
        );

        let without = place
            .start(user, &format!("{via} --no-kernel -- {command}"))
            .succeed();
        assert!(!has_kernel_frames(&without));
        assert_chain(&without.path, 50);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn cut_off_stacks_are_reported_with_their_file_and_their_remedy() {
    on_both_routes(|place, user, via| {
        place.scratch.compile("large_frame.c", &[]);
        let cut = place
            .start(user, &format!("{via} --stack-size 4KiB -- ./large_frame"))
            .succeed();
        assert!(cut.finished["stack_ends"]["copy_ran_out"].as_u64() > Some(50));
        cut.assert_says("stack deeper than the copy");
        cut.assert_says("The copy was 4 KiB: try --stacks bpf");

        let whole = place
            .start(user, &format!("{via} --stack-size 64k -- ./large_frame"))
            .succeed();
        assert!(whole.finished["whole_share"].as_f64() > Some(0.95));

        // With no tables and no return of its own, nothing tells where a function's frame ends.
        let bare = (place.scratch).compile("large_frame.c", &crate::stacks::NO_WAY_TO_UNWIND);
        let cut = place
            .start(user, &format!("{via} -- ./large_frame"))
            .succeed();
        cut.assert_says("no unwind information");
        cut.assert_says(&format!(" in {}", bare.display()));
        cut.assert_says("Build that code with unwind tables");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn running_processes_are_recorded_with_their_children_until_they_end() {
    on_both_routes(|place, user, via| {
        let mut forking = user.command(place.join("known_chain"));
        let parent = Running::start(forking.args([FOR_EVER, "fork"]));
        let child = wait_for("the fork", || children(parent.pid()).pop());
        let (named, other) = (place.spinner(user), place.spinner(user));
        let pids = [child, named.pid(), other.pid()];
        let mut job = place.start(
            user,
            &format!("{via} -p {} -p {}", parent.pid(), named.pid()),
        );
        job.await_samples(200);
        run(Command::new("kill").arg(child.to_string()));
        drop((named, other));
        let recorded = job.succeed();
        assert_eq!(
            pids.map(|pid| recorded.samples_of(pid) > 0),
            [true, true, false]
        );
        assert_chain(&recorded.path, 100);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_machine_is_recorded_until_a_signal_a_time_or_a_commands_end() {
    on_both_routes(|place, user, via| {
        let spinner = place.spinner(user);
        let mut job = place.start_after("trap '' INT", user, &format!("{via} -a"));
        job.await_samples(300);
        job.process.signal(Signal::SIGINT);
        let signalled = job.succeed();
        assert!(signalled.samples_of(spinner.pid()) > 0);

        let timed = place.start(user, &format!("{via} -a -d 0.3")).succeed();
        assert!(timed.finished["seconds"].as_f64() >= Some(0.3));
        assert!(timed.samples_of(spinner.pid()) > 0);

        let during = place
            .start(user, &format!("{via} -a -- ./known_chain 200"))
            .succeed();
        let command = during.started["pid"].as_i64().unwrap() as i32;
        assert!(during.samples_of(spinner.pid()) > 0 && during.samples_of(command) > 100);
        assert_chain(&during.path, 100);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_cgroup_is_recorded_and_nothing_outside_it() {
    on_both_routes(|place, user, via| {
        let hierarchy = format!("/run/cgroup-{}", user.uid());
        fs::create_dir(&hierarchy).unwrap();
        run(Command::new("mount").args(["-t", "cgroup2", "none", &hierarchy]));
        let cgroup = tempfile::TempDir::with_prefix_in("unspool-test-", hierarchy)
            .unwrap()
            .keep();
        let (inside, _outside) = (place.spinner(user), place.spinner(user));
        fs::write(cgroup.join("cgroup.procs"), inside.pid().to_string()).unwrap();
        let mut job = place.start(user, &format!("{via} --cgroup {}", cgroup.display()));
        job.await_samples(100);
        job.process.signal(Signal::SIGTERM);
        let (recorded, pid) = (job.succeed(), inside.pid());
        drop(inside);
        fs::remove_dir(cgroup).unwrap();

        let capture = recorded.capture();
        let samples = capture
            .frames()
            .filter(|frame| matches!(frame.body, Body::Sample(_)));
        assert_eq!(
            BTreeSet::from_iter(samples.map(|frame| frame.stamp.pid)),
            [pid].into()
        );
        assert_chain(&recorded.path, 50);
    });
}
