//! What the machine does while it is recorded.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use unspool_tests::{Running, Scratch, repository};

const MOST_LIBRARIES: usize = 300;

#[derive(Clone, Copy)]
pub enum Load {
    Steady,
    Gcc,
    Cargo,
    Brief,
    Huge,
    Crowd(usize),
    Idlers(usize),
    Libraries(usize),
}

pub struct Loads {
    pub scratch: Scratch,
}

/// A process group, which is killed when this is dropped.
pub struct Group(Running);

impl Drop for Group {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.0.pid()), Signal::SIGKILL).unwrap();
    }
}

impl Loads {
    pub fn build() -> Self {
        let scratch = Scratch::new();
        let library = scratch.compile("stacks/plugin.c", &["-shared", "-fPIC"]);
        for number in 0..MOST_LIBRARIES {
            std::fs::copy(&library, scratch.join(format!("lib{number}.so"))).unwrap();
        }
        scratch.compile("load.c", &[]);
        Self { scratch }
    }

    /// A line of the shell that compiles our C fixtures once, and some C++.
    pub fn gcc_build(&self) -> String {
        let source = "#include <map>\n#include <string>\nstd::map<std::string, int> m;\nint f(const char *s) { return m[s]++; }\n";
        let (cpp, fixtures) = (
            self.scratch.write("map.cc", source),
            repository("tests/fixtures"),
        );
        let c = format!(
            "'{0}'/load.c '{0}'/stacks/rules.c '{0}'/stacks/lifetimes.c",
            fixtures.display()
        );
        format!(
            "for file in {c} {}; do gcc -O2 -g -c \"$file\" -o /dev/null; done",
            cpp.display()
        )
    }

    /// A line of the shell that builds `serde_derive`, and what it depends on, from nothing.
    pub fn cargo_build(&self) -> String {
        format!(
            "folder=$(mktemp -dp .); cargo build -q --offline --manifest-path '{}' -p serde_derive --target-dir $folder; rm -r $folder",
            repository("Cargo.toml").display()
        )
    }

    pub fn start(&self, load: Load) -> Group {
        let cores = std::thread::available_parallelism().unwrap().get();
        let on_every_core =
            |line: &str| format!("while :; do {line}; done &\n").repeat(cores) + "wait";
        let script = match load {
            Load::Steady => on_every_core("./load forever"),
            Load::Gcc => on_every_core(&self.gcc_build()),
            Load::Cargo => on_every_core(&self.cargo_build()),
            Load::Brief => on_every_core("./load ms 2"),
            Load::Huge => on_every_core(
                "node -e 0; echo 'fn main() {}' | rustc --emit=obj -o $(mktemp -dp .)/main.o -",
            ),
            Load::Crowd(count) => format!("./load crowd {count}"),
            Load::Idlers(count) => format!("./load idlers {count}"),
            Load::Libraries(count) => {
                let paths: String = (0..count)
                    .map(|number| format!(" ./lib{number}.so"))
                    .collect();
                on_every_core(&format!("./load libraries{paths}"))
            }
        };
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .current_dir(self.scratch.path())
            .env("TMPDIR", self.scratch.path());
        Group(Running::start(shell.process_group(0).stdout(Stdio::null())))
    }
}
