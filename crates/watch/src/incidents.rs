//! The flight recorder: a short detailed recording when a trigger says so, with the intervals before it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use unspool_reader::intervals;

use crate::triggers::{Gauge, Trigger};

/// In the folder of captures. Each incident has a folder there, named after its start in UTC.
const INCIDENTS: &str = "incidents";
const NAME: &str = "%Y-%m-%dT%H-%M-%SZ";
const DETAIL: &str = "detail.syscap.zst";
const HISTORY: Duration = Duration::from_secs(300);
/// A condition is of the mean over this time.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const WHILE_RECORDING: Duration = Duration::from_millis(100);

/// What is recorded, when, and where.
pub struct Plan {
    /// Any of them starts a recording.
    pub triggers: Vec<Trigger>,
    /// The least time from the start of one to that of the next.
    pub rest: Duration,
    /// The watch's folder.
    pub dir: PathBuf,
    /// The bytes that all incidents may take. One recording may take a quarter, and so may its history.
    pub room: u64,
    /// It records into the file that is added to its arguments.
    pub recorder: Box<dyn Fn() -> Command + Send>,
    /// What tells the user.
    pub log: fn(&str),
}

/// What the recorder's thread is told.
pub enum Order {
    /// The signal has come.
    Record,
    /// The watch ends.
    End,
}

/// Dropping this ends the recording that is under way, and waits for its file.
pub struct FlightRecorder(pub Sender<Order>, Option<JoinHandle<()>>);

fn size(folder: &Path) -> u64 {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|it| it.metadata())
        .map(|it| it.len())
        .sum()
}

impl Plan {
    /// Oldest first, each with its start.
    fn kept(&self) -> Vec<(SystemTime, PathBuf)> {
        let began = |path: &Path| {
            TimeZone::UTC
                .to_timestamp(DateTime::strptime(NAME, path.file_name()?.to_str()?).ok()?)
                .ok()
        };
        let paths = fs::read_dir(self.dir.join(INCIDENTS))
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path());
        let mut all = Vec::from_iter(paths.filter_map(|it| Some((began(&it)?.into(), it))));
        all.sort();
        all
    }

    /// Removes the oldest until the rest take no more than so many bytes.
    fn make_room(&self, most: u64) {
        let mut taken = 0;
        for (_, path) in self.kept().into_iter().rev() {
            taken += size(&path);
            let _ = (taken > most).then(|| fs::remove_dir_all(path));
        }
    }

    /// The newest first, as far as they fit.
    fn copy_history(&self, to: &Path, since: SystemTime) -> std::io::Result<()> {
        let ((all, mut newest), mut taken) = (intervals::list_with_newest(&self.dir)?, 0);
        for it in all.iter().rev().take_while(|it| it.ended > since) {
            taken += it.size;
            if taken > self.room / 4 {
                break;
            }
            let copy = to.join(it.path.file_name().unwrap_or_default());
            match newest.take_if(|newest| newest.0 == it.path) {
                Some((_, mut file)) => drop(std::io::copy(
                    &mut file,
                    &mut fs::File::options()
                        .write(true)
                        .create_new(true)
                        .mode(0o600)
                        .open(copy)?,
                )?),
                None => drop(fs::copy(&it.path, copy)),
            }
        }
        Ok(())
    }

    /// Says whether the watch goes on.
    fn record(&self, cause: &Trigger, orders: &Receiver<Order>) -> anyhow::Result<bool> {
        let (began, mut goes_on) = (SystemTime::now(), true);
        let folder = self
            .dir
            .join(INCIDENTS)
            .join(Timestamp::try_from(began)?.strftime(NAME).to_string());
        self.make_room(self.room / 2);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        fs::write(folder.join("cause"), format!("{cause}\n"))?;
        let (mut child, mut is_stopped) =
            ((self.recorder)().arg(folder.join(DETAIL)).spawn()?, false);
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            goes_on &= !matches!(orders.recv_timeout(WHILE_RECORDING), Ok(Order::End));
            // Its names are yet to come.
            if (!goes_on || size(&folder) > self.room / 8)
                && !std::mem::replace(&mut is_stopped, true)
            {
                kill(Pid::from_raw(child.id() as i32), Signal::SIGINT)?;
            }
        };
        self.copy_history(&folder, began - HISTORY)?;
        self.make_room(self.room);
        (self.log)(&match status.success() {
            true => format!(
                "after {cause}, a detailed recording is in {}",
                folder.join(DETAIL).display()
            ),
            false => format!("after {cause}, a detailed recording has failed ({status})"),
        });
        Ok(goes_on)
    }

    fn run(&self, mut gauges: Vec<Gauge>, orders: &Receiver<Order>) {
        // A watch that is restarted again and again must rest too.
        let since = self.kept().last().and_then(|it| it.0.elapsed().ok());
        let mut rested =
            Instant::now() + since.map_or(Duration::ZERO, |it| self.rest.saturating_sub(it));
        loop {
            let cause = match orders.recv_timeout(LOOK_EVERY) {
                Ok(Order::Record) if Instant::now() < rested => {
                    (self.log)(
                        "the signal starts no recording, since the last one is more recent than --on-every",
                    );
                    None
                }
                Ok(Order::Record) => Some(Trigger::Signal),
                Err(RecvTimeoutError::Timeout) => gauges
                    .iter_mut()
                    .filter_map(|it| it.is_up().then(|| it.trigger.clone()))
                    .last(),
                _ => return,
            };
            if let Some(cause) = cause.filter(|_| Instant::now() >= rested) {
                rested = Instant::now() + self.rest;
                match self.record(&cause, orders) {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(error) => (self.log)(&format!(
                        "after {cause}, a detailed recording has failed: {error:#}"
                    )),
                }
            }
        }
    }
}

impl FlightRecorder {
    /// Starts its thread.
    pub fn start(plan: Plan) -> anyhow::Result<Self> {
        let mut gauges = Vec::from_iter(plan.triggers.iter().cloned().map(Gauge::new));
        for gauge in &mut gauges {
            match (gauge.total(), &gauge.trigger) {
                (total, Trigger::Pressure(..)) => ensure!(
                    total.is_some(),
                    "this kernel does not tell of pressure; start it with psi=1"
                ),
                (None, Trigger::Use(unit, _)) => (plan.log)(&format!(
                    "{unit} has no cgroup now, and is watched once it has one"
                )),
                _ => {}
            }
        }
        plan.make_room(plan.room);
        let (sender, orders) = mpsc::channel();
        let thread = thread::Builder::new()
            .spawn(move || plan.run(gauges, &orders))
            .context("cannot start a thread")?;
        Ok(Self(sender, Some(thread)))
    }
}

impl Drop for FlightRecorder {
    fn drop(&mut self) {
        let _ = self.0.send(Order::End);
        let _ = self.1.take().map(JoinHandle::join);
    }
}
