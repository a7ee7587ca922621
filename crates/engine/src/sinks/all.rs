//! The list of sinks, and the order in which they see an event.

use unspool_capture::{StackEnd, Stamp};
use unspool_runtimes::Catalog;

use super::accounts::Accounts;
use super::buffer::Buffer;
use super::frames;
use super::names::Hits;
use super::tasks::TaskSink;
use crate::event::{Plain, SampleValue};
use crate::files::Files;
use crate::processes::{ProcessChange, ProcessTable};

/// A sample whose stack has been unwound.
pub(crate) struct Sampled<'a> {
    pub stamp: Stamp,
    pub tid: i32,
    pub cgroup: u64,
    pub value: &'a SampleValue,
    /// Innermost first, with context markers: the kernel's frames, and then the user's.
    pub stack: &'a [u64],
    /// Where the user's frames start, after their marker.
    pub user_start: usize,
    pub end: StackEnd,
    /// An address in the outermost native frame.
    pub last_native: Option<u64>,
    pub holds_gil: bool,
}

pub(crate) struct Sinks {
    pub out: Buffer,
    pub tasks: Box<dyn TaskSink>,
    pub hits: Hits,
    pub accounts: Accounts,
}

impl Sinks {
    pub fn new(out: Buffer, tasks: Box<dyn TaskSink>, hits: Hits) -> Self {
        Self {
            out,
            tasks,
            hits,
            accounts: Accounts::new(),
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
        self.accounts.sample(sample.value);
        if let Some(memory) = table.get_mut(sample.stamp.pid).map(|it| &mut it.memory) {
            self.hits.note_user(memory, files, user);
            (self.accounts).blame(sample.end, || memory.mappings().at(sample.last_native?));
        }
        frames::write_sample(
            &mut self.out,
            task,
            (sample.value, sample.holds_gil),
            sample.end,
            sample.stack,
        );
    }

    #[inline(always)]
    pub fn plain(&mut self, stamp: Stamp, tid: i32, plain: Plain<'_>) {
        self.accounts.plain(plain);
        frames::write_plain(&mut self.out, (stamp, tid), plain);
    }
}
