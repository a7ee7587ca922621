//! A task that has just come out of `clone` on a stack of its own.
//!
//! It shares a few instructions with its parent. Their tables are the parent's or there are none, and
//! only the call's result tells the two apart.

use super::{Step, Walk, registers};
use crate::arch::{Backend, CLONE_CODE};
use crate::space::AddressSpace;

impl<A: Backend, S: AddressSpace> Walk<'_, A, S> {
    /// Whether the sample is of such a task, which has no caller.
    #[inline]
    pub(super) fn is_newborn(&mut self) -> Step<bool, S> {
        let register = |number| registers::sampled::<A>(self.snapshot, number);
        if register(0) != Some(0) || A::may_be_newborn(register) != Some(true) {
            return Ok(false);
        }
        let code = self.code::<CLONE_CODE>(self.first.pc.wrapping_sub(CLONE_CODE as u64))?;
        Ok(code.is_some_and(|it| A::follows_clone(&it)))
    }
}
