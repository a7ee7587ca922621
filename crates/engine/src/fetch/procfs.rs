//! Asking about tasks: one by one as a rule, and many at a time when a batch holds a crowd.
//!
//! On a crowded machine each round trip to the broker waits for a CPU several times, and hundreds
//! of them in a row would outlast the rings. An answer that was fetched early is as good as a
//! fresh one within its batch, since it is still newer than every record there. For the same reason
//! a process's mappings are read once a batch, however many gaps that has.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_perf::record::Record;

use crate::context::Context;
use crate::host::{Opener, Resource};
use crate::processes::{LastMounts, Life, Question, Snapshot};

/// A batch is searched for a crowd once it has had this many questions.
const QUESTIONS_OF_A_CROWD: u32 = 3;
/// The most questions in one round trip. Each answer brings up to four descriptors.
const MAX_AT_ONCE: usize = 32;
/// The most answers that wait for their turn.
const MAX_KEPT: usize = 2 * MAX_AT_ONCE;

/// The most text of mappings that is kept for the rest of a batch.
const MAX_KEPT_MAPS: usize = 8 << 20;

/// The questions of one batch.
#[derive(Default)]
struct Inquiry {
    /// The questions since the last search, and the loss epoch of that.
    asked: u32,
    searched_in: Option<u32>,
    /// What the rest of the batch is likely to ask, earliest first.
    foreseen: VecDeque<Question>,
    answers: VecDeque<(Question, Option<Snapshot>)>,
    /// The mappings that have been read, by thread; none if it was gone.
    maps: FxHashMap<i32, Option<Vec<u8>>>,
    maps_size: usize,
}

impl Inquiry {
    fn recall(&self, question: &Question) -> Option<Option<Snapshot>> {
        match self.maps.get(&question.tid)? {
            Some(maps) => question
                .is_only_for_maps()
                .then(|| Some(Snapshot::of_maps(maps))),
            None => Some(None),
        }
    }

    fn keep_maps(&mut self, tid: i32, answer: Option<&Snapshot>) {
        if self.maps_size < MAX_KEPT_MAPS {
            self.maps_size += answer.map_or(0, |it| it.maps.len());
            self.maps.insert(tid, answer.map(|it| it.maps.clone()));
        }
    }

    fn is_expecting(&self, question: &Question) -> bool {
        self.foreseen.contains(question) || self.answers.iter().any(|it| it.0 == *question)
    }

    fn take_answer(&mut self, question: &Question) -> Option<Option<Snapshot>> {
        let index = self.answers.iter().position(|it| it.0 == *question)?;
        self.answers.remove(index).map(|(_, answer)| answer)
    }
}

#[derive(Default)]
pub(super) struct Procfs {
    last_mounts: Arc<LastMounts>,
    inquiry: Inquiry,
}

impl Procfs {
    /// Forgets the answers that were fetched early, which the next batch's records may outdate.
    pub fn end_batch(&mut self) {
        self.inquiry = Inquiry::default();
    }

    /// Lets go of the mount namespace that is held open.
    pub fn forget_mounts(&self, cx: &mut Context) {
        if !self.last_mounts.is_empty() {
            let mounts = Arc::clone(&self.last_mounts);
            cx.submit(Resource::Mounts, move |_| mounts.forget());
        }
    }

