//! Decoding one record, as `perf_event_open(2)` lays it out.

pub use unspool_bpf::hits::Hit;
pub use unspool_bpf::payload::Wait;
use unspool_sys::perf::bindings as sys;

use crate::bpf_sample::{self, BpfSample};
pub(crate) use crate::layout::kind_and_size;
pub use crate::layout::{HEADER_SIZE, Word};
use crate::layout::{Layout, field};

/// Stands before the kernel's frames in a call chain.
pub const KERNEL_MARKER: u64 = -128i64 as u64;
/// Stands before the user's frames in a call chain.
pub const USER_MARKER: u64 = -512i64 as u64;

/// One record, borrowing from its bytes.
#[allow(
    clippy::large_enum_variant,
    reason = "nearly all are samples, which must not allocate"
)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// The event fired.
    Sample(SampleRecord<'a>),
    /// Executable memory was mapped.
    Map(MapRecord<'a>),
    /// A thread got a new name.
    Comm {
        /// The thread.
        task: Task,
        /// Its new name.
        name: &'a [u8],
        /// Whether the cause is an exec.
        exec: bool,
    },
    /// A process or a thread was made.
    Fork {
        /// The process that made it.
        parent: i32,
        /// The thread that did.
        parent_tid: i32,
        /// The new task.
        child: Task,
    },
    /// A cgroup was made.
    Cgroup {
        /// Its id.
        id: u64,
        /// Its path from the root of the hierarchy.
        path: &'a [u8],
    },
    /// A thread ended.
    Exit(Task),
    /// A thread left its CPU.
    Departure {
        /// The thread.
        task: Task,
        /// Whether it still wanted to run.
        is_preempted: bool,
    },
    /// A thread got a CPU.
    Arrival(Task),
    /// A thread reached a probe.
    Hit(Task, Hit),
    /// The ring had no room for this many records.
    Lost(u64),
    /// The kernel paused an event that fired too often.
    Throttle,
    /// A record that unwinding has no use for.
    Other,
    /// A record that does not fit its layout.
    Malformed,
}

/// A thread. Both numbers are 0 for one outside our PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    /// The process.
    pub pid: i32,
    /// The thread, which equals `pid` for the main one.
    pub tid: i32,
}

/// A sample. Fields that the layout lacks are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleRecord<'a> {
    /// The thread that ran.
    pub task: Task,
    /// The number of its event; see [`Layout::event`].
    pub event: u16,
    /// How much of the event it stands for.
    pub period: Option<u64>,
    /// The wait that it stands for instead.
    pub wait: Option<Wait>,
    /// The id of the thread's cgroup, or 0.
    pub cgroup: u64,
    /// The address at which it ran.
    pub ip: Option<u64>,
    /// Whether it ran in user mode.
    pub in_user_mode: bool,
    /// The call chain before the user marker, with its own markers.
    pub kernel_chain: &'a [Word],
    /// The user's frames as the kernel found them through frame pointers.
    pub user_chain: &'a [Word],
    /// The user's registers and stack. A kernel thread has none, nor has an event without stack copies.
    pub user: Option<UserState<'a>>,
    /// What BPF collected, in place of both chains and the user's state.
    pub bpf_sample: Option<BpfSample<'a>>,
}

/// What a thread last had in user mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserState<'a> {
    /// Whether the process is a 32-bit one.
    pub is_32_bit: bool,
    /// Which registers `registers` holds, by perf's numbers.
    pub register_mask: u64,
    /// One value for each set bit of the mask, lowest first.
    pub registers: &'a [Word],
    /// The bytes from the stack pointer up that the kernel could copy.
    pub stack: &'a [u8],
    /// The room that the record has for them.
    pub stack_room: usize,
}

/// A new executable mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "the fields are those of a line of /proc/PID/maps"
)]
pub struct MapRecord<'a> {
    pub task: Task,
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub identity: FileIdentity<'a>,
    pub path: &'a [u8],
}

/// What a record says of a mapping's file beside its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileIdentity<'a> {
    /// Nothing: the event did not ask for `mmap2`.
    Unknown,
    /// Its inode.
    #[allow(missing_docs)]
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    /// Its build id.
    BuildId(&'a [u8]),
}

struct RecordFields<'a>(&'a [u8]);

impl<'a> RecordFields<'a> {
    #[inline]
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    #[inline]
    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    #[inline]
    fn words(&mut self, count: u64) -> Option<&'a [Word]> {
        Some(
            self.bytes(usize::try_from(count.checked_mul(8)?).ok()?)?
                .as_chunks()
                .0,
        )
    }

    #[inline]
    fn task(&mut self) -> Option<Task> {
        Some(Task {
            pid: self.u32()? as i32,
            tid: self.u32()? as i32,
        })
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        self.bytes(self.0.iter().position(|&byte| byte == 0)?)
    }
}

