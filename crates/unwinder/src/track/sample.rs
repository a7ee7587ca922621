//! From a perf record to a walked sample. It neither allocates nor blocks.

use std::num::NonZero;
use std::ops::Range;

use unspool_capture::{
    JitNames, KERNEL_MARKER, Measure, StackEnd, Stamp, State, USER_MARKER, Waker,
};
use unspool_perf::record::Sample;

use super::evidence::{has_bytes, has_registers, kernel_frames};
use super::process::{Life, Process};
use super::sink;
use super::{Tracker, Want};

/// A stack that ends in no mapping has `/proc` asked again, this long after an unsure answer.
const DOUBTED_FOR: u64 = 50_000_000;

/// The most frames in a row that the preloaded library has, or an allocator within it.
const MAX_OWN_FRAMES: usize = 8;

/// What a sample stands for. A wait has two parts, of which either or both may weigh nothing.
#[inline]
fn measures(sample: &Sample<'_>, now: u64) -> [Option<Measure>; 2] {
    let mut measure = Measure::default();
    (measure.event, measure.weight) = (sample.event, sample.period.and_then(NonZero::new));
    let Some(wait) = sample.wait else {
        return [Some(measure), None];
    };
    let waker = wait.waker.map(|(pid, tid, name)| Waker { pid, tid, name });
    let parts = [
        (State::Blocked, wait.blocked, wait.woken, waker),
        (State::Runnable, wait.runnable, wait.arrived, None),
    ];
    parts.map(|(state, weight, end, waker)| {
        (measure.weight, measure.ended_ago) =
            (Some(NonZero::new(weight)?), now.saturating_sub(end));
        (measure.state, measure.waker) = (state, waker);
        Some(measure)
    })
}

impl Tracker {
    /// `give_up` writes the sample without its user frames, if those keep wanting more.
    #[inline]
    pub(super) fn sample(
        &mut self,
        sample: &Sample<'_>,
        stamp: Stamp,
        loss_epoch: u32,
        give_up: bool,
    ) -> Result<(), Want> {
        if self.output.is_congested() {
            let waited = sample.wait.map(|it| it.blocked.saturating_add(it.runnable));
            if waited != Some(0) {
                self.accounts
                    .drop_for_slow_reader(waited.or(sample.period).unwrap_or(0));
            }
            return Ok(());
        }
        if !give_up
            && self
                .interval
                .as_ref()
                .is_some_and(|it| it.lacks_cgroup(sample.cgroup))
        {
            return Err(Want::Cgroup(sample.cgroup));
        }
        let has_user_side =
            has_registers(sample) || sample.in_user_mode || !sample.user_chain.is_empty();
        let kernel_room = self.frames.len() / 2;
        let mut count = kernel_frames(sample, &mut self.frames[..kernel_room]);
        if let (0, false, Some(ip)) = (count, has_user_side, sample.ip) {
            self.frames[..2].copy_from_slice(&[KERNEL_MARKER, ip]);
            count = 2;
        }
        self.frames[count] = USER_MARKER;
        count += usize::from(has_user_side);
        let (user_count, end) = match sample.task.pid {
            ..0 => (0, StackEnd::NoUserStack),
            0 if has_user_side => (0, StackEnd::OtherNamespace),
            0 => (0, StackEnd::NoUserStack),
            _ if give_up => (0, StackEnd::FileNotAvailable),
            _ => self.user_frames(sample, has_user_side, count, stamp.time as u64, loss_epoch)?,
        };
        let user_count = match sample.block {
            Some(block) if block.survived_for.is_none() => {
                self.drop_own_frames(sample.task.pid, count..count + user_count)
            }
            _ => user_count,
        };
        let is_unseen = sample.wait.is_some_and(|it| it.is_unseen);
        let frames = std::mem::take(&mut self.frames);
        if self.interval.is_some() {
            self.announce(
                stamp,
                sample.task.tid,
                sample.cgroup,
                &frames[count..count + user_count],
            );
        }
        for measure in measures(sample, stamp.time as u64).into_iter().flatten() {
            self.write_sample(&sink::Sample {
                stamp,
                tid: sample.task.tid,
                measure,
                block: sample.block,
                stack: &frames[..count + user_count],
                user_start: count,
                end: match end {
                    StackEnd::NoUserStack if is_unseen => StackEnd::WaitNotSeen,
                    _ => end,
                },
            });
        }
        self.frames = frames;
        Ok(())
    }

    /// Has an allocation's stack start at the call of the preloaded library, and returns its length.
    #[inline]
    fn drop_own_frames(&mut self, pid: i32, user: Range<usize>) -> usize {
        let frames = &mut self.frames[user];
        let file_at = |depth: usize| {
            Some(
                &self
                    .processes
                    .get(&pid)?
                    .placement_at(*frames.get(depth)?)?
                    .range,
            )
        };
        let Some(library) = file_at(0) else {
            return frames.len();
        };
        let run = |from: usize, file: &Range<u64>| {
            frames[from..]
                .iter()
                .take(MAX_OWN_FRAMES)
                .take_while(|it| file.contains(it))
                .count()
        };
        let mut own = run(0, library);
        // An allocator's function that the library has called may have called it in turn.
        if frames
            .iter()
            .skip(own)
            .take(MAX_OWN_FRAMES)
            .any(|it| library.contains(it))
        {
            let inner = own + file_at(own).map_or(0, |allocator| run(own, allocator));
            own = Some(run(inner, library))
                .filter(|&outer| outer > 0)
                .map_or(own, |outer| inner + outer);
        }
        frames.copy_within(own.., 0);
        // A stack's first address is looked up as it is.
        frames[0] -= u64::from((1..JitNames::FIRST_ADDRESS).contains(&frames[0]));
        frames.len() - own
    }

