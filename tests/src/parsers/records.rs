//! The kernel's rings.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;

use unspool_broker::protocol::{Denial, FileRequest};
use unspool_capture::{Body, Capture, Description, SampleEvent, Unit, Waits};
use unspool_engine::{KernelSymbols, Lifecycle, Offline, Opener, Setup};
use unspool_perf::record::{Record, SampleRecord};
use unspool_perf::{Layout, MappedRing, Merger};

use crate::ring::{BPF_OUTPUT, file_holding, memory_file, ring_holding};
use crate::ring_dump::RingDump;
use crate::ring_dump::records::{At, User};

/// The first bytes choose a layout, and the rest fill a ring. Reading it ends, in time order.
pub fn records(input: &[u8]) {
    let Some(([a, b, c, format, wrap, ..], bytes)) = input.split_first_chunk::<8>() else {
        return;
    };
    let layout = Layout {
        sample_type: Layout::sysprof().sample_type ^ u64::from(u32::from_le_bytes([*a, *b, *c, 0])),
        read_format: (*format).into(),
        sample_id_all: format & 0x80 == 0,
        bpf_output: Some(BPF_OUTPUT),
        ..Layout::sysprof()
    };
    if let Record::Sample(sample) = Record::decode(&layout, bytes) {
        assert!(
            sample
                .user
                .is_none_or(|user| user.stack.len() <= user.stack_room)
        );
    }
    let source = |cpu| MappedRing {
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
            if let Record::Sample(SampleRecord {
                bpf_sample: Some(it),
                ..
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

/// The same records go through the unwinder, in the mode that the first byte chooses.
pub fn recording(input: &[u8]) {
    let Some(([mode, ..], bytes)) = input.split_first_chunk::<8>() else {
        return;
    };
    let mut description = Description::new();
    description.events = vec![SampleEvent::new("cpu-clock", Unit::Nanoseconds, 1000)];
    description.samples_kernel = Some(mode & 4 == 0);
    match mode % 4 {
        1 => description.waits = Some(Waits::Polled),
        2 => description.waits = Some(Waits::Traced),
        3 => description.settings.interval = Some(1000),
        _ => {}
    }
    let source = MappedRing {
        ring: ring_holding(bytes, 0, 0),
        layout: Layout {
            bpf_output: Some(BPF_OUTPUT),
            ..Layout::sysprof()
        },
        cpu: 0,
    };
    unwind(description, vec![source], None);
}

/// Runs an engine that is given no files. Its capture is whole, and its totals count its samples.
pub(super) fn unwind(description: Description, rings: Vec<MappedRing>, arena: Option<OwnedFd>) {
    struct Nothing;
    impl Opener for Nothing {
        fn open(&self, _: &FileRequest) -> Result<Vec<File>, Denial> {
            Err(Denial::NoSuchFile)
        }
    }
    let mut output: File = memory_file();
    let kallsyms = file_holding(b"ffffffff81000000 T _stext\nffffffff81000100 T read\n");
    let setup = Setup {
        description,
        rings,
        descriptors: Vec::from_iter(arena.map(|it| ("arena".into(), it))),
        kallsyms: Some(KernelSymbols::listed(kallsyms)),
        spool: Some(memory_file()),
        ..Setup::default()
    };
    let host = Offline {
        opener: Nothing,
        output: output.try_clone().unwrap(),
    };
    Lifecycle::new(setup, Box::new(host))
        .unwrap()
        .run()
        .unwrap();
    let mut bytes = Vec::new();
    output.rewind().unwrap();
    output.read_to_end(&mut bytes).unwrap();
    let capture = Capture::from_bytes(bytes).unwrap();
    let (mut written, mut samples) = (None, 0);
    for frame in capture.frames() {
        samples += u64::from(matches!(frame.body, Body::Sample(_)));
        // On a busy machine an interval may end meanwhile.
        if let Some(totals) = unspool_capture::Totals::from_frame(&frame) {
            *written.get_or_insert(0) += totals.written;
        }
    }
    assert_eq!(written, Some(samples));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let at = At { pid: 1, time: 5 };
    let user = User {
        pc: 1,
        stack: vec![0; 4],
        used: 16,
    };
    let made_up = [
        at.fork(2),
        at.sample(1, &[1, 2], Some(&user)),
        at.payload(1, &[(0, &[1, 2])], true),
        at.payload(1, &[(64, &[3]), (8, &[4])], false),
        at.exec("name"),
        at.map(0, "/".as_ref()),
        at.payload_after(3, 1, &[(0, &[1])], false),
        at.lost(3),
        at.exit(),
    ];
    Vec::from_iter(
        (0..4).map(|mode| [&[mode, 0, 0, 0, 0, 0, 0, 0], &made_up.concat()[..]].concat()),
    )
}

/// What the kernel writes for a shell and its children.
pub fn real_seeds() -> Vec<Vec<u8>> {
    let command = ["sh", "-c", "ls / | sort; sleep 0.01"].map(AsRef::as_ref);
    let rings = RingDump::record(&command, 1000, 512).0;
    Vec::from_iter(rings.iter().map(|ring| [&[0; 8], &ring[..]].concat()))
}
