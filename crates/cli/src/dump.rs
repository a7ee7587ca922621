//! `unspool dump`.

use std::io::{self, BufWriter, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_capture::{Addresses, Body, CounterValue, Ending, Frame, Stamp};

use crate::selection::Input;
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
    input: Input,
}

#[derive(serde::Serialize)]
struct JsonLine {
    #[serde(rename = "type")]
    kind: &'static str,
    time: i64,
    cpu: i16,
    pid: i32,
    #[serde(flatten)]
    fields: Value,
}

impl DumpArgs {
    pub fn run(self) -> anyhow::Result<()> {
        self.input.start_reader(&Default::default(), None)?.finish()
    }

    pub fn read(self) -> anyhow::Result<()> {
        let capture = self.input.open()?;
        let mut out = BufWriter::new(io::stdout().lock());
        let header = capture.header();
        let fields = json!({
            "wall_time": header.wall_time,
            "end_time": header.end_time,
            "byte_order": format!("{:?}", header.byte_order).to_lowercase(),
        });
        let mut write = |(kind, fields), Stamp { time, cpu, pid }| {
            json::write_line(
                &mut out,
                &JsonLine {
                    kind,
                    time,
                    cpu,
                    pid,
                    fields,
                },
            )
        };
        write(("header", fields), Stamp::at(header.start_time))?;
        let (mut counters, mut frames) = (FxHashMap::default(), capture.frames());
        for frame in &mut frames {
            write(describe(&frame, &mut counters), frame.stamp)?;
        }
        out.flush()?;
        if frames.ending() != Ending::Complete {
            terminal::warning(frames.ending());
        }
        Ok(())
    }
}

/// `counters` remembers the definitions, which alone tell a value's type.
fn describe(
    frame: &Frame<'_>,
    counters: &mut FxHashMap<u32, CounterValue>,
) -> (&'static str, Value) {
    match frame.body {
        Body::Timestamp => ("timestamp", json!({})),
        Body::Sample(it) => (
            "sample",
            json!({
                "tid": it.tid,
                "end": it.end.name(),
                "event": it.measure.event,
                "weight": it.measure.weight,
                "state": it.measure.state.name(),
                "ended_ago": it.measure.ended_ago,
                "waker": it.measure.waker.map(|it| {
                    let name = it.name.split(|&byte| byte == 0).next().map(text);
                    json!({"pid": it.pid, "tid": it.tid, "name": name})
                }),
                "addresses": stack(it.addresses),
            }),
        ),
        Body::Map(it) => (
            "map",
            json!({
                "start": address(it.start),
                "end": address(it.end),
                "offset": it.offset,
                "inode": it.inode,
                "path": text(it.path),
                "build_id": Some(it.build_id).filter(|id| !id.is_empty()),
            }),
        ),
        Body::Process(command) => ("process", json!({"command": text(command)})),
        Body::Fork(child) => ("fork", json!({"child": child})),
        Body::Exit => ("exit", json!({})),
        Body::JitMap(names) => {
            let names = names
                .iter()
                .map(|(at, name)| json!({"address": address(at), "name": text(name)}));
            ("jitmap", json!({"names": Value::from_iter(names)}))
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
            ("ctrdef", json!({"counters": Value::from_iter(all)}))
        }
        Body::CounterValues(values) => {
            let values = values.iter().map(|(id, bits)| {
                let kind = counters.get(&id).unwrap_or(&CounterValue::Integer(0));
                json!({"id": id, "value": number(kind.with_bits(bits))})
            });
            ("ctrset", json!({"values": Value::from_iter(values)}))
        }
        Body::Mark(it) => (
            "mark",
            json!({
                "duration": it.duration,
                "group": text(it.group),
                "name": text(it.name),
                "message": text(it.message),
            }),
        ),
        Body::Metadata(it) => (
            "metadata",
            json!({"id": text(it.id), "text": text(it.text)}),
        ),
        Body::Log(it) => (
            "log",
            json!({"severity": it.severity.0, "domain": text(it.domain), "message": text(it.message)}),
        ),
        Body::FileChunk(it) => (
            "file_chunk",
            json!({"path": text(it.path), "is_last": it.is_last, "data": hex(it.data)}),
        ),
        Body::Allocation(it) => (
            "allocation",
            json!({
                "tid": it.tid,
                "address": address(it.address),
                "size": it.size,
                "count": it.count,
                "survivor": it.survivor.map(|it| json!({"address": address(it.address), "size": it.size, "age": it.age})),
                "stack_end": it.end.name(),
                "addresses": stack(it.addresses),
            }),
        ),
        Body::Overlay(it) => (
            "overlay",
            json!({"layer": it.layer, "source": text(it.source), "destination": text(it.destination)}),
        ),
        Body::Trace(it) => (
            "trace",
            json!({"tid": it.tid, "entering": it.entering, "implied": it.remarks.is_implied, "stalled": it.remarks.stalled, "addresses": stack(it.addresses)}),
        ),
        Body::DbusMessage(it) => (
            "dbus_message",
            json!({"bus_type": it.bus_type, "flags": it.flags, "data": hex(it.message)}),
        ),
        Body::Code(it) => {
            let places = it
                .places()
                .map(|(at, line)| json!({"address": address(at), "line": line}));
            let fields = json!({
                "role": it.function.role.name(),
                "name": text(it.function.name),
                "file": text(it.function.file),
                "first_line": it.function.first_line,
                "places": Value::from_iter(places),
            });
            ("code", fields)
        }
        Body::Malformed(code) => ("malformed", json!({"code": code, "data": hex(frame.raw)})),
        _ => (
            "unknown",
            json!({"code": frame.raw.get(16), "data": hex(frame.raw)}),
        ),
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
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

fn number(value: CounterValue) -> Value {
    match value {
        CounterValue::Integer(value) => value.into(),
        CounterValue::Double(value) => value.into(),
    }
}
