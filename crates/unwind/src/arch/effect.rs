//! What one instruction does to the flow of control and to the two registers that find a frame.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

/// A register by which a frame is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// The stack pointer.
    Sp,
    /// The frame pointer.
    Fp,
    /// `rbx`, in which OpenBLAS and others keep the stack pointer while they have realigned it.
    Bx,
}

/// So many bytes from a register.
pub(crate) type Relative = (Base, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    Call,
    Return,
    Jump(u64),
    Branch(u64),
    /// A jump through a register or memory.
    JumpAway,
    /// A trap, or no instruction.
    Stop,
    Set(Base, Relative),
    /// The register gets a value that is not followed.
    Clobber(Base),
    /// With whether it is of the frame pointer.
    Push(bool),
    Pop(bool),
    Leave,
    StoreFp(Relative),
    LoadFp(Relative),
}

pub(crate) struct X86Decoder(InstructionInfoFactory, Instruction);

impl X86Decoder {
    pub fn new() -> Self {
        Self(InstructionInfoFactory::new(), Instruction::default())
    }

    /// The length and the effect of the instruction at `address`, for words of `word` bytes.
    pub fn decode(&mut self, word: u64, code: &[u8], address: u64) -> (u64, Effect) {
        let it = Decoder::with_ip(8 * word as u32, code, address, DecoderOptions::NONE).decode();
        self.1 = it;
        let effect = match it.flow_control() {
            // A call to the next instruction only pushes its own address.
            FlowControl::Call if it.near_branch_target() == it.next_ip() => Effect::Push(false),
            FlowControl::Call | FlowControl::IndirectCall if it.mnemonic() == Mnemonic::Call => {
                Effect::Call
            }
            // System calls.
            FlowControl::Call => Effect::None,
            FlowControl::Return if it.mnemonic() == Mnemonic::Ret => Effect::Return,
            FlowControl::UnconditionalBranch => Effect::Jump(it.near_branch_target()),
            FlowControl::ConditionalBranch => Effect::Branch(it.near_branch_target()),
            FlowControl::IndirectBranch => Effect::JumpAway,
            FlowControl::Next if it.mnemonic() != Mnemonic::Hlt => {
                followed(word, &it).unwrap_or_else(|| self.clobbered())
            }
            _ => Effect::Stop,
        };
        (it.len() as u64, effect)
    }

    /// Whether the last instruction writes each of these.
    fn writes<const N: usize>(&mut self, registers: [Register; N]) -> [bool; N] {
        let used = (self.0).info_options(&self.1, InstructionInfoOptions::NO_MEMORY_USAGE);
        registers.map(|wanted| {
            used.used_registers().iter().any(|used| {
                used.register().full_register() == wanted
                    && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            })
        })
    }

    pub fn writes_bx(&mut self) -> bool {
        self.writes([Register::RBX]) == [true]
    }

    fn clobbered(&mut self) -> Effect {
        match self.writes([Register::RSP, Register::RBP]).into() {
            (true, _) => Effect::Clobber(Base::Sp),
            (_, true) => Effect::Clobber(Base::Fp),
            _ => Effect::None,
        }
    }
}

/// The forms whose result is known.
fn followed(word: u64, it: &Instruction) -> Option<Effect> {
    let base = |register: Register| match register.full_register() {
        _ if register.size() as u64 != word => None,
        Register::RSP => Some(Base::Sp),
        Register::RBP => Some(Base::Fp),
        _ => None,
    };
    let operand = |at| (it.op_kind(at) == OpKind::Register).then(|| base(it.op_register(at)))?;
    // Both are at most 32 bits long, and signed.
    let immediate = || Some(i64::from(it.try_immediate(1).ok()? as i32));
    let memory = |at| {
        let is_plain = it.op_kind(at) == OpKind::Memory && it.memory_index() == Register::None;
        let offset = i64::from(it.memory_displacement32() as i32);
        Some((base(it.memory_base()).filter(|_| is_plain)?, offset))
    };
    let (first, moves) = (operand(0), i64::from(it.stack_pointer_increment()));
    let is_fp = first == Some(Base::Fp);
    Some(match it.mnemonic() {
        Mnemonic::Leave => Effect::Leave,
        Mnemonic::Push | Mnemonic::Pushfd | Mnemonic::Pushfq if -moves == word as i64 => {
            Effect::Push(is_fp)
        }
        Mnemonic::Pop | Mnemonic::Popfd | Mnemonic::Popfq
            if moves == word as i64 && first != Some(Base::Sp) =>
        {
            Effect::Pop(is_fp)
        }
        Mnemonic::Add => Effect::Set(first?, (first?, immediate()?)),
        Mnemonic::Sub => Effect::Set(first?, (first?, -immediate()?)),
        Mnemonic::Lea => Effect::Set(first?, memory(1)?),
        Mnemonic::Mov => match (first, operand(1)) {
            (Some(to), Some(from)) => Effect::Set(to, (from, 0)),
            (Some(Base::Sp), None) if it.op1_register() == Register::RBX => {
                Effect::Set(Base::Sp, (Base::Bx, 0))
            }
            (Some(Base::Fp), None) => Effect::LoadFp(memory(1)?),
            (None, Some(Base::Fp)) => Effect::StoreFp(memory(0)?),
            _ => return None,
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::{Base::*, *};

    #[test]
    fn every_write_to_either_register_is_followed_or_given_up() {
        let cases: [(u64, &[u8], Effect); 14] = [
            (8, b"\x48\x83\xec\x80", Effect::Set(Sp, (Sp, 128))),
            (8, b"\x48\x8d\x65\xd8", Effect::Set(Sp, (Fp, -40))),
            (4, b"\x8d\x65\xf4", Effect::Set(Sp, (Fp, -12))),
            (8, b"\x48\x8b\x6c\x24\x10", Effect::LoadFp((Sp, 16))),
            // and rsp, -32; add rsp, rax; mov esp, ebp; pop rsp; push ax
            (8, b"\x48\x83\xe4\xe0", Effect::Clobber(Sp)),
            (8, b"\x48\x01\xc4", Effect::Clobber(Sp)),
            (8, b"\x89\xec", Effect::Clobber(Sp)),
            (8, b"\x5c", Effect::Clobber(Sp)),
            (8, b"\x66\x50", Effect::Clobber(Sp)),
            // xchg rax, rbp; mulx rax, rbp, rcx
            (8, b"\x48\x95", Effect::Clobber(Fp)),
            (8, b"\xc4\xe2\xd3\xf6\xc1", Effect::Clobber(Fp)),
            (4, b"\xe8\0\0\0\0", Effect::Push(false)),
            (8, b"\x0f\x05", Effect::None),
            (8, b"\x0f\x0b", Effect::Stop),
        ];
        for (word, code, effect) in cases {
            let decoded = X86Decoder::new().decode(word, code, 0x1000);
            assert_eq!(decoded, (code.len() as u64, effect), "{code:x?}");
        }
    }
}
