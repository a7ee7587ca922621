//! A time in `--from` and `--to`: from the start of the recording, or by the clock.

use std::time::{Duration, SystemTime};

use jiff::{Timestamp, Zoned, civil};

use crate::values;

#[derive(Clone, Debug)]
pub enum Moment {
    Offset(Duration),
    /// The reader has no time zone, so it keeps the text and asks its file broker.
    Clock(String),
}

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
        let time = text
            .contains(':')
            .then(|| format!("{}{text}", &"0"[usize::from(text.find(':') != Some(1))..]));
        let today = now.date().to_datetime(time?.parse().ok()?);
        local(today)
            .filter(|&it| it <= now.timestamp())
            .or_else(|| local(today.yesterday().ok()?))
    };
    let dated = || {
        text.contains('-')
            .then(|| local(text.parse().ok()?))
            .flatten()
    };
    text.parse::<Timestamp>()
        .ok()
        .or_else(dated)
        .or_else(latest)
        .map(Into::into)
}

/// The time that a [`Moment::Clock`] stands for. One without a date is the latest that has passed.
pub fn resolve(text: &str) -> Option<SystemTime> {
    resolve_at(text, unspool_reader::now())
}

impl Moment {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let offset = values::duration(text).ok().map(Self::Offset);
        let clock = || {
            resolve_at(text, &Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC))
                .map(|_| Self::Clock(text.into()))
        };
        offset.or_else(clock).ok_or("expected a time from the start, such as 1.5s or 2m; or by the clock, such as 14:05, '2026-01-31 14:05' or '10m ago'")
    }

    /// In the file broker.
    pub fn by_clock(&self) -> Option<SystemTime> {
        match self {
            Self::Offset(_) => None,
            Self::Clock(text) => resolve(text),
        }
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
            assert_eq!(
                resolve_at(text, &now),
                Some(utc.parse::<Timestamp>().unwrap().into()),
                "{text}"
            );
        }
        assert!(
            ["soon", "25:00", "ago", "1405x"]
                .iter()
                .all(|it| Moment::parse(it).is_err())
        );
    }
}
