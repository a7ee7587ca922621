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

    /// Fills `code` with the bytes at `address`, or returns false if they cannot be had.
    fn read_code(&mut self, address: u64, code: &mut [u8]) -> Result<bool, Self::Pending>;
}
