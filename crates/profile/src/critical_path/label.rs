//! A step's name: its program, and the file that it works on.

use unspool_languages::starts_with_any;
use unspool_symbolize::{CaptureIndex, ProcessId};

use crate::base_name;

const SOURCES: &str = "c cc cpp cxx C m mm s S f f90 rs go java kt ts js py rb pl sh";
const INTERPRETERS: &str = "sh bash dash zsh python";

/// The word of a command line that tells it from other runs of its program.
fn operand(command: &str) -> Option<&str> {
    let words = Vec::from_iter(command.split_whitespace().skip(1));
    // No one word of a script says what it does.
    let program = base_name(command.split_whitespace().next()?);
    if words.first() == Some(&"-c") && starts_with_any(program, INTERPRETERS) {
        return Some("-c");
    }
    let after = |flag| {
        words
            .array_windows()
            .find(|[it, _]| *it == flag)
            .map(|it| it[1])
    };
    let operands = || words.iter().copied().filter(|it| !it.starts_with('-'));
    // A compiler's driver hands on files such as /tmp/ccX3f9.s.
    let is_source = |word: &&str| {
        let ending = word.rsplit_once('.').map_or("", |it| it.1);
        SOURCES.split(' ').any(|it| it == ending) && !word.starts_with("/tmp/cc")
    };
    let word = after("--crate-name")
        .or_else(|| operands().find(is_source))
        .or(after("-o"));
    word.or_else(|| operands().next())
        .map(|it| base_name(it.trim_end_matches('/')))
}

pub(super) fn of(
    index: &CaptureIndex<'_>,
    process: Option<ProcessId>,
    thread: Option<i32>,
    time: i64,
) -> String {
    if let Some(name) = thread.and_then(|it| index.thread_name(it, time)) {
        return String::from_utf8_lossy(name).into();
    }
    let program = process
        .and_then(|it| index.process_name(it, i64::MAX))
        .unwrap_or("[unknown]");
    let command = process
        .and_then(|it| index.command_line(it))
        .filter(|_| thread.is_none());
    match operand(&String::from_utf8_lossy(command.unwrap_or_default())) {
        Some(file) => format!("{program} {file}"),
        None => program.into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_step_is_named_by_what_it_works_on() {
        for (command, operand) in [
            (
                "cc1 -quiet -I include src/parser.c -o /tmp/cc1.s",
                Some("parser.c"),
            ),
            ("as --64 -o out/parser.o /tmp/ccX3f9.s", Some("parser.o")),
            (
                "rustc --crate-name syn --edition=2021 src/lib.rs",
                Some("syn"),
            ),
            ("python3 -u tools/generate.py 3", Some("generate.py")),
            ("/bin/sh -c gcc a.c; true", Some("-c")),
            ("gcc -c a.c", Some("a.c")),
            ("sleep 2", Some("2")),
            ("make -j8", None),
            ("", None),
        ] {
            assert_eq!(super::operand(command), operand);
        }
    }
}
