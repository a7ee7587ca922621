//! Putting the blocks that are known to have leaked in the place of their estimate.
//!
//! A survivor has its exact size, but only its innermost frames. A sample has a whole stack. So the
//! samples among the survivors with the same frames share out the bytes of the others, in
//! proportion to how many each stood for. Where there is none, the short stack stays.

use unspool_symbolize::{Numbered, addresses};

use super::Loader;
use super::blocks::{BlockTree, LiveBlocks, SeenSurvivor};
use crate::TooManyStacks;

/// Divides `whole` by `shares`, and loses nothing by rounding.
fn apportion(mut whole: u64, shares: &[u64]) -> Vec<u64> {
    let mut rest: u128 = shares.iter().copied().map(u128::from).sum();
    let part = |&share: &u64| {
        let part = (u128::from(whole) * u128::from(share) / rest.max(1)) as u64;
        (whole, rest) = (whole - part, rest - u128::from(share));
        part
    };
    shares.iter().map(part).collect()
}

impl Loader<'_> {
    /// `heap` gains the blocks that are added.
    pub(super) fn add_survivors(
        &mut self,
        survivors: &[SeenSurvivor<'_>],
        heap: &mut LiveBlocks,
        tree: &mut BlockTree,
    ) -> Result<(), TooManyStacks> {
        let (mut stacks, mut groups) = (Numbered::default(), Vec::<Vec<&SeenSurvivor<'_>>>::new());
        for found @ (_, frame, _) in survivors {
            let stack = Vec::from_iter(addresses(frame.addresses.iter()).map(|it| it.value));
            let number = stacks.insert_full((frame.tid, stack)).0;
            groups.resize_with(stacks.len(), Vec::new);
            groups[number].push(found);
        }
        for group in groups {
            let (mut sampled, mut shares, mut others) = (Vec::new(), Vec::new(), Vec::new());
            for found @ (.., block) in group {
                let Some(&at) = heap.get(&block.address) else {
                    others.push(found);
                    continue;
                };
                let sample = &mut self.samples[at];
                sampled.push(at);
                shares.push(sample.weight.saturating_sub(block.size));
                (sample.weight, sample.count) = (block.size, 1);
            }
            if shares.iter().all(|&it| it == 0) {
                for (stamp, frame, block) in others {
                    if let Some(at) = self.add_block(*stamp, frame, tree)? {
                        heap.insert(block.address, at);
                        let sample = &mut self.samples[at];
                        sample.time = sample.time.saturating_sub(block.age);
                        (sample.weight, sample.count) = (block.size, 1);
                    }
                }
                continue;
            }
            let bytes = (others.iter()).fold(0, |sum, it| it.2.size.saturating_add(sum));
            let [bytes, counts] = [bytes, others.len() as u64].map(|it| apportion(it, &shares));
            for ((at, bytes), count) in sampled.into_iter().zip(bytes).zip(counts) {
                let sample = &mut self.samples[at];
                sample.weight = sample.weight.saturating_add(bytes);
                sample.count = (count + 1).try_into().unwrap_or(u32::MAX);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_make_up_the_whole() {
        assert_eq!(apportion(100, &[1, 0, 1, 1]), [33, 0, 33, 34]);
        assert_eq!(apportion(u64::MAX, &[u64::MAX, 0]), [u64::MAX, 0]);
    }
}
