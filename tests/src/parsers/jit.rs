//! Jitdumps and perf maps.

use std::os::unix::fs::FileExt;

use unspool_runtimes::jit::{Dump, JitCode};

use crate::ring::file_holding;
use crate::ring_dump::records::words;

/// The most addresses that are hit.
const HITS: usize = 64;

/// The bytes are both files. A name is only given to code that was hit and that lies within it,
/// and the names are the same wherever the writer has paused.
pub fn jit(input: &[u8]) {
    // Code lies where some word of a dump, or the first of a map's line, says.
    let in_dump = input
        .windows(8)
        .map(|it| u64::from_le_bytes(it.try_into().unwrap()));
    let in_map = input.split(|&it| it == b'\n').filter_map(|line| {
        let word = line.split(|&it| it == b' ').next()?;
        u64::from_str_radix(str::from_utf8(word).ok()?, 16).ok()
    });
    let in_dump = in_dump.filter(|it| (1 << 40..1 << 47).contains(it));
    let hits = Vec::from_iter(in_map.take(HITS).chain(in_dump.take(8 * HITS)));
    let [whole, paused] = [0, input.len() / 2].map(|pause| {
        let (file, mut dump) = (file_holding(&input[..pause]), Dump::default());
        let mut code = JitCode::default();
        code.add(dump.read(&file));
        file.write_all_at(input, 0).unwrap();
        code.add(dump.read(&file));
        code.advance(u64::MAX);
        for &address in &hits {
            code.tables_at(address);
            code.hit(
                address + u64::from(address & 16 != 0 && address < u64::MAX),
                1 << 62,
            );
        }
        code
    });
    let names = whole.names(input);
    for named in &names {
        assert!(
            named
                .places
                .iter()
                .all(|it| named.addresses.contains(&it.0))
        );
    }
    assert_eq!(names, paused.names(input));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    const CODE: u64 = 0x7f00_0000_1000;
    let record = |kind: u64, body: &[&[u8]]| {
        let body = body.concat();
        [words(&[(16 + body.len() as u64) << 32 | kind, 5]), body].concat()
    };
    let dump = [
        [
            b"DTiJ\x01\0\0\0",
            &words(&[62 << 32 | 40, 7 << 32, 1, 0])[..],
        ]
        .concat(),
        record(2, &[&words(&[CODE, 1, CODE, 3]), b"/a.js\0"]),
        record(4, &[&words(&[16, 8, 16, 0, 0])]),
        record(
            0,
            &[
                &words(&[7, CODE, CODE, 4, 1]),
                b"JS:*spin /a.js:1:2\0\x90\x90\x90\xc3",
            ],
        ),
        record(1, &[&words(&[7, CODE + 64, CODE, CODE + 64, 4, 1])]),
    ];
    vec![dump.concat(), b"10 10 old\n18 4 JS:*new /a.js:1:2\n".into()]
}
