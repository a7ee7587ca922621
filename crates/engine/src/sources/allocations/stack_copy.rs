//! The last stack that a thread has sent, which its next allocation changes only in part.

use unspool_perf::record::{UserState, Word};

/// The most words that the copies of all threads take together: 1 GiB.
const MAX_WORDS_OF_ALL: usize = 128 << 20;
const SMALLEST: usize = 4096;
/// The registers that the library sends, by perf's numbers.
const REGISTER_MASK: u64 = if cfg!(target_arch = "aarch64") {
    0x3fff << 19
} else {
    0xf0_01c2
};

/// The stack's top is at its end.
#[derive(Default)]
pub(super) struct StackCopy {
    words: Vec<Word>,
    /// Whether a change did not fit, so that none of it can be believed.
    is_spoilt: bool,
}

impl StackCopy {
    pub fn size(&self) -> usize {
        self.words.len()
    }

    /// The place for a change. `of_all` is the size of all copies.
    #[inline]
    pub fn room(&mut self, below_top: usize, words: usize, of_all: &mut usize) -> &mut [Word] {
        if below_top > self.words.len() {
            let more = below_top.next_power_of_two().max(SMALLEST) - self.words.len();
            self.is_spoilt |= *of_all + more > MAX_WORDS_OF_ALL;
            if self.is_spoilt {
                return &mut [];
            }
            *of_all += more;
            self.words.splice(..0, std::iter::repeat_n([0; 8], more));
        }
        let start = self.words.len() - below_top;
        &mut self.words[start..][..words]
    }

    #[inline]
    pub fn state<'a>(
        &'a self,
        registers: &'a [Word],
        stack_bytes: usize,
        is_part: bool,
    ) -> UserState<'a> {
        let all = self.words.as_flattened();
        let start = all
            .len()
            .checked_sub(stack_bytes)
            .filter(|_| !self.is_spoilt);
        let stack = &all[start.unwrap_or(all.len())..];
        UserState {
            is_32_bit: false,
            register_mask: REGISTER_MASK,
            registers,
            stack,
            stack_room: if is_part || start.is_none() {
                stack.len()
            } else {
                usize::MAX
            },
        }
    }
}
