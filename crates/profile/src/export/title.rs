//! What to call a profile.

use unspool_capture::Target;

use crate::{Amount, Profile};

/// What was recorded, to head a picture. Of a part that a filter has picked, it is the busiest program.
pub fn title(profile: &Profile) -> &str {
    match (profile.summary.account.target(), &profile.summary.program) {
        _ if profile.summary.is_of_some_tasks => busiest_program(profile),
        (Some(Target::Everything), _) => "the whole machine",
        (Some(Target::Cgroup), _) => "a cgroup",
        (_, Some(program)) => program,
        _ => busiest_program(profile),
    }
}

pub fn busiest_program(profile: &Profile) -> &str {
    let mut counts = std::collections::BTreeMap::<&str, Amount>::new();
    for (thread, samples) in profile.threads.iter().zip(profile.by_thread()) {
        *counts.entry(&thread.process).or_default() += samples;
    }
    let busiest = counts
        .into_iter()
        .max_by_key(|it| (it.1.by_state()[0], it.1));
    busiest.map_or("no samples", |(name, _)| name)
}
