//! What the broker and the unwinder say to each other, one message a packet.
//!
//! They share one control socket and several channels. A channel's requests are answered in turn, so an
//! open that blocks holds up only its own channel.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The longest message: a path, a file name and some numbers.
pub const MAX_MESSAGE_SIZE: usize = 8192;
/// The most ancestors that a request may name.
pub const MAX_ANCESTORS: usize = 16;
/// The most threads that one request may look at.
pub const MAX_LOOKS: usize = 64;
/// The most of a stack that a look copies.
pub const MAX_LOOK_SIZE: usize = 64 << 10;
/// The most cgroups that are listed, the outer ones first.
pub const MAX_CGROUPS: usize = 1 << 15;
/// The most probes in one request.
pub const MAX_SITES: usize = 256;
/// The most processes whose usage one request may ask for.
pub const MAX_USAGES: usize = 64;
/// How often the unwinder says that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(2);

/// From the unwinder, on the control socket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnwinderStatus {
    /// It has mapped the rings and confined itself.
    Ready,
    /// It is still making progress.
    Alive,
    /// It has written all that it will, and is about to exit.
    Finished,
    /// It is about to exit, for this reason.
    Failed(String),
    /// It is about to exit before it is ready, since the settings ask for what is not there.
    Refused(String),
}

/// From the broker, on the control socket: finish the capture and exit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopOrder {
    /// Why the recording ends before its owner wanted it to, if it does.
    pub failure: Option<String>,
}

/// From the broker, on a socket of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuNews {
    /// A CPU has come online, and these events take the place of its old ones.
    Renewed {
        /// The CPU.
        cpu: i32,
        /// The last time at which it was known to be sampled or offline.
        since: u64,
        /// Whether a sampler, a side band and an output event are attached, in this order.
        has: [bool; 3],
    },
    /// CPUs that could get no events were online for up to so many nanoseconds.
    Missed(u64),
}

/// The files of `/proc/PID` that an unwinder may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is named after its file")]
pub enum ProcFile {
    Cgroup,
    Cmdline,
    Maps,
    Mountinfo,
    Status,
}

/// An inode as perf records and `/proc/PID/maps` name it, which `stat` may not agree with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Inode {
    pub major: u32,
    pub minor: u32,
    pub number: u64,
}

impl Inode {
    /// Whether `stat` gave this device and inode number.
    pub fn is(&self, device: u64, number: u64) -> bool {
        let own_device = nix::sys::stat::makedev(self.major.into(), self.minor.into());
        (own_device, self.number) == (device, number)
    }
}

/// An executable mapping, as the unwinder knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappingClaim {
    /// A thread of the process. The main one may have exited.
    pub tid: i32,
    /// The process's ancestors, nearest first, whose root it has if it is gone.
    pub ancestors: Vec<i32>,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The file's inode, if the record gave it.
    pub inode: Option<Inode>,
    /// The file's path as the process sees it.
    pub path: Vec<u8>,
}

/// From the unwinder, on a channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileRequest {
    /// Files of one thread's `/proc` folder, in this order.
    Proc {
        /// The thread.
        tid: i32,
        /// The files; at most one of each.
        files: Vec<ProcFile>,
    },
    /// The ELF file behind a mapping.
    Mapped(MappingClaim),
    /// A separate debug file for a mapping, from the usual folders.
    Debug {
        /// The mapping.
        mapping: MappingClaim,
        /// The mapped file's build id, or nothing.
        build_id: Vec<u8>,
        /// The file name in its `.gnu_debuglink`, or nothing.
        link: Vec<u8>,
    },
    /// An image of the vDSO that 32-bit processes get.
    Vdso32,
    /// If waits are polled, calls are timed or memory is probed: a file with the process and the id of each thread.
    Threads,
    /// If waits are polled: a file with a [`Look`] at each of these threads.
    Looks(Vec<i32>),
    /// The jitdump behind a mapping.
    JitDump(MappingClaim),
    /// The perf map of a thread's process.
    PerfMap(i32),
    /// The source file at this path, for the process of this mapping.
    Source(MappingClaim),
    /// The socket of a new inspector for the runtime whose file is behind a mapping.
    Inspector(MappingClaim),
    /// If everything is recorded: a file with the id and the path of each cgroup.
    Cgroups,
    /// In the last two cases: what keeps probes in the file of a mapping, for its process. Each has its offset,
    /// that of a semaphore or 0, and a cookie.
    Probes(MappingClaim, Vec<[u64; 3]>),
    /// A file with the [`Usage`] of each of these processes.
    Usages(Vec<i32>),
    /// If waits are traced: a new pass over the threads that are waiting.
    Scan,
    /// If there are probes: the socket on which a census of this process's heap comes, again and again.
    Census(i32),
}

