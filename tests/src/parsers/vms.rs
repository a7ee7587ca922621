//! What BPF copies out of Ruby and PHP, and the memory of a real one of each that changes as it is read.

use unspool_capture::JitNames;
use unspool_runtimes::{Cause, Interleaver, Notes, Walked};
use unspool_unwind::Piece;

use super::stopped::{Meddler, Stopped, walked};
use crate::repository;

const CACHE: &str = "/var/cache/unspool-tests";
const MAX_QUESTIONS: usize = 64;

fn napping(program: &str, fixture: &str) -> Stopped {
    let script = repository("tests/fixtures/languages").join(fixture);
    Stopped::start(&format!("{program} {} nap 1000000", script.display()))
}

thread_local! {
    /// The oldest and the newest keep the names of classes in different ways.
    static RUBIES: [Stopped; 2] = ["/usr", &format!("{CACHE}/ruby4.0")].map(|it| napping(&format!("{it}/bin/ruby --disable-gems"), "chain.rb"));
    static PHP: Stopped = napping(&format!("{CACHE}/php8.5/bin/php -n"), "chain.php");
}

/// Each note follows a byte for its tag, from `first_tag` on, and one for its length.
fn pieces(first_tag: u64, bytes: &[u8]) -> Vec<Piece> {
    let (mut pieces, mut rest) = (Vec::new(), bytes);
    while let Some((&[tag, length], after)) = rest.split_first_chunk() {
        rest = after.get(length.into()..).unwrap_or_default();
        pieces.push(Piece {
            address: first_tag + u64::from(tag & 7) * 8,
            offset: (bytes.len() - after.len()) as u32,
            len: (after.len() - rest.len()) as u32,
        });
    }
    pieces
}

/// With the lowest bit of the first word, the rest is notes. Otherwise each word is a change. Returns how many frames were added.
fn name(process: &Stopped, first_tag: u64, input: &[u8]) -> usize {
    let (&[how, ..], bytes) = input.split_first_chunk::<8>().unwrap_or((&[0; 8], &[]));
    let (meddler, pieces) = (Meddler::new(process), pieces(first_tag, bytes));
    let mut inspector = meddler.inspector(bytes.as_chunks().0, (&[], true)).unwrap();
    let (mut session, mut out) = (process.session(), Interleaver::default());
    let (native, sp) = (
        [1, process.code.0 + 4096],
        process.records().next().unwrap().sp,
    );
    let sample = Walked {
        is_whole: how & 2 != 0,
        notes: (how & 1 != 0).then_some(Notes {
            pieces: &pieces,
            bytes,
            program: 0,
            hints: None,
        }),
        ..walked(&native, std::slice::from_ref(&sp), Cause::Wait)
    };
    // The first question starts the polls, and a wait is sampled 2 ms after it is looked at.
    for _ in 0..2 {
        let time = unspool_sys::runtime::now() + 2_000_000;
        inspector.prepare();
        let is_done = (0..MAX_QUESTIONS + pieces.len()).any(|_| {
            out.begin(time);
            let query = session.interleave(&sample, &mut out).err();
            query
                .map(|it| meddler.answer(it, &mut *inspector, &mut *session, &mut out))
                .is_none()
        });
        assert!(is_done, "it asks without end");
    }
    let mut frames = [&native[..], &[0; 8192]].concat();
    let count = out.finish(&mut frames, native.len()).0;
    frames[..count]
        .iter()
        .filter(|&&it| it >= JitNames::FIRST_ADDRESS)
        .count()
}

pub fn ruby(input: &[u8]) {
    let which = usize::from(input.get(1).is_some_and(|it| it & 1 != 0));
    RUBIES.with(|all| name(&all[which], unspool_runtimes::ruby::tag::FRAME, input));
}

pub fn php(input: &[u8]) {
    PHP.with(|it| name(it, unspool_runtimes::php::tag::NAME, input));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    // Each has the top level, `nap` and its sleep, and a mark for the native frames beyond.
    RUBIES.with(|all| assert!(all.iter().all(|it| name(it, 0, &[]) >= 4)));
    PHP.with(|it| assert!(name(it, 0, &[]) >= 4));
    let change = [9, 0, 0, 4, 0, 0, 0, 0];
    let changes = [0, 1].map(|which| [[0, which, 0, 0, 0, 0, 0, 0], change, change].concat());
    // A name, a file, their function and its frame, as PHP's probe sends them. Ruby takes the first for a frame.
    let words = |tag: u8, words: &[u64]| {
        let bytes = words.iter().flat_map(|it| it.to_le_bytes());
        Vec::from_iter([tag, 8 * words.len() as u8].into_iter().chain(bytes))
    };
    let text = |tag| words(tag, &[0, 0, 2, 0x6261]);
    let notes = [
        vec![1; 8],
        text(0),
        text(2),
        words(3, &[7, 1, 0]),
        words(4, &[7, 1]),
        words(5, &[0]),
    ];
    changes.into_iter().chain([notes.concat()]).collect()
}
