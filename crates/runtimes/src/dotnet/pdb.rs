//! The files and lines in a portable PDB.

use std::io;
use std::os::unix::fs::FileExt;

use super::metadata::{DOCUMENT, METHOD_LINES, Metadata, Tables, take_number};
use super::talk::SourcePlace;
use crate::memory::Memory;

/// The most bytes of one, of all that are kept for a process, and of a path.
pub const MAX_PDB: u64 = 64 << 20;
pub const MAX_PDBS: usize = 256 << 20;
const MAX_PATH: usize = 4096;

struct Contents(Vec<u8>);

impl FileExt for Contents {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(
            &mut self.0.get(offset as usize..).unwrap_or_default(),
            bytes,
        )
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub struct Pdb(Metadata, Contents);

fn take_unsigned(bytes: &mut &[u8]) -> Option<u64> {
    take_number(bytes).map(|it| it.0)
}

/// Its sign is its lowest bit.
fn take_signed(bytes: &mut &[u8]) -> Option<i64> {
    take_number(bytes)
        .map(|(number, bits)| (number >> 1) as i64 - (((number & 1) as i64) << (bits - 1)))
}

/// The offset in IL, the document and the line of each statement. Those that the compiler has hidden are left out.
fn points(mut bytes: &[u8], mut document: u64) -> Option<Vec<(u64, u64, u32)>> {
    let (bytes, mut points) = (&mut bytes, Vec::new());
    let _signature = take_unsigned(bytes)?;
    if document == 0 {
        document = take_unsigned(bytes)?;
    }
    let (mut offset, mut line) = (None, None::<i64>);
    while let Some(distance) = take_unsigned(bytes) {
        if distance == 0 && offset.is_some() {
            document = take_unsigned(bytes)?;
            continue;
        }
        let here = *offset.insert(offset.unwrap_or(0) + distance);
        if [take_unsigned(bytes)?, take_unsigned(bytes)?] != [0, 0] {
            let new = match line {
                Some(last) => last + take_signed(bytes)?,
                None => take_unsigned(bytes)? as i64,
            };
            let _column = take_unsigned(bytes)?;
            points.push((here, document, *line.insert(new) as u32));
        }
    }
    Some(points)
}

impl Pdb {
    /// None unless it has this id. One of another build would have other lines.
    pub fn parse(bytes: Vec<u8>, id: [u8; 16]) -> Option<Self> {
        let contents = Contents(bytes);
        let memory: &dyn FileExt = &contents;
        let metadata = Metadata::at(memory, 0)?;
        (memory.bytes(metadata.pdb_id?, id.len())? == id).then_some(Self(metadata, contents))
    }

    pub fn size(&self) -> usize {
        self.1.0.len()
    }

    /// A path is a separator, and the blobs that it stands between.
    fn path(&self, document: u64) -> Option<Vec<u8>> {
        let tables = Tables(&self.0, &self.1);
        let name = tables.blob(tables.cell(DOCUMENT, document, 0)?)?;
        let (&separator, mut parts) = name.split_first()?;
        let mut path = tables.blob(take_unsigned(&mut parts)?)?;
        while let Some(part) = take_unsigned(&mut parts).filter(|_| path.len() < MAX_PATH) {
            path.extend((separator != 0).then_some(separator));
            path.extend(tables.blob(part)?);
        }
        Some(path).filter(|it| it.len() < MAX_PATH)
    }

    /// The place of the method in this row, at an offset of its IL.
    pub fn place(&self, row: u32, offset: Option<u32>) -> Option<SourcePlace> {
        let tables = Tables(&self.0, &self.1);
        let [document, blob] = [0, 1].map(|it| tables.cell(METHOD_LINES, row.into(), it));
        let points = points(&tables.blob(blob?)?, document?)?;
        let first = points.first()?;
        let here = offset.map(|offset| {
            points
                .iter()
                .rfind(|it| it.0 <= offset.into())
                .unwrap_or(first)
        });
        Some(SourcePlace {
            file: self.path(first.1)?,
            first_line: points
                .iter()
                .filter(|it| it.1 == first.1)
                .map(|it| it.2)
                .min()?,
            line: here.filter(|it| it.1 == first.1).map_or(0, |it| it.2),
        })
    }
}
