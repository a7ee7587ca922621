//! Writing frames.

use std::io::{self, Write};
use std::time::SystemTime;

use flate2::{Compression, write::GzEncoder};

use crate::bytes::{ByteOrder, cut};
use crate::code::PLACE_LEN;
use crate::frame::{FRAME_HEAD, PLAIN_CALL_LEN, UNDONE_FREE, kind};
use crate::lists::{COUNTER_LEN, VALUE_GROUP_LEN, VALUES_IN_GROUP};
use crate::*;

/// The most addresses in one frame, whose length has 16 bits. Outer ones beyond it are dropped.
pub const MAX_ADDRESSES: usize = 8000;
/// The most bytes in a text of variable length. Longer ones are cut.
pub const MAX_TEXT: usize = 31 << 10;
/// Files and lists are split into frames of about this size, since Sysprof's client stalls on
/// frames near 64 KiB.
const CHUNK: usize = 16 << 10;
const MAX_BUILD_ID: usize = 128;
const NUL: &[u8] = &[0];

/// Writes a capture in this machine's byte order.
///
/// It keeps no buffer, and writes a frame in several pieces: wrap a file in a
/// [`BufWriter`](io::BufWriter). Text ends at its first NUL and is cut to fit, so the only
/// errors are those of the output.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
}

impl<W: Write> Writer<W> {
    /// Writes the header. See [`set_end_time`](crate::set_end_time) for finishing a file.
    pub fn new(out: W, start_time: i64) -> io::Result<Self> {
        Self::since(out, start_time, SystemTime::now())
    }

    /// As [`Writer::new`], for a recording that began at an earlier wall time.
    pub fn since(mut out: W, start_time: i64, wall_time: SystemTime) -> io::Result<Self> {
        out.write_all(&header::encode(start_time, wall_time))?;
        Ok(Self { out })
    }

    /// Writes no header, to add frames to a capture that has this machine's byte order.
    pub fn appending(out: W) -> Self {
        Self { out }
    }

    /// The output.
    pub fn get_ref(&self) -> &W {
        &self.out
    }

    /// The output.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    /// The output, not flushed.
    pub fn into_inner(self) -> W {
        self.out
    }

    /// Writes a frame of any type. The limits above keep the length of ours within 16 bits.
    #[doc(hidden)]
    #[inline(always)]
    pub fn frame(&mut self, stamp: Stamp, kind: u8, parts: &[&[u8]]) -> io::Result<()> {
        let len = FRAME_HEAD + parts.iter().map(|part| part.len()).sum::<usize>();
        let padded = len.next_multiple_of(8);
        self.out.write_all(&head(stamp, kind, padded))?;
        parts.iter().try_for_each(|part| self.out.write_all(part))?;
        self.out.write_all(&[0; 8][..padded - len])
    }

    #[inline(always)]
    pub(crate) fn stack(
        &mut self,
        stamp: Stamp,
        kind: u8,
        tid: i32,
        spare: u16,
        all: &[u64],
        trailer: &[u8],
    ) -> io::Result<()> {
        let (count, addresses) = counted(all);
        let fields = stack_fields(count, spare, tid);
        self.frame(stamp, kind, &[&fields, addresses, trailer])
    }

