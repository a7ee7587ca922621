//! What `--fail-above` makes of a comparison.

use unspool_profile::diff::{Change, Comparison, Diff, MAX_MORE_RUNS, Verdict};
use unspool_reader::{News, brief};

use crate::terminal::printable;

/// The functions that a message names.
const MAX_NAMED: usize = 3;

pub struct Gate<'a> {
    pub diff: &'a Diff,
    pub comparison: &'a Comparison,
    pub percent: f64,
}

pub enum Outcome {
    Passed,
    Failed,
    /// With the runs of each side that would settle it, unless those are too many.
    Open(Option<u32>),
    /// The runs are unfit, for this reason.
    Void(String),
}

impl Outcome {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Open(_) => "unknown",
            Self::Void(_) => "void",
        }
    }
}

impl Gate<'_> {
    fn limit(&self) -> f64 {
        self.percent / 100.0
    }

    /// The functions of which either measure passes a test.
    fn functions(&self, passes: impl Fn(&Change) -> bool) -> Vec<&str> {
        let rows = self.comparison.rows.iter();
        let rows = rows.filter(|it| passes(&it.own) || passes(&it.total));
        rows.map(|it| &self.diff.names[it.function as usize].text[..])
            .collect()
    }

    pub fn too_slow(&self) -> Vec<&str> {
        self.functions(|it| it.exceeds(self.limit()))
    }

    /// How many measures further runs have to settle.
    pub fn open(&self) -> usize {
        let (all, limit) = (|| self.comparison.changes(), self.limit());
        match all().any(|it| it.surely_exceeds(limit)) {
            // A few more runs may tell which function it is.
            true => all()
                .filter(|it| it.is_notable && it.noise.is_infinite())
                .count(),
            false => all()
                .filter(|it| !it.is_cleared() || it.exceeds(limit))
                .count(),
        }
    }

    /// `objection` is why the runs are unfit, if they are.
    pub fn outcome(&self, objection: Option<String>) -> Outcome {
        let open = || self.comparison.changes().filter(|it| !it.is_cleared());
        let runs = || {
            open().try_fold(0, |most, it| {
                Some(it.runs_to_settle(self.limit())?.max(most))
            })
        };
        match objection {
            _ if self.comparison.changes().any(|it| it.exceeds(self.limit())) => Outcome::Failed,
            Some(why) => Outcome::Void(why),
            None if open().next().is_some() => Outcome::Open(runs()),
            None => Outcome::Passed,
        }
    }

    fn named(&self, passes: impl Fn(&Change) -> bool) -> String {
        let (all, whole) = (self.functions(&passes), passes(&self.comparison.whole));
        let first = all.iter().take(MAX_NAMED).map(printable);
        let mut names = Vec::from_iter(whole.then(|| "the whole".into()).into_iter().chain(first));
        names
            .extend((all.len() > MAX_NAMED).then(|| format!("and {} more", all.len() - MAX_NAMED)));
        names.join(", ")
    }

    /// The message for the user, and what gives the exit code. `remedy` is the way to more runs.
    pub fn conclusion(&self, outcome: Outcome, remedy: &str) -> Option<(Option<String>, News)> {
        let worse = self.diff.verdict_in_words(Verdict::Slower);
        let over = format!("over {}% {worse}", self.percent);
        Some(match outcome {
            Outcome::Passed => return None,
            Outcome::Void(why) => (None, News::NoVerdict(brief(why))),
            Outcome::Failed => {
                let names = self.named(|it| it.exceeds(self.limit()));
                (
                    Some(format!(
                        "these are {over}, or were not there before: {names}"
                    )),
                    News::TooSlow,
                )
            }
            Outcome::Open(runs) => {
                let runs = runs.map_or(format!("Over {MAX_MORE_RUNS}"), |it| format!("About {it}"));
                let names = self.named(|it| !it.is_cleared());
                let message = format!(
                    "can't tell whether these are {over}: {names}\n{runs} more runs of each side would settle it. {remedy}"
                );
                (Some(message), News::CannotTell)
            }
        })
    }
}
