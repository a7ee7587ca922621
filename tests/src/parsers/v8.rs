//! The memory of a real node that changes as it is read, source map and all.

use unspool_runtimes::{Cause, Interleaver};
use unspool_unwind::{CallerFrame, GeneratedFrame, Guessed};

use super::stopped::{Meddler, Stopped, walked};
use crate::repository;

const NODE: &str = "/var/cache/unspool-tests/node26/bin/node";
const MAX_QUESTIONS: usize = 64;

thread_local! {
    /// With the frames of its stacks that have a function.
    static NODE_PROCESS: (Stopped, Vec<CallerFrame>) = {
        let node = std::env::var("FUZZ_NODE").unwrap_or(NODE.into());
        let script = repository("tests/fixtures/languages/parked.js");
        let node = Stopped::start(&format!("{node} --allow-natives-syntax {}", script.display()));
        let is_object = |address| node.word(address).is_some_and(|it| it & 7 == 1);
        let has_function = |it: &CallerFrame| it.fp.wrapping_sub(it.sp) < 512 && [8, 16].iter().all(|at| is_object(it.fp - at));
        let frames = Vec::from_iter(node.records().filter(has_function));
        (node, frames)
    };
}

/// Returns how many frames of JavaScript one of the stack's has become.
fn name(
    (node, frames): &(Stopped, Vec<CallerFrame>),
    &[how, frame, nudge, ..]: &[u8; 8],
    changes: &[[u8; 8]],
) -> usize {
    let meddler = Meddler::new(node);
    let mut inspector = meddler.inspector(changes, (&[], true)).unwrap();
    let (mut session, mut out) = (node.session(), Interleaver::default());
    let mut at = frames[usize::from(frame) % frames.len()];
    at.pc = at.pc.wrapping_add_signed((nudge as i8).into());
    let guessed = Guessed {
        frame: GeneratedFrame {
            depth: 0,
            at,
            is_interrupted: how & 1 != 0,
            register: &|_| None,
            stack: &|address| node.word(address),
        },
        is_generated: node.is_generated(at.pc),
        has_record: how & 2 == 0,
    };
    let sample = walked(&[1, 2], &[0, 0], Cause::Tick);
    let is_done = (0..MAX_QUESTIONS).any(|_| {
        out.begin(u64::MAX);
        session.begin(None, &mut out.catalog);
        session.pass(&guessed);
        let query = session.interleave(&sample, &mut out).err();
        query
            .map(|it| meddler.answer(it, &mut *inspector, &mut *session, &mut out))
            .is_none()
    });
    assert!(is_done, "it asks without end");
    inspector.prepare();
    let mut frames = [1; 256];
    let count = out.finish(&mut frames, 2).0;
    frames[..count]
        .iter()
        .filter(|&&it| it >= unspool_capture::JitNames::FIRST_ADDRESS)
        .count()
}

/// The first word chooses a frame, and each of the others a change. The questions on it end.
pub fn v8(input: &[u8]) {
    if let Some((first, changes)) = input.as_chunks().0.split_first() {
        NODE_PROCESS.with(|node| name(node, first, changes));
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    NODE_PROCESS.with(|node| {
        let firsts = (0..=u8::MAX)
            .take(node.1.len().min(8))
            .map(|frame| [0, frame, 0, 0, 0, 0, 0, 0]);
        let named = Vec::from_iter(firsts.map(|it| (it, name(node, &it, &[]))));
        assert!(
            named.iter().any(|it| it.1 > 1),
            "parked.js has an inlined function"
        );
        let change = [9, 0, 0, 4, 0, 0, 0, 0];
        named
            .iter()
            .map(|it| [it.0, change, change].concat())
            .collect()
    })
}
