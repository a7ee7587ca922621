use std::collections::HashSet;

use super::*;

const CHAIN: &str = "Shop.Chain.Main;Shop.Chain.Plain;Shop.Chain.Box<T>.Größe<U>;Shop.Chain.Spin";
const LINES: [&str; 3] = [
    "Shop.Chain.Main",
    "Shop.Chain.Spin",
    "Shop.Chain.Box<T>.Größe<U>",
];

pub fn dotnet(version: u32) -> String {
    format!("{CACHE}/dotnet{version}/lib/dotnet/dotnet")
}

pub fn compile(place: &Place, flags: &str) {
    let fixtures = repository("tests/fixtures/languages").display().to_string();
    place.script(&format!(
        "cp {fixtures}/Chain.cs .; {fixtures}/csc {CACHE}/dotnet8/lib/dotnet Chain.cs {flags}"
    ));
}

#[test]
#[ignore = "needs root, polkit and micromamba; run tests/run"]
fn conda_every_tier_of_dotnet_is_named_with_its_lines_started_and_attached() {
    on_both_routes(|place, user, via| {
        compile(
            place,
            if via.contains("daemon") {
                "-debug:embedded"
            } else {
                ""
            },
        );
        let record = |words: &str| place.start(user, &format!("{via} {words}")).succeed();
        for dotnet in [8, 10].map(dotnet) {
            let process = busy(
                place,
                user,
                &format!("env DOTNET_TieredCompilation=0 {dotnet} Chain.dll plain 200"),
            );
            let attached = record(&format!("-d 400ms -p {}", process.pid()));
            drop(process);
            for recorded in [
                attached,
                record(&format!("-- {dotnet} Chain.dll plain 0.6")),
            ] {
                Stacks::of(&recorded, "language").assert_chain(CHAIN, 100);
                assert_lines(place, &recorded, "Chain.cs", &LINES);
            }
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_precompiled_generics_and_handlers_have_whole_stacks_and_the_names_of_the_perf_map() {
    isolated(|| {
        let place = Place::new();
        compile(&place, "");
        for dotnet in [8, 10].map(dotnet) {
            // No method leaves its first tier, so none is inlined into the fixture's.
            let variables = "DOTNET_TC_CallCounting=0 DOTNET_PerfMapEnabled=3 DOTNET_PerfMapShowOptimizationTiers=0 DOTNET_PerfMapJitDumpPath=.";
            let record = |user, words| {
                Stacks::of(
                    &place
                        .start(
                            user,
                            &format!("-- env {variables} {dotnet} Chain.dll {words}"),
                        )
                        .succeed(),
                    "language",
                )
            };
            let stacks = record(User::Root, "sorted 0.6");
            stacks.assert_mostly("Shop.Chain.Spin", 100, |it| {
                it.starts_with(";Shop.Chain.Main;Shop.Chain.Sorted;System.")
                    && it.contains(";System.Collections.Generic.ArraySortHelper<T>.IntroSort;")
            });
            let map = place.script("cat perf-*.map; rm perf-*.map");
            let methods = HashSet::<&str>::from_iter(
                map.lines()
                    .filter_map(|it| it.split_once("::")?.1.split('(').next()),
            );
            let names = stacks.0.iter().flat_map(|it| it.0.split(';'));
            for name in names.filter(|it| it.starts_with("Shop.")) {
                assert!(
                    methods.iter().any(|it| name.ends_with(&format!(".{it}"))),
                    "{name} in {map}"
                );
            }
            for user in [User::Root, User::Denied] {
                record(user, "caught 0.5").assert_mostly("Shop.Chain.Spin", 100, |it| {
                    it.starts_with(";Shop.Chain.Main;Shop.Chain.Caught;")
                        && it.contains(";Shop.Chain.Caught;Shop.Chain.Spin;")
                });
                place.script("rm perf-*.map");
            }
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_the_pdb_of_another_build_gives_no_lines() {
    isolated(|| {
        let place = Place::new();
        compile(&place, "-optimize-");
        place.script("mv Chain.pdb old");
        compile(&place, "");
        place.script("mv old Chain.pdb");
        let recorded = place
            .start(
                User::Root,
                &format!("--wall -- {} Chain.dll nap 0.3", dotnet(10)),
            )
            .succeed();
        Stacks::of(&recorded, "language").assert_chain("Shop.Chain.Main;Shop.Chain.Nap", 290_000);
        assert_file(
            &recorded,
            "Shop.Chain.Nap",
            &place.join("Chain.dll").display().to_string(),
        );
    });
}
