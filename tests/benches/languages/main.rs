//! How true and how cheap the frames of languages are: `tests/bench languages [chains|real|shares|cost|goroutines|ruby|php|dotnet]`

mod chains;
mod cost;
mod goroutines;
mod real;
mod shares;
mod web;

use std::process::{Command, Stdio};

use unspool_tests::{
    Running, Scratch, isolate_this_program, program, repository, run, wanted_parts,
};

const CACHE: &str = "/var/cache/unspool-tests";
const PYTHONS: [&str; 8] = [
    "3.10", "3.11", "3.12", "3.13", "3.14", "3.15", "3.13t", "3.14t",
];
const JDKS: [&str; 5] = ["8", "11", "17", "21", "25"];
const NODES: [&str; 4] = ["20", "22", "24", "26"];
/// Debian 12's, which is 1.19, and the machine's own.
const GOS: [&str; 2] = ["/usr/bin/go", "go"];

struct Bench(Scratch);

fn python(version: &str) -> String {
    format!("env PYTHONPATH=CACHE/django CACHE/python{version}/bin/python")
}

fn node(version: &str) -> String {
    format!("env NODE_PATH=CACHE/node/node_modules CACHE/node{version}/bin/node")
}

fn jdk(version: &str, tool: &str) -> String {
    match version {
        "17" => format!("/usr/lib/jvm/java-17-openjdk-amd64/bin/{tool}"),
        _ => format!("CACHE/jdk{version}/bin/{tool}"),
    }
}

impl Bench {
    fn shell(&self, line: &str) -> Command {
        let record = format!("{} record -q --force", program("unspool").display());
        let line = line
            .replace("RECORD", &record)
            .replace("CACHE/", &format!("{CACHE}/"));
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("exec {line}")])
            .env("GOCACHE", format!("{CACHE}/go"));
        command.current_dir(self.0.path()).stderr(Stdio::null());
        command
    }

    fn run(&self, line: &str) -> String {
        run(&mut self.shell(line))
    }

    /// It may fail.
    fn attempt(&self, line: &str) {
        self.shell(line).output().unwrap();
    }

    fn start(&self, line: &str) -> Running {
        Running::start(self.shell(line).stdout(Stdio::null()))
    }

    /// Builds a fixture, and gives Go's version.
    fn build_go(&self, go: &str, source: &str) -> String {
        self.run(&format!("{go} build -ldflags=-s -o program {source}"));
        self.run(&format!("{go} env GOVERSION")).trim().into()
    }

    /// The stacks of the last recording, each with a semicolon at its end, and their samples.
    fn stacks(&self, frames: &str) -> Vec<(String, f64)> {
        let export = "export --no-debuginfod --no-kernel --label-cut-off --frames";
        let folded = self.run(&format!(
            "{} {export} {frames}",
            program("unspool").display()
        ));
        let rows = folded.lines().filter_map(|it| it.rsplit_once(' '));
        rows.map(|(stack, count)| (format!("{stack};"), count.parse().unwrap()))
            .collect()
    }

    /// The percentage of the samples whose stack passes `among` that also pass `wanted`.
    fn share(
        &self,
        frames: &str,
        among: impl Fn(&str) -> bool,
        wanted: impl Fn(&str) -> bool,
    ) -> String {
        let all = Vec::from_iter(self.stacks(frames).into_iter().filter(|it| among(&it.0)));
        let good: f64 = all.iter().filter(|it| wanted(&it.0)).map(|it| it.1).sum();
        let all: f64 = all.iter().map(|it| it.1).sum();
        format!("{:>7.2} of {all:<6}", 100.0 * good / all)
    }
}

fn main() {
    isolate_this_program();
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    run(Command::new("ip").args(["link", "set", "lo", "up"]));
    let (bench, fixtures) = (
        Bench(Scratch::new()),
        repository("tests/fixtures/languages"),
    );
    bench.run(&format!("cp -r {}/. .", fixtures.display()));
    bench.run(&format!(
        "{} -d . -cp 'CACHE/jars/*' Chain.java gaps/Gaps.java servers/Server.java",
        jdk("8", "javac")
    ));
    // Every JDK can compile this part of the oldest one's source.
    bench.run("/usr/bin/python3 -m zipfile -e CACHE/jdk8/src.zip jdk");
    bench.run("/usr/bin/python3 -m zipfile -e CACHE/jars/async-profiler-4.1.jar async-profiler");
    let parts: [(_, fn(&Bench)); 8] = [
        ("chains", chains::print),
        ("real", real::print),
        ("shares", shares::print),
        ("cost", cost::print),
        ("goroutines", goroutines::print),
        ("ruby", web::ruby),
        ("php", web::php),
        ("dotnet", web::dotnet),
    ];
    wanted_parts(parts).for_each(|part| part(&bench));
}
