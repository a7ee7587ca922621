//! The rolling captures, and the commands that read them.

use unspool_capture::Totals;

use super::*;

fn captures(place: &Place) -> Vec<PathBuf> {
    let paths = fs::read_dir(place.join("kept"))
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut all = Vec::from_iter(paths.filter(|it| it.to_string_lossy().contains(".syscap")));
    all.sort();
    all
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_folder_is_read_by_the_clock() {
    isolated(|| {
        let place = Place::new();
        // Each file then has two intervals.
        let watch = Watch::start(&place, "", "--dir kept --keep 35s");
        let said = place.script("./known_chain 1300; TZ=UTC-9 date +%T.%N; date -u +%FT%T.%NZ; ./known_chain 1200 syscall");
        watch.stop();
        let [local, exact] = Vec::from_iter(said.lines())[..] else {
            panic!("{said}")
        };
        let times = |flags: &str| {
            let script = format!(
                "TZ=UTC-9 unspool report --json -n 0 --process known_chain kept {flags} 2>/dev/null"
            );
            let report: Value = serde_json::from_str(&place.script(&script)).unwrap();
            let total = |name| {
                report["functions"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|it| it["name"] == name)
                    .map_or(0, |it| it["total_weight"].as_u64().unwrap())
            };
            (total("spin"), total("in_kernel"), total("vfs_read"))
        };
        let (all, early, late) = (
            times("--from '10m ago'"),
            times(&format!("--to {local}")),
            times(&format!("--from {exact}")),
        );
        assert_about(all.0, 1300);
        assert_about(all.2, 1200);
        assert_eq!(
            [(early.0, early.1), (late.0, late.1)],
            [(all.0, 0), (0, all.1)]
        );

        let report = place.script(&format!("TZ=UTC-9 unspool report kept --to {local}"));
        let headline = report.lines().find(|it| it.contains(" samples from 2"));
        assert!(
            headline.is_some_and(|it| it.contains(&format!("{},", &local[..8]))),
            "{report}"
        );

        let diff = place.script(&format!("unspool diff kept --process known_chain --from {exact} --before-from '1h ago' 2>/dev/null"));
        assert!(
            diff.contains("spin") && diff.contains("in_kernel"),
            "{diff}"
        );
        place.script("unspool export kept --from '10m ago' -o page.html");
        let (code, said) = place.try_script(User::Root, "unspool report kept --from 2999-01-01");
        assert!(code != 0 && said.contains("nothing that late"), "{said}");

        // Each is a whole capture, and a damaged one costs only itself.
        let files = captures(&place);
        place.script("set -e; zstd -qt kept/*; for it in kept/*.syscap.zst; do zstd -dc $it | unspool dump - >/dev/null; done");
        let each = files.iter().map(|it| {
            samples_where(it, |stack| {
                stack.starts_with("known_chain;") && stack.contains(CHAIN)
            })
        });
        assert_eq!(
            each.sum::<u64>(),
            samples_where(&place.join("kept"), |stack| stack
                .starts_with("known_chain;")
                && stack.contains(CHAIN))
        );
        File::options()
            .write(true)
            .open(&files[1])
            .unwrap()
            .set_len(300)
            .unwrap();
        assert!(
            place
                .script("unspool report kept")
                .contains("are left out: 1;")
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_oldest_go_by_age_and_by_size_and_nothing_else_does() {
    isolated(|| {
        let place = Place::new();
        let name =
            |ago: u32| format!("kept/$(date -ud '{ago} minutes ago' +%FT%H-%M-%S.000Z).syscap");
        place.script(&format!(
            "mkdir kept; touch kept/mine.syscap {}; truncate -s 4M {}.zst {} {}.gz",
            name(90),
            name(20),
            name(10),
            name(5)
        ));
        let before = captures(&place);
        let watch = Watch::start(&place, "", "--dir kept --keep 1h --max-size 8M");
        assert!(!before[0].exists());
        let (code, said) = place.try_script(User::Root, "timeout 20 unspool watch --dir kept");
        assert!(
            code != 0 && said.contains("another `unspool watch` has it"),
            "{said}"
        );
        watch.stop();
        assert_eq!(
            Vec::from_iter(before.iter().map(|it| it.exists())),
            [false, false, true, true, true]
        );
        // The limit counts what is on disk, of either kind.
        let watch = Watch::start(&place, "", "--dir kept --max-size 1M");
        wait_until("an interval", || watch.metric("kept_bytes") > 0.0);
        let counted = watch.metric("kept_bytes") as u64;
        watch.stop();
        let new = captures(&place)
            .into_iter()
            .filter(|it| !before.contains(it));
        // A file may have grown since, so the count ends where one of its intervals does.
        let (mut rest, mut files) = (counted as usize, new.map(|it| fs::read(it).unwrap()));
        let mut last = files.next().unwrap();
        while rest > last.len() {
            (rest, last) = (rest - last.len(), files.next().unwrap());
        }
        let intervals = |len: usize| {
            let cut = Capture::from_bytes(last[..len].into());
            cut.map_or(0, |it| {
                it.frames().filter_map(|it| Totals::from_frame(&it)).count()
            })
        };
        assert!(!before[2].exists() && intervals(rest) == intervals(rest - 8) + 1);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_full_disk_costs_only_its_intervals_and_not_the_stores() {
    isolated(|| {
        let (place, store) = (Place::new(), Store::start("200"));
        place.script("mkdir kept; mount -t tmpfs -o size=16M tmpfs kept");
        let mut watch = Watch::start(&place, "", &format!("--dir kept --otlp {}", store.url()));
        wait_until("a capture", || !captures(&place).is_empty());
        let first = place.script("unspool dump kept | grep -m1 -o 'unix_time=[0-9]*' || true");
        let _filler = Running::start(&mut place.shell(User::Root, "while [ ! -e enough ]; do cat /dev/zero >>kept/filler 2>/dev/null; sleep 0.05; done; rm kept/filler"));
        watch.await_words("not kept on disk: No space left");
        let count = captures(&place).len();
        place.script("./known_chain 1200; touch enough");
        wait_until("more captures", || captures(&place).len() > count);
        assert!(watch.metric("unkept_intervals_total") >= 1.0);
        assert!(first.len() > 20 && place.script("unspool dump kept").contains(first.trim()));
        watch.stop();
        assert_about(
            store.cpu_time(|labels, stack| {
                labels["service.name"] == "known_chain" && stack.contains(CHAIN)
            }),
            1200,
        );
        assert!(!place.script("unspool report kept").contains("damaged"));
        place.script("umount kept");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_file_of_several_intervals_outlasts_its_removal_and_a_kill() {
    isolated(|| {
        let place = Place::new();
        let mut watch = Watch::start(&place, "", "--dir kept");
        wait_until("a capture", || !captures(&place).is_empty());
        place.script("until rm kept/*.zst; do sleep 0.1; done; ./known_chain 2000; sleep 2.2");
        watch.process.signal(Signal::SIGKILL);
        watch.process.wait();
        let [file] = &captures(&place)[..] else {
            panic!("{:?}", captures(&place))
        };
        for capture in ["kept", file.to_str().unwrap()] {
            let report = place.report(&format!("{capture} --process known_chain"));
            assert_about(own(&report, "spin").0, 2000);
        }
        assert!(!watch.log().contains("not kept"), "{}", watch.log());
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn time_in_which_no_watch_ran_is_told_and_is_no_change() {
    isolated(|| {
        let place = Place::new();
        let watch = |work| {
            let watch = Watch::start(&place, "", "--dir kept");
            place.script(work);
            watch.stop();
        };
        let now = || place.script("date -u +%FT%T.%NZ").trim().to_owned();
        watch("./known_chain 400");
        let [start, _, change] = [now(), place.script("sleep 2"), now()];
        watch("./known_chain 1200");
        assert!(
            place
                .script("unspool report kept")
                .contains("no watch ran for 2 s of")
        );
        let (code, said) = place.try_script(
            User::Root,
            &format!("unspool report kept --from {start} --to {change}"),
        );
        assert!(
            code != 0 && said.contains("no watch ran at that time"),
            "{said}"
        );
        // It spins all the time on both sides, on whatever part of a CPU it gets.
        let script = format!(
            "unspool diff kept --json --process known_chain --from {change} --before-from '1h ago' 2>/dev/null"
        );
        let diff: Value = serde_json::from_str(&place.script(&script)).unwrap();
        let weight = |side: &str| {
            diff[side]["weight"]
                .as_f64()
                .unwrap_or_else(|| panic!("{diff}"))
        };
        assert!(
            weight("before") > 500e6 && diff["warnings"].to_string().contains("is scaled"),
            "{diff}"
        );
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_script_has_one_name_at_any_age_and_its_arguments_are_not_kept() {
    isolated(|| {
        let place = Place::new();
        let job = "#!/bin/sh\nn=0; while [ $n != $1 ]; do n=$((n+1)); done\n";
        place.scratch.write("job.sh", job);
        place.script("chmod +x job.sh");
        let old = Running::start(&mut place.shell(User::Root, "exec ./job.sh -1 hush-hush"));
        let watch = Watch::start(&place, "", "--dir kept");
        let script = "./job.sh -1 hush-hush & echo $!; ./job.sh 30000 & echo $!; wait $!; sleep 2.5; kill %1";
        let pids = place.script(&format!("bash -c '{script}'"));
        watch.stop();
        for pid in pids.lines().chain([&old.pid().to_string()[..]]) {
            let script = format!("unspool export --format folded -p {pid} kept 2>/dev/null");
            let folded = place.script(&script);
            // Before the exec it is the shell that has started it.
            let own = Vec::from_iter(folded.lines().filter(|it| !it.starts_with("bash;")));
            assert!(
                !own.is_empty() && own.iter().all(|it| it.starts_with("job.sh;")),
                "{folded}"
            );
        }
        let search = "set -e; zstd -dc kept/* >all; grep -q job.sh all; ! grep -q hush-hush all";
        assert_eq!(place.try_script(User::Root, search).0, 0);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_process_whose_main_thread_has_gone_keeps_its_name() {
    isolated(|| {
        let place = Place::new();
        let source = "#include <pthread.h>\n#include <sys/prctl.h>\n\
            void *work(void *it) { prctl(PR_SET_NAME, \"worker\"); for (;;); }\n\
            int main(void) { pthread_create(&(pthread_t){0}, 0, work, 0); pthread_exit(0); }\n";
        place.scratch.write("headless.c", source);
        place.script("gcc -pthread headless.c -o headless");
        let old = Running::start(&mut Command::new(place.join("headless")));
        let state = || unspool_tests::status_field(old.pid(), "State");
        wait_until("the main thread to end", || {
            state().is_some_and(|it| it.starts_with('Z'))
        });
        let watch = Watch::start(&place, "", "--dir kept");
        place.script("sleep 1.5");
        watch.stop();
        let folded = place.script(&format!(
            "unspool export --format folded -p {} kept 2>/dev/null",
            old.pid()
        ));
        assert!(
            folded.contains(";work") && folded.lines().all(|it| it.starts_with("headless;")),
            "{folded}"
        );
    });
}
