//! A compiler from structured statements to BPF.
//!
//! A program's variables are words of one map value, its state. Its functions take no arguments:
//! they share the state, and the few kernel pointers that `main` [keeps](Assembler::keep).

#![allow(
    missing_docs,
    reason = "most are named after an instruction or a helper"
)]

mod emit;
mod targets;
#[cfg(test)]
mod tests;
mod types;
mod value;
mod variables;

use std::io;
use std::os::fd::OwnedFd;

use unspool_sys::bpf;

pub use crate::variables;
use emit::{ATOMIC, CALL, EXIT, Emitter, OF_OWN_FUNCTION, SPARE, STORE, STORE_NUMBER};
pub(crate) use targets::Targets;
pub(crate) use types::Types;
use value::STATE_REGISTER;
pub use value::{Compare, Condition, Field, FieldKind, STATE, Size, Value};
pub(crate) use variables::VariablePlaces;
pub use variables::{VARIABLE_WORDS, Var};

/// The result of a helper or a function, until the next call.
pub const RESULT: Value = Value::Register(7);
/// What the kernel called `main` with.
pub const CONTEXT: Kept = Kept(1);

/// Points at what is kept, in `main`'s frame. It is the second argument of every function.
const KEPT: u8 = 8;
const KEPT_WORDS: u64 = 7;
/// Nothing may be subtracted from it, but a negative number may be added.
const FRAME: Value = Value::Register(10);

/// The kernel's functions, by their numbers in linux/bpf.h.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookup = 1,
    Time = 5,
    Random = 7,
    Cpu = 8,
    TailCall = 12,
    PidAndTid = 14,
    CurrentName = 16,
    PerfEventOutput = 25,
    IsInCgroup = 37,
    GetStack = 67,
    ReadUser = 112,
    ReadKernel = 113,
    WriteToReader = 127,
    GetTaskStack = 141,
    TaskStorage = 156,
    CurrentTask = 158,
    Cookie = 174,
    Format = 165,
    TaskRegisters = 175,
    FindMapping = 180,
    Loop = 181,
    ReadTask = 191,
}

/// Where a program runs. The numbers come from `Targets`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    SocketFilter,
    Kprobe,
    Uprobes,
    /// It runs for every task, and must not keep the tracepoint from its other users.
    Tracepoint,
    PerfEvent,
    RawTracepoint,
    TypedTracepoint(u32),
    Iterator(u32),
    /// It reads the memory of other tasks than the one that runs it.
    SleepingIterator(u32),
}

impl Hook {
    /// Its `bpf_prog_type`, and its target.
    fn numbers(self) -> (u32, (u32, u32)) {
        match self {
            Self::SocketFilter => (1, (0, 0)),
            Self::Kprobe => (2, (0, 0)),
            Self::Uprobes => (2, (bpf::ATTACH_TO_UPROBES, 0)),
            Self::Tracepoint => (5, (0, 0)),
            Self::PerfEvent => (7, (0, 0)),
            Self::RawTracepoint => (17, (0, 0)),
            Self::TypedTracepoint(target) => (26, (bpf::ATTACH_TO_TRACEPOINT, target)),
            Self::Iterator(target) | Self::SleepingIterator(target) => {
                (26, (bpf::ATTACH_TO_ITERATOR, target))
            }
        }
    }
}

/// A place for a pointer whose type the verifier must not forget. 0 and 1 are taken.
#[derive(Clone, Copy)]
pub struct Kept(pub i16);

impl Kept {
    pub fn address(self) -> Value {
        Value::Register(KEPT) + 8 * self.0 as u64
    }
}

impl From<Kept> for Value {
    fn from(Kept(index): Kept) -> Self {
        Self::Register(KEPT).word(index)
    }
}

/// A function of the program: its name, and what writes its body.
pub type Subprogram<'a> = (&'static str, &'a dyn Fn(&mut Assembler));

/// A program that is being written.
pub struct Assembler {
    hook: Hook,
    is_in_main: bool,
    out: Emitter,
    functions: Vec<(&'static str, Emitter)>,
}

/// Calls a helper with arguments of any type that makes a [`Value`].
#[macro_export]
macro_rules! helper {
    ($code:expr, $helper:ident $(, $argument:expr)* $(,)?) => {
        $code.call_helper($crate::asm::Helper::$helper, &[$($crate::asm::Value::from($argument)),*])
    };
}
pub use helper;

impl Assembler {
    /// Starts `main`.
    pub fn new(hook: Hook) -> Self {
        let mut code = Self {
            hook,
            is_in_main: true,
            out: Emitter::default(),
            functions: vec![("main", Emitter::default())],
        };
        code.out
            .evaluate(&(FRAME + (8 * KEPT_WORDS).wrapping_neg()), &[KEPT]);
        code.keep(CONTEXT, Value::Register(1));
        code
    }

