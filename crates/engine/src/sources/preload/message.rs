//! One record of a lane.

use unspool_capture::BlockTraits;
use unspool_perf::record::Task;
use unspool_sys::preload::layout::*;

use crate::event::Block;

/// Where a function was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub function: u64,
    /// Where the hook returns to.
    pub pc: u64,
    /// With [`ON_OTHER_STACK`].
    pub sp: u64,
    pub fp: u64,
    /// The low half of the frame's return address.
    pub call_site: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    Hello {
        task: Task,
        has_own_malloc: bool,
    },
    Free(u64),
    Revive(u64),
    /// Its words are the record's last.
    Patch {
        below_top: usize,
        words: usize,
    },
    /// The registers are the record's last words.
    Allocate {
        block: Block,
        stack_bytes: usize,
        is_part: bool,
    },
    Enter(Entry),
    Exit {
        function: u64,
        sp: u64,
    },
    Stall(u64),
    Gap,
    Throw,
    LiveTable(usize),
    Malformed,
}

impl Message {
    /// The message whose words `word` gives, and how many those are. The first is its time.
    #[inline(always)]
    pub fn decode(word: impl Fn(u64) -> u64) -> Option<(Self, u64)> {
        let first = word(1);
        let value = first & ((1 << KIND_SHIFT) - 1);
        Some(match (first >> KIND_SHIFT) as usize {
            ENTER => {
                let (sp, halves) = (word(3), word(4));
                let entry = Entry {
                    function: value,
                    pc: word(2),
                    sp,
                    fp: (sp & !7).wrapping_add(u64::from(halves as u32)),
                    call_site: (halves >> 32) as u32,
                };
                (Self::Enter(entry), 5)
            }
            EXIT => (
                Self::Exit {
                    function: value,
                    sp: word(2),
                },
                3,
            ),
            FREE => (Self::Free(value), 2),
            PATCH => {
                let (below_top, words) = ((value >> 16) as usize, usize::from(value as u16));
                let fits = words <= MAX_PATCH.min(below_top) && below_top <= MAX_STACK;
                fits.then_some((Self::Patch { below_top, words }, 2 + words as u64))?
            }
            ALLOCATE => {
                let mut traits = BlockTraits::default();
                traits.is_regrown = word(5) & 2 != 0;
                let block = Block {
                    traits,
                    address: value,
                    bytes: word(2),
                    count: word(3),
                };
                let (stack_bytes, is_part) = (word(4) as usize, word(5) & 1 != 0);
                let fits = block.count > 0 && block.bytes <= i64::MAX as u64;
                fits.then_some((
                    Self::Allocate {
                        block,
                        stack_bytes,
                        is_part,
                    },
                    6 + REGISTERS as u64,
                ))?
            }
            HELLO => {
                let ids = word(2);
                let task = Task {
                    pid: (ids >> 32) as i32,
                    tid: ids as i32,
                };
                let has_own_malloc = value as usize & HAS_OWN_MALLOC != 0;
                (task.pid > 0 && task.tid > 0).then_some((
                    Self::Hello {
                        task,
                        has_own_malloc,
                    },
                    3,
                ))?
            }
            REVIVE => (Self::Revive(value), 2),
            STALL => (Self::Stall(value), 2),
            LIVE_TABLE => (Self::LiveTable(value as usize), 2),
            THROW => (Self::Throw, 2),
            GAP => (Self::Gap, 2),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..ProptestConfig::default() })]

        #[test]
        fn any_message_moves_on_and_fits_the_smallest_lane(kind in 0..13_u64, shift in 8..64, mut words: [u64; 6]) {
            words[1] = kind << KIND_SHIFT | words[1] >> shift;
            if let Some((message, len)) = Message::decode(|at| words[at as usize]) {
                prop_assert!((2..SMALL_LANE as u64 / 2).contains(&len));
                if let Message::Patch { below_top, words } = message {
                    prop_assert!(words <= below_top && below_top <= MAX_STACK);
                }
            }
        }
    }
}
