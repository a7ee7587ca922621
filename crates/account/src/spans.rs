//! Why some calls or marks were not timed.

use unspool_capture::{Lack, Shortfall};

use crate::{Concern, Warning};

pub(crate) fn warning(shortfall: &Shortfall) -> Option<Warning> {
    let (count, name) = (shortfall.samples, &shortfall.runtime[..]);
    let processes = format!("{count} process{}", if count == 1 { "" } else { "es" });
    let (message, advice) = match shortfall.lack {
        Lack::NoSuchFunction => return Some(Warning::new(Concern::Spans, no_such_function(name))),
        Lack::TooManyFunctions => (
            format!("{name} fits too many functions, so only some are timed"),
            "give a narrower pattern",
        ),
        Lack::NeedsProbes => (
            format!(
                "{name} is not timed, since native code takes probes, which need BPF and Linux 6.10"
            ),
            "record as root or --via daemon, without --stacks copy or --stack-size",
        ),
        Lack::ProbeRefused => (
            format!("{name} is not timed in {processes}, where probes were refused"),
            "org.unspool.record-own allows them only in your own files: run a copy of the program, or record as root",
        ),
        Lack::NoSafeProbe => (
            format!("{name} is not timed, since its code has no safe places for probes"),
            "name its caller",
        ),
        Lack::ProbedLate => (
            format!(
                "calls of {name} are missing for up to 25 ms after a fork, an exec or the opening of its library, in {processes}"
            ),
            "attach with -p once they run; if they end sooner, `report --focus` still has its time",
        ),
        Lack::CalledTooOften => (
            format!(
                "{name} was no longer timed once its probes fired {count} times a second, which would have slowed the program"
            ),
            "name a function that is called less often",
        ),
        Lack::MarksLost => (
            format!("{count} threads had no room for some of their marks"),
            "send fewer, from fewer threads",
        ),
        _ => return None,
    };
    Some(Warning::new(Concern::Spans, message).advise(advice))
}

/// The sentence for a word, which has the nearest names on the lines after it.
pub fn no_such_function(lines: &str) -> String {
    let (word, nearest) = lines.split_once('\n').unwrap_or((lines, ""));
    let missing = match word.contains("..") {
        true => format!("no file has the USDT probes {word}"),
        false => format!(
            "no function is called {word} (it may be wholly inlined, in a stripped file, or in an interpreter or a JIT and never sampled)"
        ),
    };
    match nearest {
        "" => missing,
        _ => format!(
            "{missing}; the nearest names are {}",
            nearest.replace('\n', ", ")
        ),
    }
}
