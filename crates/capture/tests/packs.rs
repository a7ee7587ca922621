//! A capture says the same packed, plain, and as a stream.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unspool_capture::*;

/// A kind of event, a step in time, a thread, an address, and a number that chooses the rest.
type Step = (u8, i64, i32, u64, u16);

fn plain(steps: &[Step]) -> Vec<u8> {
    let (mut out, mut description) = (Writer::new(Vec::new(), 0).unwrap(), Description::new());
    description.settings.trace = Some(true);
    out.description(Stamp::at(0), &description).unwrap();
    let mut stamp = Stamp::at(0);
    for &(kind, delay, tid, address, number) in steps {
        (stamp.time, stamp.pid) = (stamp.time.wrapping_add(delay), tid / 2);
        let stack = Vec::from_iter(0..u64::from(number % 9));
        let (end, mut remarks) = (StackEnd::from_code(number % 2), Remarks::default());
        (remarks.stalled, remarks.is_implied) = (u64::from(number / 50_000), number % 7 == 0);
        match kind {
            0 => out.exit(stamp),
            1 => out.undone_free(stamp, tid, address),
            2 => out.counted_allocation(stamp, tid, address, (64, 2), end, &stack),
            3..20 => out.allocation(stamp, tid, address, 0, &[]),
            20..40 => out.counted_allocation(stamp, tid, address, (number.into(), 1), end, &stack),
            _ => out.call(stamp, tid, kind % 2 == 0, address, remarks),
        }
        .unwrap();
    }
    out.into_inner()
}

fn converted(bytes: &[u8], codec: Option<Codec>) -> Vec<u8> {
    let (capture, mut out) = (Capture::from_bytes(bytes.into()).unwrap(), Vec::new());
    capture.write_to(&mut out, codec).unwrap();
    out
}

/// Without its compression.
fn packed(plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    unpack(&converted(plain, Some(Codec::Zstd))[..], &mut out, u64::MAX).unwrap();
    out
}

fn gist(frame: Frame<'_>) -> Option<String> {
    let rest = match frame.body {
        Body::SharedStack(_) => return None,
        Body::Trace(it) => {
            let function = Vec::from_iter(it.addresses.iter());
            format!("{:?}", (it.tid, it.entering, it.remarks, function))
        }
        Body::Allocation(it) => {
            let stack = Vec::from_iter(it.addresses.iter());
            format!(
                "{:?}",
                (it.tid, it.address, it.size, it.count, it.end, stack)
            )
        }
        other => format!("{other:?}"),
    };
    Some(format!("{:?} {rest}", frame.stamp))
}

fn from_file(bytes: &[u8]) -> Vec<String> {
    let capture = Capture::from_bytes(bytes.into()).unwrap();
    capture.frames().filter_map(gist).collect()
}

fn from_stream(bytes: &[u8]) -> Vec<String> {
    let (mut stream, mut all) = (StreamReader::new(), Vec::new());
    for piece in bytes.chunks(100) {
        stream.feed(piece);
        while let Ok(Some(frame)) = stream.next_frame() {
            all.extend(gist(frame));
        }
    }
    all
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let delay = prop_oneof![9 => 0..300_i64, 1 => any::<i64>()];
    let address = prop_oneof![0..64_u64, any::<u64>()];
    prop::collection::vec((0..60_u8, delay, -1..4, address, any::<u16>()), 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn packing_changes_no_event_and_can_be_undone(steps in steps()) {
        let plain = plain(&steps);
        let packed = packed(&plain);
        prop_assert_eq!(from_file(&packed), from_file(&plain));
        prop_assert_eq!(from_stream(&packed), from_file(&plain));
        prop_assert_eq!(converted(&packed, None), plain);
    }

    #[test]
    fn damaged_packs_read_the_same_from_a_file_and_a_stream(steps in steps(), faults: [(prop::sample::Index, u8); 4]) {
        let mut bytes = packed(&plain(&steps));
        for (place, byte) in faults {
            *place.get_mut(&mut bytes[HEADER_LEN..]) = byte;
        }
        prop_assert_eq!(from_file(&bytes), from_stream(&bytes));
        converted(&bytes, None);
    }
}

#[test]
fn long_runs_take_a_few_bytes_an_event() {
    let step = |number: u16| {
        (
            20 + (number % 40) as u8,
            50,
            1,
            16 * u64::from(number % 5),
            number % 90,
        )
    };
    let plain = plain(&Vec::from_iter((0..60_000).map(step)));
    let packed = packed(&plain);
    assert!(packed.len() < 6 * 60_000, "{}", packed.len());
    assert!(converted(&packed, None) == plain);
}

#[test]
fn numbers_start_over_once_the_stacks_are_too_many_to_keep() {
    let (mut packer, mut out) = (Packer::default(), Writer::new(Vec::new(), 0).unwrap());
    let mut stack = vec![7; MAX_ADDRESSES];
    let leaves = Vec::from_iter((0..600).chain([0, 599]));
    for &leaf in &leaves {
        stack[0] = leaf;
        packer.allocation(
            &mut out,
            (Stamp::at(1), 1),
            (16, 8),
            StackEnd::Whole,
            &stack,
        );
    }
    packer.close(&mut out);
    let (mut stream, mut found) = (StreamReader::new(), Vec::new());
    stream.feed(out.get_ref());
    while let Some(frame) = stream.next_frame().unwrap() {
        if let Body::Allocation(it) = frame.body {
            found.extend(it.addresses.iter().next());
        }
    }
    assert_eq!(found, leaves);
}
