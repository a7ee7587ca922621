//! A section that is read piece by piece. Fresh memory for all of a compiler's symbols would cost
//! more than sifting them.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::Pod;

use crate::strings::{MAX_MANGLED, name_at};

const PIECE_SIZE: usize = 32 << 10;
/// Nearly every name ends within this many bytes.
const USUAL_NAME_LEN: usize = 256;

pub enum Window<'a> {
    Whole(&'a [u8]),
    Moving {
        file: &'a File,
        /// The section's offset in the file, and its size.
        extent: (u64, usize),
        piece: Vec<u8>,
        piece_start: usize,
    },
}

impl<'a> Window<'a> {
    pub fn onto(file: &'a File, offset: u64, size: usize) -> Self {
        Self::Moving {
            file,
            extent: (offset, size),
            piece: Vec::new(),
            piece_start: 0,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Moving { extent, .. } => extent.1,
        }
    }

    /// The bytes from `start` on: at least `wanted` of them, unless the section ends first.
    #[inline]
    pub fn at(&mut self, start: usize, wanted: usize) -> Option<&[u8]> {
        match self {
            Self::Whole(bytes) => bytes.get(start..),
            Self::Moving {
                file,
                extent: (offset, size),
                piece,
                piece_start,
            } => {
                let left = size.checked_sub(start)?;
                if start < *piece_start || start + wanted.min(left) > *piece_start + piece.len() {
                    piece.resize(wanted.max(PIECE_SIZE).min(left), 0);
                    *piece_start = start;
                    let position = offset.saturating_add(start as u64);
                    if file.read_exact_at(piece, position).is_err() {
                        (*size, *piece) = (0, Vec::new());
                        return None;
                    }
                }
                piece.get(start - *piece_start..)
            }
        }
    }

    /// One of an array of `T`.
    #[inline]
    pub fn item<T: Pod>(&mut self, index: u32) -> Option<T> {
        let bytes = self.at(size_of::<T>().checked_mul(index as usize)?, size_of::<T>())?;
        Some(*object::pod::from_bytes(bytes).ok()?.0)
    }

    pub fn items<T: Pod>(&mut self) -> impl Iterator<Item = (u32, T)> {
        (0..u32::MAX).map_while(|index| Some((index, self.item(index)?)))
    }

    /// One of a table of strings.
    pub fn name(&mut self, offset: u32) -> Option<&[u8]> {
        let start = self.at(offset as usize, USUAL_NAME_LEN)?;
        let is_usual = start[..start.len().min(USUAL_NAME_LEN)].contains(&0);
        let wanted = if is_usual { 1 } else { MAX_MANGLED };
        name_at(self.at(offset as usize, wanted)?, 0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn names_of_any_length_are_read_in_any_order() {
        let (mut strings, mut names) = (vec![0], Vec::new());
        for length in (1..MAX_MANGLED).step_by(1777) {
            let name = vec![b'a' + (length % 26) as u8; length];
            names.push((strings.len() as u32, name.clone()));
            strings.extend(name.into_iter().chain([0]));
        }
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[b"before", &strings[..], b"after"].concat())
            .unwrap();
        let mut window = Window::onto(&file, 6, strings.len());
        for (offset, name) in names.iter().chain(names.iter().rev()) {
            assert_eq!(window.name(*offset), Some(&name[..]));
        }
        assert_eq!(window.name(strings.len() as u32), None);
        assert_eq!(
            Window::onto(&file, 6, strings.len() + 6).at(0, usize::MAX),
            None
        );
    }
}
