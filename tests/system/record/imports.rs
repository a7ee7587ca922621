//! The profiles of perf, Go and node. The true figures are those of their own tools.

use unspool_tests::debian13;

use super::*;

fn perf(place: &Place, words: &str) -> Command {
    let mut perf = debian13("/usr/bin/perf");
    perf.args(words.split(' '))
        .current_dir(place.join(""))
        .env("HOME", place.join(""));
    perf
}

/// The samples and the sum of their periods, for the event whose name starts so.
fn totals_by_perf(place: &Place, event: &str) -> [u64; 2] {
    let lines = run(&mut perf(place, "script -G -F period,event -i perf.data"));
    let periods = lines
        .lines()
        .filter_map(|it| it.trim().split_once(' '))
        .filter(|it| it.1.trim().starts_with(event));
    periods.fold([0; 2], |[count, sum], it| {
        [count + 1, sum + it.0.parse::<u64>().unwrap()]
    })
}

#[test]
#[ignore = "needs root and perf; run tests/run"]
fn each_form_of_perf_data_has_perfs_totals_and_the_sources_chain() {
    isolated(|| {
        let place = Place::new();
        place.scratch.compile_with(
            "gcc",
            "known_chain.c",
            "framed",
            &["-O0", "-fno-omit-frame-pointer"],
        );
        for (flags, program) in [
            ("--call-graph dwarf", "known_chain"),
            ("--call-graph dwarf -z", "known_chain"),
            ("--call-graph dwarf -o -", "known_chain"),
            ("-g -e page-faults/period=1/", "framed"),
        ] {
            let mut record = perf(
                &place,
                &format!(
                    "record -q -N --no-bpf-event -e cpu-clock -F 999 -o perf.data {flags} -- ./{program} 200"
                ),
            );
            if flags.ends_with("-o -") {
                record.stdout(File::create(place.join("perf.data")).unwrap());
            }
            run(&mut record);
            for event in ["cpu-clock", "page-faults"]
                .into_iter()
                .filter(|it| *it == "cpu-clock" || flags.contains(it))
            {
                let report = place.report(&format!("-e {event}"));
                assert_eq!(
                    [&report["samples"], &report["weight"]],
                    totals_by_perf(&place, event),
                    "{flags}: {event}"
                );
            }
            let count = |end: &str| samples_where(&place.join("perf.data"), |it| it.ends_with(end));
            assert!(
                count(";spin") > 100 && count(CHAIN) * 100 >= count(";spin") * 99,
                "{flags}"
            );
            if program == "known_chain" {
                assert_chain(&place.join("perf.data"), 100);
            }
        }
        place.script("unspool annotate --no-inlines spin; unspool diff --no-inlines perf.data perf.data; unspool export -o a.html perf.data");
        let (code, said) = place.try_script(User::Root, "unspool diff perf.data perf.data.old");
        assert!(
            code == 1 && said.contains("the same --call-graph"),
            "{said}"
        );
        let (code, said) = place.try_script(
            User::Root,
            "head -c 9000 perf.data >cut; unspool report cut",
        );
        assert!(code == 1 && said.contains("cut off"), "{said}");
    });
}

#[test]
#[ignore = "needs root and perf; run tests/run"]
fn a_program_that_was_rebuilt_since_lends_no_frames() {
    isolated(|| {
        let place = Place::new();
        run(&mut perf(
            &place,
            "record -q -N --no-bpf-event -e cpu-clock -o perf.data --call-graph dwarf -- ./known_chain 100",
        ));
        place.scratch.compile_with(
            "gcc",
            "known_chain.c",
            "known_chain",
            &["-O0", "-Dspin=impostor"],
        );
        let said = place.script("unspool report --no-inlines");
        assert!(
            !said.contains("impostor") && !said.contains("middle") && said.contains("cut off"),
            "{said}"
        );
    });
}

#[test]
#[ignore = "needs Go; run tests/run"]
fn gos_profiles_have_the_figures_of_its_pprof() {
    isolated_in_full_run(|| {
        let place = Place::new();
        let flags = "-cpuprofile cpu -memprofile heap -run ^$ -bench BenchmarkSortString1K$ -benchtime 300ms";
        place.script(&format!(
            "GOCACHE=/var/cache/unspool-tests/go /usr/bin/go test -vet=off {flags} sort"
        ));
        for (file, event, unit) in [("cpu", "cpu", "ns"), ("heap", "alloc_space", "B")] {
            let table = place.script(&format!("/usr/bin/go tool pprof -top -nodefraction=0 -unit={unit} -sample_index={event} {file}"));
            let report = place.script(&format!("unspool report --json -n 0 -e {event} {file}"));
            let (report, rows) = (
                serde_json::from_str(&report).unwrap(),
                table.split_once("cum%\n").unwrap().1,
            );
            for row in rows.lines().map(|it| Vec::from_iter(it.split_whitespace())) {
                assert_eq!(
                    own(&report, row[5]).0.to_string(),
                    row[0].trim_end_matches(unit),
                    "{row:?}"
                );
            }
            assert!(rows.lines().count() > 3, "{table}");
        }
    });
}

