//! What is written is read back, and lies at the offsets that the format gives.

use std::io::Cursor;

use unspool_capture::bundle::{self, FileNames, NamedFunction, Symbol};
use unspool_capture::*;

const STAMP: Stamp = Stamp {
    time: 0x0102_0304,
    cpu: 3,
    pid: 77,
};

fn capture(write: impl FnOnce(&mut Writer<Vec<u8>>) -> std::io::Result<()>) -> Capture {
    let mut writer = Writer::new(Vec::new(), 5).unwrap();
    write(&mut writer).unwrap();
    Capture::from_bytes(writer.into_inner()).unwrap()
}

/// Only after this do samples have a measure.
fn described(writer: &mut Writer<Vec<u8>>) -> std::io::Result<()> {
    writer.metadata(STAMP, metadata_id::RECORDING, b"")
}

/// Writes one frame, checks its type and `(offset, bytes)` pairs, and binds its body to a pattern.
macro_rules! frame {
    ($($first:ident;)? $kind:literal, $method:ident($($arg:expr),*), [$($at:literal: $bytes:expr),*], $body:pat) => {
        let capture = capture(|writer| {
            $($first(writer)?;)?
            writer.$method(STAMP, $($arg),*)
        });
        let skipped = <[&str]>::len(&[$(stringify!($first))?]);
        let [frame] = capture.frames().skip(skipped).collect::<Vec<_>>()[..] else { panic!("not one frame") };
        assert_eq!((frame.stamp, frame.raw[16]), (STAMP, $kind));
        $(assert!(frame.raw[$at..].starts_with(&$bytes[..]), "type {} at {}", $kind, $at);)*
        let $body = frame.body else { panic!("{frame:?}") };
    };
}

#[test]
fn stacks() {
    let stack = [KERNEL_MARKER, 1, USER_MARKER, 2];
    let read = |addresses: Addresses| addresses.iter().collect::<Vec<_>>();
    frame!(2, measured_sample(9, StackEnd::CopyRanOut, &stack, Measure::default()), [24: 4_u16.to_ne_bytes(), 26: 2_u16.to_ne_bytes(), 40: 1_u64.to_ne_bytes()], Body::Sample(it));
    assert_eq!(
        (it.tid, it.end, read(it.addresses)),
        (9, StackEnd::NotStated, stack.to_vec())
    );
    frame!(14, allocation(9, 64, -1, &stack), [24: 64_u64.to_ne_bytes(), 56: 1_u64.to_ne_bytes()], Body::Allocation(it));
    assert_eq!(
        (it.tid, it.address, it.size, read(it.addresses)),
        (9, 64, -1, stack.to_vec())
    );
    frame!(16, call(9, true, 7, Remarks::default()), [28: 9_i32.to_ne_bytes()], Body::Trace(it));
    assert_eq!(
        (it.tid, it.entering, read(it.addresses)),
        (9, true, vec![7])
    );
    // Sysprof's TRACE has a whole stack, in a sample's layout.
    let traced = capture(|writer| {
        writer.measured_sample(STAMP, 9, StackEnd::Whole, &stack, Measure::default())?;
        writer.get_mut()[HEADER_LEN + 16] = 16;
        Ok(())
    });
    let Some(Body::Trace(it)) = traced.frames().next().map(|it| it.body) else {
        panic!("no trace")
    };
    assert_eq!(
        (it.tid, it.entering, read(it.addresses)),
        (9, true, stack.to_vec())
    );
}

