//! What must hold of each of our parsers on any bytes. Property tests and `cargo fuzz` share these.

use std::os::unix::fs::FileExt;

use unspool_broker::maps;
use unspool_broker::protocol::{self, Request, Status};
use unspool_capture::{Capture, StreamReader, Writer, bundle};
use unspool_perf::record::{Record, Sample};
use unspool_perf::{Layout, Merger, Source};
use unspool_symtab::{Focus, Names, SymbolTable};
use unspool_unwind::{Arch, Collected, GoThread, Piece, Snapshot, SpaceKey, Walker};

use crate::ring::{memory_file, ring_holding};
use crate::space::Space;

/// The frames after a good header tile the input, and a stream gives the same ones as a file.
pub fn capture(input: &[u8]) {
    let bytes = [&Writer::new(Vec::new(), 0).unwrap().into_inner(), input].concat();
    let mut stream = StreamReader::new();
    stream.feed(&bytes);
    let capture = Capture::from_bytes(bytes).unwrap();
    let mut total = 0;
    for frame in capture.frames() {
        total += frame.raw.len();
        assert_eq!(
            stream.next_frame().unwrap().map(|streamed| streamed.raw),
            Some(frame.raw)
        );
        drop((
            format!("{frame:?}"),
            unspool_capture::Totals::from_frame(&frame),
        ));
    }
    assert!(total <= input.len());
    unspool_symbols::Index::new(&capture).account.warnings();
    let _ = (
        bundle::decode_names(input),
        bundle::decode_symbols(input, unspool_capture::ByteOrder::NATIVE),
    );
}

/// The first bytes choose a layout, and the rest fill a ring. Reading it ends, in time order.
pub fn records(input: &[u8]) {
    let Some(([a, b, c, format, wrap, ..], bytes)) = input.split_first_chunk::<8>() else {
        return;
    };
    let layout = Layout {
        sample_type: Layout::sysprof().sample_type ^ u64::from(u32::from_le_bytes([*a, *b, *c, 0])),
        read_format: (*format).into(),
        sample_id_all: format & 0x80 == 0,
        courier: Some(crate::ring::COURIER),
        ..Layout::sysprof()
    };
    if let Record::Sample(sample) = Record::decode(&layout, bytes) {
        assert!(
            sample
                .user
                .is_none_or(|user| user.stack.len() <= user.stack_room)
        );
    }
    let source = |cpu| Source {
        ring: ring_holding(bytes, 0, usize::from(*wrap) * 8),
        layout,
        cpu,
    };
    let mut merger = Merger::new(vec![source(0), source(1)]);
    let (mut taken, mut latest) = (0, 0);
    for _ in 0..2 {
        merger.begin_batch(|_| {});
        merger.make_room();
        merger.for_each_pending(|_| {});
        while let Some(entry) = merger.peek() {
            assert!(entry.time >= latest);
            if let Record::Sample(Sample {
                delivery: Some(it), ..
            }) = entry.record
            {
                assert!(it.pieces().map(|it| 8 + it.1.len()).sum::<usize>() <= it.bytes.len());
            }
            (taken, latest) = (taken + 1, entry.time);
            merger.advance();
        }
        merger.end_batch();
    }
    assert!(taken <= 2 * (bytes.len() / 8));
}

/// A line that parses is printed and parsed again to the same mapping.
pub fn maps(input: &[u8]) {
    for line in maps::parse(input) {
        let maps::Line {
            start,
            end,
            offset,
            inode,
            ..
        } = line;
        let mode = if line.executable { "r-xp" } else { "r--p" };
        let head = format!(
            "{start:x}-{end:x} {mode} {offset:08x} {:02x}:{:02x} {}   ",
            inode.major, inode.minor, inode.number
        );
        assert_eq!(
            maps::Line::parse(&[head.as_bytes(), line.printed_path].concat()),
            Some(line)
        );
        assert!(start < end && line.path().len() <= line.printed_path.len());
    }
}

/// No line gives more than one mount, and unescaping never makes a path longer.
pub fn mountinfo(input: &[u8]) {
    let mounts = unspool_symbols::parse_mountinfo(input);
    assert!(mounts.len() <= input.split(|&byte| byte == b'\n').count());
    for mount in mounts {
        assert!(mount.layers().len() <= input.len());
        assert!(mount.point.as_os_str().len() + mount.root.as_os_str().len() <= input.len());
    }
}

/// A message that decodes holds no more than its bytes did, and survives being sent.
pub fn messages(input: &[u8]) {
    let input = &input[..input.len().min(protocol::MAX_MESSAGE_SIZE)];
    if let Ok(Status::Failed(text)) = protocol::decode(input) {
        assert!(text.len() < input.len());
    }
    if let Ok(request) = protocol::decode::<Request>(input) {
        let (ours, theirs) = protocol::Channel::pair().unwrap();
        ours.send(&request, &[]).unwrap();
        assert_eq!(theirs.receive().unwrap(), Some(request));
    }
}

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
fn walk(arch: Arch, space: &mut Space, input: &[u8]) {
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
    let snapshot = Snapshot {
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

const ARCHES: [Arch; 3] = [Arch::X86_64, Arch::X86, Arch::Aarch64];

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

/// The same holds for any bytes as an ELF file, whose symbols can be sought too.
pub fn elf(input: &[u8]) {
    let _ = SymbolTable::parse(input);
    if let Ok(image) = unspool_unwind::Image::read(std::io::Cursor::new(input)) {
        let starts = (0..input.len() as u64).step_by(96);
        let spans: &Vec<_> = &starts.map(|start| start..start + 32).collect();
        let unwind_ranges = image.functions_around(spans);
        let file = memory_file();
        file.write_all_at(input, 0).unwrap();
        let _ = unspool_symtab::find_embedded(&file, [0, 1].into_iter(), &(0..u64::MAX));
        let _ = unspool_runtimes::Recognised::of(&file).map(|it| it.start(0, 0));
        let focus = Focus::new(spans);
        for names in [None, Some(&focus)].map(|known| Names::read(&file, 0, known)) {
            let _ = names.map(|names| names.into_table(&focus, &unwind_ranges));
        }
    }
    let mut space = Space::default();
    space.load(0, input);
    for arch in ARCHES {
        walk(arch, &mut space, &input[input.len().saturating_sub(128)..]);
    }
}
