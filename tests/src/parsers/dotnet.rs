//! The memory of a real .NET that changes as it is read, PDB and all.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use unspool_runtimes::{Interleaver, Query};
use unspool_unwind::{CallerFrame, Departure, GeneratedFrame};

use super::stopped::{Meddler, Stopped};
use crate::{Scratch, repository, run};

const CACHE: &str = "/var/cache/unspool-tests";
const MAX_QUESTIONS: usize = 16;

type Process = (Stopped, Vec<CallerFrame>);

thread_local! {
    /// The oldest and the newest, each with the frames of its methods, and the folder of their program.
    static PROCESSES: ([Process; 2], Scratch) = {
        let (scratch, fixtures) = (Scratch::new(), repository("tests/fixtures/languages"));
        let mut csc = Command::new(fixtures.join("csc"));
        run(csc.arg(format!("{CACHE}/dotnet8/lib/dotnet")).arg(fixtures.join("Chain.cs")).current_dir(scratch.path()));
        let start = |version| {
            let program = scratch.join("Chain.dll");
            let process = Stopped::start(&format!("env DOTNET_EnableDiagnostics=0 {CACHE}/dotnet{version}/lib/dotnet/dotnet {} nap 1000000", program.display()));
            let is_method = |it: &CallerFrame| it.fp.wrapping_sub(it.sp) < 512 && matches!(leave(&process, *it, false, &[]), Departure::To(_));
            let frames = Vec::from_iter(process.records().filter(is_method));
            (process, frames)
        };
        ([8, 10].map(start), scratch)
    };
}

fn leave(
    process: &Stopped,
    at: CallerFrame,
    is_interrupted: bool,
    changes: &[[u8; 8]],
) -> Departure {
    let meddler = Meddler::new(process);
    let Some(mut inspector) = meddler.inspector(changes, (&[], true)) else {
        return Departure::Unknown;
    };
    let (mut session, mut out) = (process.session(), Interleaver::default());
    let frame = GeneratedFrame {
        depth: 0,
        at,
        is_interrupted,
        register: &|_| None,
        stack: &|address| process.word(address),
    };
    for _ in 0..MAX_QUESTIONS {
        match session.leave(&frame, &mut out) {
            Ok(departure) => return departure,
            Err(Query::Source(path)) => {
                // A changed path may be that of anything.
                let is_ours = path.starts_with(std::env::temp_dir().as_os_str().as_bytes())
                    && path.ends_with(b"/Chain.pdb");
                let mut pdb = is_ours
                    .then(|| std::fs::read(OsStr::from_bytes(&path)).ok())
                    .flatten();
                pdb.iter_mut()
                    .for_each(|it| (0..64).for_each(|_| meddler.meddle(it)));
                session.learn(Query::Source(path), pdb.as_deref(), 0, &mut out.catalog);
            }
            Err(query) => meddler.answer(query, &mut *inspector, &mut *session, &mut out),
        }
    }
    panic!("it asks without end");
}

/// The first word chooses a frame, and each of the others a change.
pub fn dotnet(input: &[u8]) {
    if let Some((&[how, frame, nudge, ..], changes)) = input.as_chunks::<8>().0.split_first() {
        PROCESSES.with(|(all, _)| {
            let (process, frames) = &all[usize::from(how & 1)];
            let mut at = frames[usize::from(frame) % frames.len()];
            at.pc = at.pc.wrapping_add_signed((nudge as i8).into());
            leave(process, at, how & 2 != 0, changes);
        });
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    PROCESSES.with(|(all, _)| assert!(all.iter().all(|it| it.1.len() >= 2), "Main has called Nap"));
    let change = [30, 0, 0, 4, 0, 0, 0, 0];
    (0..8)
        .map(|it| [[it & 1, it / 2, 0, 0, 0, 0, 0, 0], change, change].concat())
        .collect()
}
