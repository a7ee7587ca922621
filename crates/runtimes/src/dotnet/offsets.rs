//! From an offset in a method's native code to one in its IL.

use std::os::unix::fs::FileExt;

use crate::bytes::number;
use crate::memory::Memory;

/// The most bytes of one method's map.
const MAX_MAP: u64 = 1 << 20;
/// Offsets of IL are stored this much higher. Below that are an epilogue, a prologue, and code of no origin.
const BIAS: u64 = 3;
const PROLOGUE: u64 = 1;

/// Numbers of three bits a nibble, the highest first.
struct Nibbles<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Nibbles<'_> {
    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for _ in 0..11 {
            let nibble = u64::from(self.bytes.get(self.at / 2)? >> (self.at % 2 * 4));
            (number, self.at) = (number << 3 | nibble & 7, self.at + 1);
            if nibble & 8 == 0 {
                return Some(number);
            }
        }
        None
    }

    fn bytes_taken(&self) -> usize {
        self.at.div_ceil(2)
    }
}

/// The map follows the places of a first tier's variables, and what a debugger may have asked for.
fn read_map(memory: &dyn FileExt, version: u32, debug_info: u64) -> Option<Vec<u8>> {
    let (flags, mut at) = (memory.number(debug_info, 0, 1)?, debug_info.checked_add(1)?);
    if flags & 1 != 0 {
        let count = if version >= 10 { 16 } else { 8 };
        at = at.checked_add(count + 24 + 4 * memory.number(at, count, 4)?)?;
    }
    if flags & 2 != 0 {
        at = at.checked_add(4 + memory.number(at, 0, 4)?)?;
    }
    let mut sizes = Nibbles {
        bytes: &memory.some_bytes(at, 16),
        at: 0,
    };
    let (size, _of_variables) = (sizes.number().filter(|&it| it <= MAX_MAP)?, sizes.number()?);
    memory.bytes(at.checked_add(sizes.bytes_taken() as u64)?, size as usize)
}

/// Each entry's distance from the last in native code, and its offset in IL. From 10 on they have one width, after two bits.
fn entries(map: &[u8], are_packed: bool) -> Option<Vec<(u64, u64)>> {
    let mut nibbles = Nibbles { bytes: map, at: 0 };
    let count = nibbles.number()?;
    if !are_packed {
        let mut entry =
            || Some((nibbles.number()?, nibbles.number()?)).filter(|_| nibbles.number().is_some());
        return (0..count).map(|_| entry()).collect();
    }
    let [native, il] = [nibbles.number()? + 1, nibbles.number()? + 1];
    let packed = map
        .get(nibbles.bytes_taken()..)
        .filter(|_| native.max(il) <= 32)?;
    let bits = |start: u64, width: u64| {
        let bytes = number(packed, start / 8, (start % 8 + width).div_ceil(8) as usize)?;
        Some(bytes >> (start % 8) & ((1 << width) - 1))
    };
    let starts = (0..count).map(|it| it * (2 + native + il) + 2);
    starts
        .map(|it| bits(it, native).zip(bits(it + native, il)))
        .collect()
}

pub fn il_offset(memory: &dyn FileExt, version: u32, debug_info: u64, offset: u64) -> Option<u32> {
    let (mut native, mut found) = (0, None);
    for (distance, il) in entries(&read_map(memory, version, debug_info)?, version >= 10)? {
        native += distance;
        match il {
            _ if native > offset => break,
            PROLOGUE => found = Some(0),
            BIAS.. => found = u32::try_from(il - BIAS).ok(),
            _ => {}
        }
    }
    found
}
