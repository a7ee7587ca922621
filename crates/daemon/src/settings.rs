//! Settings of the machine that a client changes, and that are put back when it leaves.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use tracing::{info, warn};
use zbus::fdo;

use crate::activity::{Activity, Busy};
use crate::callers::BusCaller;
use crate::errors::{failed, invalid};
use crate::journal::{FOLDER, Journal};
use crate::threads::lock;

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

/// A value for one or more files.
pub struct SettingChange {
    files: Vec<PathBuf>,
    asked: String,
    /// What is written, unless `asked` is the value from before any change.
    allowed: String,
}

pub fn paranoid(level: i32) -> SettingChange {
    SettingChange {
        files: vec![PARANOID.into()],
        asked: level.to_string(),
        allowed: level.clamp(-1, 2).to_string(),
    }
}

pub fn governor(sysfs: &Path, name: &str) -> fdo::Result<SettingChange> {
    let mut files = Vec::new();
    for cpu in unspool_perf::topology::online_cpus(sysfs).map_err(failed)? {
        let folder = sysfs.join(format!("devices/system/cpu/cpu{cpu}/cpufreq"));
        let Ok(available) = read(&folder.join("scaling_available_governors")) else {
            continue;
        };
        if !available.split_ascii_whitespace().any(|word| word == name) {
            let message = format!("there is no governor {name:?}: choose from {available}");
            return Err(invalid(message));
        }
        files.push(folder.join("scaling_governor"));
    }
    if files.is_empty() {
        let message = "this machine has no CPU frequency governors";
        return Err(fdo::Error::NotSupported(message.into()));
    }
    Ok(SettingChange {
        files,
        asked: name.into(),
        allowed: name.into(),
    })
}

fn read(file: &Path) -> fdo::Result<String> {
    let text = fs::read_to_string(file);
    let text = text.map_err(|error| failed(format!("cannot read {}: {error}", file.display())))?;
    Ok(text.trim().into())
}

#[derive(Default)]
struct Changes {
    name: &'static str,
    journal: Option<Journal>,
    /// Each file's value from before the first change.
    original: Vec<(PathBuf, String)>,
    /// The callers whose changes stand, each with its value. The latest is last.
    holders: Vec<(String, String)>,
    /// The callers whose departure is being waited for.
    watched: Vec<String>,
    /// Keeps the daemon running while there is something to put back.
    busy: Option<Busy>,
}

impl Changes {
    /// Writes the latest holder's value, or the original ones when there is no holder.
    fn apply(&mut self) -> fdo::Result<()> {
        let held = self.holders.last().map(|(_, value)| value);
        let mut result = Ok(());
        // All are written, even if one fails.
        for (file, original) in &self.original {
            if let Err(error) = fs::write(file, format!("{}\n", held.unwrap_or(original))) {
                result = Err(failed(format!("cannot write {}: {error}", file.display())));
            }
        }
        if held.is_none() {
            self.original.clear();
            self.busy = None;
            self.journal.take().into_iter().for_each(Journal::end);
        }
        result
    }

    fn note(&mut self, originals: &[(PathBuf, String)], value: &str) -> io::Result<()> {
        let journal = match self.journal.take() {
            Some(journal) => journal,
            None => Journal::begin(self.name)?,
        };
        self.journal.insert(journal).note(originals, value)
    }

    fn change(&mut self, change: SettingChange, caller: &str) -> fdo::Result<String> {
        let current = change.files.iter().map(|it| Ok((it.clone(), read(it)?)));
        let current: Vec<_> = current.collect::<fdo::Result<_>>()?;
        let old = current.first().map(|(_, value)| value.clone());
        // A client restores by asking for the old value, which may be one that it could not set.
        if (self.original.first()).is_some_and(|(_, value)| *value == change.asked) {
            self.holders.clear();
        } else {
            let earlier = Some(self.original.clone()).filter(|it| !it.is_empty());
            let originals = earlier.unwrap_or(current);
            let noted = self.note(&originals, &change.allowed);
            noted.map_err(|it| failed(format!("cannot note the old value in {FOLDER}: {it}")))?;
            self.original = originals;
            self.holders.retain(|(name, _)| name != caller);
            self.holders.push((caller.into(), change.allowed));
        }
        self.apply().inspect_err(|_| self.release(caller))?;
        Ok(old.unwrap_or_default())
    }

    fn release(&mut self, caller: &str) {
        let was_latest = self.holders.last().is_some_and(|(name, _)| name == caller);
        self.holders.retain(|(name, _)| name != caller);
        if was_latest {
            match self.apply() {
                Ok(()) => info!(caller, "undid a change of setting"),
                Err(error) => warn!(caller, "cannot undo a change of setting: {error}"),
            }
        }
    }
}

/// One setting, and who has changed it.
pub struct MachineSetting(Arc<Mutex<Changes>>);

impl MachineSetting {
    pub fn new(name: &'static str) -> Self {
        Self(Arc::new(Mutex::new(Changes {
            name,
            ..Changes::default()
        })))
    }

    /// Makes a change that lasts until the caller leaves or the daemon stops. Returns the old value.
    pub fn change(&self, change: SettingChange, activity: &Activity) -> fdo::Result<String> {
        let caller = BusCaller::current()?;
        let mut state = lock(&self.0);
        let value = change.asked.clone();
        let old = state.change(change, &caller.name)?;
        info!(uid = caller.owner.uid, old, value, "changed a setting");
        state.busy = (!state.holders.is_empty()).then(|| activity.begin());
        if !state.watched.contains(&caller.name) {
            state.watched.push(caller.name.clone());
            let (state, stopping) = (self.0.clone(), activity.stopping());
            tokio::spawn(async move {
                futures_lite::future::or(caller.left(), stopping).await;
                let mut state = lock(&state);
                state.watched.retain(|name| *name != caller.name);
                state.release(&caller.name);
            });
        }
        Ok(old)
    }
}
