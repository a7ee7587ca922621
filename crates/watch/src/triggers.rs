//! The conditions under which a machine is in trouble.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const RESOURCES: [&str; 3] = ["cpu", "memory", "io"];
/// Each with the file that has a cgroup's CPU time, and the nanoseconds of its unit.
const HIERARCHIES: [(&str, &str, u64); 3] = [
    ("/sys/fs/cgroup", "cpu.stat", 1000),
    ("/sys/fs/cgroup/unified", "cpu.stat", 1000),
    ("/sys/fs/cgroup/cpuacct", "cpuacct.usage", 1),
];
const MAX_SLICES: usize = 1000;

/// What starts a detailed recording.
#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    /// Some task has waited for this resource for so many percent of the time.
    Pressure(&'static str, f64),
    /// A unit, or a cgroup by its path, has used so many percent of one CPU.
    Use(String, f64),
    /// SIGUSR1.
    Signal,
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pressure(resource, percent) => write!(f, "{resource}={percent}%"),
            Self::Use(unit, percent) => write!(f, "{unit}={percent}%"),
            Self::Signal => f.write_str("signal"),
        }
    }
}

/// A unit's folder. Only slices and users' managers hold others.
fn find_unit(root: &Path, unit: &str) -> Option<PathBuf> {
    let mut slices = vec![root.to_owned()];
    let all = std::iter::from_fn(|| {
        let slice = slices.pop()?;
        let names = fs::read_dir(&slice)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok());
        slices.extend(
            names
                .filter(|it| it.ends_with(".slice") || it.starts_with("user@"))
                .map(|it| slice.join(it)),
        );
        Some(slice.join(unit.trim_start_matches('/')))
    });
    all.take(MAX_SLICES).find(|it| it.is_dir())
}

impl Trigger {
    /// Reads `signal`, or a name and a percentage.
    pub fn parse(text: &str, percent: impl Fn(&str) -> Option<f64>) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected a pressure such as cpu=40%, memory=10% or io=30%, a unit's CPU use such as nginx.service=150%, or signal";
        if text.trim().eq_ignore_ascii_case("signal") {
            return Ok(Self::Signal);
        }
        let (name, level) = text.rsplit_once(['=', '>', ':']).ok_or(EXPECTED)?;
        let (name, level) = (
            name.trim_end_matches('>').trim(),
            percent(level).filter(|&it| it > 0.0).ok_or(EXPECTED)?,
        );
        match RESOURCES
            .into_iter()
            .find(|it| it.eq_ignore_ascii_case(name))
        {
            Some(_) if level > 100.0 => {
                Err("a pressure is a part of the time, and so at most 100%")
            }
            Some(resource) => Ok(Self::Pressure(resource, level)),
            None if name.contains(['.', '/']) => Ok(Self::Use(name.into(), level)),
            None => Err(EXPECTED),
        }
    }
}

/// A trigger with its last reading.
pub(crate) struct Gauge {
    pub trigger: Trigger,
    /// The file that has its total, and the nanoseconds of that one's unit.
    source: Option<(PathBuf, u64)>,
    last: Option<(Instant, Duration)>,
}

impl Gauge {
    pub fn new(trigger: Trigger) -> Self {
        Self {
            trigger,
            source: None,
            last: None,
        }
    }

    /// None while its file is missing, as that of a unit which does not run.
    pub fn total(&mut self) -> Option<Duration> {
        let (path, unit) = self.source.take().or_else(|| match &self.trigger {
            Trigger::Pressure(resource, _) => {
                Some((format!("/proc/pressure/{resource}").into(), 1000))
            }
            Trigger::Use(name, _) => HIERARCHIES.iter().find_map(|it| {
                Some((find_unit(it.0.as_ref(), name)?.join(it.1), it.2)).filter(|it| it.0.exists())
            }),
            Trigger::Signal => None,
        })?;
        // Each of these files has it at the end of its first line.
        let total: u64 = fs::read_to_string(&path)
            .ok()?
            .lines()
            .next()?
            .rsplit([' ', '='])
            .next()?
            .parse()
            .ok()?;
        self.source = Some((path, unit));
        Some(Duration::from_nanos(total.saturating_mul(unit)))
    }

    /// Whether it has been at its level since the last call.
    pub fn is_up(&mut self) -> bool {
        let now = self.total().map(|it| (Instant::now(), it));
        let percent = std::mem::replace(&mut self.last, now)
            .zip(now)
            .map(|(last, now)| {
                100.0
                    * now
                        .1
                        .saturating_sub(last.1)
                        .div_duration_f64(now.0 - last.0)
            });
        matches!(self.trigger, Trigger::Pressure(_, level) | Trigger::Use(_, level) if percent >= Some(level))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_is_read_as_people_write_it() {
        let parse = |text| {
            Trigger::parse(text, |it| it.trim().trim_end_matches('%').parse().ok())
                .map(|it| it.to_string())
                .ok()
        };
        assert_eq!(
            ["CPU > 40", "io>=2.5%", "a@b.service:150%", " Signal"].map(|it| parse(it).unwrap()),
            ["cpu=40%", "io=2.5%", "a@b.service=150%", "signal"]
        );
        assert_eq!(
            ["cpus=40", "cpu", "io=0", "memory=101"].map(parse),
            [const { None }; 4]
        );
    }
}
