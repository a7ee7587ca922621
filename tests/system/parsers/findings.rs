//! What fuzzing has found.

#[test]
fn a_segment_that_wraps_around_makes_a_file_corrupt() {
    let read = |offset: u64| {
        // The header of a library for x86-64, and one executable segment of 0x200 bytes.
        let header = [
            0x0001_0102_464c_457f,
            0,
            0x1_003e_0003,
            0,
            64,
            0,
            0x0038_0040 << 32,
            1,
        ];
        let segment = [5 << 32 | 1, offset, 0, 0, 0x200, 0x200, 8];
        let words = header.into_iter().chain(segment);
        let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        unspool_unwind::Image::read(std::io::Cursor::new(bytes)).map(|image| image.address_of(0x10))
    };
    assert_eq!(read(0), Some(Some(0x10)));
    assert_eq!(read(u64::MAX - 0x100), None);
}

#[test]
fn a_list_of_cpus_is_in_order_and_names_each_once() {
    use unspool_perf::topology::parse_list;
    assert_eq!(parse_list("0-1,3,77\n"), Some(vec![0, 1, 3, 77]));
    assert_eq!(parse_list("0-1,3,0-1,3,77\n"), None);
}

#[test]
fn a_sample_in_generated_code_may_have_any_time() {
    use unspool_tests::ring_dump::records::{At, User};
    let at = |time| At { pid: 7, time };
    let mut anonymous = at(2).map(0x1000, "/////".as_ref());
    // The kernel's name for memory without a file.
    let path = anonymous
        .windows(6)
        .position(|it| it == b"/////\0")
        .unwrap();
    anonymous[path..path + 6].copy_from_slice(b"//anon");
    let user = User {
        pc: 0x1010,
        stack: vec![0; 4],
        used: 32,
    };
    let sample = at(u64::MAX).sample(0x1010, &[], Some(&user));
    let input = [vec![0; 8], at(1).exec("jit"), anonymous, sample].concat();
    (unspool_tests::parsers::target("recording").check)(&input);
}
