//! Frames on their way to the reader, who may be slow or gone.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::socket::{self, MsgFlags};
use unspool_capture::{HEADER_LEN, Writer};

/// Samples are dropped while this much is waiting for the reader.
const MAX_BACKLOG: usize = 16 << 20;
/// Other frames are never dropped, so the recording ends if this much is waiting.
const MAX_BACKLOG_OF_ALL: usize = 64 << 20;
/// The buffer is sent when it holds this much, and so need not grow for a reader that keeps up.
const BATCH_SIZE: usize = 128 << 10;
/// Where the header has its end time. The file may not be open for reading.
const END_TIME_OFFSET: u64 = 80;
/// A pipe in packet mode spends a page on each frame.
const PIPE_SIZES: [i32; 3] = [16 << 20, 4 << 20, 1 << 20];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Socket,
    /// Sysprof takes one frame from each read and forgets the rest when it stops.
    Packets,
    /// A file or a device, which is written from its start or not.
    Other {
        from_start: bool,
    },
}

pub(crate) struct Output {
    writer: Writer<Vec<u8>>,
    target: File,
    kind: Kind,
    sent: usize,
    /// The end of the frame that is being sent as a packet.
    frame_end: usize,
    send_at: usize,
    /// Whether a backlog is the rule, so that its room is worth keeping.
    pub is_flooded: bool,
}

impl Output {
    pub fn new(target: OwnedFd, start_time: u64) -> io::Result<Self> {
        let flags = OFlag::from_bits_retain(fcntl(&target, FcntlArg::F_GETFL)?);
        if flags & OFlag::O_ACCMODE == OFlag::O_RDONLY {
            return Err(io::Error::other("it is not open for writing"));
        }
        let kind = match unspool_sys::fd::status(target.as_fd())?.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => Kind::Socket,
            libc::S_IFIFO => {
                fcntl(
                    &target,
                    FcntlArg::F_SETFL(flags | OFlag::O_DIRECT | OFlag::O_NONBLOCK),
                )?;
                // The larger sizes take a capability, and any size works.
                let _ = PIPE_SIZES
                    .iter()
                    .find(|&&size| fcntl(&target, FcntlArg::F_SETPIPE_SZ(size)).is_ok());
                Kind::Packets
            }
            _ => {
                let position = nix::unistd::lseek(&target, 0, nix::unistd::Whence::SeekCur);
                Kind::Other {
                    from_start: position == Ok(0) && !flags.contains(OFlag::O_APPEND),
                }
            }
        };
        let writer = Writer::new(Vec::with_capacity(2 * BATCH_SIZE), start_time as i64)?;
        Ok(Self {
            writer,
            target: target.into(),
            kind,
            sent: 0,
            frame_end: HEADER_LEN,
            send_at: BATCH_SIZE,
            is_flooded: false,
        })
    }

    /// Queues frames. Writing to memory cannot fail.
    #[inline]
    pub fn write(&mut self, frames: impl FnOnce(&mut Writer<Vec<u8>>) -> io::Result<()>) {
        let _ = frames(&mut self.writer);
    }

    pub fn is_packets(&self) -> bool {
        self.kind == Kind::Packets
    }

    pub fn is_socket(&self) -> bool {
        self.kind == Kind::Socket
    }

    #[inline]
    pub fn backlog(&self) -> usize {
        self.writer.get_ref().len() - self.sent
    }

    #[inline]
    pub fn is_congested(&self) -> bool {
        self.backlog() >= MAX_BACKLOG
    }

    pub fn is_overrun(&self) -> bool {
        self.backlog() >= MAX_BACKLOG_OF_ALL
    }

    #[inline]
    pub fn has_batch(&self) -> bool {
        self.writer.get_ref().len() >= self.send_at
    }

    /// Sends as much as the reader takes without waiting.
    pub fn send(&mut self) -> io::Result<()> {
        let buffer = self.writer.get_mut();
        while self.sent < buffer.len() {
            let rest = &buffer[self.sent..];
            let result = match self.kind {
                Kind::Socket => {
                    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
                    socket::send(self.target.as_raw_fd(), rest, flags).map_err(io::Error::from)
                }
                Kind::Packets => {
                    if self.frame_end == self.sent {
                        self.frame_end += usize::from(u16::from_ne_bytes([rest[0], rest[1]]));
                    }
                    self.target.write(&buffer[self.sent..self.frame_end])
                }
                Kind::Other { .. } => self.target.write(rest),
            };
            match result {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if self.sent >= buffer.len() / 2 {
            buffer.drain(..self.sent);
            self.frame_end = self.frame_end.saturating_sub(self.sent);
            self.sent = 0;
        }
        if !self.is_flooded && buffer.is_empty() && buffer.capacity() > 8 * BATCH_SIZE {
            buffer.shrink_to(2 * BATCH_SIZE);
        }
        self.send_at = buffer.len() + BATCH_SIZE;
        Ok(())
    }

    /// Forgets what is queued, once there is no way to send it.
    pub fn discard(&mut self) {
        self.writer.get_mut().clear();
        (self.sent, self.frame_end, self.send_at) = (0, 0, BATCH_SIZE);
    }

    /// Marks the capture as finished, without waiting for this process to exit.
    pub fn close(&mut self, end_time: u64) -> io::Result<()> {
        match self.kind {
            Kind::Socket => drop(socket::shutdown(
                self.target.as_raw_fd(),
                socket::Shutdown::Write,
            )),
            Kind::Other { from_start: true } => self
                .target
                .write_all_at(&end_time.to_ne_bytes(), END_TIME_OFFSET)?,
            _ => {}
        }
        Ok(())
    }
}

impl AsFd for Output {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.target.as_fd()
    }
}
