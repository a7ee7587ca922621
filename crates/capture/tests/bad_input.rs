//! Foreign, damaged and cut-off captures.

use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unspool_capture::*;

fn samples(count: u64) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), 0).unwrap();
    for n in 0..count {
        writer
            .measured_sample(
                Stamp::at(n as i64),
                1,
                StackEnd::Whole,
                &[n],
                Measure::default(),
            )
            .unwrap();
    }
    writer.into_inner()
}

const SAMPLE_LEN: usize = 40;

#[test]
fn each_bad_header_has_its_error() {
    let error = |bytes: &[u8]| Capture::from_reader(bytes).unwrap_err();
    assert!(matches!(error(b""), Error::Empty));
    assert!(matches!(error(b"PERFILE2"), Error::NotACapture));
    let mut bytes = samples(0);
    assert!(matches!(error(&bytes[..100]), Error::ShortHeader));
    bytes[4] = 2;
    assert!(matches!(error(&bytes), Error::Version(2)));
    assert!(matches!(
        Capture::open("/dev/zero"),
        Err(Error::NotACapture)
    ));
}

#[test]
fn a_cut_off_capture_is_read_to_its_last_whole_frame() {
    let bytes = samples(3);
    for len in HEADER_LEN..=bytes.len() {
        let capture = Capture::from_bytes(bytes[..len].to_vec()).unwrap();
        let whole = (len - HEADER_LEN) / SAMPLE_LEN;
        let end = HEADER_LEN + whole * SAMPLE_LEN;
        let ending = if end == len {
            Ending::Complete
        } else {
            Ending::CutOff(end as u64)
        };
        assert_eq!(
            (capture.frames().count(), capture.frames().ending()),
            (whole, ending)
        );
    }
}

#[test]
fn bad_frames_are_skipped_and_a_bad_length_ends_the_walk() {
    let mut bytes = samples(4);
    bytes[HEADER_LEN + 16] = 99;
    bytes[HEADER_LEN + SAMPLE_LEN + 24..][..2].fill(0xff);
    let last = HEADER_LEN + 3 * SAMPLE_LEN;
    bytes[last..last + 2].fill(0);
    let capture = Capture::from_bytes(bytes).unwrap();
    let bodies: Vec<_> = capture.frames().map(|frame| frame.body).collect();
    assert!(matches!(
        bodies[..],
        [Body::Unknown(99), Body::Malformed(2), Body::Sample(_)]
    ));
    assert_eq!(capture.frames().ending(), Ending::Damaged(last as u64));
}

#[test]
fn a_big_endian_capture_is_read() {
    let mut bytes = samples(0);
    bytes[5] = 0;
    bytes[72..80].copy_from_slice(&7_i64.to_be_bytes());
    bytes.extend([
        0, 40, 0, 1, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 3, 2, 0, 0, 0, 0, 0, 0, 0,
    ]);
    bytes.extend([0, 1, 0, 1, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0x12, 0x34]);
    let capture = Capture::from_bytes(bytes).unwrap();
    assert_eq!(capture.header().start_time, 7);
    let frame = capture.frames().next().unwrap();
    assert_eq!(
        frame.stamp,
        Stamp {
            time: 3,
            cpu: 1,
            pid: 2
        }
    );
    let Body::Sample(sample) = frame.body else {
        panic!("{frame:?}")
    };
    assert_eq!(sample.tid, 4);
    assert!(sample.addresses.iter().eq([0x1234]));
}

#[test]
fn frames_that_straddle_the_windows_of_a_large_file_are_whole() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&samples(300_000)).unwrap();
    let capture = Capture::from_file(&file).unwrap();
    assert_eq!(capture.frames().count(), 300_000);
    assert_eq!(capture.frames().ending(), Ending::Complete);
}

#[test]
fn a_file_that_shrinks_while_it_is_open_is_cut_off() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&samples(20_000)).unwrap();
    let capture = Capture::from_file(&file).unwrap();
    let frames = (4096..)
        .find(|n| (HEADER_LEN + n * SAMPLE_LEN).is_multiple_of(65_536))
        .unwrap();
    let len = (HEADER_LEN + frames * SAMPLE_LEN) as u64;
    file.set_len(len).unwrap();
    assert_eq!(capture.frames().count(), frames);
    assert_eq!(capture.frames().ending(), Ending::CutOff(len));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_body_of_any_type_is_one_frame(
        frames in vec((0..20_u8, vec(prop_oneof![0..3_u8, Just(0), any::<u8>()], 0..400)), 1..8),
    ) {
        let mut bytes = samples(0);
        for (kind, body) in &frames {
            let (start, len) = (bytes.len(), 24 + body.len() / 8 * 8);
            bytes.extend([0; 24].iter().chain(body).take(len));
            bytes[start..start + 2].copy_from_slice(&(len as u16).to_ne_bytes());
            bytes[start + 16] = *kind;
        }
        let capture = Capture::from_bytes(bytes).unwrap();
        prop_assert_eq!(capture.frames().count(), frames.len());
        prop_assert_eq!(capture.frames().ending(), Ending::Complete);
    }

    #[test]
    fn a_stream_in_any_pieces_gives_the_same_bytes(count in 0..40_u64, piece in 1..400_usize) {
        let bytes = samples(count);
        let mut reader = StreamReader::new();
        let mut frames = Vec::new();
        for piece in bytes.chunks(piece) {
            reader.feed(piece);
            while let Some(frame) = reader.next_frame().unwrap() {
                frames.extend_from_slice(frame.raw);
            }
        }
        prop_assert_eq!(reader.pending(), 0);
        prop_assert_eq!([reader.header().unwrap().unwrap().1, &frames].concat(), bytes);
    }

    #[test]
    fn tables_and_totals_never_panic(bytes in vec(prop_oneof![Just(0), Just(b'%'), any::<u8>()], 0..200)) {
        let _ = bundle::decode_symbols(&bytes, ByteOrder::Little);
        let _ = bundle::decode_names(&[&bundle::encode_names([])[..], &bytes].concat());
        let totals = Totals::parse(&[b"failure=", &bytes[..]].concat());
        prop_assert!(totals.failure.is_some());
    }
}
