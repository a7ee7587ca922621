//! Unwind tables, code and stacks.

use unspool_unwind::{Arch, Collected, GoThread, Piece, SpaceKey, ThreadState, Walker};

use crate::space::Space;

const CODE: u64 = 0x1_0000;
const STACK: u64 = 0x7000_0000;

/// An ELF file with one segment, whose first 256 bytes of `code` have these CFI instructions.
fn elf_with_cfi(arch: Arch, is_signal_frame: bool, instructions: &[u8], code: &[u8]) -> Vec<u8> {
    const HEADER: u32 = 0x100;
    const TEXT: u32 = 0x1000;
    let (machine, word, return_column) = match arch {
        Arch::X86_64 => (62, 8, 16),
        Arch::X86 => (3, 4, 8),
        Arch::Aarch64 => (183, 8, 30),
    };
    let pack = |fields: &[(u64, usize)]| {
        fields
            .iter()
            .flat_map(|&(value, size)| value.to_le_bytes()[..size].to_vec())
            .collect::<Vec<u8>>()
    };
    let segment = |kind, offset: u64, size: u64| {
        let (flags_64, flags_32) = if word == 8 { (4, 0) } else { (0, 4) };
        let numbers =
            [offset, CODE - u64::from(TEXT) + offset, 0, size, size].map(|value| (value, word));
        pack(
            &[
                &[(kind, 4), (5, flags_64)],
                &numbers[..],
                &[(5, flags_32), (1, word)],
            ]
            .concat(),
        )
    };
    let (header_size, segment_size) = if word == 8 { (64, 56) } else { (52, 32) };
    let mut file = vec![
        0x7f,
        b'E',
        b'L',
        b'F',
        word as u8 / 4,
        1,
        1,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
    ];
    file.extend(pack(&[
        (2, 2),
        (machine, 2),
        (1, 4),
        (0, word),
        (header_size, word),
        (0, word),
        (0, 4),
    ]));
    file.extend(pack(&[(header_size, 2), (segment_size, 2), (2, 2), (0, 6)]));
    file.extend(
        [
            segment(1, 0, u64::from(TEXT) + 512),
            segment(0x6474_e550, HEADER.into(), 8),
        ]
        .concat(),
    );
    file.resize(HEADER as usize, 0);
    file.extend([1, 0x1b, 0xff, 0xff, 4, 0, 0, 0]);

    let entry = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
    let augmentation: &[u8] = if is_signal_frame { b"zRS\0" } else { b"zR\0" };
    let common = entry(
        &[
            &[0, 0, 0, 0, 1],
            augmentation,
            &[1, 0x80 - word as u8, return_column, 1, 0x03],
        ]
        .concat(),
    );
    let head = pack(&[(common.len() as u64 + 4, 4), (CODE, 4), (256, 4), (0, 1)]);
    file.extend([common, entry(&[&head, instructions].concat())].concat());
    file.resize(TEXT as usize, 0);
    file.extend(code.iter().cycle().take(512));
    file.resize(TEXT as usize + 512, 0);
    file
}

/// Walks a stack whose words mostly point at code or at the stack, since random ones lead nowhere.
pub(super) fn walk(arch: Arch, space: &mut Space, input: &[u8]) {
    let word = if arch == Arch::X86 { 4 } else { 8 };
    let code = space
        .0
        .first()
        .map_or(CODE, |mapped| mapped.range.end.wrapping_sub(512));
    let value = |&[kind, low]: &[u8; 2]| match kind % 4 {
        0 => code.wrapping_add(u64::from(low) * 2),
        1 => STACK + u64::from(low) * word,
        2 => code.wrapping_add(low.into()),
        _ => (i64::from(low as i8) << (kind / 4)) as u64,
    };
    let values: Vec<u64> = input.as_chunks().0.iter().map(value).collect();
    let mut registers: Vec<[u8; 8]> = values
        .iter()
        .cycle()
        .take(33)
        .map(|value| value.to_le_bytes())
        .collect();
    registers.resize(33, [0; 8]);
    registers[if arch == Arch::Aarch64 { 31 } else { 7 }] = STACK.to_le_bytes();
    let stack: Vec<u8> = values
        .iter()
        .flat_map(|value| value.to_le_bytes()[..word as usize].to_vec())
        .collect();
    let chain: Vec<[u8; 8]> = values
        .iter()
        .rev()
        .map(|value| value.to_le_bytes())
        .collect();
    // Every other input comes in pieces, as that of one of Go's threads.
    let piece = |pair: &[u8; 2]| Piece {
        address: STACK + u64::from(pair[0]) * word,
        offset: u32::from(pair[0]) * word as u32,
        len: u32::from(pair[1]),
    };
    let mut pieces: Vec<_> = input.as_chunks().0.iter().map(piece).collect();
    Piece::arrange(&mut pieces);
    let some = |index: usize| values.get(index).copied().unwrap_or(0);
    let go = GoThread {
        low: some(0),
        high: some(1),
        sp: some(2),
        pc: some(3),
        link: some(4),
        fp: some(5),
        system_sp: some(6),
    };
    let collected = Collected {
        code: &[],
        pieces: &pieces,
        top: STACK + stack.len() as u64,
        is_partial: true,
        wants_shapes: true,
        go: Some(go),
    };
    let snapshot = ThreadState {
        is_voluntary: false,
        collected: (input.len() % 2 == 1).then_some(collected),
        arch,
        register_mask: (1 << 33) - 1,
        registers: &registers,
        stack: &stack,
        stack_room: stack.len(),
        chain: &chain,
    };

    thread_local!(static WALKER: std::cell::RefCell<Walker> = Walker::new(48).into());
    let mut key = SpaceKey::default();
    let [cold, warm] = [(); 2].map(|()| {
        let mut frames = vec![0; 64];
        let Ok((count, end)) =
            WALKER.with_borrow_mut(|walker| walker.walk(&snapshot, &mut key, space, &mut frames));
        frames.truncate(count);
        (frames, end)
    });
    assert_eq!(cold, warm, "cached rules changed the stack");
    for (depth, address) in cold.0.iter().enumerate() {
        assert!(
            space
                .find(address.wrapping_sub((depth > 0).into()))
                .is_some(),
            "{address:#x} is not code"
        );
    }
}

pub(super) const ARCHES: [Arch; 3] = [Arch::X86_64, Arch::X86, Arch::Aarch64];

/// Any CFI, code and stack give a walk that ends, holds only code, and is the same from the cache.
pub fn walker(input: &[u8]) {
    let [choice, cfi_size, code_size, rest @ ..] = input else {
        return;
    };
    let (instructions, rest) = rest.split_at(rest.len().min(usize::from(cfi_size % 48)));
    let (code, stack) = rest.split_at(rest.len().min(usize::from(code_size % 32)));
    let arch = ARCHES[usize::from(choice % 3)];
    // Mostly start from the usual first rule of a function, so that the walk gets somewhere.
    let usual: &[u8] = match arch {
        _ if choice & 0xc0 == 0 => &[],
        Arch::X86_64 => &[0x0c, 7, 8, 0x90, 1],
        Arch::X86 => &[0x0c, 4, 4, 0x88, 1],
        Arch::Aarch64 => &[0x0c, 31, 16, 0x9e, 1, 0x9d, 2],
    };
    let mut space = Space::default();
    space.load(
        0,
        &elf_with_cfi(
            arch,
            choice & 0x30 == 0,
            &[usual, instructions].concat(),
            code,
        ),
    );
    assert_eq!(space.0.len(), 1, "the made-up file is sound");
    walk(arch, &mut space, stack);
}
