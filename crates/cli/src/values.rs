//! Values as people type them, with one parser for each kind. Each suits clap's `value_parser`.
//!
//! The case of a unit never matters, and neither do spaces around it.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

/// The capture that `record` writes, and the other subcommands read, unless told otherwise.
pub const DEFAULT_CAPTURE: &str = "unspool.syscap";

/// clap would take a `Vec` in a `Vec` for several values of one flag.
pub type Pids = Vec<u32>;

const POWERS: [&str; 5] = ["", "k", "m", "g", "t"];

/// Whether the digits are in threes after the first `mark`, as in `1,000,000`.
fn is_grouped(digits: &str, mark: char) -> bool {
    digits.split_once(mark).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.split(mark).all(|group| group.len() == 3)
            && digits.chars().all(|it| it == mark || it.is_ascii_digit())
    })
}

/// A number that is not negative. One that `is_whole` has no fraction, so its comma groups digits.
fn number(text: &str, is_whole: bool) -> Result<Option<f64>, String> {
    let digits = text.trim().replace(['_', '\''], "");
    let marks = digits.matches([',', '.']).count();
    let plain = match (is_grouped(&digits, ','), is_grouped(&digits, '.')) {
        (true, _) if is_whole || marks > 1 => digits.replace(',', ""),
        (_, true) if marks > 1 => digits.replace('.', ""),
        (by_comma, by_point) if by_comma || by_point && is_whole => {
            let [whole, fraction] = ["", "."].map(|it| digits.replace([',', '.'], it));
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            return Err(format!(
                "{digits} could be {whole} or {fraction}; write one of those"
            ));
        }
        _ => digits.replace(',', "."),
    };
    Ok(plain
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0))
}

/// A number times the factor of its unit.
fn scaled<T: TryFrom<u64>>(
    text: &str,
    examples: &str,
    factor: impl Fn(&str) -> Option<f64>,
) -> Result<T, String> {
    let text = text.trim().to_lowercase();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let expected = || format!("expected {examples}");
    let factor = factor(&text[digits.len()..]).ok_or_else(expected)?;
    let value = number(digits, factor == 1.0)?.ok_or_else(expected)? * factor;
    if value > 0.0 && value < 1.0 {
        return Err(format!("it is less than 1; expected {examples}"));
    }
    (value < u64::MAX as f64)
        .then(|| T::try_from(value.round() as u64).ok())
        .flatten()
        .ok_or_else(|| {
            let most = u64::MAX >> (64 - 8 * size_of::<T>());
            format!("it is too large; the most is {most}")
        })
}

fn power_of(base: f64, prefix: &str) -> Option<f64> {
    let power = POWERS.iter().position(|&it| it == prefix)?;
    Some(base.powi(power as i32))
}

/// Bytes: `16384`, `16k`, `1.5GiB`. A `k` is always 1,024.
pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    scaled(text, "a size such as 16384, 16k or 1GiB", |unit| {
        let prefix = ["bytes", "byte", "b", ""]
            .iter()
            .find_map(|it| unit.strip_suffix(it))?;
        let short = prefix.strip_suffix('i').filter(|it| !it.is_empty());
        power_of(1024.0, short.unwrap_or(prefix))
    })
}

/// So many things: `1000`, `1k`, `2.5M`. A `k` is 1,000.
pub fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    scaled(text, "a number such as 1000, 1k or 2M", |unit| {
        power_of(1000.0, unit)
    })
}

/// A count for which 0 and `all` mean that there is no limit.
pub fn limit(text: &str) -> Result<usize, String> {
    match text.trim().eq_ignore_ascii_case("all") {
        true => Ok(0),
        false => count(text),
    }
}

/// Hertz: `999`, `4k`, `4kHz`.
pub fn frequency(text: &str) -> Result<u32, String> {
    scaled(text, "a rate such as 999, 4k or 4kHz", |unit| {
        power_of(1000.0, unit.strip_suffix("hz").unwrap_or(unit))
    })
}

/// `10`, `2.5%`.
pub fn percent(text: &str) -> Result<f64, String> {
    number(text.trim().trim_end_matches('%'), false)?
        .ok_or_else(|| "expected a percentage, such as 10".into())
}

/// A span of time: `30s`, `2m`, `1m30s`, `500ms`. A bare number is seconds, and `M` is minutes.
pub fn duration(text: &str) -> Result<Duration, String> {
    let expected = || "expected a duration such as 30s, 2m, 1m30s or 500ms".to_owned();
    if let Some(seconds) = number(text, false)? {
        return Duration::try_from_secs_f64(seconds).map_err(|_| expected());
    }
    let (lower, mut plain) = (text.trim().to_lowercase(), String::new());
    let mut rest = &lower[..];
    while !rest.is_empty() {
        let (digits, after) = rest.split_at(rest.find(char::is_alphabetic).ok_or_else(expected)?);
        rest = after.trim_start_matches(char::is_alphabetic);
        let value = number(digits, false)?.ok_or_else(expected)?;
        plain += &format!("{value}{}", &after[..after.len() - rest.len()]);
    }
    humantime::parse_duration(&plain).map_err(|_| expected())
}

