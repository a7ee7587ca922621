//! The user's clock, which only the file broker can read: the reader has no time zone.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use jiff::{Timestamp, Zoned};
use serde::{Deserialize, Serialize};

/// One time for the whole command, so that two others stay as far apart as they were given.
pub fn now() -> &'static Zoned {
    static NOW: LazyLock<Zoned> = LazyLock::new(Zoned::now);
    &NOW
}

/// A time as the user's clock shows it.
pub fn on_clock(time: SystemTime) -> String {
    let time = Timestamp::try_from(time).unwrap_or_default();
    let local = time.to_zoned(now().time_zone().clone());
    local.strftime("%F %T").to_string()
}

/// One end of a [`Period`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bound {
    /// From the start of the recording.
    Offset(Duration),
    /// By the clock.
    Clock(SystemTime),
}

/// The times of `--from` and `--to`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Period(pub [Option<Bound>; 2]);

impl Period {
    /// Refuses one that ends before it begins.
    pub fn check(self) -> anyhow::Result<Self> {
        match self.0 {
            [Some(Bound::Offset(from)), Some(Bound::Offset(to))] if from >= to => {
                bail!("--from must be earlier than --to")
            }
            [Some(Bound::Clock(from)), Some(Bound::Clock(to))] if from >= to => bail!(
                "--from ({}) must be earlier than --to ({}); a time without a date is the latest that has passed",
                on_clock(from),
                on_clock(to)
            ),
            _ => Ok(self),
        }
    }

    /// Which of a folder's intervals it needs. Times from the start count from the first that is read.
    pub fn by_clock(self) -> [Option<SystemTime>; 2] {
        let times = self.0.map(|it| match it? {
            Bound::Clock(time) => Some(Some(time)),
            Bound::Offset(_) => Some(None),
        });
        times.map(|it| it.flatten().filter(|_| !times.contains(&Some(None))))
    }

    /// From the start of a capture.
    pub fn offsets(self, began: Option<SystemTime>) -> anyhow::Result<[Option<Duration>; 2]> {
        let offset = |bound| match bound {
            Bound::Offset(offset) => Ok(offset),
            Bound::Clock(time) => began
                .map(|it| time.duration_since(it).unwrap_or_default())
                .context("the capture does not say when it began"),
        };
        let [from, to] = self.0.map(|it| it.map(offset).transpose());
        Ok([from?, to?])
    }
}
