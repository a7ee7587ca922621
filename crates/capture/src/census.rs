//! The counters of a census: the bytes that glibc's allocator has given out in a process, by the size of the blocks.
//!
//! A class has a counter once it has changed notably, and that has its first value too.

/// Their category.
pub const CATEGORY: &str = "glibc's heap";
/// The name of the one for all sizes. Each census writes it.
pub const IN_USE: &str = "Heap in use";
/// Each size of a small block is a class, and then each eighth of a doubling. Blocks of 128 KiB may be mappings, and have none.
pub const CLASSES: usize = 121;

const SMALL: u64 = 1024;
const STEP: u64 = 16;
const HEADER: u64 = 8;

/// The bytes that the allocator takes for a block of this size, unless what is left of a free one is too small to keep.
pub fn chunk(size: u64) -> u64 {
    (size.saturating_add(HEADER + STEP - 1) / STEP * STEP).max(2 * STEP)
}

/// The class of a chunk of this size.
pub fn class(chunk: u64) -> Option<usize> {
    let class = match chunk {
        ..=SMALL => chunk / STEP,
        _ => {
            let doubling = (chunk - 1).ilog2();
            let eighth = (chunk - 1) >> (doubling - 3) & 7;
            SMALL / STEP + 1 + 8 * u64::from(doubling - SMALL.ilog2()) + eighth
        }
    };
    Some(class as usize).filter(|&it| it < CLASSES)
}

/// The name of a class's counter.
pub fn name(class: usize) -> String {
    let largest = match (class as u64).checked_sub(SMALL / STEP + 1) {
        None => class as u64 * STEP,
        Some(above) => (SMALL / 8 * (9 + above % 8)) << (above / 8),
    };
    format!("Blocks near {} bytes", largest.saturating_sub(HEADER))
}

/// The class that has this name.
pub fn class_named(name: &str) -> Option<usize> {
    let size = name.strip_prefix("Blocks near ")?.strip_suffix(" bytes")?;
    class(chunk(size.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_its_name_and_its_sizes() {
        assert!((2..CLASSES).all(|it| class_named(&name(it)) == Some(it)));
        let names = [0, 24, 25, 600, 1016, 1017, 131_064].map(|it| class(chunk(it)).map(name));
        let expected = [24, 24, 40, 600, 1016, 1144, 131_064];
        assert_eq!(
            names,
            expected.map(|it| Some(format!("Blocks near {it} bytes")))
        );
        assert_eq!([131_065, u64::MAX].map(|it| class(chunk(it))), [None; 2]);
    }
}
