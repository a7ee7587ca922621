use super::*;

const CHAIN: &str = "Object#plain;Shop::Cart.größe;Shop::Cart#total;Enumerable#each_with_object;Array#each;\
                     block in Shop::Cart#total;Shop::Counting#spin";

/// The oldest, which is Debian's and stripped, and the newest.
fn rubies() -> [String; 2] {
    ["/usr", &format!("{CACHE}/ruby4.0")].map(|it| format!("{it}/bin/ruby --disable-gems"))
}

#[track_caller]
fn assert_plain(recorded: &Recorded, callers: &str) {
    let stacks = Stacks::of(recorded, "language");
    stacks.assert_chain(&format!("{callers};{CHAIN}"), 100);
}

#[test]
#[ignore = "needs root, polkit and micromamba; run tests/run"]
fn conda_methods_blocks_and_c_functions_are_named_in_the_interpreter_and_in_yjit() {
    on_both_routes(|place, user, via| {
        fs::copy(
            repository("tests/fixtures/languages/chain.rb"),
            place.join("chain.rb"),
        )
        .unwrap();
        let record = |words: &str| place.start(user, &format!("{via} {words}")).succeed();
        for ruby in rubies() {
            let recorded = record(&format!("-- {ruby} chain.rb plain 0.4"));
            assert_plain(&recorded, "<main>");
            assert_lines(
                place,
                &recorded,
                "chain.rb",
                &[
                    "Shop::Counting#spin",
                    "block in Shop::Cart#total",
                    "Shop::Cart.größe",
                ],
            );
            let jit = if ruby.contains(CACHE) {
                "--yjit"
            } else {
                "--yjit --yjit-exec-mem-size=8"
            };
            let process = busy(place, user, &format!("{ruby} {jit} chain.rb plain 200"));
            let recorded = record(&format!("-d 400ms -p {}", process.pid()));
            drop(process);
            assert_plain(&recorded, "<main>");
            assert!(
                Stacks::of(&recorded, "all --no-inlines").weight(|it| it.contains("[JIT code]"))
                    > 50
            );
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_threads_fibers_extensions_and_freed_methods_have_their_own_frames() {
    isolated(|| {
        let place = place_with("chain.rb");
        for ruby in rubies() {
            let record = |case| {
                place
                    .start(User::Root, &format!("-- {ruby} chain.rb {case} 0.4"))
                    .succeed()
            };
            assert_plain(
                &record("in_thread"),
                "block in Object#in_thread;Integer#times;block (2 levels) in Object#in_thread",
            );
            assert_plain(&record("in_fiber"), "block in Object#in_fiber");
            let stacks = Stacks::of(&record("in_c"), "mixed --no-inlines");
            stacks.assert_mostly("deflate", 20, |it| {
                it.contains(";<main>;Object#in_c;Zlib::Deflate.deflate;")
                    && !it.contains("block in")
            });
            stacks.assert_mostly("Object#plain", 20, |it| {
                let between = it
                    .split_once(";Zlib::Deflate.deflate;")
                    .and_then(|it| it.1.split_once("block in Object#in_c;"));
                between.is_some_and(|it| it.0.contains("zlib") || it.0.contains("zstream"))
            });
            let stacks = Stacks::of(&record("churn"), "language");
            stacks.assert_no_false_call(&[
                ("Object#by_even", "Object#even_leaf"),
                ("Object#by_odd", "Object#odd_leaf"),
            ]);
            assert!(
                stacks.weight(|it| it.contains("_leaf;")) > 30,
                "{stacks:#?}"
            );
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_ruby_is_read_without_bpf_in_waits_and_in_allocations() {
    isolated(|| {
        let place = place_with("chain.rb");
        for ruby in rubies() {
            let process = busy(&place, User::Denied, &format!("{ruby} chain.rb plain 200"));
            let recorded = place
                .start(User::Denied, &format!("-d 500ms -p {}", process.pid()))
                .succeed();
            drop(process);
            let stacks = Stacks::of(&recorded, "language");
            let exact = stacks.weight(|it| it.contains(&format!(";<main>;{CHAIN};")));
            assert!(
                exact > 50 && exact == stacks.weight(|it| it.contains("#spin;")),
                "{stacks:#?}"
            );
        }
        let [_, ruby] = rubies();
        let record = |words: &str| place.start(User::Root, words).succeed();
        let stacks = Stacks::of(
            &record(&format!("--wall -- {ruby} chain.rb nap 0.3")),
            "language",
        );
        stacks.assert_chain("<main>;Object#nap;Kernel#sleep", 290_000);
        place.script(&format!("$RECORD --memory -- {ruby} chain.rb in_c 0.5"));
        let stacks = Stacks::of(
            &place.join("unspool.syscap"),
            "language --measure allocated",
        );
        stacks.assert_chain("<main>;Object#in_c;Random.bytes", 400_000);
    });
}

#[test]
#[ignore = "needs Ruby's headers; run tests/run"]
fn the_table_of_rubys_offsets_is_that_of_its_headers() {
    assert_row_is_of("ruby", "/usr/include/*/ruby-3.1.0/rb_mjit_min_header-*.h");
}