    #[inline]
    fn user_frames(
        &mut self,
        sample: &Sample<'_>,
        has_user_side: bool,
        start: usize,
        time: u64,
        loss_epoch: u32,
    ) -> Result<(usize, StackEnd), Want> {
        let process = self
            .processes
            .get_mut(&sample.task.pid)
            .ok_or(Want::Process)?;
        process.last_seen = self.now;
        let has_stack = sample.in_user_mode || has_bytes(sample);
        // A wait's stack is not taken in an exit, so like user code it shows that the process lives.
        let is_alive = sample.in_user_mode
            || (sample.wait.is_some() && has_stack && process.life != Life::Starting);
        if process.life == Life::Exited {
            // Newer kernels report an exit before they take the stack away. The pid is another's
            // only if it runs user code, or if the record of its fork may have been lost.
            let is_reused = is_alive || (has_stack && process.loss_epoch != loss_epoch);
            return if is_reused {
                Err(Want::Process)
            } else {
                Ok((0, StackEnd::NoUserStack))
            };
        }
        let parcel = sample.delivery.map(|it| it.last);
        // The kernel tells nothing more of a process that has gained privilege, but the CPUs' clocks
        // go on sampling it and its children.
        if let Some(program) = parcel.filter(|_| is_alive).map(|it| it.program())
            && process
                .program
                .replace(program)
                .is_some_and(|known| known != program)
        {
            process.life = Life::Exited;
            return Err(Want::Process);
        }
        if !process.is_ready(has_user_side, loss_epoch) {
            return Err(Want::Process);
        }
        if process.lacks_name_of(sample.task.tid) {
            return Err(Want::ThreadName);
        }
        // While exec swaps its memory, and while it exits, a process has registers but no stack.
        let in_transit =
            || process.life == Life::Starting || self.leaving.contains_key(&sample.task.pid);
        let lacks_copy = has_registers(sample) && !has_stack;
        if !has_user_side || (lacks_copy && in_transit()) {
            return Ok((0, StackEnd::NoUserStack));
        }

        let (count, end) = self.walk(sample, start, time)?;
        let process = self
            .processes
            .get_mut(&sample.task.pid)
            .ok_or(Want::Process)?;
        process.last_exit.take_if(|_| has_stack);
        let is_due = |since| time.saturating_sub(since) >= DOUBTED_FOR;
        if end == StackEnd::NoMapping && process.doubted_since.is_some_and(is_due) {
            process.ask_again();
            return Err(Want::Process);
        }
        if count > 0 && process.life == Life::Starting {
            process.life = Life::Running;
        }
        let frames = &self.frames[start..];
        let last = frames[..count]
            .last()
            .map(|address| address.wrapping_sub((count > 1).into()));
        let is_lone = count == 1;
        let (count, end) = self.weave(sample, start..start + count, end, time)?;
        let process = self.processes.get(&sample.task.pid).ok_or(Want::Process)?;
        Ok(match end {
            // A thread that has yet to run is in `clone`, where the tables cannot say that it is the child.
            _ if is_lone
                && sample.task.pid != sample.task.tid
                && sample.wait.is_some_and(|it| it.is_first) =>
            {
                (count, StackEnd::Whole)
            }
            // A look has only two registers. A link register of 0 is no root, and the file is not to blame.
            StackEnd::Whole if is_lone && sample.wait.is_some() && parcel.is_none() => {
                (count, StackEnd::WaitNotSeen)
            }
            StackEnd::NoUnwindInfo
            | StackEnd::BadUnwindInfo
            | StackEnd::StackNotReadable
            | StackEnd::OtherStack
                if sample.wait.is_some() && parcel.is_none() =>
            {
                (count, StackEnd::WaitNotSeen)
            }
            StackEnd::NoMapping if process.life == Life::Starting && !sample.in_user_mode => {
                (0, StackEnd::NoUserStack)
            }
            StackEnd::NoMapping if process.lost_mappings => (count, StackEnd::MappingsLost),
            StackEnd::NoMapping
            | StackEnd::NoUnwindInfo
            | StackEnd::BadUnwindInfo
            | StackEnd::FileNotAvailable => {
                if let Some(mapping) = last.and_then(|address| process.mappings.at(address)) {
                    self.accounts.blame(end, &mapping.path);
                }
                (count, end)
            }
            _ => (count, end),
        })
    }
}

impl Process {
    #[inline]
    pub fn is_ready(&self, needs_mappings: bool, loss_epoch: u32) -> bool {
        self.introduced && (!needs_mappings || self.has_mappings(loss_epoch))
    }

    #[inline]
    pub fn lacks_name_of(&self, tid: i32) -> bool {
        let named = self.named_threads.as_ref();
        named.is_some_and(|named| !named.contains(&tid))
    }

    #[inline]
    pub fn has_mappings(&self, loss_epoch: u32) -> bool {
        self.mappings_known && self.loss_epoch == loss_epoch
    }
}
