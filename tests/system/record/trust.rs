//! Root parses nothing, and believes no other user's file.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use unspool_tests::status_field;

use super::*;

fn assert_has_confined_reader(file_broker: i32) {
    let is_confined = |pid: &i32| {
        status_field(*pid, "Name").as_deref() == Some("unspool-reader")
            && status_field(*pid, "Seccomp").as_deref() == Some("2")
    };
    let reader = wait_for("a reader", || {
        children(file_broker).into_iter().find(is_confined)
    });
    let [uid, groups, capabilities, no_new] =
        ["Uid", "Groups", "CapPrm", "NoNewPrivs"].map(|name| status_field(reader, name).unwrap());
    assert_eq!([capabilities, no_new], ["0000000000000000", "1"]);
    assert!(!uid.starts_with("0\t"));
    let environment = fs::read(format!("/proc/{reader}/environ"));
    if nix::unistd::geteuid().is_root() {
        assert!(!String::from_utf8_lossy(&environment.unwrap()).contains("PATH="));
    } else {
        // Not even its own user may look into it.
        assert_eq!(
            environment.unwrap_err().kind(),
            std::io::ErrorKind::PermissionDenied
        );
    }
    if is_full_run() {
        assert_eq!([uid, groups], ["60900\t60900\t60900\t60900", ""]);
    }
}

#[test]
fn whatever_reads_a_capture_is_confined() {
    isolated_in_full_run(|| {
        let place = Place::new();
        let readers = ["report -", "export -o x.svg -", "dump -"];
        for words in cases(readers, ["record -- cat", "agent -- cat"]) {
            let mut command = place.shell(User::Root, &format!("exec unspool {words}"));
            assert_has_confined_reader(Running::start(command.stdin(Stdio::piped())).pid());
        }
    });
}

/// `strace` is the witness: no process that stays root reads more of these files than their kind.
#[test]
#[ignore = "needs root and strace; run tests/run"]
fn root_opens_private_files_and_reads_none() {
    isolated(|| {
        let place = Place::new();
        place.scratch.compile("known_chain.c", &["-g"]);
        let script = "set -e; mkdir -m 700 private; mv known_chain private; cd private
            objcopy --only-keep-debug known_chain known_chain.debug; strip known_chain; chmod 700 *
            strace -ffy -o ../trace -e trace=read,pread64,mmap,setresuid,execve,clone,clone3 sh -ec '
                unspool record -- ./known_chain 300; unspool report --lines; unspool export -o x.svg'";
        let (code, printed) = place.try_script(User::Root, script);
        assert!(
            code == 0
                && printed.contains("  spin  (known_chain)")
                && printed.contains("known_chain.c:"),
            "{printed}"
        );
        let traces = fs::read_dir(place.scratch.path())
            .unwrap()
            .map(|it| it.unwrap().path());
        let traces = traces
            .filter(|it| it.file_stem().unwrap() == "trace")
            .map(|it| fs::read_to_string(it).unwrap());
        let file_brokers: Vec<_> = traces.filter(|it| it.contains("[\"unspool\", ")).collect();
        assert_eq!(file_brokers.len(), 3);
        for line in file_brokers
            .iter()
            .flat_map(|it| it.lines())
            .filter(|it| it.contains("/private/"))
        {
            assert!(
                line.ends_with(") = 4") || line.ends_with(") = 18"),
                "{line}"
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_perf_map_counts_only_if_it_is_its_processs_own() {
    isolated(|| {
        let place = Place::new();
        let as_user =
            |user: User| format!("setpriv --reuid {0} --regid {0} --clear-groups", user.uid());
        let jit = place.scratch.compile("languages/jit.c", &[]);
        let line = "echo 0 7fffffffffff chosen";
        for (writer, how, is_believed) in [
            (User::Allowed, format!("{line} >$0"), true),
            (User::Denied, format!("{line} >$0"), false),
            (
                User::Allowed,
                format!("{line} >real; ln -s $PWD/real $0"),
                false,
            ),
            (User::Allowed, "ln real $0".into(), false),
        ] {
            place.scratch.write(
                "job",
                format!("echo $$ >pid; rm -f /tmp/perf-$$.map; {} sh -c '{how}' /tmp/perf-$$.map; exec {} {} silent 100", as_user(writer), as_user(User::Allowed), jit.display()),
            );
            let script = "unspool record -q -- sh job; unspool export; rm /tmp/perf-$(cat pid).map";
            let (_, printed) = place.try_script(User::Root, script);
            assert_eq!(printed.contains(";chosen"), is_believed, "{how}: {printed}");
            assert_eq!(
                printed.contains("gives no names"),
                !is_believed,
                "{how}: {printed}"
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_recording_that_is_paused_as_a_whole_goes_on() {
    isolated(|| {
        let place = Place::new();
        let mut job = place.start(User::Root, "-- ./known_chain 1500");
        job.await_samples(50);
        let file_broker = job.process.pid();
        let all = [children(file_broker), vec![file_broker]].concat();
        let send = |signal| {
            all.iter()
                .rev()
                .for_each(|&pid| kill(Pid::from_raw(pid), signal).unwrap())
        };
        send(Signal::SIGSTOP);
        std::thread::sleep(unspool_broker::HANG_TIMEOUT + std::time::Duration::from_secs(1));
        send(Signal::SIGCONT);
        job.succeed();
    });
}