    /// Writes a SAMPLE, innermost address first. Past [`MAX_ADDRESSES`] it ends as
    /// [`StackEnd::TooDeep`]. Readers see `end` only after [`metadata_id::RECORDING`]. Any measure but
    /// the default takes 16 bytes after the addresses, which other readers ignore.
    #[inline]
    pub fn measured_sample(
        &mut self,
        stamp: Stamp,
        tid: i32,
        end: StackEnd,
        addresses: &[u64],
        measure: Measure,
    ) -> io::Result<()> {
        let end = end_of(addresses, end);
        if measure == Measure::default() {
            return self.stack(stamp, kind::SAMPLE, tid, end.code(), addresses, &[]);
        }
        let mut trailer = [0; 80];
        trailer[..8].copy_from_slice(&measure.weight.map_or(0, u64::from).to_ne_bytes());
        trailer[8..10].copy_from_slice(&measure.event.to_ne_bytes());
        trailer[10..12].copy_from_slice(&measure.state.code().to_ne_bytes());
        let owner = measure.owner.filter(|_| measure.waker.is_none());
        let flags = u16::from(measure.holds_gil) | u16::from(owner.is_some()) << 1;
        trailer[12..14].copy_from_slice(&flags.to_ne_bytes());
        trailer[14..16].copy_from_slice(&(measure.awaited as u16).to_ne_bytes());
        trailer[16..24].copy_from_slice(&measure.ended_ago.to_ne_bytes());
        let (kind, mut len) = match measure.state {
            State::Running if measure.merged == 0 => (kind::SAMPLE, 16),
            State::Running => {
                trailer[16..24].copy_from_slice(bytemuck::cast_slice(&[measure.merged, 0]));
                (kind::SAMPLE, 24)
            }
            _ => (kind::WAIT, 24),
        };
        let owner = owner.map(|tid| Waker {
            pid: stamp.pid,
            tid,
            name: [0; 16],
        });
        if let (Some(waker), kind::WAIT) = (measure.waker.or(owner), kind) {
            trailer[24..28].copy_from_slice(&waker.pid.to_ne_bytes());
            trailer[28..32].copy_from_slice(&waker.tid.to_ne_bytes());
            trailer[32..48].copy_from_slice(&waker.name);
            len += 24;
        }
        if let (Some(length), kind::WAIT) = (measure.length, kind) {
            trailer[len..len + 8].copy_from_slice(&length.get().to_ne_bytes());
            trailer[len + 8..len + 16].copy_from_slice(&measure.futex.to_ne_bytes());
            len += 16;
            if let Some((tid, ago)) = measure.relay.filter(|_| measure.waker.is_some()) {
                trailer[len..len + 8].copy_from_slice(&ago.to_ne_bytes());
                trailer[len + 8..len + 12].copy_from_slice(&tid.to_ne_bytes());
                len += 16;
            }
        }
        self.stack(stamp, kind, tid, end.code(), addresses, &trailer[..len])
    }

    /// Writes a SPAN.
    #[inline]
    pub fn span(&mut self, stamp: Stamp, span: Span) -> io::Result<()> {
        let ids = [span.tid as u32, span.task, span.count];
        let codes = [span.name, span.kind as u16];
        let parts = [
            &span.length.to_ne_bytes(),
            bytemuck::cast_slice(&ids),
            bytemuck::cast_slice(&codes),
        ];
        self.frame(stamp, kind::SPAN, &parts)
    }

    /// Writes what the spans with a number are of.
    pub fn span_name(
        &mut self,
        stamp: Stamp,
        number: u16,
        timing: Timing,
        text: &str,
    ) -> io::Result<()> {
        self.metadata(
            stamp,
            metadata_id::SPAN,
            format!("{number} {timing} {text}"),
        )
    }

    /// Writes a MARK, which starts at the stamp's time.
    pub fn mark(&mut self, stamp: Stamp, mark: &Mark<'_>) -> io::Result<()> {
        let (group, name) = (fixed::<24>(mark.group), fixed::<40>(mark.name));
        let parts = [
            &mark.duration.to_ne_bytes()[..],
            &group,
            &name,
            cut(mark.message, MAX_TEXT),
            NUL,
        ];
        self.frame(stamp, kind::MARK, &parts)
    }

    /// Writes a TASK_WAIT of so many nanoseconds, which ends at the stamp's time.
    pub fn task_wait(
        &mut self,
        stamp: Stamp,
        task: u32,
        end: StackEnd,
        addresses: &[u64],
        length: std::num::NonZeroU64,
    ) -> io::Result<()> {
        let (end, mut trailer) = (end_of(addresses, end).code(), [0; 16]);
        trailer[..8].copy_from_slice(&length.get().to_ne_bytes());
        trailer[10..12].copy_from_slice(&State::Blocked.code().to_ne_bytes());
        self.stack(
            stamp,
            kind::TASK_WAIT,
            task as i32,
            end,
            addresses,
            &trailer,
        )
    }

    /// Writes a MAP.
    pub fn map(&mut self, stamp: Stamp, map: &Map<'_>) -> io::Result<()> {
        let numbers = [map.start, map.end, map.offset, map.inode];
        let (numbers, path) = (bytemuck::cast_slice(&numbers), cut(map.path, MAX_TEXT));
        match cut(map.build_id.as_bytes(), MAX_BUILD_ID) {
            [] => self.frame(stamp, kind::MAP, &[numbers, path, NUL]),
            id => self.frame(stamp, kind::MAP, &[numbers, path, b"\0@", id, NUL]),
        }
    }

    /// Writes a PROCESS.
    pub fn process(&mut self, stamp: Stamp, command_line: impl AsRef<[u8]>) -> io::Result<()> {
        let text = cut(command_line.as_ref(), MAX_TEXT);
        self.frame(stamp, kind::PROCESS, &[text, NUL])
    }

