//! The first and last instructions of a task that `clone` has started on a stack of its own.
//!
//! It shares the first few with its parent. Their tables are the parent's or there are none, and only
//! the call's result tells the two apart. In its last, `exit`, it stands just past its own tables.

use super::{OrHalt, Walk, registers};
use crate::arch::{CLONE_CODE, Isa, PEEK};
use crate::space::AddressSpace;

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// If the sample is in those, the address of its only frame.
    #[inline]
    pub(super) fn lone_frame(&mut self) -> OrHalt<Option<u64>, S> {
        let (snapshot, pc) = (self.snapshot, self.first.pc);
        let register = |number| registers::sampled::<A>(snapshot, number);
        if register(0) == Some(0) && A::may_be_newborn(register) == Some(true) {
            let code = self.code::<CLONE_CODE>(pc.wrapping_sub(CLONE_CODE as u64))?;
            if code.is_some_and(|it| A::follows_clone(&it)) {
                return Ok(Some(pc));
            }
        }
        if A::may_be_ending(register) != Some(true) {
            return Ok(None);
        }
        let code = self.code::<PEEK>(pc.wrapping_sub(PEEK as u64))?;
        Ok(code.and_then(|it| Some(pc.wrapping_sub(A::ends_task(&it)?))))
    }
}
