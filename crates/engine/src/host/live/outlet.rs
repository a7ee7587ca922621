//! The descriptor of the capture's reader, who may be slow or gone.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::socket::{self, MsgFlags};
use unspool_capture::{HEADER_LEN, PAUSE, RESUME};

/// Where the header has its end time. The file may not be open for reading.
const END_TIME_OFFSET: u64 = 80;
/// A pipe in packet mode spends a page on each frame.
const PIPE_SIZES: [i32; 3] = [16 << 20, 4 << 20, 1 << 20];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transport {
    Socket,
    /// Sysprof takes one frame from each read and forgets the rest when it stops.
    Packets,
    /// A file or a device, which is written from its start or not.
    Other {
        from_start: bool,
    },
}

pub(super) struct Outlet {
    target: File,
    kind: Transport,
    /// What is left of the frame that is being sent as a packet.
    frame_left: usize,
}

impl Outlet {
    pub fn new(target: OwnedFd) -> io::Result<Self> {
        let flags = OFlag::from_bits_retain(fcntl(&target, FcntlArg::F_GETFL)?);
        if flags & OFlag::O_ACCMODE == OFlag::O_RDONLY {
            return Err(io::Error::other("it is not open for writing"));
        }
        let kind = match unspool_sys::fd::status(target.as_fd())?.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => Transport::Socket,
            libc::S_IFIFO => {
                fcntl(
                    &target,
                    FcntlArg::F_SETFL(flags | OFlag::O_DIRECT | OFlag::O_NONBLOCK),
                )?;
                // The larger sizes take a capability, and any size works.
                let _ = PIPE_SIZES
                    .iter()
                    .find(|&&size| fcntl(&target, FcntlArg::F_SETPIPE_SZ(size)).is_ok());
                Transport::Packets
            }
            _ => {
                let position = nix::unistd::lseek(&target, 0, nix::unistd::Whence::SeekCur);
                Transport::Other {
                    from_start: position == Ok(0) && !flags.contains(OFlag::O_APPEND),
                }
            }
        };
        Ok(Self {
            target: target.into(),
            kind,
            frame_left: HEADER_LEN,
        })
    }

    pub fn takes_packets(&self) -> bool {
        self.kind == Transport::Packets
    }

    pub fn is_socket(&self) -> bool {
        self.kind == Transport::Socket
    }

    /// Whether the last thing that the reader of a readable socket has asked for is a pause.
    pub fn hear(&self) -> Option<bool> {
        let mut orders = [0; 256];
        let len = (&self.target).read(&mut orders).ok()?;
        orders[..len]
            .iter()
            .rfind(|it| [PAUSE, RESUME].contains(it))
            .map(|&it| it == PAUSE)
    }

    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        match self.kind {
            Transport::Socket => {
                let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
                Ok(socket::send(self.target.as_raw_fd(), frames, flags)?)
            }
            Transport::Packets => {
                if self.frame_left == 0 {
                    self.frame_left = u16::from_ne_bytes([frames[0], frames[1]]).into();
                }
                let written = self.target.write(&frames[..self.frame_left]);
                written.inspect(|count| self.frame_left -= count)
            }
            Transport::Other { .. } => self.target.write(frames),
        }
    }

    /// Sends as much as the reader takes without waiting.
    pub fn send(&mut self, frames: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        while sent < frames.len() {
            match self.write(&frames[sent..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => sent += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(sent)
    }

    /// Marks the capture as finished, without waiting for this process to exit.
    pub fn close(&mut self, end_time: u64) -> io::Result<()> {
        match self.kind {
            Transport::Socket => drop(socket::shutdown(
                self.target.as_raw_fd(),
                socket::Shutdown::Write,
            )),
            Transport::Other { from_start: true } => self
                .target
                .write_all_at(&end_time.to_ne_bytes(), END_TIME_OFFSET)?,
            _ => {}
        }
        Ok(())
    }
}

impl AsFd for Outlet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.target.as_fd()
    }
}