    pub fn hook(&self) -> Hook {
        self.hook
    }

    pub fn may_sleep(&self) -> bool {
        matches!(self.hook, Hook::SleepingIterator(_))
    }

    pub fn keep(&mut self, Kept(index): Kept, value: Value) {
        self.store(Size::U64, Value::Register(KEPT), 8 * index, value);
    }

    /// The address of so many words in the frame of `main`, for a program that has no state.
    pub fn scratch(words: u64) -> Value {
        FRAME + (8 * (KEPT_WORDS + 1 + words)).wrapping_neg()
    }

    /// Makes one value of an array the state, or returns 0 if there is none at that index.
    pub fn use_state(&mut self, array: &bpf::Array, index: Value) {
        self.store(Size::U32, FRAME, -64, index);
        helper!(
            self,
            MapLookup,
            Value::map(array),
            FRAME + 64u64.wrapping_neg()
        );
        self.finish_if(RESULT.equals(0), 0);
        self.out.evaluate(&RESULT, &[STATE_REGISTER]);
        self.keep(Kept(0), STATE);
    }

    fn write(&mut self, opcode: u8, base: &Value, offset: i16, value: &Value, number: i32) {
        let value = self.out.operand(value, &SPARE);
        let base = self.out.operand(base, &SPARE[1..]);
        self.out.push(opcode, base, value, offset, number);
    }

    pub fn store(&mut self, size: Size, base: Value, offset: i16, value: impl Into<Value>) {
        match value.into() {
            Value::Number(number) if number <= i32::MAX as u64 => {
                let base = self.out.operand(&base, &SPARE);
                self.out
                    .push(STORE_NUMBER | size as u8, base, 0, offset, number as i32);
            }
            value => self.write(STORE | size as u8, &base, offset, &value, 0),
        }
    }

    /// Sets or clears bits of a word that other CPUs change too.
    pub fn switch_bits(&mut self, word: Value, bits: Value, on: bool) {
        match on {
            true => self.write(ATOMIC, &word, 0, &bits, value::Operator::BitOr as i32),
            false => {
                let kept = bits ^ u64::MAX;
                self.write(ATOMIC, &word, 0, &kept, value::Operator::BitAnd as i32);
            }
        }
    }

    /// Adds to a word that other CPUs change too.
    pub fn add_to(&mut self, word: Value, amount: Value) {
        self.write(ATOMIC, &word, 0, &amount, value::Operator::Add as i32);
    }

    /// Makes such a word 0, and what it held the [`RESULT`].
    pub fn take(&mut self, word: Value) {
        self.exchange(word, 0);
    }

    /// The same with another number.
    pub fn exchange(&mut self, word: Value, number: u64) {
        const EXCHANGE: i32 = 0xe1;
        self.write(ATOMIC, &word, 0, &number.into(), EXCHANGE);
        self.set_result(Value::Register(SPARE[0]));
    }

    pub fn set(&mut self, var: Var, value: impl Into<Value>) {
        self.store(Size::U64, STATE, 0, value);
        self.out.variables.push((self.out.code.len() - 1, var));
    }

    /// Makes a variable the smaller of itself and `limit`.
    pub fn lower(&mut self, var: Var, limit: impl Into<Value>) {
        let limit = limit.into();
        self.when(var.above(limit.clone()), |code| code.set(var, limit));
    }

    /// Makes a variable the larger of itself and `floor`.
    pub fn raise(&mut self, var: Var, floor: impl Into<Value>) {
        let floor = floor.into();
        self.when(var.below(floor.clone()), |code| code.set(var, floor));
    }

    pub fn when(&mut self, condition: Condition, then: impl FnOnce(&mut Self)) {
        let skips = self.out.jump_if(&!condition);
        then(self);
        self.out.land(&skips);
    }

    /// Returns from the function.
    pub fn finish(&mut self, result: impl Into<Value>) {
        let result = match (self.hook, self.is_in_main) {
            (Hook::Tracepoint, true) => 1.into(),
            _ => result.into(),
        };
        self.out.evaluate(&result, &[0, 1, 2, 3]);
        self.out.push(EXIT, 0, 0, 0, 0);
    }

    pub fn finish_if(&mut self, condition: Condition, result: u64) {
        self.when(condition, |code| code.finish(result));
    }

    /// Makes a value the [`RESULT`], which unlike a variable can be a pointer.
    pub fn set_result(&mut self, value: Value) {
        let from = self.out.operand(&value, &SPARE);
        self.out.evaluate(&Value::Register(from), &[7]);
    }

    fn call_for_effect(&mut self, helper: Helper, arguments: &[Value]) {
        for (index, argument) in arguments.iter().enumerate() {
            self.out.evaluate(argument, &SPARE[index..]);
        }
        self.out.push(CALL, 0, 0, 0, helper as i32);
    }

