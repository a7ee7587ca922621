//! `unspool top`, on a pseudo-terminal.

use nix::sys::signal::Signal;

use super::terminal::Terminal;
use super::*;

/// Waits until the screen's lines are as wanted.
#[track_caller]
fn see(terminal: &mut Terminal, what: &str, is_it: impl Fn(&[&str]) -> bool) -> String {
    wait_for(what, || {
        Some(terminal.screen().contents())
            .filter(|it| it.lines().count() > 3 && is_it(&Vec::from_iter(it.lines())))
    })
}

#[track_caller]
fn see_first(terminal: &mut Terminal, name: &str) -> String {
    see(terminal, name, |lines| {
        lines[3].contains(&format!("  {name}"))
    })
}

#[track_caller]
fn assert_restored(terminal: &mut Terminal) {
    wait_until("the user's own screen", || {
        let screen = terminal.screen();
        !screen.alternate_screen() && !screen.hide_cursor() && terminal.echoes()
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn each_key_does_its_job() {
    on_both_routes(|_, user, via| {
        let place = Place::new();
        let shell = Running::start(&mut place.shell(
            user,
            &format!("./known_chain {FOR_EVER} & sleep 600 & wait"),
        ));
        wait_until("its children", || children(shell.pid()).len() == 2);
        let mut terminal = Terminal::run(
            &place,
            user,
            &format!("unspool top {via} -p {}", shell.pid()),
        );
        let screen = see_first(&mut terminal, "spin  (known_chain)");
        let callers = screen
            .split_once("callers of spin")
            .unwrap()
            .1
            .lines()
            .skip(1);
        assert_eq!(
            Vec::from_iter(callers.take(4).flat_map(|it| it.split_whitespace().nth(1))),
            ["inner", "middle", "outer", "main"]
        );

        terminal.press("/MIDD\r");
        see_first(&mut terminal, "middle");
        terminal.press("\t");
        see_first(&mut terminal, "known_chain  (");
        terminal.press("\r ");
        let paused = see(&mut terminal, "a pause", |it| {
            it[0].contains(" in known_chain (") && it[0].contains("[paused]")
        });
        std::thread::sleep(std::time::Duration::from_millis(1200));
        assert_eq!(terminal.screen().contents(), paused);

        terminal.press("s");
        let saved = see(&mut terminal, "a file", |it| {
            it[it.len() - 1].contains(".syscap")
        });
        let saved = saved.split_whitespace().last().unwrap();
        assert_chain(&place.join(saved), 5);
        let time = Vec::from_iter(
            paused
                .lines()
                .nth(3)
                .unwrap()
                .split_whitespace()
                .skip(1)
                .take(2),
        )
        .join(" ");
        let report = place.script(&format!("unspool report --no-inlines {saved}"));
        assert!(
            report
                .lines()
                .any(|it| it.contains(&time) && it.contains(" spin ")),
            "{time}: {report}"
        );

        terminal.press("\x1b");
        see(&mut terminal, "all again", |it| {
            !it[0].contains("known_chain")
        });
        terminal.press("w/nanosleep");
        see(&mut terminal, "waits", |it| {
            it[0].contains("of waiting") && it[3].contains("clock_nanosleep")
        });
        terminal.press("\rq");
        assert!(terminal.process.wait().success());
        assert_restored(&mut terminal);
        children(shell.pid())
            .into_iter()
            .for_each(|it| signal(it, Signal::SIGKILL));
    });
}

fn signal(pid: i32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal).unwrap();
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_terminal_comes_back_however_it_ends() {
    isolated(|| {
        let place = Place::new();
        let spinner = place.spinner(User::Denied);
        // This shell sets no modes of its own.
        let mut terminal = Terminal::run(&place, User::Denied, "sh -i");
        let shell = terminal.process.pid();
        let top = || children(shell)[0];
        let endings: [&dyn Fn(&mut Terminal); 5] = [
            &|it| it.press("\x03"),
            &|_| signal(top(), Signal::SIGTERM),
            &|_| signal(top(), Signal::SIGKILL),
            &|_| signal(unwinder_of(top()), Signal::SIGKILL),
            &|it| {
                it.press("\x1a");
                it.expect("Stopped");
                assert_restored(it);
                it.press("fg\n");
                wait_until("its screen again", || {
                    it.screen().alternate_screen() && it.screen().contents().contains("q quit")
                });
                it.press("q");
            },
        ];
        for end in endings {
            terminal.press(&format!("unspool top -p {}\n", spinner.pid()));
            wait_until("its screen", || {
                terminal.screen().alternate_screen()
                    && terminal.screen().contents().contains("q quit")
            });
            assert!(!terminal.echoes());
            end(&mut terminal);
            assert_restored(&mut terminal);
            wait_until("it to end", || children(shell).is_empty());
        }
        let (code, said) = place.try_script(User::Root, "unspool top");
        assert!(code == 1 && said.contains("needs a terminal"), "{said}");
    });
}
