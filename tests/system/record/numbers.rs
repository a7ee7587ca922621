//! Shares and totals, against the source of `shares.c` and the kernel's account of its CPU time.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use unspool_capture::{Body, StackEnds};
use unspool_tests::{User, bind, isolated, program, run, status_field, wait_until};

use super::routes::require_default_paranoid_level;
use super::{Job, Place, Recorded, on_both_routes, unwinder_of};

/// A recording of `shares`, with its report and what `getrusage` said.
struct Measured {
    recorded: Recorded,
    report: Value,
    cpu_seconds: f64,
}

fn start(place: &Place, user: User, flags: &str, load: &str) -> Job {
    if !place.join("shares").exists() {
        place.scratch.compile("shares.c", &["-pthread"]);
    }
    let _ = fs::remove_file(place.join("truth"));
    place.start(user, &format!("{flags} -- ./shares {load} >truth"))
}

impl Measured {
    fn of(place: &Place, job: Job) -> Self {
        let recorded = job.succeed();
        let truth = fs::read_to_string(place.join("truth")).unwrap();
        let mut this = Self {
            recorded,
            report: Value::Null,
            cpu_seconds: truth.split(' ').next().unwrap().parse().unwrap(),
        };
        this.report = serde_json::from_str(&this.read(&["report", "--json"])).unwrap();
        this
    }

    fn new(place: &Place, user: User, flags: &str, load: &str) -> Self {
        Self::of(place, start(place, user, flags, load))
    }

    fn read(&self, words: &[&str]) -> String {
        let mut command = Command::new(program("unspool"));
        run(command
            .args(words)
            .arg("--no-debuginfod")
            .arg(&self.recorded.path))
    }

    fn number(&self, key: &str) -> f64 {
        self.report[key].as_f64().unwrap()
    }

    fn total(&self, key: &str) -> f64 {
        self.recorded.finished["totals"][key].as_f64().unwrap()
    }

    fn weight_of(&self, function: &str) -> f64 {
        let mut functions = self.report["functions"].as_array().unwrap().iter();
        let found = functions.find(|it| it["name"] == function);
        found.map_or(0.0, |it| it["total_weight"].as_f64().unwrap())
    }

    /// The time that samples were written or lost for.
    fn accounted_seconds(&self) -> f64 {
        (self.number("weight") + self.number("lost") * self.number("period")) / 1e9
    }

    fn concern(&self, name: &str) -> Option<&str> {
        let mut concerns = self.report["concerns"].as_array().unwrap().iter();
        concerns.find(|it| it["name"] == name)?["message"].as_str()
    }

    /// Every view of the recording has the same sentence.
    #[track_caller]
    fn assert_all_warn(&self, name: &str, words: &str) {
        let message = self.concern(name).unwrap_or_default();
        assert!(message.contains(words), "{}", self.report["concerns"]);
        assert_eq!(self.recorded.finished["concerns"], self.report["concerns"]);
        self.recorded.assert_says(message);
        for view in [
            &["report"][..],
            &["export", "-f", "svg"],
            &["export", "-f", "firefox"],
        ] {
            // The flame graph wraps a long one.
            let start = &message[..message.floor_char_boundary(150)];
            assert!(self.read(view).contains(start), "{view:?}");
        }
    }
}

