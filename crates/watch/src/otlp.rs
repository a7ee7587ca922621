//! A request of OTLP's profiles, as of its version 1.10.

use std::hash::Hash;
use std::io;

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

use crate::labels::Series;
use crate::stamps::{random_id, since_1970};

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
                .find_map(|(end, name)| file.ends_with(end).then_some(name)),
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

    fn sample(&mut self, stack: DistinctStack) -> wire::Sample {
        let (profile, thread) = (self.profile, &self.profile.threads[stack.thread as usize]);
        let location_indices = Vec::from_iter(profile.locations(stack).map(|it| self.location(it)));
        let attributes = [
            ("thread.name", Ok(&thread.name[..])),
            ("thread.id", Err(thread.tid.into())),
            ("process.pid", Err(thread.pid.into())),
        ];
        let attributes = attributes.map(|(key, value)| self.attribute(key, value));
        wire::Sample {
            stack_index: number(&mut self.stacks, wire::Stack { location_indices }),
            attribute_indices: attributes.into(),
            values: vec![stack.amount.samples as i64],
            ..Default::default()
        }
    }
}

/// Samples are counted, with a period in nanoseconds: that is what stores know as a CPU profile.
pub(crate) fn encode(profile: &Profile, all: &[Series]) -> io::Result<Vec<u8>> {
    let (mut dictionary, stacks) = (Dictionary::new(profile), profile.distinct_stacks());
    let scope = InstrumentationScope {
        name: "unspool".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let mut resource_profiles = Vec::new();
    for Series { labels, threads } in all {
        let own = (stacks.iter()).filter(|it| threads.binary_search(&it.thread).is_ok());
        let one = wire::Profile {
            samples: own.map(|&it| dictionary.sample(it)).collect(),
            sample_type: dictionary.value_type("samples", "count"),
            period_type: dictionary.value_type("cpu", "nanoseconds"),
            period: profile.summary.period().unwrap_or(0) as i64,
            time_unix_nano: profile
                .started
                .map_or(0, |it| since_1970(it).as_nanos() as u64),
            duration_nano: profile.summary.account.elapsed().unwrap_or(0),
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

/// What is read of a `google.rpc.Status`.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
}

/// The reason in an answer of failure.
pub(crate) fn reason(answer: &[u8]) -> Option<String> {
    Some(RpcStatus::decode(answer).ok()?.message)
}
