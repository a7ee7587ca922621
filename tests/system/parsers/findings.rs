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
    assert_eq!(read(0), Ok(Some(0x10)));
    assert_eq!(
        read(u64::MAX - 0x100),
        Err(unspool_unwind::ImageError::Corrupt)
    );
}

#[test]
fn a_list_of_cpus_is_in_order_and_names_each_once() {
    use unspool_perf::topology::parse_list;
    assert_eq!(parse_list("0-1,3,77\n"), Some(vec![0, 1, 3, 77]));
    assert_eq!(parse_list("0-1,3,0-1,3,77\n"), None);
}
