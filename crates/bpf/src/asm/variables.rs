//! Variables, and their places in the state.
//!
//! A module or a function declares its own, and nothing outside that scope can name them. The
//! compiler gives each a place when it links a program, so no two can overlap.

use std::collections::HashMap;

/// The state starts with so many words for variables. What follows is laid out by hand.
pub const VARIABLE_WORDS: usize = 186;

/// A word of the program's state.
///
/// The verifier knows nothing of what such a word holds, so it has few paths to tell apart. What
/// serves as an index or a size must be masked where it is used.
#[derive(Clone, Copy, Debug)]
pub struct Var {
    /// None if `index` counts from the start of the state.
    name: Option<&'static str>,
    words: usize,
    pub(crate) index: usize,
}

impl Var {
    #[doc(hidden)]
    pub const fn declared(name: &'static str, words: usize) -> Self {
        Self {
            name: Some(name),
            words,
            index: 0,
        }
    }

    /// A word whose place others rely on.
    pub(crate) const fn pinned(index: usize) -> Self {
        assert!(index >= VARIABLE_WORDS, "that is among the variables");
        Self {
            name: None,
            words: i16::MAX as usize / 8,
            index,
        }
    }

    /// The word of its array that lies so many after this one.
    pub const fn after(self, words: usize) -> Self {
        assert!(self.index + words < self.words, "that is past the array");
        Self {
            index: self.index + words,
            ..self
        }
    }
}

/// The places of one program's variables, in the order of their first use.
#[derive(Debug, Default)]
pub struct VariablePlaces {
    starts: HashMap<&'static str, usize>,
    used: usize,
}

impl VariablePlaces {
    /// In bytes from the start of the state.
    pub fn offset(&mut self, var: Var) -> i16 {
        let start = var.name.map_or(0, |name| {
            *self.starts.entry(name).or_insert_with(|| {
                self.used += var.words;
                assert!(self.used <= VARIABLE_WORDS, "no room for {name}");
                self.used - var.words
            })
        });
        8 * (start + var.index) as i16
    }
}

/// Declares variables (`NAME`) and arrays (`NAME[words]`).
#[macro_export]
macro_rules! variables {
    ($($(#[$doc:meta])* $vis:vis $name:ident $([$words:expr])?,)*) => {$(
        $(#[$doc])* $vis const $name: $crate::asm::Var = $crate::asm::Var::declared(
            concat!(module_path!(), ":", line!(), ":", stringify!($name)),
            1 $(* $words)?,
        );
    )*};
}

#[cfg(test)]
mod tests {
    use super::*;

    variables! { ONE, THREE[3], REST[VARIABLE_WORDS - 4], }

    #[test]
    fn one_name_in_two_scopes_is_two_variables() {
        let outer = ONE;
        let inner = {
            variables! { ONE, }
            ONE
        };
        let mut layout = VariablePlaces::default();
        let places = [THREE.after(2), outer, inner, THREE].map(|it| layout.offset(it));
        assert_eq!(places, [16, 24, 32, 0]);
    }

    #[test]
    #[should_panic = ":EXTRA"]
    fn the_state_can_be_filled_and_one_word_more_is_refused() {
        variables! { EXTRA, }
        let mut layout = VariablePlaces::default();
        let _ = [ONE, THREE, REST, EXTRA].map(|it| layout.offset(it));
    }
}
