//! `confined ACTION [thread|sender]`: confines itself as the unwinder or the sender does, and then tries one thing.
//!
//! It prints `confined` first, and `survived` if the filter lets it live.

use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::{Arc, Barrier};
use std::thread;

use nix::sys::socket::MsgFlags;
use nix::unistd::Pid;
use unspool_engine::{Confinement, confine};

fn attempt(action: &str, broker: &UnixStream, other: &UnixStream) {
    let send = |socket: &UnixStream| {
        unspool_sys::fd::send(socket.as_fd(), b"x", &[], MsgFlags::empty()).unwrap()
    };
    match action {
        "work" => {
            send(broker);
            nix::unistd::read(other, &mut [0]).unwrap();
            assert_eq!(std::hint::black_box(vec![1_u8; 8 << 20]).len(), 8 << 20);
        }
        "hoard" => assert!(Vec::<u8>::new().try_reserve(4 << 30).is_err()),
        "harmless" => {
            assert_eq!(
                nix::sys::prctl::set_name(c"named"),
                Err(nix::errno::Errno::ENOSYS)
            );
            // It asks for a huge page with `madvise`.
            assert_eq!(
                unspool_sys::huge_page::HugePage::<u8, { 2 << 20 }>::filled(1)[0],
                1
            );
        }
        "open" => drop(std::fs::File::open("/dev/null")),
        "stat" => drop(std::fs::metadata("/dev/null")),
        "socket" => drop(UnixDatagram::unbound()),
        "exec" => drop(nix::unistd::execv(c"/bin/true", &[c"true"])),
        "clone" => drop(thread::spawn(|| ())),
        "ptrace" => drop(nix::sys::ptrace::traceme()),
        "kill" => drop(nix::sys::signal::kill(Pid::this(), None)),
        "signal" => drop(unspool_sys::child::send_signal(other.as_fd(), 0)),
        "setuid" => drop(nix::unistd::setuid(nix::unistd::getuid())),
        "ioctl" => drop(unspool_sys::perf::id(other.as_fd())),
        "map-file" => drop(unspool_sys::ring::PerfRing::map(other.as_fd(), 1 << 16)),
        "send-elsewhere" => send(other),
        _ => panic!("no such action"),
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (broker, other) = UnixStream::pair().unwrap();
    if arguments.get(1).is_some_and(|it| it == "sender") {
        unspool_sandbox::SyscallFilter::install_for_network().unwrap();
        println!("confined");
        attempt(&arguments[0], &broker, &other);
        return println!("survived");
    }
    let confinement = Confinement {
        broker_sockets: vec![broker.as_raw_fd()],
        ..Confinement::default()
    };
    let steps = Arc::new(Barrier::new(2));
    let (action, theirs) = (arguments[0].clone(), Arc::clone(&steps));
    let act = move || attempt(&action, &broker, &other);
    let mut act = Some(act);
    let early = arguments.get(1).and_then(|_| act.take());
    let start_thread = || {
        thread::spawn(move || {
            theirs.wait();
            theirs.wait();
            early.into_iter().for_each(|act| act());
            theirs.wait();
            thread::park();
        });
        steps.wait();
        Ok(())
    };
    confine(&confinement, start_thread).unwrap();
    std::io::stdout().write_all(b"confined\n").unwrap();
    steps.wait();
    act.into_iter().for_each(|act| act());
    steps.wait();
    std::io::stdout().write_all(b"survived\n").unwrap();
}
