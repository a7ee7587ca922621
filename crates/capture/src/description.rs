//! How a recording was made.

use std::time::{Duration, SystemTime};

use crate::pairs::{self, escape};
use crate::{Frame, Measure, SampleEvent, Settings, Slot, Unit, metadata_id, revision1};

crate::named_enum! {
    /// What a recording follows.
    #[non_exhaustive]
    pub enum Target {
        /// Some processes, and all that they start.
        Processes = "processes",
        /// A cgroup.
        Cgroup = "cgroup",
        /// The whole machine.
        Everything = "everything",
    }
}

crate::named_enum! {
    /// How a recording's stacks were taken.
    #[non_exhaustive]
    pub enum Stacks {
        /// BPF collected them, at any depth.
        Bpf = "bpf",
        /// The kernel copied their tops, as was asked.
        Copy = "copy",
        /// The kernel copied their tops, because the recorder may not use BPF.
        BpfDenied = "copy_bpf_denied",
        /// The kernel copied their tops, because it is too old for the BPF program.
        KernelTooOld = "copy_kernel_too_old",
        /// The kernel copied their tops, because it lacks something that the BPF program needs.
        BpfUnsupported = "copy_bpf_unsupported",
    }
}

crate::named_enum! {
    /// How a wall-clock recording found its waits.
    #[non_exhaustive]
    pub enum Waits {
        /// BPF took their stacks as they ended.
        Traced = "traced",
        /// The threads that were asleep were looked at now and then.
        Polled = "polled",
    }
}

crate::named_enum! {
    /// Another tool's kind of file.
    #[non_exhaustive]
    pub enum Import {
        /// perf's.
        Perf = "perf": "perf.data",
        /// pprof's.
        Pprof = "pprof": "a pprof profile",
        /// A line for each stack.
        Folded = "folded": "folded stacks",
        /// V8's.
        CpuProfile = "cpuprofile": "a .cpuprofile",
        /// What `unspool watch` has made for a store.
        Requests = "requests": "a store's requests",
    }
}

/// The one description of a recording. The unwinder is started with it, and opens the capture
/// with it, as [`metadata_id::RECORDING`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// Rises when what a key means changes. New keys leave it as it is.
    pub revision: u32,
    /// Unspool's version.
    pub version: Option<String>,
    /// The kernel's boot id.
    pub boot_id: Option<String>,
    /// The machine's architecture, as Rust names it.
    pub arch: Option<String>,
    /// The nanoseconds from 1970 to the stamp of its frame.
    pub unix_time: Option<u64>,
    /// The kind of file that it was made from, if another tool has recorded it.
    pub imported: Option<Import>,
    /// The options, with the frequency and the stack size that were used.
    pub settings: Settings,
    /// What was followed. It is not known of events that a client opened.
    pub target: Option<Target>,
    /// Whether time in the kernel was sampled.
    pub samples_kernel: Option<bool>,
    /// How the stacks were taken. The first release always copied them, and does not say.
    pub stacks: Option<Stacks>,
    /// How waits were found, if they were recorded.
    pub waits: Option<Waits>,
    /// Whether processes were picked from the ticks of the CPUs' clocks, rather than each thread
    /// having its own.
    pub picks_tasks: bool,
    /// Whether its memory was recorded from some time on, and not from a command's start.
    pub is_attached: bool,
    /// Whether the kernel's limit kept the frequency below the default.
    pub is_rate_limited: bool,
    /// If it can have probes: the nanoseconds that those at both ends add to a call.
    pub probe_cost: Option<u64>,
    /// The sources of the samples.
    pub events: Vec<SampleEvent>,
}

impl Description {
    /// The revision that this version writes. The first had no such key.
    pub const REVISION: u32 = 2;
    /// The most events that are described.
    pub const MAX_EVENTS: usize = 64;

    /// A description of this revision that says nothing yet.
    pub fn new() -> Self {
        Self {
            revision: Self::REVISION,
            ..Self::default()
        }
    }

    /// The description in `frame`, if it is the one that holds it.
    pub fn from_frame(frame: &Frame<'_>) -> Option<Self> {
        frame.metadata(metadata_id::RECORDING).map(Self::parse)
    }

