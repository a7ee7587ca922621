//! A request of OTLP's profiles, as of its version 1.10.

use std::hash::Hash;
use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::profiles::v1development as wire;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use rustc_hash::FxHashMap;
use unspool_profile::{DistinctStack, Location, Profile, printable};
use unspool_symbolize::{FunctionKind, Numbered};

use crate::parts::Part;
use crate::stamps::random_id;

/// The tables that all the profiles of a request share. Each starts with an empty entry.
struct Dictionary<'a> {
    profile: &'a Profile,
    strings: Numbered<String>,
    /// The key's number, and a text or a number.
    attributes: Numbered<(i32, Option<Result<&'a str, i64>>)>,
    mappings: Numbered<wire::Mapping>,
    functions: Numbered<wire::Function>,
    location_numbers: FxHashMap<u32, i32>,
    locations: Vec<wire::Location>,
    stacks: Numbered<wire::Stack>,
}

fn empty<T: Default + Eq + Hash>() -> Numbered<T> {
    Numbered::from_iter([T::default()])
}

fn number<T: Eq + Hash>(table: &mut Numbered<T>, entry: T) -> i32 {
    table.insert_full(entry).0 as i32
}

fn any(value: Value) -> Option<AnyValue> {
    Some(AnyValue { value: Some(value) })
}

impl<'a> Dictionary<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            strings: empty(),
            attributes: empty(),
            mappings: empty(),
            functions: empty(),
            location_numbers: FxHashMap::default(),
            locations: vec![Default::default()],
            stacks: empty(),
        }
    }

    fn text(&mut self, text: &str) -> i32 {
        number(&mut self.strings, printable(text))
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> Option<wire::ValueType> {
        Some(wire::ValueType {
            type_strindex: self.text(kind),
            unit_strindex: self.text(unit),
        })
    }

    fn attribute(&mut self, key: &str, value: Result<&'a str, i64>) -> i32 {
        let attribute = (self.text(key), Some(value));
        number(&mut self.attributes, attribute)
    }

    /// Each file counts as mapped at 0, so that addresses are file offsets.
    fn mapping(&mut self, (path, build_id): (&'a str, &'a str)) -> i32 {
        let build = (!build_id.is_empty())
            .then(|| self.attribute("process.executable.build_id.gnu", Ok(build_id)));
        let mapping = wire::Mapping {
            memory_limit: i64::MAX as u64,
            filename_strindex: self.text(path),
            attribute_indices: Vec::from_iter(build),
            ..Default::default()
        };
        number(&mut self.mappings, mapping)
    }

    fn function(&mut self, function: u32, file: u32) -> i32 {
        let entry = wire::Function {
            name_strindex: self.text(&self.profile.function(function).name),
            filename_strindex: self.text(self.profile.names().text(file)),
            ..Default::default()
        };
        number(&mut self.functions, entry)
    }

    fn location(&mut self, location: Location<'a>) -> i32 {
        let (profile, next) = (self.profile, self.locations.len() as i32);
        let number = *self.location_numbers.entry(location.id).or_insert(next);
        if number < next {
            return number;
        }
        let outermost = (location.frames.first()).map(|it| {
            (
                profile.function(it.function).kind,
                profile.names().text(it.file),
            )
        });
        let frame_type = match outermost {
            Some((FunctionKind::Kernel, _)) => Some("kernel"),
            Some((FunctionKind::User, _)) => Some("native"),
            Some((FunctionKind::Language, file)) => (unspool_languages::ALL.iter())
                .filter_map(|it| it.frame_type())
                .find(|it| it.0.split(' ').any(|end| file.ends_with(end)))
                .map(|it| it.1),
            _ => None,
        };
        let lines = location.frames.iter().rev().map(|it| wire::Line {
            function_index: self.function(it.function, it.file),
            line: it.line.into(),
            column: 0,
        });
        let entry = wire::Location {
            lines: lines.collect(),
            mapping_index: location.file.map_or(0, |it| self.mapping(it)),
            address: location.offset,
            attribute_indices: Vec::from_iter(
                frame_type.map(|it| self.attribute("profile.frame.type", Ok(it))),
            ),
        };
        self.locations.push(entry);
        number
    }

    fn sample(&mut self, stack: DistinctStack, period: u64, has_thread: bool) -> wire::Sample {
        let (profile, thread) = (self.profile, &self.profile.threads[stack.thread as usize]);
        let location_indices = Vec::from_iter(profile.locations(stack).map(|it| self.location(it)));
        let attributes = [
            ("thread.name", Ok(&thread.name[..])),
            ("thread.id", Err(thread.tid.into())),
            ("process.pid", Err(thread.pid.into())),
        ];
        let attributes = attributes.into_iter().filter(|_| has_thread);
        wire::Sample {
            attribute_indices: attributes
                .map(|(key, value)| self.attribute(key, value))
                .collect(),
            stack_index: number(&mut self.stacks, wire::Stack { location_indices }),
            values: vec![(stack.amount.weight / period.max(1)) as i64],
            ..Default::default()
        }
    }
}

