//! Why some of a language's frames are missing.

use unspool_capture::{Lack, Shortfall, Subject};

use crate::{Account, Concern, Warning};

/// A few stacks that say themselves what they lack are not worth a warning.
pub(crate) fn warning(shortfall: &Shortfall, account: &Account) -> Option<Warning> {
    const BY_MAP: &str = "are named only where it writes a perf map";
    let (samples, runtime) = (shortfall.samples, &shortfall.runtime);
    // With BPF the samples have these frames, so it is the allocations beside them that lack them.
    let is_of_blocks = account.subject() == Subject::Allocations
        || account.has_bpf() && account.preloaded() == Some(Subject::Allocations);
    let (message, advice) = match shortfall.lack {
        Lack::NeedsBpf | Lack::NoAccess if account.imported().is_some() => (
            format!("perf does not record the frames of {runtime}, so its functions {BY_MAP}"),
            Some("`unspool record` has them"),
        ),
        Lack::UnknownVersion => (
            format!("{runtime} is not a version that Unspool knows, so its functions {BY_MAP}"),
            None,
        ),
        Lack::NeedsBpf if is_of_blocks && account.has_probes() => (
            (samples > account.ends.samples() / 100)
                .then(|| format!("{samples} sampled allocations of {runtime} have only native frames, since they came before its probe"))?,
            Some("record the interpreter itself, and not a script that starts it"),
        ),
        Lack::NeedsBpf if is_of_blocks => {
            let (more, advice) = unspool_languages::own_heap(runtime).unzip();
            let more = more.map(|it| format!(", and {it}")).unwrap_or_default();
            let message = format!("the allocations of {runtime} have only native frames, unless you record as root or --via daemon{more}");
            (message, advice)
        }
        Lack::NeedsBpf => (
            format!("the frames of {runtime} are read by BPF, and without that {BY_MAP}"),
            Some("record as root or --via daemon, without --stacks copy or --stack-size"),
        ),
        // A snapshot reads each stack twice, and shows its own marks.
        Lack::ReadApart | Lack::Inconsistent if account.description.as_ref().is_some_and(|it| it.settings.snapshot == Some(true)) => return None,
        Lack::ReadApart => (
            format!("without BPF, the frames of {runtime} are read between the samples, so the native ones under [at about this time] may be a neighbouring line's"),
            Some("record as root or --via daemon, without --stacks copy or --stack-size"),
        ),
        Lack::NoAccess => (
            format!("the memory of {runtime} could not be read, so its functions {BY_MAP}"),
            Some("record as root or --via daemon, or have Unspool start it"),
        ),
        Lack::Inconsistent if samples <= account.ends.samples() / 100 => return None,
        Lack::Inconsistent => (
            format!(
                "frames of {runtime} could not be read in {samples} of the samples, and show as [unknown ... frames]"
            ),
            None,
        ),
        // Reports mark these. Only V8 13.6 has more than a few.
        Lack::NoInlineRecords if runtime.starts_with("V8") => (
            (runtime == "V8 13.6" && samples > account.ends.samples() / 100).then(|| format!(
                "{runtime} keeps no record of what it has inlined at {samples} of the samples, so a marked function may stand for one that was inlined into it"
            ))?,
            Some("start node with --no-maglev-inlining"),
        ),
        Lack::NoInlineRecords => (
            format!(
                "in {runtime}, a running method that was inlined counts for its caller, which reports mark, and compiled code has lines only at calls and loops"
            ),
            Some(
                "have Unspool start it with --runtime-flags, or start it with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
            ),
        ),
        Lack::NoTasks => (
            format!(
                "any goroutines, asyncio tasks or virtual threads of {runtime} could not be read, so their waits are missing"
            ),
            None,
        ),
        Lack::TooManyNames => (
            format!(
                "{runtime} has more functions than can be kept, so the later ones have no names"
            ),
            Some("record for a shorter time"),
        ),
        _ => return None,
    };
    Some(Warning::new(Concern::LanguageFrames, message).advise(advice))
}
