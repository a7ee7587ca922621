//! What becomes of each frame. One that is not named here is left out.

use std::io::{self, Write};

use rustc_hash::FxHashSet;
use unspool_capture::{
    Addresses, Body, Description, Frame, Loss, Mark, Measure, Stamp, Totals, Waker, Writer,
    metadata_id as id,
};
use unspool_symbolize::{CaptureIndex, ProcessId};

use super::scrub::Scrubber;
use super::terms::{Contents, Wishes};

pub(super) struct Copier<'a, W> {
    index: &'a CaptureIndex<'a>,
    /// The processes that are kept, unless all are.
    only: Option<FxHashSet<ProcessId>>,
    /// Their threads that have stacks.
    pub threads: FxHashSet<i32>,
    wishes: &'a Wishes,
    pub out: Writer<W>,
    pub contents: Contents,
    /// The samples, and the allocations or calls, that have been written.
    counts: [u64; 2],
}

/// A frame's thread and stack, if it has one.
pub(super) fn stack_of<'a>(frame: &Frame<'a>) -> Option<(i32, Addresses<'a>)> {
    match frame.body {
        Body::Sample(it) => Some((it.tid, it.addresses)),
        Body::TaskWait(it) => Some((frame.stamp.pid, it.addresses)),
        Body::Allocation(it) => Some((it.tid, it.addresses)),
        Body::Trace(it) => Some((it.tid, it.addresses)),
        _ => None,
    }
}

fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// A program may put its arguments into its name.
fn first_word(name: &str) -> &str {
    name.split(' ').next().unwrap_or_default()
}

impl<'a, W: Write> Copier<'a, W> {
    pub fn new(
        index: &'a CaptureIndex<'a>,
        only: Option<FxHashSet<ProcessId>>,
        wishes: &'a Wishes,
        out: Writer<W>,
    ) -> Self {
        Self {
            index,
            only,
            threads: FxHashSet::default(),
            wishes,
            out,
            contents: Contents::default(),
            counts: [0; 2],
        }
    }

    /// The stamp's process, if that is kept.
    pub fn kept(&self, stamp: Stamp) -> Option<ProcessId> {
        self.index
            .process_at(stamp.pid, stamp.time)
            .filter(|it| self.only.as_ref().is_none_or(|only| only.contains(it)))
    }

    fn name_process(
        &mut self,
        stamp: Stamp,
        command: Option<&[u8]>,
        scrubber: &Scrubber,
    ) -> io::Result<()> {
        let Some(name) = self
            .kept(stamp)
            .and_then(|it| self.index.process_name(it, stamp.time))
        else {
            return Ok(());
        };
        let name = scrubber.clean(
            &command
                .filter(|_| self.wishes.arguments)
                .map_or(first_word(name).into(), text),
        );
        self.out.process(stamp, &name)?;
        self.contents.processes.insert(name);
        Ok(())
    }

    /// A thread starts with its process's name, which may be a command line. Words such as "C2 Compiler" stay.
    fn thread_name(&self, name: &str, scrubber: &Scrubber) -> String {
        let first = first_word(name);
        let is_command = name.contains(['/', '=', ':', '@'])
            || name.contains(" -")
            || self.contents.processes.contains(&scrubber.clean(first));
        scrubber.clean(if is_command && !self.wishes.arguments {
            first
        } else {
            name
        })
    }

