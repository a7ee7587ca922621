//! Meeting a need. Each way through here does so, failure included.

use super::files::{self, FileFetcher};
use super::runtimes::{self, Jits};
use super::tasks::TaskFetcher;
use crate::context::Context;
use crate::need::{Need, Want};
use crate::processes::Content;

#[derive(Default)]
pub(crate) struct Fetcher {
    pub tasks: TaskFetcher,
    pub files: FileFetcher,
    pub jits: Jits,
    /// The processes in which a runtime with tasks has just been met, and the number of its instance.
    pub with_tasks: Vec<(i32, usize)>,
}

impl Fetcher {
    #[inline(never)]
    pub fn satisfy(&mut self, cx: &mut Context, need: Need) {
        match need.want {
            Want::Process => self.tasks.learn_process(cx, need),
            Want::ThreadName => self.tasks.learn_thread_name(cx, need),
            Want::Cgroup(id) => self.tasks.learn_cgroup(cx, id),
            Want::OwnCgroup => self.tasks.learn_own_cgroup(cx, need),
            Want::Placement(address) => self.place(cx, need, address).unwrap_or_default(),
            Want::DebugFile(id, address) => {
                files::seek_debug_file(cx, need.task, id, address).unwrap_or_default()
            }
            Want::Code(id, chunk) => files::read_code(cx, id, chunk),
            Want::Query(instance) => drop(runtimes::run_query(cx, need.task, instance)),
            Want::Census => drop(runtimes::take_census(cx, need.task)),
            Want::JitFiles => drop(runtimes::refresh_jit(cx, need)),
        }
    }

    /// Finds the file of a mapping, and the runtime that it may be or belong to.
    fn place(&mut self, cx: &mut Context, need: Need, address: u64) -> Option<()> {
        let pid = need.task.pid;
        match self.files.place(cx, need, address)? {
            (Content::File(id), mapping) => {
                let instance = runtimes::greet_runtime(cx, pid, id, &mapping)?;
                let are_wanted = cx.pipeline.unwinder.interleaver.has_waits;
                self.with_tasks
                    .extend(are_wanted.then_some((pid, instance)));
            }
            (Content::Generated, _) => {
                for address in self.jits.greet(cx, pid)? {
                    self.place(cx, need, address);
                }
            }
            _ => {}
        }
        Some(())
    }
}
