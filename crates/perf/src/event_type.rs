//! What to sample by, from perf's names for events.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use unspool_sys::perf::{self, Attributes, bindings as sys};

/// The most names of one kind that an error lists.
const MAX_LISTED: usize = 40;
const MAX_NAME: usize = 128;

/// How an event's samples come about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// By a timer.
    Clock,
    /// The kernel counts something that user code does.
    Fault,
    /// The kernel counts something in its scheduler.
    Scheduling,
    /// A tracepoint is passed.
    Tracepoint,
    /// A CPU counts it, by default in steps of this many.
    Hardware(u64),
}

use Nature::{Clock, Fault, Hardware, Scheduling};

/// The names, with aliases after a space, and the numbers. The steps are primes.
const KNOWN: [(&str, u32, Nature); 19] = [
    ("cpu-clock", sys::PERF_COUNT_SW_CPU_CLOCK, Clock),
    ("task-clock", sys::PERF_COUNT_SW_CPU_CLOCK, Clock),
    ("page-faults faults", sys::PERF_COUNT_SW_PAGE_FAULTS, Fault),
    ("minor-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MIN, Fault),
    ("major-faults", sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ, Fault),
    (
        "alignment-faults",
        sys::PERF_COUNT_SW_ALIGNMENT_FAULTS,
        Fault,
    ),
    (
        "emulation-faults",
        sys::PERF_COUNT_SW_EMULATION_FAULTS,
        Fault,
    ),
    (
        "context-switches cs",
        sys::PERF_COUNT_SW_CONTEXT_SWITCHES,
        Scheduling,
    ),
    (
        "cpu-migrations migrations",
        sys::PERF_COUNT_SW_CPU_MIGRATIONS,
        Scheduling,
    ),
    ("cycles cpu-cycles", 0, Hardware(2_000_003)),
    ("instructions", 1, Hardware(2_000_003)),
    ("cache-references", 2, Hardware(100_003)),
    ("cache-misses", 3, Hardware(10_007)),
    ("branches branch-instructions", 4, Hardware(400_009)),
    ("branch-misses", 5, Hardware(10_007)),
    ("bus-cycles", 6, Hardware(100_003)),
    (
        "stalled-cycles-frontend idle-cycles-frontend",
        7,
        Hardware(1_000_003),
    ),
    (
        "stalled-cycles-backend idle-cycles-backend",
        8,
        Hardware(1_000_003),
    ),
    ("ref-cycles", 9, Hardware(2_000_003)),
];
const CACHES: [&str; 7] = [
    "L1-dcache",
    "L1-icache",
    "LLC",
    "dTLB",
    "iTLB",
    "branch",
    "node",
];
const ACCESSES: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];

/// What can be sampled by: a line of `perf list`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventType {
    /// perf's first name for it.
    pub name: String,
    /// How it comes about.
    pub nature: Nature,
    pub(crate) kind: u32,
    pub(crate) config: u64,
}

/// Why an event cannot be sampled by.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum EventTypeError {
    #[error("there is no event {name:?} here; this machine has:\n{offered}")]
    Unknown { name: String, offered: String },
    #[error("{name} is refused: {why}. Without that, this machine has:\n{offered}")]
    Refused {
        name: String,
        why: &'static str,
        offered: String,
    },
}

fn all_named() -> impl Iterator<Item = (String, EventType)> {
    let known = KNOWN.into_iter().map(|(names, config, nature)| {
        let kind = match nature {
            Hardware(_) => sys::PERF_TYPE_HARDWARE,
            _ => sys::PERF_TYPE_SOFTWARE,
        };
        (names.to_owned(), kind, u64::from(config), nature)
    });
    let of_caches = (0..CACHES.len() * 6).map(|at| {
        let (cache, access, result) = (at / 6, at / 2 % 3, at % 2);
        let name = format!("{}-{}", CACHES[cache], ACCESSES[access][result]);
        let config = (cache | access << 8 | result << 16) as u64;
        (
            name,
            sys::PERF_TYPE_HW_CACHE,
            config,
            Hardware([200_003, 10_007][result]),
        )
    });
    known.chain(of_caches).map(|(names, kind, config, nature)| {
        let name = names.split(' ').next().unwrap_or_default().into();
        (
            names,
            EventType {
                name,
                nature,
                kind,
                config,
            },
        )
    })
}