/// Where a record of this type and size keeps its time, if it has one.
#[inline]
pub(crate) fn time_offset(layout: &Layout, kind: u32, size: usize) -> Option<usize> {
    let offset = if kind == sys::PERF_RECORD_SAMPLE && layout.has(field::TIME) {
        HEADER_SIZE + layout.size_of(field::IDENTIFIER | field::IP | field::TID)
    } else if layout.sample_id_all && layout.has(field::TIME) {
        let after = field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;
        size.checked_sub(layout.size_of(field::TIME | after))?
    } else if kind == sys::PERF_RECORD_FORK || kind == sys::PERF_RECORD_EXIT {
        HEADER_SIZE + 16
    } else {
        return None;
    };
    (offset + 8 <= size).then_some(offset)
}

impl<'a> Record<'a> {
    /// Decodes a whole record, header included, or all those of a payload.
    #[inline]
    pub fn decode(layout: &Layout, bytes: &'a [u8]) -> Self {
        Self::try_decode(layout, RecordFields(bytes)).unwrap_or(Self::Malformed)
    }

    #[inline]
    fn try_decode(layout: &Layout, mut fields: RecordFields<'a>) -> Option<Self> {
        let bytes = fields.0;
        let word = |offset| bytes.get(offset..)?.first_chunk().copied();
        let is_payload = |bpf_output| bpf_sample::continues(bpf_output, word).is_some();
        let kind = fields.u32()?;
        let misc = u32::from(u16::from_ne_bytes(fields.array()?));
        fields.bytes(2)?;
        let last_word = bytes.last_chunk().filter(|_| layout.has(field::CGROUP));
        let cgroup = last_word.map_or(0, |word| u64::from_ne_bytes(*word));
        Some(match kind {
            _ if layout.bpf_output.is_some_and(is_payload) => match bpf_sample::hit(bytes) {
                Some(hit) => {
                    fields.bytes(layout.size_of(field::IDENTIFIER | field::IP))?;
                    Self::Hit(fields.task()?, hit)
                }
                None => match BpfSample::decode(bytes)? {
                    Some(bpf_sample) => {
                        Self::Sample(delivered(layout, misc, fields, bpf_sample, cgroup)?)
                    }
                    None => Self::Other,
                },
            },
            sys::PERF_RECORD_SAMPLE => Self::Sample(sample(layout, misc, fields, cgroup)?),
            sys::PERF_RECORD_CGROUP => Self::Cgroup {
                id: fields.u64()?,
                path: fields.text()?,
            },
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
                if misc & sys::PERF_RECORD_MISC_MMAP_DATA != 0 {
                    return Some(Self::Other);
                }
                Self::Map(map(kind, misc, fields)?)
            }
            sys::PERF_RECORD_COMM => Self::Comm {
                task: fields.task()?,
                name: fields.text()?,
                exec: misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0,
            },
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let (pid, parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
                let task = Task {
                    pid: pid as i32,
                    tid: tid as i32,
                };
                match kind {
                    sys::PERF_RECORD_FORK => Self::Fork {
                        parent: parent as i32,
                        parent_tid: fields.u32()? as i32,
                        child: task,
                    },
                    _ => Self::Exit(task),
                }
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                // The thread is named by the ids that end the record, after that of the other one.
                fields.bytes(8 * usize::from(kind == sys::PERF_RECORD_SWITCH_CPU_WIDE))?;
                let task = fields.task()?;
                match misc & sys::PERF_RECORD_MISC_SWITCH_OUT {
                    0 => Self::Arrival(task),
                    _ => Self::Departure {
                        task,
                        is_preempted: misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
                    },
                }
            }
            sys::PERF_RECORD_LOST => {
                fields.u64()?;
                Self::Lost(fields.u64()?)
            }
            sys::PERF_RECORD_THROTTLE => Self::Throttle,
            _ => Self::Other,
        })
    }
}

fn map(kind: u32, misc: u32, mut fields: RecordFields<'_>) -> Option<MapRecord<'_>> {
    let task = fields.task()?;
    let start = fields.u64()?;
    let end = start
        .checked_add(fields.u64()?)
        .filter(|&end| end > start)?;
    let offset = fields.u64()?;
    let mut identity = FileIdentity::Unknown;
    if kind == sys::PERF_RECORD_MMAP2 {
        identity = if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            let [len, ..] = fields.array::<4>()?;
            FileIdentity::BuildId(fields.bytes(20)?.get(..len.into())?)
        } else {
            FileIdentity::Inode {
                major: fields.u32()?,
                minor: fields.u32()?,
                inode: fields.u64()?,
                generation: fields.u64()?,
            }
        };
        let _protection_and_flags = fields.u64()?;
    }
    Some(MapRecord {
        task,
        start,
        end,
        offset,
        identity,
        path: fields.text()?,
    })
}

