//! `unspool dump`.

use std::io::{self, Write};
use std::str::Utf8Chunk;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_capture::{Addresses, Body, CounterValue, Ending, Frame, Stamp};
use unspool_reader::FileBroker;

use crate::selection::CapturePath;
use crate::{json, terminal};

const EXAMPLES: &str = "\
Examples:
  unspool dump | head
  unspool dump build.syscap | jq -r 'select(.type == \"map\") | .path' | sort -u";

/// Print every frame of a capture as JSON Lines
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct DumpArgs {
    #[command(flatten)]
    input: CapturePath,
}

/// The fields that every line starts with.
#[derive(serde::Serialize)]
struct JsonLine {
    r#type: Option<Value>,
    time: i64,
    cpu: i16,
    pid: i32,
    #[serde(flatten)]
    fields: Value,
}

fn write(mut out: &mut dyn Write, mut fields: Value, stamp: Stamp) -> io::Result<()> {
    let line = JsonLine {
        r#type: fields.as_object_mut().and_then(|it| it.remove("type")),
        time: stamp.time,
        cpu: stamp.cpu,
        pid: stamp.pid,
        fields,
    };
    json::write_line(&mut out, &line)
}

impl DumpArgs {
    pub fn run(self) -> anyhow::Result<()> {
        self.input.start_reader(Default::default(), None)?.finish()
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let (capture, _) = self.input.open(None, file_broker)?;
        let header = capture.header();
        let fields = json!({
            "type": "header",
            "wall_time": header.wall_time,
            "end_time": header.end_time,
            "byte_order": format!("{:?}", header.byte_order).to_lowercase(),
        });
        let (mut counters, mut frames) = (FxHashMap::default(), capture.frames());
        terminal::buffered(io::stdout().lock(), |out| {
            write(out, fields, Stamp::at(header.start_time))?;
            frames.try_for_each(|it| write(out, describe(&it, &mut counters), it.stamp))
        })?;
        if frames.ending() != Ending::Complete {
            terminal::warning(frames.ending());
        }
        Ok(())
    }
}

