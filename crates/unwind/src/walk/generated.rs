//! Frames in code whose runtime can tell how to leave it.

use std::marker::PhantomData;

use super::memory::Memory;
use super::{End, Frame, Halt, Snapshot, Step, Walk, registers};
use crate::arch::Backend;
use crate::space::{AddressSpace, Caller, Departure, Generated};

struct View<'a, A> {
    frame: &'a Frame,
    depth: usize,
    snapshot: &'a Snapshot<'a>,
    memory: &'a dyn Fn(u64) -> Option<u64>,
    backend: PhantomData<A>,
}

impl<A: Backend> Generated for View<'_, A> {
    fn depth(&self) -> usize {
        self.depth
    }

    fn pointers(&self) -> Caller {
        let &Frame { pc, sp, fp, .. } = self.frame;
        Caller { pc, sp, fp }
    }

    fn is_interrupted(&self) -> bool {
        self.frame.interrupted
    }

    fn register(&self, number: u16) -> Option<u64> {
        registers::sampled::<A>(self.snapshot, number).filter(|_| self.depth == 0)
    }

    fn word(&self, address: u64) -> Option<u64> {
        (self.memory)(address)
    }
}

impl<A: Backend, S: AddressSpace> Walk<'_, A, S> {
    /// The caller of the frame that was last written, if its runtime knows that code.
    #[inline(never)]
    pub(super) fn ask_runtime(&mut self, frame: &Frame) -> Step<Option<Frame>, S> {
        let memory: &Memory<'_> = &self.memory;
        let view = View::<A> {
            frame,
            depth: self.depth - 1,
            snapshot: self.snapshot,
            memory: &|address| Some(u64::from_le_bytes(*memory.read(address, 8)?.first_chunk()?)),
            backend: PhantomData,
        };
        let (caller, is_checked) = match self.space.leave_generated(&view).map_err(Halt::Pending)? {
            Departure::NotMine => return Ok(None),
            Departure::To(caller) => (caller, true),
            Departure::ToNative(caller) => (caller, false),
            Departure::Missing(address) => return Err(self.why_missing(address).into()),
            Departure::Unknown => return Err(End::NoUnwindInfo.into()),
        };
        let caller = Frame::returning_to(caller.pc, caller.sp, caller.fp);
        match caller.sp >= frame.sp && (is_checked || self.site(&caller)?.is_some()) {
            true => Ok(Some(caller)),
            false => Err(End::NoUnwindInfo.into()),
        }
    }
}
