//! The memory through which the unwinder tells the stack program where to read.
//!
//! It holds only hints. The program checks every address against the stack's bounds, and the
//! unwinder walks what it gets by its own rules, so one that is stale or false can cut a stack off
//! but never invent a frame.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use unspool_sys::bpf::Shared;

/// A set has two entries, each of a key and a hop.
pub(crate) const SET_BITS: u64 = 15;
pub(crate) const SET_WORDS: u64 = 4;
/// Mixes a word's bits when that is multiplied by it.
pub const HASH: u64 = 0x9e37_79b9_7f4a_7c15;
/// After the sets come the times at which the recording began and ended, each 0 until then, the
/// weight of the samples that found no room, and how many processes of the family have crashed.
pub(crate) const BEGAN: u64 = SET_WORDS << SET_BITS;
pub(crate) const ENDED: u64 = BEGAN + 1;
pub(crate) const LOST_WEIGHT: u64 = BEGAN + 2;
pub(crate) const CRASHES: u64 = BEGAN + 3;
/// Then comes the table of processes. An entry is a [stamp](crate::payload::Payload::code_stamp),
/// whose low bits give way to the set of runtimes that its process does not have.
pub(crate) const PROCESSES: u64 = BEGAN + 8;
pub(crate) const PROCESS_BITS: u64 = 10;
/// Then each CPU has a cache line whose first word is the room in its ring.
pub(crate) const ROOMS: u64 = PROCESSES + (1 << PROCESS_BITS);
pub(crate) const ROOM_WORDS: u64 = 8;
/// The word of that line which says that some program has [`Specifics`]. Every sample reads the line anyway.
pub(crate) const HAS_SPECIFICS: usize = 2;
/// The address at which a hop only says that a program has some.
pub(crate) const ANY: u64 = 1;
/// The address whose hop holds a program's [`Specifics`].
pub(crate) const OF_SPECIFICS: u64 = 2;
/// A C library's record of a thread lies within this distance of the thread pointer.
pub const REACH: u64 = 4096;

/// A bit for each [probe](crate::probe::Probe), in the order in which the program was given them.
pub type RuntimeSet = u16;

/// The stack is divided into stretches of this size, and each can have one known return slot.
pub(crate) const STRETCH: u64 = 2 << 10;
/// Marks the key of a stretch, which no address of code has.
pub(crate) const IS_STRETCH: u64 = 1 << 63;

/// What a hop starts from.
pub(crate) mod kind {
    pub const FROM_SP: u64 = 1;
    pub const FROM_FP: u64 = 2;
    pub const LINK: u64 = 3;
    pub const ROOT: u64 = 4;
}

/// How to get from a frame to its caller's, in the 64 bits that the program reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop(u64);

impl Hop {
    /// The frame has no caller.
    pub const ROOT: Self = Self(kind::ROOT);
    /// The program must not pass the frame by itself.
    pub const NONE: Self = Self(0);

    pub(crate) const KIND: Bits = Bits(0, 3);
    /// How many words below the return address the frame pointer is saved, or 0.
    pub(crate) const FP_BELOW: Bits = Bits(3, 13);
    /// How many words below the frame's top the return address is.
    pub(crate) const DEPTH: Bits = Bits(16, 24);
    /// How many words above its base the frame's top is.
    pub(crate) const SIZE: Bits = Bits(40, 24);

    /// A hint of another kind, which the program takes for no hop since no frame has its address.
    pub fn of_word(word: u64) -> Self {
        Self(word)
    }

    fn pack(fields: &[(Bits, i64)]) -> Self {
        let place = |&(Bits(shift, width), value): &(Bits, i64)| {
            (0..1 << width)
                .contains(&value)
                .then_some((value as u64) << shift)
        };
        Self(fields.iter().map(place).sum::<Option<_>>().unwrap_or(0))
    }

    /// A frame of `size` words whose return address is still in the link register.
    pub fn by_link(size: i64) -> Self {
        Self::pack(&[(Self::KIND, kind::LINK as i64), (Self::SIZE, size)])
    }

    /// A frame whose top is `size` words above the frame pointer or the stack pointer. Its slots
    /// are in words from that top.
    pub fn by_slots(from_fp: bool, size: i64, return_slot: i64, fp_slot: Option<i64>) -> Self {
        let kind = if from_fp {
            kind::FROM_FP
        } else {
            kind::FROM_SP
        };
        Self::pack(&[
            (Self::KIND, kind as i64),
            (Self::FP_BELOW, fp_slot.map_or(0, |it| return_slot - it)),
            (Self::DEPTH, -return_slot),
            (Self::SIZE, size),
        ])
    }
}

/// A field's lowest bit and its width.
#[derive(Clone, Copy)]
pub(crate) struct Bits(pub u64, pub u64);

/// Where a C library keeps a thread's values of the first keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Specifics {
    /// Of the word that points at their array, from the thread pointer.
    offset: i64,
    /// Whether a sequence number precedes each value.
    is_numbered: bool,
}

