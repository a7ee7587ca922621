//! The names that `threading` has for threads.

use super::*;

const NAMES: [&str; 10] = [
    "Thread-1 (work)",
    "by-prctl",
    "crowded",
    "größe",
    "inspected",
    "plain",
    "pool_0",
    "renamed",
    "工作线程",
    "🧵 a name of more than fifteen bytes",
];

/// Those of the threads in `work`, in order.
fn names(place: &Place, recorded: &Recorded) -> Vec<String> {
    let report = place.report(&format!(
        "--threads --focus work {}",
        recorded.path.display()
    ));
    let threads = report["threads"].as_array().unwrap().iter();
    let mut names = Vec::from_iter(threads.map(|it| it["name"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

fn check(place: &Place, python: &str) {
    let command = format!("{python} {}", fixture("threads.py"));
    let recorded = place.start(User::Root, &format!("-- {command} 0.02 >/dev/null"));
    assert_eq!(names(place, &recorded.succeed()), NAMES, "{python}");
}

/// It runs only C, on the CPU on which a thread with a name was last sampled.
const FRAMELESS: &str = "import _thread, os, threading, time
def named():
    while time.thread_time() < 0.01:
        pass
    _thread.start_new_thread(sum, (range(2_000_000),))
    time.sleep(0.05)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
threading.Thread(target=named, name='named').start()";

#[test]
#[ignore = "needs root and conda-forge's Python; run tests/run"]
fn conda_a_thread_without_frames_does_not_take_anothers_name() {
    isolated(|| {
        let place = Place::new();
        place.scratch.write("frameless.py", FRAMELESS);
        let words = "-- /var/cache/unspool-tests/python3.12/bin/python frameless.py";
        let recorded = place.start(User::Root, words).succeed();
        let report = place.report(&format!("--threads {}", recorded.path.display()));
        let threads = report["threads"].as_array().unwrap();
        let named = threads.iter().filter(|it| it["name"] == "named");
        assert_eq!((threads.len(), named.count()), (3, 1), "{threads:?}");
    });
}

on_every_python!(check: threads_have_their_names, conda_threads_have_their_names);

#[test]
#[ignore = "needs root and Python; run tests/run"]
fn threads_that_were_running_have_their_names() {
    isolated(|| {
        let place = Place::new();
        let process = started(
            &place,
            User::Root,
            &format!("{DEBIANS} {} 200", fixture("threads.py")),
        );
        // A thread may have yet to get its first turn.
        wait_until("every thread to be at work", || {
            let words = format!("--wall -d 200ms -p {}", process.pid());
            names(&place, &place.start(User::Root, &words).succeed()) == NAMES
        });
    });
}
