//! Memory as probes see it: in running programs, in static ones, at `mmap`, and with Python's frames. Sizes come from the fixtures' sources.

use std::time::Duration;

use nix::sys::signal::Signal;
use unspool_tests::has_probes;

use super::memory::ALLOCATORS;
use super::wall::report;
use super::*;

/// What `steps.c` leaves in each of its 12 turns, and in how many blocks.
const LEFT: [(&str, u64, u64); 8] = [
    ("by_malloc", 100, 1),
    ("by_calloc", 2000, 1),
    ("by_alignment", 128, 1),
    ("large", 3 << 20, 1),
    ("briefly", 0, 0),
    ("by_storing", 320, 1),
    ("by_realloc", 3000, 1),
    ("by_mmap", 2 << 16, 2),
];

/// Records a command from when it has said that it is ready, and then ends its input.
fn attach(place: &Place, user: User, via: &str, command: &str) -> Recorded {
    let (mut shell, (input, go)) = (
        place.shell(user, &format!("exec env {command}")),
        std::io::pipe().unwrap(),
    );
    let ready = tempfile::tempfile().unwrap();
    let program = Running::start(shell.stdin(input).stdout(ready.try_clone().unwrap()));
    wait_until("the program", || ready.metadata().unwrap().len() > 0);
    let mut job = place.start(user, &format!("{via} --memory -p {}", program.pid()));
    wait_until("the recording", || {
        !job.events().is_empty() || !job.process.is_alive()
    });
    drop(go);
    let recorded = job.finish();
    assert!(recorded.status.success(), "{command}: {}", recorded.log);
    recorded
}

fn total(report: &Value, function: &str) -> (u64, u64) {
    let row = list(&report["functions"])
        .iter()
        .find(|it| it["name"] == function);
    let number = |key| row.map_or(0, |it| it[key].as_u64().unwrap());
    (number("total_weight"), number("total_count"))
}

