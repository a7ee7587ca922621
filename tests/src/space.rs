//! The simplest address space for the walker: files held whole in memory.

use std::convert::Infallible;
use std::io::Cursor;
use std::ops::Range;

use unspool_unwind::{AddressSpace, Image, Place};

/// One executable mapping.
pub struct Mapped {
    /// Its addresses.
    pub range: Range<u64>,
    /// The file offset of the first.
    pub offset: u64,
    /// The whole file.
    pub bytes: Vec<u8>,
    image: Option<Image>,
}

/// The mappings of one process.
#[derive(Default)]
pub struct Space(pub Vec<Mapped>);

impl Space {
    /// Maps a file. One that is not ELF stands for generated code.
    pub fn map(&mut self, range: Range<u64>, offset: u64, bytes: Vec<u8>) {
        let image = Image::read(Cursor::new(&bytes));
        self.0.push(Mapped {
            range,
            offset,
            bytes,
            image,
        });
    }

    /// Maps the code of a file where its headers say, plus `bias`.
    pub fn load(&mut self, bias: u64, bytes: &[u8]) {
        let segments = Image::read(Cursor::new(bytes)).map(|image| image.segments.to_vec());
        for segment in segments
            .unwrap_or_default()
            .iter()
            .filter(|segment| segment.executable)
        {
            let start = bias.wrapping_add(segment.address);
            self.map(
                start..start.saturating_add(segment.size),
                segment.offset,
                bytes.to_vec(),
            );
        }
    }

    /// The mapping that holds an address, and the address's file offset.
    pub fn find(&self, address: u64) -> Option<(&Mapped, u64)> {
        let mapped = self
            .0
            .iter()
            .find(|mapped| mapped.range.contains(&address))?;
        Some((
            mapped,
            mapped.offset.wrapping_add(address - mapped.range.start),
        ))
    }
}

impl AddressSpace for Space {
    type Pending = Infallible;

    fn locate(&mut self, address: u64) -> Result<Place<'_>, Infallible> {
        Ok(match self.find(address) {
            Some((
                Mapped {
                    image: Some(image), ..
                },
                offset,
            )) => image
                .address_of(offset)
                .map_or(Place::Unmapped, |address| Place::File { image, address }),
            Some(_) => Place::Generated,
            None => Place::Unmapped,
        })
    }

    fn read_code(&mut self, address: u64, code: &mut [u8]) -> Result<bool, Infallible> {
        let last = (code.len() as u64).saturating_sub(1);
        let found = self.find(address).or_else(|| {
            let (mapped, offset) = self.find(address.checked_add(last)?)?;
            Some((mapped, offset.checked_sub(last)?))
        });
        let bytes = found
            .and_then(|(mapped, offset)| mapped.bytes.get(offset as usize..)?.get(..code.len()));
        Ok(bytes.map(|bytes| code.copy_from_slice(bytes)).is_some())
    }
}