    /// Writes a FORK. The stamp names the parent.
    pub fn fork(&mut self, stamp: Stamp, child: i32) -> io::Result<()> {
        self.frame(stamp, kind::FORK, &[&child.to_ne_bytes()])
    }

    /// Writes an EXIT.
    pub fn exit(&mut self, stamp: Stamp) -> io::Result<()> {
        self.frame(stamp, kind::EXIT, &[])
    }

    /// Writes addresses with their names, in as many JITMAP frames as they need.
    pub fn jit_map(&mut self, stamp: Stamp, names: &[(u64, &[u8])]) -> io::Result<()> {
        let (mut pairs, mut count) = (Vec::new(), 0_u32);
        for (index, (address, name)) in names.iter().enumerate() {
            pairs.extend([&address.to_ne_bytes(), cut(name, CHUNK), NUL].concat());
            count += 1;
            if pairs.len() >= CHUNK || index + 1 == names.len() {
                self.frame(stamp, kind::JITMAP, &[&count.to_ne_bytes(), &pairs])?;
                (pairs, count) = (Vec::new(), 0);
            }
        }
        Ok(())
    }

    /// Writes addresses of a function with their lines, in as many CODE frames as they need.
    pub fn code(
        &mut self,
        stamp: Stamp,
        function: &RuntimeFunction<'_>,
        places: &[(u64, u32)],
    ) -> io::Result<()> {
        let (name, file) = (cut(function.name, CHUNK / 2), cut(function.file, CHUNK / 2));
        places.chunks(CHUNK / PLACE_LEN).try_for_each(|places| {
            let fields = [places.len() as u16, function.role as u16];
            let mut head = bytemuck::cast_slice(&fields).to_vec();
            head.extend(function.first_line.to_ne_bytes());
            for (address, line) in places {
                head.extend(address.to_ne_bytes().into_iter().chain(line.to_ne_bytes()));
            }
            self.frame(stamp, kind::CODE, &[&head, name, NUL, file, NUL])
        })
    }

    /// Writes definitions of counters, in as many CTRDEF frames as they need.
    pub fn define_counters(&mut self, stamp: Stamp, counters: &[Counter<'_>]) -> io::Result<()> {
        let entries = Vec::from_iter(counters.iter().flat_map(encode_counter));
        self.records(stamp, kind::CTRDEF, &entries, COUNTER_LEN)
    }

    /// Writes counters' ids with their new values, in as many CTRSET frames as they need.
    pub fn set_counters(&mut self, stamp: Stamp, values: &[(u32, CounterValue)]) -> io::Result<()> {
        let mut groups = Vec::new();
        for values in values.chunks(VALUES_IN_GROUP) {
            let (mut ids, mut bits) = ([0_u32; VALUES_IN_GROUP], [0_u64; VALUES_IN_GROUP]);
            for (slot, (id, value)) in values.iter().enumerate() {
                (ids[slot], bits[slot]) = (*id, value.to_bits());
            }
            groups.extend_from_slice(bytemuck::cast_slice(&ids));
            groups.extend_from_slice(bytemuck::cast_slice(&bits));
        }
        self.records(stamp, kind::CTRSET, &groups, VALUE_GROUP_LEN)
    }

    fn records(&mut self, stamp: Stamp, kind: u8, records: &[u8], len: usize) -> io::Result<()> {
        records.chunks(CHUNK / len * len).try_for_each(|records| {
            let count = (records.len() / len) as u16;
            self.frame(stamp, kind, &[&count.to_ne_bytes(), &[0; 6], records])
        })
    }

    /// Writes METADATA, with an id of up to 39 bytes.
    pub fn metadata(
        &mut self,
        stamp: Stamp,
        id: impl AsRef<[u8]>,
        text: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let parts = [&fixed::<40>(id.as_ref()), cut(text.as_ref(), MAX_TEXT), NUL];
        self.frame(stamp, kind::METADATA, &parts)
    }

    /// Writes the METADATA that opens a recording.
    pub fn description(&mut self, stamp: Stamp, description: &Description) -> io::Result<()> {
        self.metadata(stamp, metadata_id::RECORDING, description.to_text())
    }

    /// Writes the METADATA that ends a recording.
    pub fn totals(&mut self, stamp: Stamp, totals: &Totals) -> io::Result<()> {
        self.metadata(stamp, metadata_id::TOTALS, totals.to_text())
    }

    /// Writes a LOG, with a domain of up to 31 bytes.
    pub fn log(
        &mut self,
        stamp: Stamp,
        severity: Severity,
        domain: impl AsRef<[u8]>,
        message: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let message = cut(message.as_ref(), MAX_TEXT);
        self.log_bytes(stamp, severity, domain.as_ref(), message)
    }

    fn log_bytes(
        &mut self,
        stamp: Stamp,
        severity: Severity,
        domain: &[u8],
        text: &[u8],
    ) -> io::Result<()> {
        let (severity, domain) = (severity.0.to_ne_bytes(), fixed::<32>(domain));
        self.frame(stamp, kind::LOG, &[&severity, &[0; 6], &domain, text, NUL])
    }

    /// Writes the LOG that tells of lost samples.
    pub fn loss(&mut self, stamp: Stamp, loss: Loss) -> io::Result<()> {
        let (domain, text) = (loss::DOMAIN.as_bytes(), loss.to_text());
        self.log_bytes(stamp, Severity::WARNING, domain, text.as_bytes())
    }

    /// Bundles a file, with a path of up to 255 bytes, in as many FILE_CHUNK frames as it needs.
    pub fn file(&mut self, stamp: Stamp, path: impl AsRef<[u8]>, data: &[u8]) -> io::Result<()> {
        self.file_part(stamp, path, data, true)
    }

    /// Bundles the next part of a file. No other file of that path may come between its parts.
    pub fn file_part(
        &mut self,
        stamp: Stamp,
        path: impl AsRef<[u8]>,
        mut data: &[u8],
        is_last: bool,
    ) -> io::Result<()> {
        let path = fixed::<256>(path.as_ref());
        loop {
            let chunk;
            (chunk, data) = data.split_at(data.len().min(CHUNK));
            let fields = [u16::from(is_last && data.is_empty()), chunk.len() as u16];
            let parts = [bytemuck::cast_slice(&fields), &path, chunk];
            self.frame(stamp, kind::FILE_CHUNK, &parts)?;
            if data.is_empty() {
                return Ok(());
            }
        }
    }

    /// Compresses `data`, and bundles it as `path` with `.gz` added.
    pub fn compressed_file(
        &mut self,
        stamp: Stamp,
        path: impl AsRef<[u8]>,
        data: &[u8],
    ) -> io::Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(data)?;
        let path = [cut(path.as_ref(), 252), b".gz"].concat();
        self.file(stamp, path, &encoder.finish()?)
    }

