//! Numbers as people read them.

pub use unspool_profile::{grouped, share};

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
    fn numbers_for_reading() {
        assert_eq!([grouped(999), grouped(1_002_030)], ["999", "1,002,030"]);
        let shares = [0.0, 0.0001, 0.5, 0.9999, 1.0].map(share);
        assert_eq!(shares, ["0%", "<0.1%", "50.0%", "99.9%", "100%"]);
        assert_eq!([bytes(65_528), bytes(3 << 19)], ["64 KiB", "1.5 MiB"]);
    }
}