#[track_caller]
fn assert_steps(recorded: &Recorded, what: &str) {
    let (all, leaked) = (
        report(recorded, "--no-inlines"),
        report(recorded, "--no-inlines --measure leaked"),
    );
    let expected = LEFT.map(|(name, bytes, count)| (name, (12 * bytes, 12 * count)));
    assert_eq!(
        LEFT.map(|it| (it.0, total(&leaked, it.0))),
        expected,
        "{what}"
    );
    assert_eq!(
        (total(&all, "briefly"), &all["concerns"]),
        ((12 * 70, 12), &Value::Array(Vec::new())),
        "{what}"
    );
    let regrown = &all["waste"]["regrown"][0];
    assert_eq!(
        (&regrown["frames"][0]["function"], number(&regrown["bytes"])),
        (&"by_realloc".into(), 12.0 * 5000.0),
        "{what}"
    );
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn every_allocator_of_a_running_program_gives_the_known_blocks() {
    on_both_routes(|_, user, via| {
        let build = "gcc -O2 steps.c -o plain; gcc -O2 -static steps.c -o still; musl-gcc -O2 steps.c -o musl";
        let place = Place::with("heap", build);
        let preloaded = ALLOCATORS.map(|it| format!("LD_PRELOAD={it} ./plain"));
        let all = ["./plain", "./still", "./musl"]
            .into_iter()
            .chain(preloaded.iter().map(String::as_str));
        for command in all.take(if user == User::Root { usize::MAX } else { 1 }) {
            assert_steps(&attach(&place, user, via, command), command);
        }
    });
}

#[test]
#[ignore = "needs root and Go; run tests/run"]
fn a_command_has_its_mappings_and_a_static_one_its_blocks() {
    isolated(|| {
        let build = "gcc -O2 steps.c -o plain; gcc -O2 -static steps.c -o still; GOCACHE=/var/cache/unspool-tests/go /usr/bin/go build hoard.go";
        let place = Place::with("heap", build);
        let record = |words: &str| {
            place
                .start(User::Root, &format!("{words} </dev/null >/dev/null"))
                .finish()
        };
        for words in [
            "--memory=all ./plain",
            "--memory=all ./still",
            "--memory ./still",
        ] {
            assert_steps(&record(words), words);
        }
        let recorded = record("--memory ./hoard");
        recorded.assert_says("go tool pprof");
        let (bytes, _) = total(
            &report(&recorded, "--no-inlines --measure leaked"),
            "main.hoard",
        );
        assert!((60 << 20..=72 << 20).contains(&bytes), "{bytes}");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_leak_in_python_comes_first_at_its_line_and_a_cache_levels_off() {
    on_both_routes(|_, user, via| {
        let place = Place::with("heap", "true");
        let attached = report(
            &attach(&place, user, via, "/usr/bin/python3 service.py 100"),
            "--no-inlines",
        );
        let places = list(&attached["growth"]["places"]);
        let trend = |at: usize| {
            (
                places[at]["frames"][0]["line"].as_u64(),
                places[at]["trend"].as_str(),
            )
        };
        assert_eq!(trend(0), (Some(12), Some("grows")), "{places:#?}");
        // The pools gain more, but their line need not be the one that fills them.
        assert_eq!(
            [0, 1].map(|it| places[it]["is_pool"].as_bool()),
            [Some(false), Some(true)],
            "{places:#?}"
        );
        assert!(number(&places[1]["bytes_a_minute"]) > number(&places[0]["bytes_a_minute"]));
        assert!(
            (1..places.len()).any(|it| trend(it) == (Some(16), Some("levels"))),
            "{places:#?}"
        );
        let started = place.start(
            user,
            &format!("{via} --memory=all /usr/bin/python3 service.py 5 </dev/null >/dev/null"),
        );
        let (bytes, _) = total(&report(&started.finish(), "--no-inlines"), "audit");
        assert!((5 * 50_000..5 * 50_100).contains(&bytes), "{bytes}");
    });
}

/// The kernel maps a page for the first probe that is hit, which a busy program does before the recording begins.
#[test]
#[ignore = "needs root and jemalloc; run tests/run"]
fn a_sample_in_a_probe_of_a_program_that_was_busy_at_the_start_is_whole() {
    isolated(|| {
        let place = Place::with("heap", "gcc -O2 -pthread server.c -o server");
        let command = "exec env LD_PRELOAD=libjemalloc.so.2 ./server 0 1 1000";
        let server = Running::start(&mut place.shell(User::Root, command));
        wait_until("its threads", || {
            unspool_perf::tasks::threads(server.pid()).count() == 3
        });
        let words = format!("--memory -F 4000 -d 0.5 -p {}", server.pid());
        let recorded = place.start(User::Root, &words).finish();
        recorded.assert_says("--subject allocations");
        assert!(!recorded.log.contains("in no mapping"), "{}", recorded.log);
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_busy_program_is_seen_in_windows_and_is_left_as_it_was() {
    on_both_routes(|_, user, via| {
        let place = Place::with("heap", "gcc -O2 -pthread server.c -o server");
        let mut server = Running::start(&mut place.shell(user, "exec ./server 0 1 1000"));
        wait_until("its threads", || {
            unspool_perf::tasks::threads(server.pid()).count() == 3
        });
        let words = format!("{via} --memory -p {}", server.pid());
        let recorded = place.start(user, &format!("{words} -d 2")).finish();
        recorded.assert_says("in short windows");
        let seen = report(&recorded, "--no-inlines");
        let [parse, align] = ["parse", "align"].map(|it| total(&seen, it).1 as f64);
        assert!((parse / align - 2.0).abs() < 0.2, "{parse} and {align}");
        assert_eq!(
            seen["waste"]["regrown"][0]["frames"][0]["function"],
            "render"
        );
        let job = place.start(user, &words);
        wait_until("probes", || has_probes(server.pid()));
        job.process.signal(Signal::SIGKILL);
        // Those at `mmap` stay for as long as the recording does.
        wait_until("the probes to go", || !has_probes(server.pid()));
        assert!(server.is_alive());
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_census_counts_the_blocks_that_windows_miss() {
    on_both_routes(|_, user, via| {
        let (build, name) = match user {
            User::Root => ("gcc -O2 -static -pthread server.c -o server", "static"),
            _ => ("gcc -O2 -pthread server.c -o server", "dynamic"),
        };
        let place = Place::with("heap", build);
        let server = Running::start(&mut place.shell(user, "exec ./server 0 1 100"));
        let leaked = || {
            let truth = fs::read(place.join("truth")).unwrap_or_default();
            truth.first_chunk().map_or(0, |it| u64::from_ne_bytes(*it))
        };
        wait_until("its threads", || leaked() > 0);
        let job = place.start(user, &format!("{via} --memory -p {}", server.pid()));
        wait_until("a census", || {
            run(Command::new("ps").args(["-eo", "args"])).contains(" --census ")
        });
        std::thread::sleep(Duration::from_millis(500));
        let before = leaked();
        wait_until("more of the leak", || leaked() > before + 50_000);
        server.signal(Signal::SIGSTOP);
        std::thread::sleep(Duration::from_millis(1500));
        job.process.signal(Signal::SIGINT);
        let counters = &report(&job.finish(), "--counters")["counters"];
        // A block of 256 bytes takes 272, or 288 if that is what was free. The threads and the C library keep a few more.
        let blocks = [264, 280].map(|size| {
            let name = format!("Blocks near {size} bytes");
            let series = list(counters).iter().find(|it| it["name"] == name);
            let last = series.and_then(|it| list(&it["points"]).last());
            last.map_or(0.0, |it| number(&it[1]) / f64::from(size + 8))
        });
        let surplus = blocks[0] + blocks[1] - (leaked() / 256) as f64;
        assert!(surplus.abs() < 20.0, "{name}: {surplus} in {counters}");
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn what_cannot_be_probed_is_refused_with_its_remedy() {
    isolated(|| {
        let (bus, place) = (
            Bus::start(),
            Place::with("heap", "gcc -O2 -static -s -pthread server.c -o stripped"),
        );
        let _daemon = bus.start_daemon();
        let (own, stripped) = (
            place.spinner(User::OwnOnly),
            Running::start(&mut place.shell(User::Root, "exec ./stripped 100000 1 1")),
        );
        wait_until("its threads", || {
            unspool_perf::tasks::threads(stripped.pid()).count() == 3
        });
        for (user, words, remedy) in [
            (
                User::OwnOnly,
                format!("--via daemon --memory -p {}", own.pid()),
                "only in your own files",
            ),
            (
                User::Root,
                format!("--memory -p {}", stripped.pid()),
                "keep its symbol table",
            ),
            (
                User::Root,
                format!("--memory=all -p {}", own.pid()),
                "write plain --memory",
            ),
            (
                User::Root,
                format!("--memory --stacks copy -p {}", own.pid()),
                "recorded by probes",
            ),
        ] {
            let (code, said) =
                place.try_script(user, &format!("unspool record -o /dev/null -d 1 {words}"));
            assert!(code == 125 && said.contains(remedy), "{said}");
        }
    });
}
