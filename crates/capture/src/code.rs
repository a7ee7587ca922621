//! The names of code that is in no file: a language's functions, and what a JIT has made.

use crate::bytes::Fields;

pub(crate) const PLACE_LEN: usize = 12;

crate::named_enum! {
    /// What sort of frame a [`RuntimeFunction`] is.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Role {
        /// Code that a JIT has named, and of which no more is known.
        #[default]
        Generated = "generated",
        /// A function of Python, Java or the like.
        Language = "language",
        /// Code that a runtime has made for its own purposes.
        Stub = "stub",
        /// No function: it stands where frames could not be read.
        Gap = "gap",
        /// A function of a language, or one that was inlined into it: its runtime has kept no record.
        Enclosing = "enclosing",
        /// No function: it stands where a task was started, or says what that waits for.
        Task = "task",
        /// No function: the frames further out were read apart from those further in, at about the same time.
        Seam = "seam",
    }
}

/// A function that is in no ELF file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RuntimeFunction<'a> {
    /// What sort it is.
    pub role: Role,
    /// Its name, with that of its class.
    pub name: &'a [u8],
    /// The file of its source, or empty.
    pub file: &'a [u8],
    /// The line on which it starts, or 0.
    pub first_line: u32,
}

impl<'a> RuntimeFunction<'a> {
    /// One whose source is not known.
    pub fn new(role: Role, name: &'a [u8]) -> Self {
        Self {
            role,
            name,
            ..Self::default()
        }
    }

    /// The same, with the place of its source.
    pub fn defined_at(self, file: &'a [u8], first_line: u32) -> Self {
        Self {
            file,
            first_line,
            ..self
        }
    }
}

/// Addresses that are in one function: in the stamp's process from its time on, or everywhere if
/// they are [made up](crate::JitNames::FIRST_ADDRESS).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Code<'a> {
    /// The function.
    pub function: RuntimeFunction<'a>,
    pub(crate) places: Fields<'a>,
}

impl<'a> Code<'a> {
    /// Each address with its line, or 0. A return address is given one byte back.
    pub fn places(&self) -> impl Iterator<Item = (u64, u32)> + use<'a> {
        (self.places.records(PLACE_LEN)).filter_map(|place| Some((place.u64(0)?, place.u32(8)?)))
    }
}
