//! Arguments that need more than zbus's own decoding.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::libc;
use serde::{Deserialize, Deserializer};
use unspool_capture::{Settings, Slot};
use unspool_sys::perf::Attributes;
use zbus::{Fd, OwnedVariant, Type, Variant, fdo};

use crate::errors::{failed, invalid};

const DEFAULT_WAKEUP_EVENTS: u32 = 149;

/// An `a{sv}`, from which options are taken one by one.
#[derive(Deserialize, Type)]
#[serde(transparent)]
#[zbus(signature = "a{sv}")]
pub struct Vardict(HashMap<String, OwnedVariant>);

impl Vardict {
    /// Takes an option, which must have exactly the type `T`.
    pub fn take<T>(&mut self, key: &str) -> fdo::Result<Option<T>>
    where
        T: Type + TryFrom<Variant<'static>>,
    {
        let Some(value) = self.0.remove(key) else {
            return Ok(None);
        };
        let (wanted, found) = (T::SIGNATURE, value.value_signature().clone());
        let typed = (found == *wanted).then(|| T::try_from(value.into()).ok());
        let wrong = || invalid(format!("the option {key} has type {found}, not {wanted}"));
        typed.flatten().map(Some).ok_or_else(wrong)
    }

    /// Takes a boolean that is off by default.
    pub fn flag(&mut self, key: &str) -> fdo::Result<bool> {
        Ok(self.take(key)?.unwrap_or(false))
    }

    /// Takes a recording's settings.
    pub fn settings(&mut self) -> fdo::Result<Settings> {
        let mut settings = Settings::default();
        for (name, slot) in settings.slots() {
            let key = name.replace('_', "-");
            match slot {
                Slot::Flag(flag) => *flag = self.take(&key)?,
                Slot::Number(number) => *number = self.take(&key)?,
                Slot::Text(text) => *text = self.take(&key)?,
            }
        }
        Ok(settings)
    }

    /// Fails if any option has not been taken.
    pub fn finish(self) -> fdo::Result<()> {
        match self.0.keys().next() {
            Some(key) => Err(invalid(format!(
                "unknown option {:?}: if it is that of a later release, upgrade unspoold",
                shorten(key)
            ))),
            None => Ok(()),
        }
    }

    /// Reads the options of `PerfEventOpen`, which ignores unknown ones.
    pub fn into_attributes(mut self) -> fdo::Result<Attributes> {
        let clockid = self.take("clockid")?.unwrap_or(libc::CLOCK_MONOTONIC);
        Ok(Attributes {
            kind: self.take("type")?.unwrap_or(0),
            config: self.take("config")?.unwrap_or(0),
            sample_period: self.take("sample_period")?.unwrap_or(0),
            sample_type: self.take("sample_type")?.unwrap_or(0),
            sample_regs_user: self.take("sample_regs_user")?.unwrap_or(0),
            sample_stack_user: self.take("sample_stack_user")?.unwrap_or(0),
            wakeup_events: self.take("wakeup_events")?.unwrap_or(DEFAULT_WAKEUP_EVENTS),
            clockid: self.flag("use_clockid")?.then_some(clockid),
            build_id: self.flag("build_id")?,
            comm: self.flag("comm")?,
            disabled: self.flag("disabled")?,
            exclude_idle: self.flag("exclude_idle")?,
            mmap: self.flag("mmap")?,
            mmap2: self.flag("mmap2")?,
            sample_id_all: self.flag("sample_id_all")?,
            task: self.flag("task")?,
            ..Attributes::default()
        })
    }
}

/// Enough of a caller's text to recognize it. Echoing all of it could outgrow a message.
pub fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(64)]
}

/// A descriptor of our own for one that came inside an option.
pub fn owned(fd: &Fd<'_>) -> fdo::Result<OwnedFd> {
    fd.as_fd().try_clone_to_owned().map_err(failed)
}

/// A handle that may be -1, with no descriptor attached.
#[derive(Type)]
#[zbus(signature = "h")]
pub struct OptionalFd(pub Option<OwnedFd>);

impl<'de> Deserialize<'de> for OptionalFd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // zbus has consumed the handle by the time it finds no descriptor for it.
        let fd = Fd::deserialize(deserializer).ok().map(|fd| owned(&fd));
        fd.transpose().map(Self).map_err(serde::de::Error::custom)
    }
}

/// A path as GLib sends it: bytes that end in a NUL.
pub fn path(bytes: &[u8]) -> fdo::Result<PathBuf> {
    let bytes = bytes.strip_suffix(&[0]).unwrap_or(bytes);
    if bytes.contains(&0) || bytes.len() >= libc::PATH_MAX as usize {
        return Err(invalid("the path is too long, or has a NUL before its end"));
    }
    Ok(OsStr::from_bytes(bytes).into())
}