#[test]
fn a_wait_has_a_type_that_sysprof_does_not_count_as_cpu_time() {
    let mut measure = Measure::default();
    measure.weight = 5.try_into().ok();
    frame!(described; 2, measured_sample(9, StackEnd::Whole, &[1], measure), [40: 5_u64.to_ne_bytes()], Body::Sample(it));
    assert_eq!(it.measure, measure);
    (measure.state, measure.ended_ago) = (State::Runnable, 6);
    frame!(described; 129, measured_sample(9, StackEnd::Whole, &[1], measure), [50: 1_u16.to_ne_bytes(), 56: 6_u64.to_ne_bytes()], Body::Sample(it));
    assert_eq!(it.measure, measure);
    measure.state = State::Blocked;
    measure.waker = Some(Waker {
        pid: 7,
        tid: 8,
        name: *b"sixteen letters!",
    });
    frame!(described; 129, measured_sample(9, StackEnd::Whole, &[1], measure), [50: 2_u16.to_ne_bytes(), 68: 8_i32.to_ne_bytes(), 72: b"sixteen"], Body::Sample(it));
    assert_eq!(it.measure, measure);
    (measure.length, measure.awaited, measure.futex) = (3.try_into().ok(), Awaited::Timer, 64);
    measure.relay = Some((11, 2));
    frame!(described; 129, measured_sample(9, StackEnd::Whole, &[1], measure), [88: 3_u64.to_ne_bytes(), 96: 64_u64.to_ne_bytes()], Body::Sample(it));
    assert_eq!(it.measure, measure);
}

#[test]
fn a_span_has_its_length_its_thread_and_a_name() {
    let mut span = Span::new(SpanKind::Counted, 4, 9, 500);
    (span.task, span.count) = (6, 7);
    frame!(described; 134, span(span), [24: 500_u64.to_ne_bytes(), 32: 9_i32.to_ne_bytes(), 40: 7_u32.to_ne_bytes(), 46: 2_u16.to_ne_bytes()], Body::Span(it));
    assert_eq!(it, span);
    let named = capture(|writer| writer.span_name(STAMP, 4, Timing::Marks, "GTK: a frame"));
    let name = named.frames().next().unwrap().span_name().unwrap();
    assert_eq!(
        (name.number, name.timing, &*name.text),
        (4, Timing::Marks, "GTK: a frame")
    );
}

#[test]
fn code_has_a_function_with_its_source_and_a_line_for_each_address() {
    use unspool_capture::{Role, RuntimeFunction};
    let function = RuntimeFunction::new(Role::Language, b"f").defined_at(b"a.py", 3);
    frame!(130, code(&function, &[(7, 4), (9, 5)]), [26: 1_u16.to_ne_bytes(), 44: 9_u64.to_ne_bytes(), 56: b"f\0a.py\0"], Body::Code(it));
    assert_eq!(
        (it.function, Vec::from_iter(it.places())),
        (function, vec![(7, 4), (9, 5)])
    );
}

#[test]
fn processes() {
    frame!(1, frame(1, &[]), [], Body::Timestamp);
    let map = Map {
        start: 1,
        end: 2,
        offset: 3,
        inode: 4,
        path: b"/a \xff",
        build_id: "ab01",
    };
    frame!(3, map(&map), [48: 4_u64.to_ne_bytes(), 56: b"/a \xff\0@ab01\0"], Body::Map(it));
    assert_eq!(it, map);
    frame!(4, process("ls -l"), [24: b"ls -l\0"], Body::Process(b"ls -l"));
    frame!(5, fork(78), [24: 78_i32.to_ne_bytes()], Body::Fork(78));
    frame!(6, exit(), [], Body::Exit);
    let overlay = Overlay {
        layer: 2,
        source: b"/host",
        destination: b"/app",
    };
    let lengths = [5, 4].map(u16::to_ne_bytes).concat();
    frame!(
        15,
        frame(15, &[&[2, 0, 0, 0], &lengths, b"/host\0/app\0"]),
        [],
        Body::Overlay(it)
    );
    assert_eq!(it, overlay);
}

