//! Asking the kernel for the symbol at one address, which only BPF can do.
//!
//! The program prints `%pS` into a shared page. It is the filter of a private socket, so running
//! it takes one `send`: no privilege, and no `bpf` call.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::Relaxed;

use unspool_sys::bpf::{self, Array, Shared};

use crate::asm::{Assembler, Hook, Value, helper};

/// The kernel's longest name has 511 bytes, and a module's 55.
pub const MAX_TEXT: usize = 1016;
/// The shared value holds the address, and then the text.
const WORDS: usize = 1 + MAX_TEXT / 8;
const FORMAT: &[u8] = b"%pS\0";

/// A loaded program that describes kernel addresses.
#[derive(Debug)]
pub struct SymbolLookup {
    shared: Shared,
    sender: UnixDatagram,
    _filtered: UnixDatagram,
}

impl SymbolLookup {
    /// It takes Linux 5.13, and `CAP_SYS_ADMIN` or both `CAP_BPF` and `CAP_PERFMON`.
    pub fn load() -> io::Result<Self> {
        let shared = Array::new(8 * WORDS, 1, Array::MAPPABLE)?;
        // The verifier takes a format only from a map that can no longer change.
        let format = Array::new(FORMAT.len(), 1, Array::READ_ONLY)?;
        format.set(0, FORMAT)?;
        format.freeze()?;

        let mut code = Assembler::new(Hook::SocketFilter);
        let (address, format) = (Value::contents(&shared), Value::contents(&format));
        let text = address.clone() + 8;
        helper!(code, Format, text, MAX_TEXT as u64, format, address, 8);
        // Its result drops the packet, so the socket never fills.
        let program = code.load("unspool_symbol")?;

        let (sender, filtered) = UnixDatagram::pair()?;
        sender.set_nonblocking(true)?;
        bpf::attach_to_socket(program.as_fd(), filtered.as_fd())?;
        Ok(Self {
            shared: Shared::map(shared.as_fd(), WORDS)?,
            sender,
            _filtered: filtered,
        })
    }

    /// The kernel's words: `name+0x10/0x80 [module]`, or `0xffff…` where it knows no symbol.
    pub fn describe<'t>(
        &mut self,
        address: u64,
        text: &'t mut [u8; MAX_TEXT],
    ) -> io::Result<&'t [u8]> {
        let words = self.shared.words();
        words[0].store(address, Relaxed);
        words[1].store(0, Relaxed);
        self.sender.send(&[0])?;
        for (bytes, word) in text.as_chunks_mut().0.iter_mut().zip(&words[1..]) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        let text = CStr::from_bytes_until_nul(text).map_err(io::Error::other)?;
        Ok(text.to_bytes())
    }
}