    /// A waker outside the capture has no name.
    fn measure(&self, mut measure: Measure, scrubber: &Scrubber) -> Measure {
        measure.waker = measure.waker.map(|waker| {
            let name = if self.threads.contains(&waker.tid) {
                self.thread_name(&waker.name(), scrubber)
            } else {
                "[other]".into()
            };
            Waker {
                name: std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0)),
                ..waker
            }
        });
        measure
    }

    fn totals(&self, mut totals: Totals, scrubber: &Scrubber) -> Totals {
        totals
            .faults
            .iter_mut()
            .for_each(|it| it.path = scrubber.clean(&text(&it.path)).into());
        totals
            .shortfalls
            .iter_mut()
            .for_each(|it| it.runtime = scrubber.clean(&it.runtime));
        totals.failure = totals.failure.map(|it| scrubber.clean(&it));
        if self.only.is_some() {
            [totals.written, totals.reported] = self.counts;
            // These are of all processes, and may name any.
            (
                totals.cpu_time,
                totals.event_count,
                totals.faults,
                totals.shortfalls,
            ) = Default::default();
        }
        totals
    }

    fn metadata(
        &mut self,
        stamp: Stamp,
        name: &str,
        bytes: &[u8],
        scrubber: &Scrubber,
    ) -> io::Result<()> {
        let is_of_thread = self.only.is_none() || self.threads.contains(&stamp.pid);
        match name {
            id::RECORDING => {
                let mut description = Description::parse(bytes);
                (description.boot_id, description.settings.span_files) = (None, None);
                // All its processes have been chosen.
                description.target = description
                    .target
                    .map(|_| unspool_capture::Target::Processes);
                self.out.description(stamp, &description)
            }
            id::TOTALS => self
                .out
                .totals(stamp, &self.totals(Totals::parse(bytes), scrubber)),
            id::THREAD if is_of_thread => {
                let name = self.thread_name(&text(bytes), scrubber);
                self.out.metadata(stamp, id::THREAD, &name)?;
                self.contents
                    .threads
                    .extend(Some(name).filter(|it| !it.is_empty()));
                Ok(())
            }
            id::SPAN => self
                .out
                .metadata(stamp, name, scrubber.without_homes(&text(bytes))),
            id::CREATOR if is_of_thread => self.out.metadata(stamp, name, bytes),
            id::COMMAND | id::COMMAND_END | id::EXEC if self.kept(stamp).is_some() => {
                self.out.metadata(stamp, name, bytes)
            }
            _ => Ok(()),
        }
    }

    /// `stack` has its new addresses.
    pub fn copy(
        &mut self,
        frame: &Frame<'_>,
        stack: &[u64],
        scrubber: &Scrubber,
    ) -> io::Result<()> {
        let (stamp, is_kept) = (
            frame.stamp,
            self.only.is_none() || self.kept(frame.stamp).is_some(),
        );
        let count = u64::from(stack_of(frame).is_some_and(|it| !it.1.is_empty()));
        *if is_kept {
            &mut self.contents.stacks
        } else {
            &mut self.contents.left_out
        } += count;
        match frame.body {
            Body::Metadata(it) => self.metadata(stamp, &text(it.id), it.text, scrubber),
            Body::Fork(child) => {
                let born = Stamp {
                    pid: child,
                    ..stamp
                };
                self.kept(born).map_or(Ok(()), |_| {
                    self.out.fork(
                        Stamp {
                            pid: if is_kept { stamp.pid } else { 0 },
                            ..stamp
                        },
                        child,
                    )
                })?;
                // It would have taken its name from its parent.
                if is_kept {
                    Ok(())
                } else {
                    self.name_process(born, None, scrubber)
                }
            }
            Body::Log(_) if frame.is_recorders_log() => {
                Loss::from_frame(frame).map_or(Ok(()), |it| self.out.loss(stamp, it))
            }
            _ if !is_kept => Ok(()),
            Body::Process(command) => self.name_process(stamp, Some(command), scrubber),
            Body::Exit => self.out.exit(stamp),
            Body::Sample(it) => {
                self.counts[0] += 1 + u64::from(it.measure.merged);
                self.out.measured_sample(
                    stamp,
                    it.tid,
                    it.end,
                    stack,
                    self.measure(it.measure, scrubber),
                )
            }
            Body::TaskWait(it) => it.measure.weight.map_or(Ok(()), |length| {
                self.out
                    .task_wait(stamp, it.tid as u32, it.end, stack, length)
            }),
            Body::Allocation(it) if it.undoes_free => {
                self.out.undone_free(stamp, it.tid, it.address)
            }
            Body::Allocation(it) => {
                self.counts[1] += u64::from(it.count > 0);
                match it.survivor {
                    Some(block) => self.out.survivor(stamp, it.tid, block, it.end, stack),
                    None => self.out.allocation_with(
                        (stamp, it.tid),
                        it.address,
                        (it.size, it.count, it.traits),
                        it.end,
                        stack,
                    ),
                }
            }
            Body::Trace(it) => {
                self.counts[1] += u64::from(it.entering && !it.remarks.is_implied);
                stack.first().map_or(Ok(()), |&function| {
                    self.out
                        .call(stamp, it.tid, it.entering, function, it.remarks)
                })
            }
            Body::Span(span) => self.out.span(stamp, span),
            Body::Mark(it) => {
                let message = if self.wishes.messages {
                    it.message
                } else {
                    b""
                };
                let [group, name, message] =
                    [it.group, it.name, message].map(|it| scrubber.clean(&text(it)));
                self.out.mark(
                    stamp,
                    &Mark {
                        duration: it.duration,
                        group: group.as_bytes(),
                        name: name.as_bytes(),
                        message: message.as_bytes(),
                    },
                )?;
                self.contents.marks.insert(name);
                Ok(())
            }
            Body::Log(it) if self.wishes.messages => self.out.log(
                stamp,
                it.severity,
                it.domain,
                scrubber.clean(&text(it.message)),
            ),
            Body::CounterDefinitions(all) => {
                self.out.define_counters(stamp, &Vec::from_iter(all.iter()))
            }
            Body::CounterValues(_) if self.index.is_native() => {
                self.out.get_mut().write_all(frame.raw)
            }
            _ => Ok(()),
        }
    }
}