    pub fn call_helper(&mut self, helper: Helper, arguments: &[Value]) {
        self.call_for_effect(helper, arguments);
        self.set_result(Value::Register(0));
    }

    /// Has the program in an array run in place of the rest of this one, if there is one.
    pub fn tail_call(&mut self, programs: &bpf::Array) {
        let arguments = [CONTEXT.into(), Value::map(programs), 0.into()];
        self.call_for_effect(Helper::TailCall, &arguments);
    }

    /// Writes a function on its first use. It returns 0 if it runs to its end.
    fn define(&mut self, (name, body): Subprogram<'_>, kept_in: u8) -> usize {
        if let Some(index) = self.functions.iter().position(|it| it.0 == name) {
            return index;
        }
        let index = self.functions.len();
        self.functions.push((name, Emitter::default()));
        let caller = std::mem::take(&mut self.out);
        self.out.evaluate(&Value::Register(2), &[7]);
        self.out.evaluate(&Value::Register(kept_in), &[KEPT]);
        self.out.evaluate(&Kept(0).into(), &[STATE_REGISTER]);
        let was_in_main = std::mem::take(&mut self.is_in_main);
        body(self);
        self.finish(0);
        self.is_in_main = was_in_main;
        self.functions[index].1 = std::mem::replace(&mut self.out, caller);
        index
    }

    pub fn call(&mut self, function: Subprogram<'_>) {
        let index = self.define(function, 2) as i32;
        self.out.evaluate(&Value::Register(KEPT), &[2]);
        let call = self.out.push(CALL, 0, OF_OWN_FUNCTION, 0, index);
        self.out.references.push(call);
        self.set_result(Value::Register(0));
    }

    /// Calls a function up to `most` times, until it returns [`BREAK`].
    pub fn repeat(&mut self, most: impl Into<Value>, function: Subprogram<'_>) {
        let body = Value::Function(self.define(function, 2));
        helper!(self, Loop, most.into(), body, Value::Register(KEPT), 0);
    }

    /// Calls a function with the task's mapping at `address` as [`RESULT`], if there is one and
    /// its lock is free.
    pub fn with_mapping(&mut self, task: Kept, address: Var, function: Subprogram<'_>) {
        let body = Value::Function(self.define(function, 3));
        helper!(
            self,
            FindMapping,
            task,
            address,
            body,
            Value::Register(KEPT),
            0
        );
    }

    /// Ends `main` with a result of 0, and has the kernel verify the whole.
    pub fn load(self, name: &str) -> io::Result<OwnedFd> {
        self.load_with(name, &mut VariablePlaces::default())
    }

    /// Programs that share a state must share the places of its variables too.
    pub(crate) fn load_with(
        mut self,
        name: &str,
        places: &mut VariablePlaces,
    ) -> io::Result<OwnedFd> {
        self.finish(0);
        let ((kind, target), may_sleep) = (self.hook.numbers(), self.may_sleep());
        self.functions[0].1 = self.out;
        let mut starts = vec![0];
        for (_, function) in &self.functions {
            starts.push(starts[starts.len() - 1] + function.code.len());
        }
        let mut types = Types::new();
        let (mut code, mut functions, mut relocations) = (Vec::new(), Vec::new(), Vec::new());
        for ((name, mut function), &start) in self.functions.into_iter().zip(&starts) {
            for at in function.references {
                let number = &mut function.code[at].number;
                *number = starts[*number as usize] as i32 - (start + at + 1) as i32;
            }
            for (at, var) in function.variables {
                function.code[at].place(places.offset(var));
            }
            for (at, field) in function.fields {
                let (kind, access) = types.field(field);
                relocations.push([8 * (start + at) as u32, kind, access, 0]);
            }
            functions.push([start as u32, types.function(name)]);
            code.extend(function.code.iter().map(|it| it.encode()));
        }
        // A plain program also loads where the kernel has no BTF.
        let is_plain = functions.len() == 1 && relocations.is_empty();
        let types = types.finish();
        let program = bpf::Program {
            kind,
            target,
            may_sleep,
            name,
            code: &code,
            types: if is_plain { &[] } else { &types },
            functions: if is_plain { &[] } else { &functions },
            relocations: &relocations,
        };
        if std::env::var_os("UNSPOOL_BPF_LOG").is_none() {
            return bpf::load(&program, &mut []);
        }
        let mut log = vec![0; 16 << 20];
        let loaded = bpf::load(&program, &mut log);
        eprintln!("{}", String::from_utf8_lossy(&log).trim_end_matches('\0'));
        loaded
    }
}

/// Ends a [loop](Assembler::repeat).
pub const BREAK: u64 = 1;
/// Goes on with a loop's next turn.
pub const CONTINUE: u64 = 0;
