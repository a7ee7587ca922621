use super::*;

const JIT: &str = "-d opcache.enable_cli=1 -d opcache.jit_buffer_size=16M -d opcache.file_update_protection=0 -d opcache.jit";

/// Debian's, which is stripped, as the program with this name.
fn debians(program: &str) -> String {
    format!(
        "{CACHE}/php8.2/usr/{program}8.2 -n -d zend_extension={CACHE}/php8.2/usr/lib/php/20220829/opcache.so"
    )
}

fn phps() -> [String; 2] {
    [debians("bin/php"), format!("{CACHE}/php8.5/bin/php -n")]
}

fn copy_fixtures(place: &Place) {
    place.script(&format!(
        "cp {}/*.php .",
        repository("tests/fixtures/languages").display()
    ));
}

/// What `debug_backtrace` gives. It calls an included file's top level by the statement.
fn truth(place: &Place, php: &str, case: &str) -> String {
    place
        .script(&format!("{php} chain.php {case} truth"))
        .replace(";include;", ";{main};")
}

#[test]
#[ignore = "needs root, polkit and micromamba; run tests/run"]
fn conda_php_has_the_frames_of_its_own_backtrace_in_the_interpreter_and_in_the_jit() {
    on_both_routes(|place, user, via| {
        copy_fixtures(place);
        let record = |words: &str| place.start(user, &format!("{via} {words}")).succeed();
        for (php, jit) in phps().iter().zip(["tracing", "function"]) {
            let (chain, recorded) = (
                truth(place, php, "plain"),
                record(&format!("-- {php} chain.php plain 0.4")),
            );
            Stacks::of(&recorded, "language").assert_chain(&chain, 100);
            assert_lines(
                place,
                &recorded,
                "chain.php",
                &["Shop\\spin", "Shop\\Cart::total", "Shop\\Cart::größe"],
            );
            let process = busy(
                place,
                user,
                &format!("{php} {JIT}={jit} chain.php plain 200"),
            );
            let recorded = record(&format!("-d 400ms -p {}", process.pid()));
            drop(process);
            Stacks::of(&recorded, "language").assert_chain(&chain, 100);
            assert!(
                Stacks::of(&recorded, "all --no-inlines").weight(|it| it.contains("[JIT code]"))
                    > 50
            );
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_generators_includes_fibers_and_regular_expressions_have_whole_stacks() {
    isolated(|| {
        let place = Place::new();
        copy_fixtures(&place);
        for php in phps() {
            let record = |case| {
                Stacks::of(
                    &place
                        .start(User::Root, &format!("-- {php} chain.php {case} 0.4"))
                        .succeed(),
                    "language",
                )
            };
            record("generated").assert_chain(&truth(&place, &php, "generated"), 100);
            record("included").assert_mostly("Shop\\spin", 100, {
                let chain = format!(";{};", truth(&place, &php, "included"));
                move |it| {
                    it.replace(" [chain.php]", "")
                        .replace(" [included.php]", "")
                        == chain
                }
            });
            record("in_fiber").assert_chain(
                truth(&place, &php, "in_fiber")
                    .split_once("Fiber::start;")
                    .unwrap()
                    .1,
                100,
            );
            let stacks = record("matched");
            let is_late = |it: &str| it.contains("[unknown PHP");
            stacks.assert_mostly("[regular expression]", 100, |it| {
                is_late(it) || it.starts_with(";{main};Shop\\matched;preg_match_all;")
            });
            assert!(
                stacks.weight(|it| it.contains(";preg_match_all;[regular")) > 100,
                "{stacks:#?}"
            );
        }
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_workers_of_fpm_keep_each_requests_names_apart_without_opcache() {
    isolated(|| {
        let place = Place::new();
        // The two differ only in their names, so each takes the other's addresses.
        for name in ["eve", "odd"] {
            let script = format!(
                "<?php function {name}_leaf() {{ for ($at = 0; $at < 1000000; $at++); }} function by_{name}() {{ {name}_leaf(); }} by_{name}();"
            );
            fs::write(place.join(&format!("{name}.php")), script).unwrap();
        }
        let settings =
            "error_log = log\n[pool]\nlisten = socket\npm = static\npm.max_children = 2\n";
        fs::write(place.join("fpm.conf"), settings).unwrap();
        let fpm = format!(
            "exec {} -d opcache.enable=0 -F -R -p $PWD -y fpm.conf",
            debians("sbin/php-fpm")
        );
        let server = Running::start(&mut place.shell(User::Root, &fpm));
        wait_until("FPM", || {
            fs::read_to_string(place.join("log")).is_ok_and(|it| it.contains("ready"))
        });
        let load = "while :; do for it in eve odd; do SCRIPT_FILENAME=$PWD/$it.php REQUEST_METHOD=GET cgi-fcgi -bind -connect socket; done; done >/dev/null";
        let _load = Running::start(&mut place.shell(User::Root, load));
        let recorded = place
            .start(User::Root, &format!("-d 1500ms -p {}", server.pid()))
            .succeed();
        let stacks = Stacks::of(&recorded, "language");
        for name in ["eve", "odd"] {
            let chain = format!(";{{main}} [{name}.php];by_{name};{name}_leaf;");
            stacks.assert_mostly(&format!("{name}_leaf"), 30, |it| it == chain);
        }
    });
}

#[test]
#[ignore = "needs root and micromamba; run tests/run"]
fn conda_php_is_read_without_bpf_and_in_waits() {
    isolated(|| {
        let place = Place::new();
        copy_fixtures(&place);
        for (php, case) in phps().iter().zip(["plain", "generated"]) {
            let process = busy(&place, User::Denied, &format!("{php} chain.php {case} 200"));
            let recorded = place
                .start(User::Denied, &format!("-d 500ms -p {}", process.pid()))
                .succeed();
            drop(process);
            let (stacks, chain) = (
                Stacks::of(&recorded, "language"),
                format!(";{};", truth(&place, php, case)),
            );
            let exact = stacks.weight(|it| it.contains(&chain));
            assert!(
                exact > 50 && exact == stacks.weight(|it| it.contains("\\spin;")),
                "{stacks:#?}"
            );
            let recorded = place
                .start(User::Root, &format!("--wall -- {php} chain.php nap 0.6"))
                .succeed();
            Stacks::of(&recorded, "language").assert_chain("{main};Shop\\nap;usleep", 590_000);
        }
    });
}

#[test]
#[ignore = "needs PHP's headers; run tests/run"]
fn conda_the_table_of_phps_offsets_is_that_of_its_headers() {
    for headers in ["php8.2/usr/include/php/*", "php8.5/include/php"] {
        assert_row_is_of("php", &format!("{CACHE}/{headers}"));
    }
}
