//! D-Bus messages over two inherited descriptors, which may be pipes and may be non-blocking.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use anyhow::Context;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use unspool_sys::fd::take_inherited;
use zbus::connection::socket::{BoxedSplit, ReadHalf, WriteHalf};
use zbus::export::async_trait::async_trait;

#[derive(Clone, Debug)]
struct Half(Arc<OwnedFd>);

/// Takes the descriptors, which are the same if they are a socket.
pub fn take((read_fd, write_fd): (RawFd, RawFd)) -> anyhow::Result<BoxedSplit> {
    let take = |flag, number| {
        let taken = take_inherited(number).with_context(|| format!("--{flag}={number}"));
        taken.map(|fd| Box::new(Half(Arc::new(fd))))
    };
    let read = take("read-fd", read_fd)?;
    let write = match write_fd == read_fd {
        true => read.clone(),
        false => take("write-fd", write_fd)?,
    };
    Ok(BoxedSplit::new(read, write))
}

impl Half {
    fn when_ready(
        &self,
        readiness: PollFlags,
        mut transfer: impl FnMut(&OwnedFd) -> nix::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer(&self.0) {
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                result => return Ok(result?),
            }
            let mut waiting = [PollFd::new(self.0.as_fd(), readiness)];
            let _ = poll(&mut waiting, PollTimeout::NONE);
        }
    }
}

#[async_trait]
impl ReadHalf for Half {
    async fn recvmsg(&mut self, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
        let (half, mut bytes) = (self.clone(), vec![0; buffer.len()]);
        let (len, bytes) = blocking::unblock(move || {
            let len = half.when_ready(PollFlags::POLLIN, |fd| nix::unistd::read(fd, &mut bytes));
            (len, bytes)
        })
        .await;
        buffer.copy_from_slice(&bytes);
        Ok((len?, Vec::new()))
    }
}

#[async_trait]
impl WriteHalf for Half {
    async fn sendmsg(&mut self, bytes: &[u8], _: &[BorrowedFd<'_>]) -> io::Result<usize> {
        self.when_ready(PollFlags::POLLOUT, |fd| nix::unistd::write(fd, bytes))
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
