//! The list of sinks, and the order in which they see an event.

use unspool_capture::Stamp;
use unspool_runtimes::Catalog;

use super::accounts::Accounts;
use super::buffer::Buffer;
use super::frames;
use super::held::HeldStacks;
use super::names::Hits;
use super::sampled::Sampled;
use super::spans::SpanSink;
use super::tasks::TaskSink;
use crate::event::{Plain, SampleValue};
use crate::files::Files;
use crate::processes::{ProcessChange, ProcessTable};

pub(crate) struct Sinks {
    pub out: Buffer,
    pub tasks: Box<dyn TaskSink>,
    pub hits: Hits,
    pub spans: SpanSink,
    pub accounts: Accounts,
    pub held: HeldStacks,
}

impl Sinks {
    pub fn new(out: Buffer, tasks: Box<dyn TaskSink>, hits: Hits, spans: SpanSink) -> Self {
        Self {
            out,
            tasks,
            hits,
            spans,
            accounts: Accounts::new(),
            held: HeldStacks::default(),
        }
    }

    /// What takes the process table's news.
    pub fn listener(&mut self) -> impl FnMut(Stamp, ProcessChange<'_>) {
        |stamp, change| {
            self.accounts.change(&change);
            self.tasks.change(&mut self.out, stamp, change);
        }
    }

    #[inline]
    pub fn sample(
        &mut self,
        sample: &Sampled<'_>,
        (table, files): (&mut ProcessTable, &Files),
        catalog: &mut Catalog,
    ) {
        let (task, (kernel, user)) = (
            (sample.stamp, sample.tid),
            sample.stack.split_at(sample.user_start),
        );
        (self.tasks).sample(&mut self.out, task, sample.cgroup, user, table, catalog);
        if matches!(sample.value, SampleValue::Measures([None, None])) {
            return;
        }
        self.hits.note_kernel(kernel);
        if let Some(memory) = table.get_mut(sample.stamp.pid).map(|it| &mut it.memory) {
            self.hits.note_user(memory, files, user);
            (self.accounts).blame(sample.end, || memory.mappings().at(sample.last_native?));
        }
        if let SampleValue::Held(key) = *sample.value {
            return self.held.hold(key, sample);
        }
        if !self.spans.holds_back(sample) {
            self.accounts.sample(sample.value);
            frames::write_sample(&mut self.out, sample);
        }
        self.accounts.totals.written += self.spans.follow(&mut self.out, sample, catalog);
    }

    #[inline(always)]
    pub fn plain(&mut self, stamp: Stamp, tid: i32, plain: Plain<'_>) {
        self.accounts.plain(plain);
        match plain {
            Plain::Span(span) => {
                self.accounts.totals.written += self.spans.take(&mut self.out, stamp, span)
            }
            Plain::Mark(mark) if !self.spans.is_slow(mark.duration as u64) => {}
            _ => frames::write_plain(&mut self.out, (stamp, tid), plain),
        }
    }

    /// No more samples follow.
    pub fn end_spans(&mut self, time: u64) {
        self.accounts.totals.written += self.spans.finish(&mut self.out, time);
    }
}
