//! The rings of Sysprof's collector, of which each thread that sends anything has one.
//!
//! A thread writes a request to a socket, and reads a ring's descriptor from it. The answers are all sent
//! beforehand, so no thread ever waits for us. The program can write anything into a ring, so that is never mapped.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::MsgFlags;
use unspool_sys::runtime::page_size;

/// A socket holds about 270 messages.
const MAX_RINGS: usize = 200;
const RING_SIZE: u32 = 1 << 20;
/// `CreatRing` and a NUL.
const REQUEST_SIZE: usize = 10;
/// A ring with less room than this may have turned a frame away.
const LEAST_ROOM: u32 = 4 << 10;

pub(super) struct Ring {
    file: File,
    head: u32,
    has_been_full: bool,
}

pub(super) struct Rings {
    socket: UnixStream,
    all: Vec<Ring>,
    request_bytes: usize,
}

impl Ring {
    /// Its first page has where the reader is, where the writer is, and the offset and the size of the rest.
    fn new() -> io::Result<Self> {
        let (file, page) = (
            File::from(memfd_create(
                "[sysprof-ring-buffer]",
                MFdFlags::MFD_CLOEXEC,
            )?),
            page_size() as u32,
        );
        file.set_len((page + RING_SIZE).into())?;
        file.write_all_at(
            [0, 0, page, RING_SIZE].map(u32::to_ne_bytes).as_flattened(),
            0,
        )?;
        Ok(Self {
            file,
            head: 0,
            has_been_full: false,
        })
    }

    /// Appends all that it holds, and empties it.
    pub fn read(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        let mut word = [0; 4];
        self.file.read_exact_at(&mut word, 4)?;
        let tail = u32::from_ne_bytes(word) % RING_SIZE;
        let (length, start) = (tail.wrapping_sub(self.head) % RING_SIZE, out.len());
        if length == 0 {
            return Ok(());
        }
        self.has_been_full |= length > RING_SIZE - LEAST_ROOM;
        out.resize(start + length as usize, 0);
        let (first, wrapped) =
            out[start..].split_at_mut(length.min(RING_SIZE - self.head) as usize);
        self.file
            .read_exact_at(first, (page_size() + self.head as usize) as u64)?;
        self.file.read_exact_at(wrapped, page_size() as u64)?;
        self.head = tail;
        self.file.write_all_at(&tail.to_ne_bytes(), 0)
    }
}

impl Rings {
    pub fn offer(socket: OwnedFd) -> io::Result<Self> {
        let (socket, mut all) = (UnixStream::from(socket), Vec::new());
        socket.set_nonblocking(true)?;
        while all.len() < MAX_RINGS {
            let ring = Ring::new()?;
            match unspool_sys::fd::send(
                socket.as_fd(),
                &[0],
                &[ring.file.try_clone()?.into()],
                MsgFlags::empty(),
            ) {
                Err(_) if !all.is_empty() => break,
                sent => sent.map(|()| all.push(ring))?,
            }
        }
        socket.shutdown(Shutdown::Write)?;
        Ok(Self {
            socket,
            all,
            request_bytes: 0,
        })
    }

    fn requests(&self) -> usize {
        self.request_bytes.div_ceil(REQUEST_SIZE)
    }

    /// Those that a thread has asked for.
    pub fn in_use(&mut self) -> &mut [Ring] {
        // The filter allows `read`, but not the call by which a `UnixStream` reads.
        self.request_bytes += nix::unistd::read(&self.socket, &mut [0; 8192]).unwrap_or(0);
        let count = self.requests().min(self.all.len());
        &mut self.all[..count]
    }

    /// How many threads have had no ring, or a full one.
    pub fn short_of_room(&self) -> usize {
        self.requests().saturating_sub(self.all.len())
            + self.all.iter().filter(|it| it.has_been_full).count()
    }
}
