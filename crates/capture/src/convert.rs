//! Writing a capture in its other form: plain, as Sysprof reads it, or as small as can be.

use std::io::{self, Write};

use crate::frame::kind;
use crate::storage::WINDOW_STEP;
use crate::{
    Body, ByteOrder, Capture, Codec, Compressor, Description, Frame, HEADER_LEN, Packer, Writer,
};

/// Writes a call or an allocation anew, in a pack or as a frame of its own. False for any other frame.
fn rewrite(
    frame: &Frame<'_>,
    packer: Option<&mut Packer>,
    out: &mut Writer<Vec<u8>>,
    stack: &mut Vec<u64>,
) -> io::Result<bool> {
    let stamp = frame.stamp;
    stack.clear();
    match (frame.body, packer) {
        (Body::SharedStack(_), _) => {}
        // The events before its fault have been written.
        (Body::Malformed(kind::PACK), _) => out.frame(stamp, kind::PACK, &[])?,
        _ if stamp.cpu != -1 => return Ok(false),
        (Body::Trace(it), packer) if it.addresses.len() == 1 => {
            let function = it.addresses.iter().sum();
            match packer {
                Some(packer) => {
                    packer.call(out, (stamp, it.tid), it.entering, function, it.remarks)
                }
                None => out.call(stamp, it.tid, it.entering, function, it.remarks)?,
            }
        }
        (Body::Allocation(it), packer)
            if (it.count, it.traits) == (1, Default::default()) && it.size >= 0 =>
        {
            stack.extend(it.addresses.iter());
            let (tid, address, size) = (it.tid, it.address, it.size);
            match packer {
                Some(packer) => {
                    packer.allocation(out, (stamp, tid), (address, size), it.end, stack)
                }
                None => out.counted_allocation(stamp, tid, address, (size, 1), it.end, stack)?,
            }
        }
        (Body::Allocation(it), packer)
            if (it.count, it.size, it.survivor) == (0, 0, None) && it.addresses.is_empty() =>
        {
            match packer {
                Some(packer) => packer.free(out, (stamp, it.tid), it.address),
                None => out.allocation(stamp, it.tid, it.address, 0, &[])?,
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

impl Capture {
    /// Writes all that it holds, plain or compressed, also what follows its last whole frame.
    ///
    /// If it has every call or every allocation, those are packed in the compressed form, and are
    /// Sysprof's frames in the plain one.
    pub fn write_to(&self, mut out: impl Write, codec: Option<Codec>) -> io::Result<()> {
        let header = self.storage.window(0).first_chunk::<HEADER_LEN>();
        let header = header.ok_or(io::ErrorKind::UnexpectedEof)?;
        out.write_all(&codec.map_or(header.into(), |it| it.header_member(header)))?;
        let mut compressor = codec.map(Compressor::new);
        let mut put = |piece: &[u8], is_last| match &mut compressor {
            Some(compressor) => out.write_all(&compressor.pack(piece, is_last)?),
            None => out.write_all(piece),
        };
        let (mut frames, mut piece) = (self.frames(), Writer::appending(Vec::new()));
        let (mut packer, mut stack) = (codec.map(|_| Packer::default()), Vec::new());
        let mut is_exhaustive = false;
        for frame in &mut frames {
            if !(is_exhaustive && rewrite(&frame, packer.as_mut(), &mut piece, &mut stack)?) {
                packer.iter_mut().for_each(|it| it.close(&mut piece));
                piece.get_mut().extend_from_slice(frame.raw);
                is_exhaustive |= self.header().byte_order == ByteOrder::NATIVE
                    && Description::from_frame(&frame)
                        .is_some_and(|it| it.settings.is_exhaustive());
            }
            if piece.get_ref().len() >= WINDOW_STEP {
                put(piece.get_ref(), false)?;
                piece.get_mut().clear();
            }
        }
        packer.iter_mut().for_each(|it| it.close(&mut piece));
        put(piece.get_ref(), false)?;
        for start in
            (frames.at / WINDOW_STEP * WINDOW_STEP..self.storage.size()).step_by(WINDOW_STEP)
        {
            let window = self.storage.window(start);
            let rest = frames.at.saturating_sub(start)..window.len().min(WINDOW_STEP);
            put(window.get(rest).unwrap_or_default(), false)?;
        }
        put(&[], true)
    }
}
