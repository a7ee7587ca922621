//! How often to sample.
//!
//! A program that works to a clock is in the same place at every tick of it. A period that divides
//! its cycle would see only that place, so every period is moved a little off the round numbers.

use crate::kernel::kernel_setting;

/// Samples a second unless another rate is asked for. It is far enough from 1,000 to pass through
/// every part of a 1 ms cycle in 30 samples.
pub const DEFAULT_FREQUENCY: u32 = 971;
/// How many times as fast the quick clocks are. Their copies then fill half a ring in 5 ms at worst.
pub const QUICKNESS: u64 = 5;
/// That of a clock whose ticks are only counted. In a virtual machine the default can take 5% of a program's time.
pub const TICK_FREQUENCY: u32 = DEFAULT_FREQUENCY / QUICKNESS as u32;
/// The most samples a second on one CPU.
pub const MAX_FREQUENCY: u32 = 50_000;

const SECOND: u64 = 1_000_000_000;
/// A period is tried in this many steps of one part in `STEP`, so it grows by less than 4%.
/// Half a percent is not enough: on a busy machine, the switches between tasks can cancel that.
const STEPS: u64 = 200;
const STEP: u64 = 5003;
/// Periods are judged by the error that they leave after this many samples...
const SAMPLES: u64 = 1000;
/// ...and this many distinct places in a cycle are as good as all.
const ENOUGH_PLACES: u64 = 100;

/// The highest frequency that may be asked for. The kernel lowers its limit when samples are slow.
pub fn max_frequency() -> u32 {
    let limit = kernel_setting("perf_event_max_sample_rate").unwrap_or(i64::MAX);
    limit.clamp(1, MAX_FREQUENCY.into()) as u32
}

/// The default frequency, or as much of it as the kernel allows.
pub fn default_frequency() -> u32 {
    DEFAULT_FREQUENCY.min(max_frequency())
}

/// The nanoseconds between samples at about this frequency.
pub fn period(frequency: u32) -> u64 {
    off_beat(SECOND / u64::from(frequency.max(1)))
}

/// The first period from this one on that is nearly as far out of step with round cycles as any.
/// A round one grows by about 2%.
pub fn off_beat(period: u64) -> u64 {
    let candidates = (0..STEPS).map(|step| period.saturating_add((period / STEP).max(1) * step));
    let resonance = |period| round_cycles().map(|it| error(period, it)).sum::<u64>();
    let scored: Vec<_> = candidates.map(|it| (resonance(it), it)).collect();
    let best = scored.iter().min().map_or(0, |it| it.0);
    let chosen = scored.iter().find(|it| it.0 <= 2 * best);
    chosen.map_or(period, |it| it.1)
}

/// From 10 µs to 5 s, and the rates of screens and timers.
fn round_cycles() -> impl Iterator<Item = u64> {
    let decimal = (3..9).flat_map(|power| [10, 20, 25, 40, 50].map(|it| it * 10_u64.pow(power)));
    decimal.chain([30, 60, 120, 144, 300, 1024].map(|hertz| SECOND / hertz))
}

/// The squared error, in samples, that sampling a cycle at this period can leave.
///
/// Each term of the continued fraction of their ratio is a number of rounds for which samples
/// return to the same few places in the cycle.
fn error(period: u64, cycle: u64) -> u64 {
    let (mut length, mut stride) = (cycle, period % cycle);
    let (mut places, mut before, mut sum) = (1_u64, 0, 0);
    while places < ENOUGH_PLACES {
        let rounds = length.checked_div(stride).unwrap_or(SAMPLES);
        // Walking through a long cycle in small steps is no resonance.
        if before > 0 || cycle <= period.saturating_mul(2) {
            sum += rounds.min(SAMPLES / places).pow(2);
        }
        (length, stride) = (stride, length.checked_rem(stride).unwrap_or(0));
        (places, before) = (rounds * places + before, places);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The worst error, over all phases, in the share of the first 30% of a cycle.
    fn worst_error(period: u64, cycle: u64, samples: u64) -> f64 {
        let error = |phase: u64| {
            let is_early = |n: &u64| (cycle * phase / 20 + n * period) % cycle < cycle * 3 / 10;
            ((0..samples).filter(is_early).count() as f64 / samples as f64 - 0.3).abs()
        };
        (0..20).map(error).fold(0.0, f64::max)
    }

    #[test]
    fn the_default_sees_all_of_any_round_cycle_within_a_second() {
        let period = period(DEFAULT_FREQUENCY);
        let microseconds = (10..=1000).step_by(10).chain((1000..=20_000).step_by(500));
        let errors = microseconds.map(|it| (it, worst_error(period, it * 1000, 1000)));
        let bad: Vec<_> = errors.filter(|&(_, error)| error > 0.02).collect();
        assert_eq!(bad, []);
    }

    #[test]
    fn a_round_rate_is_moved_just_enough() {
        for hertz in [10, 100, 250, 500, 1000, 2000, 4000, 10_000, 50_000] {
            let (round, period) = (SECOND / u64::from(hertz), period(hertz));
            assert!(
                (round + round / 100..round + round / 25).contains(&period),
                "{period}"
            );
            assert!(worst_error(round, round, 2000) > 0.6);
            for cycle in [round, 2 * round, 100_000, 1_000_000, 10_000_000] {
                let error = worst_error(period, cycle, 2000);
                assert!(error < 0.03, "{hertz} Hz, {cycle} ns: {error}");
            }
        }
        assert_eq!(off_beat(u64::MAX), u64::MAX);
    }
}
