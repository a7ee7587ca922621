//! A traced function, which is to be named, and whose frame tells what it is nested in.

use std::collections::BTreeSet;
use std::ops::Range;

use unspool_perf::record::Task;
use unspool_unwind::{AddressSpace, Arch, Shape, calls_after_throw};

use super::process::Life;
use super::space::Space;
use super::{Need, Tracker, Want};
use crate::files::{CHUNK_SIZE, FileId};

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

    /// The bytes at these offsets of a file, as far as it has them.
    fn bytes_of(&self, id: FileId, offsets: Range<u64>) -> Result<Vec<u8>, Want> {
        let mut all = Vec::new();
        for number in offsets.start / CHUNK_SIZE..offsets.end.div_ceil(CHUNK_SIZE) {
            let chunk = self.files.chunk(id, number);
            let chunk = chunk.ok_or(Want::Code(id, number))?;
            all.extend(chunk);
            if chunk.len() < CHUNK_SIZE as usize {
                break;
            }
        }
        all.drain(..all.len().min((offsets.start % CHUNK_SIZE) as usize));
        all.truncate((offsets.end - offsets.start) as usize);
        Ok(all)
    }

    /// The low halves of the return addresses which show that an exception has left the function
    /// whose entry hook returns to `pc`. That function must have been [noted](Self::note_function).
    pub fn signs_of_leaving(&self, task: Task, time: u64, pc: u64) -> Result<BTreeSet<u32>, Need> {
        let find = || {
            let placement = self.processes.get(&task.pid)?.placement_at(pc)?;
            let id = placement.content.file()?;
            let image = self.files.loaded.get(&id)?.opened.image.as_ref()?;
            let offset = placement.offset.wrapping_add(pc - placement.range.start);
            let address = image.address_of(offset)?;
            let host = image.catcher_at(address)?;
            let entry = address.wrapping_sub(host.start);
            Some((Arch::of_process(false)?, id, host, entry))
        };
        let Some((arch, id, host, entry)) = find() else {
            return Ok(BTreeSet::new());
        };
        let read = |offsets| {
            self.bytes_of(id, offsets).map_err(|want| Need {
                want,
                task,
                time,
                loss_epoch: self.loss_epoch,
            })
        };
        let calls = calls_after_throw(arch, &read(host.code)?, &read(host.table)?, entry);
        let in_process = |it: u64| pc.wrapping_sub(entry).wrapping_add(it) as u32;
        Ok(calls.into_iter().map(in_process).collect())
    }
}
