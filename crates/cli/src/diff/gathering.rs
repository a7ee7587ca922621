//! The reader's side of a comparison: taking in captures, and noting what is wrong with them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustc_hash::FxHashSet;
use unspool_capture::{StackEnd, Subject, Unit};
use unspool_profile::Profile;
use unspool_profile::diff::{Comparison, Design, Diff};
use unspool_reader::FileBroker;
use unspool_reader::series::WatchedTime;

use super::fitness::{self, Fitness};
use crate::selection::{Selection, abridged};
use crate::terminal::{self, printable};

/// The bound of "unchanged", in percent, without a gate; and the least with one, since no interval is empty.
const USUAL_BOUND: f64 = 10.0;
const LEAST_BOUND: f64 = 2.0;

/// A unit, a subject, whether it has waits, an event that is no clock, and whether perf has followed frame pointers.
type Measure = (Unit, Subject, bool, Option<String>, bool);

pub struct Gathering {
    pub diff: Diff,
    pub runs: Vec<Fitness>,
    /// Whether the notes are to have the warnings about names, which the terminal gets in any case.
    pub notes_names: bool,
    selection: Selection,
    notes: Vec<String>,
    /// A command's runs have one note of each kind.
    noted: FxHashSet<(String, String)>,
    first: Option<(String, Measure)>,
    /// The seconds that each capture covers, if it is a watch's.
    watched: Vec<Option<f64>>,
}

impl Gathering {
    pub fn new(
        mut selection: Selection,
        design: Design,
        has_inlines: bool,
        has_lines: bool,
    ) -> Self {
        // A rebuild takes the old DWARF away, and then only one side would have inlined functions.
        selection.no_inlines |= !has_inlines && !has_lines;
        let mut diff = Diff::default();
        (diff.design, diff.has_inlines) = (design, has_inlines);
        Self {
            diff,
            runs: Vec::new(),
            notes_names: has_lines,
            selection,
            notes: Vec::new(),
            noted: FxHashSet::default(),
            first: None,
            watched: Vec::new(),
        }
    }

    fn check(&mut self, name: &str, profile: &Profile) -> anyhow::Result<()> {
        let (summary, account) = (&profile.summary, &profile.summary.account);
        ensure!(
            summary.recorded() > 0,
            "{name} has no samples; record for longer, or with a higher -F"
        );
        let event = account
            .event()
            .filter(|_| summary.unit() != Unit::Nanoseconds);
        let event = event.map(|it| it.name.clone());
        let measure = (
            summary.unit(),
            summary.subject(),
            account.is_wall(),
            event,
            account.imported().is_some() && account.ends.count(StackEnd::FramePointersOnly) > 0,
        );
        let (other, usual) = (self.first).get_or_insert_with(|| (name.into(), measure.clone()));
        ensure!(
            usual.4 == measure.4,
            "only one of {other} and {name} has its stacks from frame pointers, so the callers would seem to have changed; record both with the same --call-graph"
        );
        ensure!(
            *usual == measure,
            "{other} and {name} do not measure the same thing, as the second has {}; record both with one release of one tool, and the same --wall, --memory, --trace and --event",
            account.spelled_out(summary.total.weight)
        );
        Ok(())
    }

    fn note(&mut self, name: &str, profile: &Profile) {
        let (summary, missing) = (&profile.summary, &profile.names().warnings);
        let mut told = summary.cut_offs();
        told.extend(summary.warnings().into_iter().map(|it| it.message));
        told.extend(abridged(missing).filter(|_| self.notes_names));
        told.extend((self.diff.has_inlines && !missing.is_empty()).then(|| {
            "where a file is missing, so are its inlined functions, which then seem to have changed".into()
        }));
        for note in told {
            let kind = note.replace(|it: char| !it.is_alphabetic(), "");
            if self.noted.insert((name.into(), kind)) {
                self.notes.push(format!("{name}: {note}"));
            }
        }
    }

    /// Takes the next capture, which has this name or is of this command.
    pub fn take(
        &mut self,
        name: &Path,
        is_after: bool,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<()> {
        let name = printable(&*name.to_string_lossy());
        let opened = file_broker.next_capture(self.selection.event.as_deref(), terminal::warn);
        let (capture, period) = opened.with_context(|| format!("cannot read {name}"))?;
        let side = if is_after { "after" } else { "before" };
        self.selection.is_quiet = self.diff.design == Design::InTurns && self.runs.len() >= 2;
        let profile = self.selection.load(&capture, period, file_broker);
        let profile = profile.with_context(|| format!("{name}, {side} the change"))?;
        self.check(&name, &profile)?;
        self.note(&name, &profile);
        let watched = WatchedTime::of(&capture, &profile.summary);
        self.watched
            .push(watched.map(|it| it.watched.as_secs_f64()));
        self.runs.push(Fitness::of(name, &profile.summary));
        Ok(self.diff.add(profile, is_after)?)
    }

    /// Gives the notes, once all captures have come.
    pub fn finish(&mut self) -> Vec<String> {
        let mut notes = std::mem::take(&mut self.notes);
        notes.extend(fitness::unlike_ends(&self.runs));
        // A watch has no fixed piece of work, so what counts is the rate.
        if let [Some(before), Some(after)] = self.watched[..] {
            self.diff.scale_before(after / before);
            notes.push(format!("the watch has {before:.1} s before and {after:.1} s after; the first side is scaled to the second's length"));
        }
        notes
    }

    /// For a gate that allows so many percent, if there is one.
    pub fn compare(&self, limit: Option<f64>) -> Comparison {
        let bound = limit.map_or(USUAL_BOUND, |it| it.max(LEAST_BOUND));
        self.diff.compare(bound / 100.0)
    }
}
