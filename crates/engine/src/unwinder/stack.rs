//! One stack, from start to end.

use std::sync::Arc;

use unspool_bpf::hints::Hints;
use unspool_bpf::payload::MAX_PIECES;
use unspool_capture::{JitNames, KERNEL_MARKER, StackEnd, USER_MARKER};
use unspool_perf::BpfSample;
use unspool_perf::record::{Task, Word};
use unspool_runtimes::{Catalog, Cause, Interleaver, Notes, Walked};
use unspool_unwind::{AddressSpace, Arch, Piece, Place, Shape, SpaceKey, Walker};

use super::ending::{drop_innermost, drop_own_frames, judge};
use super::snapshot::snapshot;
use super::space::Space;
use super::traps::Traps;
use crate::event::{Moment, RawStack, UserStack};
use crate::files::Files;
use crate::need::Want;
use crate::processes::{Life, Process, ProcessTable};

/// A stack of this size would have been much smaller with hints.
const LONG_COPY: usize = 256 << 10;

/// What has become of a raw stack. Its frames are [in the unwinder](Unwinder::results).
#[derive(Clone, Copy)]
pub(crate) struct Unwound {
    /// Where the user's frames start, after the kernel's and the markers, and how many they are.
    pub user_start: usize,
    pub user_len: usize,
    pub end: StackEnd,
    /// An address in the outermost native frame.
    pub last_native: Option<u64>,
}

pub(crate) struct Unwinder {
    /// The languages' frames and their names.
    pub interleaver: Interleaver,
    pub traps: Traps,
    /// Whether the kernel's samples are the clock's, and the recording is short enough for runtimes to poll.
    may_poll: bool,
    walker: Walker,
    /// Where to tell BPF what to collect, if that takes the stacks.
    hints: Option<Arc<Hints>>,
    /// Whether BPF has lately sent much for want of hints.
    lacks_hints: bool,
    frames: Vec<u64>,
    pieces: Vec<Piece>,
    runtime_notes: Vec<Piece>,
}

fn copy_words(words: &[Word], frames: &mut [u64]) -> usize {
    let pairs = frames.iter_mut().zip(words);
    pairs
        .map(|(frame, word)| *frame = u64::from_ne_bytes(*word))
        .count()
}

/// Writes the kernel's frames with their marker, and returns how many words that took.
#[inline]
fn kernel_frames(raw: &RawStack<'_>, frames: &mut [u64]) -> usize {
    match (raw.kernel, raw.kernel_ip) {
        ([], None) => 0,
        ([], Some(ip)) => copy_words(&[KERNEL_MARKER, ip].map(u64::to_ne_bytes), frames),
        ([first, ..], _) if unspool_capture::is_marker(u64::from_ne_bytes(*first)) => {
            copy_words(raw.kernel, frames)
        }
        _ => {
            frames[0] = KERNEL_MARKER;
            1 + copy_words(raw.kernel, &mut frames[1..])
        }
    }
}

/// Has the files of frames that are known placed.
fn by_list(
    known: &[u64],
    space: &mut Space<'_>,
    frames: &mut [u64],
) -> Result<(usize, StackEnd), Want> {
    for (depth, &address) in known.iter().enumerate() {
        let is_native = address < JitNames::FIRST_ADDRESS;
        if is_native && matches!(space.locate(address.wrapping_sub(1))?, Place::Unmapped) {
            return Ok((depth, StackEnd::NoMapping));
        }
        match frames.get_mut(depth) {
            Some(slot) => *slot = address,
            None => return Ok((depth, StackEnd::TooDeep)),
        }
    }
    Ok((known.len(), StackEnd::Whole))
}

/// The kernel's own chain, as far as it stays in executable memory.
fn by_chain(user: UserStack<'_>, space: &mut Space<'_>, frames: &mut [u64]) -> Result<usize, Want> {
    let count = match user {
        UserStack::Chain([], ip) => copy_words(ip.map(u64::to_ne_bytes).as_slice(), frames),
        UserStack::Chain(chain, _) | UserStack::Copy(_, chain) => copy_words(chain, frames),
        _ => 0,
    };
    for (depth, address) in frames[..count].iter().enumerate() {
        let place = space.locate(address.wrapping_sub((depth > 0).into()))?;
        if matches!(place, Place::Unmapped) {
            return Ok(depth);
        }
    }
    Ok(count)
}

