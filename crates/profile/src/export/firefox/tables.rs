//! One thread's samples, stacks, frames, functions and strings, each a table of columns.

use std::num::NonZero;

use rustc_hash::FxHashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};
use unspool_capture::{State, Subject, Unit};
use unspool_symbolize::{FunctionKind, Numbered, Numbering, SourceFrame};

use crate::sample::StackSample;
use crate::trie::path;
use crate::{Profile, printable};

/// For a capture that does not measure time. Sysprof samples at about 1 kHz.
pub const USUAL_INTERVAL: u64 = 1_000_000;

/// Names and colours. The Profiler needs a grey one.
pub const CATEGORIES: [(&str, &str); 8] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("JIT", "green"),
    ("Cut off", "red"),
    ("Runnable", "purple"),
    ("Blocked", "lightblue"),
    ("Language", "blue"),
];

pub fn category(kind: FunctionKind) -> usize {
    match kind {
        FunctionKind::Process => 0,
        FunctionKind::User => 1,
        FunctionKind::Kernel => 2,
        FunctionKind::Jit | FunctionKind::Stub => 3,
        FunctionKind::CutOff | FunctionKind::Gap => 4,
        FunctionKind::Language => 7,
        FunctionKind::Runnable => 5,
        FunctionKind::Blocked | FunctionKind::Task | FunctionKind::Seam => 6,
    }
}

const STATES: usize = State::ALL.len();

pub fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

pub struct TrackTables<'a> {
    profile: &'a Profile,
    /// Each of the profile's functions' file and first line.
    sources: &'a [Option<(u32, u32)>],
    samples: &'a [StackSample],
    /// The row of `stacks` for a node of the profile's. A program's label has none.
    rows: FxHashMap<u32, Option<u32>>,
    /// The caller's row, and a frame.
    stacks: Vec<(Option<u32>, u32)>,
    /// A function, and a line or 0.
    frames: Numbered<(usize, u32)>,
    functions: Numbered<u32>,
}

impl<'a> TrackTables<'a> {
    pub fn new(
        profile: &'a Profile,
        sources: &'a [Option<(u32, u32)>],
        samples: &'a [StackSample],
    ) -> Self {
        let mut tables = Self {
            profile,
            sources,
            samples,
            rows: FxHashMap::default(),
            stacks: Vec::new(),
            frames: Numbered::default(),
            functions: Numbered::default(),
        };
        samples.iter().for_each(|it| tables.add_stack(it.stack));
        tables
    }

    /// The number of a state's name among the strings.
    pub fn name_of(&self, state: State) -> usize {
        self.functions.len() + usize::from(state.code())
    }

    /// That of the name of a span.
    pub fn name_of_span(&self, number: usize) -> usize {
        self.functions.len() + STATES + number
    }

    /// That of the name of a node's innermost function, if a sample goes through it.
    pub fn name_at(&self, node: u32) -> Option<usize> {
        let innermost = self.profile.frames(node).last()?;
        self.functions.get_index_of(&innermost.function)
    }

    fn add_stack(&mut self, node: u32) {
        let profile = self.profile;
        let new = path(&profile.stacks, node).take_while(|it| !self.rows.contains_key(it));
        let new = Vec::from_iter(new);
        for &node in new.iter().rev() {
            let parent = profile.stacks[node as usize].parent;
            let mut row = self.rows.get(&parent).copied().flatten();
            for frame in profile.frames(node) {
                // The track already tells the program.
                if profile.function(frame.function).kind != FunctionKind::Process {
                    let frame = self.add_frame(frame);
                    self.stacks.push((row, frame));
                    row = Some(self.stacks.len() as u32 - 1);
                }
            }
            self.rows.insert(node, row);
        }
    }

    fn add_frame(&mut self, frame: &SourceFrame) -> u32 {
        // The format has one file for a function, so a line in any other would mislead.
        let source = self.sources[frame.function as usize];
        let line = source.filter(|&(file, _)| file == frame.file);
        let function = self.functions.insert_full(frame.function).0;
        self.frames
            .number((function, line.map_or(0, |_| frame.line)))
    }
}

/// A column's value in a row.
type Cell<'a> = &'a dyn Fn(usize) -> Value;

/// So many rows, which are made while they are written.
struct Column<'a>(usize, Cell<'a>);

