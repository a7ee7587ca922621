//! A traced function, which is to be named, and whose frame tells what it is nested in.

use unspool_perf::record::Task;
use unspool_unwind::{AddressSpace, Arch, Shape};

use super::process::Life;
use super::space::Space;
use super::{Need, Tracker, Want};

impl Tracker {
    /// Notes the function, and gives the shape of the frame that a call returns to at `pc`.
    pub fn note_function(
        &mut self,
        task: Task,
        time: u64,
        function: u64,
        pc: u64,
    ) -> Result<Shape, Need> {
        let loss_epoch = self.loss_epoch;
        let need = |want| Need {
            want,
            task,
            time,
            loss_epoch,
        };
        let process = self.processes.get_mut(&task.pid);
        let process = process.filter(|it| it.life != Life::Exited && it.is_ready(true, loss_epoch));
        let process = process.ok_or(need(Want::Process))?;
        let mut key = process.key;
        let mut space = Space {
            process,
            files: &self.files,
            pupil: None,
            guests: &mut [],
            generated: None,
            loom: &mut self.loom,
        };
        space.locate(function).map_err(need)?;
        let shape =
            Arch::of_process(false).map(|arch| self.walker.shape(arch, pc, &mut key, &mut space));
        (process.key, process.last_seen) = (key, self.now);
        let shape = shape.transpose().map_err(need)?;
        self.note_code(task.pid, &[function]);
        Ok(shape.unwrap_or(Shape::Other))
    }
}