#[inline]
fn notes<'a>(
    raw: &RawStack<'a>,
    pieces: &'a [Piece],
    hints: Option<&'a Hints>,
) -> Option<Notes<'a>> {
    raw.user.collected().map(|it| Notes {
        pieces,
        bytes: it.bytes,
        program: it.last.program(),
        hints,
    })
}

/// The process whose stack this is, if there is a stack to walk.
#[inline]
fn owner<'a>(
    table: &'a mut ProcessTable,
    task: Task,
    raw: &RawStack<'_>,
) -> Result<Option<&'a mut Process>, Want> {
    let (now, loss_epoch) = (table.now, table.loss_epoch());
    let (process, upcoming) = table.with_upcoming(task.pid).ok_or(Want::Process)?;
    process.last_seen = now;
    let has_stack = raw.has_stack();
    // A parked thread's stack is not taken in an exit, so like user code it shows that the process lives.
    let is_alive = match raw.moment {
        Moment::InKernel => false,
        Moment::Parked | Moment::Newborn => has_stack && process.life != Life::Starting,
        _ => true,
    };
    if process.life == Life::Exited {
        // Newer kernels report an exit before they take the stack away. The pid is another's
        // only if it runs user code, or if the record of its fork may have been lost.
        let is_reused = is_alive || (has_stack && process.memory.predates(loss_epoch));
        return if is_reused {
            Err(Want::Process)
        } else {
            Ok(None)
        };
    }
    // The kernel tells nothing more of a process that has gained privilege, but the CPUs' clocks
    // go on sampling it and its children.
    if let Some(program) = raw
        .user
        .collected()
        .filter(|_| is_alive)
        .map(|it| it.last.program())
        && (process.identity.program.replace(program)).is_some_and(|known| known != program)
    {
        process.life = Life::Exited;
        return Err(Want::Process);
    }
    let is_missing = matches!(raw.user, UserStack::Missing(_));
    if !process.is_ready(!is_missing, loss_epoch) {
        return Err(Want::Process);
    }
    if process.threads.lacks_name_of(task.tid) {
        return Err(Want::ThreadName);
    }
    // While exec swaps its memory, and while it exits, a process has registers but no stack.
    let lacks_copy = !has_stack && !matches!(raw.user, UserStack::Chain(..));
    let is_in_transit = || process.life == Life::Starting || upcoming.is_leaving(task.pid);
    let has_none = is_missing || (lacks_copy && is_in_transit());
    Ok((!has_none).then_some(process))
}

impl Unwinder {
    pub fn new(most_frames: usize, hints: Option<Arc<Hints>>, may_poll: bool) -> Self {
        Self {
            interleaver: Interleaver::default(),
            traps: Traps::default(),
            may_poll,
            walker: Walker::new(unspool_sys::runtime::address_bits()),
            hints,
            lacks_hints: false,
            frames: vec![0; most_frames],
            pieces: Vec::with_capacity(MAX_PIECES),
            runtime_notes: Vec::with_capacity(MAX_PIECES),
        }
    }

    /// Fills the caches that a sleep has emptied.
    pub fn warm_up(&mut self) {
        self.walker.warm_up();
    }

    /// Whether BPF has lacked hints since this was last asked.
    pub fn has_lacked_hints(&mut self) -> bool {
        std::mem::take(&mut self.lacks_hints)
    }

    /// The frames of the last stack, innermost first, and the names of the languages' among them.
    #[inline]
    pub fn results(&mut self, stack: &Unwound) -> (&[u64], &mut Catalog) {
        (
            &self.frames[..stack.user_start + stack.user_len],
            &mut self.interleaver.catalog,
        )
    }

