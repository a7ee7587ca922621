//! A request of Pyroscope's `push.v1`. It has one series, since Pyroscope may take some of several and refuse the rest.

use std::io;

use prost::Message;
use unspool_import::messages::{self as wire, LabelPair, Push, RawProfile, RawSeries, ValueType};
use unspool_profile::{Location, Profile, printable};
use unspool_symbolize::{FunctionKind, Numbered, Numbering};

use crate::labels::Labels;
use crate::parts::Part;
use crate::stamps::random_id;

/// Of a deeper stack Pyroscope would drop the inner frames, and so charge their time to a caller.
const MAX_DEPTH: usize = 1000;
const LEFT_OUT: &str = "[frames left out]";

/// The tables of one pprof profile. Its ids count from 1.
struct Tables<'a> {
    profile: &'a Profile,
    strings: Numbered<String>,
    mappings: Numbered<(&'a str, &'a str)>,
    functions: Numbered<[u64; 2]>,
    ids: Numbered<Option<u32>>,
    locations: Vec<wire::Location>,
}

impl<'a> Tables<'a> {
    fn text(&mut self, text: &str) -> u64 {
        self.strings.number(printable(text)).into()
    }

    fn line(&mut self, name: &str, file: &str, line: u32) -> wire::Line {
        let function = [self.text(name), self.text(file)];
        wire::Line {
            function: u64::from(self.functions.number(function)) + 1,
            line: line.into(),
        }
    }

    /// None stands for frames that are left out.
    fn location(&mut self, location: Option<Location<'a>>) -> u64 {
        let (profile, id) = (
            self.profile,
            u64::from(self.ids.number(location.map(|it| it.id))) + 1,
        );
        if id > self.locations.len() as u64 {
            let frames = location.map_or(&[][..], |it| it.frames);
            let mut lines = Vec::from_iter(frames.iter().rev().map(|it| {
                self.line(
                    &profile.function(it.function).name,
                    profile.names().text(it.file),
                    it.line,
                )
            }));
            lines.extend(location.is_none().then(|| self.line(LEFT_OUT, "", 0)));
            let in_kernel = frames
                .iter()
                .any(|it| profile.function(it.function).kind == FunctionKind::Kernel);
            let file = location
                .and_then(|it| it.file)
                .or(in_kernel.then_some(("[kernel]", "")));
            let mapping = file.map_or(0, |it| u64::from(self.mappings.number(it)) + 1);
            self.locations.push(wire::Location {
                id,
                mapping,
                address: location.map_or(0, |it| it.offset),
                lines,
            });
        }
        id
    }
}

/// Its samples have no labels and one value, since each further one would be a series.
fn pprof(part: &Part<'_>) -> wire::Profile {
    let (profile, (mappings, functions, ids, locations)) = (&part.of.profile, Default::default());
    let mut tables = Tables {
        profile,
        strings: Numbered::from_iter([String::new()]),
        mappings,
        functions,
        ids,
        locations,
    };
    let samples = Vec::from_iter(part.stacks.iter().map(|&stack| {
        let mut all = Vec::from_iter(profile.locations(stack).map(Some));
        if let excess @ 1.. = all.len().saturating_sub(MAX_DEPTH) {
            all.splice(MAX_DEPTH / 2..=MAX_DEPTH / 2 + excess, [None]);
        }
        wire::Sample {
            locations: all.into_iter().map(|it| tables.location(it)).collect(),
            values: vec![stack.amount.weight as i64],
            labels: Vec::new(),
        }
    }));
    // Each file counts as mapped at 0, so that addresses are file offsets.
    let mappings = (1..)
        .zip(std::mem::take(&mut tables.mappings))
        .map(|(id, (path, build_id))| wire::Mapping {
            id,
            limit: i64::MAX as u64,
            path: tables.text(path),
            build_id: tables.text(build_id),
            has_functions: true,
            ..Default::default()
        });
    let (mappings, [time, duration]) = (mappings.collect(), part.times().map(|it| it as i64));
    let (kind, unit) = (tables.text(part.kind()), tables.text("nanoseconds"));
    wire::Profile {
        types: vec![ValueType { kind, unit }],
        period_type: Some(ValueType { kind, unit }),
        period: part.period().unwrap_or(1) as i64,
        functions: (1..)
            .zip(tables.functions)
            .map(|(id, [name, file])| wire::Function {
                id,
                name,
                file,
                system_name: 0,
            })
            .collect(),
        locations: tables.locations,
        strings: tables.strings.into_iter().map(String::into_bytes).collect(),
        samples,
        mappings,
        time,
        duration,
        ..Default::default()
    }
}

/// Older servers take only Prometheus's names, so `service.name` becomes `service_name`.
fn labels(part: &Part<'_>) -> Vec<LabelPair> {
    let plain = |key: &str| key.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let name = if part.of.is_of_waits {
        part.kind()
    } else {
        "process_cpu"
    };
    let all = part.labels.iter().map(|it| (plain(it.0), it.1.clone()));
    let all = Labels::from_iter(all.chain([("__name__".into(), name.into())]));
    Vec::from_iter(
        all.into_iter()
            .map(|(name, value)| LabelPair { name, value }),
    )
}

fn uuid() -> io::Result<String> {
    const VERSION_AND_VARIANT: (u128, u128) = (0xf000_c000 << 48, 0x4000_8000 << 48);
    let bits = u128::from_ne_bytes(random_id()?) & !VERSION_AND_VARIANT.0;
    let digits = format!("{:032x}", bits | VERSION_AND_VARIANT.1);
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32];
    Ok(groups.map(|it| &digits[it]).join("-"))
}

pub(crate) fn encode(part: &Part<'_>) -> io::Result<Vec<u8>> {
    let profiles = vec![RawProfile {
        pprof: pprof(part).encode_to_vec(),
        id: uuid()?,
    }];
    Ok(Push {
        series: vec![RawSeries {
            labels: labels(part),
            profiles,
        }],
    }
    .encode_to_vec())
}
