//! Folded stacks: `outer;...;inner COUNT` on each line.

use std::io::Write;

use anyhow::{Context as _, ensure};
use rustc_hash::FxHashMap;
use unspool_capture::places::{Owner, Place, PlaceFrame};
use unspool_capture::{Import, Role, SampleEvent, Unit};

use crate::context::Context;
use crate::transcript::{ONLY_TASK, Transcript};

/// Counts that are not whole are multiplied by this.
const SCALE: f64 = 1000.0;
/// The lines by which a file is recognised.
const FIRST_LINES: usize = 20;

/// Those that say something, with their numbers. Old tools end one with only a carriage return.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let all = text.lines().flat_map(|it| it.split('\r'));
    // Files that have been joined each bring the mark of their encoding.
    let all = all.map(|it| it.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}'));
    let is_comment =
        |line: &str| line.starts_with('#') && !(line.contains(';') && split(line).is_some());
    (1..)
        .zip(all)
        .filter(move |it| !it.1.is_empty() && !is_comment(it.1))
}

/// A line's stack, and its count.
fn split(line: &str) -> Option<(&str, &str)> {
    let (stack, count) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    let is_number = count.starts_with(|it: char| it.is_ascii_digit())
        && count.parse::<f64>().is_ok_and(f64::is_finite);
    is_number.then_some((stack.trim_end(), count))
}

pub(crate) fn fits(start: &str) -> bool {
    let first = || lines(start).take(FIRST_LINES).map(|it| split(it.1));
    first().flatten().any(|it| it.0.contains(';'))
        || first().next().is_some() && first().all(|it| it.is_some_and(|it| !it.0.is_empty()))
}

/// py-spy's form, `function (file.py:12)`.
fn of_python(frame: &str) -> Option<Place> {
    let (name, place) = frame.strip_suffix(')')?.split_once(" (")?;
    let (file, line) = place
        .rsplit_once(':')
        .filter(|it| it.0.ends_with(".py") || it.0.starts_with('<'))?;
    let frame = PlaceFrame {
        name: name.into(),
        file: file.into(),
        line: line.parse().ok()?,
        is_part: false,
    };
    Some(Place {
        owner: Owner::Runtime(Role::Language),
        frames: vec![frame],
        ..Place::default()
    })
}

fn place(frame: &str) -> Place {
    let (name, owner, library) = match frame.strip_suffix("_[k]").filter(|it| !it.is_empty()) {
        Some(name) => (name, Owner::Kernel, "[kernel]"),
        None => (frame, Owner::User, ""),
    };
    let frames = vec![PlaceFrame {
        name: name.into(),
        ..PlaceFrame::default()
    }];
    of_python(frame).unwrap_or(Place {
        owner,
        library: library.into(),
        first_line: 0,
        frames,
    })
}

pub(crate) fn convert(text: &str, out: impl Write, context: &Context<'_>) -> anyhow::Result<()> {
    context.choose(&["samples"], 0)?;
    let parse = |(number, line)| {
        split(line).with_context(|| format!("line {number} does not end in a count, as each line of folded stacks must: main;parse 12"))
    };
    let all = lines(text).map(parse).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(
        all.len() < 2
            || !all
                .iter()
                .all(|it| split(it.0).is_some_and(|it| !it.0.is_empty()))
            || !all.iter().any(|it| it.0.contains(';')),
        "each line has two counts, as in a comparison; give `unspool diff` the two files that it was made from"
    );
    let value = |count: &str| count.parse::<f64>().unwrap_or_default();
    let scale = all
        .iter()
        .any(|it| value(it.1).fract() != 0.0)
        .then_some(SCALE);
    scale.inspect(|it| {
        (context.warn)(&format!(
            "some counts have fractions, so all are shown times {it}"
        ))
    });
    let mut transcript = Transcript::new(
        out,
        Import::Folded,
        SampleEvent::new("samples", Unit::Samples, 1),
        context.modified,
    )?;
    transcript.name(ONLY_TASK, "all", None)?;
    let (mut known, mut stack) = (FxHashMap::default(), Vec::new());
    for (frames, count) in all {
        let frames = frames
            .rsplit(';')
            .map(str::trim)
            .filter(|it| !it.is_empty());
        stack.clear();
        stack.extend(frames.map(|it| {
            *known
                .entry(it)
                .or_insert_with(|| transcript.places.address(place(it)))
        }));
        let count = (value(count) * scale.unwrap_or(1.0)).round() as u64;
        transcript.add(0, ONLY_TASK, &stack, [count; 2])?;
    }
    transcript.finish(0)
}
