//! Which CPUs are online.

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
        if last >= MAX_CPUS {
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