    /// What `/proc` says of a thread of the process `pid`.
    pub fn ask(&mut self, cx: &mut Context, question: Question, pid: i32) -> Option<Snapshot> {
        let loss_epoch = cx.pipeline.table.loss_epoch();
        if let Some(answer) = self.inquiry.recall(&question) {
            return answer;
        }
        self.inquiry.asked += 1;
        // After a gap, every process has a question again.
        if self.inquiry.asked >= QUESTIONS_OF_A_CROWD
            && self.inquiry.searched_in != Some(loss_epoch)
            && !self.inquiry.is_expecting(&question)
        {
            let mut foreseen = Self::foresee(cx, loss_epoch);
            let inquiry = &mut self.inquiry;
            foreseen.retain(|it| {
                inquiry.recall(it).is_none() && inquiry.answers.iter().all(|had| had.0 != *it)
            });
            (inquiry.foreseen, inquiry.asked, inquiry.searched_in) =
                (foreseen, 0, Some(loss_epoch));
        }
        self.ask_with_the_next(cx, &question);
        let maps_of = question.is_for_maps().then_some(question.tid);
        let answer = self.inquiry.take_answer(&question);
        let answer = answer.or_else(|| self.ask_alone(cx, question, pid))?;
        if let Some(tid) = maps_of {
            self.inquiry.keep_maps(tid, answer.as_ref());
        }
        answer
    }

    /// Gives nothing if the question stalls, and no snapshot if the thread has gone.
    pub fn ask_alone(
        &self,
        cx: &mut Context,
        question: Question,
        pid: i32,
    ) -> Option<Option<Snapshot>> {
        let mounts = Arc::clone(&self.last_mounts);
        let job = move |opener: &dyn Opener| Snapshot::ask(opener, &mounts, &question);
        cx.try_fetch(Resource::Process(pid), job).ok()
    }

    /// If one of them stalls, they all go unanswered, and each is asked again on its own.
    fn ask_with_the_next(&mut self, cx: &mut Context, question: &Question) -> Option<()> {
        let foreseen = &mut self.inquiry.foreseen;
        let first = foreseen.remove(foreseen.iter().position(|it| it == question)?)?;
        let next = foreseen.drain(..foreseen.len().min(MAX_AT_ONCE - 1));
        let questions = std::iter::once(first).chain(next).collect();
        let mounts = Arc::clone(&self.last_mounts);
        let fresh = cx.try_fetch(Resource::Crowd, move |opener| {
            Snapshot::ask_all(opener, &mounts, questions)
        });
        let answers = &mut self.inquiry.answers;
        answers.extend(fresh.ok()?);
        answers.drain(..answers.len().saturating_sub(MAX_KEPT));
        Some(())
    }

    /// A wrong guess costs only the reading of some files.
    fn foresee(cx: &mut Context, loss_epoch: u32) -> VecDeque<Question> {
        let mut first_sampled = FxHashMap::<(i32, i32), u64>::default();
        // The processes that start in this batch, and how often each executes a program.
        let mut starting = FxHashMap::<i32, u32>::default();
        cx.rings.merger.for_each_due(|time, record| match record {
            Record::Sample(sample) if sample.task.pid > 0 => {
                let task = (sample.task.pid, sample.task.tid);
                let first = first_sampled.entry(task).or_insert(time);
                *first = time.min(*first);
            }
            Record::Fork { child, .. } if child.pid == child.tid => {
                starting.entry(child.pid).or_default();
            }
            Record::Comm { task, exec, .. } if exec => *starting.entry(task.pid).or_default() += 1,
            _ => {}
        });
        let mut tasks = Vec::from_iter(first_sampled);
        tasks.sort_unstable_by_key(|&(_, time)| time);

        let (mut questions, mut seen) = (VecDeque::new(), FxHashSet::default());
        for ((pid, tid), _) in tasks {
            let execs = starting.get(&pid);
            let (maps, rest, name) = match cx.pipeline.table.get(pid) {
                _ if cx.pipeline.table.upcoming.departures(pid) > execs.copied().unwrap_or(0) => {
                    continue;
                }
                _ if execs.is_some() => (false, true, false),
                None => (true, true, true),
                Some(process) if process.life == Life::Exited => continue,
                Some(process) => (
                    !process.memory.is_current(loss_epoch),
                    !process.identity.is_asked,
                    process.threads.lacks_name_of(tid),
                ),
            };
            questions.extend(Question::of_process(pid, maps, rest).filter(|_| seen.insert(pid)));
            questions.extend((name && tid != pid).then(|| Question::of_thread(tid)));
        }
        questions
    }
}
