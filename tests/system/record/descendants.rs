//! What a command starts: at the end of `-d`, after the command's own end, and in a title.

use super::*;

/// Those of the pids in the file `pids` that are running.
fn running(place: &Place) -> Vec<String> {
    let pids = fs::read_to_string(place.join("pids")).unwrap();
    let runs = |pid: &&str| {
        let state = unspool_tests::status_field(pid.parse().unwrap(), "State");
        state.is_some_and(|it| !it.starts_with('Z'))
    };
    pids.lines().filter(runs).map(str::to_owned).collect()
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_duration_ends_every_descendant_and_nothing_else() {
    on_both_routes(|place, user, via| {
        // A child, a grandchild, an orphan, a daemon, one that is stopped, and a stream of new ones.
        let script = "note='echo $$ >>pids; exec sleep 200'
            sh -c \"$note\" &
            sh -c 'sh -c \"$0\"; true' \"$note\" &
            (sh -c \"$note\" &)
            setsid -f sh -c \"$note\"
            sh -c 'echo $$ >>pids; kill -STOP $$' &
            while :; do sleep 200 & echo $! >>pids; sleep 0.01; done";
        place.scratch.write("family", script);
        for mode in ["", "--memory", "-a"] {
            let _ = fs::remove_file(place.join("pids"));
            let job = place.start(user, &format!("{via} {mode} -d 700ms -- sh family"));
            wait_until("the family", || place.join("pids").exists());
            let mut stranger = Running::start(user.command("sleep").arg("200"));
            assert!(job.finish().status.success());
            assert!(place.script("cat pids").lines().count() > 5);
            assert_eq!(running(place), [""; 0], "{mode}");
            assert!(stranger.is_alive());
        }
        assert_eq!(place.script("pgrep -r S,T -fc '^sleep 200' || true"), "0\n");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_duration_ends_a_stopped_command_and_names_what_will_not_end() {
    isolated(|| {
        let place = Place::new();
        let script = "(trap \"\" TERM; exec sleep 200) & echo $! >pids; kill -STOP $$";
        let recorded = place
            .start(User::Root, &format!("-d 500ms -- sh -c '{script}'"))
            .succeed();
        assert_eq!(recorded.finished["command"]["signal"], 15);
        recorded.assert_says(&format!("kill -KILL {}\n", running(&place)[0]));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_command_that_goes_into_the_background_gets_a_note_and_runs_on() {
    on_both_routes(|place, user, via| {
        let daemon = "dbus-daemon --session --fork --print-pid";
        let words = format!("{via} -d 100s -- {daemon} >pids");
        let recorded = place.start_after("rm -f pids", user, &words).succeed();
        let note = format!("running in the background (pid {})", running(place)[0]);
        recorded.assert_says(&note);
        let report = place.report(&recorded.path.to_string_lossy());
        assert!(report["concerns"].to_string().contains(&note), "{report}");

        let waited = place
            .start(user, &format!("{via} -- sh -c 'sleep 0.1 & wait'"))
            .succeed();
        assert!(!waited.log.contains("background"), "{}", waited.log);
    });
}

#[test]
fn a_picture_is_titled_by_what_was_recorded() {
    isolated_in_full_run(|| {
        let place = Place::new();
        place
            .scratch
            .write("Makefile", "all:\n\t./known_chain 100\n");
        let title = |flags: &str| {
            let json: Value = serde_json::from_str(
                &place.script(&format!("unspool export -f firefox {flags} 2>/dev/null")),
            )
            .unwrap();
            let product = json["meta"]["product"].as_str().unwrap().to_owned();
            let svg = place.script(&format!("unspool export -f svg {flags} 2>/dev/null"));
            let title = product.split([':', ';', ',']).next().unwrap().to_owned();
            assert!(
                svg.contains(&format!(">{title}</text>")),
                "{product} is not in {svg}"
            );
            title
        };
        let shells = ("bash -c './known_chain 100; true'", "bash");
        for (command, name) in cases([shells], [("make -s", "make")]) {
            place.script(&format!("$RECORD -- env {command}"));
            assert_eq!([title(""), title("-p known_chain")], [name, "known_chain"]);
        }
        if is_full_run() {
            place.script("unspool record -q -a -- make -s");
            assert_eq!(title(""), "the whole machine");
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn several_pids_need_no_commas() {
    isolated(|| {
        let place = Place::new();
        let spinners = [(); 2].map(|()| place.spinner(User::Root));
        let pids = spinners.each_ref().map(Running::pid);
        let words = format!("-p {} {} -d 0,4S -c 1M", pids[0], pids[1]);
        let recorded = place.start(User::Root, &words).succeed();
        assert!(pids.iter().all(|&pid| recorded.samples_of(pid) > 0));
        assert!(recorded.finished["command"].is_null());
        let words = format!("-p {} {} {}", pids[0], pids[1], recorded.path.display());
        let report = place.report(&words);
        assert_eq!(
            (&report["samples"], &report["period"]),
            (&recorded.finished["samples"], &1_000_000.into())
        );
    });
}
