//! The memory of a real JVM that changes as it is read, and an inspector whose answers do.

use unspool_runtimes::hotspot::tag;
use unspool_runtimes::{Interleaver, Notes};
use unspool_unwind::{CallerFrame, Departure, GeneratedFrame, Piece};

use super::stopped::{Meddler, PAGE, Stopped};
use crate::repository;

/// The question at which the inspector reads the JVM's tables.
pub(super) const VERSION: &[u8] = &[1, 0];
const JAVA: &str = "/usr/lib/jvm/java-17-openjdk-amd64/bin/java";
/// The most frames that one input walks, and the most questions that one frame may take.
const MAX_FRAMES: usize = 6;
const MAX_QUESTIONS: usize = 16;

thread_local! {
    /// With the return addresses into generated code that its stacks hold.
    static JVM: (Stopped, Vec<CallerFrame>) = {
        let java = std::env::var("FUZZ_JAVA").unwrap_or(JAVA.into());
        let source = repository("tests/fixtures/languages/Parked.java");
        let flags = "-Xbatch -XX:+UseSerialGC -XX:-UsePerfData";
        let jvm = Stopped::start(&format!("{java} {flags} {}", source.display()));
        let frames = Vec::from_iter(jvm.records().filter(|it| jvm.is_generated(it.pc)));
        (jvm, frames)
    };
}

/// Notes of each kind, as BPF might send them for a frame.
fn notes(jvm: &Stopped, CallerFrame { pc, sp, fp }: CallerFrame) -> (Vec<Piece>, Vec<u8>) {
    let [method, bytecode] = [24, 64].map(|it| jvm.word(fp.wrapping_sub(it)).unwrap_or(0));
    let symbol = [u64::from_le_bytes(*b"\0\0\0\0\x02\0\xc3\xb6")];
    let all: [(u64, &[u64]); 8] = [
        (tag::CLASS, &symbol),
        (tag::NAME, &symbol),
        (tag::FILE, &symbol),
        (tag::LINES, &[0x0909]),
        (tag::METHOD, &[method, pc, bytecode, 9, 0]),
        (tag::BLOB, &[pc, pc & !63, 1, 4, method]),
        (tag::CHUNK, &[fp, sp, sp.wrapping_add(PAGE), pc]),
        (tag::LAST_CHUNK, &[fp]),
    ];
    let mut bytes = Vec::new();
    let pieces = all.map(|(address, words)| {
        let (offset, len) = (bytes.len() as u32, size_of_val(words) as u32);
        bytes.extend(words.iter().flat_map(|it| it.to_le_bytes()));
        Piece {
            address,
            offset,
            len,
        }
    });
    (pieces.into(), bytes)
}

/// Returns how many frames were left by the inspector's word.
fn walk(
    (jvm, frames): &(Stopped, Vec<CallerFrame>),
    &[how, frame, low, high, ..]: &[u8; 8],
    changes: &[[u8; 8]],
) -> usize {
    let meddler = Meddler::new(jvm);
    let Some(mut inspector) = meddler.inspector(changes, (VERSION, how & 15 != 15)) else {
        return 0;
    };
    let mut session = jvm.session();
    let mut interleaver = Interleaver::default();
    interleaver.has_waits = how & 16 != 0;
    let mut place = frames[usize::from(frame) % frames.len()];
    place.pc = place
        .pc
        .wrapping_add_signed(i16::from_le_bytes([low, high]).into());
    let mut depth = 0;
    while depth < MAX_FRAMES {
        // Time passes, so that answers are checked.
        interleaver.begin(depth as u64 * 300_000_000);
        let at = place;
        let frame = GeneratedFrame {
            depth,
            at,
            is_interrupted: how & 32 != 0 && depth == 0,
            register: &|_| jvm.word(at.fp.wrapping_sub(24)),
            stack: &|address| jvm.word(address),
        };
        let (pieces, mut bytes) = notes(jvm, place);
        meddler.meddle(&mut bytes);
        let notes = (how & 64 != 0).then_some(Notes {
            pieces: &pieces,
            bytes: &bytes,
            program: 0,
            hints: None,
        });
        let departure = (0..MAX_QUESTIONS).find_map(|_| {
            session.begin(notes, &mut interleaver.catalog);
            let query = match session.leave(&frame, &mut interleaver) {
                Ok(departure) => return Some(departure),
                Err(query) => query,
            };
            meddler.answer(query, &mut *inspector, &mut *session, &mut interleaver);
            None
        });
        let Departure::To(caller) = departure.expect("it asks without end") else {
            break;
        };
        (place, depth) = (caller, depth + 1);
    }
    inspector.prepare();
    depth
}

/// The first word chooses a frame, and each of the others a change. The walk from there ends.
pub fn hotspot(input: &[u8]) {
    if let Some((first, changes)) = input.as_chunks().0.split_first() {
        JVM.with(|jvm| walk(jvm, first, changes));
    }
}

/// The frames from which an undisturbed walk gets somewhere.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    JVM.with(|jvm| {
        for frame in (0..=u8::MAX).take(jvm.1.len()) {
            if walk(jvm, &[0, frame, 0, 0, 0, 0, 0, 0], &[]) > 1 {
                let first = [frame % 8 * 16, frame, 0, 0, 0, 0, 0, 0];
                seeds.push([first, [9, 0, 0, 4, 0, 0, 0, 0], [9, 0, 0, 4, 0, 0, 0, 0]].concat());
            }
        }
    });
    assert!(seeds.len() > 3, "the JVM has the frames of Parked.java");
    seeds
}
