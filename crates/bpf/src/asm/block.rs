//! Sharing out the state. A build fails if variables overflow their block, or share it with others.

use super::Var;

/// A stretch of the state, in bytes.
#[derive(Clone, Copy)]
pub struct Block {
    pub start: i16,
    pub end: i16,
}

impl Block {
    pub const fn between(start: i16, end: i16) -> Self {
        Self { start, end }
    }

    /// Its first words.
    pub const fn first(self, words: usize) -> Self {
        let end = Var(self.start).after(words).0;
        assert!(end <= self.end, "these variables overflow their block");
        Self { end, ..self }
    }

    /// What is left after them.
    pub const fn after(self, words: usize) -> Self {
        Self::between(self.first(words).end, self.end)
    }
}

/// A block as a type. If it is [`Taken`] twice, the two implementations conflict.
pub struct Place<const START: i16, const END: i16>;
#[allow(dead_code, reason = "only its implementations matter")]
pub trait Taken {}

/// Fills a [`Block`] with variables (`NAME`), arrays (`NAME[words]`) and smaller blocks (`NAME{words}`).
macro_rules! variables {
    (@in $left:expr;) => {
        const _: $crate::asm::Block = $left;
    };
    (@in $left:expr; $(#[$doc:meta])* $vis:vis $name:ident {$words:expr}, $($rest:tt)*) => {
        $(#[$doc])* $vis const $name: $crate::asm::Block = $left.first($words);
        $crate::asm::variables!(@in $left.after($words); $($rest)*);
    };
    (@in $left:expr; $(#[$doc:meta])* $vis:vis $name:ident $([$words:expr])?, $($rest:tt)*) => {
        $(#[$doc])* $vis const $name: $crate::asm::Var = $crate::asm::Var($left.start);
        $crate::asm::variables!(@in $left.after(1 $(* $words)?); $($rest)*);
    };
    ($block:expr; $($all:tt)*) => {
        impl $crate::asm::Taken for $crate::asm::Place<{ $block.start }, { $block.end }> {}
        $crate::asm::variables!(@in $block; $($all)*);
    };
}
pub(crate) use variables;

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: Block = Block::between(2000, 2048);
    variables! { BLOCK; ONE, THREE[3], INNER{2}, }
    variables! { INNER; FIRST, LAST, }

    #[test]
    fn variables_follow_each_other_and_may_fill_their_block() {
        let places = [ONE, THREE, FIRST, LAST].map(|it| it.0);
        assert_eq!(places, [2000, 2008, 2032, 2040]);
    }

    /// The macro does the same in a constant, where a panic is the compiler's error.
    #[test]
    #[should_panic = "overflow their block"]
    fn one_word_more_is_refused() {
        INNER.after(2).after(1);
    }
}