#[inline]
fn sample<'a>(
    layout: &Layout,
    misc: u32,
    mut fields: RecordFields<'a>,
    cgroup: u64,
) -> Option<SampleRecord<'a>> {
    fields.bytes(layout.size_of(field::IDENTIFIER))?;
    let ip = if layout.has(field::IP) {
        Some(fields.u64()?)
    } else {
        None
    };
    let task = if layout.has(field::TID) {
        fields.task()?
    } else {
        Task { pid: -1, tid: -1 }
    };
    let unused = field::TIME | field::ADDR | field::ID | field::STREAM_ID | field::CPU;
    fields.bytes(layout.size_of(unused))?;
    let period = if layout.has(field::PERIOD) {
        Some(fields.u64()?)
    } else {
        None
    };
    if layout.has(field::READ) {
        skip_counters(layout.read_format, &mut fields)?;
    }
    let mut chain: &[Word] = &[];
    if layout.has(field::CALLCHAIN) {
        let count = fields.u64()?;
        chain = fields.words(count)?;
    }
    if layout.has(field::RAW) {
        let len = fields.u32()?;
        fields.bytes(len as usize)?;
    }
    if layout.has(field::BRANCH_STACK) {
        let count = fields.u64()?;
        fields.words(count.checked_mul(3)?)?;
    }
    let (kernel_chain, user_chain) = match chain
        .iter()
        .position(|word| *word == USER_MARKER.to_ne_bytes())
    {
        Some(marker) => (&chain[..marker], &chain[marker + 1..]),
        None => (chain, &[][..]),
    };
    let has_user_state =
        layout.has(field::REGS_USER) && layout.has(field::STACK_USER) && !fields.0.is_empty();
    let in_user_mode = is_in_user_mode(misc);
    Some(SampleRecord {
        task,
        event: layout.event,
        period,
        wait: None,
        cgroup,
        // A chain that leaves out the kernel's frames must not have one put back.
        ip: ip.filter(|_| in_user_mode || !layout.has(field::CALLCHAIN)),
        in_user_mode,
        kernel_chain,
        user_chain,
        user: if has_user_state {
            user_state(layout, fields)?
        } else {
            None
        },
        bpf_sample: None,
    })
}

#[inline]
fn is_in_user_mode(misc: u32) -> bool {
    misc & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_USER
}

#[inline]
fn delivered<'a>(
    layout: &Layout,
    misc: u32,
    mut fields: RecordFields<'a>,
    bpf_sample: BpfSample<'a>,
    cgroup: u64,
) -> Option<SampleRecord<'a>> {
    fields.bytes(layout.size_of(field::IDENTIFIER | field::IP))?;
    Some(SampleRecord {
        task: fields.task()?,
        event: layout.event,
        period: Some(bpf_sample.last.weight()),
        wait: bpf_sample.last.wait(),
        cgroup,
        ip: None,
        in_user_mode: is_in_user_mode(misc),
        kernel_chain: &[],
        user_chain: &[],
        user: None,
        bpf_sample: Some(bpf_sample),
    })
}

fn skip_counters(format: u64, fields: &mut RecordFields<'_>) -> Option<()> {
    let present = |bits: u32| u64::from((format & u64::from(bits)).count_ones());
    let counters = if present(sys::PERF_FORMAT_GROUP) == 1 {
        fields.u64()?
    } else {
        1
    };
    fields.words(present(
        sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING,
    ))?;
    fields
        .words(counters.checked_mul(1 + present(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST))?)?;
    Some(())
}

#[inline]
fn user_state<'a>(layout: &Layout, mut fields: RecordFields<'a>) -> Option<Option<UserState<'a>>> {
    let abi = fields.u64()?;
    if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
        return Some(None);
    }
    let registers = fields.words(layout.registers.count_ones().into())?;
    let stack_room = usize::try_from(fields.u64()?).ok()?;
    let mut stack = fields.bytes(stack_room)?;
    if stack_room != 0 {
        // A used size above the room is a lie, and then none of the bytes can be believed.
        stack = stack
            .get(..usize::try_from(fields.u64()?).ok()?)
            .unwrap_or_default();
    }
    Some(Some(UserState {
        is_32_bit: abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_32),
        register_mask: layout.registers,
        registers,
        stack,
        stack_room,
    }))
}

/// Appends a record to `out` without the unused room of its stack copy.
pub(crate) fn append_trimmed(layout: &Layout, record: &[u8], out: &mut Vec<u8>) {
    let Record::Sample(SampleRecord {
        user: Some(user), ..
    }) = Record::decode(layout, record)
    else {
        return out.extend_from_slice(record);
    };
    // A spare word keeps a copy that ended early distinct from one that filled its room.
    let room = user.stack.len().next_multiple_of(8) + 8;
    if room >= user.stack_room || user.stack.is_empty() {
        return out.extend_from_slice(record);
    }
    let stack_offset = user.stack.as_ptr().addr() - record.as_ptr().addr();
    let start = out.len();
    out.extend_from_slice(&record[..stack_offset - 8]);
    out.extend_from_slice(&(room as u64).to_ne_bytes());
    out.extend_from_slice(user.stack);
    out.resize(start + stack_offset + room, 0);
    out.extend_from_slice(&(user.stack.len() as u64).to_ne_bytes());
    out.extend_from_slice(&record[record.len() - layout.size_of(field::CGROUP)..]);
    let size = (out.len() - start) as u16;
    out[start + 6..start + HEADER_SIZE].copy_from_slice(&size.to_ne_bytes());
}
