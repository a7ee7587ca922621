//! The complete way through a frame: any rule on any register, expressions, and signal frames.

use gimli::{
    CfaRule, Evaluation, EvaluationResult, EvaluationStorage, Piece, Register, RegisterRule,
    UnwindExpression, Value,
};

use super::lookup::charge;
use super::memory::Memory;
use super::registers::{Registers, truncated};
use super::{End, Frame, Halt, Step, Walk};
use crate::arch::Backend;
use crate::space::{AddressSpace, Place};
use crate::tables::Coverage;
use crate::tables::cfi::{Bytes, Cfi, Fde};

/// The most operations in one expression. The longest that compilers write has about ten.
const MAX_EXPRESSION_STEPS: u32 = 128;
/// A signal frame on the interrupted stack is smaller than this, even with AMX registers in it.
const MAX_SIGNAL_FRAME: u64 = 16 << 10;

struct Storage;

impl<'a> EvaluationStorage<Bytes<'a>> for Storage {
    type Stack = [Value; 32];
    type ExpressionStack = [(Bytes<'a>, Bytes<'a>); 0];
    type Result = [Piece<Bytes<'a>>; 1];
}

/// Why a value cannot be worked out.
#[derive(Clone, Copy)]
enum Lack {
    Register,
    Memory(u64),
    Sense,
}

struct Machine<'a, 'm> {
    cfi: &'a Cfi,
    fde: &'a Fde<'a>,
    registers: &'a Registers,
    memory: &'a Memory<'m>,
    work_left: &'a mut usize,
}

impl Machine<'_, '_> {
    fn register(&self, number: u16) -> Result<u64, Lack> {
        self.registers.get(number).ok_or(Lack::Register)
    }

    fn memory(&self, address: u64, size: usize) -> Result<u64, Lack> {
        let bytes = self.memory.read(address, size);
        Ok(bytes
            .ok_or(Lack::Memory(address))?
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn evaluate(
        &mut self,
        expression: &UnwindExpression<usize>,
        top: Option<u64>,
    ) -> Result<u64, Lack> {
        *self.work_left = self
            .work_left
            .checked_sub(MAX_EXPRESSION_STEPS as usize)
            .ok_or(Lack::Sense)?;
        let code = self.cfi.expression(expression).ok_or(Lack::Sense)?;
        let mut evaluation = Evaluation::<_, Storage>::new_in(code.0, self.fde.cie().encoding());
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(top) = top {
            evaluation.set_initial_value(top);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Lack::Sense)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => evaluation
                    .resume_with_memory(Value::Generic(self.memory(address, size.into())?)),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register.0)?))
                }
                _ => return Err(Lack::Sense),
            };
        }
        evaluation
            .value_result()
            .and_then(|value| value.to_u64(u64::MAX).ok())
            .ok_or(Lack::Sense)
    }

    fn restore<A: Backend>(
        &mut self,
        number: u16,
        rule: &RegisterRule<usize>,
        top: u64,
    ) -> Result<u64, Lack> {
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
            _ => Err(Lack::Sense),
        };
        value.map(truncated::<A>)
    }
}

impl<A: Backend, S: AddressSpace> Walk<'_, A, S> {
    #[inline(never)]
    pub(super) fn interpret(&mut self, frame: &Frame) -> Step<Frame, S> {
        let registers = match self.all_registers {
            Some(registers) => registers,
            None if self.depth == 1 => Registers::sampled::<A>(self.snapshot),
            None => Registers::of_frame::<A>(frame),
        };
        match self.restore_all(frame, &registers)? {
            Ok((caller, is_signal)) => self.enter(frame, caller, is_signal),
            Err(Lack::Register) => Err(Halt::NeedsAllRegisters),
            Err(Lack::Memory(address)) => Err(self.why_missing(address).into()),
            Err(Lack::Sense) => Err(End::BadUnwindInfo.into()),
        }
    }

    /// The caller's registers, and whether this is a signal frame.
    fn restore_all(
        &mut self,
        frame: &Frame,
        registers: &Registers,
    ) -> Step<Result<(Registers, bool), Lack>, S> {
        let Place::File { image, address } = self
            .space
            .locate(frame.instruction())
            .map_err(Halt::Pending)?
        else {
            return Err(End::FileNotAvailable.into());
        };
        let Coverage::Covered(cfi, fde) = image.coverage(address) else {
            return Ok(Err(Lack::Sense));
        };
        charge(&mut self.work_left, &fde)?;
        let row = cfi
            .row(&fde, &mut self.walker.context, address)
            .ok_or(End::BadUnwindInfo)?;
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
        let mut machine = Machine {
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
            for (register, rule) in row
                .registers()
                .filter(|(register, _)| *register != return_column)
            {
                let value = match machine.restore::<A>(register.0, rule, top) {
                    // Compilers leave the rule standing after an epilogue has popped the register.
                    Err(Lack::Memory(address)) if frame.interrupted && address < frame.sp => {
                        registers.get(register.0)
                    }
                    Ok(_) if frame.interrupted && is_popped(rule, top, frame.sp) => {
                        registers.get(register.0)
                    }
                    value => value.ok(),
                };
                caller.set(register.0, value);
            }
            let unsaved = if A::LINK == Some(return_column.0) {
                RegisterRule::SameValue
            } else {
                RegisterRule::Undefined
            };
            let returns = row.register(return_column).unwrap_or(unsaved);
            caller.set(
                A::PC,
                Some(machine.restore::<A>(return_column.0, &returns, top)?),
            );
            Ok((caller, fde.is_signal_trampoline()))
        };
        Ok(restore())
    }

    /// Restores the registers that the kernel saved for a handler.
    pub(super) fn leave_signal_frame(&mut self, frame: &Frame) -> Step<Frame, S> {
        let layout = self
            .signal_frame_at(frame.pc)?
            .filter(|_| frame.sp != 0)
            .ok_or(End::NoUnwindInfo)?;
        let mut interrupted = Registers::UNKNOWN;
        for (index, &number) in (0..).zip(layout.registers) {
            let address = frame.sp.wrapping_add(layout.first + index * A::WORD);
            interrupted.set(
                number,
                Some(
                    self.word(address)
                        .ok_or_else(|| self.why_missing(address))?,
                ),
            );
        }
        self.enter(frame, interrupted, true)
    }

    fn enter(
        &mut self,
        frame: &Frame,
        mut registers: Registers,
        is_signal: bool,
    ) -> Step<Frame, S> {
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