#[test]
#[ignore = "needs node; run tests/run"]
fn nodes_profile_has_its_samples_and_its_lines() {
    isolated_in_full_run(|| {
        let (place, node) = (
            Place::new(),
            run(Command::new("sh").args(["-c", "command -v node"])),
        );
        fs::copy(
            repository("tests/fixtures/languages/chain.js"),
            place.join("chain.js"),
        )
        .unwrap();
        place.script(&format!(
            "{} --no-turbo-inlining --cpu-prof --cpu-prof-name=theirs chain.js plain 0.3",
            node.trim()
        ));
        let theirs: Value =
            serde_json::from_slice(&fs::read(place.join("theirs")).unwrap()).unwrap();
        let is_hot = |id: &&Value| {
            list(&theirs["nodes"])
                .iter()
                .any(|it| it["id"] == **id && it["callFrame"]["functionName"] == "spin")
        };
        let (count, ours) = (
            list(&theirs["samples"]).iter().filter(is_hot).count() as u64,
            own(&place.report("theirs"), "spin"),
        );
        assert!(count > 20 && ours.1 == count, "{ours:?} for {count}");
        assert!(
            place
                .script("unspool annotate theirs spin")
                .lines()
                .any(|it| it.contains('%') && it.contains("Math.imul"))
        );
        place.script("unspool export theirs -o ours.cpuprofile");
        let again = own(&place.report("ours.cpuprofile"), "spin");
        assert!(
            again.1 == count && again.0.abs_diff(ours.0) < 1000 * count,
            "{again:?} for {ours:?}"
        );
    });
}

#[test]
fn a_count_that_a_perf_data_cannot_hold_is_refused() {
    let scratch = unspool_tests::Scratch::new();
    // The smallest description of cpu-clock, and lists of events that promise too many events, ids or letters.
    let event = [64 << 32 | 1, 0, 1000, 1, 0, 0, 0, 0];
    let lists = [(0xffff_ffff, 0), (1, 0xffff_ffff), (1, 0xffff_ffff << 32)]
        .map(|(count, sizes)| [&[64 << 32 | count], &event[..], &[sizes]].concat());
    let record =
        |kind: u64, body: &[u64]| [&[(8 + 8 * body.len() as u64) << 48 | kind], body].concat();
    let pipe = |records: Vec<u64>| [vec![16], record(64, &event), records].concat();
    let file = |entry: u64, records: Vec<u64>, list: &[u64]| {
        let (size, features) = (8 * records.len() as u64, u64::from(!list.is_empty()) << 12);
        let header = [104, entry, 104, 80, 184, size, 0, 0, features, 0, 0, 0];
        let section = [200 + size, 8 * list.len() as u64];
        [&header[..], &event, &[0, 0], &records, &section, list].concat()
    };
    let (round, trace) = (|| record(68, &[]), || record(71, &[1 << 60, 0, 0, 0, 0]));
    let mut cases = vec![
        (file(0, round(), &[]), "is damaged"),
        (file(80, trace(), &[]), "is cut off"),
        (pipe([round(), trace()].concat()), "is cut off"),
    ];
    let odd = [&[136 << 32 | 1, 127 << 32 | 1], &[0; 16][..], &[1, 0]].concat();
    for list in lists.iter().chain([&odd]) {
        cases.push((pipe(record(80, &[&[12], &list[..]].concat())), "is damaged"));
        cases.push((file(80, round(), list), "is damaged"));
    }
    for (words, cause) in cases {
        let bytes = words.iter().flat_map(|it| it.to_le_bytes());
        let path = scratch.join("perf.data");
        std::fs::write(
            &path,
            Vec::from_iter(b"PERFILE2".iter().copied().chain(bytes)),
        )
        .unwrap();
        let output = Command::new(unspool_tests::program("unspool"))
            .arg("report")
            .arg(path)
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && said.contains(cause),
            "{words:x?}: {said}"
        );
    }
}
