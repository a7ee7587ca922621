//! Writing the capture of stacks that have their names already.

use std::io::Write;
use std::time::SystemTime;

use anyhow::ensure;
use unspool_capture::places::Places;
use unspool_capture::{
    Description, Import, Map, Measure, SampleEvent, StackEnd, Stamp, Totals, Writer, metadata_id,
};

/// The most samples with one stack, which take a frame for each 2^32.
const MAX_COUNT: u64 = 1 << 46;
/// The process and the thread of a format that has neither.
pub(crate) const ONLY_TASK: (i32, i32) = (1, 1);

pub(crate) struct Transcript<W> {
    pub places: Places,
    out: Writer<W>,
    totals: Totals,
}

/// A name is taken as it is only if it seems to be the kernel's, which has a CPU.
fn stamp(time: u64, pid: i32) -> Stamp {
    Stamp {
        time: time.min(1 << 62) as i64,
        cpu: 0,
        pid,
    }
}

impl<W: Write> Transcript<W> {
    pub fn new(
        out: W,
        kind: Import,
        event: SampleEvent,
        began: SystemTime,
    ) -> anyhow::Result<Self> {
        let (mut out, mut description) = (Writer::since(out, 0, began)?, Description::new());
        (description.imported, description.events) = (Some(kind), vec![event]);
        out.description(Stamp::at(0), &description)?;
        Ok(Self {
            places: Places::default(),
            out,
            totals: Totals::default(),
        })
    }

    pub fn name(
        &mut self,
        (pid, tid): (i32, i32),
        process: &str,
        thread: Option<&str>,
    ) -> anyhow::Result<()> {
        self.out.process(stamp(0, pid), process)?;
        Ok(thread.map_or(Ok(()), |it| {
            self.out.metadata(stamp(0, tid), metadata_id::THREAD, it)
        })?)
    }

    pub fn map(&mut self, pid: i32, map: &Map<'_>) -> anyhow::Result<()> {
        Ok(self.out.map(stamp(0, pid), map)?)
    }

    /// Adds so many samples, innermost frame first, with their weight together.
    pub fn add(
        &mut self,
        time: u64,
        (pid, tid): (i32, i32),
        stack: &[u64],
        [mut count, mut weight]: [u64; 2],
    ) -> anyhow::Result<()> {
        ensure!(
            count <= MAX_COUNT,
            "a stack has a count of {count}, and the limit is {MAX_COUNT}"
        );
        self.totals.written = self.totals.written.saturating_add(count);
        while count > 0 && weight > 0 {
            let (mut measure, part) = (Measure::default(), count.min(u32::MAX.into()));
            let share = (u128::from(weight) * u128::from(part) / u128::from(count)).max(1) as u64;
            (measure.merged, measure.weight) = (part as u32 - 1, share.try_into().ok());
            self.out
                .measured_sample(stamp(time, pid), tid, StackEnd::NotStated, stack, measure)?;
            (count, weight) = (count - part, weight - share);
        }
        self.totals.written -= count;
        Ok(())
    }

    pub fn finish(mut self, duration: u64) -> anyhow::Result<()> {
        let end = stamp(duration, -1);
        self.places.write(Vec::new(), end, &mut self.out)?;
        self.out.totals(end, &self.totals)?;
        Ok(self.out.get_mut().flush()?)
    }
}
