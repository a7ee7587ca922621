//! Recording only a part: `--delay`, `--paused`, the signals and the client crate.

use std::time::{Duration, Instant};

use unspool_client::{Recorder, Route};

use super::wall::{assert_near, report};
use super::*;

fn is_in(function: &str) -> impl Fn(&str) -> bool {
    move |stack| stack.split(';').any(|it| it == function)
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn signals_leave_out_what_is_between_them() {
    on_both_routes(|place, user, via| {
        let unwanted = "./known_chain 150 syscall";
        let script = format!(
            "{unwanted}; kill -RTMIN+1 $PPID; sleep 0.3; ./known_chain 200; kill -RTMIN $PPID; sleep 0.3; {unwanted}"
        );
        let recorded = place
            .start(user, &format!("{via} --paused -- bash -c '{script}'"))
            .succeed();
        assert_eq!(samples_where(&recorded.path, is_in("in_kernel")), 0);
        assert_chain(&recorded.path, 150);
        recorded.assert_says("was paused for");
        // The kernel's account of CPU time leaves the pauses out too.
        let totals = &recorded.finished["totals"];
        assert_near(number(&recorded.finished["cpu_seconds"]), 0.21, 0.05);
        assert!(
            number(&totals["paused"]) > 500e6 && recorded.finished["lost"] == 0,
            "{totals}"
        );

        let never = place
            .start(user, &format!("{via} --paused -- ./known_chain 50"))
            .succeed();
        never.assert_says("It was never resumed");
        place
            .start(user, &format!("{via} --memory --paused -- true"))
            .finish()
            .assert_fails_saying("pause");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_wait_that_began_in_the_delay_counts_from_its_end() {
    on_both_routes(|place, user, via| {
        let began = Instant::now();
        let recorded = place
            .start(
                user,
                &format!("{via} --wall --delay 1s -d 400ms -- sleep 600"),
            )
            .succeed();
        let (weight, paused) = (
            number(&report(&recorded, "--no-inlines")["weight"]),
            number(&recorded.finished["totals"]["paused"]),
        );
        assert!(
            paused >= 0.95e9
                && (0.3e9..0.95e9).contains(&weight)
                && weight + paused < began.elapsed().as_nanos() as f64,
            "{weight} {paused}"
        );
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_handle_pauses_and_resumes() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        let recorder = Recorder::everything()
            .route(Route::Daemon)
            .paused(true)
            .output(place.join("out"));
        let (handle, mut recording) = (recorder.handle(), recorder.start().unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                place.script("./known_chain 100 syscall");
                handle.resume().unwrap();
                std::thread::sleep(Duration::from_millis(300));
                place.script("./known_chain 200");
                handle.pause().unwrap();
                std::thread::sleep(Duration::from_millis(300));
                place.script("./known_chain 100 syscall");
                handle.stop();
            });
            recording.run(|_| {}).unwrap();
        });
        assert_eq!(samples_where(&place.join("out"), is_in("in_kernel")), 0);
        assert_chain(&place.join("out"), 150);
    });
}
