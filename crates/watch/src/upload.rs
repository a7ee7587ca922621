//! What the reader hands to the sender.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

const MAX_UPLOAD: u64 = 256 << 20;

/// One interval, from the reader.
#[derive(Serialize, Deserialize)]
pub struct Upload {
    /// Those of each store, or none.
    pub requests: Vec<Vec<serde_bytes::ByteBuf>>,
    pub samples: u64,
    pub cut_off: u64,
    pub lost: u64,
    /// Nanoseconds by the samples, and by the kernel's account.
    pub sampled_time: u64,
    pub cpu_time: u64,
    pub is_unkept: bool,
    pub folder_size: Option<u64>,
}

impl Upload {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        out.write_all(&[&(bytes.len() as u64).to_ne_bytes(), &bytes[..]].concat())
    }

    /// None at the end.
    pub fn read(from: &mut impl Read) -> Option<Self> {
        let (mut len, mut bytes) = ([0; 8], Vec::new());
        from.read_exact(&mut len).ok()?;
        from.take(u64::from_ne_bytes(len).min(MAX_UPLOAD))
            .read_to_end(&mut bytes)
            .ok()?;
        postcard::from_bytes(&bytes).ok()
    }
}
