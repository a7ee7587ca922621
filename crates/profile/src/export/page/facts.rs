//! All that the page has beside its columns: names, threads, notes and source.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_capture::Unit;
use unspool_symbolize::{Numbered, SourceFrame, Sources};

use crate::abbreviate::compact;
use crate::{Amount, Profile, printable};

/// The most bytes of source in one page. The heaviest functions come first.
const MAX_SOURCE: usize = 8 << 20;

/// The source code that an export holds.
#[derive(Debug, Default)]
pub struct Quoted {
    /// How many lines.
    pub lines: usize,
    /// The paths of their files, that of the heaviest function first.
    pub files: Numbered<String>,
}

/// The functions that the stacks have, in order of name, and their lines in that order too.
pub struct LineNumbering {
    functions: Numbered<u32>,
    /// A function's new number, a file and a line.
    lines: Numbered<(u32, u32, u32)>,
}

impl LineNumbering {
    pub fn of(profile: &Profile) -> Self {
        let frames = profile.distinct_frames();
        let mut functions = Numbered::from_iter(frames.iter().map(|it| it.function));
        functions.sort_by_key(|&it| &profile.function(it).name);
        let number = |it: &SourceFrame| functions.get_index_of(&it.function).unwrap_or(0) as u32;
        let mut lines = Numbered::from_iter(frames.iter().map(|it| (number(it), it.file, it.line)));
        lines.sort_unstable();
        Self { functions, lines }
    }

    pub fn function(&self, function: u32) -> u32 {
        self.functions.get_index_of(&function).unwrap_or(0) as u32
    }

    pub fn line(&self, frame: &SourceFrame) -> u32 {
        let line = (self.function(frame.function), frame.file, frame.line);
        self.lines.get_index_of(&line).unwrap_or(0) as u32
    }

    fn first_of(&self, function: usize) -> usize {
        self.lines.partition_point(|it| (it.0 as usize) < function)
    }
}

/// The busiest first, each with its threads. A thread has a number for each name that it has had.
fn processes(profile: &Profile) -> Value {
    let mut all = BTreeMap::<_, BTreeMap<i32, Vec<usize>>>::new();
    for (number, thread) in profile.threads.iter().enumerate() {
        let threads = all.entry(thread.process_id).or_default();
        threads.entry(thread.tid).or_default().push(number);
    }
    let amounts = profile.by_thread();
    let sum = |numbers: &Vec<usize>| numbers.iter().map(|&it| amounts[it]).sum::<Amount>();
    let busy = |numbers: &Vec<usize>| sum(numbers).by_state()[0];
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_cached_key(|threads| {
        Reverse(threads.values().map(busy).fold(0, u64::saturating_add))
    });
    let heaviest = |numbers: &mut dyn Iterator<Item = &usize>| {
        &profile.threads[numbers.max_by_key(|&&it| amounts[it]).map_or(0, |it| *it)]
    };
    let process = |threads: BTreeMap<i32, Vec<usize>>| {
        let main = heaviest(&mut threads.values().flatten());
        let mut threads = Vec::from_iter(threads);
        threads.sort_by_cached_key(|it| (it.0 != main.pid, Reverse(busy(&it.1))));
        let thread = |(tid, numbers): (i32, Vec<usize>)| {
            let name = printable(&heaviest(&mut numbers.iter()).name);
            json!({"tid": tid, "name": name, "numbers": numbers})
        };
        json!({"pid": main.pid, "name": printable(&main.process), "threads": Value::from_iter(threads.into_iter().map(thread))})
    };
    all.into_iter().map(process).collect()
}

fn notes(whole: &Profile, shown: &Profile) -> Vec<String> {
    let mut notes = whole.summary.cut_offs();
    notes.extend(whole.summary.heap_lines().into_iter().skip(1));
    notes.extend(whole.summary.warnings().iter().map(ToString::to_string));
    notes.extend(whole.names().warnings.iter().cloned());
    let (kept, all) = (shown.samples.len(), whole.samples.len());
    notes.extend((kept < all).then(|| {
        format!("this page is drawn from a random {kept} of the {all} samples, weighed to the same totals; filters such as --process keep more of the rest")
    }));
    notes.iter().map(printable).collect()
}

