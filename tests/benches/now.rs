//! What a first look costs, and reading a `perf.data`: `tests/bench now [stacks|top|perf]`

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use unspool_tests::{
    Running, Scratch, children, debian13, isolate_this_program, median, program, repository, run,
    wait_until, wanted_parts,
};

const ROUNDS: usize = 11;
const PY_SPY: &str = "/var/cache/unspool-tests/pypi/bin/py-spy";
const TOP_SECONDS: u64 = 10;

fn shell(scratch: &Scratch, script: &str) -> Command {
    let (mut command, folder) = (Command::new("sh"), program("unspool").with_file_name(""));
    command
        .args([
            "-c",
            &format!("PATH={}:$PATH; exec {script}", folder.display()),
        ])
        .current_dir(scratch.path());
    command
}

fn seconds(command: &mut Command) -> f64 {
    let began = Instant::now();
    assert!(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .success(),
        "{command:?}"
    );
    began.elapsed().as_secs_f64()
}

fn stacks(scratch: &Scratch) {
    println!("\nMilliseconds for the stacks of sleeping threads");
    scratch.compile("sleepers.c", &["-g", "-pthread"]);
    for threads in [1, 100, 1000] {
        let python = format!(
            "/usr/bin/python3 -c 'import threading, time\nfor _ in range({threads} - 1): threading.Thread(target=time.sleep, args=[999]).start()\ntime.sleep(999)'"
        );
        let programs = [
            (
                "C",
                format!("./sleepers {threads}"),
                ["eu-stack -p".into(), "eu-stack -i -s -p".into()],
            ),
            (
                "Python",
                python,
                [
                    format!("{PY_SPY} dump -p"),
                    format!("{PY_SPY} dump --native -p"),
                ],
            ),
        ];
        for (name, command, peers) in programs {
            let process = Running::start(&mut shell(scratch, &command));
            wait_until("its threads", || {
                unspool_perf::tasks::threads(process.pid()).count() == threads
            });
            print!("  {name:6} {threads:>4}");
            for tool in ["unspool stacks".into(), "unspool stacks --all-lines".into()]
                .into_iter()
                .chain::<[String; 2]>(peers)
            {
                let times = (0..ROUNDS)
                    .map(|_| seconds(&mut shell(scratch, &format!("{tool} {}", process.pid()))));
                print!(
                    " | {} {:.0}",
                    tool.rsplit('/').next().unwrap(),
                    1e3 * median(times.collect())
                );
            }
            println!();
        }
    }
}

/// Of a process and its descendants.
fn cpu_time(pid: i32) -> Duration {
    let own = nix::time::ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid))
        .and_then(|it| it.now());
    own.map(Duration::from).unwrap_or_default() + children(pid).into_iter().map(cpu_time).sum()
}

fn top(scratch: &Scratch) {
    println!("\nPercent of one core that a live view takes, after its start");
    let perf = format!("{:?}", debian13("/usr/bin/perf"));
    for (name, load) in [
        ("idle", "sleep 999"),
        (
            "Python",
            "/usr/bin/python3 -c 'import ast\ntext = open(ast.__file__).read()\nwhile 1: ast.unparse(ast.parse(text))'",
        ),
        (
            "a build",
            "sh -c 'while :; do echo \"#include <regex>\" | g++ -xc++ -c - -o /dev/null; done'",
        ),
    ] {
        let load = Running::start(&mut shell(
            scratch,
            &format!("unshare --pid --kill-child {load}"),
        ));
        print!("  {name:8}");
        for (tool, command) in [
            ("top", "unspool top".into()),
            ("top -p", format!("unspool top -p {}", load.pid())),
            ("top --wall", "unspool top --wall".into()),
            ("perf top -g", format!("{perf} top --stdio -g -F 99 -d 1")),
        ] {
            scratch.write("view", command);
            let mut view = Running::start(
                shell(
                    scratch,
                    "script -qc 'stty rows 50 cols 120; . ./view' /dev/null",
                )
                .stdin(Stdio::piped())
                .stdout(Stdio::null()),
            );
            std::thread::sleep(Duration::from_secs(5));
            let used = || {
                children(view.pid())
                    .into_iter()
                    .map(cpu_time)
                    .sum::<Duration>()
            };
            let before = used();
            std::thread::sleep(Duration::from_secs(TOP_SECONDS));
            print!(
                " | {tool} {:.2}",
                100.0 * (used() - before).as_secs_f64() / TOP_SECONDS as f64
            );
            std::io::Write::write_all(view.0.stdin.as_mut().unwrap(), b"q\n").unwrap();
            assert!(view.wait().success(), "{tool}");
        }
        println!();
    }
}

fn perf(scratch: &Scratch) {
    println!(
        "\nA build under `perf record --call-graph dwarf`: samples, those that reach a thread's start, and seconds to read them"
    );
    let perf = |words: &str| {
        let mut perf = debian13("/usr/bin/perf");
        perf.args(words.split(' '))
            .current_dir(scratch.path())
            .env("HOME", scratch.path());
        perf
    };
    let build = format!(
        "cargo build --offline --locked -p unspool-capture --target-dir {} --manifest-path {}",
        scratch.join("target").display(),
        repository("Cargo.toml").display()
    );
    let mut record = perf(&format!(
        "record -q -N -o perf.data -e cpu-clock -F 499 --call-graph dwarf,32768 -- {build}"
    ));
    run(record.envs(std::env::vars_os()));
    let is_root = |name: &str| {
        // perf leaves out the last frame or two.
        [
            "_start",
            "clone",
            "clone3",
            "_dl_start_user",
            "start_thread",
            "libc_start_call_main",
        ]
        .contains(&name.trim_start_matches("__GI_").trim_start_matches("__"))
    };
    let folded = run(&mut shell(scratch, "unspool export --no-inlines perf.data"));
    let rows = folded
        .lines()
        .filter_map(|it| it.rsplit_once(' '))
        .filter(|it| it.0.split(';').nth(1).is_some_and(is_root));
    let report: Value = serde_json::from_str(&run(&mut shell(
        scratch,
        "unspool report --json --no-inlines perf.data",
    )))
    .unwrap();
    let time = |flags| {
        median(
            (0..3)
                .map(|_| {
                    seconds(&mut shell(
                        scratch,
                        &format!("unspool export {flags} perf.data"),
                    ))
                })
                .collect(),
        )
    };
    println!(
        "  unspool export {} {} {:.2} ({:.2} with inlined functions)",
        report["samples"],
        rows.map(|it| it.1.parse::<u64>().unwrap()).sum::<u64>(),
        time("--no-inlines"),
        time("")
    );
    let began = Instant::now();
    let text = run(&mut perf(
        "script --no-inline --max-stack 8000 -F comm,ip,sym",
    ));
    let (time, samples) = (began.elapsed().as_secs_f64(), text.trim_end().split("\n\n"));
    let whole = samples
        .clone()
        .filter(|it| it.split_whitespace().last().is_some_and(is_root));
    println!(
        "  perf script    {} {} {time:.2} ({:.2} with inlined functions)",
        samples.count(),
        whole.count(),
        seconds(&mut perf("script"))
    );
}

fn main() {
    isolate_this_program();
    wanted_parts([
        ("stacks", stacks as fn(&Scratch)),
        ("top", top),
        ("perf", perf),
    ])
    .for_each(|part| part(&Scratch::new()));
}
