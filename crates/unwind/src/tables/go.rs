//! The table with which Go's runtime walks its own stacks (Go 1.18 and later).
//!
//! It survives stripping, and unlike the CFI that Go's linker derives from it, it says which
//! functions start a stack and which switch to another.

use gimli::{LittleEndian, Reader};

use super::cfi::{Bytes, little_endian};
use crate::arch::Arch;
use crate::rule::{Rule, RuleKind};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
/// The most changes of frame size in one function.
const MAX_STEPS: usize = 1 << 14;

/// What one of the runtime's functions does to the thread's stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GoRole {
    None,
    /// It runs a Go function on the system stack.
    Visits,
    /// It runs a C function there.
    CallsOut,
    /// It runs a Go function for C, on the goroutine's stack.
    CallsBack,
    /// It goes to the system stack for good, to grow the goroutine's or to preempt it.
    Grows,
    /// It runs the vDSO on the system stack, and leaves no record.
    TellsTime,
    /// It parts the thread from its goroutine.
    Reschedules,
}

const ROLES: [(&[u8], GoRole); 10] = [
    (b"runtime.nanotime1", GoRole::TellsTime),
    (b"runtime.walltime", GoRole::TellsTime),
    (b"time.now", GoRole::TellsTime),
    (b"runtime.systemstack", GoRole::Visits),
    (b"runtime.asmcgocall", GoRole::CallsOut),
    (b"runtime.cgocallback", GoRole::CallsBack),
    (b"runtime.morestack", GoRole::Grows),
    (b"runtime.schedule", GoRole::Reschedules),
    (b"runtime.goschedImpl", GoRole::Reschedules),
    (b"runtime.preemptPark", GoRole::Reschedules),
];

impl GoRole {
    pub fn of(rule: Rule) -> Self {
        let mut roles = ROLES.iter().map(|it| it.1);
        let found = roles.find(|&role| role as i8 == rule.fp_slot);
        found.unwrap_or(Self::None)
    }
}

pub(crate) struct GoFrameTable {
    bytes: Vec<u8>,
    text: u64,
    /// Addresses in the tables of values count in units of this many bytes.
    quantum: u64,
    functions: usize,
    flag_offset: usize,
    names: usize,
    values: usize,
    index: usize,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The `index`th word of `bytes`.
pub(super) fn word_at(bytes: &[u8], arch: Arch, index: usize) -> Option<u64> {
    let mut words = bytes.chunks_exact(arch.word_size().into());
    words.nth(index).map(little_endian)
}

impl GoFrameTable {
    /// Whether a table starts at the first of these bytes.
    pub fn starts(bytes: &[u8], arch: Arch) -> bool {
        matches!(u32_at(bytes, 0), Some(MAGIC_1_18 | MAGIC_1_20))
            && matches!(bytes.get(4..8), Some(&[0, 0, 1 | 4, size]) if size == arch.word_size())
    }

    /// `text` is where Go's code starts, for a header that does not say.
    pub fn parse(bytes: Vec<u8>, arch: Arch, text: Option<u64>) -> Option<Self> {
        let fields = bytes.get(8..).filter(|_| Self::starts(&bytes, arch))?;
        let field = |index| word_at(fields, arch, index);
        let offset = |index| Some(field(index)? as usize).filter(|&it| it < bytes.len());
        let is_old = u32_at(&bytes, 0)? == MAGIC_1_18;
        Some(Self {
            text: field(2).filter(|&start| start != 0).or(text)?,
            quantum: (*bytes.get(6)?).into(),
            functions: offset(0)?,
            flag_offset: if is_old { 37 } else { 41 },
            names: offset(3)?,
            values: offset(6)?,
            index: offset(7)?,
            bytes,
        })
    }

    pub fn memory(&self) -> usize {
        self.bytes.len()
    }

    fn at(&self, part: usize, offset: u32) -> Option<&[u8]> {
        self.bytes.get(part + offset as usize..)
    }

    /// The rule at an address, if that is in a Go function.
    pub fn rule(&self, address: u64) -> Option<Rule> {
        let wanted = u32::try_from(address.checked_sub(self.text)?).ok()?;
        // The last pair only marks the end of the last function.
        let (pairs, _) = self.bytes.get(self.index..)?.as_chunks::<8>();
        let pairs = pairs.get(..=self.functions)?;
        let start_of = |pair: &[u8; 8]| u64::from_le_bytes(*pair) as u32;
        let after = pairs.partition_point(|pair| start_of(pair) <= wanted);
        let pair = pairs[..after].last().filter(|_| after < pairs.len())?;
        let function = self.at(self.index, u32_at(pair, 4)?)?;
        let within = u64::from(wanted.checked_sub(start_of(pair))?);
        let name = self.at(self.names, u32_at(function, 4)?)?;
        let is = |wanted: &[u8]| matches!(name.strip_prefix(wanted), Some([0, ..]));
        let flags = *function.get(self.flag_offset)?;

        // The signal trampoline is flagged as the top because Go's own walker must stop there.
        // `mcall` is not flagged, but has left its goroutine for good.
        if (flags & FLAG_TOP_FRAME != 0 && !is(b"runtime.sigtramp")) || is(b"runtime.mcall") {
            return Some(Rule::of(RuleKind::Outermost));
        }
        let role = ROLES.iter().find(|it| is(it.0));
        let role = role.map_or(GoRole::None, |it| it.1);
        let sizes = u32_at(function, 16).filter(|&offset| offset != 0);
        let size = sizes.and_then(|table| self.frame_size(table, within));
        if flags & FLAG_WRITES_SP != 0 {
            let size = size.and_then(|size| i16::try_from(size).ok());
            return Some(Rule {
                return_slot: size.unwrap_or(0),
                fp_slot: size.map_or(GoRole::None, |_| role) as i8,
                ..Rule::new(RuleKind::StackSwitch, within)
            });
        }
        if name.starts_with(b"runtime.sigreturn") {
            return None;
        }
        if self.quantum == 4 && is(b"crosscall2") {
            return Some(Self::rule_for_entry_from_c(size?, within));
        }
        let injected = is(b"runtime.asyncPreempt") || is(b"runtime.sigpanic");
        Some(Rule {
            fp_slot: role as i8,
            ..Rule::new(
                if injected {
                    RuleKind::GoInjected
                } else {
                    RuleKind::Go
                },
                size?,
            )
        })
    }

    /// On aarch64 this one function keeps its frame record at its top, as the last of its saves.
    fn rule_for_entry_from_c(size: u64, within: u64) -> Rule {
        const SAVED_AFTER: u64 = 13 * 4;
        if size == 0 || within < SAVED_AFTER {
            return Rule::new(RuleKind::Link, size);
        }
        Rule {
            return_slot: -1,
            fp_slot: -1,
            ..Rule::new(RuleKind::FromSp, size)
        }
    }

    /// Pairs of varints give a change of the value, in zigzag form, and how far it then holds.
    fn frame_size(&self, table: u32, within: u64) -> Option<u64> {
        let mut bytes = Bytes::new(self.at(self.values, table)?, LittleEndian);
        let (mut value, mut end) = (-1i64, 0u64);
        for step in 0..MAX_STEPS {
            let change = i64::from(bytes.read_uleb128_u32().ok()?);
            (change != 0 || step == 0).then_some(())?;
            value += (change >> 1) ^ -(change & 1);
            end += u64::from(bytes.read_uleb128_u32().ok()?) * self.quantum;
            if within < end {
                return value.try_into().ok();
            }
        }
        None
    }
}
