//! pprof's `profile.proto`, of which one type of value is taken.

use std::borrow::Cow;
use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, ensure};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use rustc_hash::FxHashMap;
use unspool_capture::places::{Owner, Place, PlaceFrame};
use unspool_capture::{Import, Map, SampleEvent, Unit};

use crate::context::Context;
use crate::messages::{Function, Location, Mapping, Profile, Sample};
use crate::transcript::Transcript;

/// Further threads go with the last, and the processes with them.
const MAX_TASKS: usize = 1 << 16;
/// Each process gets so many mappings at most.
const MAX_MAPPINGS: usize = 1 << 10;
const MAX_COMMENTS: usize = 8;

/// Whether the first fields are of the kinds that a profile has.
pub(crate) fn fits(mut start: &[u8]) -> bool {
    (0..4).all(|_| {
        decode_key(&mut start).is_ok_and(|(tag, kind)| {
            let is_known = matches!((tag, kind), (1..=6 | 11 | 13, WireType::LengthDelimited) | (7..=10 | 12..=15, WireType::Varint));
            is_known && skip_field(kind, tag, &mut start, DecodeContext::default()).is_ok()
        })
    })
}

impl Profile {
    pub(crate) fn text(&self, number: u64) -> Cow<'_, str> {
        String::from_utf8_lossy(self.strings.get(number as usize).map_or(&[], |it| it))
    }

    /// The chosen type's place and event, and by what its values are multiplied.
    fn choose(&self, context: &Context<'_>) -> anyhow::Result<(usize, SampleEvent, u64)> {
        let names = Vec::from_iter(self.types.iter().map(|it| self.text(it.kind)));
        let usual = self
            .types
            .iter()
            .position(|it| it.kind == self.default_type && it.kind != 0);
        let at = context.choose(
            &Vec::from_iter(names.iter().map(|it| &**it)),
            usual.unwrap_or(names.len().saturating_sub(1)),
        )?;
        let (unit, factor) = match &*self.text(self.types[at].unit) {
            "nanoseconds" => (Unit::Nanoseconds, 1),
            "microseconds" => (Unit::Nanoseconds, 1_000),
            "milliseconds" => (Unit::Nanoseconds, 1_000_000),
            "seconds" => (Unit::Nanoseconds, 1_000_000_000),
            "bytes" => (Unit::Bytes, 1),
            "kilobytes" => (Unit::Bytes, 1 << 10),
            _ if names[at] == "samples" => (Unit::Samples, 1),
            _ => (Unit::Events, 1),
        };
        let period = if self.period_type.as_ref() == Some(&self.types[at]) {
            self.period.max(1) as u64
        } else {
            1
        };
        Ok((
            at,
            SampleEvent::new(names[at].clone(), unit, period.saturating_mul(factor)),
            factor,
        ))
    }

    pub(crate) fn place(
        &self,
        location: &Location,
        mapping: Option<&Mapping>,
        functions: &FxHashMap<u64, &Function>,
    ) -> Place {
        let library = mapping
            .map(|it| self.text(it.path).into_owned())
            .unwrap_or_default();
        let frames = location.lines.iter().rev().filter_map(|line| {
            let function = functions.get(&line.function)?;
            let name = [function.name, function.system_name]
                .map(|it| self.text(it))
                .into_iter()
                .find(|it| !it.is_empty())?;
            Some(PlaceFrame {
                name: name.into(),
                file: self.text(function.file).into(),
                line: line.line.try_into().unwrap_or(0),
                is_part: false,
            })
        });
        let mut frames = Vec::from_iter(frames);
        if frames.is_empty() {
            let offset = mapping
                .map_or(0, |it| it.offset.wrapping_sub(it.start))
                .wrapping_add(location.address);
            frames.push(PlaceFrame {
                name: format!("{}+{offset:#x}", base_name(&library)),
                ..PlaceFrame::default()
            });
        }
        let owner = if library.starts_with("[kernel") {
            Owner::Kernel
        } else {
            Owner::User
        };
        Place {
            owner,
            library,
            first_line: 0,
            frames,
        }
    }

    /// The labels that our own export has.
    fn labels(&self, sample: &Sample) -> [u64; 4] {
        ["process", "pid", "thread", "tid"].map(|key| {
            sample
                .labels
                .iter()
                .find(|it| self.text(it.key) == key)
                .map_or(0, |it| it.text)
        })
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub(crate) fn convert(bytes: &[u8], out: impl Write, context: &Context<'_>) -> anyhow::Result<()> {
    let profile = Profile::decode(bytes)
        .context("it starts as a pprof profile, but is damaged or cut off")?;
    let (chosen, event, factor) = profile.choose(context)?;
    profile
        .comments
        .iter()
        .take(MAX_COMMENTS)
        .for_each(|&it| (context.warn)(&format!("the profile says: {}", profile.text(it))));
    let counts = profile
        .types
        .iter()
        .position(|it| profile.text(it.kind) == "samples");
    let began = Some(profile.time)
        .filter(|&it| it > 0)
        .map(|it| SystemTime::UNIX_EPOCH + Duration::from_nanos(it as u64));
    let mut transcript =
        Transcript::new(out, Import::Pprof, event, began.unwrap_or(context.modified))?;
    let functions = FxHashMap::from_iter(profile.functions.iter().map(|it| (it.id, it)));
    let mappings = FxHashMap::from_iter(profile.mappings.iter().map(|it| (it.id, it)));
    // A location with no name is named from its file, if a build id says which that is.
    let mut needed = FxHashMap::default();
    let addresses = FxHashMap::from_iter(profile.locations.iter().map(|it| {
        let mapping = mappings.get(&it.mapping).copied();
        let address = match mapping.filter(|file| {
            it.lines.is_empty()
                && !profile.text(file.build_id).is_empty()
                && needed.len() < MAX_MAPPINGS
        }) {
            Some(file) => {
                needed.insert(file.id, file);
                it.address
            }
            None => transcript
                .places
                .address(profile.place(it, mapping, &functions)),
        };
        (it.id, address)
    }));
    let program = profile
        .mappings
        .first()
        .map(|it| profile.text(it.path))
        .filter(|it| !it.is_empty());
    let (mut processes, mut tasks, mut last) = (FxHashMap::default(), FxHashMap::default(), None);
    for sample in &profile.samples {
        let labels @ [process, pid, thread, tid] = profile.labels(sample);
        let task = match tasks
            .get(&labels)
            .copied()
            .or(last.filter(|_| tasks.len() >= MAX_TASKS))
        {
            Some(task) => task,
            None => {
                let id = |label: u64| {
                    profile
                        .text(label)
                        .parse()
                        .unwrap_or(tasks.len() as i32 + 1)
                };
                let is_new = !processes.contains_key(&[process, pid]);
                let task = (*processes.entry([process, pid]).or_insert(id(pid)), id(tid));
                let name = Some(profile.text(process)).filter(|it| !it.is_empty());
                let name = name
                    .as_deref()
                    .or(program.as_deref().map(base_name))
                    .unwrap_or("all");
                transcript.name(
                    task,
                    name,
                    Some(&*profile.text(thread)).filter(|it| !it.is_empty()),
                )?;
                for it in needed.values().filter(|_| is_new) {
                    let (path, build_id) = (profile.text(it.path), profile.text(it.build_id));
                    transcript.map(
                        task.0,
                        &Map {
                            start: it.start,
                            end: it.limit,
                            offset: it.offset,
                            inode: 0,
                            path: path.as_bytes(),
                            build_id: &build_id,
                        },
                    )?;
                }
                *last.insert(*tasks.entry(labels).or_insert(task))
            }
        };
        let value = |at: usize| sample.values.get(at).copied().unwrap_or(0);
        ensure!(
            value(chosen) >= 0,
            "it has negative values, as a comparison has; give `unspool diff` the two profiles that it was made from"
        );
        let stack = sample
            .locations
            .iter()
            .map(|it| addresses.get(it).copied())
            .collect::<Option<Vec<_>>>();
        let amounts = [
            counts.map_or(1, value).max(1) as u64,
            (value(chosen) as u64).saturating_mul(factor),
        ];
        transcript.add(
            0,
            task,
            &stack.context("a sample has a location that the profile lacks")?,
            amounts,
        )?;
    }
    transcript.finish(profile.duration.max(0) as u64)
}
