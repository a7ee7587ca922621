//! The sections that say why something was slow or large, for a report and for the page.

use unspool_profile::{Holders, Profile, Table, TooManyStacks};

use super::holders::{Blame, Deadlocks};
use super::memory::{Hoards, Wasted};
use super::path::Steps;
use super::spans::Span;

/// The names of spans that are explained, the slowest calls or the places of growth that are listed, and the places that get
/// their holders or are listed as waste.
#[derive(Clone, Copy)]
pub struct Extent {
    pub names: usize,
    pub calls: usize,
    pub places: usize,
}

impl Extent {
    pub const BRIEF: Self = Self {
        names: 3,
        calls: 5,
        places: 4,
    };
    const PAGE: Self = Self {
        names: 8,
        calls: 20,
        places: 20,
    };
}

#[derive(Default)]
pub struct Answers<'a> {
    pub hoards: Option<Hoards<'a>>,
    pub wasted: Option<Wasted<'a>>,
    pub deadlocks: Option<Deadlocks<'a>>,
    pub spans: Vec<Span<'a>>,
    pub blame: Option<Blame<'a>>,
}

impl<'a> Answers<'a> {
    /// `whole` is [the same capture](crate::selection::Selection::whole_beside) with all that `selected` lacks.
    pub fn of(
        selected: &'a Profile,
        whole: Option<&'a Profile>,
        extent: Extent,
        shows_stacks: bool,
    ) -> Result<Self, TooManyStacks> {
        let whole = whole.unwrap_or(selected);
        let holders = Holders::of(whole);
        Ok(Self {
            hoards: Hoards::of(selected, extent.calls),
            wasted: Wasted::of(selected, extent.places),
            deadlocks: holders.as_ref().map(Deadlocks::of),
            spans: Span::all(
                selected,
                whole,
                holders.as_ref(),
                (extent.names, extent.calls),
            )?,
            blame: holders
                .as_ref()
                .filter(|_| selected.summary.path.is_none())
                .map(|it| Blame::of(selected, it, extent.places, shows_stacks)),
        })
    }

    /// The tables that a page shows.
    pub fn for_page(
        selected: &'a Profile,
        whole: Option<&'a Profile>,
    ) -> Result<Vec<Table>, TooManyStacks> {
        Ok(Self::of(selected, whole, Extent::PAGE, false)?.tables(selected))
    }

    /// Those that have rows.
    pub fn tables(&self, selected: &Profile) -> Vec<Table> {
        let steps = selected.summary.path.as_ref().map(|path| {
            Steps {
                path,
                least_share: 0.002,
                most: usize::MAX,
            }
            .text()
        });
        let all = self
            .deadlocks
            .iter()
            .map(Deadlocks::text)
            .chain(steps)
            .chain(self.spans.iter().flat_map(Span::tables));
        all.chain(self.blame.iter().map(Blame::text))
            .chain(self.hoards.iter().flat_map(Hoards::tables))
            .chain(self.wasted.iter().flat_map(Wasted::tables))
            .filter(|it| !it.1.is_empty())
            .collect()
    }
}
