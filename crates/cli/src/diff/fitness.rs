//! Whether recordings can show that nothing has become slower. A run that has done less than its
//! work, or whose capture lacks a part of it, looks fast.

use unspool_account::{Concern, fate_in_words, is_crash};
use unspool_capture::Fate;
use unspool_profile::{Summary, share};

/// The share of samples that may be lost. A virtual machine's late timer is not counted.
const MOST_LOST: f64 = 0.05;

pub struct Fitness {
    name: String,
    /// None without a command, and in a capture of an earlier release.
    fate: Option<Fate>,
    /// Of all its processes, where that is known.
    crashes: Option<u64>,
    flaw: Option<String>,
    samples_kernel: Option<bool>,
}

impl Fitness {
    pub fn of(name: String, summary: &Summary) -> Self {
        use Concern::{CommandCrashed, CutShort, Damaged};
        let account = &summary.account;
        let skipped = (account.totals.as_ref()).map_or(0, |it| account.lost_in_kernel(it)[1]);
        let lost = account.lost().saturating_sub(skipped) as f64;
        let lost = lost / (lost + summary.recorded() as f64);
        let mut warnings = summary.warnings().into_iter();
        let flaw = warnings.find(|it| matches!(it.concern, CommandCrashed | CutShort | Damaged));
        let loss =
            || (lost > MOST_LOST).then(|| format!("{} of the samples were lost", share(lost)));
        Self {
            name,
            fate: account.command_end.as_ref().map(|it| it.fate),
            crashes: account.totals.as_ref().and_then(|it| it.crashes),
            flaw: flaw.map(|it| it.message).or_else(loss),
            samples_kernel: (account.description.as_ref()).and_then(|it| it.samples_kernel),
        }
    }

    /// A shell reports a command that a signal has killed as 128 and the signal.
    fn has_crashed_in_a_shell(&self) -> bool {
        matches!(self.fate, Some(Fate::Exited(code @ 129..)) if is_crash(Fate::Killed(code - 128)))
    }

    fn in_words(&self) -> String {
        match self.fate {
            Some(fate) => format!("the command of {} {}", self.name, fate_in_words(fate)),
            None => format!("{} does not say how a command ended", self.name),
        }
    }
}

/// Tells of two runs that ended in different ways. Some programs always exit with 1, which is fine.
pub fn unlike_ends(runs: &[Fitness]) -> Option<String> {
    let known = runs.iter().filter(|it| it.fate.is_some());
    let odd = known.clone().find(|it| it.fate != Some(Fate::Exited(0)))?;
    let unknown = || {
        let has_failed = matches!(odd.fate, Some(Fate::Exited(_)));
        runs.iter().find(|it| it.fate.is_none() && has_failed)
    };
    let other = known.clone().find(|it| it.fate != odd.fate);
    let other = other.or_else(unknown)?;
    Some(format!("{}, while {}", odd.in_words(), other.in_words()))
}

/// Why these runs cannot pass a gate, with the remedy.
pub fn objection(runs: &[Fitness]) -> Option<String> {
    let flawed = |it: &Fitness| Some(format!("in {} {}", it.name, it.flaw.as_ref()?));
    let crashed = || {
        let run = runs.iter().find(|it| it.has_crashed_in_a_shell())?;
        Some(format!("{}, as a shell does after a crash", run.in_words()))
    };
    // Some programs crash a child on purpose, as `configure` does.
    let unlike_crashes = || {
        let known = runs.iter().filter_map(|it| Some((it.crashes?, &it.name)));
        let ((least, other), (most, name)) = (known.clone().min()?, known.max()?);
        (least < most)
            .then(|| format!("{most} of the processes of {name} crashed, and {least} of {other}"))
    };
    let unlike_scopes = || {
        let find = |wanted| runs.iter().find(|it| it.samples_kernel == Some(wanted));
        let (with, without) = (&find(true)?.name, &find(false)?.name);
        Some(format!(
            "{with} has the time in the kernel, and {without} lacks it"
        ))
    };
    let why = runs.iter().find_map(flawed).or_else(crashed);
    let why = why.or_else(unlike_scopes).or_else(|| unlike_ends(runs));
    Some(why.or_else(unlike_crashes)? + "; record the same work on both sides, to its end")
}
