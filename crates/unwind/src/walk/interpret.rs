//! The complete way through a frame: any rule on any register, expressions, and signal frames.

use gimli::{
    CfaRule, Evaluation, EvaluationResult, EvaluationStorage, Piece, Register, RegisterRule,
    UnwindExpression, Value,
};

use super::lookup::charge;
use super::memory::StackMemory;
use super::registers::{Registers, truncated};
use super::{CpuFrame, End, Halt, OrHalt, Walk, locate};
use crate::arch::Isa;
use crate::space::{AddressSpace, Place};
use crate::tables::CfiCoverage;
use crate::tables::cfi::{Bytes, Cfi, Fde, little_endian};

/// The most operations in one expression. The longest that compilers write has about ten.
const MAX_EXPRESSION_STEPS: u32 = 128;
/// A signal frame on the interrupted stack is smaller than this, even with AMX registers in it.
const MAX_SIGNAL_FRAME: u64 = 16 << 10;

struct ExpressionStorage;

impl<'a> EvaluationStorage<Bytes<'a>> for ExpressionStorage {
    type Stack = [Value; 32];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// Why a value cannot be worked out.
#[derive(Clone, Copy)]
enum Unmet {
    Register,
    Memory(u64),
    Sense,
}

struct RuleMachine<'a, 'm> {
    cfi: &'a Cfi,
    fde: &'a Fde<'a>,
    registers: &'a Registers,
    memory: &'a StackMemory<'m>,
    work_left: &'a mut usize,
}

impl RuleMachine<'_, '_> {
    fn register(&self, number: u16) -> Result<u64, Unmet> {
        self.registers.get(number).ok_or(Unmet::Register)
    }

    fn memory(&self, address: u64, size: usize) -> Result<u64, Unmet> {
        let bytes = self.memory.read(address, size);
        bytes.map(little_endian).ok_or(Unmet::Memory(address))
    }

