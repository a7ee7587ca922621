//! The requests that `unspool watch` has set aside, of OTLP or for Pyroscope.

use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use prost::Message;
use rustc_hash::FxHashMap;
use unspool_capture::places::{Owner, Place, PlaceFrame, Places};
use unspool_capture::{Codec, Import, SampleEvent, Unit};

use crate::context::Context;
use crate::messages::{Profile, Push};
use crate::transcript::Transcript;

/// Each request follows this as the place of its ending among [`ENDINGS`], its `u64` length and its body.
pub const MAGIC: &[u8; 8] = b"UNSPOOL+";
/// Of their files.
pub const ENDINGS: [&str; 2] = ["otlp", "pyroscope"];
/// The types of sample that a watch sends.
pub const KINDS: [&str; 2] = ["cpu", "off_cpu"];
/// The most bytes of one, packed or not.
pub const MAX_REQUEST: u64 = 64 << 20;

/// One profile of a request. Its times are in nanoseconds, the first since 1970.
struct Part {
    program: String,
    is_of_waits: bool,
    time: u64,
    duration: u64,
    period: u64,
    /// Each with its weight.
    stacks: Vec<(Vec<u64>, u64)>,
}

fn entry<T>(table: &[T], index: i32) -> Option<&T> {
    table.get(usize::try_from(index).ok()?)
}

fn place(tables: &otlp::ProfilesDictionary, location: &otlp::Location) -> Option<Place> {
    let text = |index| entry(&tables.string_table, index).cloned();
    let frame = |line: &otlp::Line| {
        let function = entry(&tables.function_table, line.function_index)?;
        Some(PlaceFrame {
            name: text(function.name_strindex)?,
            file: text(function.filename_strindex)?,
            line: line.line as u32,
            is_part: false,
        })
    };
    let mut values = location.attribute_indices.iter().filter_map(|&it| {
        entry(&tables.attribute_table, it)?
            .value
            .as_ref()?
            .value
            .as_ref()
    });
    Some(Place {
        owner: if values.any(|it| matches!(it, Value::StringValue(it) if it == "kernel")) {
            Owner::Kernel
        } else {
            Owner::User
        },
        library: text(entry(&tables.mapping_table, location.mapping_index)?.filename_strindex)?,
        first_line: 0,
        frames: location
            .lines
            .iter()
            .rev()
            .map(frame)
            .collect::<Option<_>>()?,
    })
}

fn of_otlp(body: &[u8], places: &mut Places) -> Option<Vec<Part>> {
    let request = ExportProfilesServiceRequest::decode(body).ok()?;
    let (tables, mut parts) = (request.dictionary?, Vec::new());
    let addresses = tables
        .location_table
        .iter()
        .map(|it| Some(places.address(place(&tables, it)?)))
        .collect::<Option<Vec<_>>>()?;
    for resource in request.resource_profiles {
        let labels = resource.resource?.attributes;
        let program = labels
            .iter()
            .find(|it| it.key == "process.executable.name")
            .and_then(|it| match it.value.as_ref()?.value.as_ref()? {
                Value::StringValue(it) => Some(it),
                _ => None,
            });
        for profile in resource.scope_profiles.iter().flat_map(|it| &it.profiles) {
            let period = profile.period.max(1) as u64;
            let stack = |sample: &otlp::Sample| {
                let locations = entry(&tables.stack_table, sample.stack_index)?
                    .location_indices
                    .iter();
                Some((
                    locations
                        .map(|&it| entry(&addresses, it).copied())
                        .collect::<Option<_>>()?,
                    period.checked_mul((*sample.values.first()?).try_into().ok()?)?,
                ))
            };
            parts.push(Part {
                program: program.cloned().unwrap_or_default(),
                is_of_waits: entry(&tables.string_table, profile.sample_type?.type_strindex)?
                    == KINDS[1],
                time: profile.time_unix_nano,
                duration: profile.duration_nano,
                period,
                stacks: profile.samples.iter().map(stack).collect::<Option<_>>()?,
            });
        }
    }
    Some(parts)
}

