//! How true and how cheap the frames of languages are: `tests/bench languages [chains|real|cost]`
//!
//! The true chains are those in the sources of `tests/fixtures/languages`.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;
use unspool_tests::{Running, Scratch, isolate_this_program, program, repository, run, wait_until};

const CACHE: &str = "/var/cache/unspool-tests";
const ROUNDS: usize = 11;
const PYTHON_CHAIN: &str =
    "<module>;plain;Outer.__init__;Outer.größe;Outer.größe.<locals>.inner;spin";
const JAVA_CHAIN: &str = "Chain.main;Chain.plain;Chain.outer;Chain$Inner.run;Chain.spin";
const JDKS: [(&str, &str); 2] = [
    ("17", "/usr/lib/jvm/java-17-openjdk-amd64"),
    ("21", "/var/cache/unspool-tests/jdk21"),
];

struct Bench(Scratch);

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn seconds_of_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

impl Bench {
    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        let line = line.replace(
            "RECORD",
            &format!(
                "{} record -q --force --runtime-flags",
                program("unspool").display()
            ),
        );
        command.args(["-c", &format!("exec {}", line.replace("CACHE", CACHE))]);
        command.current_dir(self.0.path()).stderr(Stdio::null());
        command
    }

    /// The percentage of the samples whose stack passes `among` that also pass `wanted`.
    fn share(&self, among: impl Fn(&str) -> bool, wanted: impl Fn(&str) -> bool) -> String {
        let mut export = Command::new(program("unspool"));
        export.args("export --no-debuginfod --label-cut-off --frames language".split(' '));
        let folded = run(export.current_dir(self.0.path()));
        let (mut all, mut good) = (0.0, 0.0);
        for (stack, count) in folded.lines().filter_map(|it| it.rsplit_once(' ')) {
            let (stack, count) = (format!("{stack};"), count.parse::<f64>().unwrap());
            all += count * f64::from(among(&stack));
            good += count * f64::from(among(&stack) && wanted(&stack));
        }
        format!("{:>6.2} of {all}", 100.0 * good / all)
    }

    fn chains(&self) {
        println!(
            "\nKnown chains, 3 s: % of the samples below the outermost function of the fixture that have the exact chain"
        );
        let mut cases = vec![(
            "Debian's Python".into(),
            "/usr/bin/python3 chain.py".into(),
            PYTHON_CHAIN,
        )];
        cases.extend((10..=14).map(|it| {
            (
                format!("Python 3.{it}"),
                format!("CACHE/python3.{it}/bin/python chain.py"),
                PYTHON_CHAIN,
            )
        }));
        for (version, home) in JDKS {
            cases.extend(["", "-Xint"].map(|it| {
                (
                    format!("JDK {version} {it}"),
                    format!("{home}/bin/java {it} Chain"),
                    JAVA_CHAIN,
                )
            }));
        }
        for flags in [
            "",
            "--no-turbo-inlining",
            "--no-opt",
            "--no-opt --no-sparkplug",
        ] {
            cases.push((
                format!("node {flags}"),
                format!("node {flags} chain.js"),
                "plain;inner;spin",
            ));
        }
        for (name, command, chain) in cases {
            run(&mut self.shell(&format!("RECORD -- {command} plain 3")));
            let is_hot = |it: &str| {
                it.contains("plain;") || it.contains("spin;") || it.contains(";[unknown")
            };
            let is_exact = |it: &str| it.contains(&format!(";{chain};")) && !it.contains(";[");
            println!("  {name:32}{}", self.share(is_hot, is_exact));
        }
    }

    fn whole(&self, name: &str) {
        let is_whole = |it: &str| !it.contains(";[cut off") && !it.contains(";[unknown ");
        println!("  {name:32}{}", self.share(|_| true, is_whole));
    }

    fn real(&self) {
        println!(
            "\nReal programs: % of all samples that are whole, and have no mark of unknown frames"
        );
        run(Command::new("ip").args(["link", "set", "lo", "up"]));
        let mut server =
            Running::start(&mut self.shell("RECORD -- CACHE/pypi/bin/python real.py serve"));
        wait_until("the server", || {
            std::net::TcpStream::connect("127.0.0.1:8080").is_ok()
        });
        run(&mut self.shell("CACHE/pypi/bin/python real.py fetch"));
        server.signal(Signal::SIGTERM);
        server.wait();
        self.whole("Flask under load");
        run(&mut self.shell("RECORD -- CACHE/pypi/bin/python real.py numbers"));
        self.whole("NumPy");

        run(&mut self.shell("/usr/bin/python3 -m zipfile -e CACHE/jdk21/lib/jvm/lib/src.zip jdk"));
        // This module's source is in both versions' language.
        let sources = "$(find jdk/java.xml/javax jdk/java.xml/org -name '*.java')";
        for (version, home) in JDKS {
            let javac = format!(
                "{home}/bin/javac -nowarn -implicit:none -d {version} --patch-module java.xml=jdk/java.xml"
            );
            let _ = fs::remove_file(self.0.join("jdk/java.xml/module-info.java"));
            let _ = self.shell(&format!("RECORD -- {javac} {sources}")).status();
            self.whole(&format!("javac {version}"));
        }
        let typescript = "CACHE/node/node_modules/typescript/lib";
        let check = format!(
            "node {typescript}/tsc.js --noEmit --allowJs --checkJs {typescript}/_tsserver.js"
        );
        self.shell(&format!("RECORD -- {check}")).output().unwrap();
        self.whole("the TypeScript compiler");
    }

    /// The turns that a program makes, the % of time that is taken from it, and the CPU time of a
    /// profiler that is attached to it.
    fn attached(&self, python: &str, profiler: Option<&str>) -> [f64; 3] {
        let mut process =
            Running::start(&mut self.shell(&format!("{python} real.py turns >turns")));
        sleep(Duration::from_millis(300));
        let before = seconds_of_children();
        if let Some(profiler) = profiler {
            self.shell(&profiler.replace("PID", &process.pid().to_string()))
                .output()
                .unwrap();
        } else {
            sleep(Duration::from_secs(4));
        }
        let used = seconds_of_children() - before;
        process.wait();
        let printed = fs::read_to_string(self.0.join("turns")).unwrap();
        let (turns, taken) = printed.trim().split_once(' ').unwrap();
        [turns.parse().unwrap(), taken.parse().unwrap(), used]
    }

    fn cost(&self) {
        println!(
            "\nAttached for 4 s at 1 kHz to a Python program 40 frames deep: % slower; % of its time taken; ms of the profiler's CPU"
        );
        let spy = "CACHE/pypi/bin/py-spy record -r 1000 -d 4 -f raw -o spied -p PID";
        let profilers = [
            ("unspool", "RECORD -F 1000 -d 4s -p PID".to_owned()),
            ("py-spy --native", format!("{spy} --native")),
            ("py-spy --nonblocking", format!("{spy} --nonblocking")),
        ];
        for python in ["/usr/bin/python3", "CACHE/python3.13/bin/python"] {
            let mut figures = profilers.each_ref().map(|_| Vec::new());
            for round in 0..ROUNDS {
                let alone = self.attached(python, None);
                // The peers are so far off that fewer rounds do.
                let count = if round < 3 { profilers.len() } else { 1 };
                for ((_, profiler), rows) in profilers.iter().zip(&mut figures).take(count) {
                    let [turns, taken, used] = self.attached(python, Some(profiler));
                    rows.push([
                        100.0 * (alone[0] / turns - 1.0),
                        taken - alone[1],
                        1e3 * used,
                    ]);
                }
            }
            println!("  {python}");
            for ((name, _), rows) in profilers.iter().zip(figures) {
                let [slower, taken, used] =
                    [0, 1, 2].map(|at| median(rows.iter().map(|row| row[at]).collect()));
                println!("    {name:28}{slower:>7.1}{taken:>7.1}{used:>7.0}");
            }
        }
    }
}

fn main() {
    isolate_this_program();
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    let bench = Bench(Scratch::new());
    for name in ["chain.py", "real.py", "chain.js", "Chain.java"] {
        fs::copy(
            repository("tests/fixtures/languages").join(name),
            bench.0.join(name),
        )
        .unwrap();
    }
    run(&mut bench.shell(&format!("{}/bin/javac Chain.java", JDKS[0].1)));
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    for (name, part) in [
        ("chains", Bench::chains as fn(&Bench)),
        ("real", Bench::real),
        ("cost", Bench::cost),
    ] {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            part(&bench);
        }
    }
}