#[test]
fn lists() {
    let names = [
        (JitNames::FIRST_ADDRESS + 1, &b"one"[..]),
        (JitNames::FIRST_ADDRESS + 2, b"b"),
    ];
    frame!(7, jit_map(&names), [36: b"one\0"], Body::JitMap(it));
    assert!(it.iter().eq(names));
    let value = CounterValue::Double(1.5);
    let counter = Counter {
        category: b"RAPL",
        name: b"W",
        description: b"d",
        id: 0x10203,
        value,
    };
    frame!(8, define_counters(&[counter]), [32: b"RAPL\0", 64: b"W\0", 151: [1]], Body::CounterDefinitions(it));
    assert!(it.iter().eq([counter]));
    let values: Vec<_> = (1..=9)
        .map(|id| (id, CounterValue::Integer(-i64::from(id))))
        .collect();
    frame!(9, set_counters(&values), [24: 2_u16.to_ne_bytes(), 128: 9_u32.to_ne_bytes()], Body::CounterValues(it));
    assert!(
        it.iter()
            .map(|(id, bits)| (id, CounterValue::Integer(0).with_bits(bits)))
            .eq(values)
    );
}

#[test]
fn texts() {
    let mark = Mark {
        duration: 8,
        group: b"g",
        name: b"n",
        message: b"m",
    };
    let mut texts = [0; 66];
    (texts[0], texts[24], texts[64]) = (b'g', b'n', b'm');
    frame!(
        10,
        frame(10, &[&8_i64.to_ne_bytes(), &texts]),
        [],
        Body::Mark(it)
    );
    assert_eq!(it, mark);
    frame!(11, metadata("id", "text"), [24: b"id\0", 64: b"text\0"], Body::Metadata(Metadata { id: b"id", text: b"text", .. }));
    frame!(12, log(Severity::INFO, "d", "m"), [32: b"d\0", 64: b"m\0"], Body::Log(Log { severity: Severity(64), domain: b"d", message: b"m", .. }));
    frame!(13, file("/p", b"abc"), [28: b"/p\0", 284: b"abc"], Body::FileChunk(FileChunk { path: b"/p", is_last: true, data: b"abc", .. }));
    let message = DbusMessage {
        bus_type: 2,
        flags: 0,
        message: b"l\x01",
    };
    frame!(
        17,
        frame(17, &[&2_u16.to_ne_bytes(), &2_u16.to_ne_bytes(), b"l\x01"]),
        [],
        Body::DbusMessage(it)
    );
    assert_eq!(it, message);
}

#[test]
fn what_is_too_long_is_cut_and_not_lost() {
    frame!(4, process("é".repeat(50_000)), [], Body::Process(text));
    assert_eq!(str::from_utf8(text).unwrap().len(), MAX_TEXT);
    frame!(
        2,
        measured_sample(1, StackEnd::Whole, &[7; 9000], Measure::default()), [26: StackEnd::TooDeep.code().to_ne_bytes()], Body::Sample(it) );
    assert_eq!(it.addresses.len(), MAX_ADDRESSES);
}

#[test]
fn a_stacks_end_counts_only_once_unspool_has_begun_a_recording() {
    let mut writer = Writer::new(Vec::new(), 0).unwrap();
    for _ in 0..2 {
        writer
            .measured_sample(STAMP, 1, StackEnd::CopyRanOut, &[], Measure::default())
            .unwrap();
        writer.metadata(STAMP, metadata_id::RECORDING, "").unwrap();
    }
    let end = |frame: Frame<'_>| match frame.body {
        Body::Sample(sample) => Some(sample.end),
        _ => None,
    };
    let expected = [
        Some(StackEnd::NotStated),
        None,
        Some(StackEnd::CopyRanOut),
        None,
    ];
    let mut stream = StreamReader::new();
    stream.feed(writer.get_ref());
    assert_eq!(
        expected.map(|_| end(stream.next_frame().unwrap().unwrap())),
        expected
    );
    let capture = Capture::from_bytes(writer.into_inner()).unwrap();
    assert!(capture.frames().map(end).eq(expected));
}

