//! Sending the unwinder new events for the CPUs that come online.

use std::time::Duration;

use unspool_perf::events::Standby;
use unspool_sys::runtime::now;

use crate::protocol::{Channel, CpuNews};

/// The kernel sends no word of the CPUs that a suspend takes and gives back, so they are polled. Each
/// look costs as much as fifty samples.
const PERIOD: Duration = Duration::from_millis(500);
/// For a recording that is always on. Its supervisor wakes this often anyway.
pub(crate) const LEISURELY_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Hotplug {
    standby: Standby,
    channel: Channel,
    pub period: Duration,
    /// Up to then, each CPU was sampled, offline, or counted as missed.
    checked: u64,
    /// The nanoseconds missed that the unwinder has yet to hear of.
    untold: u64,
}

impl Hotplug {
    pub fn new(standby: Standby, channel: Channel, is_lasting: bool) -> Self {
        Self {
            period: match standby.can_renew() && !is_lasting {
                true => PERIOD,
                false => LEISURELY_PERIOD,
            },
            standby,
            channel,
            checked: now(),
            untold: 0,
        }
    }

    /// Looks at the CPUs, unless it has just done so.
    pub fn check(&mut self) {
        let time = now();
        let elapsed = time.saturating_sub(self.checked);
        if Duration::from_nanos(elapsed) < PERIOD / 2 {
            return;
        }
        let since = std::mem::replace(&mut self.checked, time);
        let failures = self.standby.renew(|cpu, renewal| {
            let events = [renewal.sampler, renewal.side_band, renewal.bpf_output];
            let has = events.each_ref().map(Option::is_some);
            let attached = Vec::from_iter(events.into_iter().flatten());
            (self.channel).send(&CpuNews::Renewed { cpu, since, has }, &attached)
        });
        let missed = failures.saturating_mul(elapsed);
        self.untold = self.untold.saturating_add(missed);
        if self.untold > 0 && (self.channel.send(&CpuNews::Missed(self.untold), &[])).is_ok() {
            self.untold = 0;
        }
    }
}
