//! The share of whole stacks on real software, beside Sysprof 48, perf and samply:
//! `tests/bench accuracy [WORKLOAD...]`
//!
//! One judge serves all four: a stack is whole if its outermost frame is code that has no caller.
//! Samples with no user frame are left out.

mod judge;
mod profilers;

use profilers::Profiler;
use unspool_tests::{Bus, Scratch, isolate_this_program, repository};

/// Go 1.24's, which `tests/bench` installs. Debian 12's is from Go 1.19.
const GOFMT: &str = "/var/cache/unspool-tests/gofmt";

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
    let root = repository("").display().to_string();
    let gcc = format!(
        "for name in plain rules lifetimes no_cfi; do gcc -O2 -g '{root}'/tests/fixtures/stacks/$name.c; done; g++ -O2 -c work.cc"
    );
    let cargo = format!(
        "cargo build -q --offline --manifest-path '{root}'/Cargo.toml -p unspool-capture --target-dir \"$(mktemp -d -p .)\""
    );
    // With `true` the shell forks. perf often fails in a process that has run several programs.
    let (python, node) = ("/usr/bin/python3 work.py; true", "node work.js; true");
    let format_go = |gofmt: &str| {
        format!(
            "for round in 1 2; do {gofmt} -l \"$(go env GOROOT)\"/src/net/ \"$(go env GOROOT)\"/src/go/types/*.go >/dev/null 2>&1; done; true"
        )
    };
    let (go, old_go) = (format_go(GOFMT), format_go("gofmt"));
    let everything = format!(
        "({gcc}; {python}) & {node}; {go}; find /usr -name '*.h' | sort | xz >/dev/null; wait"
    );
    let workloads = [
        ("gcc", gcc.as_str()),
        ("cargo", &cargo),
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
        for profiler in Profiler::ALL {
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
