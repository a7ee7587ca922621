//! The counts of each function, line or library, without a [tree](crate::CallTree) of them.

use rustc_hash::FxHashMap;
use unspool_symbolize::SourceFrame;

use crate::trie::ROOT;
use crate::{Amount, Counts, Profile};

impl Profile {
    /// The counts of each function.
    pub fn by_function(&self) -> FxHashMap<u32, Counts> {
        self.flat(|frame| Some(frame.function))
    }

    /// What follows each node and then each sample, when all below a node come right after it.
    /// The last is followed by the root.
    fn depth_first(&self) -> Vec<u32> {
        let parents = self.stacks.iter().map(|it| it.parent);
        let parents = parents.chain(self.samples.iter().map(|it| it.stack));
        let mut next = vec![ROOT; self.stacks.len() + self.samples.len()];
        for (at, parent) in parents.enumerate().skip(1) {
            next[at] = std::mem::replace(&mut next[parent as usize], at as u32);
        }
        next
    }

    /// The counts of each key, which should be a small number. A frame without one is left out.
    pub fn flat(&self, mut key: impl FnMut(&SourceFrame) -> Option<u32>) -> FxHashMap<u32, Counts> {
        // The keys of all sites in a row, since a node's frames are far apart in memory.
        let (mut keys, mut starts) = (Vec::new(), vec![0]);
        let roots = self.code.roots.iter().map(|it| &it[..]);
        let sites = (0..).zip(self.used_sites());
        let sites = sites.map(|(site, is_used)| if is_used { self.names().at(site) } else { &[] });
        for frames in roots.chain(sites) {
            keys.extend(frames.iter().filter_map(&mut key));
            starts.push(keys.len() as u32);
        }
        let count = keys.iter().max().map_or(0, |&it| it as usize + 1);
        let mut counts = vec![None::<Counts>; count];
        // How often each key is on the present stack; and that stack, with the sums so far.
        let (mut depths, mut open) = (vec![0_u32; count], Vec::<(u32, usize, Amount)>::new());
        let (next, mut at) = (self.depth_first(), ROOT);
        loop {
            at = next[at as usize];
            let node = self.stacks.get(at as usize);
            let sample = || &self.samples[at as usize - self.stacks.len()];
            let parent = node.map_or_else(|| sample().stack, |it| it.parent);
            while let Some((_, key, total)) = open.pop_if(|it| it.0 > parent) {
                depths[key] -= 1;
                if depths[key] == 0 {
                    counts[key].get_or_insert_default().total += total;
                }
                open.last_mut().into_iter().for_each(|it| it.2 += total);
            }
            if at == ROOT {
                let all = (0..).zip(counts);
                return all.filter_map(|(key, it)| Some((key, it?))).collect();
            } else if let Some(node) = node {
                let row = node.key as usize + self.code.roots.len() * usize::from(parent != ROOT);
                for &key in &keys[starts[row] as usize..starts[row + 1] as usize] {
                    depths[key as usize] += 1;
                    open.push((at, key as usize, Amount::default()));
                }
            } else if let Some((_, key, total)) = open.last_mut() {
                *total += sample().amount();
                counts[*key].get_or_insert_default().own += sample().amount();
            }
        }
    }
}