    /// Unwinds a stack, or changes nothing that a second try would repeat. `gives_up` leaves out the
    /// user's frames.
    #[inline]
    pub fn unwind(
        &mut self,
        (table, files): (&mut ProcessTable, &Files),
        (task, time): (Task, u64),
        raw: &RawStack<'_>,
        gives_up: bool,
    ) -> Result<Unwound, Want> {
        self.interleaver.begin(time);
        let kernel_room = self.frames.len() / 2;
        let kernel_len = kernel_frames(raw, &mut self.frames[..kernel_room]);
        self.frames[kernel_len] = USER_MARKER;
        let missing = match raw.user {
            UserStack::Missing(why) => Some(why),
            _ => None,
        };
        let mut stack = Unwound {
            user_start: kernel_len + usize::from(missing.is_none()),
            user_len: 0,
            end: missing.unwrap_or(StackEnd::NoUserStack),
            last_native: None,
        };
        match task.pid {
            0 if missing.is_none() => stack.end = StackEnd::OtherNamespace,
            ..=0 => {}
            _ if gives_up => stack.end = StackEnd::FileNotAvailable,
            _ => {
                let is_in_kernel = !raw.moment.is_in_user_mode();
                let trapped = raw.user.collected().and_then(|it| {
                    Some((
                        it,
                        self.traps
                            .true_pc(table, task, it.last.pc_and_sp(), is_in_kernel)?,
                    ))
                });
                match (owner(table, task, raw)?, trapped) {
                    (Some(process), None) => self.user_frames(process, files, raw, &mut stack)?,
                    (Some(process), Some((sample, pc))) => sample.last.at(pc, |last| {
                        let user = UserStack::Collected(&BpfSample { last, ..*sample });
                        self.user_frames(process, files, &RawStack { user, ..*raw }, &mut stack)
                    })?,
                    (None, _) => {}
                }
            }
        }
        Ok(stack)
    }

    #[inline]
    fn user_frames(
        &mut self,
        process: &mut Process,
        files: &Files,
        raw: &RawStack<'_>,
        stack: &mut Unwound,
    ) -> Result<(), Want> {
        (stack.user_len, stack.end) = self.walk(process, files, raw, stack.user_start)?;
        process.threads.last_exit.take_if(|_| raw.has_stack());
        if stack.end == StackEnd::NoMapping && process.ask_again(self.interleaver.time) {
            return Err(Want::Process);
        }
        if stack.user_len > 0 && process.life == Life::Starting {
            process.life = Life::Running;
        }
        let is_lone = stack.user_len == 1;
        let native = &self.frames[stack.user_start..][..stack.user_len];
        stack.last_native = native.last().map(|it| it.wrapping_sub((!is_lone).into()));
        let is_walked = || stack.user_len > 0 && !matches!(raw.user, UserStack::Known(_));
        if !process.runtimes.instances.is_empty() && is_walked() {
            self.interleave(process, raw, stack)?;
        }
        let frames = &mut self.frames[stack.user_start..][..stack.user_len];
        if let Some(mut jit) = process.runtimes.jit.as_ref().map(|it| it.borrow_mut()) {
            for (depth, address) in frames.iter().enumerate() {
                let address = address.wrapping_sub((depth > 0).into());
                if process.memory.is_generated(address) {
                    jit.code.hit(address, self.interleaver.time);
                }
            }
        }
        stack.end = judge(stack.end, raw, process, is_lone);
        if stack.end == StackEnd::NoUserStack {
            stack.user_len = 0;
        } else if raw.moment == Moment::InOurLibrary {
            stack.user_len = drop_own_frames(&process.memory, frames);
        } else if raw.moment == Moment::AtAllocator && !frames.is_empty() {
            stack.user_len = drop_innermost(frames, 1);
        }
        Ok(())
    }