impl Specifics {
    /// None unless the offset is that of a word near the thread pointer.
    pub fn new(offset: i64, is_numbered: bool) -> Option<Self> {
        (offset.unsigned_abs() < REACH && offset % 8 == 0).then_some(Self {
            offset,
            is_numbered,
        })
    }

    /// The offset, and how many words the array has for each key. The value is the last.
    pub fn shape(self) -> (i64, u64) {
        (self.offset, 1 + u64::from(self.is_numbered))
    }

    /// It is never 0.
    fn hint(self) -> u64 {
        REACH.wrapping_add_signed(self.offset) | u64::from(self.is_numbered)
    }
}

/// The unwinder's side of the memory.
#[derive(Debug)]
pub struct Hints(Shared);

impl Hints {
    pub(crate) fn words(cpus: usize) -> usize {
        (ROOMS + ROOM_WORDS * cpus.next_power_of_two() as u64) as usize
    }

    /// Maps the memory of a program for the CPUs numbered below `cpus`.
    pub fn map(array: BorrowedFd<'_>, cpus: usize) -> io::Result<Self> {
        Shared::map(array, Self::words(cpus)).map(Self)
    }

    pub(crate) fn clear(&self) {
        self.0.words().iter().for_each(|it| it.store(0, Relaxed));
    }

    /// Has frames at `address` passed in this way, in the payloads that name this `program`.
    #[inline]
    pub fn teach(&self, program: u64, address: u64, Hop(hop): Hop) {
        let key = program ^ address;
        let first = (key.wrapping_mul(HASH) >> (64 - SET_BITS)) * SET_WORDS;
        let set = &self.0.words()[first as usize..][..SET_WORDS as usize];
        let store = |index: usize, value| set[index].store(value, Relaxed);
        if let Some(index) = [0, 2].into_iter().find(|&it| set[it].load(Relaxed) == key) {
            if set[index + 1].load(Relaxed) != hop {
                store(index + 1, hop);
            }
        } else if hop != 0 {
            // The newer comes first. No key may meanwhile stand beside another's hop.
            let (older, its_hop) = (set[0].load(Relaxed), set[1].load(Relaxed));
            for (index, key, hop) in [(2, older, its_hop), (0, key, hop)] {
                store(index, 0);
                store(index + 1, hop);
                store(index, key);
            }
        }
    }

    /// Has a return address sought at `slot` when hops from the sample's own frame fail.
    #[inline]
    pub fn point_at(&self, program: u64, slot: u64) {
        self.teach(program, IS_STRETCH | (slot / STRETCH), Hop(slot));
    }

    /// Says that hops of this program are worth looking for.
    #[inline]
    pub fn announce(&self, program: u64) {
        self.teach(program, ANY, Hop::ROOT);
    }

    /// Says whether the interpreted function with this key is known, and need not be described again.
    #[inline]
    pub fn acknowledge(&self, program: u64, key: u64, is_known: bool) {
        self.teach(program, key, if is_known { Hop::ROOT } else { Hop::NONE });
    }

    /// Says where the program's C library keeps the values that an interpreter has for each thread.
    #[inline]
    pub fn locate(&self, program: u64, specifics: Specifics) {
        self.teach(program, OF_SPECIFICS, Hop(specifics.hint()));
        let lines = self.0.words()[ROOMS as usize..].chunks_exact(ROOM_WORDS as usize);
        for flag in lines.map(|it| &it[HAS_SPECIFICS]) {
            if flag.load(Relaxed) != 0 {
                break;
            }
            flag.store(1, Relaxed);
        }
    }

    /// Says which runtimes need not be sought in the process whose samples have this stamp.
    #[inline]
    pub fn rule_out(&self, stamp: u64, absent: RuntimeSet) {
        let entry = &self.0.words()[(PROCESSES + (stamp >> (64 - PROCESS_BITS))) as usize];
        let (key, old) = (stamp & !u64::from(RuntimeSet::MAX), entry.load(Relaxed));
        // An empty set is not worth another process's entry.
        let is_worth_it = absent != 0 || old ^ key <= RuntimeSet::MAX.into();
        if is_worth_it && old != key | u64::from(absent) {
            entry.store(key | u64::from(absent), Relaxed);
        }
    }

    /// Waits and tracepoints count from this time on.
    pub fn begin(&self, time: u64) {
        self.0.words()[BEGAN as usize].store(time, Relaxed);
    }

    /// They count until this time.
    pub fn end(&self, time: u64) {
        self.0.words()[ENDED as usize].store(time, Relaxed);
    }

    /// The sum of the weights that were stated by payloads which a full ring refused.
    pub fn lost_weight(&self) -> u64 {
        self.0.words()[LOST_WEIGHT as usize].load(Relaxed)
    }

    /// How many processes of the [family](crate::family) a fault or a limit has ended.
    pub fn crashes(&self) -> u64 {
        self.0.words()[CRASHES as usize].load(Relaxed)
    }

    /// How many more bytes of stack may go into a CPU's ring. The program counts it down.
    pub fn room(&self, cpu: i32) -> Option<&AtomicU64> {
        let index = ROOMS + ROOM_WORDS * u64::try_from(cpu).ok()?;
        self.0.words().get(index as usize)
    }
}
