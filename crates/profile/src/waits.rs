//! What a wall-clock profile has beyond any other: threads' whole lives, and who ended their waits.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_capture::{Awaited, State, Target, Waits};
use unspool_symbolize::FunctionKind;

use crate::profile::CodeSite;
use crate::sample::{StackSample, WaitCause};
use crate::trie::{ROOT, TrieNode};
use crate::{Amount, Filter, Profile, Tail, TooManyStacks, Waker};

/// What is inside these is the switch itself, and our own program.
const SCHEDULER: [&str; 5] = [
    "schedule",
    "__schedule",
    "schedule_tail",
    "finish_task_switch",
    "__bpf_trace_sched_exit_tp",
];

/// The waits that one thread has ended.
#[derive(Clone, Copy, Debug)]
pub struct Woken<'a> {
    /// That thread.
    pub by: &'a Waker,
    /// Their sum.
    pub amount: Amount,
    /// Their lengths.
    pub tail: Option<Tail>,
}

impl Profile {
    pub(crate) fn cause(&self, sample: &StackSample) -> &WaitCause {
        let index = sample.cause.map(|it| it.get() as usize - 1);
        index
            .and_then(|it| self.code.causes.get(it))
            .unwrap_or(&WaitCause::NONE)
    }

    pub(crate) fn waker(&self, sample: &StackSample) -> Option<&Waker> {
        self.cause(sample).waker.as_ref()
    }

    /// Whether the capture says what waits were for and who ended them, so that they can be followed.
    pub fn has_causes(&self) -> bool {
        // A look at a thread shows its system call, but never who wakes it.
        let waits = self
            .summary
            .account
            .description
            .as_ref()
            .and_then(|it| it.waits);
        waits != Some(Waits::Polled)
            && self
                .code
                .causes
                .iter()
                .any(|it| it.awaited != Awaited::Unknown)
    }

    pub(crate) fn wakers_of<'a>(
        &'a self,
        samples: impl Iterator<Item = &'a StackSample>,
    ) -> Vec<Woken<'a>> {
        let mut all = FxHashMap::<i32, (&Waker, Vec<&StackSample>)>::default();
        for (waker, sample) in samples.filter_map(|it| Some((self.waker(it)?, it))) {
            let (last, waits) = all.entry(waker.tid).or_insert((waker, Vec::new()));
            *last = waker;
            waits.push(sample);
        }
        let mut wakers = Vec::from_iter(all.into_values().map(|(by, waits)| Woken {
            by,
            amount: waits.iter().map(|it| it.amount()).sum(),
            tail: Tail::of(&waits),
        }));
        wakers.sort_by_key(|it| (Reverse(it.amount), it.by.tid));
        wakers
    }

    /// Who ended how much of the waits in and below a function, the most first.
    pub fn wakers(&self, function: u32) -> Vec<Woken<'_>> {
        let passes = self.stacks_through(|it| it == function);
        self.wakers_of(self.samples.iter().filter(|it| passes[it.stack as usize]))
    }

    /// Each thread under its last name, with all its time. The one that a reader most likely means
    /// comes first, and then the others by how busy they were.
    pub fn lives(&self) -> Vec<(u32, Amount)> {
        let mut lives = FxHashMap::<_, (u32, Amount)>::default();
        let mut busy = FxHashMap::<_, u64>::default();
        for ((number, thread), amount) in (0..).zip(&self.threads).zip(self.by_thread()) {
            let life = lives.entry((thread.process_id, thread.tid)).or_default();
            *life = (number, life.1 + amount);
            let of_process = busy.entry(thread.process_id).or_default();
            *of_process = of_process.saturating_add(amount.by_state()[0]);
        }
        let thread = |number: u32| &self.threads[number as usize];
        let mut lives = Vec::from_iter(lives.into_values());
        let awake = |it: Amount| it.weight.saturating_sub(it.blocked);
        lives.sort_by_key(|&(number, it)| (Reverse(awake(it)), thread(number).tid));
        let mut starts = vec![u64::MAX; self.threads.len()];
        for sample in &self.samples {
            starts[sample.thread as usize] = sample.start().min(starts[sample.thread as usize]);
        }
        // Among processes that began together, the parent mostly has the lowest number.
        let rank = |&(number, _): &(u32, Amount)| match self.summary.account.target() {
            Some(Target::Processes) => (starts[number as usize] / 50_000_000, thread(number).pid),
            _ if Some(thread(number).pid) == self.summary.account.command => (0, 0),
            _ if thread(number).process.starts_with("unspool") => (u64::MAX, 1),
            _ => (u64::MAX - busy[&thread(number).process_id], 0),
        };
        let is_main = |at: &usize| thread(lives[*at].0).pid == thread(lives[*at].0).tid;
        let mains = (0..lives.len()).filter(is_main);
        if let Some(lead) = mains.min_by_key(|&at| rank(&lives[at])) {
            lives[..=lead].rotate_right(1);
        }
        lives
    }

    /// Ends the stack of each wait or context switch at the function that called the scheduler.
    pub(crate) fn trim_scheduler(&mut self) -> Result<(), TooManyStacks> {
        let account = &self.summary.account;
        let is_of_switches = account.event().map(|it| &*it.name) == Some("context-switches");
        if !account.is_wall() && !is_of_switches {
            return Ok(());
        }
        let is_scheduler = |node| {
            self.frames(node).iter().any(|frame| {
                let it = self.function(frame.function);
                it.kind == FunctionKind::Kernel
                    && SCHEDULER.contains(&it.name.split('.').next().unwrap_or_default())
            })
        };
        let mut tips = vec![None; self.stacks.len()];
        for (node, &TrieNode { parent, .. }) in (0..).zip(&self.stacks).skip(1) {
            tips[node as usize] =
                tips[parent as usize].or_else(|| is_scheduler(node).then_some(parent));
        }
        for sample in (self.samples.iter_mut()).filter(|it| it.is_wait() || is_of_switches) {
            sample.stack = tips[sample.stack as usize].unwrap_or(sample.stack);
        }
        // This drops the nodes that no sample has any more.
        *self = self.select(&Filter::default())?;
        Ok(())
    }

    /// The profile with a last frame on each wait's stack that says which kind it is, unless that
    /// would say nothing.
    pub(crate) fn with_states_as_frames(&self) -> Result<Option<Self>, TooManyStacks> {
        if !self.summary.account.is_wall() || self.summary.is_of_one_state {
            return Ok(None);
        }
        let mut labelled = self.select(&Filter::default())?;
        let code = Arc::make_mut(&mut labelled.code);
        let [runnable, blocked] = [FunctionKind::Runnable, FunctionKind::Blocked].map(|kind| {
            code.sites.push(CodeSite::default());
            code.names.add_labelled_site(format!("[{kind}]"), kind)
        });
        let mut tips = FxHashMap::default();
        for it in (labelled.samples.iter_mut()).filter(|it| it.is_wait() && it.stack != ROOT) {
            let (parent, is_runnable) = (it.stack, it.state == State::Runnable);
            let key = if is_runnable { runnable } else { blocked };
            it.stack = *tips.entry((parent, key)).or_insert_with(|| {
                labelled.stacks.push(TrieNode { parent, key });
                labelled.stacks.len() as u32 - 1
            });
        }
        Ok(Some(labelled))
    }
}