#[track_caller]
fn assert_near(found: f64, right: f64, tolerance: f64) {
    assert!((found - right).abs() <= tolerance, "{found}, not {right}");
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_loop_that_follows_the_clock_gets_its_true_shares_and_time() {
    on_both_routes(|place, user, via| {
        for (rate, cycle) in [("", 1_000_000), ("", 500_000), ("-F 1000", 1_000_000)] {
            let load = format!("lockstep {cycle} 1500");
            let it = Measured::new(place, user, &format!("{via} {rate}"), &load);
            let early = it.weight_of("early");
            // A busy machine breaks the samples' even spacing, which leaves the error of chance.
            let by_chance = (0.3 * 0.7 / it.number("samples")).sqrt();
            assert_near(early / (early + it.weight_of("late")), 0.3, 4.0 * by_chance);
            assert_near(it.accounted_seconds() / it.cpu_seconds, 1.0, 0.1);
            assert_eq!(
                [&it.report["event"], &it.report["unit"]],
                ["cpu-clock", "nanoseconds"]
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn time_in_short_threads_is_said_to_be_missing() {
    on_both_routes(|place, user, via| {
        let it = Measured::new(
            place,
            user,
            &format!("{via} --stacks copy -F 971"),
            "threads 2000 300",
        );
        it.assert_all_warn("unsampled_time", "in 2001 short-lived threads");
        assert_near(it.number("cpu_seconds") / it.cpu_seconds, 1.0, 0.2);
        assert!(!it.recorded.log.contains("0 lost") && !it.read(&["report"]).contains("none lost"));
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn without_privilege_short_tasks_get_most_of_their_time_and_a_long_one_its_own() {
    isolated(|| {
        require_default_paranoid_level();
        let place = Place::new();
        place.scratch.compile("shares.c", &["-pthread"]);
        // Each is in early() for 0.6 ms, and loses its last part of a period of about 0.2 ms.
        let script = "./shares programs 1500 600 >truth; ./shares mappings 0 1000 >/dev/null";
        // The loops read their clock in the kernel, which only root samples.
        for (user, least) in [(User::Denied, 0.6), (User::Root, 0.85)] {
            let _ = fs::remove_file(place.join("truth"));
            let words = format!("--via local --stacks copy -- sh -c '{script}'");
            let it = Measured::of(&place, place.start(user, &words));
            let [early, late] = ["early", "late"].map(|name| it.weight_of(name) / 1e9);
            assert!((0.5 * least..0.95).contains(&early), "{early} of 0.9 s");
            assert!((least..1.15).contains(&late), "{late} of 1 s");
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn tasks_shorter_than_a_period_get_their_true_time_and_strangers_none() {
    on_both_routes(|place, user, via| {
        let stranger = place.spinner(user);
        for load in ["threads 2000 300", "programs 2000 300"] {
            let it = Measured::new(place, user, via, load);
            // A busy machine leaves the error of chance, which is 4% here.
            assert_near(it.accounted_seconds() / it.cpu_seconds, 1.0, 0.2);
            assert_near(it.number("cpu_seconds") / it.cpu_seconds, 1.0, 0.2);
            assert!(it.weight_of("early") > 0.25 * it.number("weight"));
            assert_eq!(it.recorded.samples_of(stranger.pid()), 0);
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_thousand_busy_threads_lose_no_sample() {
    isolated(|| {
        let it = Measured::new(&Place::new(), User::Root, "", "crowd 1000 3");
        assert_eq!(it.total("lost_in_kernel") + it.total("lost_records"), 0.0);
        assert_near(it.weight_of("early") / 1e9, 3.0, 0.3);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn waiting_and_forbidden_kernel_time_are_said_to_be_missing() {
    isolated(|| {
        require_default_paranoid_level();
        let place = Place::new();
        let waited = Measured::new(&place, User::Root, "", "waits 400");
        waited.assert_all_warn("mostly_waited", "on a CPU for");
        assert_near(waited.number("cpu_seconds"), waited.cpu_seconds, 0.02);

        let forbidden = Measured::new(&place, User::Denied, "--via local", "kernel 300");
        forbidden.assert_all_warn("unsampled_time", "spent in the kernel");
        forbidden.assert_all_warn("kernel_not_sampled", "not sampled");
        let allowed = Measured::new(&place, User::Root, "", "kernel 300");
        assert_eq!(allowed.concern("kernel_not_sampled"), None);
        assert_near(allowed.accounted_seconds() / allowed.cpu_seconds, 1.0, 0.1);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_whole_machines_cpu_time_leaves_out_idling() {
    isolated(|| {
        // User, nice, system, interrupts, soft interrupts and stolen time, in hundredths.
        let busy = || {
            let stat = fs::read_to_string("/proc/stat").unwrap();
            let words: Vec<_> = stat.split_whitespace().collect();
            let busy = [1, 2, 3, 6, 7, 8].map(|at| words[at].parse::<f64>().unwrap());
            busy.iter().sum::<f64>() / 100.0
        };
        let place = Place::new();
        place.scratch.compile("shares.c", &["-pthread"]);
        let before = busy();
        let it = Measured::new(&place, User::Root, "-a", "waits 2000");
        let (most, found) = (busy() - before + 0.2, it.number("cpu_seconds"));
        assert!((0.01..most).contains(&found), "{found} of {most}");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn lost_records_are_not_called_lost_samples() {
    isolated(|| {
        let place = Place::new();
        let job = start(&place, User::Root, "", "flood 400000");
        let unwinder = Pid::from_raw(unwinder_of(job.process.pid()));
        wait_until("the command to start", || !job.events().is_empty());
        let command = job.events()[0]["pid"].as_i64().unwrap() as i32;
        let state = || status_field(command, "State").and_then(|it| it.chars().next());
        wait_until("it to stop itself", || state() == Some('T'));
        kill(unwinder, Signal::SIGSTOP).unwrap();
        kill(Pid::from_raw(command), Signal::SIGCONT).unwrap();
        wait_until("it to end", || matches!(state(), None | Some('Z')));
        kill(unwinder, Signal::SIGCONT).unwrap();

        let it = Measured::of(&place, job);
        let due = it.cpu_seconds * 1e9 / it.number("period");
        assert!(
            it.total("lost_records") > 10.0 * due,
            "{}",
            it.recorded.finished
        );
        assert_near(it.accounted_seconds() / it.cpu_seconds, 1.0, 0.15);
        it.assert_all_warn("lost_records", "records of mappings and tasks");
        it.recorded.assert_says("floods");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn after_loss_a_live_process_has_its_mappings_back_at_once() {
    isolated(|| {
        let place = Place::new();
        place.scratch.compile("shares.c", &["-pthread"]);
        // With so few descriptors there is no side band, and any loss casts doubt on every process.
        let scarce = "ulimit -n $((96 + 3 * $(getconf _NPROCESSORS_CONF)))";
        for (preparation, is_estimate) in [("", false), (scarce, true)] {
            let words = "--stacks copy -F 2000 -- ./shares churn 20 4000 >truth";
            let mut job = place.start_after(preparation, User::Root, words);
            let unwinder = Pid::from_raw(unwinder_of(job.process.pid()));
            job.await_samples(100);
            kill(unwinder, Signal::SIGSTOP).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(1500));
            kill(unwinder, Signal::SIGCONT).unwrap();
            let it = Measured::of(&place, job);
            assert!(it.total("lost_in_kernel") > 0.0);
            assert_eq!(
                it.recorded.finished["totals"]["loss_is_estimate"],
                is_estimate
            );

            let (mut workers, mut ends) = (Vec::new(), StackEnds::default());
            for frame in it.recorded.capture().frames() {
                match frame.body {
                    Body::Fork(child) if it.recorded.started["pid"] == frame.stamp.pid => {
                        workers.push(child)
                    }
                    Body::Sample(sample) if workers.contains(&frame.stamp.pid) => {
                        ends.add(sample.end)
                    }
                    _ => {}
                }
            }
            assert!(ends.whole_share() > Some(0.97), "{ends:?}");
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn fifty_thousand_mappings_cost_no_sample() {
    isolated(|| {
        let place = Place::new();
        let it = Measured::new(&place, User::Root, "", "mappings 50000 300");
        assert_eq!(
            [it.total("lost_in_kernel"), it.total("lost_records")],
            [0.0; 2]
        );
        assert_near(it.weight_of("late") / 1e9, 0.3, 0.05);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_default_rate_gives_way_to_the_kernels_limit() {
    on_both_routes(|place, user, via| {
        let limit = place
            .scratch
            .write(&format!("limit{}", user.uid()), "250\n");
        bind(limit, "/proc/sys/kernel/perf_event_max_sample_rate");
        let it = Measured::new(place, user, via, "lockstep 1000000 500");
        it.assert_all_warn("rate_limited", "only 250 Hz");
        assert_near(it.number("period"), 4.08e6, 0.08e6);
        let refused = place.start(user, &format!("{via} -F 251 -- true")).finish();
        refused.assert_fails_saying("choose from 1 to 250");
        let (_, printed) = place.try_script(user, "unspool doctor");
        assert!(printed.contains("allows only 250 Hz"), "{printed}");
    });
}
