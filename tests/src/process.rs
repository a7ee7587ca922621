//! Running programs, watching them, and waiting.

use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Long enough for a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}: {error}; run tests/setup"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let status = output.status;
    assert!(status.success(), "{command:?}: {status}\n{stdout}{stderr}");
    stdout
}

/// Waits until `probe` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A child process. Dropping this kills it.
pub struct Running(pub Child);

impl Running {
    /// Starts a command.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot run {command:?}: {error}; run tests/setup"),
        }
    }

    /// Its process id.
    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// Whether it has yet to exit.
    pub fn is_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A field of `/proc/PID/status`, if the process exists.
pub fn status_field(pid: i32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().into()))
}

/// The children of a process, zombies included.
pub fn children(parent: i32) -> Vec<i32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| status_field(pid, "PPid") == Some(parent.to_string()))
        .collect()
}

/// How many descriptors a process has open.
pub fn open_descriptors(pid: i32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Prints a soak's early and late readings, and fails if one has risen by more than its slack.
pub fn assert_flat(names: &[&str], slack: &[usize], [early, late]: [&[usize]; 2]) {
    let grew = (0..names.len()).filter(|&column| {
        let (before, after) = (early[column], late[column]);
        println!("{:>14}: {before} early, {after} late", names[column]);
        after > before + slack[column]
    });
    assert_eq!(grew.count(), 0, "something grew");
    println!("flat");
}

/// Whether any of a process's code differs from its file's, as it does where a probe is.
pub fn has_probes(pid: i32) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
    let differs = |line: &str| {
        let fields = Vec::from_iter(
            line.split([' ', '-'])
                .flat_map(|it| u64::from_str_radix(it, 16)),
        );
        let read = |path: String, offset| {
            let mut bytes = vec![0; (fields[1] - fields[0]) as usize];
            let file = std::fs::File::open(path).ok()?;
            std::os::unix::fs::FileExt::read_exact_at(&file, &mut bytes, offset)
                .ok()
                .map(|()| bytes)
        };
        let (memory, file) = (
            read(format!("/proc/{pid}/mem"), fields[0]),
            read(line[line.find('/')?..].into(), fields[2]),
        );
        Some(memory? != file?)
    };
    maps.lines()
        .filter(|it| it.contains(" r-xp "))
        .any(|it| differs(it) == Some(true))
}