    /// Writes an ALLOCATION of `size` bytes at `address`, with its call stack.
    pub fn allocation(
        &mut self,
        stamp: Stamp,
        tid: i32,
        address: u64,
        size: i64,
        addresses: &[u64],
    ) -> io::Result<()> {
        let amount = (size, (size > 0).into());
        self.counted_allocation(stamp, tid, address, amount, StackEnd::NotStated, addresses)
    }

    /// As [`Writer::allocation`], for a block that stands for so many bytes in so many allocations.
    /// Readers see the count and `end` only after [`metadata_id::RECORDING`].
    #[inline]
    pub fn counted_allocation(
        &mut self,
        stamp: Stamp,
        tid: i32,
        address: u64,
        (size, count): (i64, u64),
        end: StackEnd,
        addresses: &[u64],
    ) -> io::Result<()> {
        let is_plain = count == u64::from(size > 0);
        let extra = &count.to_ne_bytes()[..if is_plain { 0 } else { 8 }];
        self.block(stamp, tid, (address, size), end, addresses, extra)
    }

    /// As [`Writer::counted_allocation`], for a block that may have traits.
    #[inline]
    pub fn allocation_with(
        &mut self,
        (stamp, tid): (Stamp, i32),
        address: u64,
        (size, count, traits): (i64, u64, crate::BlockTraits),
        end: StackEnd,
        addresses: &[u64],
    ) -> io::Result<()> {
        match traits.to_bits() {
            0 => self.counted_allocation(stamp, tid, address, (size, count), end, addresses),
            bits => {
                let extra = [count, bits].map(u64::to_ne_bytes);
                self.block(
                    stamp,
                    tid,
                    (address, size),
                    end,
                    addresses,
                    extra.as_flattened(),
                )
            }
        }
    }

    /// Writes the ALLOCATION that tells of a block that was never freed. To a reader that does not
    /// know of those, it is a free of nothing.
    pub fn survivor(
        &mut self,
        stamp: Stamp,
        tid: i32,
        block: Survivor,
        end: StackEnd,
        addresses: &[u64],
    ) -> io::Result<()> {
        let extra = [0, block.address, block.size, block.age].map(u64::to_ne_bytes);
        let addresses = &addresses[..addresses.len().min(MAX_ADDRESSES - extra.len())];
        self.block(stamp, tid, (0, 0), end, addresses, extra.as_flattened())
    }