impl Serialize for Column<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.0).map(self.1))
    }
}

/// So many rows of named columns.
struct Columns<'a>(usize, &'a [(&'a str, Cell<'a>)]);

impl Serialize for Columns<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("length", &self.0)?;
        for &(name, cell) in self.1 {
            map.serialize_entry(name, &Column(self.0, cell))?;
        }
        map.end()
    }
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Weighed<'a> {
    #[serde(flatten)]
    table: Columns<'a>,
    weight_type: &'static str,
}

impl Serialize for TrackTables<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (samples, stacks, frames) = (self.samples, &self.stacks, &self.frames);
        let function = |row: usize| self.profile.function(self.functions[row]);
        let source = |row: usize| self.sources[self.functions[row] as usize];
        // The strings are the functions' names, the states', the spans', and then the files.
        let (count, spans) = (self.functions.len(), &self.profile.summary.spans.all);
        let labels = STATES + spans.len();
        let files: Numbered<u32> = (0..count).filter_map(|row| Some(source(row)?.0)).collect();
        let file_name = |row| Some(count + labels + files.get_index_of(&source(row)?.0)?);
        let string = |at: usize| match at.checked_sub(count) {
            None => printable(&function(at).name).into(),
            Some(state @ ..STATES) => State::ALL[state].name().into(),
            Some(span) if span < labels => printable(&spans[span - STATES].name).into(),
            Some(file) => printable(self.profile.names().text(files[file - labels])).into(),
        };

        let summary = &self.profile.summary;
        let is_wall = summary.account.is_wall() || summary.subject() == Subject::Calls;
        // Events are shown as so many samples.
        let period = summary.interval().unwrap_or(1).max(1);

        let mut map = serializer.serialize_map(None)?;
        let strings = Column(count + labels + files.len(), &string);
        map.serialize_entry("stringArray", &strings)?;
        let columns: &[(_, Cell<'_>)] = &[
            ("stack", &|row| json!(self.rows.get(&samples[row].stack))),
            ("time", &|row| json!(milliseconds(samples[row].time))),
            ("weight", &|row| match samples[row].weight {
                weight if is_wall => json!(milliseconds(weight)),
                weight if weight == period => json!(1),
                weight => json!(weight as f64 / period as f64),
            }),
            ("threadCPUDelta", &|row| match summary.unit() {
                _ if samples[row].is_wait() => json!(0),
                Unit::Nanoseconds => json!(samples[row].weight / 1000),
                Unit::Events | Unit::Bytes => json!(null),
                _ => json!(USUAL_INTERVAL / 1000),
            }),
        ];
        let table = Weighed {
            table: Columns(samples.len(), columns),
            weight_type: match summary.unit() {
                _ if is_wall => "tracing-ms",
                Unit::Bytes => "bytes",
                _ => "samples",
            },
        };
        map.serialize_entry("samples", &table)?;
        let columns: &[(_, Cell<'_>)] = &[
            ("prefix", &|row| json!(stacks[row].0)),
            ("frame", &|row| json!(stacks[row].1)),
        ];
        map.serialize_entry("stackTable", &Columns(stacks.len(), columns))?;
        let columns: &[(_, Cell<'_>)] = &[
            ("func", &|row| json!(frames[row].0)),
            ("line", &|row| json!(NonZero::new(frames[row].1))),
            ("category", &|row| {
                category(function(frames[row].0).kind).into()
            }),
            ("subcategory", &|_| json!(0)),
            ("address", &|_| json!(-1)),
            ("inlineDepth", &|_| json!(0)),
            ("innerWindowID", &|_| json!(0)),
            ("nativeSymbol", &|_| Value::Null),
            ("column", &|_| Value::Null),
        ];
        map.serialize_entry("frameTable", &Columns(frames.len(), columns))?;
        let columns: &[(_, Cell<'_>)] = &[
            ("name", &|row| json!(row)),
            ("fileName", &|row| json!(file_name(row))),
            ("lineNumber", &|row| json!(source(row).map(|it| it.1))),
            ("columnNumber", &|_| Value::Null),
            ("resource", &|_| json!(-1)),
            ("isJS", &|_| json!(false)),
            ("relevantForJS", &|_| json!(false)),
        ];
        map.serialize_entry("funcTable", &Columns(count, columns))?;
        map.end()
    }
}
