//! The goroutines of a real program, the tasks and threads of a real Python, and the virtual threads of a real JVM, that change as they are read.

use std::process::Command;

use unspool_runtimes::tasks::{Pass, QUESTION, TaskTable};
use unspool_runtimes::{Cause, Interleaver};

use super::stopped::{Meddler, Stopped, walked};
use crate::{Scratch, repository, run};

const MAX_QUESTIONS: usize = 64;

thread_local! {
    static PROGRAMS: (Scratch, Vec<(Stopped, &'static [u8])>) = {
        let (scratch, fixtures) = (Scratch::new(), repository("tests/fixtures/languages"));
        let mut build = Command::new("/usr/bin/go");
        run(build.args(["build", "-o"]).arg(scratch.join("parked")).arg(fixtures.join("parked.go")));
        let python = |minor| format!("/var/cache/unspool-tests/python3.{minor}/bin/python {}/python/tasks.py 1000", fixtures.display());
        let commands = [format!("{} park 1000 3", scratch.join("parked").display()), python(10), python(15), format!("/var/cache/unspool-tests/jdk25/bin/java -XX:-UsePerfData {}/Sleepers.java 1000 4", fixtures.display())];
        (scratch, commands.iter().map(|it| (Stopped::start(it), if it.contains("/java ") { super::hotspot::VERSION } else { &[] })).collect())
    };
}

/// Returns how many waits a pass has found.
fn read((program, greeting): &(Stopped, &[u8]), how: u8, changes: &[[u8; 8]]) -> usize {
    let meddler = Meddler::new(program);

    let Some(mut inspector) = meddler.inspector(changes, (greeting, how & 15 != 15)) else {
        return 0;
    };
    let (mut session, mut out, mut table) = (
        program.session(),
        Interleaver::default(),
        TaskTable::default(),
    );
    if how & 16 != 0 {
        // One call of the interpreter, whose frame is all of memory.
        let frames = [program.interpreter(), 1];
        let sample = walked(&frames, &[1, 1 << 48], Cause::Wait);
        let is_done = (0..MAX_QUESTIONS).any(|_| {
            out.begin(unspool_sys::runtime::now() - 1_000_000_000);
            let query = session.interleave(&sample, &mut out).err();
            out.time = u64::MAX;
            query
                .map(|it| meddler.answer(it, &mut *inspector, &mut *session, &mut out))
                .is_none()
        });
        assert!(is_done, "it asks without end");
        inspector.prepare();
    }
    for _ in 0..MAX_QUESTIONS {
        let answer = meddler.ask(&mut *inspector, QUESTION).unwrap();
        if table.take(&answer, 1, &mut out.catalog) != Pass::GoesOn {
            break;
        }
    }
    table.close();
    table.drain().count()
}

/// The first word chooses a program, and each of the others a change.
pub fn tasks(input: &[u8]) {
    if let Some((&[how, program, ..], changes)) = input.as_chunks::<8>().0.split_first() {
        PROGRAMS.with(|(_, all)| read(&all[usize::from(program) % all.len()], how, changes));
    }
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    PROGRAMS.with(|(_, all)| {
        let waits = Vec::from_iter(all.iter().map(|it| read(it, 16, &[])));
        assert!(
            waits.iter().all(|&it| it >= 7),
            "each fixture has seven: {waits:?}"
        );
        let change = [90, 0, 0, 4, 0, 0, 0, 0];
        (0..8)
            .map(|it| [[it / 4 * 16, it, 0, 0, 0, 0, 0, 0], change, change].concat())
            .collect()
    })
}
