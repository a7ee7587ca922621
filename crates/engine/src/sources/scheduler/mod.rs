//! A mark for each time that a thread has a CPU, in the form that Sysprof shows.

use rustc_hash::FxHashMap;
use unspool_capture::{Mark, Stamp};
use unspool_perf::record::Task;

use super::source::{Inputs, MaybeSource, Source, Transition};
use crate::engine::Engine;
use crate::event::Plain;

/// For each CPU, its name and the thread that has it, with the start of that turn.
#[derive(Default)]
struct Scheduler {
    cpus: FxHashMap<i16, (String, Option<(i32, Stamp)>)>,
    name: Vec<u8>,
}

pub(super) fn open(inputs: &mut Inputs<'_>, _: &mut Engine) -> MaybeSource {
    let is_wanted = inputs.description.settings.scheduler == Some(true);
    Ok(is_wanted.then(|| Box::<Scheduler>::default() as _))
}

impl Source for Scheduler {
    fn observe(&mut self, engine: &mut Engine, task: Task, stamp: Stamp, step: Transition) {
        let (cpu, turn) = self
            .cpus
            .entry(stamp.cpu)
            .or_insert_with(|| (format!("CPU {}", stamp.cpu), None));
        match step {
            Transition::SwitchIn => *turn = Some((task.tid, stamp)),
            Transition::Exec => drop(turn.get_or_insert((task.tid, stamp))),
            Transition::SwitchOut { .. } | Transition::Exit => {
                let Some((_, start)) = turn.take().filter(|it| it.0 == task.tid) else {
                    return;
                };
                let name = engine
                    .process(task.pid)
                    .map(|it| it.threads.names.get(&task.tid).unwrap_or(&it.identity.name));
                name.map_or(&[][..], |it| it).clone_into(&mut self.name);
                let mark = Mark {
                    duration: stamp.time - start.time,
                    group: b"Scheduler",
                    name: cpu.as_bytes(),
                    message: &self.name,
                };
                engine.emit_plain(start, Plain::Mark(mark));
            }
            Transition::Fork(_) => {}
        }
    }
}
