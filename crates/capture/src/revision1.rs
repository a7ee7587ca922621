//! All that it takes to open the captures of the first release, which say less of themselves.

use crate::{Log, SampleEvent, StackEnd, Totals, Unit};

/// The revision of a description that states none.
pub(crate) const NUMBER: u32 = 1;

/// All that it says of its event is how often that fires. The samples may be of cycles, so each is
/// only assumed to last a period.
pub(crate) fn event(frequency: Option<u32>) -> Option<SampleEvent> {
    let period = 1_000_000_000_u64.checked_div(frequency?.into())?;
    Some(SampleEvent::new(
        SampleEvent::UNNAMED,
        Unit::Nanoseconds,
        period,
    ))
}

/// It tells of loss only in words, as Sysprof does. Gives whether a slow reader was the cause, and the count.
pub(crate) fn loss(message: &[u8]) -> Option<(bool, u64)> {
    let mut words = str::from_utf8(message).ok()?.split(' ');
    let verb = words.next().filter(|it| ["Lost", "Dropped"].contains(it))?;
    Some((verb == "Dropped", words.next()?.parse().ok()?))
}

/// It sampled at the very rate that was asked for. Gives one that may be in step with a program's clock.
pub fn round_rate(revision: u32, frequency: Option<u32>) -> Option<u32> {
    frequency.filter(|hertz| revision == NUMBER && hertz.is_multiple_of(50))
}

/// It logs whatever it could not bundle, and nothing else in this domain.
pub fn is_complaint(log: &Log<'_>) -> bool {
    log.domain == b"Unspool"
}

/// Stands in for [`Totals::has_all_names`].
pub fn has_all_names(totals: &Totals, has_complaint: bool) -> bool {
    let mut ends = totals.faults.iter().map(|fault| fault.end);
    !has_complaint && ends.all(|end| end != StackEnd::FileNotAvailable)
}

/// Whether a bundled name is that of a function. It left suffixes such as `.cold` on some.
pub fn is_name_of(bundled: &str, plain: &str) -> bool {
    let rest = bundled.strip_prefix(plain);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ' ']))
}
