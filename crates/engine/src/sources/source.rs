//! What a source is.

use std::os::fd::OwnedFd;

use unspool_capture::{Description, Stamp};
use unspool_perf::record::{Hit, Record, SampleRecord, Task};

use crate::engine::Engine;
use crate::error::Error;
use crate::event::Event;

/// Gives the source, if the recording has it. Afterwards no file can be opened, and none mapped.
pub(crate) type Open = fn(&mut Inputs<'_>, &mut Engine) -> MaybeSource;
pub(crate) type MaybeSource = Result<Option<Box<dyn Source>>, Error>;

pub(crate) struct Inputs<'a> {
    pub description: &'a Description,
    /// Those that have rings, in order.
    pub cpus: Vec<i32>,
    /// What the broker has passed on for the sources, by name.
    pub descriptors: Vec<(String, OwnedFd)>,
}

impl Inputs<'_> {
    /// Takes the first descriptor with this name.
    pub fn take(&mut self, name: &str) -> Option<OwnedFd> {
        let at = self.descriptors.iter().position(|it| it.0 == name)?;
        Some(self.descriptors.remove(at).1)
    }
}

/// A step in a thread's life.
#[derive(Clone, Copy)]
pub(crate) enum Transition {
    /// This thread has made it.
    Fork(Task),
    Exec,
    Exit,
    SwitchIn,
    SwitchOut {
        is_preempted: bool,
    },
}

impl Transition {
    #[inline]
    pub fn of(record: &Record<'_>) -> Option<(Task, Self)> {
        Some(match *record {
            Record::Fork {
                parent: pid,
                parent_tid: tid,
                child,
            } => (child, Self::Fork(Task { pid, tid })),
            Record::Comm {
                task, exec: true, ..
            } => (task, Self::Exec),
            Record::Exit(task) => (task, Self::Exit),
            Record::Arrival(task) => (task, Self::SwitchIn),
            Record::Departure { task, is_preempted } => (task, Self::SwitchOut { is_preempted }),
            _ => return None,
        })
    }
}

/// The methods are in the order in which they are called. Those that get the engine may [emit](Engine::emit).
#[allow(unused_variables, reason = "by default nothing is done")]
pub(crate) trait Source {
    /// The engine has been confined, and a command has yet to run. An error says why the settings cannot be met.
    fn prepare(&mut self, engine: &mut Engine) -> Result<(), String> {
        Ok(())
    }

    /// The recording begins.
    fn start(&mut self, engine: &mut Engine) {}

    /// The rings have been looked at, so the causes of all that is there by now are in the batch.
    fn begin_batch(&mut self, engine: &mut Engine) {}

    /// Emits its events up to this time, which is that of the rings' next record.
    fn run_until(&mut self, engine: &mut Engine, time: u64) {}

    /// The event of a sample in the rings, if that is its own. It may be asked again for the same one.
    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        None
    }

    /// A thread has reached a probe.
    fn hit(&mut self, task: Task, stamp: Stamp, hit: Hit) {}

    /// A process is about to get a mapping.
    fn map(&mut self, pid: i32) {}

    /// Sees a step just before the process table does.
    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {}

    /// Says by when the next batch is to begin.
    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        u64::MAX
    }

    /// A pause is about to begin or to end.
    fn turn(&mut self, engine: &mut Engine) {}

    /// Emits the part up to `time` of what is still open, since an interval ends and another follows.
    fn cut(&mut self, engine: &mut Engine, time: u64) {}

    /// The kernel's events are about to stop. It is called again after one more batch, if it says so.
    fn stop(&mut self, engine: &mut Engine) -> Again {
        false
    }

    /// Emits what is still open, once they have stopped at `time`. It too may ask for one more batch.
    fn drain(&mut self, engine: &mut Engine, time: u64) -> Again {
        false
    }

    /// Enters its counts in the [totals](Engine::totals), at the end of each interval.
    fn account(&mut self, engine: &mut Engine) {}
}

pub(crate) type Again = bool;
