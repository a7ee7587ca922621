//! From expressions and conditions to instructions, as RFC 9669 encodes them.

use super::value::{Condition, Field, FieldKind, STATE_REGISTER, Size, Value};
use super::variables::Var;

pub const EXIT: u8 = 0x95;
pub const CALL: u8 = 0x85;
pub const JUMP: u8 = 0x05;
pub const STORE: u8 = 0x63;
pub const STORE_NUMBER: u8 = 0x62;
pub const ATOMIC: u8 = 0xdb;
const LOAD: u8 = 0x61;
const LOAD_WIDE: u8 = 0x18;
const ARITHMETIC: u8 = 0x07;
const MOVE: u8 = 0xb7;
const FROM_REGISTER: u8 = 0x08;

// What the source field says of a wide load or a call.
pub const OF_OWN_FUNCTION: u8 = 1;
const OF_MAP: u8 = 1;
const OF_MAP_VALUE: u8 = 2;
const OF_CALLBACK: u8 = 4;

/// The registers in which expressions are worked out. The first five are also a call's arguments.
pub const SPARE: [u8; 7] = [1, 2, 3, 4, 5, 0, 9];

#[derive(Clone, Copy, Debug)]
pub struct BpfInstruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    pub number: i32,
}

impl BpfInstruction {
    /// Gives it a variable's offset in the state.
    pub fn place(&mut self, offset: i16) {
        match self.opcode & ARITHMETIC == ARITHMETIC {
            true => self.number = offset.into(),
            false => self.offset = offset,
        }
    }

    pub fn encode(self) -> [u8; 8] {
        let ([a, b], [c, d, e, f]) = (self.offset.to_le_bytes(), self.number.to_le_bytes());
        [self.opcode, self.registers, a, b, c, d, e, f]
    }
}

/// The instructions of one function.
#[derive(Default)]
pub struct Emitter {
    pub code: Vec<BpfInstruction>,
    /// The instructions whose number is that of a function, until they are linked.
    pub references: Vec<usize>,
    pub fields: Vec<(usize, Field)>,
    /// The instructions that wait for the place of a variable.
    pub variables: Vec<(usize, Var)>,
}

/// The value as an instruction's own number, which is sign-extended.
fn immediate(value: &Value) -> Option<i32> {
    match *value {
        Value::Number(number) => (number as i64).try_into().ok(),
        Value::PlaceOf(_) => Some(0),
        _ => None,
    }
}

impl Emitter {
    /// Returns the instruction's index.
    pub fn push(&mut self, opcode: u8, to: u8, from: u8, offset: i16, number: i32) -> usize {
        self.code.push(BpfInstruction {
            opcode,
            registers: from << 4 | to,
            offset,
            number,
        });
        self.code.len() - 1
    }

    fn load_wide(&mut self, to: u8, kind: u8, number: u64) {
        self.push(LOAD_WIDE, to, kind, 0, number as i32);
        self.push(0, 0, 0, 0, (number >> 32) as i32);
    }

    /// The register that then holds the value: its own, or the first of `spare`.
    pub fn operand(&mut self, value: &Value, spare: &[u8]) -> u8 {
        match *value {
            Value::Register(register) => register,
            _ => {
                self.evaluate(value, spare);
                spare[0]
            }
        }
    }

    /// Puts a value into the first of `spare`, and may use the others.
    pub fn evaluate(&mut self, value: &Value, spare: &[u8]) {
        let to = spare[0];
        match value {
            Value::Number(number) if immediate(value).is_none() => self.load_wide(to, 0, *number),
            Value::Number(_) | Value::Register(_) | Value::PlaceOf(_) => {
                self.apply(MOVE, to, value, spare);
            }
            Value::Variable(var) => {
                let at = self.push(LOAD | Size::U64 as u8, to, STATE_REGISTER, 0, 0);
                self.variables.push((at, *var));
            }
            Value::Map(fd) => self.load_wide(to, OF_MAP, *fd as u64),
            Value::Contents(fd) => self.load_wide(to, OF_MAP_VALUE, *fd as u64),
            Value::Function(index) => {
                self.references.push(self.code.len());
                self.load_wide(to, OF_CALLBACK, *index as u64);
            }
            Value::Load(size, base, offset) => {
                let base = self.operand(base, spare);
                self.push(LOAD | *size as u8, to, base, *offset, 0);
            }
            Value::Field(base, field) => {
                let size = match field.kind {
                    FieldKind::U32 => Size::U32,
                    _ => Size::U64,
                };
                self.evaluate(&Value::Load(size, base.clone(), 0), spare);
                self.fields.push((self.code.len() - 1, *field));
            }
            Value::OffsetOf(field) => {
                let at = self.push(MOVE, to, 0, 0, 0);
                self.fields.push((at, *field));
            }
            Value::Binary(operator, left, right) => {
                self.evaluate(left, spare);
                self.apply(ARITHMETIC | *operator as u8, to, right, &spare[1..]);
            }
        }
    }

    /// An instruction whose second operand is a number or a register, whichever fits.
    fn apply(&mut self, opcode: u8, first: u8, second: &Value, spare: &[u8]) -> usize {
        if let Value::PlaceOf(var) = *second {
            self.variables.push((self.code.len(), var));
        }
        match immediate(second) {
            Some(number) => self.push(opcode, first, 0, 0, number),
            None => {
                let second = self.operand(second, spare);
                self.push(opcode | FROM_REGISTER, first, second, 0, 0)
            }
        }
    }

    /// Jumps if the condition holds. The jumps are returned for [`Self::land`].
    pub fn jump_if(&mut self, condition: &Condition) -> Vec<usize> {
        match condition {
            Condition::Compare(relation, left, right) => {
                let left = self.operand(left, &SPARE);
                vec![self.apply(JUMP | *relation as u8, left, right, &SPARE[1..])]
            }
            Condition::Either(a, b) => [self.jump_if(a), self.jump_if(b)].concat(),
            Condition::Both(a, b) => {
                let fails = self.jump_if(&!Condition::clone(a));
                let holds = self.jump_if(b);
                self.land(&fails);
                holds
            }
        }
    }

    /// Makes jumps lead to the next instruction.
    pub fn land(&mut self, jumps: &[usize]) {
        for &jump in jumps {
            self.code[jump].offset = (self.code.len() - jump - 1) as i16;
        }
    }
}