/// The folder of the tracepoints. Root mounts it for itself if nobody has.
struct Tracepoints(
    PathBuf,
    #[allow(dead_code, reason = "it holds the mount")] Option<OwnedFd>,
);

impl Tracepoints {
    fn open() -> io::Result<Self> {
        let usual = PathBuf::from("/sys/kernel/tracing/events");
        if usual.try_exists()? {
            return Ok(Self(usual, None));
        }
        let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_create(&context)?;
        let flags = (
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::MOUNT_ATTR_RDONLY,
        );
        let root = mount::fsmount(&context, flags.0, flags.1)?;
        let path = format!("/proc/self/fd/{}/events", root.as_raw_fd());
        Ok(Self(path.into(), Some(root)))
    }

    /// The folders in one, those most like `word` first.
    fn list(&self, folder: &str, word: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.join(folder))
            .into_iter()
            .flatten()
            .flatten();
        let folders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut names: Vec<_> = folders
            .filter_map(|it| it.file_name().into_string().ok())
            .collect();
        names.sort_by_cached_key(|name| (strsim::levenshtein(name, word), name.clone()));
        names
    }
}

fn line(kind: &str, names: &[String]) -> String {
    let more = names.len().saturating_sub(MAX_LISTED);
    let mut shown = names[..names.len() - more].to_vec();
    shown.extend((more > 0).then(|| format!("and {more} more that are less alike")));
    format!(
        "  {kind}: {}",
        if shown.is_empty() {
            "none".into()
        } else {
            shown.join(", ")
        }
    )
}

/// The events that this process can open, with the tracepoints that are nearest to `name`.
fn offered(name: &str, lists_tracepoints: bool) -> String {
    let types = all_named().map(|it| it.1).filter(EventType::can_be_opened);
    let (hardware, software): (Vec<_>, _) = types.partition(|it| matches!(it.nature, Hardware(_)));
    let names = |all: Vec<EventType>| Vec::from_iter(all.into_iter().map(|it| it.name));
    let mut lines = vec![
        line("software", &names(software)),
        line("hardware", &names(hardware)),
    ];
    let (group, event) = name.split_once(':').unwrap_or((name, ""));
    lines.push(
        match Tracepoints::open().ok().filter(|_| lists_tracepoints) {
            None => {
                "  tracepoints, such as syscalls:sys_enter_write: as root, or through the daemon"
                    .into()
            }
            Some(folder) => match folder.list("", group) {
                groups if groups.iter().any(|it| it == group) => line(
                    &format!("tracepoints, as {group}:NAME"),
                    &folder.list(group, event),
                ),
                mut groups => {
                    groups.sort();
                    format!(
                        "  tracepoints, as GROUP:NAME, in the groups: {}",
                        groups.join(", ")
                    )
                }
            },
        },
    );
    if name.contains(',') || EventType::named_plainly(group) && !event.is_empty() {
        lines.push("A recording has one event, and :u is the only modifier.".into());
    }
    lines.join("\n")
}

impl Default for EventType {
    fn default() -> Self {
        Self::software("cpu-clock", sys::PERF_COUNT_SW_CPU_CLOCK, Clock)
    }
}

impl EventType {
    fn software(name: &str, config: u32, nature: Nature) -> Self {
        Self {
            name: name.into(),
            nature,
            kind: sys::PERF_TYPE_SOFTWARE,
            config: config.into(),
        }
    }

    /// Whether a name is that of a clock. It asks nothing of the kernel.
    pub fn is_clock(name: &str) -> bool {
        (KNOWN.iter())
            .any(|&(known, _, nature)| nature == Clock && known.eq_ignore_ascii_case(name))
    }

