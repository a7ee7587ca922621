//! Where a thread, or all tasks, spent their time, as the program's author would put it.

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::{State, Subject};
use unspool_languages::starts_with_any;
use unspool_symbolize::{FunctionKind, Numbered, SourceFrame};

use crate::sample::{Gil, StackSample};
use crate::trie::path;
use crate::{Amount, Profile, Tail, Woken};

/// A place has the function that the program called to wait, and this many of its callers.
const CALLERS: usize = 3;
/// The libraries whose insides say little about why a program waits.
const RUNTIMES: &str = "libc. libc- libpthread libstdc++ libc++ ld- libgomp [vdso]";
/// Those of C++ and Rust are mostly inside the program.
const STANDARD: &str = "std:: <std:: core:: <core:: __gthread";

/// The end of a stack, as far as it says where the program is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Whereabouts {
    /// The last few functions, innermost first.
    pub functions: Vec<u32>,
    /// The frame of the program's own among them, if it is a language's or a task's and has a line.
    pub line: Option<SourceFrame>,
}

/// Where time was spent in one state.
#[derive(Clone)]
pub struct WaitPlace<'a> {
    /// The state.
    pub state: State,
    /// The code.
    pub at: Whereabouts,
    /// Whether it is a wait for CPython's global interpreter lock.
    pub is_for_gil: bool,
    /// How much.
    pub amount: Amount,
    /// How many threads or tasks were there.
    pub waiters: usize,
    /// Who ended how much of it, the most first.
    pub wakers: Vec<Woken<'a>>,
    /// The lengths of its waits.
    pub tail: Option<Tail>,
    pub(crate) samples: Vec<&'a StackSample>,
}

impl Profile {
    /// A stack from the function that the program has called outwards, and the innermost frame of the program's own.
    pub(crate) fn telling_frames(&self, stack: u32) -> (Vec<SourceFrame>, Option<SourceFrame>) {
        let frames = path(&self.stacks, stack).flat_map(|node| self.frames(node).iter().rev());
        let kind = |it: &SourceFrame| self.function(it.function).kind;
        let all = Vec::from_iter(
            frames
                .copied()
                .filter(|it| !matches!(kind(it), FunctionKind::Process | FunctionKind::Seam)),
        );
        let is_own = |it: &SourceFrame| {
            let function = self.function(it.function);
            let (name, file) = (function.plain_name(), self.names().text(function.library));
            !matches!(
                kind(it),
                FunctionKind::Kernel | FunctionKind::CutOff | FunctionKind::Task
            ) && !starts_with_any(self.library_name(it.function), RUNTIMES)
                && !starts_with_any(name, STANDARD)
                && !unspool_languages::ALL
                    .iter()
                    .any(|it| it.is_standard(name, file))
        };
        let is_language = |it: &SourceFrame| kind(it) == FunctionKind::Language;
        // A thread of a pool may have no frame of the program's own.
        let own = (all.iter().position(|it| is_language(it) && is_own(it)))
            .or_else(|| all.iter().position(is_language))
            .or_else(|| all.iter().position(is_own));
        let in_kernel = all
            .iter()
            .take_while(|it| kind(it) == FunctionKind::Kernel)
            .count();
        let first = match own {
            Some(own) => own.saturating_sub(1).max(in_kernel),
            None => in_kernel % all.len().max(1),
        };
        // A goroutine's innermost frame is its reason.
        let reason = all
            .first()
            .filter(|it| first > 0 && kind(it) == FunctionKind::Task);
        (
            reason.into_iter().chain(&all[first..]).copied().collect(),
            own.map(|it| all[it]),
        )
    }

    pub(crate) fn whereabouts(&self, stack: u32) -> Whereabouts {
        let ((frames, own), kind) = (self.telling_frames(stack), |it: &SourceFrame| {
            self.function(it.function).kind
        });
        let has_reason = frames
            .first()
            .is_some_and(|it| kind(it) == FunctionKind::Task);
        let has_line = |it: &SourceFrame| {
            it.line > 0
                && (kind(it) == FunctionKind::Language || self.summary.subject() == Subject::Tasks)
        };
        Whereabouts {
            functions: frames
                .iter()
                .take(usize::from(has_reason) + 1 + CALLERS)
                .map(|it| it.function)
                .collect(),
            line: own.filter(has_line),
        }
    }

    /// Some blocks by the last few frames that say where the program asked for them, innermost first.
    pub(crate) fn by_origin<'a>(
        &self,
        blocks: impl Iterator<Item = &'a StackSample>,
    ) -> Vec<(Vec<SourceFrame>, Vec<&'a StackSample>)> {
        let (mut origins, mut known, mut groups) =
            (Numbered::default(), FxHashMap::default(), Vec::new());
        for block in blocks {
            let number = *known.entry(block.stack).or_insert_with(|| {
                let mut frames = self.telling_frames(block.stack).0;
                frames.truncate(1 + CALLERS);
                origins.insert_full(frames).0
            });
            groups.resize_with(origins.len(), Vec::new);
            groups[number].push(block);
        }
        origins.into_iter().zip(groups).collect()
    }

    /// Where one of the [lives](Self::lives) was spent, or all of them, the most first.
    pub fn places(&self, life: Option<u32>) -> Vec<WaitPlace<'_>> {
        let thread = |number: u32| &self.threads[number as usize];
        let identity = |number| (thread(number).process_id, thread(number).tid);
        let (mut chains, mut known) = (Numbered::default(), FxHashMap::default());
        let mut groups = FxHashMap::<_, Vec<&StackSample>>::default();
        let is_of_life =
            |it: &&StackSample| life.is_none_or(|life| identity(it.thread) == identity(life));
        for it in self.samples.iter().filter(is_of_life) {
            let chain = known.entry(it.stack);
            let chain = *chain.or_insert_with(|| chains.insert_full(self.whereabouts(it.stack)).0);
            groups
                .entry((it.state, it.gil == Gil::Awaited, chain))
                .or_default()
                .push(it);
        }
        let places = groups
            .into_iter()
            .map(|((state, is_for_gil, chain), samples)| WaitPlace {
                state,
                at: chains[chain].clone(),
                is_for_gil,
                amount: samples.iter().map(|it| it.amount()).sum(),
                waiters: FxHashSet::from_iter(samples.iter().map(|it| identity(it.thread))).len(),
                wakers: self.wakers_of(samples.iter().copied()),
                tail: Tail::of(&samples),
                samples,
            });
        let mut places = Vec::from_iter(places);
        places.sort_by(|a, b| (b.amount, &a.at.functions).cmp(&(a.amount, &b.at.functions)));
        places
    }
}
