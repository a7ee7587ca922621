//! Walking one stack.

mod birth;
mod chain;
mod derive;
mod generated;
mod go_switch;
mod guess;
mod interpret;
mod lookup;
mod memory;
mod registers;
mod snapshot;
mod step;
mod throw;

use std::marker::PhantomData;

use unspool_capture::StackEnd as End;
use unspool_sys::runtime::prefetch;

use crate::arch::aarch64::Aarch64;
use crate::arch::x86::{X86, X86_64};
use crate::arch::{Arch, Isa};
use crate::cache::{Cache, SpaceKey};
use crate::long_entries::LongEntries;
use crate::paths::Explorer;
use crate::rule::Shape;
use crate::space::{AddressSpace, Place};
use crate::tables::cfi::CfiContext;
pub use memory::Piece;
use memory::StackMemory;
use registers::{CpuFrame, Registers};
pub use snapshot::{Collected, GoThread, ThreadState};

/// The most work for one stack, in bytes of CFI and steps of expressions: some milliseconds.
const MAX_WORK: usize = 1 << 20;

/// What a function may keep below the stack pointer, where the kernel's copy does not reach.
const RED_ZONE: u64 = 128;

/// This much of a stack is prefetched whole, and the rest where its trail has return addresses.
const PREFETCHED_BYTES: usize = 2048;

/// As many frames as a capture holds for one sample.
const MAX_PLACED: usize = 8192;

/// Walks stacks, and keeps the rules that it compiled for them.
pub struct Walker {
    cache: Cache,
    long_entries: LongEntries,
    context: CfiContext,
    explorer: Option<Explorer>,
    address_mask: u64,
    stack_pointers: Box<[u64; MAX_PLACED]>,
}

impl Walker {
    /// A walker for a machine whose user addresses have `address_bits` bits. On aarch64, pointer
    /// authentication signs a return address in the bits above.
    pub fn new(address_bits: u32) -> Self {
        Self {
            cache: Cache::new(),
            long_entries: LongEntries::new(),
            context: CfiContext::new_in(),
            explorer: None,
            address_mask: u64::MAX >> (64 - address_bits.clamp(1, 64)),
            stack_pointers: Box::new([0; _]),
        }
    }

    /// Prepares for many walks after a sleep, in which other programs have used the processor's caches.
    pub fn warm_up(&mut self) {
        self.cache.warm_up();
    }

    /// The stack pointer of each frame of the last walk, or 0 where that is not known.
    pub fn stack_pointers(&self) -> &[u64] {
        &self.stack_pointers[..]
    }

    /// Writes the stack to the start of `frames`, innermost first, and returns its length and why
    /// it ends. Every address is in an executable mapping.
    ///
    /// Every frame but the first is the address after the instruction that it is at: a return
    /// address, or one past the address at which a signal interrupted it.
    pub fn walk<S: AddressSpace>(
        &mut self,
        snapshot: &ThreadState<'_>,
        key: &mut SpaceKey,
        space: &mut S,
        frames: &mut [u64],
    ) -> Result<(usize, End), S::Pending> {
        let tag = self.cache.tag(key);
        match snapshot.arch {
            Arch::X86_64 => Walk::<X86_64, S>::new(self, snapshot, tag, space).run(frames),
            Arch::X86 => Walk::<X86, S>::new(self, snapshot, tag, space).run(frames),
            Arch::Aarch64 => Walk::<Aarch64, S>::new(self, snapshot, tag, space).run(frames),
        }
    }

    /// The shape of the frame that a call returns to at `pc`.
    pub fn shape<S: AddressSpace>(
        &mut self,
        arch: Arch,
        pc: u64,
        key: &mut SpaceKey,
        space: &mut S,
    ) -> Result<Shape, S::Pending> {
        let snapshot = ThreadState {
            is_voluntary: true,
            arch,
            register_mask: 0,
            registers: &[],
            stack: &[],
            stack_room: 0,
            chain: &[],
            collected: None,
        };
        let tag = self.cache.tag(key);
        match arch {
            Arch::X86_64 => Walk::<X86_64, S>::new(self, &snapshot, tag, space).shape(pc),
            Arch::X86 => Walk::<X86, S>::new(self, &snapshot, tag, space).shape(pc),
            Arch::Aarch64 => Walk::<Aarch64, S>::new(self, &snapshot, tag, space).shape(pc),
        }
    }
}

enum Halt<P> {
    End(End),
    Pending(P),
    /// A rule uses a register that the compact rules before it did not restore.
    NeedsAllRegisters,
}

impl<P> From<End> for Halt<P> {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

type OrHalt<T, S> = Result<T, Halt<<S as AddressSpace>::Pending>>;

#[inline]
fn locate<S: AddressSpace>(space: &mut S, address: u64) -> OrHalt<Place<'_>, S> {
    space.locate(address).map_err(Halt::Pending)
}

struct Walk<'a, A, S> {
    walker: &'a mut Walker,
    snapshot: &'a ThreadState<'a>,
    memory: StackMemory<'a>,
    space: &'a mut S,
    tag: u64,
    /// The sample's own frame.
    first: CpuFrame,
    /// How many marks of the last trail lie behind.
    passed: usize,
    /// How many frames have been written.
    depth: usize,
    work_left: usize,
    /// Every register of the present frame, in a walk that has to restore them all.
    all_registers: Option<Registers>,
    /// The depth to fall back to unless the walk ends well, after a guess that needs that proof.
    unproven: Option<usize>,
    switched_stacks: bool,
    /// What is left of the runtime's records, and whether a frame has made them another goroutine's.
    go: Option<GoThread>,
    has_left_goroutine: bool,
    teaches: bool,
    backend: PhantomData<A>,
}

