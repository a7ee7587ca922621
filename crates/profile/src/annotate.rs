//! One function's samples, by instruction.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use unspool_capture::Capture;
use unspool_symbolize::{CaptureIndex, FunctionKind, Instruction, Numbering};

use crate::profile::Library;
use crate::{CallTree, Counts, Profile, TooManyStacks};

/// The most files in which a function's code is listed.
const MAX_LIBRARIES: usize = 4;

/// A function of the machine code that is, or has inlined, the one that was asked for.
pub struct Listing {
    /// The path of its file.
    pub library: String,
    /// Each with the samples at it and, in the total, those in what it calls.
    pub instructions: Vec<(Instruction, Counts)>,
}

impl Profile {
    /// The code of a function, the most sampled first, and words on why some is missing.
    pub fn listings(
        &self,
        capture: &Capture,
        function: u32,
    ) -> Result<(Vec<Listing>, Vec<String>), TooManyStacks> {
        // One instruction can be several sites.
        let mut places = unspool_symbolize::Numbered::default();
        let (tree, _) = CallTree::from_stacks(self, |trie, parent, node| {
            let has_it = self.frames(node).iter().any(|it| it.function == function);
            let site = self.site_of(node).filter(|_| has_it);
            let place = site
                .and_then(|it| Some((it.library?, it.offset.saturating_sub(it.is_return.into()))));
            trie.child(parent, place.map_or(0, |it| 1 + places.number(it)))
        })?;
        let mut by_library = BTreeMap::<u32, BTreeMap<u64, Counts>>::new();
        for (key, counts) in tree.flat().into_iter().filter(|it| it.0 > 0) {
            let (library, offset) = places[key as usize - 1];
            let of_library = by_library.entry(library).or_default();
            of_library.insert(offset, counts);
        }
        let (mut listings, mut notes, index) = (Vec::new(), Vec::new(), CaptureIndex::new(capture));
        if by_library.is_empty() {
            notes.push(match self.function(function).kind {
                FunctionKind::Kernel => "there is no disassembly of the kernel".into(),
                FunctionKind::User => {
                    "there is no disassembly, since this profile has only the names of its code"
                        .into()
                }
                _ => "there is no disassembly, since this code is interpreted or generated".into(),
            });
        }
        for (library, counts) in by_library.into_iter().take(MAX_LIBRARIES) {
            let Library { path, module, .. } = &self.code.libraries[library as usize];
            let offsets = Vec::from_iter(counts.keys().copied());
            let with_counts = |it: Instruction| {
                let here = counts.range(it.offsets.clone()).map(|it| *it.1);
                (it, here.sum())
            };
            let listing = |all: Vec<_>| Listing {
                library: path.clone(),
                instructions: all.into_iter().map(with_counts).collect(),
            };
            match unspool_symbolize::list(&index, *module, &offsets, &self.code.options) {
                Ok(all) => {
                    listings.extend(all.into_iter().filter(|it| !it.is_empty()).map(listing))
                }
                Err(why) => notes.push(format!("there is no disassembly, since {path} {why}")),
            }
        }
        let total = |it: &Listing| it.instructions.iter().map(|it| it.1).sum::<Counts>().total;
        listings.sort_by_cached_key(|it| Reverse(total(it)));
        Ok((listings, notes))
    }
}
