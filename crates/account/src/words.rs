//! Weights and counts for people.

use unspool_capture::{Subject, Unit};

/// A weight to three digits, such as `1.25 s` or `480 M`. Only time and memory get their unit.
pub fn brief(unit: Unit, weight: u64) -> String {
    let steps: &[&str] = match unit {
        Unit::Nanoseconds => &[" ns", " µs", " ms", " s"],
        Unit::Bytes => &[" B", " kB", " MB", " GB", " TB"],
        _ => &["", " k", " M", " G", " T"],
    };
    let (mut value, mut step) = (weight as f64, 0);
    while value >= 999.5 && step + 1 < steps.len() {
        (value, step) = (value / 1000.0, step + 1);
    }
    let decimals = match value {
        _ if step == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", steps[step])
}

/// As [`brief`], with a `~` before an estimate. That nothing was sampled does not make it 0.
pub fn marked(unit: Unit, weight: u64, is_estimate: bool) -> String {
    match (is_estimate, weight) {
        (false, _) => brief(unit, weight),
        (true, 0) => "none seen".into(),
        (true, _) => format!("~{}", brief(unit, weight)),
    }
}

/// What so many are called.
pub fn noun(subject: Subject, count: u64) -> &'static str {
    let many = if subject == Subject::Tasks {
        "task waits"
    } else {
        subject.name()
    };
    &many[..many.len() - usize::from(count == 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_keep_three_digits() {
        let times = [0, 999, 1_032_748, 999_600_000, 12_340_000_000, 7 << 40];
        assert_eq!(
            times.map(|time| brief(Unit::Nanoseconds, time)),
            ["0 ns", "999 ns", "1.03 ms", "1.00 s", "12.3 s", "7697 s"]
        );
        assert_eq!(brief(Unit::Cycles, 480_000_000), "480 M");
    }
}
