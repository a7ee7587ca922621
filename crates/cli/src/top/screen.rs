//! Taking over the terminal. A second copy of this program gives it back when the first has let go, also by being killed.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{SetArg, cfmakeraw, tcdrain, tcgetattr, tcsetattr};
use unspool_reader::{own_copy, started_as};

/// Its `argv[0]`. The terminal is its output.
const NAME: &str = "unspool-restorer";
/// To the other screen, and back with the cursor and plain text.
const ENTER: &[u8] = b"\x1b[?1049h";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?25h\x1b[?1049l";

/// Dropping this gives the terminal back.
pub struct Screen(Child);

impl Screen {
    pub fn take() -> io::Result<Self> {
        let mut out = io::stdout();
        // In the background, this stops us until the terminal is ours.
        tcdrain(&out)?;
        let mut command = own_copy(NAME);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::inherit())
            .stderr(Stdio::piped());
        let mut screen = Self(command.process_group(0).spawn()?);
        screen
            .0
            .stderr
            .take()
            .map_or(Ok(()), |mut it| it.read_exact(&mut [0]))?;
        let mut modes = tcgetattr(&out)?;
        cfmakeraw(&mut modes);
        tcsetattr(&out, SetArg::TCSADRAIN, &modes)?;
        out.write_all(ENTER)
            .and_then(|()| out.flush())
            .map(|()| screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}

/// If this process is the second copy, does its work and exits.
pub fn serve_if_restorer() {
    if started_as(NAME).is_none() {
        return;
    }
    let mut out = io::stdout();
    if let (Ok(()), Ok(modes)) = (
        SigSet::from(Signal::SIGTTOU).thread_block(),
        tcgetattr(&out),
    ) {
        let _ = io::stderr()
            .write_all(b"\n")
            .and_then(|()| io::stdin().read_to_end(&mut Vec::new()));
        let _ = tcsetattr(&out, SetArg::TCSANOW, &modes);
        let _ = out.write_all(LEAVE).and_then(|()| out.flush());
    }
    std::process::exit(0);
}