    /// Finds an event. One who `is_confined` to their own processes gets no tracepoint but those of
    /// their system calls.
    pub fn named(name: &str, is_confined: bool) -> Result<Self, EventTypeError> {
        let name = &name[..name.floor_char_boundary(MAX_NAME)];
        let unknown = || EventTypeError::Unknown {
            name: name.into(),
            offered: offered(name, !is_confined || name.starts_with("syscalls:")),
        };
        let is_word = |word: &str| {
            word.bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        };
        let Some((group, event)) = name.split_once(':') else {
            let raw = name
                .strip_prefix('r')
                .and_then(|it| u64::from_str_radix(it, 16).ok());
            let raw = raw.map(|config| Self {
                kind: sys::PERF_TYPE_RAW,
                config,
                ..Self::software(name, 0, Hardware(100_003))
            });
            let is_its = |alias: &str| alias.eq_ignore_ascii_case(name);
            let known = all_named().find(|it| it.0.split(' ').any(is_its));
            return known
                .map(|it| it.1)
                .or(raw)
                .filter(Self::exists)
                .ok_or_else(unknown);
        };
        if !is_word(group) || !is_word(event) || Self::named_plainly(group) {
            return Err(unknown());
        }
        let mut found = Self::software(name, 0, Nature::Tracepoint);
        if is_confined && group != "syscalls" {
            return Err(found.refused("it takes the polkit action org.gnome.sysprof3.profile"));
        }
        let read = |it: Tracepoints| fs::read_to_string(it.0.join(group).join(event).join("id"));
        found.kind = sys::PERF_TYPE_TRACEPOINT;
        found.config = match Tracepoints::open().and_then(read) {
            Ok(id) => id.trim().parse().map_err(|_| unknown())?,
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                let why = "tracepoints take root, or the daemon and a mounted /sys/kernel/tracing";
                return Err(found.refused(why));
            }
            Err(_) => return Err(unknown()),
        };
        Ok(found)
    }

    fn named_plainly(name: &str) -> bool {
        all_named().any(|it| it.0.split(' ').any(|alias| alias == name))
    }

    /// The error that says why it may not be sampled by.
    pub fn refused(&self, why: &'static str) -> EventTypeError {
        EventTypeError::Refused {
            name: self.name.clone(),
            why,
            offered: offered("", false),
        }
    }

    /// Whether it only ever occurs in the kernel, so that leaving that out would leave nothing.
    pub fn is_in_kernel(&self) -> bool {
        matches!(self.nature, Scheduling | Nature::Tracepoint)
    }

    fn try_on_self(&self) -> io::Result<OwnedFd> {
        let attributes = Attributes {
            kind: self.kind,
            config: self.config,
            sample_period: 1 << 20,
            disabled: true,
            exclude_kernel: !self.is_in_kernel(),
            ..Attributes::default()
        };
        perf::open(&attributes, 0, -1, None, 0)
    }

    fn can_be_opened(&self) -> bool {
        self.try_on_self().is_ok()
    }

    /// A refusal does not tell.
    fn exists(&self) -> bool {
        let failure = self.try_on_self().err();
        failure.is_none_or(|it| it.kind() == io::ErrorKind::PermissionDenied)
    }

    /// The period unless one is asked for. Copies cannot keep up with every minor fault.
    pub(crate) fn usual_period(&self, are_stacks_copied: bool) -> u64 {
        let frequent = [
            sys::PERF_COUNT_SW_PAGE_FAULTS,
            sys::PERF_COUNT_SW_PAGE_FAULTS_MIN,
        ];
        match self.nature {
            Hardware(period) => period,
            Fault if are_stacks_copied && frequent.map(u64::from).contains(&self.config) => 97,
            _ => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caches_have_the_numbers_of_the_manual() {
        let config = |name| all_named().find(|it| it.0 == name).unwrap().1.config;
        assert_eq!(config("L1-dcache-loads"), 0);
        assert_eq!(config("LLC-store-misses"), 0x1_01_02);
        assert_eq!(config("dTLB-prefetches"), 0x0_02_03);
    }

    #[test]
    fn a_name_cannot_leave_the_folder_of_tracepoints() {
        for name in [
            "..:..",
            "sched:../sched/sched_switch",
            "/sys:kernel",
            "",
            "r",
            "cycles:pp",
        ] {
            let found = EventType::named(name, false);
            assert!(
                matches!(found, Err(EventTypeError::Unknown { .. })),
                "{name}"
            );
        }
    }
}
