//! The timed calls and marks of a capture.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, SpanKind, SpanName, Timing};
use unspool_symbolize::Numbered;

/// The waits of a goroutine that is in a call are those of a thread with an id from here on, which is above any pid.
const FIRST_TASK_LANE: i32 = 1 << 30;

/// A part of one thread's time.
type Stretch = (i32, Range<u64>);

/// One call, or one mark.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Its process.
    pub pid: i32,
    /// The thread in which it began.
    pub tid: i32,
    /// Its goroutine, or 0.
    pub task: u32,
    /// In nanoseconds from the start of the recording.
    pub start: u64,
    /// Its nanoseconds.
    pub length: u64,
}

/// All that have one name.
#[derive(Debug)]
pub struct Timed {
    /// The function, the pair of probes or the mark.
    pub name: String,
    /// How they were timed.
    pub timing: Timing,
    /// Those whose end was not seen.
    pub unfinished: u64,
    /// The longest first.
    pub(crate) calls: Vec<Call>,
    /// The unfinished ones, each for as long as its end was awaited. Some have been left by an exception.
    pub(crate) open: Vec<Call>,
    /// The lengths of those that were only counted, and how many had each.
    pub(crate) counted: Vec<(u64, u64)>,
}

/// All of a capture's.
#[derive(Debug, Default)]
pub struct Spans {
    pub(crate) all: Vec<Timed>,
    /// The process and the number of each goroutine that has a call.
    tasks: Numbered<(i32, u32)>,
    /// The threads that each of those was sampled in, by time.
    visits: FxHashMap<(i32, u32), Vec<Stretch>>,
}

impl Call {
    /// When it ended.
    pub fn end(&self) -> u64 {
        self.start + self.length
    }
}

impl Spans {
    pub(crate) fn read(capture: &Capture) -> Self {
        let (mut this, mut named) = (Self::default(), BTreeMap::new());
        for frame in capture.frames() {
            if let Some(SpanName {
                number,
                timing,
                text: name,
                ..
            }) = frame.span_name()
            {
                named.insert(
                    number,
                    Timed {
                        name,
                        timing,
                        unfinished: 0,
                        calls: Vec::new(),
                        open: Vec::new(),
                        counted: Vec::new(),
                    },
                );
            }
            let (Body::Span(span), pid) = (frame.body, frame.stamp.pid) else {
                continue;
            };
            let end = frame
                .stamp
                .time
                .saturating_sub(capture.header().start_time)
                .max(0) as u64;
            let (start, tid, task) = (end.saturating_sub(span.length), span.tid, span.task);
            let call = Call {
                pid,
                tid,
                task,
                start,
                length: end - start,
            };
            match (span.kind, named.get_mut(&span.name)) {
                (SpanKind::Visit, _) => this
                    .visits
                    .entry((pid, task))
                    .or_default()
                    .push((tid, start..end)),
                (SpanKind::Call, Some(it)) => {
                    it.calls.push(call);
                    this.tasks.extend((task > 0).then_some((pid, task)));
                }
                (SpanKind::Counted, Some(it)) => it.counted.push((span.length, span.count.into())),
                (SpanKind::Unfinished, Some(it)) => {
                    it.unfinished += u64::from(span.count);
                    it.open.extend((call.length > 0).then_some(call));
                    this.tasks
                        .extend((task > 0 && call.length > 0).then_some((pid, task)));
                }
                _ => {}
            }
        }
        this.visits
            .values_mut()
            .for_each(|it| it.sort_by_key(|it| it.1.end));
        this.all.extend(named.into_values());
        this.all
            .iter_mut()
            .for_each(|it| it.calls.sort_by_key(|it| std::cmp::Reverse(it.length)));
        this
    }

    /// Whether it has no name at all.
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether any call is a goroutine's.
    pub fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// All the names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|it| &it.name[..])
    }

    pub(crate) fn lane_of(&self, pid: i32, task: u32) -> Option<i32> {
        FIRST_TASK_LANE.checked_add(self.tasks.get_index_of(&(pid, task))?.try_into().ok()?)
    }

    pub(crate) fn task_in(&self, lane: i32) -> Option<u32> {
        Some(
            self.tasks
                .get_index(usize::try_from(lane.checked_sub(FIRST_TASK_LANE)?).ok()?)?
                .1,
        )
    }

    /// The threads whose samples are a call's, and when.
    pub(crate) fn stretches(&self, call: &Call) -> impl Iterator<Item = Stretch> {
        let (start, end) = (call.start, call.end());
        let visits = self
            .visits
            .get(&(call.pid, call.task))
            .map_or(&[][..], |it| it);
        let inside = visits[visits.partition_point(|it| it.1.end <= start)..]
            .iter()
            .take_while(move |it| it.1.end <= end);
        [(
            self.lane_of(call.pid, call.task).unwrap_or(call.tid),
            start..end,
        )]
        .into_iter()
        .chain(inside.cloned())
    }
}
