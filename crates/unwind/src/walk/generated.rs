//! Frames in code whose runtime can tell how to leave it.

use super::{CpuFrame, End, Halt, OrHalt, Walk, registers};
use crate::arch::Isa;
use crate::space::{AddressSpace, CallerFrame, Departure, GeneratedFrame};

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// The caller of the frame that was last written, if its runtime knows that code.
    #[inline(never)]
    pub(super) fn ask_runtime(&mut self, frame: &CpuFrame) -> OrHalt<Option<CpuFrame>, S> {
        let (memory, snapshot, depth) = (&self.memory, self.snapshot, self.depth - 1);
        let &CpuFrame { pc, sp, fp, .. } = frame;
        let view = GeneratedFrame {
            depth,
            at: CallerFrame { pc, sp, fp },
            is_interrupted: frame.interrupted,
            register: &|number| registers::sampled::<A>(snapshot, number).filter(|_| depth == 0),
            stack: &|address| Some(u64::from_le_bytes(*memory.read(address, 8)?.first_chunk()?)),
        };
        let (caller, is_checked) = match self.space.leave_generated(&view).map_err(Halt::Pending)? {
            Departure::NotMine => return Ok(None),
            Departure::To(caller) => (caller, true),
            Departure::ToNative(caller) => (caller, false),
            Departure::Missing(address) => return Err(self.why_missing(address).into()),
            Departure::Unknown => return Err(End::NoUnwindInfo.into()),
        };
        let caller = CpuFrame::returning_to(caller.pc, caller.sp, caller.fp);
        match caller.sp >= frame.sp && (is_checked || self.site(&caller)?.is_some()) {
            true => Ok(Some(caller)),
            false => Err(End::NoUnwindInfo.into()),
        }
    }
}
