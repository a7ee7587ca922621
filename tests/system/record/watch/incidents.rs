//! The flight recorder.

use super::*;

fn incidents(place: &Place) -> Vec<PathBuf> {
    let mut all = Vec::from_iter(
        fs::read_dir(place.join("kept/incidents"))
            .unwrap()
            .map(|it| it.unwrap().path()),
    );
    all.sort();
    all
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_busy_unit_is_recorded_once_with_its_waits_and_its_history() {
    on_both_routes(|_, user, via| {
        let (place, group) = (Place::new(), unspool_tests::Cgroup::new());
        let unit = format!("/{}/busy.service", group.0.file_name().unwrap().display());
        let mut watch = Watch::start_as(
            user,
            &place,
            "",
            &format!("{via} --dir kept --on {unit}=10% --on signal --on-for 700ms"),
        );
        place.script("./known_chain 300 syscall");
        assert!(!place.join("kept/incidents").exists());
        let script = format!(
            "mkdir /sys/fs/cgroup{unit}; echo $$ >/sys/fs/cgroup{unit}/cgroup.procs; sleep 600 & exec ./known_chain {FOR_EVER}"
        );
        let _busy = Running::start(&mut place.shell(
            User::Root,
            &format!(
                "exec unshare --pid --kill-child sh -c '{}'",
                script.replace("$$", "0")
            ),
        ));
        watch.await_words("a detailed recording is in");
        watch.process.signal(Signal::SIGUSR1);
        watch.await_words("more recent than --on-every");
        watch.stop();

        let [incident] = &incidents(&place)[..] else {
            panic!("there is not just one")
        };
        let (detail, cause) = (
            incident.join("detail.syscap.zst"),
            fs::read_to_string(incident.join("cause")).unwrap(),
        );
        assert_eq!(cause, format!("{unit}=10%\n"));
        assert_chain(&detail, 20);
        assert!(
            samples_where(&detail, |it| it.starts_with("sleep;")
                && it.contains("nanosleep"))
                > 600_000
        );
        assert!(samples_where(incident, |it| it.contains(";inner;in_kernel")) > 100);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn pressure_and_a_signal_start_one_too_and_the_oldest_make_room() {
    isolated(|| {
        let place = Place::new();
        let old = place.join("kept/incidents/2020-01-01T00-00-00Z");
        fs::create_dir_all(&old).unwrap();
        fs::write(old.join("detail.syscap.zst"), vec![0; 3 << 20]).unwrap();
        let flags = "--dir kept --max-size 8M --on-every 1s --on-for 1s";
        let mut watch = Watch::start(&place, "", &format!("{flags} --on signal"));
        assert!(old.exists());
        watch.process.signal(Signal::SIGUSR1);
        watch.await_words("after signal, a detailed recording is in");
        watch.stop();
        assert!(!old.exists());

        let mut watch = Watch::start(&place, "", &format!("{flags} --on cpu=20%"));
        let _crowd = [(); 3].map(|()| {
            Running::start(
                Command::new("taskset")
                    .args(["-c", "0"])
                    .arg(place.join("known_chain"))
                    .arg(FOR_EVER),
            )
        });
        watch.await_words("after cpu=20%, a detailed recording is in");
        watch.stop();
        let report = place.report(&format!(
            "{}/detail.syscap.zst -p known_chain",
            incidents(&place)[1].display()
        ));
        assert!(
            number(&report["states"]["runnable"]) > number(&report["states"]["running"]),
            "{}",
            report["states"]
        );
    });
}
