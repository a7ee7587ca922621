//! The user's clock, which only the file broker can read: the reader has no time zone.

use std::sync::LazyLock;
use std::time::SystemTime;

use jiff::{Timestamp, Zoned};

/// One time for the whole command, so that two others stay as far apart as they were given.
pub fn now() -> &'static Zoned {
    static NOW: LazyLock<Zoned> = LazyLock::new(Zoned::now);
    &NOW
}

/// A time as the user's clock shows it.
pub fn on_clock(time: SystemTime) -> String {
    let local = Timestamp::try_from(time)
        .unwrap_or_default()
        .to_zoned(now().time_zone().clone());
    local.strftime("%F %T").to_string()
}
