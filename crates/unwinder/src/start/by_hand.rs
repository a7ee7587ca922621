//! Running with no broker: the program starts one as its child, and then starts afresh.

use std::convert::Infallible;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use unspool_broker::protocol::{Channel, Status};
use unspool_broker::{LANES, Owner, Program, Scope, Server};
use unspool_sys::fd;

use crate::{Error, Step};

/// The first argument of the child. Its control socket and its lanes follow.
pub(super) const SERVE: &str = "--be-the-broker";

/// Executes this program again with a broker, and with no environment.
pub(super) fn restart_with_broker() -> Result<Infallible, Error> {
    let pairs: Result<Vec<_>, _> = (0..=LANES).map(|_| Channel::pair()).collect();
    let (ours, theirs): (Vec<_>, Vec<_>) = pairs.during("cannot make sockets")?.into_iter().unzip();
    let numbers = |ends: &[Channel]| {
        ends.iter()
            .map(|end| end.as_fd().as_raw_fd())
            .collect::<Vec<_>>()
    };

    let mut broker = Program::this().command();
    broker
        .arg(SERVE)
        .args(numbers(&theirs).iter().map(ToString::to_string));
    fd::pass_to_child(&mut broker, numbers(&theirs));
    broker.spawn().during("cannot start a broker")?;

    let mut again = std::process::Command::new(Program::this().0);
    again
        .arg0(Program::NAME)
        .args(std::env::args_os().skip(1))
        .arg("--runtimes")
        .env_clear()
        .stderr(Stdio::inherit());
    let flags = std::iter::once("control").chain(std::iter::repeat("lane"));
    again.args(
        flags
            .zip(numbers(&ours))
            .map(|(flag, number)| format!("--{flag}-fd={number}")),
    );
    fd::pass_to_child(&mut again, numbers(&ours));
    Err(again.exec()).during("cannot execute this program again")
}

/// Serves the parent until it is gone.
pub(super) fn serve() -> Result<(), Error> {
    let take = |number: String| {
        Ok(Channel::from(
            fd::take_inherited(number.parse().during(SERVE)?).during(SERVE)?,
        ))
    };
    let mut channels = std::env::args()
        .skip(2)
        .map(take)
        .collect::<Result<Vec<_>, Error>>()?
        .into_iter();
    let control = channels.next().ok_or("no socket").during(SERVE)?;
    fd::close_untaken().during("cannot close descriptors")?;
    let server = Server::new(Scope::Everything, Owner::current(), false, Program::this());
    for lane in channels {
        server
            .spawn_lane(lane, |_| std::process::exit(1))
            .during("cannot start threads")?;
    }
    while let Ok(Some(_)) = control.receive::<Status>() {
        server.expire_roots();
    }
    Ok(())
}
