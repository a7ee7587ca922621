//! On a real pseudo-terminal: live progress, Ctrl-C, Ctrl-Z, colours and the password prompt.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{Uid, chown, ttyname};
use unspool_capture::Capture;
use unspool_tests::{Bus, Running, User, bind, isolated, run, wait_until};

use super::{FOR_EVER, Place, assert_chain};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const KEEP_BOTTOM_ROW: &str = "\x1b[1;23r";
const GIVE_BACK_ROW: &str = "\x1b[r";

pub(super) struct Terminal {
    pub process: Running,
    keyboard: File,
    /// What has been shown since the last thing that the test waited for.
    unread: String,
    screen: vt100::Parser,
}

impl Terminal {
    pub fn run(place: &Place, user: User, command: &str) -> Self {
        let size = Winsize {
            ws_row: 24,
            ws_col: 100,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pty = openpty(&size, None).unwrap();
        chown(
            &ttyname(&pty.slave).unwrap(),
            Some(Uid::from_raw(user.uid())),
            None,
        )
        .unwrap();
        fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let script = format!("exec setsid --ctty env --default-signal {command} >&0 2>&0");
        let mut shell = place.shell(user, &script);
        shell
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .stdin(pty.slave);
        Self {
            process: Running::start(&mut shell),
            keyboard: pty.master.into(),
            unread: String::new(),
            screen: vt100::Parser::new(size.ws_row, size.ws_col, 0),
        }
    }

    /// What a user would see now.
    pub fn screen(&mut self) -> &vt100::Screen {
        let mut bytes = Vec::new();
        let _ = self.keyboard.read_to_end(&mut bytes);
        print!("{}", bytes.escape_ascii());
        self.unread += &String::from_utf8_lossy(&bytes);
        self.screen.process(&bytes);
        self.screen.screen()
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        wait_until(text, || {
            self.screen();
            self.unread.contains(text)
        });
        let (before, after) = self.unread.split_once(text).unwrap();
        let before = before.to_owned();
        self.unread = after.into();
        before
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.keyboard)
            .unwrap()
            .local_flags
            .contains(LocalFlags::ECHO)
    }
}

#[test]
#[ignore = "needs root; run tests/run"]
fn progress_is_live_and_ctrl_c_leaves_a_good_file() {
    isolated(|| {
        let place = Place::new();
        let command = format!("NO_COLOR=1 unspool record ./known_chain {FOR_EVER}");
        let mut terminal = Terminal::run(&place, User::Denied, &command);
        terminal.expect(KEEP_BOTTOM_ROW);
        terminal.expect("% whole stacks, ");
        terminal.press(CTRL_C);
        terminal.expect(GIVE_BACK_ROW);
        terminal.expect("Recorded ");
        assert!(!terminal.expect("unspool report").contains('\x1b'));
        assert_eq!(terminal.process.wait().signal(), Some(2));
        let path = place.join("unspool.syscap");
        assert_ne!(Capture::open(&path).unwrap().header().end_time, 0);
        assert_chain(&path, 1);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_command_gets_ctrl_c_once_and_ctrl_z_suspends_both() {
    isolated(|| {
        let place = Place::new();
        let script = "trap 'n=$((n+1))' INT; echo ready; until [ $n ]; do :; done\n\
                      ./known_chain 100; echo interrupts=$n";
        place.scratch.write("counter", script);
        let mut terminal = Terminal::run(&place, User::Denied, "bash --norc -i");
        terminal.press("unspool record sh counter\n");
        terminal.expect("ready");
        terminal.expect("whole stacks");
        terminal.press(CTRL_Z);
        terminal.expect(GIVE_BACK_ROW);
        terminal.expect("Stopped");
        terminal.press("fg\n");
        terminal.expect(KEEP_BOTTOM_ROW);
        terminal.press(CTRL_C);
        terminal.expect("interrupts=1\r");
        terminal.expect("\x1b[1mRecorded ");
        assert_chain(&place.join("unspool.syscap"), 50);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_command_that_stops_itself_gives_the_terminal_back() {
    isolated(|| {
        let place = Place::new();
        let mut terminal = Terminal::run(&place, User::Denied, "bash --norc -i");
        for (signal, way_back) in [
            ("TSTP", "fg"),
            ("STOP", "fg"),
            ("TSTP", "kill -CONT $(cat pid)"),
            ("STOP", "kill -CONT $(jobs -p)"),
        ] {
            let script =
                format!("echo $$ >pid; kill -{signal} $$; ./known_chain 100; echo went on");
            place.scratch.write("stopper", script);
            terminal.press("unspool record sh stopper\n");
            terminal.expect("Stopped");
            terminal.press(&format!("{way_back}\n"));
            terminal.expect("went on");
            terminal.expect("unspool view");
            assert_chain(&place.join("unspool.syscap"), 50);
            terminal.press(
                "while [ \"$(jobs)\" ]; do sleep 0.1; jobs >/dev/null; done; echo $((6 * 7))!\n",
            );
            terminal.expect("42!");
        }
        terminal.press("unspool record -d 1s sh stopper\n");
        terminal.expect("Stopped");
        terminal.expect("Recorded ");
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn a_command_that_ignores_ctrl_z_keeps_the_terminal() {
    isolated(|| {
        let place = Place::new();
        place.scratch.write(
            "reader",
            "trap '' TSTP; echo ready; read -r word; ./known_chain 100; echo \"got $word\"",
        );
        let mut terminal = Terminal::run(&place, User::Denied, "bash --norc -i");
        terminal.press("unspool record sh reader\n");
        terminal.expect("ready");
        terminal.press(CTRL_Z);
        terminal.press("it\n");
        assert!(!terminal.expect("got it").contains("Stopped"));
        terminal.expect("Recorded ");
        assert_chain(&place.join("unspool.syscap"), 50);
    });
}

#[test]
#[ignore = "needs root; run tests/run"]
fn the_daemons_password_is_asked_for_on_the_terminal() {
    isolated(|| {
        let (bus, place) = (Bus::start(), Place::new());
        let _daemon = bus.start_daemon();
        // Only this test's mount namespace sees the password.
        let hash = run(Command::new("perl").args(["-e", "print crypt('sesame', '$6$salt$')"]));
        fs::write("/run/shadow", format!("root:{hash}:20000:0:99999:7:::\n")).unwrap();
        bind("/run/shadow", "/etc/shadow");
        let record = "unspool record --via daemon ./known_chain 100";

        // The shell keeps the terminal open, so that its modes can be seen afterwards.
        let mut cancelled = Terminal::run(&place, User::Prompted, "sh -i");
        cancelled.press(&format!("{record}\n"));
        cancelled.expect("Password: ");
        wait_until("echo to be off", || !cancelled.echoes());
        cancelled.press(CTRL_C);
        cancelled.expect("error:");
        assert!(cancelled.echoes() && !place.join("unspool.syscap").exists());

        let mut terminal = Terminal::run(&place, User::Prompted, record);
        terminal.expect("Password: ");
        wait_until("echo to be off", || !terminal.echoes());
        terminal.press("sesame\n");
        terminal.expect("Recorded ");
        assert!(terminal.process.wait().success());
        assert_chain(&place.join("unspool.syscap"), 50);
    });
}