    fn evaluate(
        &mut self,
        expression: &UnwindExpression<usize>,
        top: Option<u64>,
    ) -> Result<u64, Unmet> {
        let left = self.work_left.checked_sub(MAX_EXPRESSION_STEPS as usize);
        *self.work_left = left.ok_or(Unmet::Sense)?;
        let code = self.cfi.expression(expression).ok_or(Unmet::Sense)?;
        let mut evaluation =
            Evaluation::<_, ExpressionStorage>::new_in(code.0, self.fde.cie().encoding());
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(top) = top {
            evaluation.set_initial_value(top);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Unmet::Sense)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => evaluation
                    .resume_with_memory(Value::Generic(self.memory(address, size.into())?)),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register.0)?))
                }
                _ => return Err(Unmet::Sense),
            };
        }
        let value = evaluation.value_result().ok_or(Unmet::Sense)?;
        value.to_u64(u64::MAX).or(Err(Unmet::Sense))
    }

    fn restore<A: Isa>(
        &mut self,
        number: u16,
        rule: &RegisterRule<usize>,
        top: u64,
    ) -> Result<u64, Unmet> {
        let saved_at =
            |machine: &Self, address| machine.memory(truncated::<A>(address), A::WORD as usize);
        let value = match rule {
            RegisterRule::SameValue => self.register(number),
            RegisterRule::Offset(offset) => saved_at(self, top.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Ok(top.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => self.register(other.0),
            RegisterRule::Expression(place) => self
                .evaluate(place, Some(top))
                .and_then(|address| saved_at(self, address)),
            RegisterRule::ValExpression(value) => self.evaluate(value, Some(top)),
            RegisterRule::Constant(value) => Ok(*value),
            _ => Err(Unmet::Sense),
        };
        value.map(truncated::<A>)
    }
}

impl<A: Isa, S: AddressSpace> Walk<'_, A, S> {
    #[inline(never)]
    pub(super) fn interpret(&mut self, frame: &CpuFrame) -> OrHalt<CpuFrame, S> {
        let registers = match self.all_registers {
            Some(registers) => registers,
            None if self.depth == 1 => Registers::sampled::<A>(self.snapshot),
            None => Registers::of_frame::<A>(frame),
        };
        match self.restore_all(frame, &registers)? {
            Ok((caller, is_signal)) => self.enter(frame, caller, is_signal),
            Err(Unmet::Register) => Err(Halt::NeedsAllRegisters),
            Err(Unmet::Memory(address)) => Err(self.why_missing(address).into()),
            Err(Unmet::Sense) => Err(End::BadUnwindInfo.into()),
        }
    }

    /// The caller's registers, and whether this is a signal frame.
    fn restore_all(
        &mut self,
        frame: &CpuFrame,
        registers: &Registers,
    ) -> OrHalt<Result<(Registers, bool), Unmet>, S> {
        let Place::File { image, address } = locate(self.space, frame.instruction())? else {
            return Err(End::FileNotAvailable.into());
        };
        let CfiCoverage::Covered(cfi, fde) = image.coverage(address) else {
            return Ok(Err(Unmet::Sense));
        };
        charge(&mut self.work_left, &fde)?;
        let row = cfi.row(&fde, &mut self.walker.context, address);
        let row = row.ok_or(End::BadUnwindInfo)?;
        // The CFI of `longjmp` and `setcontext` leads to where they are going, which never called them.
        if let &CfaRule::RegisterAndOffset { register, .. } = row.cfa()
            && !fde.is_signal_trampoline()
            && ![A::SP, A::FP].contains(&register.0)
            && (A::JUMP_BUFFER == Some(register.0)
                || matches!(
                    row.register(Register(A::SP)),
                    Some(RegisterRule::Register(_) | RegisterRule::Offset(_))
                ))
        {
            return Err(End::OtherStack.into());
        }
        let mut machine = RuleMachine {
            cfi,
            fde: &fde,
            registers,
            memory: &self.memory,
            work_left: &mut self.work_left,
        };
        let mut restore = || {
            let top = truncated::<A>(match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    machine.register(register.0)?.wrapping_add_signed(*offset)
                }
                CfaRule::Expression(expression) => machine.evaluate(expression, None)?,
            });
            // A caller's rules use a scratch register only across a callee that is known to spare it.
            let mut caller = *registers;
            caller.set(A::SP, Some(top));
            A::LINK.inspect(|&link| caller.set(link, None));
            let return_column = fde.cie().return_address_register();
            for (register, rule) in row.registers().filter(|it| it.0 != return_column) {
                let value = match machine.restore::<A>(register.0, rule, top) {
                    // Compilers leave the rule standing after an epilogue has popped the register.
                    Err(Unmet::Memory(address)) if frame.interrupted && address < frame.sp => {
                        registers.get(register.0)
                    }
                    Ok(_) if frame.interrupted && is_popped(rule, top, frame.sp) => {
                        registers.get(register.0)
                    }
                    value => value.ok(),
                };
                caller.set(register.0, value);
            }
            let is_in_link = A::LINK == Some(return_column.0);
            let unsaved = is_in_link.then_some(RegisterRule::SameValue);
            let returns = row
                .register(return_column)
                .or(unsaved)
                .ok_or(Unmet::Sense)?;
            let pc = machine.restore::<A>(return_column.0, &returns, top)?;
            caller.set(A::PC, Some(pc));
            Ok((caller, fde.is_signal_trampoline()))
        };
        Ok(restore())
    }

    /// Restores the registers that the kernel saved for a handler.
    pub(super) fn leave_signal_frame(&mut self, frame: &CpuFrame) -> OrHalt<CpuFrame, S> {
        let layout = self.signal_frame_at(frame.pc)?.filter(|_| frame.sp != 0);
        let layout = layout.ok_or(End::NoUnwindInfo)?;
        let mut interrupted = Registers::UNKNOWN;
        for (index, &number) in (0..).zip(layout.registers) {
            let address = frame.sp.wrapping_add(layout.first + index * A::WORD);
            let value = self.word(address).ok_or_else(|| self.why_missing(address));
            interrupted.set(number, Some(value?));
        }
        self.enter(frame, interrupted, true)
    }

    fn enter(
        &mut self,
        frame: &CpuFrame,
        mut registers: Registers,
        is_signal: bool,
    ) -> OrHalt<CpuFrame, S> {
        registers.set(A::PC, registers.get(A::PC).map(|pc| self.unsigned(pc)));
        let caller = registers.frame::<A>(is_signal);
        if is_signal {
            self.switched_stacks |= caller.sp.wrapping_sub(frame.sp) > MAX_SIGNAL_FRAME;
        } else if caller.sp < frame.sp || (caller.sp == frame.sp && !frame.interrupted) {
            return Err(End::BadUnwindInfo.into());
        }
        if self.all_registers.is_some() {
            self.all_registers = Some(registers);
        }
        Ok(caller)
    }
}

fn is_popped(rule: &RegisterRule<usize>, top: u64, sp: u64) -> bool {
    matches!(rule, RegisterRule::Offset(offset) if top.wrapping_add_signed(*offset) < sp)
}
