//! Addresses that are made up for code whose names are already known, so that no program is needed to read them.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::bundle::{NamesReader, push_text};
use crate::{Error, JitNames, Role, Stamp, Writer};

/// The path of the bundled file. It is little-endian on every machine.
pub const PATH: &str = "__unspool_places__";

const MAGIC: &[u8] = b"unspool places 1\0";
/// Readers tell the kernel's frames by their addresses. No kernel has code here.
const FIRST_IN_KERNEL: u64 = 0xff01 << 48;

/// Whose code a [`Place`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A program's or a library's.
    #[default]
    User,
    /// The kernel's.
    Kernel,
    /// A runtime's. Such a place has one frame, and no library.
    Runtime(Role),
}

/// One function at a [`Place`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PlaceFrame {
    /// Its name, demangled.
    pub name: String,
    /// Its source file, or nothing.
    pub file: String,
    /// The line, or 0.
    pub line: u32,
    /// Whether this is a part that the compiler has split off it.
    pub is_part: bool,
}

/// What an address stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    /// Whose code it is.
    pub owner: Owner,
    /// The path of its program or library, or nothing.
    pub library: String,
    /// For a runtime's function: the line on which it starts, or 0.
    pub first_line: u32,
    /// Outermost first. The others are inlined into it.
    pub frames: Vec<PlaceFrame>,
}

/// The places of a capture that is being written.
#[derive(Debug, Default)]
pub struct Places(FxHashMap<Place, u64>);

impl Places {
    /// The address of a place, which is the same each time.
    pub fn address(&mut self, place: Place) -> u64 {
        let first = match place.owner {
            Owner::Kernel => FIRST_IN_KERNEL,
            _ => JitNames::FIRST_ADDRESS,
        };
        let next = first + self.0.len() as u64 + 1;
        *self.0.entry(place).or_insert(next)
    }

    /// Bundles them, with some more whose addresses are not made up.
    pub fn write(
        self,
        more: Vec<(Place, u64)>,
        stamp: Stamp,
        out: &mut Writer<impl Write>,
    ) -> io::Result<()> {
        let (mut all, mut bytes) = (
            Vec::from_iter(self.0.into_iter().chain(more)),
            MAGIC.to_vec(),
        );
        all.sort_unstable_by_key(|it| it.1);
        for (place, address) in all {
            let owner = match place.owner {
                Owner::User => 0,
                Owner::Kernel => 1,
                Owner::Runtime(role) => 2 + role as u64,
            };
            bytes.extend(
                [
                    address,
                    owner,
                    place.first_line.into(),
                    place.frames.len() as u64,
                ]
                .map(u64::to_le_bytes)
                .as_flattened(),
            );
            push_text(&mut bytes, place.library.as_bytes());
            for frame in place.frames {
                bytes
                    .extend((u64::from(frame.line) | u64::from(frame.is_part) << 32).to_le_bytes());
                push_text(&mut bytes, frame.name.as_bytes());
                push_text(&mut bytes, frame.file.as_bytes());
            }
        }
        out.file(stamp, PATH, &bytes)
    }
}

fn next_place(rest: &mut NamesReader<'_>) -> Option<(u64, Place)> {
    let (address, owner, first_line, count) = (
        rest.number()?,
        rest.number()?,
        rest.number()? as u32,
        rest.number()?,
    );
    let owner = match owner {
        0 => Owner::User,
        1 => Owner::Kernel,
        _ => Owner::Runtime(
            Role::ALL
                .get(owner as usize - 2)
                .copied()
                .unwrap_or_default(),
        ),
    };
    let library = rest.string()?;
    let frame = |_| {
        let (word, name, file) = (rest.number()?, rest.string()?, rest.string()?);
        Some(PlaceFrame {
            name,
            file,
            line: word as u32,
            is_part: word >> 32 & 1 != 0,
        })
    };
    let frames = (0..count).map(frame).collect::<Option<_>>()?;
    Some((
        address,
        Place {
            owner,
            library,
            first_line,
            frames,
        },
    ))
}

/// Decodes [`PATH`].
pub fn decode(bytes: &[u8]) -> Result<FxHashMap<u64, Place>, Error> {
    let mut rest = NamesReader(bytes.strip_prefix(MAGIC).ok_or(Error::BadNames)?);
    let all = std::iter::from_fn(|| (!rest.0.is_empty()).then(|| next_place(&mut rest)));
    all.collect::<Option<_>>().ok_or(Error::BadNames)
}