    #[inline]
    fn block(
        &mut self,
        stamp: Stamp,
        tid: i32,
        (address, size): (u64, i64),
        end: StackEnd,
        addresses: &[u64],
        extra: &[u8],
    ) -> io::Result<()> {
        let end = end_of(addresses, end);
        let (depth, addresses) = counted(addresses);
        let mut fields = [0; 24];
        fields[..8].copy_from_slice(&address.to_ne_bytes());
        fields[8..16].copy_from_slice(&size.to_ne_bytes());
        fields[16..20].copy_from_slice(&tid.to_ne_bytes());
        fields[20..22].copy_from_slice(&depth);
        fields[22..].copy_from_slice(&end.code().to_ne_bytes());
        self.frame(stamp, kind::ALLOCATION, &[&fields, addresses, extra])
    }

    /// Writes the ALLOCATION that takes back a thread's last free.
    pub fn undone_free(&mut self, stamp: Stamp, tid: i32, address: u64) -> io::Result<()> {
        self.allocation(stamp, tid, address, UNDONE_FREE, &[])
    }

    /// Writes the TRACE of one function. Readers see the remarks only after [`metadata_id::RECORDING`].
    #[inline(always)]
    pub fn call(
        &mut self,
        stamp: Stamp,
        tid: i32,
        entering: bool,
        function: u64,
        remarks: Remarks,
    ) -> io::Result<()> {
        let more = remarks.to_bits();
        if more != 0 {
            let more = &more.to_ne_bytes();
            return self.stack(stamp, kind::TRACE, tid, entering.into(), &[function], more);
        }
        let mut frame = [0; PLAIN_CALL_LEN];
        frame[..FRAME_HEAD].copy_from_slice(&head(stamp, kind::TRACE, PLAIN_CALL_LEN));
        frame[24..32].copy_from_slice(&stack_fields(1_u16.to_ne_bytes(), entering.into(), tid));
        frame[32..].copy_from_slice(&function.to_ne_bytes());
        self.out.write_all(&frame)
    }
}

#[inline(always)]
fn head(stamp: Stamp, kind: u8, len: usize) -> [u8; FRAME_HEAD] {
    let mut head = [0; FRAME_HEAD];
    head[..2].copy_from_slice(&(len as u16).to_ne_bytes());
    head[2..4].copy_from_slice(&stamp.cpu.to_ne_bytes());
    head[4..8].copy_from_slice(&stamp.pid.to_ne_bytes());
    head[8..16].copy_from_slice(&stamp.time.to_ne_bytes());
    head[16] = kind;
    head
}

#[inline(always)]
fn stack_fields(count: [u8; 2], spare: u16, tid: i32) -> [u8; 8] {
    let mut fields = [0; 8];
    fields[..2].copy_from_slice(&count);
    fields[2..4].copy_from_slice(&spare.to_ne_bytes());
    fields[4..].copy_from_slice(&tid.to_ne_bytes());
    fields
}

#[inline]
fn end_of(addresses: &[u64], end: StackEnd) -> StackEnd {
    match addresses.len() {
        ..=MAX_ADDRESSES => end,
        _ => StackEnd::TooDeep,
    }
}

/// The count and the bytes of as many addresses as fit.
#[inline]
fn counted(addresses: &[u64]) -> ([u8; 2], &[u8]) {
    let kept = &addresses[..addresses.len().min(MAX_ADDRESSES)];
    let count = kept.len() as u16;
    (count.to_ne_bytes(), bytemuck::cast_slice(kept))
}

/// A text field of `N` bytes, which always ends in a NUL.
fn fixed<const N: usize>(text: &[u8]) -> [u8; N] {
    let mut field = [0; N];
    let text = cut(text, N - 1);
    field[..text.len()].copy_from_slice(text);
    field
}

fn encode_counter(counter: &Counter<'_>) -> Vec<u8> {
    let kind = u32::from(matches!(counter.value, CounterValue::Double(_)));
    let id_and_kind = match ByteOrder::NATIVE {
        ByteOrder::Little => counter.id & 0xff_ffff | kind << 24,
        ByteOrder::Big => counter.id << 8 | kind,
    };
    [
        &fixed::<32>(counter.category)[..],
        &fixed::<32>(counter.name),
        &fixed::<52>(counter.description),
        &id_and_kind.to_ne_bytes(),
        &counter.value.to_bits().to_ne_bytes(),
    ]
    .concat()
}