/// `counters` remembers the definitions, which alone tell a value's type.
fn describe(frame: &Frame<'_>, counters: &mut FxHashMap<u32, CounterValue>) -> Value {
    match frame.body {
        Body::Timestamp => json!({"type": "timestamp"}),
        Body::Sample(it) => json!({
            "type": "sample",
            "tid": it.tid,
            "end": it.end.name(),
            "event": it.measure.event,
            "weight": it.measure.weight,
            "state": it.measure.state.name(),
            "ended_ago": it.measure.ended_ago,
            "length": it.measure.length,
            "awaited": it.measure.awaited.name(),
            "futex": it.measure.futex,
            "owner": it.measure.owner,
            "relay": it.measure.relay.map(|(tid, ago)| json!({"tid": tid, "ago": ago})),
            "holds_gil": it.measure.holds_gil,
            "waker": it.measure.waker.map(|it| {
                let name = it.name.split(|&byte| byte == 0).next().map(text);
                json!({"pid": it.pid, "tid": it.tid, "name": name})
            }),
            "addresses": stack(it.addresses),
        }),
        Body::TaskWait(it) => json!({
            "type": "task_wait",
            "task": it.tid,
            "end": it.end.name(),
            "weight": it.measure.weight,
            "addresses": stack(it.addresses),
        }),
        Body::GuestSample(it) => {
            json!({"type": "guest_sample", "tid": it.tid, "addresses": stack(it.addresses)})
        }
        Body::Span(it) => json!({
            "type": "span", "kind": it.kind.name(), "name": it.name, "tid": it.tid, "task": it.task, "length": it.length, "count": it.count,
        }),
        Body::Map(it) => json!({
            "type": "map",
            "start": address(it.start),
            "end": address(it.end),
            "offset": it.offset,
            "inode": it.inode,
            "path": text(it.path),
            "build_id": Some(it.build_id).filter(|id| !id.is_empty()),
        }),
        Body::Process(command) => json!({"type": "process", "command": text(command)}),
        Body::Fork(child) => json!({"type": "fork", "child": child}),
        Body::Exit => json!({"type": "exit"}),
        Body::JitMap(names) => {
            let entry = |(at, name)| json!({"address": address(at), "name": text(name)});
            json!({"type": "jitmap", "names": Value::from_iter(names.iter().map(entry))})
        }
        Body::CounterDefinitions(all) => {
            counters.extend(all.iter().map(|it| (it.id, it.value)));
            let all = all.iter().map(|it| {
                json!({
                    "id": it.id,
                    "category": text(it.category),
                    "name": text(it.name),
                    "description": text(it.description),
                    "value": number(it.value),
                })
            });
            json!({"type": "ctrdef", "counters": Value::from_iter(all)})
        }
        Body::CounterValues(values) => {
            let values = values.iter().map(|(id, bits)| {
                let kind = counters.get(&id).unwrap_or(&CounterValue::Integer(0));
                json!({"id": id, "value": number(kind.with_bits(bits))})
            });
            json!({"type": "ctrset", "values": Value::from_iter(values)})
        }
        Body::Mark(it) => json!({
            "type": "mark",
            "duration": it.duration,
            "group": text(it.group),
            "name": text(it.name),
            "message": text(it.message),
        }),
        Body::Metadata(it) => json!({"type": "metadata", "id": text(it.id), "text": text(it.text)}),
        Body::Log(it) => {
            json!({"type": "log", "severity": it.severity.0, "domain": text(it.domain), "message": text(it.message)})
        }
        Body::FileChunk(it) => {
            json!({"type": "file_chunk", "path": text(it.path), "is_last": it.is_last, "data": hex(it.data)})
        }
        Body::Allocation(it) => json!({
            "type": "allocation",
            "tid": it.tid,
            "address": address(it.address),
            "size": it.size,
            "count": it.count,
            "survivor": it.survivor.map(|it| json!({"address": address(it.address), "size": it.size, "age": it.age})),
            "stack_end": it.end.name(),
            "addresses": stack(it.addresses),
        }),
        Body::Overlay(it) => {
            json!({"type": "overlay", "layer": it.layer, "source": text(it.source), "destination": text(it.destination)})
        }
        Body::Trace(it) => {
            json!({"type": "trace", "tid": it.tid, "entering": it.entering, "implied": it.remarks.is_implied, "stalled": it.remarks.stalled, "addresses": stack(it.addresses)})
        }
        Body::DbusMessage(it) => {
            json!({"type": "dbus_message", "bus_type": it.bus_type, "flags": it.flags, "data": hex(it.message)})
        }
        Body::Code(it) => {
            let place = |(at, line)| json!({"address": address(at), "line": line});
            json!({
                "type": "code",
                "role": it.function.role.name(),
                "name": text(it.function.name),
                "file": text(it.function.file),
                "first_line": it.function.first_line,
                "places": Value::from_iter(it.places().map(place)),
            })
        }
        Body::SharedStack(it) => json!({"type": "shared_stack", "addresses": stack(it)}),
        Body::Malformed(code) => json!({"type": "malformed", "code": code, "data": hex(frame.raw)}),
        _ => json!({"type": "unknown", "code": frame.raw.get(16), "data": hex(frame.raw)}),
    }
}

/// A string, since many readers of JSON keep only 53 bits of a number.
fn address(address: u64) -> String {
    format!("{address:#x}")
}

fn stack(addresses: Addresses<'_>) -> Value {
    addresses.iter().map(address).collect()
}

/// Bytes that are not UTF-8 become `\xNN`.
fn text(bytes: &[u8]) -> String {
    let spelled = |it: Utf8Chunk<'_>| format!("{}{}", it.valid(), it.invalid().escape_ascii());
    bytes.utf8_chunks().map(spelled).collect()
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    String::from_iter(digits.filter_map(|it| char::from_digit(it.into(), 16)))
}

fn number(value: CounterValue) -> Value {
    match value {
        CounterValue::Integer(value) => value.into(),
        CounterValue::Double(value) => value.into(),
    }
}
