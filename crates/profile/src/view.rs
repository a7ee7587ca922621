//! Showing a language's frames, the native ones, or both.

use rustc_hash::FxHashMap;
use unspool_languages::Language;
use unspool_symbolize::{Function, FunctionKind, SourceFrame};

use crate::trie::{ROOT, TrieNode};
use crate::{Profile, TooManyStacks};

/// Which frames the stacks keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// All but a runtime's own plumbing, where there are frames of its language.
    #[default]
    Mixed,
    /// Only those of Python, Java and the like.
    Language,
    /// All others.
    Native,
    /// Every one.
    All,
}

/// What a site is, by the function that it is in.
#[derive(Clone, Copy, Default)]
struct Sort {
    is_language: bool,
    is_seam: bool,
    /// Whether it is plumbing further in than the last frame of a language, and further out.
    is_plumbing: [bool; 2],
}

/// These show that a stack is whole.
const ROOTS: [&str; 2] = ["_start", "main"];

impl Profile {
    /// The language whose runtime each library is.
    pub(crate) fn owners(&self) -> FxHashMap<u32, &'static dyn Language> {
        let functions = (0..).zip(&self.names().functions);
        let owner = |(number, function): (u32, &Function)| {
            let is_own = |it: &&&dyn Language| it.is_own(self.library_name(number), &function.name);
            Some((
                function.library,
                *unspool_languages::ALL.iter().find(is_own)?,
            ))
        };
        functions
            .filter(|it| it.1.kind == FunctionKind::User)
            .filter_map(owner)
            .collect()
    }

    fn sorts(&self) -> Vec<Sort> {
        let (functions, owners) = (&self.names().functions, self.owners());
        let sort = |function: &Function| {
            let (name, owner) = (function.plain_name(), owners.get(&function.library));
            let owner = owner.filter(|_| !ROOTS.contains(&name));
            Sort {
                is_language: matches!(
                    function.kind,
                    FunctionKind::Language
                        | FunctionKind::Jit
                        | FunctionKind::Gap
                        | FunctionKind::Task
                ),
                is_seam: function.kind == FunctionKind::Seam,
                is_plumbing: [false, true].map(|leads_to_language| {
                    function.kind == FunctionKind::Stub
                        || owner.is_some_and(|it| it.is_plumbing(name, leads_to_language))
                }),
            }
        };
        functions.iter().map(sort).collect()
    }

    /// Marks the label of each program that has a site whose frames pass a test.
    fn programs_with(&self, passes: impl Fn(&[SourceFrame]) -> bool) -> Vec<bool> {
        let mut marks = self.marked(self.nodes_at(passes).map(|it| it.0));
        for (at, node) in self.stacks.iter().enumerate().rev() {
            if node.parent != ROOT && std::mem::take(&mut marks[at]) {
                marks[node.parent as usize] = true;
            }
        }
        marks
    }

    /// Leaves out the frames that a view lacks. Their time goes to the nearest caller that is left.
    pub fn show(&mut self, view: View) -> Result<(), TooManyStacks> {
        if view == View::Mixed && self.summary.heap.is_some() {
            self.hide_allocators()?;
        }
        let sorts = self.sorts();
        let has_languages = sorts.iter().any(|it| it.is_language);
        if view == View::All || (!has_languages && view != View::Language) {
            return Ok(());
        }
        let (mut is_in_language, mut between) = (Vec::<bool>::new(), Vec::new());
        let sort_of = |frames: &[SourceFrame]| {
            let function = frames.first().map(|it| it.function as usize);
            function.map_or(Sort::default(), |it| sorts[it])
        };
        let marked = match view {
            View::Language => self.marked([ROOT]),
            _ => self.programs_with(|it| sort_of(it).is_language),
        };
        self.reshape(marked, |new, mut caller, site| {
            let sort = sort_of(new.code.names.at(site));
            is_in_language.resize(new.trie.nodes().len(), false);
            let is_inside = is_in_language[caller as usize];
            match view {
                View::Mixed if sort.is_language => {
                    while let TrieNode { parent, key } = new.trie.nodes()[caller as usize]
                        && parent != ROOT
                        && !sort_of(new.frames(caller)).is_language
                    {
                        let is_plumbing = sort_of(new.frames(caller)).is_plumbing[1];
                        between.extend((!is_plumbing).then_some(key));
                        caller = parent;
                    }
                    while let Some(key) = between.pop() {
                        caller = new.trie.child(caller, key)?;
                        is_in_language.resize(new.trie.nodes().len(), is_inside);
                    }
                }
                View::Mixed if is_inside && sort.is_plumbing[0] => return Ok(caller),
                View::Language | View::Native
                    if sort.is_seam || sort.is_language != (view == View::Language) =>
                {
                    return Ok(caller);
                }
                _ => {}
            }
            let node = new.trie.child(caller, site)?;
            is_in_language.resize(new.trie.nodes().len(), is_inside || sort.is_language);
            Ok(node)
        })?;
        // A seam that has only plumbing inside it joins nothing.
        if sorts.iter().any(|it| it.is_seam) {
            let end = |(node, it): (u32, &TrieNode)| match node != ROOT
                && sort_of(self.frames(node)).is_seam
            {
                true => it.parent,
                false => node,
            };
            self.move_samples((0..).zip(&self.stacks).map(end).collect());
            self.drop_unsampled();
        }
        Ok(())
    }
}