    /// Writes the native frames from `start` on.
    #[inline]
    fn walk(
        &mut self,
        Process {
            memory, runtimes, ..
        }: &mut Process,
        files: &Files,
        raw: &RawStack<'_>,
        start: usize,
    ) -> Result<(usize, StackEnd), Want> {
        if let Some(mut jit) = runtimes.jit.as_ref().map(|it| it.borrow_mut()) {
            if self.interleaver.time > jit.fresh_until {
                return Err(Want::JitFiles);
            }
            if jit.code.advance(self.interleaver.time) {
                memory.key = SpaceKey::default();
            }
        }
        let (hints, bpf_sample) = (self.hints.as_deref(), raw.user.collected());
        if let Some((hints, bpf_sample)) =
            hints.zip(bpf_sample).filter(|it| it.1.last.wants_hints())
        {
            hints.announce(bpf_sample.last.program());
            self.lacks_hints |= bpf_sample.bytes.len() > LONG_COPY;
        }
        if let Some((hints, bpf_sample)) = hints.zip(bpf_sample) {
            let (stamp, census) = (bpf_sample.last.code_stamp(), &mut runtimes.census);
            if census.is_due(stamp, || memory.unopened().count()) {
                return Err(Want::Census);
            }
            hints.rule_out(stamp, census.absent.unwrap_or(0) & !runtimes.met);
        }
        let snapshot = snapshot(raw, &mut self.pieces, &mut self.runtime_notes);
        for instance in &mut runtimes.instances {
            let notes = notes(raw, &self.runtime_notes, hints);
            instance.session.begin(notes, &mut self.interleaver.catalog);
        }
        let (frames, mut key) = (&mut self.frames[start..], memory.key);
        let jit = runtimes.jit.as_ref().map(|it| it.borrow());
        let mut space = Space {
            memory,
            files,
            hints: hints.zip(bpf_sample.map(|it| it.last.program())),
            instances: &mut runtimes.instances,
            generated: jit.as_ref().map(|it| &it.code),
            interleaver: &mut self.interleaver,
        };
        let walked = match (snapshot, raw.user) {
            (_, UserStack::Known(known)) => by_list(known, &mut space, frames),
            (Some(snapshot), _) => self.walker.walk(&snapshot, &mut key, &mut space, frames),
            (None, _) => {
                by_chain(raw.user, &mut space, frames).map(|it| (it, StackEnd::FramePointersOnly))
            }
        };
        memory.key = key;
        walked
    }

    /// Puts the languages' frames among the native ones.
    fn interleave(
        &mut self,
        Process {
            memory, runtimes, ..
        }: &mut Process,
        raw: &RawStack<'_>,
        stack: &mut Unwound,
    ) -> Result<(), Want> {
        let frames = &mut self.frames[stack.user_start..];
        let is_generated = |address| memory.is_generated(address);
        let walked = Walked {
            is_generated: runtimes.jit.as_ref().map(|_| &is_generated as _),
            specifics: runtimes.specifics,
            path_at: &|address| Some(&memory.mappings().at(address)?.path[..]),
            frames: &frames[..stack.user_len],
            stack_pointers: self.walker.stack_pointers(),
            cause: match raw.moment {
                // The kernel's chain has no stack pointers.
                _ if matches!(raw.user, UserStack::Chain(..)) => Cause::Other,
                Moment::Parked | Moment::Newborn => Cause::Wait,
                Moment::InUserMode | Moment::InKernel if self.may_poll => Cause::Tick,
                _ => Cause::Other,
            },
            is_whole: stack.end == StackEnd::Whole,
            notes: notes(raw, &self.runtime_notes, self.hints.as_deref()),
        };
        for (index, instance) in runtimes.instances.iter_mut().enumerate() {
            let interleaved = instance.session.interleave(&walked, &mut self.interleaver);
            interleaved.map_err(|it| instance.wants(it, index))?;
        }
        let is_cut;
        (stack.user_len, is_cut) = self.interleaver.finish(frames, stack.user_len);
        if is_cut {
            stack.end = StackEnd::TooDeep;
        } else if self.interleaver.root.is_some() {
            stack.end = StackEnd::Whole;
        }
        // Until BPF hears that functions are known, it sends their names with every sample.
        self.lacks_hints |= self.interleaver.catalog.has_news() && raw.user.collected().is_some();
        Ok(())
    }

    /// Has a function's file placed, and gives the shape of the frame that a call returns to at `pc`.
    pub fn shape(
        &mut self,
        process: &mut Process,
        files: &Files,
        function: u64,
        pc: u64,
    ) -> Result<Shape, Want> {
        let mut key = process.memory.key;
        let mut space = Space {
            memory: &process.memory,
            files,
            hints: None,
            instances: &mut [],
            generated: None,
            interleaver: &mut self.interleaver,
        };
        space.locate(function)?;
        let shape =
            Arch::of_process(false).map(|arch| self.walker.shape(arch, pc, &mut key, &mut space));
        process.memory.key = key;
        shape.unwrap_or(Ok(Shape::Other))
    }
}
