//! What a conversion needs beside its file.

use std::fs::File;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, bail};
use unspool_symbolize::FileSource;

/// What was asked for, and the way to other files.
pub struct Context<'a> {
    /// Which event or type of sample to take, of a file with several.
    pub event: Option<&'a str>,
    /// When the file was written.
    pub modified: SystemTime,
    /// What opens the programs that it names.
    pub files: Arc<dyn FileSource + Send>,
    /// What gives an empty file with no name.
    pub scratch: &'a dyn Fn() -> Option<File>,
    /// What tells the user.
    pub warn: fn(&str),
}

impl Context<'_> {
    /// The place of the wanted event among a file's, or else the `usual` one. A name may leave out perf's modifiers.
    pub(crate) fn choose(&self, names: &[&str], usual: usize) -> anyhow::Result<usize> {
        let Some(wanted) = self.event.map(str::trim) else {
            let chosen = names.get(usual).context("it has no samples of any event")?;
            let others = Vec::from_iter(
                names
                    .iter()
                    .copied()
                    .filter(|it| it != chosen && *it != "samples"),
            );
            if !others.is_empty() {
                (self.warn)(&format!(
                    "this shows {chosen}; --event picks one of the file's others: {}",
                    others.join(", ")
                ));
            }
            return Ok(usual);
        };
        let is_exact = |it: &&str| it.eq_ignore_ascii_case(wanted);
        let is_start = |it: &&str| {
            it.strip_prefix(wanted)
                .is_some_and(|rest| rest.starts_with([':', '/']))
        };
        match names
            .iter()
            .position(is_exact)
            .or_else(|| names.iter().position(is_start))
        {
            Some(at) => Ok(at),
            None => bail!(
                "it has no samples of the event {wanted}, only of {}",
                names.join(", ")
            ),
        }
    }
}
