//! The records in which a [payload](unspool_bpf::payload) arrives. Together they are one sample.

use unspool_bpf::hits::Hit;
use unspool_bpf::payload::{self, Payload};
use unspool_sys::perf::bindings::PERF_RECORD_SAMPLE;

use crate::layout::{HEADER_SIZE, Layout, Word, kind_and_size};

/// Where an output event's sample has its id, and the size of its raw data. The flags follow that.
const ID_OFFSET: usize = HEADER_SIZE;
const RAW_OFFSET: usize = HEADER_SIZE + 32;

/// Whether the record whose words these are is a part of a payload, and if so whether more follow.
#[inline]
pub(crate) fn continues(bpf_output: u64, word: impl Fn(usize) -> Option<Word>) -> Option<bool> {
    let (kind, size) = kind_and_size(word(0)?);
    if kind != PERF_RECORD_SAMPLE
        || size <= RAW_OFFSET
        || (bpf_output != Layout::ANY_BPF_OUTPUT && word(ID_OFFSET)? != bpf_output.to_ne_bytes())
    {
        return None;
    }
    let [_, _, _, _, flags @ ..] = word(RAW_OFFSET)?;
    Some(payload::is_continued(flags))
}

/// A whole payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BpfSample<'a> {
    /// All its records.
    pub bytes: &'a [u8],
    /// The last one's contents.
    pub last: Payload<'a>,
}

fn raw_data(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (_, size) = kind_and_size(*bytes.first_chunk()?);
        let (len, data) = bytes
            .split_off(..size)?
            .get(RAW_OFFSET..)?
            .split_first_chunk()?;
        data.get(..u32::from_ne_bytes(*len) as usize)
    })
}

/// The same kind of record may hold this instead.
#[inline]
pub(crate) fn hit(bytes: &[u8]) -> Option<Hit> {
    Hit::decode(raw_data(bytes).last()?)
}

impl<'a> BpfSample<'a> {
    /// Gives `Some(None)` for the start of one whose end was lost. The kernel has counted that.
    #[inline]
    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Option<Self>> {
        let raw = raw_data(bytes).last()?;
        let last = Payload::decode(raw)?;
        Some((!payload::is_continued(*raw.first_chunk()?)).then_some(Self { bytes, last }))
    }

    /// Each piece's address and bytes, which lie within [`Self::bytes`].
    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = (u64, &'a [u8])> + use<'a> {
        // The program of a probe can be interrupted between two parts, and another's payload then follows.
        let (parts, probe) = (
            raw_data(self.bytes).map_while(Payload::decode),
            self.last.probe(),
        );
        parts
            .filter(move |it| it.probe() == probe)
            .flat_map(|it| it.pieces)
    }

    /// Whether any of a stack could be read.
    #[inline]
    pub fn has_stack(&self) -> bool {
        self.pieces()
            .next()
            .is_some_and(|(address, _)| address >= payload::TAGS)
    }
}
