//! What callers may use, and what they are using.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use zbus::fdo;

use crate::threads::lock;

/// The largest reply. dbus-daemon disconnects whoever sends 32 MiB.
pub const MAX_REPLY_SIZE: usize = 24 << 20;
/// The shortest sampling period of `PerfEventOpen`, in nanoseconds or cycles.
pub const MIN_SAMPLE_PERIOD: u64 = 100_000;
/// How many of one user's calls are worked on at once. The others wait.
pub const TURNS_PER_USER: usize = 4;
/// How many quick questions the daemon has out on the bus at once. Together with the prompts this
/// stays below the 128 replies that the bus lets a connection await.
pub const MAX_QUESTIONS: usize = 32;
/// How long a recording gets to finish once it is told to.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Something that is limited for each user, and for all together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quota {
    Calls,
    Prompts,
    Recordings,
    LockedMebibytes,
    /// Those that came with calls, from callers who may yet be refused.
    ReceivedDescriptors,
    /// Those of the events that `Record` opens, until the unwinder has them.
    EventDescriptors,
    /// Those whose work has timed out, and has yet to end.
    StuckThreads,
}

impl Quota {
    fn description(self) -> &'static str {
        match self {
            Self::Calls => "unanswered calls",
            Self::Prompts => "pending password prompts",
            Self::Recordings => "recordings",
            Self::LockedMebibytes => "MiB of locked memory",
            Self::ReceivedDescriptors => "descriptors in unanswered calls",
            Self::EventDescriptors => "descriptors for events (threads times CPUs)",
            Self::StuckThreads => "calls that timed out and are still stuck in the kernel",
        }
    }
}

type Amounts = HashMap<(Quota, u32), usize>;
type Usage = Arc<Mutex<Amounts>>;

/// Who is using how much.
#[derive(Clone)]
pub struct Quotas {
    usage: Usage,
    descriptors: usize,
}

/// An amount in use, which is given back on drop.
#[derive(Debug)]
pub struct Claim {
    usage: Usage,
    key: (Quota, u32),
    amount: usize,
}

impl Quotas {
    /// Those of a process that may open this many descriptors.
    pub fn new(descriptors: usize) -> Self {
        let usage = Usage::default();
        Self { usage, descriptors }
    }

    /// The limits for one user and for all.
    ///
    /// Running out of descriptors would cost the connection to the bus, so callers get only a share.
    fn limits(&self, resource: Quota) -> (usize, usize) {
        let share = |most: usize, divisor: usize| most.min(self.descriptors / divisor);
        match resource {
            Quota::Calls => (1024, 16_384),
            Quota::Prompts => (3, 64),
            Quota::Recordings => (8, 64),
            Quota::LockedMebibytes => (512, 2048),
            Quota::ReceivedDescriptors => (share(1024, 32), share(16_384, 8)),
            Quota::EventDescriptors => (share(32_768, 4), share(131_072, 2)),
            // Tokio has 512 threads for work that can block.
            Quota::StuckThreads => (4, 128),
        }
    }

    /// Takes an amount for a user, or says which limit is in the way.
    pub fn claim(&self, uid: u32, resource: Quota, amount: usize) -> fdo::Result<Claim> {
        let mut usage = lock(&self.usage);
        let key = (resource, uid);
        let own = usage.get(&key).copied().unwrap_or(0);
        let of_everyone = usage.iter().filter(|(key, _)| key.0 == resource);
        let total: usize = of_everyone.map(|(_, amount)| amount).sum();
        let (each, all) = self.limits(resource);
        for (used, limit, whom) in [(own, each, "each user"), (total, all, "all users together")] {
            if used.saturating_add(amount) > limit {
                return Err(fdo::Error::LimitsExceeded(format!(
                    "the limit on {} is {limit} for {whom}, with {used} in use and {amount} more \
                     needed: let some end, or ask for less",
                    resource.description()
                )));
            }
        }
        Ok(self.enter(&mut usage, key, amount))
    }

    /// Counts what is in use already, whatever the limits.
    pub fn charge(&self, uid: u32, resource: Quota) -> Claim {
        self.enter(&mut lock(&self.usage), (resource, uid), 1)
    }

    fn enter(&self, usage: &mut Amounts, key: (Quota, u32), amount: usize) -> Claim {
        *usage.entry(key).or_default() += amount;
        let usage = self.usage.clone();
        Claim { usage, key, amount }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut usage = lock(&self.usage);
        let left = usage.remove(&self.key).unwrap_or(0) - self.amount;
        if left > 0 {
            usage.insert(self.key, left);
        }
    }
}

/// The error for a reply that the bus would not carry.
pub fn reply_too_large(remedy: &str) -> fdo::Error {
    let limit = MAX_REPLY_SIZE >> 20;
    fdo::Error::LimitsExceeded(format!("the reply would exceed {limit} MiB: {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_at_the_limit_leaves_room_for_others_up_to_the_total() {
        let quotas = Quotas::new(1 << 19);
        let claim = |uid, amount| quotas.claim(uid, Quota::LockedMebibytes, amount);
        let mut held = vec![claim(1, 512).unwrap()];
        assert!(claim(1, 1).unwrap_err().to_string().contains("each user"));
        held.extend((2..=4).map(|uid| claim(uid, 512).unwrap()));
        assert!(claim(5, 1).unwrap_err().to_string().contains("all users"));
        assert!(claim(5, usize::MAX).is_err());
        held.clear();
        assert!(lock(&quotas.usage).is_empty());
    }

    #[test]
    fn descriptors_are_a_share_of_what_the_process_may_open() {
        let quotas = Quotas::new(4096);
        let claim = |amount| quotas.claim(1, Quota::EventDescriptors, amount).is_ok();
        assert_eq!([1024, 1025].map(claim), [true, false]);
    }
}
