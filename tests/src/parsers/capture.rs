//! Captures, and all that is made from them.

use std::io::sink;
use std::num::NonZero;
use std::sync::Arc;

use unspool_capture::*;
use unspool_profile::diff::Diff;
use unspool_profile::{CallTree, Filter, Format, HeapMeasure, Holders, Profile, View};
use unspool_symbolize::NameOptions;
use unspool_watch::{Labeller, Measured, Protocol};

use super::elf::OnlyFile;

/// The frames after a good header tile the input, and a stream gives the same ones as a file. They
/// give a profile, which can be shown, compared and exported.
pub fn capture(input: &[u8]) {
    let bytes = [&Writer::new(Vec::new(), 0).unwrap().into_inner(), input].concat();
    let mut stream = StreamReader::new();
    stream.feed(&bytes);
    let capture = Capture::from_bytes(bytes).unwrap();
    let mut total = 0;
    for frame in capture.frames() {
        total += frame.raw.len();
        let streamed = stream.next_frame().unwrap();
        assert_eq!(streamed.map(|it| it.raw), Some(frame.raw));
    }
    assert!(total <= input.len());
    let _ = Capture::from_bytes(input.into()).map(|it| it.frames().count());
    let _ = bundle::decode_names(input);
    let _ = bundle::decode_symbols(input, ByteOrder::NATIVE);
    // What lies past the last frame chooses what is done, since to do everything is slow.
    read(&capture, input.last().copied().unwrap_or(0).into());
}

fn no_files() -> NameOptions {
    NameOptions {
        files: Arc::new(OnlyFile(None)),
        ..NameOptions::default()
    }
}

fn read(capture: &Capture, choice: usize) {
    let filter = Filter {
        memory: HeapMeasure::ALL.get((choice >> 6).wrapping_sub(1)).copied(),
        no_kernel: choice & 32 != 0,
        ..Filter::default()
    };
    let mut profile = Profile::load(capture, &filter, &no_files()).unwrap();
    let views = [View::Mixed, View::Language, View::Native, View::All];
    profile.show(views[choice >> 3 & 3]).unwrap();
    let summary = &profile.summary;
    drop((summary.headline(), summary.heap_lines(), summary.cut_offs()));
    summary
        .warnings()
        .iter()
        .for_each(|it| drop(it.to_string()));
    match choice & 7 {
        0 => {
            CallTree::by_function(&profile).unwrap().flat();
            for (life, _) in profile.lives() {
                profile.places(Some(life));
            }
        }
        1 => {
            let mut diff = Diff::default();
            for is_after in [false, true] {
                let copy = profile.select(&Filter::default()).unwrap();
                diff.add(copy, is_after).unwrap();
            }
            let comparison = diff.compare(0.1);
            (diff.write_svg(&comparison, Vec::new(), &mut sink())).unwrap();
            (unspool_profile::Page::new(true).add_comparison(&diff, &comparison, &[])).unwrap();
        }
        2 => {
            for kind in Measured::of(profile).unwrap() {
                let parts = kind.parts(&Labeller::default(), choice & 32 != 0);
                for protocol in [Protocol::Otlp, Protocol::Pyroscope] {
                    protocol.encode(&parts).unwrap();
                }
            }
        }
        other => {
            let path = ["a.folded", "a.svg", "a.html", "a.json", "a.pprof"][other - 3];
            let format = Format::for_path(path.as_ref()).unwrap();
            format.write(&profile, &mut sink()).unwrap();
        }
    }
}

/// Any frames can be asked why something was slow, and can be another capture's guest.
pub fn answers(input: &[u8]) {
    let bytes = [&Writer::new(Vec::new(), 0).unwrap().into_inner(), input].concat();
    let capture = Capture::from_bytes(bytes).unwrap();
    let choice = input.last().copied().unwrap_or(0);
    let filter = Filter {
        critical_path: choice & 1 != 0,
        span: (choice & 2 != 0).then(|| "f".into()),
        with_tasks: true,
        ..Filter::default()
    };
    let profile = Profile::load(&capture, &filter, &no_files()).unwrap();
    let holders = Holders::of(&profile);
    profile.deadlocks();
    if let Some(holders) = &holders {
        for place in profile.places(None) {
            holders.explain(&profile, &place);
        }
    }
    for span in profile.spans() {
        assert!(span.lengths.median <= span.lengths.longest && span.untimed_share(&profile) <= 1.0);
        span.hung(&profile);
        if let Some(contrast) = span.contrast(&profile).unwrap() {
            contrast.causes(holders.as_ref(), 3);
            contrast.write_svg("f", &mut sink()).unwrap();
        }
    }
    let mut host = Writer::new(Vec::new(), 0).unwrap();
    host.guest(choice, &capture).unwrap();
    let host = Capture::from_bytes(host.into_inner()).unwrap();
    let mut frames = host.frames();
    assert!(frames.by_ref().all(|it| !it.is_recorders_log()));
    assert!(matches!(frames.ending(), Ending::Complete));
}

