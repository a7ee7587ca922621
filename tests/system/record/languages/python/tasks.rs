//! The tasks of asyncio.

use super::*;

fn assert_tasks(place: &Place, python: &str) {
    fs::copy(fixture("tasks.py"), place.join("tasks.py")).unwrap();
    let process = started(place, User::Root, &format!("{python} tasks.py 200"));
    let recorded = place
        .start(User::Root, &format!("--wall -d 700ms -p {}", process.pid()))
        .succeed();
    let tasks = Stacks::of(&recorded, "language --subject tasks");
    for chain in [
        "[task];main;sleep",
        "[task];gatherer",
        "[task];gatherer;[task];handler;query;sleep",
        "[task];gatherer;[task];reader;rows;Event.wait",
        "[task];awaiter;[task second];locker;Lock.acquire",
    ] {
        tasks.assert_waits(chain, 1, 700);
    }
    assert_lines_of(
        place,
        (&recorded, "--subject tasks"),
        "tasks.py",
        &["handler", "query"],
    );

    let threads = Stacks::of(&recorded, "language");
    assert_eq!(threads.weight(|it| it.contains(";query;")), 0);
    // The first samples come before the first pass.
    let awaited = threads.weight(|it| it.contains(";Handle._run;[task];boss;[task];worker;spin;"));
    assert!(
        awaited * 2 > threads.weight(|it| it.contains(";spin;")),
        "{threads:#?}"
    );
}

on_every_python!(assert_tasks: debians_tasks_wait_under_those_that_await_them, conda_tasks_wait_under_those_that_await_them);
