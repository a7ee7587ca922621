//! A time in `--from` and `--to`: from the start of the recording, or by the clock.

use std::str::FromStr;
use std::time::SystemTime;

use jiff::{Timestamp, Zoned, civil};
use unspool_reader::Bound;

use crate::values;

/// It stays text, since the reader parses the same flags and has no time zone.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeFlag(String);

/// A time without a date is the latest that has passed.
fn resolve_at(text: &str, now: &Zoned) -> Option<SystemTime> {
    let (text, lower) = (text.trim(), text.trim().to_lowercase());
    if lower == "now" {
        return Some(now.timestamp().into());
    }
    if let Some(span) = lower.strip_suffix("ago") {
        return SystemTime::from(now.timestamp()).checked_sub(values::duration(span).ok()?);
    }
    let local = |time: civil::DateTime| now.time_zone().to_timestamp(time).ok();
    let latest = || {
        let padding = if text.find(':')? == 1 { "0" } else { "" };
        let today = (now.date()).to_datetime(format!("{padding}{text}").parse().ok()?);
        let passed = local(today).filter(|&it| it <= now.timestamp());
        passed.or_else(|| local(today.yesterday().ok()?))
    };
    let dated = || local(text.parse().ok().filter(|_| text.contains('-'))?);
    let exact = text.parse::<Timestamp>().ok();
    exact.or_else(dated).or_else(latest).map(Into::into)
}

fn bound_at(text: &str, now: &Zoned) -> Option<Bound> {
    let offset = values::duration(text).ok().map(Bound::Offset);
    offset.or_else(|| resolve_at(text, now).map(Bound::Clock))
}

impl TimeFlag {
    /// What it stands for, which only the file broker can tell.
    pub fn bound(flag: &Option<Self>) -> Option<Bound> {
        bound_at(&flag.as_ref()?.0, unspool_reader::now())
    }
}

impl FromStr for TimeFlag {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bound = bound_at(text, &Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC));
        bound.map(|_| Self(text.into())).ok_or("expected a time from the start, such as 1.5s or 2m; or by the clock, such as 14:05, '2026-01-31 14:05' or '10m ago'")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clock_times_are_local_and_in_the_past() {
        let now: Zoned = "2026-03-01T10:30:00+02:00[+02:00]".parse().unwrap();
        for (text, utc) in [
            ("10m ago", "2026-03-01T08:20:00Z"),
            ("10M AGO", "2026-03-01T08:20:00Z"),
            (" Now", "2026-03-01T08:30:00Z"),
            ("1h 30m ago", "2026-03-01T07:00:00Z"),
            ("9:05", "2026-03-01T07:05:00Z"),
            ("23:59:30", "2026-02-28T21:59:30Z"),
            ("2026-01-31 14:05", "2026-01-31T12:05:00Z"),
            ("2026-01-31", "2026-01-30T22:00:00Z"),
            ("2026-01-31T14:05:00Z", "2026-01-31T14:05:00Z"),
        ] {
            let expected = utc.parse::<Timestamp>().unwrap().into();
            assert_eq!(resolve_at(text, &now), Some(expected), "{text}");
        }
        for text in ["soon", "25:00", "ago", "1405x"] {
            assert!(text.parse::<TimeFlag>().is_err());
        }
    }
}
