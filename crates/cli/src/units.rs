//! Sizes, rates and durations as people type them. Each parser suits clap's `value_parser`.

use std::time::Duration;

pub use unspool_profile::{grouped, share};

/// A number times the factor of its unit, whose case does not matter.
fn scaled(text: &str, factor: impl Fn(&str) -> Option<f64>) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let value = number.trim().parse::<f64>().ok()? * factor(&text[number.len()..])?;
    (0.0..=f64::from(u32::MAX))
        .contains(&value)
        .then_some(value.round() as u32)
}

/// Bytes: `16384`, `16k`, `16KiB`. A `k` is always 1,024.
pub fn size(text: &str) -> Result<u32, String> {
    let factor = |unit: &str| match unit {
        "" | "b" => Some(1.0),
        "k" | "kb" | "kib" => Some(1024.0),
        "m" | "mb" | "mib" => Some(1024.0 * 1024.0),
        _ => None,
    };
    scaled(text, factor).ok_or_else(|| "expected a size such as 16384, 16k or 16KiB".into())
}

/// Bytes on a disk: `500M`, `2G`, `1.5GiB`.
pub fn large_size(text: &str) -> Result<u64, String> {
    let lower = text.to_ascii_lowercase();
    let stem = lower.trim_end_matches('b').trim_end_matches('i');
    let power = ["k", "m", "g", "t"]
        .iter()
        .position(|unit| stem.ends_with(unit))
        .map_or(0, |at| at as i32 + 1);
    let number = stem[..stem.len() - usize::from(power > 0)]
        .trim()
        .parse::<f64>()
        .ok();
    let bytes = number
        .map(|it| it * 1024_f64.powi(power))
        .filter(|it| (1.0..1e18).contains(it));
    bytes
        .map(|it| it as u64)
        .ok_or_else(|| "expected a size such as 500M or 2G".into())
}

/// Hertz: `999`, `4k`, `4kHz`.
pub fn frequency(text: &str) -> Result<u32, String> {
    let factor = |unit: &str| match unit {
        "" | "hz" => Some(1.0),
        "k" | "khz" => Some(1000.0),
        _ => None,
    };
    scaled(text, factor).ok_or_else(|| "expected a rate such as 999, 4k or 4kHz".into())
}

/// A span of time: `30s`, `2m`, `1m30s`, `500ms`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    }
    .ok_or_else(|| "expected a duration such as 30s, 2m, 1m30s or 500ms".into())
}

/// A size in the largest unit that it fills: `512 B`, `64 KiB`, `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    match count {
        ..1024 => format!("{count} B"),
        1024..0x10_0000 => format!("{:.0} KiB", count as f64 / 1024.0),
        _ => format!("{:.1} MiB", count as f64 / f64::from(1 << 20)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_rates() {
        for text in ["16384", "16k", "16K", "16KiB", "16 kB", "16384B"] {
            assert_eq!(size(text), Ok(16_384), "{text}");
        }
        assert_eq!(size("0.5M"), Ok(512 << 10));
        assert_eq!(frequency("2.5kHz"), Ok(2500));
        for text in ["", "k", "-1", "16x", "nan", "inf", "99999M", "1ü"] {
            assert!(size(text).is_err() && frequency(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for text in ["90", "90s", "1.5m", "1m30s", "1min 30s", "90000ms"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "-1", "soon", "inf", "1e99"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn numbers_for_reading() {
        assert_eq!([grouped(999), grouped(1_002_030)], ["999", "1,002,030"]);
        let shares = [0.0, 0.0001, 0.5, 0.9999, 1.0].map(share);
        assert_eq!(shares, ["0%", "<0.1%", "50.0%", "99.9%", "100%"]);
        assert_eq!([bytes(65_528), bytes(3 << 19)], ["64 KiB", "1.5 MiB"]);
    }
}
