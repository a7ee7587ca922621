//! How to get from one instruction's frame to its caller's, in eight bytes.

use gimli::{CfaRule, Register, RegisterRule};

use crate::arch::Isa;
use crate::tables::cfi::CfiRow;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum RuleKind {
    /// The frame's top is `offset` above the stack pointer.
    #[default]
    FromSp,
    /// The frame's top is `offset` above the frame pointer.
    FromFp,
    /// As `FromSp`, but the return address is still in the link register.
    Link,
    /// There is no caller.
    Outermost,
    /// As `Outermost`, at the first byte of the code to which `makecontext` fakes a return.
    Entry,
    /// CFI that takes the interpreter.
    Complex,
    /// As `Complex`, in a function that enters exception handlers.
    Throwing,
    /// Code that may have moved to another coroutine's stack, although its CFI does not say so.
    Swapping,
    /// A Go function with `offset` bytes of frame.
    Go,
    /// As `Go`, but injected by the runtime, so that it returns to an interrupted instruction.
    GoInjected,
    /// The system call that returns from a signal handler, with no CFI of its own.
    Sigreturn,
    /// Code of a file that no table covers. The uncovered stretch starts `offset` bytes before.
    Uncovered,
    /// As `Uncovered`, and nothing in the stretch so far has set up a frame pointer.
    Frameless,
    /// A Go function that may have switched stacks. It starts `offset` bytes before, and
    /// `return_slot` has the size of its frame.
    StackSwitch,
    /// Code that was generated at run time.
    Generated,
    /// Code of a file that cannot be had.
    Unavailable,
    /// The tables are corrupt here.
    Corrupt,
}

impl RuleKind {
    pub fn has_tables(self) -> bool {
        !matches!(self, Self::Uncovered | Self::Frameless | Self::Generated)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(8))]
pub(crate) struct Rule {
    pub offset: i32,
    /// Where the return address is saved, in words from the frame's top.
    pub return_slot: i16,
    /// Where the frame pointer is saved, in words from the return address; 0 if it is not.
    /// For Go, the function's [role](crate::tables::go::GoRole).
    pub fp_slot: i8,
    pub kind: RuleKind,
}

/// Where a frame keeps what leads to its caller. Sizes and slots are in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Shape {
    /// It has no caller.
    Outermost,
    /// Its return address is in the link register.
    Link { size: i64 },
    /// Its top is `size` above the stack pointer or the frame pointer, and its slots count from there.
    Slots {
        from_fp: bool,
        size: i64,
        return_slot: i64,
        fp_slot: Option<i64>,
    },
    /// It takes more than that to tell.
    Other,
}

impl Rule {
    #[inline]
    pub fn shape<A: Isa>(self) -> Shape {
        let size = i64::from(self.offset) / A::WORD as i64;
        let slots = |size, return_slot, fp_distance| Shape::Slots {
            from_fp: self.kind == RuleKind::FromFp,
            size,
            return_slot,
            fp_slot: (fp_distance != 0).then_some(return_slot + fp_distance),
        };
        match (self.kind, A::LINK) {
            (RuleKind::Outermost | RuleKind::Entry, _) => Shape::Outermost,
            _ if size * A::WORD as i64 != self.offset.into() => Shape::Other,
            (RuleKind::FromSp | RuleKind::FromFp, _) => {
                slots(size, self.return_slot.into(), self.fp_slot.into())
            }
            (RuleKind::Link, _) => Shape::Link { size },
            (RuleKind::Go, Some(_)) if size == 0 => Shape::Link { size },
            (RuleKind::Go, Some(_)) => slots(size, -size, -1),
            (RuleKind::Go, None) => slots(size + 1, -1, -size.min(1)),
            _ => Shape::Other,
        }
    }

    pub fn new(kind: RuleKind, offset: u64) -> Self {
        Self {
            kind,
            offset: offset.try_into().unwrap_or(i32::MAX),
            ..Self::default()
        }
    }

    pub fn of(kind: RuleKind) -> Self {
        Self::new(kind, 0)
    }

    /// A function that enters handlers has a frame pointer, but at its very start and end.
    pub fn may_be_throwing(self) -> bool {
        self.kind != RuleKind::FromSp || self.offset <= 8
    }

    /// The compact form of a row of CFI, or `None` if it has none.
    pub fn compile<A: Isa>(row: &CfiRow, return_column: Register) -> Option<Self> {
        let returns = row.register(return_column);
        if returns == Some(RegisterRule::Undefined) {
            return Some(Self::of(RuleKind::Outermost));
        }
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
            return None;
        };
        let offset = offset.try_into().ok()?;
        let kind = match register.0 {
            number if number == A::SP => RuleKind::FromSp,
            number if number == A::FP => RuleKind::FromFp,
            _ => return None,
        };
        let saved_sp = row.register(Register(A::SP));
        matches!(saved_sp, None | Some(RegisterRule::ValOffset(0))).then_some(())?;
        let words = |bytes: i64| (bytes % A::WORD as i64 == 0).then_some(bytes / A::WORD as i64);
        let saved_fp = match row.register(Register(A::FP)) {
            None | Some(RegisterRule::SameValue) => None,
            Some(RegisterRule::Offset(bytes)) => Some(words(bytes)?),
            _ => return None,
        };
        match returns {
            Some(RegisterRule::Offset(bytes)) => {
                let slot = words(bytes)?;
                let fp_slot = saved_fp.map_or(Some(0), |fp| {
                    i8::try_from(fp - slot).ok().filter(|&it| it != 0)
                })?;
                Some(Self {
                    offset,
                    return_slot: slot.try_into().ok()?,
                    fp_slot,
                    kind,
                })
            }
            None | Some(RegisterRule::SameValue)
                if A::LINK == Some(return_column.0)
                    && kind == RuleKind::FromSp
                    && saved_fp.is_none() =>
            {
                Some(Self {
                    offset,
                    ..Self::of(RuleKind::Link)
                })
            }
            _ => None,
        }
    }
}
