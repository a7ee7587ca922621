//! Which CPUs are online, and which PMU counts each one's cycles.

use std::path::Path;
use std::{fs, io};

/// The highest number of CPUs that Linux can be built for.
const MAX_CPUS: u32 = 8192;

/// An online CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// Its number.
    pub number: i32,
    /// The type of its PMU, on a machine that has several kinds of core.
    pub pmu: Option<u32>,
}

/// Parses the kernel's notation for sets of CPUs, such as `0-3,8`.
fn parse_list(text: &str) -> Option<Vec<i32>> {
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
pub fn online_cpus(sysfs: &Path) -> io::Result<Vec<Cpu>> {
    let online = parse_list(&fs::read_to_string(
        sysfs.join("devices/system/cpu/online"),
    )?)
    .filter(|cpus| !cpus.is_empty())
    .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "not a list of CPUs"))?;
    // Only the PMUs of cores have a `cpus` file.
    let core_pmu = |folder: &Path| {
        let cpus = parse_list(&fs::read_to_string(folder.join("cpus")).ok()?)?;
        Some((
            fs::read_to_string(folder.join("type"))
                .ok()?
                .trim()
                .parse::<u32>()
                .ok()?,
            cpus,
        ))
    };
    let folders = fs::read_dir(sysfs.join("bus/event_source/devices"))
        .into_iter()
        .flatten();
    let pmus: Vec<_> = folders
        .flatten()
        .filter_map(|entry| core_pmu(&entry.path()))
        .collect();
    let pmu_of = |number| {
        let pmu = pmus.iter().find(|(_, cpus)| cpus.contains(&number));
        pmu.filter(|_| pmus.len() > 1).map(|(kind, _)| *kind)
    };
    Ok(online
        .into_iter()
        .map(|number| Cpu {
            number,
            pmu: pmu_of(number),
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus_of(online: &str, pmus: &[(&str, &str, &str)]) -> Vec<(i32, Option<u32>)> {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = sysfs.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("devices/system/cpu/online".into(), online);
        write("bus/event_source/devices/software/type".into(), "1");
        for (name, kind, cpus) in pmus {
            write(format!("bus/event_source/devices/{name}/type"), kind);
            write(format!("bus/event_source/devices/{name}/cpus"), cpus);
        }
        online_cpus(sysfs.path())
            .unwrap()
            .iter()
            .map(|cpu| (cpu.number, cpu.pmu))
            .collect()
    }

    #[test]
    fn gaps_and_hybrid_cores() {
        let cpus = cpus_of(
            "0-1,3,6",
            &[("cpu_core", "4", "0-3"), ("cpu_atom", "10", "4-7")],
        );
        assert_eq!(
            cpus,
            [(0, Some(4)), (1, Some(4)), (3, Some(4)), (6, Some(10))]
        );
    }

    #[test]
    fn one_pmu_or_none_needs_no_type() {
        assert_eq!(
            cpus_of("0,2", &[("armv8_pmuv3", "8", "0-2")]),
            [(0, None), (2, None)]
        );
        assert_eq!(cpus_of("0-511", &[]).len(), 512);
    }
}
