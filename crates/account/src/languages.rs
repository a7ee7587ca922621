//! Why some of a language's frames are missing.

use unspool_capture::{Lack, Shortfall, Stacks, Subject};

use crate::{Account, Concern, Warning};

/// A few stacks that say themselves what they lack are not worth a warning.
pub(crate) fn warning(shortfall: &Shortfall, account: &Account) -> Option<Warning> {
    let Shortfall {
        samples, runtime, ..
    } = shortfall;
    // With BPF the samples have these frames, so it is the allocations beside them that lack them.
    let has_bpf = account.description.as_ref().and_then(|it| it.stacks) == Some(Stacks::Bpf);
    let is_of_blocks = account.subject() == Subject::Allocations
        || has_bpf && account.preloaded() == Some(Subject::Allocations);
    let (message, advice) = match shortfall.lack {
        Lack::UnknownVersion => (
            format!(
                "{runtime} is not a version that Unspool knows, so its functions are named only where it writes a perf map"
            ),
            None,
        ),
        Lack::NeedsBpf if is_of_blocks => (
            format!(
                "the allocations of {runtime} have only native frames, and its small objects show as whole pools"
            ),
            Some(
                "PYTHONMALLOC=malloc shows each object, and Python's tracemalloc names the lines that allocate",
            ),
        ),
        Lack::NeedsBpf => (
            format!(
                "the frames of {runtime} are read by BPF, and without that are named only where it writes a perf map"
            ),
            Some("record as root or --via daemon, without --stacks copy or --stack-size"),
        ),
        Lack::NoAccess => (
            format!(
                "the memory of a {runtime} could not be read, so its methods are named only where it writes a perf map"
            ),
            Some("record as root or --via daemon, or have Unspool start it"),
        ),
        Lack::Inconsistent if *samples <= account.ends.samples() / 100 => return None,
        Lack::Inconsistent => (
            format!(
                "frames of {runtime} could not be read in {samples} of the samples, and show as [unknown ... frames]"
            ),
            None,
        ),
        Lack::NoInlineRecords => (
            format!("in {runtime}, a running method that was inlined counts for its caller"),
            Some(
                "have Unspool start it with --runtime-flags, or start it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            ),
        ),
        Lack::TooManyNames => (
            format!(
                "{runtime} has more functions than can be kept, so the later ones have no names"
            ),
            Some("record for a shorter time"),
        ),
        _ => return None,
    };
    let warning = Warning::new(Concern::LanguageFrames, message);
    Some(Warning { advice, ..warning })
}
