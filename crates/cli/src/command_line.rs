//! From the words that were typed to a subcommand's arguments.

use std::ffi::OsString;
use std::path::Path;
use std::sync::OnceLock;

use clap::{Command, Parser};

use crate::values;

/// The flags that take the numbers of processes or threads.
const TASK_FLAGS: [&str; 6] = ["-p", "--pid", "--process", "-t", "--tid", "--thread"];

static WORDS: OnceLock<Vec<OsString>> = OnceLock::new();

fn in_any_case(command: Command) -> Command {
    command
        .mut_args(|it| {
            let takes_values = it.get_action().takes_values()
                && it.get_num_args().is_none_or(|it| it.takes_values());
            it.ignore_case(takes_values)
        })
        .mut_subcommands(in_any_case)
}

pub fn parse<Cli: Parser>(words: impl IntoIterator<Item = OsString>) -> Result<Cli, clap::Error> {
    let mut matches = in_any_case(Cli::command()).try_get_matches_from(words)?;
    Cli::from_arg_matches_mut(&mut matches)
}

/// Whether these words have reached the command that is to be run, whose flags are its own.
fn has_command(flags: Command, words: &[OsString]) -> bool {
    let matches = flags.ignore_errors(true).try_get_matches_from(words);
    let arguments = matches.as_ref().ok().and_then(|it| it.subcommand());
    arguments.is_some_and(|it| it.1.ids().any(|id| id == "command"))
}

fn ids(word: &OsString) -> Option<Vec<u32>> {
    values::pids(word.to_str()?).ok()
}

/// Makes one list of `-p 11 22`, as `-p $(pgrep app)` gives it. clap would take 22 for a command or
/// a capture, and it is that only after `--` or if `is_capture` says so.
fn join_ids(
    flags: fn() -> Command,
    words: Vec<OsString>,
    is_capture: impl Fn(&Path) -> bool,
) -> Vec<OsString> {
    let records = words
        .get(1)
        .is_some_and(|it| ["record", "top", "stacks"].iter().any(|name| it == name));
    let (mut joined, mut rest) = (Vec::new(), words.into_iter().peekable());
    while let Some(word) = rest.next() {
        let text = word.to_str().unwrap_or_default();
        let flag = TASK_FLAGS.iter().find_map(|&flag| {
            let value = text.strip_prefix(flag)?;
            let listed = values::pids(value.strip_prefix('=').unwrap_or(value)).ok();
            listed
                .or(value.is_empty().then(Vec::new))
                .map(|it| (flag, it))
        });
        if word == "--" || flag.is_some() && has_command(flags(), &joined) {
            joined.push(word);
            break;
        }
        let Some((flag, mut listed)) = flag else {
            joined.push(word);
            continue;
        };
        while let Some(next) = rest.next_if(|it| {
            ids(it).is_some() && (listed.is_empty() || records || !is_capture(it.as_ref()))
        }) {
            listed.extend(ids(&next).unwrap_or_default());
        }
        let list = Vec::from_iter(listed.iter().map(u32::to_string)).join(",");
        joined.push(flag.into());
        joined.extend((!list.is_empty()).then(|| list.into()));
    }
    joined.into_iter().chain(rest).collect()
}

/// This program's name and arguments. A link named `sysprof-agent` means `unspool agent`.
pub fn words(flags: fn() -> Command) -> Vec<OsString> {
    let mut typed = Vec::from_iter(std::env::args_os());
    if (typed.first()).is_some_and(|name| Path::new(name).ends_with("sysprof-agent")) {
        typed.splice(..1, ["unspool".into(), "agent".into()]);
    }
    let joined = WORDS.get_or_init(|| join_ids(flags, typed, Path::exists));
    joined.clone()
}

/// The arguments among those [`words`], which this program's children take again.
pub fn same_job() -> impl Iterator<Item = OsString> {
    WORDS.get().into_iter().flatten().skip(1).cloned()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::Cli;

    fn split(line: &str) -> Vec<OsString> {
        let words = line.split(' ').map(|it| it.replace('~', " ").into());
        ["unspool".into()].into_iter().chain(words).collect()
    }

    #[test]
    fn numbers_after_a_flag_for_tasks_are_one_list() {
        for (typed, meant) in [
            ("record -p 11 22 33 -d 5", "record -p 11,22,33 -d 5"),
            (
                "record -d 5 --pid=11 22 -- sleep 1",
                "record -d 5 --pid 11,22 -- sleep 1",
            ),
            ("record -p11, 22 sleep 1", "record -p 11,22 sleep 1"),
            ("record -p 11~22", "record -p 11,22"),
            (
                "report -p 11 22 -t 3 4 x.syscap",
                "report -p 11,22 -t 3,4 x.syscap",
            ),
            ("report -p 2026 11 2026", "report -p 2026,11 2026"),
        ] {
            let joined = join_ids(Cli::command, split(typed), |it| it == Path::new("2026"));
            assert_eq!(joined, split(meant));
        }
    }

    #[test]
    fn a_commands_own_words_are_left_alone() {
        for typed in [
            "record ./app -p 11 22",
            "record -q -F 99 ./app -p11",
            "record -p 11 -- 22",
            "record -- -p 11 22",
            "agent ./app -t 1 2",
            "report -p app 22",
        ] {
            assert_eq!(
                join_ids(Cli::command, split(typed), |_| false),
                split(typed)
            );
        }
    }

    #[test]
    fn a_choice_may_have_any_case() {
        for typed in [
            "export --format SVG --frames All --state RUNNING,Blocked --measure Leaked",
            "record --memory=ALL --via Local --stacks BPF --call-graph DWARF true",
            "report --sort Total",
            "completions Bash",
        ] {
            assert!(parse::<Cli>(split(typed)).is_ok(), "{typed}");
        }
    }
}
