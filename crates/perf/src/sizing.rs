//! How large rings and stack copies should be.

use nix::sys::resource::{Resource, getrlimit};
use unspool_sys::runtime::page_size;

pub use crate::kernel::kernel_setting;
use crate::status::Status;

/// The largest stack copy that the kernel accepts.
pub const MAX_STACK_SIZE: u32 = 65_528;
/// The smallest copy chosen by default, however tight the rings are.
const MIN_DEFAULT_STACK_SIZE: u32 = 4096;
/// All the rings of one recording together lock at most this, up to 1,024 CPUs.
pub const RING_BUDGET: usize = 256 << 20;
/// The smallest ring that is chosen freely. It holds four of the largest records.
const MIN_RING_SIZE: usize = 256 << 10;
/// The largest ring.
pub const MAX_RING_SIZE: usize = 32 << 20;
/// A sample's usual size apart from its stack copy.
const SAMPLE_OVERHEAD: usize = 320;
/// A ring should hold this long, so that its reader wakes rarely and may be late.
const WANTED_MILLISECONDS: usize = 200;
/// A ring that holds less than this overflows on a busy machine.
const NEEDED_MILLISECONDS: usize = 50;

fn bytes_in(milliseconds: usize, frequency: u32, stack_size: u32) -> usize {
    (stack_size as usize + SAMPLE_OVERHEAD).saturating_mul(frequency as usize * milliseconds) / 1000
}

/// How long one CPU's samples take to fill `bytes`.
pub fn milliseconds_in(bytes: usize, frequency: u32, stack_size: u32) -> u16 {
    let milliseconds = bytes.saturating_mul(1000) / bytes_in(1000, frequency, stack_size).max(1);
    milliseconds.try_into().unwrap_or(u16::MAX)
}

fn power_of_two_below(number: usize) -> usize {
    1 << number.max(1).ilog2()
}

/// The size of each of `rings` rings, given the bytes that may be locked in all.
pub fn ring_size(frequency: u32, stack_size: u32, rings: usize, lockable: Option<usize>) -> usize {
    let rings = rings.max(1);
    let wanted = bytes_in(WANTED_MILLISECONDS, frequency, stack_size).min(MAX_RING_SIZE);
    let size = wanted
        .next_power_of_two()
        .min(power_of_two_below(RING_BUDGET / rings));
    let allowed = lockable.map_or(usize::MAX, |bytes| {
        (bytes / rings).saturating_sub(page_size())
    });
    size.max(MIN_RING_SIZE)
        .min(power_of_two_below(allowed))
        .max(page_size())
}

/// As [`ring_size`]. However low the rate, a stack's first sample may bring all of its 8 MiB.
pub fn ring_size_for_bpf(frequency: u32, rings: usize, lockable: Option<usize>) -> usize {
    let frequency = frequency.max(crate::rate::DEFAULT_FREQUENCY);
    ring_size(frequency, MAX_STACK_SIZE, rings, lockable)
}

/// As [`ring_size`], for a recording that is always on. At its usual rate all rings share 32 MiB,
/// within these bounds for each.
pub fn lasting_ring_size(frequency: u32, rings: usize, lockable: Option<usize>) -> usize {
    let share = power_of_two_below((32 << 20) / rings.max(1)).clamp(512 << 10, 4 << 20);
    let by_rate = ring_size(frequency, MAX_STACK_SIZE, rings, lockable);
    share
        .min(ring_size_for_bpf(frequency, rings, lockable))
        .max(by_rate)
}

/// The largest stack copy that the rings carry without loss.
pub fn default_stack_size(frequency: u32, rings: usize, lockable: Option<usize>) -> u32 {
    let mut size = MAX_STACK_SIZE;
    while size > MIN_DEFAULT_STACK_SIZE
        && ring_size(frequency, size, rings, lockable)
            < bytes_in(NEEDED_MILLISECONDS, frequency, size)
    {
        size = size.next_power_of_two() / 2;
    }
    size
}

/// The bytes of rings that this process may lock on `cpus` CPUs, or `None` without a limit.
pub fn lockable_bytes(cpus: usize) -> Option<usize> {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    if Status::own().mask("CapEff").unwrap_or(0) & CAP_IPC_LOCK != 0
        || kernel_setting("perf_event_paranoid") == Some(-1)
    {
        return None;
    }
    let free = kernel_setting("perf_event_mlock_kb").unwrap_or(0).max(0) as usize * 1024 * cpus;
    free.checked_add(usize::try_from(getrlimit(Resource::RLIMIT_MEMLOCK).ok()?.0).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_cpus_stay_within_the_budget() {
        for cpus in [1, 2, 14, 96, 256, 1024] {
            for frequency in [1, 1000, 50_000] {
                let size = ring_size(frequency, MAX_STACK_SIZE, cpus, None);
                assert!(
                    size.is_power_of_two() && size * cpus <= RING_BUDGET,
                    "{cpus} CPUs: {size}"
                );
            }
        }
    }

    #[test]
    fn a_low_rate_leaves_room_for_a_whole_stack() {
        assert_eq!(ring_size_for_bpf(1, 16, None), 16 << 20);
    }

    #[test]
    fn the_default_copy_shrinks_with_the_rings() {
        assert_eq!(default_stack_size(1000, 8, None), MAX_STACK_SIZE);
        assert_eq!(default_stack_size(1000, 256, None), 16_384);
        assert_eq!(default_stack_size(25_000, 2, None), 16_384);
        let two_cpus_and_64_kib = Some((2 * (512 << 10)) + 2 * page_size() + (64 << 10));
        assert_eq!(ring_size(1000, 8192, 2, two_cpus_and_64_kib), 512 << 10);
        assert_eq!(default_stack_size(1000, 2, two_cpus_and_64_kib), 8192);
    }
}
