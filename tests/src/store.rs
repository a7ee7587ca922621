//! A profile store for `unspool watch`: `tests/fixtures/store.py`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::{Running, Scratch, repository, wait_for};

/// The Python that has the protocols' own packages.
pub const STORES_PYTHON: &str = "/var/cache/unspool-tests/stores/bin/python";

/// A running store.
pub struct Store {
    _server: Running,
    scratch: Scratch,
    /// Where it listens, on 127.0.0.1.
    pub port: u16,
}

impl Store {
    /// One that gives these answers in turn, and then stays with the last.
    pub fn start(answers: &str) -> Self {
        Self::start_in(Scratch::new(), answers)
    }

    /// As [`Store::start`], in a folder that may have certificates.
    pub fn start_in(scratch: Scratch, answers: &str) -> Self {
        let mut command = Command::new(STORES_PYTHON);
        command
            .arg(repository("tests/fixtures/store.py"))
            .arg(scratch.path());
        let server = Running::start(command.args(answers.split_whitespace()));
        let port = wait_for("the store's port", || {
            fs::read_to_string(scratch.join("port"))
                .ok()?
                .strip_suffix('\n')?
                .parse()
                .ok()
        });
        Self {
            _server: server,
            scratch,
            port,
        }
    }

    /// Its address without TLS.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A path in its folder.
    pub fn join(&self, name: &str) -> PathBuf {
        self.scratch.join(name)
    }

    /// The requests that it has decoded so far.
    pub fn requests(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.join("requests")).unwrap_or_default();
        let lines = text.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        lines.map(|it| serde_json::from_str(it).unwrap()).collect()
    }

    /// The series of all requests.
    pub fn series(&self) -> Vec<Value> {
        let all = self.requests().into_iter();
        all.flat_map(|it| it["series"].as_array().unwrap().clone())
            .collect()
    }

    /// The nanoseconds that OTLP has brought in the stacks that are wanted, by labels and frames.
    pub fn cpu_time(&self, wanted: impl Fn(&Value, &str) -> bool) -> u64 {
        let of = |series: &Value| -> u64 {
            let stacks = series["stacks"].as_array().into_iter().flatten();
            let stacks = stacks.filter(|it| wanted(&series["labels"], it[0].as_str().unwrap()));
            stacks.map(|it| it[1].as_u64().unwrap()).sum()
        };
        self.series().iter().map(of).sum()
    }
}