impl<'a, A: Isa, S: AddressSpace> Walk<'a, A, S> {
    #[inline]
    fn new(
        walker: &'a mut Walker,
        snapshot: &'a ThreadState<'a>,
        tag: u64,
        space: &'a mut S,
    ) -> Self {
        let register = |number| registers::sampled::<A>(snapshot, number).unwrap_or(0);
        let first = CpuFrame {
            pc: register(A::PC),
            sp: register(A::SP),
            fp: register(A::FP),
            link: A::LINK.map_or(0, register),
            interrupted: !snapshot.is_voluntary,
        };
        Self {
            walker,
            snapshot,
            memory: match snapshot.collected {
                Some(collected) => StackMemory::in_pieces(snapshot.stack, collected.pieces),
                None => StackMemory::contiguous(first.sp, snapshot.stack),
            },
            space,
            tag,
            first,
            passed: 0,
            depth: 0,
            work_left: MAX_WORK,
            all_registers: None,
            unproven: None,
            switched_stacks: false,
            go: snapshot.collected.and_then(|it| it.go),
            has_left_goroutine: false,
            teaches: snapshot.collected.is_some_and(|it| it.wants_shapes),
            backend: PhantomData,
        }
    }

    fn run(&mut self, frames: &mut [u64]) -> Result<(usize, End), S::Pending> {
        self.walker.cache.trails.begin(self.tag, self.first.sp);
        if self.first.interrupted {
            self.prefetch();
        }
        let end = loop {
            let Err(halt) = self.follow(frames);
            match halt {
                Halt::End(end) => break end,
                Halt::Pending(pending) => return Err(pending),
                Halt::NeedsAllRegisters if self.all_registers.is_some() => {
                    break End::BadUnwindInfo;
                }
                Halt::NeedsAllRegisters => {
                    self.all_registers = Some(Registers::sampled::<A>(self.snapshot));
                    (self.depth, self.unproven, self.switched_stacks) = (0, None, false);
                    self.go = self.snapshot.collected.and_then(|it| it.go);
                }
            }
        };
        // Among pieces, a wrong guess too leads to memory that was left out.
        let is_copy = self.snapshot.collected.is_none();
        let ends_well =
            matches!(end, End::Whole | End::TooDeep) || (end == End::CopyRanOut && is_copy);
        Ok(match self.unproven {
            Some(depth) if !ends_well => (depth.min(self.depth), End::NoUnwindInfo),
            _ => (self.depth, end),
        })
    }

    /// The copy and the first rule are cold, and each frame's place depends on the one before.
    /// Asking for them together spares waiting for them one by one.
    #[inline]
    fn prefetch(&mut self) {
        if let Ok(Place::File { image, address }) = self.space.locate(self.first.pc) {
            self.walker.cache.prefetch_of_file(image.serial, address);
        }
        let stack = self.memory.piece_from(self.first.sp);
        (stack.iter().take(PREFETCHED_BYTES).step_by(64)).for_each(prefetch);
        let marks = self.walker.cache.trails.last.marks().iter();
        let slots =
            marks.map(|it| it.sp.saturating_sub(self.first.sp).saturating_sub(A::WORD) as usize);
        let beyond = slots.skip_while(|&at| at < PREFETCHED_BYTES);
        beyond.map_while(|at| stack.get(at)).for_each(prefetch);
    }

    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        self.memory.word::<A>(address)
    }

    /// Why the copy lacks the word at `address`.
    fn why_missing(&self, address: u64) -> End {
        if let Some((top, is_partial)) = self.snapshot.collected.map(|it| (it.top, it.is_partial)) {
            return match (address < self.first.sp, address < top) {
                _ if self.switched_stacks && is_partial => End::CopyRanOut,
                _ if self.switched_stacks => End::OtherStack,
                (true, _) => End::BadUnwindInfo,
                (_, false) => End::OtherStack,
                _ if is_partial => End::CopyRanOut,
                _ => End::StackNotReadable,
            };
        }
        match address.checked_sub(self.first.sp) {
            _ if self.switched_stacks => End::OtherStack,
            None if self.first.sp - address <= RED_ZONE => End::StackNotReadable,
            None => End::BadUnwindInfo,
            Some(offset) if offset.saturating_add(A::WORD) > self.snapshot.stack_room as u64 => {
                End::CopyRanOut
            }
            Some(_) => End::StackNotReadable,
        }
    }

    #[inline(always)]
    fn unsigned(&self, return_address: u64) -> u64 {
        return_address & A::LINK.map_or(u64::MAX, |_| self.walker.address_mask)
    }

    fn push(&mut self, frames: &mut [u64], frame: &CpuFrame) -> OrHalt<(), S> {
        let slot = frames.get_mut(self.depth).ok_or(End::TooDeep)?;
        let is_displaced = frame.interrupted && self.depth > 0;
        *slot = frame.pc.wrapping_add(is_displaced.into());
        self.walker.stack_pointers[self.depth % MAX_PLACED] = frame.sp;
        self.depth += 1;
        Ok(())
    }
}
