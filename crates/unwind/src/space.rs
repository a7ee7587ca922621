//! What the walker needs to know of a process.

use crate::rule::Shape;
use crate::tables::Image;

/// What lies at an address.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// No executable mapping.
    Unmapped,
    /// Code that was generated at run time.
    Generated,
    /// A file whose tables cannot be had.
    Unavailable,
    /// Code of an ELF file.
    File {
        /// The file's tables.
        image: &'a Image,
        /// The address in the file's own numbering.
        address: u64,
    },
}

/// A frame in generated code.
#[derive(Clone, Copy)]
pub struct GeneratedFrame<'a> {
    /// How many frames lie further in.
    pub depth: usize,
    /// Its instruction or return address, its stack pointer and its frame pointer.
    pub at: CallerFrame,
    /// Whether its instruction has yet to run, rather than being a return address.
    pub is_interrupted: bool,
    /// Gives a register by its DWARF number. Only the sample's own frame has them.
    pub register: &'a dyn Fn(u16) -> Option<u64>,
    /// What [`Self::word`] reads.
    pub stack: &'a dyn Fn(u64) -> Option<u64>,
}

impl GeneratedFrame<'_> {
    /// A word of the stack, if the sample has it.
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        (self.stack)(address)
    }
}

/// What a runtime says of the record at a frame's frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Voucher {
    /// Nothing.
    None,
    /// It is one of the runtime's, and leads to a caller even where no call precedes the return address.
    Record,
    /// Its function's code is in no file, unless an interpreter runs it. So a return address at the top of
    /// the stack, in a file's code, shows a callee that has no frame.
    RecordOfGenerated,
}

/// A frame that no table covers, once the walker has sought its caller.
#[derive(Clone, Copy)]
pub struct Guessed<'a> {
    /// The frame.
    pub frame: GeneratedFrame<'a>,
    /// Whether its code is in no file.
    pub is_generated: bool,
    /// Whether its frame pointer is at its own record.
    pub has_record: bool,
}

/// The registers of a frame that has made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct CallerFrame {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// What a runtime says of the way out of its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It knows nothing of this code.
    NotMine,
    /// It leads here.
    To(CallerFrame),
    /// It leads here, out of the runtime's code, if a call precedes that address.
    ToNative(CallerFrame),
    /// It probably leads here. The callers count only if the walk ends well.
    Perhaps(CallerFrame),
    /// It probably leads through the nearest return address of an indirect call, below an address in the caller's frame.
    Below {
        /// That address.
        address: u64,
        /// How far below the return address the caller's frame pointer is saved, if it has been changed.
        fp_below: Option<u64>,
    },
    /// It is through the word at this address, which the sample lacks.
    Missing(u64),
    /// It cannot be told at this instant, and a guess would be wrong.
    Unknown,
}

/// The executable mappings of one process.
pub trait AddressSpace {
    /// Something that has to be fetched before the walk can be tried again.
    type Pending;

    /// What lies at `address`. This may be asked of an address that turns out to be no frame.
    fn locate(&mut self, address: u64) -> Result<Place<'_>, Self::Pending>;

    /// Called when no table covers `address`, which is in a file. It is the moment to fetch a
    /// separate debug file, which few files need.
    fn want_more_tables(&mut self, _address: u64) -> Result<(), Self::Pending> {
        Ok(())
    }

    /// Told of the frames that could have been passed without copying them, if the snapshot
    /// [wants that](crate::Collected::wants_shapes).
    fn learn(&mut self, _address: u64, _shape: Shape) {}

    /// Likewise told of where their return addresses were.
    fn learn_slot(&mut self, _slot: u64) {}

    /// Asked for each frame in generated code, before the walker guesses.
    fn leave_generated(&mut self, _frame: &GeneratedFrame) -> Result<Departure, Self::Pending> {
        Ok(Departure::NotMine)
    }

    /// Asked for each frame without tables, before the walker guesses.
    fn vouch(&mut self, _frame: &GeneratedFrame) -> Voucher {
        Voucher::None
    }

    /// Told of each frame that it has guessed at.
    fn pass_guessed(&mut self, _guessed: &Guessed<'_>) {}

    /// Fills `code` with the bytes at `address`, or returns false if they cannot be had.
    fn read_code(&mut self, address: u64, code: &mut [u8]) -> Result<bool, Self::Pending>;
}