/// Processes' numbers, with commas or spaces between them.
pub fn pids(text: &str) -> Result<Vec<u32>, &'static str> {
    let words = text.split(|it: char| it == ',' || it.is_whitespace());
    let pids = words.filter(|it| !it.is_empty()).map(|it| it.parse().ok());
    pids.collect::<Option<Vec<_>>>()
        .filter(|it| !it.is_empty())
        .ok_or("expected a process's number, which pgrep finds by name")
}

/// Where to listen. A bare port is for this machine alone.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let port = text.strip_prefix("localhost:").unwrap_or(&text).parse();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(
            |_| "expected an address such as 127.0.0.1:9464, or 0.0.0.0:9464 for every interface",
        )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sizes_counts_and_rates() {
        for text in [
            "16384",
            "16k",
            "16K",
            "16KiB",
            "16Ki",
            "16 kB",
            " 16384B ",
            "16,384",
            "16_384 bytes",
        ] {
            assert_eq!(size(text), Ok(16_384), "{text}");
        }
        for text in ["1.5GiB", "1,5g", "1536MB"] {
            assert_eq!(size(text), Ok(3_u32 << 29), "{text}");
        }
        assert_eq!(size("2T"), Ok(2_u64 << 40));
        assert!(size::<u32>("4G").unwrap_err().contains("4294967295"));
        for text in [
            "1000000",
            "1M",
            "1000k",
            "1e6",
            "1,000,000",
            "1.000.000",
            "1'000'000",
        ] {
            assert_eq!(count(text), Ok(1_000_000), "{text}");
        }
        assert_eq!(
            ["2.5kHz", "2500 HZ", "2,500"].map(frequency),
            [Ok(2500), Ok(2500), Ok(2500)]
        );
        assert_eq!(["ALL", "0", "1k"].map(limit), [Ok(0), Ok(0), Ok(1000)]);
        for text in [
            "", "k", "-1", "16x", "nan", "inf", "99999M", "1ü", "0.2", "1ms", "1i",
        ] {
            let refused = [size::<u32>(text), count(text), frequency(text)];
            assert!(refused.iter().all(Result::is_err), "{text}");
        }
    }

    #[test]
    fn durations() {
        for text in [
            "90",
            "90s",
            "90S",
            "1.5m",
            "1,5M",
            "1M30S",
            "1 Min 30 sec",
            "90000MS",
            ".025h",
        ] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(duration("250µs"), Ok(Duration::from_micros(250)));
        for text in ["", "-1", "-1s", "soon", "inf", "1e99", "1m30", "1:30"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_mark_that_could_mean_two_things_is_named() {
        let message = "1,500 could be 1500 or 1.5; write one of those";
        assert_eq!(duration("1,500s").unwrap_err(), message);
        assert_eq!(size::<u64>("1,500M").unwrap_err(), message);
        assert_eq!(percent("1,500").unwrap_err(), message);
        assert!(frequency("4.000").unwrap_err().contains("4000 or 4;"));
        assert_eq!(duration("1.500s"), Ok(Duration::from_millis(1500)));
    }

    #[test]
    fn percentages_pids_and_addresses() {
        assert_eq!(["2.5", "2,5 %"].map(percent), [Ok(2.5), Ok(2.5)]);
        for text in ["11,22", "11 22", "11, 22,", "11\n22\n"] {
            assert_eq!(pids(text), Ok(vec![11, 22]));
        }
        assert!(["", "firefox", "11 x"].iter().all(|it| pids(it).is_err()));
        for text in ["9464", "LOCALHOST:9464", "127.0.0.1:9464"] {
            assert_eq!(address(text), Ok(([127, 0, 0, 1], 9464).into()));
        }
        assert!(address(":9464").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn case_and_outer_spaces_never_matter(text in "[0-9]{0,5}[,._ ]?[0-9]{0,4}(e[0-9]{1,3})? ?[kmgihsbzü%]{0,3}") {
            let other = format!(" {} ", text.to_uppercase());
            prop_assert_eq!(size::<u64>(&text), size(&other));
            prop_assert_eq!(count::<u32>(&text), count(&other));
            prop_assert_eq!(frequency(&text), frequency(&other));
            prop_assert_eq!(duration(&text), duration(&other));
            prop_assert_eq!(percent(&text), percent(&other));
        }
    }
}
