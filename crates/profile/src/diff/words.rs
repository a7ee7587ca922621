//! A comparison in the words that its table, its picture and its page share.

use unspool_account::{brief, marked};
use unspool_capture::Unit;

use super::{BOUNDING_PART, Change, Comparison, Design, Diff, Verdict};

/// With its sign, and never rounded to nothing, since its side of zero is the verdict.
fn percent(part: f64) -> String {
    match 100.0 * part {
        0.0 => "0%".into(),
        small if small.abs() < 9.95 => format!("{:+.1}%", small.signum() * small.abs().max(0.1)),
        large => format!("{large:+.0}%"),
    }
}

impl Diff {
    /// The weights before and after.
    pub fn sides_in_words(&self, weights: [f64; 2]) -> [String; 2] {
        let weights = weights.map(|it| it.round() as u64);
        [0, 1].map(|side| marked(self.unit, weights[side], self.is_estimate[side]))
    }

    /// A weight with its sign.
    pub fn gain_in_words(&self, gain: f64) -> String {
        let sign = if gain < 0.0 { '-' } else { '+' };
        format!("{sign}{}", brief(self.unit, gain.abs().round() as u64))
    }

    /// The difference, as a part of what there was.
    pub fn percent_in_words(&self, change: &Change) -> String {
        match (change.before, change.after) {
            (0.0, 0.0) => percent(0.0),
            (0.0, _) => "new".into(),
            (_, 0.0) => "gone".into(),
            _ => percent(change.difference() / change.before),
        }
    }

    /// Its interval.
    pub fn interval_in_words(&self, change: &Change) -> String {
        let [least, most] = change.interval().map(|it| match change.before {
            0.0 => self.gain_in_words(it),
            before => percent(it / before),
        });
        match change.noise.is_finite() {
            true => format!("{least} to {most}"),
            false => "too few runs".into(),
        }
    }

    /// Bytes are not slow.
    pub fn verdict_in_words(&self, verdict: Verdict) -> String {
        match (verdict, self.unit) {
            (Verdict::Slower, Unit::Bytes) => "more".into(),
            (Verdict::Faster, Unit::Bytes) => "less".into(),
            _ => verdict.to_string(),
        }
    }

    /// The verdict, the difference and the interval.
    pub fn change_in_words(&self, change: &Change) -> String {
        let verdict = self.verdict_in_words(change.verdict());
        let (percent, interval) = (
            self.percent_in_words(change),
            self.interval_in_words(change),
        );
        format!("{verdict}, {percent} ({interval})")
    }

    /// How much there is on each side, and in which part of the recordings.
    pub fn headline(&self, whole: &Change) -> String {
        let [before, after] = self.sides_in_words([whole.before, whole.after]);
        let [early, late] = self.latest.each_ref().map(|latest| {
            let part = latest.as_ref().and_then(|it| it.0.summary.part_in_words());
            part.map_or(String::new(), |it| format!(" ({it})"))
        });
        let runs = match (self.design, self.counts) {
            (Design::InTurns, [1, _]) => ", in one run of each".into(),
            (Design::InTurns, [runs, _]) => format!(", as means of {runs} runs of each"),
            (_, [1, 1]) => String::new(),
            (_, [before, after]) => format!(", as means of {before} and {after} recordings"),
        };
        format!("{before} before{early}, {after} after{late}{runs}")
    }
}

impl Comparison {
    /// What "unchanged" means.
    pub fn bound_in_words(&self) -> String {
        let [own, whole] =
            [1.0, BOUNDING_PART].map(|it| (1e4 * it * self.tolerance).round() / 100.0);
        format!("within {own}% of itself, or {whole}% of the whole")
    }
}
