//! Made-up captures, and running the command on them.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;
use unspool_capture::bundle::{self, FileNames, NamedFunction};
use unspool_capture::*;

pub const SECOND: i64 = 1_000_000_000;
// Return addresses into the functions of `app`, each of which takes 0x100 bytes.
pub const MAIN: u64 = 0x1010;
pub const PARSE: u64 = 0x1110;
pub const HASH: u64 = 0x1210;
pub const SYS_READ: u64 = 0xffff_ffff_8100_0010;
pub const SYSPROF_VERSION: &str = "org.gnome.sysprof.version";

pub struct Made(pub Writer<Vec<u8>>);

pub fn at(seconds: i64, pid: i32) -> Stamp {
    Stamp {
        time: seconds * SECOND,
        cpu: 0,
        pid,
    }
}

impl Made {
    /// Process 10 runs `app` from the start.
    pub fn new() -> Self {
        let mut made = Self(Writer::new(Vec::new(), 0).unwrap());
        made.exec(at(0, 10), "/gone/app", &["main", "parse", "hash", ""]);
        made.0
            .file(
                at(0, -1),
                "/proc/kallsyms",
                b"ffffffff81000000 T sys_read\n",
            )
            .unwrap();
        made
    }

    pub fn exec(&mut self, stamp: Stamp, path: &str, names: &[&str]) {
        self.0.process(stamp, format!("{path} --flag")).unwrap();
        let map = Map {
            start: 0x1000,
            end: 0x2000,
            path: path.as_bytes(),
            ..Map::default()
        };
        self.0.map(stamp, &map).unwrap();
        let functions = (0..)
            .zip(names)
            .map(|(n, &name)| NamedFunction::new(n * 0x100, 0x100, name));
        let mut names = FileNames::default();
        (names.path, names.functions) = (path.into(), functions.collect());
        self.0
            .file(stamp, bundle::NAMES_PATH, &bundle::encode_names([&names]))
            .unwrap();
    }

    pub fn whole(&mut self, stamp: Stamp, count: usize, stack: &[u64]) {
        (0..count).for_each(|_| {
            self.0
                .measured_sample(stamp, stamp.pid, StackEnd::Whole, stack, Measure::default())
                .unwrap()
        });
    }

    /// Ten samples: with recursion, with a kernel frame, and one cut off in another thread.
    pub fn usual() -> Self {
        let mut made = Self::new();
        for id in [metadata_id::RECORDING, SYSPROF_VERSION] {
            made.0.metadata(at(0, -1), id, "").unwrap();
        }
        made.whole(at(1, 10), 4, &[HASH, PARSE, MAIN]);
        made.whole(at(2, 10), 3, &[PARSE, PARSE, PARSE, MAIN]);
        made.whole(at(3, 10), 2, &[KERNEL_MARKER, SYS_READ, USER_MARKER, MAIN]);
        made.0
            .metadata(at(0, 11), metadata_id::THREAD, "worker")
            .unwrap();
        made.0
            .measured_sample(
                at(4, 10),
                11,
                StackEnd::CopyRanOut,
                &[HASH],
                Measure::default(),
            )
            .unwrap();
        made
    }

    pub fn save(self) -> Saved {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("unspool.syscap"), self.0.into_inner()).unwrap();
        Saved(folder)
    }
}

pub struct Saved(pub TempDir);

impl Saved {
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unspool"));
        command.args(arguments.split(' ')).current_dir(&self.0);
        command.env_remove("DEBUGINFOD_URLS").env("NO_COLOR", "1");
        command
    }

    pub fn output(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    pub fn text(&self, arguments: &str) -> String {
        let output = self.output(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn error(&self, arguments: &str) -> String {
        let output = self.output(arguments);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The name, self and total of each row under `key`.
    pub fn rows(&self, arguments: &str, key: &str) -> Value {
        let report: Value = serde_json::from_str(&self.text(arguments)).unwrap();
        let rows = report[key].as_array().unwrap().iter();
        rows.map(|row| json!([row["name"], row["self"], row["total"]]))
            .collect()
    }
}
