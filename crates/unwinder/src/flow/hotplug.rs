//! Taking the broker's new events for the CPUs that have come online.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};
use unspool_broker::protocol::CpuNews;
use unspool_perf::events::Renewal;

use super::Flow;
use crate::clock;

/// The rings are read again after so many messages.
const MAX_NEWS_AT_ONCE: usize = 1024;
/// The nanoseconds between two looks for news during a batch.
const LOOK_EVERY: u64 = 20_000_000;

#[derive(Default)]
pub(crate) struct Hotplug {
    next_look: u64,
    /// Whether code may have been mapped unseen since the batch began.
    pub lacks_records: bool,
}

impl Flow {
    /// A batch can be long after a suspend, when every process wakes.
    pub(super) fn attend_to_cpus_if_due(&mut self, now: u64) {
        if now >= self.hotplug.next_look {
            self.hotplug.next_look = now + LOOK_EVERY;
            self.attend_to_cpus();
        }
    }

    /// Takes the news that has come, and waits for none.
    pub fn attend_to_cpus(&mut self) {
        for _ in 0..MAX_NEWS_AT_ONCE {
            let Some(channel) = &self.events.news else {
                return;
            };
            if poll(&mut [PollFd::new(channel.as_fd(), PollFlags::POLLIN)], 0_u8) != Ok(1) {
                return;
            }
            let missed = match channel.receive_attached() {
                Ok(Some((CpuNews::Missed(time), _))) => {
                    self.hotplug.lacks_records = true;
                    time
                }
                Ok(Some((CpuNews::Renewed { cpu, since, has }, events))) => {
                    let mut events = events.into_iter();
                    let [sampler, side_band, courier] =
                        has.map(|it| it.then(|| events.next()).flatten());
                    let renewal = Renewal {
                        sampler,
                        side_band,
                        courier,
                    };
                    self.hotplug.lacks_records |= self.events.is_told_by(&renewal);
                    if let Err(cause) = self.events.renew(cpu, renewal) {
                        return self.give_up_cpus(&cause);
                    }
                    clock::now().saturating_sub(since)
                }
                // The control socket says why.
                Ok(None) => return self.events.news = None,
                Err(cause) => return self.give_up_cpus(&cause),
            };
            let totals = &mut self.tracker.accounts.totals;
            totals.missed_cpu_time = totals.missed_cpu_time.saturating_add(missed);
        }
    }

    /// The broker takes that CPU to be sampled, so nothing would count the time that it is not.
    fn give_up_cpus(&mut self, cause: &std::io::Error) {
        self.events.news = None;
        let why = format!("a CPU that came online cannot be sampled: {cause}");
        self.end(super::Ending::Finish(Some(why)));
    }
}
