//! Which fields an event's records hold. A descriptor does not reveal this.

pub use unspool_bpf::payload::Word;
use unspool_sys::perf::Attributes;
use unspool_sys::perf::bindings as sys;

/// The registers that unwinding needs: all general ones and the instruction pointer.
pub const USER_REGISTERS: u64 = unspool_bpf::payload::REGISTER_MASK;

/// The bits of `sample_type`.
pub(crate) mod field {
    use super::sys;

    pub const IDENTIFIER: u64 = sys::PERF_SAMPLE_IDENTIFIER as u64;
    pub const IP: u64 = sys::PERF_SAMPLE_IP as u64;
    pub const TID: u64 = sys::PERF_SAMPLE_TID as u64;
    pub const TIME: u64 = sys::PERF_SAMPLE_TIME as u64;
    pub const ADDR: u64 = sys::PERF_SAMPLE_ADDR as u64;
    pub const ID: u64 = sys::PERF_SAMPLE_ID as u64;
    pub const STREAM_ID: u64 = sys::PERF_SAMPLE_STREAM_ID as u64;
    pub const CPU: u64 = sys::PERF_SAMPLE_CPU as u64;
    pub const PERIOD: u64 = sys::PERF_SAMPLE_PERIOD as u64;
    pub const READ: u64 = sys::PERF_SAMPLE_READ as u64;
    pub const CALLCHAIN: u64 = sys::PERF_SAMPLE_CALLCHAIN as u64;
    pub const RAW: u64 = sys::PERF_SAMPLE_RAW as u64;
    pub const BRANCH_STACK: u64 = sys::PERF_SAMPLE_BRANCH_STACK as u64;
    pub const REGS_USER: u64 = sys::PERF_SAMPLE_REGS_USER as u64;
    pub const STACK_USER: u64 = sys::PERF_SAMPLE_STACK_USER as u64;
    /// Of the fields that we ask for, it comes last.
    pub const CGROUP: u64 = sys::PERF_SAMPLE_CGROUP as u64;

    /// What is left to the kernel when BPF collects the stacks.
    pub const LEAN: u64 = IDENTIFIER | IP | TID | TIME;
    /// As large, but with no address of the kernel's.
    pub const DISCREET: u64 = LEAN & !IP | ADDR;
    /// What Sysprof asks for with stack copies, and we too.
    pub const USUAL: u64 = LEAN | CALLCHAIN | REGS_USER | STACK_USER;
}

/// The attributes that decoding depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    /// The fields of a sample.
    pub sample_type: u64,
    /// The fields of a counter's value.
    pub read_format: u64,
    /// The user registers in a sample.
    pub registers: u64,
    /// Whether records other than samples end with a time and ids.
    pub sample_id_all: bool,
    /// Whether times are those of `CLOCK_MONOTONIC`.
    pub monotonic: bool,
    /// Which of a recording's kinds of event it is.
    pub event: u16,
    /// The id of the event whose samples, in the same ring, carry payloads.
    pub bpf_output: Option<u64>,
}

impl Layout {
    /// Stands for the id of the output event in a ring that has no other samples. Ids count up from 1.
    pub const ANY_BPF_OUTPUT: u64 = 1 << 63;

    /// The layout of an event opened with these attributes.
    pub fn of(attributes: &Attributes) -> Self {
        Self {
            sample_type: attributes.sample_type,
            read_format: attributes.read_format,
            registers: attributes.sample_regs_user,
            sample_id_all: attributes.sample_id_all,
            monotonic: attributes.clockid == Some(nix::libc::CLOCK_MONOTONIC),
            event: 0,
            bpf_output: None,
        }
    }

    /// What Sysprof's client asks for, and so what an unknown descriptor is taken to hold.
    ///
    /// It also decodes that client's events without stack copies, whose samples just end sooner.
    pub const fn sysprof() -> Self {
        Self {
            sample_type: field::USUAL,
            read_format: 0,
            registers: USER_REGISTERS,
            sample_id_all: true,
            monotonic: true,
            event: 0,
            bpf_output: None,
        }
    }

    /// The layout of the records in an [iterator buffer](unspool_bpf::waits::IterBuffer).
    pub const fn of_iter_buffer() -> Self {
        Self {
            sample_type: field::DISCREET,
            bpf_output: Some(0),
            ..Self::sysprof()
        }
    }

    /// Whether reading the descriptor gives the counter's value and then its count of lost records.
    pub fn counts_loss(&self) -> bool {
        self.read_format == u64::from(sys::PERF_FORMAT_LOST)
    }

    #[inline]
    pub(crate) fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// The bytes taken by those of `fields`, one word each, that are present.
    #[inline]
    pub(crate) fn size_of(&self, fields: u64) -> usize {
        (self.sample_type & fields).count_ones() as usize * 8
    }
}

/// The size of the header that starts every record.
pub const HEADER_SIZE: usize = 8;

/// The type and whole size of the record that starts with `header`.
#[inline]
pub(crate) fn kind_and_size(header: Word) -> (u32, usize) {
    let [a, b, c, d, _, _, low, high] = header;
    (
        u32::from_ne_bytes([a, b, c, d]),
        u16::from_ne_bytes([low, high]).into(),
    )
}