fn sources(
    profile: &Profile,
    lines: &LineNumbering,
    texts: &mut Numbered<u32>,
    quoted: &mut Quoted,
) -> Value {
    let totals = profile.by_function();
    let mut order = Vec::from_iter(lines.functions.iter().copied().enumerate());
    order.sort_by_key(|it| Reverse(totals.get(&it.1).map(|it| (it.own.weight, it.total.weight))));
    let (mut files, mut size, mut all) = (Sources::default(), 0, serde_json::Map::new());
    for (number, function) in order {
        let places = &lines.lines[lines.first_of(number)..lines.first_of(number + 1)];
        let places = places.iter().map(|it| (it.1, it.2));
        let Some(mut source) = profile.source(function, places, &mut files, true) else {
            continue;
        };
        size += source.lines.iter().map(|it| it.1.len() + 8).sum::<usize>();
        if size > MAX_SOURCE && !source.lines.is_empty() {
            let note = "the page has no room for more source: `unspool annotate` shows it";
            (source.lines, source.note) = (Vec::new(), Some(note.into()));
        }
        let path = profile.names().text(source.file);
        if !source.lines.is_empty() {
            quoted.lines += source.lines.len();
            quoted.files.insert(path.into());
        }
        let file = texts.insert_full(source.file).0;
        let source = json!({"file": file, "lines": source.lines, "note": source.note});
        all.insert(number.to_string(), source);
    }
    all.into()
}

pub fn of(
    whole: &Profile,
    profile: &Profile,
    lines: &LineNumbering,
    quoted: Option<&mut Quoted>,
) -> Value {
    let (summary, names) = (&whole.summary, profile.names());
    let functions = || lines.functions.iter().map(|&it| profile.function(it));
    let mut texts = Numbered::from_iter([0]);
    let libraries = Vec::from_iter(functions().map(|it| texts.insert_full(it.library).0));
    let line_files = Vec::from_iter(lines.lines.iter().map(|it| texts.insert_full(it.1).0));
    let with_source = quoted.is_some();
    let sources = quoted.map_or(json!({}), |it| sources(profile, lines, &mut texts, it));
    let why = |(number, &library)| Some((number, printable(profile.why_no_lines(library)?)));
    let short = |name: &str| match compact(name) {
        short if short == name => String::new(),
        short => printable(short),
    };
    json!({
        "title": printable(crate::export::title::title(whole)),
        "summary": summary.headline(),
        "notes": notes(whole, profile),
        "duration": summary.duration.as_nanos().max(1) as f64,
        "isTime": summary.unit() == Unit::Nanoseconds,
        "isEstimate": summary.account.is_estimate(),
        "isBytes": summary.unit() == Unit::Bytes,
        "subject": summary.subject().name(),
        "isWall": summary.account.is_wall(),
        "threads": Vec::from_iter(profile.threads.iter().map(|it| it.tid)),
        "processes": processes(profile),
        "names": Vec::from_iter(functions().map(|it| printable(&it.name))),
        "shortNames": Vec::from_iter(functions().map(|it| short(&it.name))),
        "kinds": Vec::from_iter(functions().map(|it| it.kind.name())),
        "libraries": libraries,
        "firstLines": Vec::from_iter((0..=lines.functions.len()).map(|it| lines.first_of(it))),
        "lineFiles": line_files,
        "lineNumbers": Vec::from_iter(lines.lines.iter().map(|it| it.2)),
        "sources": sources,
        "whyNoSource": FxHashMap::from_iter(texts.iter().enumerate().filter_map(why).filter(|_| with_source)),
        "texts": Vec::from_iter(texts.iter().map(|&it| printable(names.text(it)))),
    })
}
