//! Expressions and conditions. All numbers are unsigned, and have 64 bits.

use std::ops;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::Rc;

use super::variables::Var;

/// The width of a load or a store, by its bits in an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

/// By its bits in an opcode.
#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add = 0x00,
    Sub = 0x10,
    Mul = 0x20,
    BitOr = 0x40,
    BitAnd = 0x50,
    Shl = 0x60,
    Shr = 0x70,
    BitXor = 0xa0,
}

/// A member of one of the kernel's structures, whose offset the kernel knows.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub of: &'static str,
    /// Names with dots between them.
    pub path: &'static str,
    pub kind: FieldKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    U32,
    U64,
    Pointer,
    /// An array of them, of which only the offset is asked for.
    Structures,
}

#[derive(Clone, Debug)]
pub enum Value {
    Number(u64),
    Register(u8),
    Map(RawFd),
    /// The address of a map's first value.
    Contents(RawFd),
    /// A function, for a helper to call back.
    Function(usize),
    Variable(Var),
    /// Its offset in the state.
    PlaceOf(Var),
    Load(Size, Rc<Value>, i16),
    Field(Rc<Value>, Field),
    OffsetOf(Field),
    Binary(Operator, Rc<Value>, Rc<Value>),
}

pub const STATE_REGISTER: u8 = 6;
/// The address of the state.
pub const STATE: Value = Value::Register(STATE_REGISTER);

impl Value {
    pub fn map(map: &impl AsFd) -> Self {
        Self::Map(map.as_fd().as_raw_fd())
    }

    pub fn contents(map: &impl AsFd) -> Self {
        Self::Contents(map.as_fd().as_raw_fd())
    }

    pub fn load(self, size: Size, offset: i16) -> Self {
        Self::Load(size, self.into(), offset)
    }

    /// The `index`th word at this address.
    pub fn word(self, index: i16) -> Self {
        self.load(Size::U64, 8 * index)
    }

    pub fn field(self, field: Field) -> Self {
        Self::Field(self.into(), field)
    }
}

impl Var {
    pub fn address(self) -> Value {
        STATE + Value::PlaceOf(self)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<Var> for Value {
    fn from(var: Var) -> Self {
        Self::Variable(var)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<T: Into<Value>> ops::$name<T> for Value {
            type Output = Value;
            fn $method(self, other: T) -> Value {
                Value::Binary(Operator::$name, self.into(), other.into().into())
            }
        }

        impl<T: Into<Value>> ops::$name<T> for Var {
            type Output = Value;
            fn $method(self, other: T) -> Value {
                ops::$name::$method(Value::from(self), other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, BitOr bitor, BitAnd bitand, Shl shl, Shr shr, BitXor bitxor);

/// By its bits in an opcode.
#[derive(Clone, Copy, Debug)]
pub enum Relation {
    Equal = 0x10,
    Unequal = 0x50,
    Above = 0x20,
    AtLeast = 0x30,
    Below = 0xa0,
    AtMost = 0xb0,
}

/// `&`, `|` and `!` combine conditions, and evaluate no more than they must.
#[derive(Clone, Debug)]
pub enum Condition {
    Compare(Relation, Value, Value),
    Both(Rc<Condition>, Rc<Condition>),
    Either(Rc<Condition>, Rc<Condition>),
}

impl ops::BitAnd for Condition {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self::Both(self.into(), other.into())
    }
}

impl ops::BitOr for Condition {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self::Either(self.into(), other.into())
    }
}

impl ops::Not for Condition {
    type Output = Self;
    fn not(self) -> Self {
        let not = |part| !Rc::<Self>::unwrap_or_clone(part);
        match self {
            Self::Both(a, b) => not(a) | not(b),
            Self::Either(a, b) => not(a) & not(b),
            Self::Compare(relation, a, b) => {
                let opposite = match relation {
                    Relation::Equal => Relation::Unequal,
                    Relation::Unequal => Relation::Equal,
                    Relation::Above => Relation::AtMost,
                    Relation::AtMost => Relation::Above,
                    Relation::AtLeast => Relation::Below,
                    Relation::Below => Relation::AtLeast,
                };
                Self::Compare(opposite, a, b)
            }
        }
    }
}

macro_rules! comparisons {
    ($($method:ident $relation:ident),*) => {
        pub trait Compare: Into<Value> {
            $(fn $method(self, other: impl Into<Value>) -> Condition {
                Condition::Compare(Relation::$relation, self.into(), other.into())
            })*

            /// Whether it is in `low..high`.
            fn within(self, low: impl Into<Value>, high: impl Into<Value>) -> Condition {
                let value: Value = self.into();
                value.clone().at_least(low) & value.below(high)
            }
        }
    };
}

comparisons!(equals Equal, differs Unequal, above Above, at_least AtLeast, below Below, at_most AtMost);

impl Compare for Value {}
impl Compare for Var {}
