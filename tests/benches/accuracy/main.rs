//! The share of whole stacks on real software, beside Sysprof 48, perf and samply:
//! `tests/bench accuracy [WORKLOAD...]`
//!
//! One judge serves all four: a stack is whole if its outermost frame is code that has no caller.
//! `PEER=Unspool` runs only one of them.
//! Samples with no user frame are left out.

mod judge;
mod profilers;

use std::process::Command;

use profilers::Profiler;
use unspool_tests::{Bus, DEBIAN13, Scratch, isolate_this_program, repository, run};

/// Each level of the recursion is a template of its own, which clang instantiates from the last.
const TEMPLATES: &str = "
#include <regex>
#include <tuple>
#include <variant>
template <int N, class... T> struct Grown : Grown<N - 1, std::integral_constant<int, N>, T...> {};
template <class... T> struct Grown<0, T...> { std::tuple<T...> all; std::variant<T...> one; };
int sum(Grown<70> a, Grown<70> b) {
    return (a.all < b.all) + std::visit([](auto it) -> int { return it; }, a.one);
}
bool matches(const char *text) { return std::regex_match(text, std::regex(text)); }
";

const PYTHON: &str = "
import json, re, zlib
for round in range(150):
    text = json.dumps([{'key': str(n), 'list': list(range(n % 50))} for n in range(2000)])
    sorted(json.loads(text), key=lambda item: item['key'])
    re.findall(r'[0-9]+, 1', text)
    zlib.compress(text.encode())
";

const JAVASCRIPT: &str = "
const zlib = require('zlib');
for (let round = 0; round < 150; round++) {
    const items = Array.from({ length: 2000 }, (_, n) => ({ key: `${n * 7919 % 2003}`, list: [...Array(n % 50).keys()] }));
    const text = JSON.stringify(items.sort((a, b) => a.key.localeCompare(b.key)));
    JSON.parse(text).filter(item => /1.*3/.test(item.key)).map(item => item.list.reduce((a, b) => a + b, 0));
    zlib.deflateSync(text);
}
";

fn main() {
    isolate_this_program();
    let scratch = Scratch::new();
    scratch.write("work.py", PYTHON);
    scratch.write("work.js", JAVASCRIPT);
    scratch.write(
        "work.cc",
        "#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex(s)); }\n",
    );
    scratch.write("templates.cc", TEMPLATES);
    let root = repository("").display().to_string();
    let gcc = format!(
        "for name in plain rules lifetimes no_cfi; do gcc -O2 -g '{root}'/tests/fixtures/stacks/$name.c; done; g++ -O2 -c work.cc"
    );
    let cargo = format!(
        "cargo build -q --offline --manifest-path '{root}'/Cargo.toml -p serde_derive --target-dir \"$(mktemp -d -p .)\""
    );
    // With `true` the shell forks. perf often fails in a process that has run several programs.
    let (python, node) = ("/usr/bin/python3 work.py; true", "node work.js; true");
    // gofmt keeps the collector busy, and the fixture calls C and is called back.
    let go_work = |name: &str, tools: &str| {
        run(Command::new(format!("{tools}/go"))
            .args(["build", "-buildvcs=false", "-o"])
            .arg(scratch.join(name))
            .current_dir(repository("tests/fixtures/stacks/switches"))
            .env("CGO_CFLAGS", "-O2 -fomit-frame-pointer")
            .env("GOCACHE", "/var/cache/unspool-tests/go"));
        format!(
            "for round in 1 2; do {tools}/gofmt -l /usr/lib/go/src/net/ /usr/lib/go/src/go/types/*.go >/dev/null 2>&1; done; for case in call allocate grow; do ./{name} $case; done"
        )
    };
    let go = go_work("new", &format!("{DEBIAN13}/usr/lib/go-1.24/bin"));
    let old_go = go_work("old", "/usr/bin");
    let everything = format!(
        "({gcc}; {python}) & {node}; {go}; find /usr -name '*.h' | sort | xz >/dev/null; wait"
    );
    let workloads = [
        ("gcc", gcc.as_str()),
        ("cargo", &cargo),
        ("clang", "clang++ -std=c++17 -O2 -c templates.cc; true"),
        ("python3", python),
        ("node", node),
        ("go", &go),
        ("old-go", &old_go),
        ("system", &everything),
    ];

    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let bus = Bus::start();
    let _sysprofd = bus.start_sysprofd();
    for (name, script) in workloads
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("{name}");
        let only = std::env::var("PEER").unwrap_or_default();
        let is_chosen = |it: &Profiler| format!("{it:?}").contains(&only);
        for profiler in Profiler::ALL.into_iter().filter(is_chosen) {
            match profiler.record(&scratch, script, name == "system") {
                Some(verdicts) => println!("  {:10} {verdicts}", format!("{profiler:?}")),
                None => println!(
                    "  {:10} cannot record the whole machine",
                    format!("{profiler:?}")
                ),
            }
        }
    }
}
