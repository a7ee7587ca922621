//! Which CPUs are online, and which may come to be.

use std::path::Path;
use std::{fs, io};

/// The highest number of CPUs that Linux can be built for.
const MAX_CPUS: u32 = 8192;

/// Parses the kernel's notation for sets of CPUs, such as `0-3,8`.
pub fn parse_list(text: &str) -> Option<Vec<i32>> {
    let mut cpus = Vec::new();
    for part in text.trim().split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        // Callers search the list, and it must not grow past that of all CPUs.
        if last >= MAX_CPUS || cpus.last().is_some_and(|&it| it as u32 >= first) {
            return None;
        }
        cpus.extend(first as i32..=last as i32);
    }
    Some(cpus)
}

/// The online CPUs, according to the sysfs mounted at `sysfs`.
pub fn online_cpus(sysfs: &Path) -> io::Result<Vec<i32>> {
    let text = fs::read_to_string(sysfs.join("devices/system/cpu/online"))?;
    let cpus = parse_list(&text).filter(|cpus| !cpus.is_empty());
    cpus.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "not a list of CPUs"))
}

fn listed(sysfs: &Path, name: &str) -> Vec<i32> {
    let text = fs::read_to_string(sysfs.join("devices/system/cpu").join(name));
    text.ok().and_then(|it| parse_list(&it)).unwrap_or_default()
}

/// In order, with the empty sockets.
pub(crate) fn offline_cpus(sysfs: &Path) -> Vec<i32> {
    listed(sysfs, "offline")
}

/// A machine's CPUs at one moment. Each list is in order.
#[derive(Debug)]
pub struct Cpus {
    /// Those that are plugged in, and so get a ring.
    pub present: Vec<i32>,
    /// Those that are not online, with the empty sockets.
    pub offline: Vec<i32>,
}

impl Cpus {
    /// According to the sysfs mounted at `sysfs`.
    pub fn read(sysfs: &Path) -> io::Result<Self> {
        // A container may be shown only some of those that are online. The others stay left out.
        let mut present = online_cpus(sysfs)?;
        let mut offline = offline_cpus(sysfs);
        offline.retain(|cpu| present.binary_search(cpu).is_err());
        let plugged = listed(sysfs, "present").into_iter();
        present.extend(plugged.filter(|cpu| offline.binary_search(cpu).is_ok()));
        present.sort_unstable();
        Ok(Self { present, offline })
    }

    pub(crate) fn is_online(&self, cpu: i32) -> bool {
        self.offline.binary_search(&cpu).is_err()
    }

    pub(crate) fn online(&self) -> impl Iterator<Item = i32> {
        (self.present.iter().copied()).filter(|&cpu| self.is_online(cpu))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_may_have_gaps() {
        assert_eq!(parse_list("0-1,3,6\n"), Some(vec![0, 1, 3, 6]));
        assert_eq!(parse_list("0-511").map(|cpus| cpus.len()), Some(512));
        assert_eq!(parse_list("0-8192"), None);
    }
}
