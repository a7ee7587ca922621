//! pprof's `profile.proto`. The fields of its outermost message are written one at a time, so
//! that the samples are never all in memory.

use std::io::{self, Write};

use prost::{Message, encoding};
use unspool_capture::{State, Subject, Unit};
use unspool_symbolize::{Numbered, SourceFrame};

use super::title::busiest_program;
use crate::trie::path;
use crate::{Amount, HeapMeasure, Profile, base_name, printable};

/// The numbers of the outermost message's fields.
mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING: u32 = 6;
    pub const TIME: u32 = 9;
    pub const DURATION: u32 = 10;
    pub const PERIOD_TYPE: u32 = 11;
    pub const PERIOD: u32 = 12;
    pub const COMMENT: u32 = 13;
    pub const DEFAULT_SAMPLE_TYPE: u32 = 14;
}

/// What is in use is that at the peak if that is measured, and else what was never freed.
const HEAP_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

// Ids count from 1, and text is an index into the strings.

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct PprofSample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<PprofLabel>,
}

#[derive(Message, Clone)]
struct PprofLabel {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct PprofMapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// These four keep pprof from looking for the file to name it again.
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_files: bool,
    #[prost(bool, tag = "9")]
    has_lines: bool,
    #[prost(bool, tag = "10")]
    has_inlines: bool,
}

#[derive(Message)]
struct PprofLocation {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<PprofLine>,
}

#[derive(Message)]
struct PprofLine {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

/// It has no system name: given one that equals the name, pprof strips all that is in `<>`.
#[derive(Message)]
struct PprofFunction {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

struct Encoder<'a> {
    profile: &'a Profile,
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    strings: Numbered<String>,
    /// A function of ours with a source file.
    functions: Numbered<(u32, u32)>,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let strings = [String::new()].into_iter().collect();
    let mut encoder = Encoder {
        profile,
        out,
        buffer: Vec::new(),
        strings,
        functions: Numbered::default(),
    };
    encoder.heading()?;
    encoder.samples()?;
    encoder.mappings()?;
    encoder.locations()?;
    for (id, (function, file)) in (1..).zip(std::mem::take(&mut encoder.functions)) {
        let name = encoder.text(&profile.function(function).name);
        let file = encoder.text(profile.names().text(file));
        encoder.message(field::FUNCTION, &PprofFunction { id, name, file })?;
    }
    (std::mem::take(&mut encoder.strings).iter()).try_for_each(|text| {
        encoder.emit(|buffer| encoding::string::encode(field::STRING, text, buffer))
    })
}

/// The file of the busiest process that has its name, or else is no shared library.
fn main_program(profile: &Profile) -> Option<u32> {
    const SAMPLES_SEARCHED: usize = 1000;
    let process = busiest_program(profile);
    let is_its = |thread: u32| profile.threads[thread as usize].process == process;
    let samples = profile.samples.iter().rev().filter(|it| is_its(it.thread));
    let stacks = samples.take(SAMPLES_SEARCHED).map(|it| it.stack);
    let nodes = stacks.flat_map(|stack| path(&profile.stacks, stack));
    let libraries = Numbered::from_iter(nodes.filter_map(|it| profile.site_of(it)?.library));
    let name = |number: &u32| base_name(&profile.code.libraries[*number as usize].path);
    let programs = libraries.into_iter().filter(|it| {
        name(it) == process || !name(it).contains(".so") && !name(it).starts_with('[')
    });
    programs.min_by_key(|it| name(it) != process)
}

impl Encoder<'_> {
    fn text(&mut self, text: &str) -> u64 {
        self.strings.insert_full(printable(text)).0 as u64
    }

    fn emit(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.buffer.clear();
        encode(&mut self.buffer);
        self.out.write_all(&self.buffer)
    }

    fn message(&mut self, field: u32, message: &impl Message) -> io::Result<()> {
        self.emit(|buffer| encoding::message::encode(field, message, buffer))
    }

