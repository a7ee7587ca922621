//! Where a C library keeps the values of `pthread_setspecific`, of which a runtime's record of a
//! thread is one. No interface fixes the place, so it is taken from the library's own file.

use std::fs::File;

use unspool_bpf::hints::Specifics;

use crate::Exports;

/// musl's `pthread_getspecific` is four or five instructions.
const MAX_CODE: usize = 32;

/// None unless the file is a C library that tells.
pub fn specifics_of(file: &File) -> Option<Specifics> {
    let library = Exports::of(file)?;
    let function = library.find("pthread_getspecific")?;
    by_descriptors(&library).or_else(|| {
        let code = library.bytes::<MAX_CODE>(function.start)?;
        let offset = match library.is_for_arm() {
            true => array_on_arm(&code),
            false => array_on_x86(&code),
        };
        Specifics::new(offset?, false)
    })
}

/// From 2.34 on, glibc exports what it tells debuggers. A member has its bits, count and offset.
fn by_descriptors(library: &Exports<'_>) -> Option<Specifics> {
    let number = |name: &str, index: u64| {
        let address = library.find(name)?.start.checked_add(4 * index)?;
        Some(i64::from(u32::from_le_bytes(library.bytes(address)?)))
    };
    let entry_size = number("_thread_db_sizeof_pthread_key_data", 0)?;
    let entry = (entry_size, number("_thread_db_pthread_key_data_data", 2)?);
    // The thread pointer is at the record's start on x86, and at its end on aarch64.
    let pointer = match library.is_for_arm() {
        true => number("_thread_db_sizeof_pthread", 0)?,
        false => 0,
    };
    let offset = number("_thread_db_pthread_specific", 2)? - pointer;
    Specifics::new(offset, true).filter(|_| entry == (16, 8))
}

/// The offset from the thread pointer of `array`, if the code is just `return array[key]`.
fn array_on_arm(code: &[u8]) -> Option<i64> {
    const RET: u32 = 0xd65f_03c0;
    let is_hint = |it: &u32| it & 0xffff_f01f == 0xd503_201f;
    // mov wN, w0
    let widens_key = |it: &u32| it & !31 == 0x2a00_03e0;
    let words = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let mut words = words.filter(|it| !is_hint(it) && !widens_key(it));
    let (pointer, load, element) = (words.next()?, words.next()?, words.next()?);
    let (target, base) = (|it: u32| it & 31, |it: u32| it >> 5 & 31);
    // mrs xA, tpidr_el0; ldur xB, [xA, #offset]; ldr x0, [xB, key, #3]; ret
    let fits = pointer & !31 == 0xd53b_d040
        && load & 0xffe0_0c00 == 0xf840_0000
        && element & 0xffe0_1c1f == 0xf860_1800
        && (base(load), base(element)) == (target(pointer), target(load))
        && words.next()? == RET;
    fits.then_some(((load << 11) as i32 >> 23).into())
}

/// As [`array_on_arm`].
fn array_on_x86(mut code: &[u8]) -> Option<i64> {
    let number = |bytes: [u8; 4]| Some(i64::from(i32::from_le_bytes(bytes)));
    let (target, base) = (|modrm: u8| modrm >> 3 & 7, |modrm: u8| modrm & 7);
    // The register that holds the thread pointer, and the one that holds the array, with its offset.
    let (mut pointer, mut array) = (None, None);
    loop {
        code = match *code {
            // endbr64; and moves that widen the key or keep a frame pointer
            [0xf3, 0x0f, 0x1e, 0xfa, ref rest @ ..]
            | [0x89, 0xc0..=0xff, ref rest @ ..]
            | [0x55, 0x48, 0x89, 0xe5, ref rest @ ..]
            | [0x5d, ref rest @ ..] => rest,
            // mov %fs:offset, A. The word at 0 is the thread pointer itself.
            [0x64, 0x48, 0x8b, modrm, 0x25, a, b, c, d, ref rest @ ..] => {
                match number([a, b, c, d])? {
                    0 => pointer = Some(target(modrm)),
                    offset => array = Some((target(modrm), offset)),
                }
                rest
            }
            // mov offset(A), B
            [0x48, 0x8b, modrm @ 0x40..0x80, byte, ref rest @ ..]
                if pointer == Some(base(modrm)) =>
            {
                array = Some((target(modrm), (byte as i8).into()));
                rest
            }
            [0x48, 0x8b, modrm @ 0x80..0xc0, a, b, c, d, ref rest @ ..]
                if pointer == Some(base(modrm)) =>
            {
                array = Some((target(modrm), number([a, b, c, d])?));
                rest
            }
            // mov (B,key,8), %rax
            [0x48, 0x8b, 0x04, sib @ 0xc0..=0xff, 0xc3 | 0x5d, ..] => {
                return array.filter(|it| it.0 == base(sib)).map(|it| it.1);
            }
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn an_offset_is_read_back_and_other_code_gives_none(
            offset in -256..256_i32,
            mut other in prop::collection::vec(any::<u8>(), 0..MAX_CODE),
        ) {
            let load = 0xf840_0021 | (offset as u32 & 511) << 12;
            let arm = [0xd53b_d041, load, 0xf860_5820, 0xd65f_03c0].map(u32::to_le_bytes);
            let x86 = [
                &b"\x64\x48\x8b\x04\x25\0\0\0\0\x48\x8b\x80"[..],
                &offset.to_le_bytes(),
                b"\x48\x8b\x04\xf8\xc3",
            ];
            prop_assert_eq!(array_on_arm(arm.as_flattened()), Some(offset.into()));
            prop_assert_eq!(array_on_x86(&x86.concat()), Some(offset.into()));
            prop_assert_eq!((array_on_arm(&other), array_on_x86(&other)), (None, None));
            other.splice(..0, x86[0].iter().copied());
            prop_assert_eq!(array_on_x86(&other), None);
        }
    }
}