#[test]
fn the_largest_totals_fit_and_odd_paths_survive() {
    let mut totals = Totals::default();
    (totals.written, totals.lost_in_kernel, totals.uncounted_loss) = (u64::MAX, 2, true);
    (totals.skipped_by_kernel, totals.lost_records, totals.tasks) = (3, 4, 5);
    (totals.cpu_time, totals.cpu_time_margin) = (Some(u64::MAX), 6);
    (totals.loss_is_estimate, totals.has_all_names) = (true, Some(false));
    totals.failure = Some("100% odd\n".repeat(60));
    let fault = Fault::new(StackEnd::FramePointersOnly, u64::MAX, [0xff; 300]);
    totals.faults = vec![fault; Totals::MAX_FAULTS];
    let capture = capture(|writer| {
        writer.loss(STAMP, Loss::SlowReader(4))?;
        writer.totals(STAMP, &totals)
    });
    assert_eq!(
        capture.frames().find_map(|it| Totals::from_frame(&it)),
        Some(totals)
    );
    assert_eq!(
        capture.frames().find_map(|it| Loss::from_frame(&it)),
        Some(Loss::SlowReader(4))
    );
}

#[test]
fn stack_ends_keep_their_codes_and_names() {
    for (code, end) in (0..).zip(StackEnd::ALL) {
        assert_eq!(
            (end.code(), StackEnd::from_name(end.name())),
            (code, Some(end))
        );
    }
    assert_eq!(StackEnd::from_code(999), StackEnd::NotStated);
}

#[test]
fn bundled_files_are_joined_and_unpacked() {
    let data: Vec<u8> = (0..200_000_u32).map(|n| (n % 251) as u8).collect();
    let capture = capture(|writer| {
        writer.file(STAMP, "/a", b"first")?;
        writer.compressed_file(STAMP, "/a", &data)?;
        writer.file(STAMP, "/b", &data)?;
        writer.file(STAMP, "/empty", b"")
    });
    let files = capture.files();
    let read = |path| {
        files
            .all(path)
            .map(|file| file.read().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(read("/a"), [b"first".to_vec(), data.clone()]);
    assert_eq!(read("/b"), [data]);
    assert_eq!(read("/empty"), [b""]);
    assert!(files.get("/c").is_none());
}

#[test]
fn symbols_are_sorted_and_never_overlap() {
    let symbol = |pid, begin, end, name| Symbol {
        pid,
        begin,
        end,
        name,
        tag: b"",
    };
    let (a, b, c) = (
        symbol(2, 0, 8, b"a"),
        symbol(1, 16, 32, b"b"),
        symbol(1, 8, 16, b"a"),
    );
    let (mut encoder, mut bytes) = (bundle::SymbolEncoder::new(3), Vec::new());
    for symbol in [c, b, a] {
        encoder.push(symbol, &mut bytes);
    }
    encoder.finish(&mut bytes);
    assert_eq!(
        bundle::decode_symbols(&bytes, ByteOrder::NATIVE).unwrap(),
        [c, b, a]
    );
}

#[test]
fn names_by_file() {
    let mut file = FileNames::default();
    (file.path, file.build_id) = (b"/\xff".to_vec(), "ab".into());
    (file.inode, file.changed) = (3, 5);
    file.functions = vec![NamedFunction::new(1, 2, "f"), NamedFunction::default()];
    let files = [file];
    let bytes = bundle::encode_names(&files);
    assert_eq!(bundle::decode_names(&bytes).unwrap(), files);
    assert!(matches!(
        bundle::decode_names(&bytes[..bytes.len() - 1]),
        Err(Error::BadNames)
    ));
}

#[test]
fn the_end_time_is_filled_in() {
    let mut file = Writer::new(Cursor::new(Vec::new()), 5)
        .unwrap()
        .into_inner();
    set_end_time(&mut file, 9).unwrap();
    assert_eq!(file.position(), HEADER_LEN as u64);
    let capture = Capture::from_bytes(file.into_inner()).unwrap();
    assert_eq!(
        (capture.header().start_time, capture.header().end_time),
        (5, 9)
    );
    assert!(capture.header().system_time().is_some());
}