    /// Reads `key=value` lines. Those that it does not know are skipped.
    pub fn parse(text: &[u8]) -> Self {
        let mut this = Self {
            revision: revision1::NUMBER,
            ..Self::default()
        };
        let string = pairs::unescape_text;
        let text = String::from_utf8_lossy(text);
        for (key, value) in pairs::parse(&text) {
            match key {
                "revision" => this.revision = value.parse().unwrap_or(u32::MAX),
                "version" => this.version = Some(string(value)),
                "boot_id" => this.boot_id = Some(string(value)),
                "arch" => this.arch = Some(string(value)),
                "imported" => this.imported = Import::from_name(value),
                "unix_time" => this.unix_time = value.parse().ok(),
                "target" => this.target = Target::from_name(value),
                "samples_kernel" => this.samples_kernel = value.parse().ok(),
                "stacks" => this.stacks = Stacks::from_name(value),
                "waits" => this.waits = Waits::from_name(value),
                "probe_cost" => this.probe_cost = value.parse().ok(),
                "picks_tasks" => this.picks_tasks = value == "true",
                "attached" => this.is_attached = value == "true",
                "rate_limited" => this.is_rate_limited = value == "true",
                "source" if this.events.len() < Self::MAX_EVENTS => {
                    let mut words = value.splitn(3, ' ');
                    let unit = words.next().and_then(Unit::from_name);
                    let period = words.next().and_then(|word| word.parse().ok());
                    let (unit, period) = unit.zip(period).unwrap_or((Unit::Samples, 1));
                    let name = string(words.next().unwrap_or(SampleEvent::UNNAMED));
                    this.events.push(SampleEvent::new(name, unit, period));
                }
                _ => match this.settings.slots().into_iter().find(|it| it.0 == key) {
                    Some((_, Slot::Flag(flag))) => *flag = value.parse().ok(),
                    Some((_, Slot::Number(number))) => *number = value.parse().ok(),
                    Some((_, Slot::Text(text))) => *text = Some(string(value)),
                    None => {}
                },
            }
        }
        let assumed = revision1::event(this.settings.frequency).filter(|_| this.events.is_empty());
        this.events.extend(assumed);
        this
    }

    /// The lines that [`Description::parse`] reads.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        let string = |value: &Option<String>| value.as_ref().map(|it| escape(it.as_bytes()));
        pairs::push(&mut text, "revision", Some(self.revision));
        pairs::push(&mut text, "version", string(&self.version));
        pairs::push(&mut text, "boot_id", string(&self.boot_id));
        pairs::push(&mut text, "arch", string(&self.arch));
        pairs::push(&mut text, "unix_time", self.unix_time);
        pairs::push(&mut text, "imported", self.imported.map(Import::name));
        for (key, slot) in self.settings.clone().slots() {
            match slot {
                Slot::Flag(flag) => pairs::push(&mut text, key, *flag),
                Slot::Number(number) => pairs::push(&mut text, key, *number),
                Slot::Text(words) => pairs::push(&mut text, key, string(words)),
            }
        }
        pairs::push(&mut text, "target", self.target.map(Target::name));
        pairs::push(&mut text, "samples_kernel", self.samples_kernel);
        pairs::push(&mut text, "stacks", self.stacks.map(Stacks::name));
        pairs::push(&mut text, "waits", self.waits.map(Waits::name));
        pairs::push(&mut text, "probe_cost", self.probe_cost);
        let is_limited = self.is_rate_limited.then_some(true);
        pairs::push(&mut text, "picks_tasks", self.picks_tasks.then_some(true));
        pairs::push(&mut text, "attached", self.is_attached.then_some(true));
        pairs::push(&mut text, "rate_limited", is_limited);
        for SampleEvent { name, unit, period } in &self.events {
            let value = format!("{} {period} {}", unit.name(), escape(name.as_bytes()));
            pairs::push(&mut text, "source", Some(value));
        }
        text
    }

    /// The wall time at the stamp of its frame.
    pub fn began(&self) -> Option<SystemTime> {
        Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(self.unix_time?))
    }

    /// The event of all samples, unless it is unknown or there are several kinds.
    pub fn event(&self) -> Option<&SampleEvent> {
        let (first, rest) = self.events.split_first()?;
        let is_alike = |other: &SampleEvent| (&other.name, other.unit) == (&first.name, first.unit);
        rest.iter().all(is_alike).then_some(first)
    }

    /// What a sample weighs, in the unit of its event; 1 if that is not described.
    #[inline]
    pub fn weight(&self, measure: Measure) -> u64 {
        let period = || Some(self.events.get(usize::from(measure.event))?.period);
        measure.weight.map(u64::from).or_else(period).unwrap_or(1)
    }
}