    fn number(&mut self, field: u32, number: u64) -> io::Result<()> {
        self.emit(|buffer| encoding::uint64::encode(field, &number, buffer))
    }

    fn value_type(&mut self, field: u32, kind: &str, unit: &str) -> io::Result<()> {
        let (kind, unit) = (self.text(kind), self.text(unit));
        self.message(field, &ValueType { kind, unit })
    }

    fn heading(&mut self) -> io::Result<()> {
        let summary = &self.profile.summary;
        let types: &[_] = match summary.subject() {
            Subject::Allocations => &HEAP_TYPES,
            Subject::Calls => &[("calls", "count"), ("wall", "nanoseconds")],
            Subject::Tasks => &[("waits", "count"), ("blocked", "nanoseconds")],
            _ => &[("samples", "count")],
        };
        for (kind, unit) in types {
            self.value_type(field::SAMPLE_TYPE, kind, unit)?;
        }
        if let Some(heap) = summary.heap {
            let is_in_use = heap.measure != HeapMeasure::Allocated;
            let shown = self.text(HEAP_TYPES[if is_in_use { 3 } else { 1 }].0);
            self.number(field::DEFAULT_SAMPLE_TYPE, shown)?;
            self.value_type(field::PERIOD_TYPE, "space", "bytes")?;
        }
        if let Some((event, period)) = summary.account.event().zip(summary.period()) {
            let (kind, unit) = match event.unit {
                Unit::Nanoseconds if summary.account.is_wall() => ("wall", "nanoseconds"),
                Unit::Nanoseconds => ("cpu", "nanoseconds"),
                Unit::Bytes => (&event.name[..], "bytes"),
                _ => (&event.name[..], "count"),
            };
            // The last type is the one that pprof shows.
            for state in State::ALL.into_iter().filter(|_| summary.account.is_wall()) {
                self.value_type(field::SAMPLE_TYPE, state.name(), unit)?;
            }
            self.value_type(field::SAMPLE_TYPE, kind, unit)?;
            self.value_type(field::PERIOD_TYPE, kind, unit)?;
            self.number(field::PERIOD, period)?;
        }
        self.number(field::TIME, self.profile.since_1970().as_nanos() as u64)?;
        self.number(field::DURATION, summary.duration.as_nanos() as u64)?;
        let warnings = summary.warnings().into_iter();
        let caveat = summary.caveat().map(String::from);
        for words in Vec::from_iter(warnings.map(|it| it.to_string()).chain(caveat)) {
            let comment = self.text(&words);
            self.number(field::COMMENT, comment)?;
        }
        Ok(())
    }

    /// Locations are the sites, and after them one for each root of cut-off stacks.
    fn root_location(&self, root: u32) -> Option<(u64, SourceFrame)> {
        let id = self.profile.code.sites.len() as u64 + u64::from(root) + 1;
        Some((id, *self.profile.cut_off_reason(root)?))
    }

    fn label(&mut self, key: &str, text: &str) -> PprofLabel {
        let (key, text) = (self.text(key), self.text(text));
        PprofLabel { key, text }
    }