fn of_push(body: &[u8], places: &mut Places) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    for series in Push::decode(body).ok()?.series {
        let program = series
            .labels
            .iter()
            .find(|it| it.name == "process_executable_name");
        for raw in &series.profiles {
            let profile = Profile::decode(&raw.pprof[..]).ok()?;
            let functions = FxHashMap::from_iter(profile.functions.iter().map(|it| (it.id, it)));
            let mappings = FxHashMap::from_iter(profile.mappings.iter().map(|it| (it.id, it)));
            let addresses = FxHashMap::from_iter(profile.locations.iter().map(|it| {
                (
                    it.id,
                    places.address(profile.place(
                        it,
                        mappings.get(&it.mapping).copied(),
                        &functions,
                    )),
                )
            }));
            let stacks = profile.samples.iter().map(|sample| {
                Some((
                    sample
                        .locations
                        .iter()
                        .map(|it| addresses.get(it).copied())
                        .collect::<Option<_>>()?,
                    (*sample.values.first()?).try_into().ok()?,
                ))
            });
            parts.push(Part {
                program: program.map(|it| it.value.clone()).unwrap_or_default(),
                is_of_waits: profile.text(profile.types.first()?.kind) == KINDS[1],
                time: profile.time.try_into().ok()?,
                duration: profile.duration.try_into().ok()?,
                period: profile.period.max(1) as u64,
                stacks: stacks.collect::<Option<_>>()?,
            });
        }
    }
    Some(parts)
}

/// None for one that is damaged.
fn parts(ending: u8, body: &[u8], places: &mut Places) -> Option<Vec<Part>> {
    let mut plain = Vec::new();
    match Codec::of(body) {
        Some(Codec::Gzip) => drop(
            flate2::read::GzDecoder::new(body)
                .take(MAX_REQUEST)
                .read_to_end(&mut plain)
                .ok()?,
        ),
        _ => plain.extend(body),
    }
    [of_otlp, of_push].get(usize::from(ending))?(&plain, places)
}

pub(crate) fn convert(bytes: &[u8], out: impl Write, context: &Context<'_>) -> anyhow::Result<()> {
    let kind = context.event.map_or(Ok(0), |_| context.choose(&KINDS, 0))?;
    let mut rest = bytes.strip_prefix(MAGIC).unwrap_or_default();
    let requests = std::iter::from_fn(move || {
        let (&[ending, len @ ..], after) = rest.split_first_chunk::<9>()?;
        let body;
        (body, rest) = after.split_at_checked(u64::from_ne_bytes(len).try_into().ok()?)?;
        Some((ending, body))
    });
    let first = requests
        .clone()
        .find_map(|it| parts(it.0, it.1, &mut Places::default())?.pop());
    let first = first.context("none of its requests can be read")?;
    let event = SampleEvent::new(KINDS[kind], Unit::Nanoseconds, first.period);
    let mut transcript = Transcript::new(
        out,
        Import::Requests,
        event,
        SystemTime::UNIX_EPOCH + Duration::from_nanos(first.time),
    )?;
    let (mut programs, mut end, mut damaged) = (FxHashMap::default(), 0, 0);
    for (ending, body) in requests {
        let all = parts(ending, body, &mut transcript.places);
        damaged += usize::from(all.is_none());
        for part in all
            .into_iter()
            .flatten()
            .filter(|it| usize::from(it.is_of_waits) == kind)
        {
            let (start, next) = (
                part.time.saturating_sub(first.time),
                programs.len() as i32 + 1,
            );
            let pid = *programs.entry(part.program.clone()).or_insert(next);
            (pid == next)
                .then(|| transcript.name((pid, pid), &part.program, None))
                .transpose()?;
            end = end.max(start.saturating_add(part.duration));
            for (stack, weight) in part.stacks {
                let count = if part.period > 1 {
                    (weight / part.period).max(1)
                } else {
                    1
                };
                transcript.add(
                    start.saturating_add(part.duration / 2),
                    (pid, pid),
                    &stack,
                    [count, weight],
                )?;
            }
        }
    }
    if damaged > 0 {
        (context.warn)(&format!("damaged requests are left out: {damaged}"));
    }
    transcript.finish(end)
}