/// The values of a process's [counters](unspool_capture::usage::NAMES).
pub type Usage = Option<[u64; 4]>;

/// What a thread was found doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Look {
    /// When the look was over.
    pub time: u64,
    /// Whether it was on a CPU, or waiting for one. Then there is nothing more.
    pub is_running: bool,
    /// Its stack pointer and its instruction, if they may be read. A kernel thread has zeros.
    pub registers: Option<[u64; 2]>,
    /// The number of the system call that it is in, and the first arguments.
    pub call: Option<(u32, [u64; 3])>,
    /// If that waits for a futex: the number that a mutex of glibc's there would have as its owner.
    pub owner: i32,
    /// The bytes from the stack pointer up.
    #[serde(with = "serde_bytes")]
    pub stack: Vec<u8>,
}

/// Why a request gets no descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    /// The process is gone, or is not part of the recording.
    NoSuchProcess,
    /// No readable, regular ELF file matches.
    NoSuchFile,
    /// The mapped file is not an ELF file.
    NotElf,
    /// Requests come faster than the budget allows.
    OverBudget,
}

/// From the broker, on a channel. Read-only descriptors come with `Ok`.
pub type Reply = Result<(), Denial>;

/// Decodes one whole message.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((message, [])) => Ok(message),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the message is malformed",
        )),
    }
}

/// One end of a control socket or a channel.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    /// Two connected ends.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (kind, flags) = (SockType::SeqPacket, SockFlag::SOCK_CLOEXEC);
        let (ours, theirs) = socket::socketpair(AddressFamily::Unix, kind, None, flags)?;
        Ok((Self(ours), Self(theirs)))
    }

    /// Sends a message. A peer that does not read its messages is an error, not a wait.
    pub fn send(&self, message: &impl Serialize, attached: &[OwnedFd]) -> io::Result<()> {
        let mut buffer = [0; MAX_MESSAGE_SIZE];
        let bytes = postcard::to_slice(message, &mut buffer).map_err(io::Error::other)?;
        unspool_sys::fd::send(self.as_fd(), bytes, attached, MsgFlags::MSG_DONTWAIT)
    }

    /// Waits for a message without descriptors. `None` means that the peer has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        Ok(self.receive_with(false)?.map(|(message, _)| message))
    }

    /// As [`Self::receive`], with the message's descriptors.
    pub fn receive_attached<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        self.receive_with(true)
    }

    fn receive_with<T: DeserializeOwned>(
        &self,
        accept_fds: bool,
    ) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut buffer = [0; MAX_MESSAGE_SIZE];
        match unspool_sys::fd::receive(self.as_fd(), &mut buffer, accept_fds) {
            Ok((0, _)) => Ok(None),
            Ok((len, attached)) => Ok(Some((decode(&buffer[..len])?, attached))),
            // The peer closed with messages of ours unread. Its own last ones still follow.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
                self.receive_with(accept_fds)
            }
            Err(error) => Err(error),
        }
    }

    /// Waits for the answer to the oldest request that has none yet.
    pub fn answer(&self) -> io::Result<Result<Vec<OwnedFd>, Denial>> {
        let received = self.receive_attached::<Reply>()?;
        let (reply, attached) = received.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(reply.map(|()| attached))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}