    fn samples(&mut self) -> io::Result<()> {
        let profile = self.profile;
        let mut of_threads = vec![Vec::new(); profile.threads.len()];
        for (labels, it) in of_threads.iter_mut().zip(&profile.threads) {
            labels.push(self.label("process", &it.process));
            labels.push(self.label("thread", &it.name));
            labels.push(self.label("pid", &it.pid.to_string()));
            labels.push(self.label("tid", &it.tid.to_string()));
        }
        let is_wall = profile.summary.account.is_wall();
        let key = |it: &crate::sample::StackSample| {
            (
                it.thread,
                it.stack,
                it.state.code(),
                profile.waker(it).map(|it| (it.tid, it.name)),
            )
        };
        let mut samples = profile.samples.clone();
        samples.sort_unstable_by_key(key);
        for same in samples.chunk_by(|a, b| key(a) == key(b)) {
            let amount: Amount = same.iter().map(|it| it.amount()).sum();
            let mut labels = of_threads[same[0].thread as usize].clone();
            labels.extend(is_wall.then(|| self.label("state", same[0].state.name())));
            if let Some(it) = profile.waker(&same[0]) {
                labels.push(self.label("waker", &format!("{} ({})", it.name(), it.tid)));
            }
            let locations = path(&profile.stacks, same[0].stack).filter_map(|node| {
                let key = profile.stacks[node as usize].key;
                match profile.site_of(node) {
                    None => self.root_location(key).map(|(id, _)| id),
                    Some(_) => Some(u64::from(key) + 1),
                }
            });
            let values = match profile.summary.subject() {
                Subject::Allocations => {
                    let peak = profile
                        .summary
                        .heap
                        .filter(|it| it.measure == HeapMeasure::Peak);
                    let live = (same.iter())
                        .filter(|it| peak.map_or(it.is_live, |heap| heap.counts(it, heap.measure)));
                    let live: Amount = live.map(|it| it.amount()).sum();
                    vec![amount.count, amount.weight, live.count, live.weight]
                }
                Subject::Calls => vec![amount.count, amount.weight],
                Subject::Tasks => vec![amount.samples, amount.weight],
                _ => std::iter::once(amount.samples)
                    .chain(amount.by_state().into_iter().filter(|_| is_wall))
                    .chain(profile.summary.period().map(|_| amount.weight))
                    .collect(),
            };
            let sample = PprofSample {
                locations: locations.collect(),
                values,
                labels,
            };
            self.message(field::SAMPLE, &sample)?;
        }
        Ok(())
    }

    /// Each file counts as mapped at 0, so that addresses are file offsets.
    fn mappings(&mut self) -> io::Result<()> {
        let profile = self.profile;
        let all = profile.code.libraries.iter();
        let mut libraries = Vec::from_iter((1..).zip(all.map(|it| (&*it.path, &*it.build_id))));
        // pprof takes the first for the program.
        let next_id = libraries.len() as u64 + 1;
        match main_program(profile) {
            Some(number) => libraries.swap(0, number as usize),
            None => libraries.insert(0, (next_id, (busiest_program(profile), ""))),
        }
        for (id, (path, build_id)) in libraries {
            let mapping = PprofMapping {
                id,
                limit: i64::MAX as u64,
                path: self.text(path),
                build_id: self.text(build_id),
                has_functions: true,
                has_files: true,
                has_lines: true,
                has_inlines: true,
            };
            self.message(field::MAPPING, &mapping)?;
        }
        Ok(())
    }

    fn locations(&mut self) -> io::Result<()> {
        let profile = self.profile;
        let sites = (0..).zip(&profile.code.sites).zip(profile.used_sites());
        for ((number, site), _) in sites.filter(|it| it.1) {
            let mapping = site.library.map_or(0, |library| u64::from(library) + 1);
            // An export is for sharing, and these would give the kernel's place in memory away.
            let address = if site.in_kernel { 0 } else { site.offset };
            let frames = profile.names().at(number);
            self.location(u64::from(number) + 1, mapping, address, frames)?;
        }
        for root in 0..profile.code.roots.len() as u32 {
            if let Some((id, frame)) = self.root_location(root) {
                self.location(id, 0, 0, &[frame])?;
            }
        }
        Ok(())
    }

    fn location(
        &mut self,
        id: u64,
        mapping: u64,
        address: u64,
        frames: &[SourceFrame],
    ) -> io::Result<()> {
        let line = |frame: &SourceFrame| PprofLine {
            function: self.functions.insert_full((frame.function, frame.file)).0 as u64 + 1,
            line: frame.line.into(),
        };
        let lines = frames.iter().rev().map(line).collect();
        let location = PprofLocation {
            id,
            mapping,
            address,
            lines,
        };
        self.message(field::LOCATION, &location)
    }
}
