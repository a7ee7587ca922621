//! What BPF copies out of CPython, and the source files that give its functions their classes.

use std::fs::File;
use std::process::Command;
use std::sync::LazyLock;

use unspool_runtimes::{Cause, Exports, Interleaver, Notes, Query, Recognised, Walked};
use unspool_unwind::Piece;

use crate::{repository, run};

/// Debian's, and those that `tests/setup` has from conda-forge.
static PYTHONS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let of_conda = (10..=14).map(|it| format!("/var/cache/unspool-tests/python3.{it}/bin/python3"));
    let all = ["/usr/bin/python3".into()].into_iter().chain(of_conda);
    all.filter(|it| File::open(it).is_ok()).collect()
});

thread_local! {
    /// Each of them, the offset of its code, and an address in its interpreter if that is mapped at 0.
    static RUNTIMES: Vec<(Recognised, u64, u64)> = PYTHONS.iter().map(|it| recognise(it)).collect();
}

fn recognise(path: &str) -> (Recognised, u64, u64) {
    let file = File::open(path).unwrap();
    let image = unspool_unwind::Image::read(&file).unwrap();
    let code = image.segments.iter().find(|it| it.executable).unwrap();
    let interpreter = Exports::of(&file).unwrap().find("_PyEval_EvalFrameDefault");
    let address = interpreter.unwrap().start + 8 - code.address;
    (Recognised::of(&file).unwrap(), code.offset, address)
}

/// The first byte chooses a Python. Notes follow, each after a byte for its tag and two for its
/// length, and the last is also the source file. The native frames stay, in their order.
pub fn python(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else {
        return;
    };
    let (mut pieces, mut rest, mut last) = (Vec::new(), bytes, bytes);
    while let Some((&[tag, low, high], after)) = rest.split_first_chunk() {
        (last, rest) = after.split_at(after.len().min(u16::from_le_bytes([low, high]).into()));
        pieces.push(Piece {
            address: tag.into(),
            offset: (bytes.len() - after.len()) as u32,
            len: last.len() as u32,
        });
    }
    let (mut session, interpreter) = RUNTIMES.with(|all| {
        let (runtime, offset, address) = &all[usize::from(choice & 15) % all.len()];
        (runtime.start(0, *offset).unwrap(), *address)
    });
    let native = [1, interpreter, 3, interpreter, 5];
    // Some choices make trampolines of the interpreter's callers.
    let is_generated = |address| choice & 32 != 0 && address == 3;
    let sample = Walked {
        is_generated: Some(&is_generated),
        specifics: None,
        path_at: &|_| None,
        frames: &native,
        stack_pointers: &[0x100, 0x200, 0x300, 0x400, 0x500],
        cause: Cause::Tick,
        is_whole: choice & 16 == 0,
        notes: Some(Notes {
            pieces: &pieces,
            bytes,
            program: 0,
            hints: None,
        }),
    };
    let mut interleaver = Interleaver::default();
    for asked in 0.. {
        interleaver.begin(1);
        let Err(query) = session.interleave(&sample, &mut interleaver) else {
            break;
        };
        assert!(asked <= pieces.len() + 2, "it asks without end");
        let source = matches!(query, Query::Source(_)).then_some(last);
        session.learn(query, source, 1, &mut interleaver.catalog);
    }
    let mut frames = [&native[..], &vec![0; 2 * pieces.len() + 16]].concat();
    let (count, is_cut) = interleaver.finish(&mut frames, native.len());
    frames.truncate(count);
    frames.retain(|&it| it < unspool_capture::JitNames::FIRST_ADDRESS);
    assert!(!is_cut && frames[1..] == native[1..]);
}

/// Each Python describes some of its own functions.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let notes = |(choice, python): (u8, &String)| {
        let hex = run(Command::new(python).arg(repository("tests/fixtures/languages/notes.py")));
        let bytes = hex
            .split_whitespace()
            .map(|it| u8::from_str_radix(it, 16).unwrap());
        [choice].into_iter().chain(bytes).collect()
    };
    (0..).zip(&*PYTHONS).map(notes).collect()
}
