//! Frames on their way to the host.

use std::io;

use unspool_capture::{Packer, Writer};

/// Samples are dropped while this much is waiting for the reader.
const MAX_BACKLOG: usize = 16 << 20;
/// Other frames are never dropped, so the recording ends if this much is waiting.
const MAX_BACKLOG_OF_ALL: usize = 64 << 20;
/// The buffer is sent when it holds this much, and so need not grow for a reader that keeps up.
const BATCH_SIZE: usize = 128 << 10;

pub(crate) struct Buffer {
    writer: Writer<Vec<u8>>,
    /// What gathers calls or allocations, if they are to be packed.
    packer: Option<Packer>,
    sent: usize,
    send_at: usize,
    /// Whether the reader did not take all that it was last offered.
    pub is_behind: bool,
    /// Whether a backlog is the rule, so that its room is worth keeping.
    pub is_flooded: bool,
}

impl Buffer {
    pub fn new(start_time: u64, packer: Option<Packer>) -> io::Result<Self> {
        Ok(Self {
            writer: Writer::new(Vec::with_capacity(2 * BATCH_SIZE), start_time as i64)?,
            packer,
            sent: 0,
            send_at: BATCH_SIZE,
            is_behind: false,
            is_flooded: false,
        })
    }

    /// One that is never sent, and only holds frames.
    pub fn for_holding() -> Self {
        Self {
            writer: Writer::appending(Vec::new()),
            packer: None,
            sent: 0,
            send_at: usize::MAX,
            is_behind: false,
            is_flooded: true,
        }
    }

    /// The frames that wait.
    pub fn queued(&self) -> &[u8] {
        &self.writer.get_ref()[self.sent..]
    }

    /// Queues frames. Writing to memory cannot fail.
    #[inline]
    pub fn write(&mut self, frames: impl FnOnce(&mut Writer<Vec<u8>>) -> io::Result<()>) {
        self.close_pack();
        let _ = frames(&mut self.writer);
    }

    /// The way to queue a call or an allocation: through the packer, if there is one.
    #[inline(always)]
    pub fn packing(&mut self) -> (Option<&mut Packer>, &mut Writer<Vec<u8>>) {
        (self.packer.as_mut(), &mut self.writer)
    }

    #[inline(always)]
    fn close_pack(&mut self) {
        if let (Some(packer), writer) = self.packing() {
            packer.close(writer);
        }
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

    /// Offers what is queued to `take`, which says how many bytes it has taken.
    pub fn send(&mut self, take: impl FnOnce(&[u8]) -> io::Result<usize>) -> io::Result<()> {
        self.close_pack();
        let buffer = self.writer.get_mut();
        self.sent += take(&buffer[self.sent..])?;
        self.is_behind = self.sent < buffer.len();
        if self.sent >= buffer.len() / 2 {
            buffer.drain(..std::mem::take(&mut self.sent));
        }
        if !self.is_flooded && buffer.is_empty() && buffer.capacity() > 8 * BATCH_SIZE {
            buffer.shrink_to(2 * BATCH_SIZE);
        }
        self.send_at = buffer.len() + BATCH_SIZE;
        Ok(())
    }
}
