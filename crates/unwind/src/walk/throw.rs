//! The frame of libgcc that enters an exception's handler.
//!
//! It writes the handler's registers and address over those that it saved for its caller.

use super::{CpuFrame, End, OrHalt, Walk};
use crate::arch::Isa;
use crate::arch::effect::Base;
use crate::rule::RuleKind;
use crate::space::AddressSpace;

/// Its two contexts and the rules of one frame take fewer bytes than this.
const MAX_FRAME: u64 = 2048;

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    /// Whether the writing has begun. The function's last call but one does it; the last is a debugger's hook.
    pub(super) fn is_entering_handler(&mut self, frame: &CpuFrame) -> OrHalt<bool, S> {
        let outlook = self.outlook(frame)?;
        // Some versions enter the handler by returning to it.
        let is_at_return = outlook.exit.map(|it| it.return_slot) == Some((Base::Sp, 0));
        Ok((is_at_return && frame.interrupted)
            || outlook.calls_before_leaving.is_some_and(|calls| calls <= 1))
    }

    /// The caller, if the return address is still its own. The context that the function began
    /// with shows that: it has the frame's top, and then that address. No other register is known.
    pub(super) fn while_entering_handler(&mut self, frame: &CpuFrame) -> OrHalt<CpuFrame, S> {
        if frame.interrupted || frame.fp.wrapping_sub(frame.sp) > MAX_FRAME {
            return Err(End::OtherStack.into());
        }
        let top = frame.fp.wrapping_add(2 * A::WORD);
        let pc = self.word(top.wrapping_sub(A::WORD));
        let is_context =
            |at: u64| self.word(at) == Some(top) && self.word(at.wrapping_add(A::WORD)) == pc;
        let mut places = (frame.sp..frame.fp).step_by(A::WORD as usize);
        let pc = pc
            .filter(|_| places.any(is_context))
            .ok_or(End::OtherStack)?;
        let caller = CpuFrame::returning_to(pc, top, 0);
        if self
            .rule(&caller)?
            .is_none_or(|it| it.kind != RuleKind::FromSp)
        {
            return Err(End::OtherStack.into());
        }
        self.unproven.get_or_insert(self.depth);
        Ok(caller)
    }
}