/// There is at least one part, and all are of one kind. Counted samples with a period in nanoseconds are what stores know as
/// CPU time, and `off_cpu` with no period as waits.
pub(crate) fn encode(parts: &[Part<'_>]) -> io::Result<Vec<u8>> {
    let mut dictionary = Dictionary::new(&parts[0].of.profile);
    let scope = InstrumentationScope {
        name: "unspool".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let mut resource_profiles = Vec::new();
    for part @ Part {
        labels, stacks, of, ..
    } in parts
    {
        let ([time_unix_nano, duration_nano], period) = (
            part.times(),
            part.period().unwrap_or(u64::from(!of.is_of_waits)),
        );
        let time = dictionary.value_type(part.kind(), "nanoseconds");
        let one = wire::Profile {
            samples: stacks
                .iter()
                .map(|&it| dictionary.sample(it, period, part.has_threads))
                .collect(),
            sample_type: if of.is_of_waits {
                time
            } else {
                dictionary.value_type("samples", "count")
            },
            period_type: time.filter(|_| !of.is_of_waits),
            period: period as i64,
            time_unix_nano,
            duration_nano,
            profile_id: random_id()?.into(),
            ..Default::default()
        };
        let attributes = labels.iter().map(|(key, value)| KeyValue {
            key: key.clone(),
            value: any(Value::StringValue(value.clone())),
            ..Default::default()
        });
        resource_profiles.push(wire::ResourceProfiles {
            resource: Some(Resource {
                attributes: attributes.collect(),
                ..Default::default()
            }),
            scope_profiles: vec![wire::ScopeProfiles {
                scope: Some(scope.clone()),
                profiles: vec![one],
                ..Default::default()
            }],
            ..Default::default()
        });
    }
    let value = |it: Result<&str, _>| {
        it.map_or_else(Value::IntValue, |it| Value::StringValue(printable(it)))
    };
    let attribute = |(key_strindex, it): (_, Option<_>)| wire::KeyValueAndUnit {
        key_strindex,
        value: it.map(value).and_then(any),
        unit_strindex: 0,
    };
    let dictionary = wire::ProfilesDictionary {
        mapping_table: dictionary.mappings.into_iter().collect(),
        location_table: dictionary.locations,
        function_table: dictionary.functions.into_iter().collect(),
        link_table: vec![Default::default()],
        string_table: dictionary.strings.into_iter().collect(),
        attribute_table: dictionary.attributes.into_iter().map(attribute).collect(),
        stack_table: dictionary.stacks.into_iter().collect(),
    };
    Ok(ExportProfilesServiceRequest {
        resource_profiles,
        dictionary: Some(dictionary),
    }
    .encode_to_vec())
}

/// How many profiles an answer of success has rejected, and why.
pub(crate) fn rejected(answer: &[u8]) -> Option<(i64, String)> {
    let answer = ExportProfilesServiceResponse::decode(answer).ok()?;
    let partly = answer.partial_success?;
    (partly.rejected_profiles > 0).then_some((partly.rejected_profiles, partly.error_message))
}

/// What is read of a `google.rpc.Status`, of an `Any` in it, and of a `RetryInfo` in that.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    /// A `Duration`, whose first field is its seconds.
    #[prost(message, optional, tag = "1")]
    delay: Option<u64>,
}

/// How long a status of gRPC, in base64, says to wait.
pub(crate) fn retry_delay(status: &str) -> Option<Duration> {
    let status =
        RpcStatus::decode(&STANDARD_NO_PAD.decode(status.trim_end_matches('=')).ok()?[..]).ok()?;
    let info = status
        .details
        .iter()
        .find(|it| it.kind.ends_with("/google.rpc.RetryInfo"))?;
    Some(Duration::from_secs(
        RetryInfo::decode(&info.value[..]).ok()?.delay.unwrap_or(0),
    ))
}

/// The reason in an answer of failure.
pub(crate) fn reason(answer: &[u8]) -> Option<String> {
    Some(RpcStatus::decode(answer).ok()?.message)
}
