//! V8's `.cpuprofile`, which VS Code and Chrome open. It has one thread, so ours follow one another.

use std::collections::BTreeMap;
use std::io::{self, Write};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::json;
use unspool_capture::Unit;

use crate::trie::{ROOT, Trie};
use crate::{Profile, printable};

const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'?').add(b'%');

/// The start by which a file is known as ours.
pub const START: &str = r#"{"nodes":[{"callFrame":{"columnNumber":-1,"functionName":"(root)","#;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    if profile.summary.unit() != Unit::Nanoseconds {
        return Err(io::Error::other(
            "a .cpuprofile holds only time, which this profile is not of; use .pprof or .html",
        ));
    }
    let (mut tree, mut nodes) = (Trie::default(), vec![ROOT; profile.stacks.len()]);
    for (at, node) in profile.stacks.iter().enumerate().skip(1) {
        let mut frames = profile.frames(at as u32).iter();
        nodes[at] = frames.try_fold(nodes[node.parent as usize], |caller, it| {
            tree.child(caller, it.function)
        })?;
    }
    let (sources, count) = (profile.names().sources(), tree.nodes().len());
    let (mut children, mut hits) = (
        vec![Vec::new(); count],
        vec![BTreeMap::<u32, u64>::new(); count],
    );
    (1..)
        .zip(tree.nodes())
        .skip(1)
        .for_each(|(id, it)| children[it.parent as usize].push(id));
    let mut samples = Vec::from_iter(&profile.samples);
    samples.sort_by_key(|it| (it.thread, it.time));
    for sample in &samples {
        let tip = profile
            .frames(sample.stack)
            .last()
            .filter(|it| sources[it.function as usize].is_some_and(|source| source.0 == it.file));
        *hits[nodes[sample.stack as usize] as usize]
            .entry(tip.map_or(0, |it| it.line))
            .or_default() += sample.amount().samples;
    }
    out.write_all(b"{\"nodes\":[")?;
    for (at, node) in tree.nodes().iter().enumerate() {
        let function = (at > 0).then(|| profile.function(node.key));
        let (file, line) = function
            .and_then(|_| sources[node.key as usize])
            .unwrap_or_default();
        let url = match profile.names().text(file) {
            path if path.starts_with('/') => {
                format!("file://{}", utf8_percent_encode(path, NOT_IN_URLS))
            }
            path => printable(path),
        };
        let line = i64::from(
            function
                .map(|it| it.first_line)
                .filter(|&it| it > 0)
                .unwrap_or(line),
        ) - 1;
        let name = function.map_or("(root)".into(), |it| printable(&it.name));
        let ticks = hits[at]
            .iter()
            .filter(|it| *it.0 > 0)
            .map(|(line, ticks)| json!({"line": line, "ticks": ticks}));
        let node = json!({
            "callFrame": {"columnNumber": line.min(0), "functionName": name, "lineNumber": line, "scriptId": file.to_string(), "url": url},
            "children": children[at],
            "hitCount": hits[at].values().sum::<u64>(),
            "id": at + 1,
            "positionTicks": Vec::from_iter(ticks),
        });
        write!(out, "{}{node}", if at > 0 { "," } else { "" })?;
    }
    // A sample lasts until the next. Rounding each start, and not each length, keeps the sums true.
    let (mut elapsed, mut start, mut deltas) = (0_u64, 0, Vec::new());
    for sample in &samples {
        deltas.push(elapsed / 1000 - std::mem::replace(&mut start, elapsed / 1000));
        elapsed = elapsed.saturating_add(sample.weight);
    }
    let ids = Vec::from_iter(samples.iter().map(|it| nodes[it.stack as usize] + 1));
    write!(
        out,
        "],\"startTime\":0,\"endTime\":{},\"samples\":",
        elapsed / 1000
    )?;
    serde_json::to_writer(&mut *out, &ids)?;
    out.write_all(b",\"timeDeltas\":")?;
    serde_json::to_writer(&mut *out, &deltas)?;
    out.write_all(b"}\n")
}
