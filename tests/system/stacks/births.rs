//! The first instructions of new threads and processes, and their parents' at that moment.

use super::*;

/// A new task on a stack of its own starts in `clone`, and any other is under the function of
/// `births.c` that made it. Some C libraries have no name for their `clone3`.
///
/// Debian's musl has no tables, so its stacks may be cut off. So may any while the kernel copies the
/// stack's page after a fork.
fn assert_true_stacks(profile: &Profile, has_tables: bool) {
    let is_root = |frame: &String| frame.contains("clone") || frame.starts_with("libc.so");
    let is_newborn = |stack: &Stack| {
        // The export adds a wait's state as a frame.
        let code = stack.frames.iter().filter(|it| *it != "[runnable]");
        stack.end == StackEnd::Whole && code.count() == 1 && is_root(&stack.frames[0])
    };
    for stack in profile
        .stacks
        .iter()
        .filter(|it| it.end != StackEnd::NoUserStack)
    {
        let under_main = stack.frames.iter().skip_while(|it| *it != "main").nth(1);
        let is_orphan = stack.is_in("clone") || stack.is_in("__clone");
        let is_true = !is_orphan || under_main.is_none_or(|it| it.starts_with("by_"));
        let may_end = match stack.end {
            StackEnd::Whole => true,
            StackEnd::StackNotReadable if !stack.frames[0].contains("clone") => true,
            _ => !has_tables,
        };
        assert!(
            may_end && is_true,
            "{:?}: {}",
            stack.end,
            stack.frames.join(";")
        );
    }
    assert!(profile.count(is_newborn) > 0, "{}", profile.text);
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_new_task_starts_in_clone_and_its_parent_keeps_its_callers() {
    let scratch = Scratch::new();
    let builds: [(&str, &[&str]); 3] = [("gcc", &[]), ("gcc", &M32), ("musl-gcc", &["-static"])];
    for (compiler, flags) in builds {
        let program = scratch.compile_with(compiler, "stacks/births.c", "births", flags);
        // Every task waits for its first turn, so that gives a sample at its first instruction.
        for way in ["-F20000", "--wall"] {
            let mut command = Command::new(super::program("unspool"));
            command.args(["record", "-q", "--via=local", way, "-o"]);
            run(command
                .arg(scratch.join("out.syscap"))
                .arg(&program)
                .arg("100"));
            assert_true_stacks(&recorded(&scratch), compiler == "gcc");
        }
    }
}