/// Two threads that take turns at a lock, in calls of which one is slow.
fn taking_turns() -> std::io::Result<Vec<u8>> {
    let mut writer = Writer::appending(made_up()?);
    let at = |time| Stamp {
        time,
        cpu: 0,
        pid: 2,
    };
    writer.span_name(at(1000), 0, Timing::Probes, "f")?;
    let counter = Counter {
        id: 1,
        category: b"Process",
        name: b"Resident",
        description: b"",
        value: CounterValue::Integer(1),
    };
    writer.define_counters(at(1000), &[counter])?;
    writer.set_counters(at(1500), &[(1, CounterValue::Integer(5))])?;
    for (end, length, tid, other) in [
        (2000, 100, 2, 4),
        (2200, 100, 4, 2),
        (4000, 1500, 2, 4),
        (4200, 100, 4, 2),
    ] {
        let mut wait = Measure::default();
        (wait.state, wait.weight, wait.futex) = (State::Blocked, NonZero::new(length), 64);
        wait.waker = Some(Waker {
            pid: 2,
            tid: other,
            name: [0; 16],
        });
        writer.measured_sample(at(end), tid, StackEnd::Whole, &[0x18, 2], wait)?;
        writer.span(at(end), Span::new(SpanKind::Call, 0, tid, length))?;
    }
    Ok(writer.into_inner())
}

pub(super) fn answer_seeds() -> Vec<Vec<u8>> {
    let frames = taking_turns().unwrap();
    Vec::from_iter((0..4).map(|choice| [&frames[..], &[choice]].concat()))
}

fn made_up() -> std::io::Result<Vec<u8>> {
    let mut writer = Writer::appending(Vec::new());
    let stamp = Stamp {
        time: 1000,
        cpu: 0,
        pid: 2,
    };
    let mut description = Description::new();
    description.events = vec![SampleEvent::new("cpu-clock", Unit::Nanoseconds, 100)];
    description.waits = Some(Waits::Traced);
    writer.description(stamp, &description)?;
    writer.process(stamp, "name")?;
    writer.fork(stamp, 3)?;
    let map = Map {
        start: 1,
        end: 9,
        path: b"/a",
        build_id: "ab",
        ..Map::default()
    };
    writer.map(stamp, &map)?;
    writer.file(stamp, "/proc/kallsyms", b"ffffffff81000000 T read\n")?;
    writer.file(stamp, "/tmp/perf-2.map", b"10 10 JS:*spin /a.js:1:2\n")?;
    let stack = [KERNEL_MARKER, 0xffff_ffff_8100_0010, USER_MARKER, 2, 0x18];
    writer.measured_sample(stamp, 2, StackEnd::Whole, &stack, Measure::default())?;
    let mut wait = Measure::default();
    (wait.state, wait.weight) = (State::Blocked, NonZero::new(500));
    writer.measured_sample(stamp, 2, StackEnd::Whole, &stack, wait)?;
    writer.allocation(stamp, 2, 64, 8, &[2])?;
    writer.totals(stamp, &Totals::default())?;
    Ok(writer.into_inner())
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let frames = taking_turns().unwrap();
    Vec::from_iter([0, 1, 2, 3, 4, 5, 6, 7, 128].map(|choice| [&frames[..], &[choice]].concat()))
}

/// Any bytes are unpacked within the limit or refused. As frames, they come back from either codec.
pub fn compressed(input: &[u8]) {
    const LIMIT: usize = 1 << 20;
    let mut plain = Vec::new();
    if let Ok(Some(Flaw::DamagedAfter(len))) = unpack(input, &mut plain, LIMIT as u64) {
        assert!(len <= plain.len() as u64);
    }
    assert!(plain.len() <= LIMIT);
    let codec = [Codec::Zstd, Codec::Gzip][input.len() % 2];
    let (bytes, packed) = packed(input, codec);
    plain.clear();
    assert_eq!(unpack(&packed[..], &mut plain, u64::MAX).unwrap(), None);
    assert_eq!(plain, bytes);
}

/// A capture with these frames, plain and compressed.
fn packed(frames: &[u8], codec: Codec) -> (Vec<u8>, Vec<u8>) {
    let bytes = [&Writer::new(Vec::new(), 0).unwrap().into_inner(), frames].concat();
    let (capture, mut packed) = (Capture::from_bytes(bytes.clone()).unwrap(), Vec::new());
    capture.write_to(&mut packed, Some(codec)).unwrap();
    (bytes, packed)
}

pub(super) fn compressed_seeds() -> Vec<Vec<u8>> {
    let seed = |codec| packed(&made_up().unwrap(), codec).1;
    [Codec::Zstd, Codec::Gzip].map(seed).into()
}
