//! A pass over the virtual threads that are on no carrier.
//!
//! The JDK lists them for its thread dumps: in one set, and in one more for each executor.

use rustc_hash::FxHashMap;
use unspool_capture::{MAX_ADDRESSES, Role};
use unspool_unwind::{CallerFrame, GeneratedFrame};

use super::frozen::Frozen;
use super::methods::{self, symbol};
use super::notes::Chunk;
use super::objects::JavaHeap;
use super::structs::Vm;
use super::talk::{JavaScope, Method, Spot, WayOut, Where};
use crate::bytes::number;
use crate::memory::{Memory, linked};
use crate::tasks::{MAX_WAITING, Pass, TaskFrame, Tracker};

/// Each class with its set: that of the threads which no executor has, and that of the executors.
const ROOTS: [(&[u8], &str); 2] = [
    (
        b"jdk/internal/vm/ThreadContainers$RootContainer$TrackingRootContainer",
        "VTHREADS",
    ),
    (b"jdk/internal/vm/ThreadContainers", "CONTAINER_REGISTRY"),
];
const MAX_CLASSES: usize = 1 << 20;
/// The most entries with one hash, the most chunks of one thread, and the most bytes of one.
const MAX_IN_BIN: usize = 1024;
const MAX_CHUNKS: usize = 64;
const MAX_CHUNK: u64 = 1 << 20;
/// The most times that one pass starts over.
const MAX_TRIES: u32 = 4;

/// What is at a return address.
pub type Spotter<'a> = dyn FnMut(u64) -> Option<(Spot, Vec<JavaScope>)> + 'a;

/// The way out of a frame, and its frames' numbers or else where its method and bytecode are.
type Place = (WayOut, Result<Vec<u32>, (Where, Option<Where>)>);

pub struct VirtualThreads {
    /// None if the collector keeps references in a way that is not known.
    heap: Option<JavaHeap>,
    /// The newest of the JVM's own classes that has been looked at, and those of [`ROOTS`].
    newest_class: u64,
    roots: [Option<u64>; 2],
    /// Whether a virtual thread has been started.
    is_in_use: bool,
    /// Of the present pass: the entries of hash tables that are left, and what has been looked up.
    unread: Vec<u64>,
    places: FxHashMap<u64, Option<Place>>,
    methods: FxHashMap<u64, Option<Method>>,
    has_seen_any: bool,
    /// The JVM's count of collections when the threads were last listed, and how often this pass has listed them.
    collections: Option<u64>,
    tries: u32,
}

fn collections(vm: Vm<'_>) -> Option<u64> {
    vm.number(vm.word(vm.heap, 0)?, vm.collections, 4)
}

fn frame_of(scope: &JavaScope, line: u32) -> TaskFrame {
    let function = scope.function();
    let (name, file) = (function.name.into(), function.file.into());
    TaskFrame::Named {
        role: function.role as u8,
        name,
        file,
        first_line: function.first_line,
        line,
    }
}

/// The first entry of each bin of a set that a `ConcurrentHashMap` keeps.
fn bins(vm: Vm<'_>, heap: &mut JavaHeap, set: u64) -> Vec<u64> {
    let map = heap.field(vm, set, "map");
    // It has two tables while it grows.
    let tables = ["table", "nextTable"].map(|it| heap.field(vm, map?, it));
    (tables
        .into_iter()
        .filter_map(|it| heap.elements(vm, it?))
        .flatten())
    .collect()
}

fn keys(vm: Vm<'_>, heap: &mut JavaHeap, bin: u64) -> Vec<u64> {
    let (mut next, mut keys) = (heap.field(vm, bin, "first").or(Some(bin)), Vec::new());
    for _ in 0..MAX_IN_BIN {
        let Some(entry) = next else { break };
        keys.extend(heap.field(vm, entry, "key"));
        next = heap.field(vm, entry, "next");
    }
    keys
}

impl VirtualThreads {
    pub fn new(heap: Option<JavaHeap>) -> Self {
        Self {
            heap,
            newest_class: 0,
            roots: [None; 2],
            is_in_use: false,
            unread: Vec::new(),
            places: FxHashMap::default(),
            methods: FxHashMap::default(),
            has_seen_any: false,
            collections: None,
            tries: 0,
        }
    }

    fn find_roots(&mut self, vm: Vm<'_>) -> Option<()> {
        let own = linked(vm.word(vm.loaders, 0), MAX_CLASSES, |it| {
            vm.word(it, vm.loader_next)
        })
        .last()?;
        let newest = vm.word(own, vm.loader_classes?)?;
        let seen = std::mem::replace(&mut self.newest_class, newest);
        for class in linked(Some(newest), MAX_CLASSES, |it| vm.word(it, vm.class_next?))
            .take_while(|&it| it != seen)
        {
            let name = symbol(vm, vm.word(class, vm.class_name)?)?;
            self.is_in_use |= name == b"jdk/internal/misc/CarrierThread";
            if let Some(index) = ROOTS.iter().position(|it| it.0 == name) {
                self.roots[index] = Some(class);
            }
        }
        Some(())
    }

    fn begin(&mut self, vm: Vm<'_>) -> Option<()> {
        if !self.is_in_use || self.roots.contains(&None) {
            self.find_roots(vm);
        }
        (self.places, self.methods) = Default::default();
        (self.collections, self.tries) = (collections(vm), self.tries + 1);
        let heap = self.heap.as_mut().filter(|_| self.is_in_use)?;
        let [loose, executors] =
            [0, 1].map(|it| heap.static_field(vm, self.roots[it]?, ROOTS[it].1));
        let mut sets = Vec::from_iter(loose);
        for bin in executors.map(|it| bins(vm, heap, it)).unwrap_or_default() {
            for reference in keys(vm, heap, bin) {
                let Some(executor) = heap.field(vm, reference, "referent") else {
                    continue;
                };
                let owner = heap.field(vm, executor, "flock").unwrap_or(executor);
                sets.extend(
                    ["threads", "virtualThreads"]
                        .into_iter()
                        .filter_map(|it| heap.field(vm, owner, it)),
                );
            }
        }
        self.unread = sets
            .into_iter()
            .flat_map(|it| bins(vm, heap, it))
            .take(MAX_WAITING)
            .collect();
        Some(())
    }

    /// Adds one frame's numbers, and gives the way out of it.
    fn add_frame(
        &mut self,
        vm: Vm<'_>,
        frame: &GeneratedFrame,
        spot: &mut Spotter<'_>,
        tracker: &mut Tracker,
        stack: &mut Vec<u32>,
    ) -> Option<WayOut> {
        let place = self.places.entry(frame.at.pc).or_insert_with(|| {
            let (spot, scopes) = spot(frame.at.pc).filter(|it| it.0.follows_call)?;
            let numbers = scopes.iter().map(|it| tracker.frame(frame_of(it, it.line)));
            Some((
                spot.step?,
                spot.interpreted.map_or_else(|| Ok(numbers.collect()), Err),
            ))
        });
        let (step, frames) = place.as_ref()?;
        match frames {
            Ok(numbers) => stack.extend(numbers),
            &Err((method, bytecode)) => {
                let value = |place| match place {
                    Where::AtFp(offset) => frame.word(frame.at.fp.wrapping_add_signed(offset)),
                    _ => None,
                };
                let (address, bytecode) = (value(method)?, value(bytecode?)?);
                let method = self
                    .methods
                    .entry(address)
                    .or_insert_with(|| methods::read(vm, address));
                let method = method
                    .as_ref()
                    .filter(|it| it.bytecode.is_empty() || it.bytecode.contains(&bytecode))?;
                let line = method
                    .lines
                    .at(bytecode.wrapping_sub(method.bytecode.start) as u32);
                stack.push(tracker.frame(frame_of(&method.scope, line)));
            }
        }
        Some(*step)
    }

    fn add_chunk(
        &mut self,
        vm: Vm<'_>,
        chunk: u64,
        spot: &mut Spotter<'_>,
        tracker: &mut Tracker,
        stack: &mut Vec<u32>,
    ) -> Option<()> {
        let heap = self.heap.as_mut()?;
        let [sp, size, bottom, arguments] =
            ["sp", "size", "bottom", "argsize"].map(|it| heap.number(vm, chunk, it, 4));
        let bottom = bottom.or_else(|| size?.checked_sub(arguments?))?;
        // Its frames follow its fields.
        let start = chunk
            .checked_add(vm.number(JavaHeap::class_of(vm, chunk)?, vm.class_size?, 4)? & !7)?;
        let (first, length) = (start.checked_add(8 * sp?)?, 8 * bottom.saturating_sub(sp?));
        if length == 0 {
            return Some(());
        }
        let bytes = vm.bytes(
            first.checked_sub(16)?,
            (length <= MAX_CHUNK).then_some(length + 16)? as usize,
        )?;
        let copy = GeneratedFrame {
            depth: 0,
            at: CallerFrame {
                pc: 0,
                sp: 0,
                fp: 0,
            },
            is_interrupted: false,
            register: &|_| None,
            stack: &|address| number(&bytes, address.wrapping_sub(first - 16), 8),
        };
        let chunk = Chunk {
            frames: first..first.checked_add(length)?,
            pc: number(&bytes, 8, 8)?,
        };
        let mut next = Some(Frozen::first(&copy, &chunk)?);
        while let Some(frozen) = next {
            (stack.len() < MAX_ADDRESSES).then_some(())?;
            next = frozen.caller(self.add_frame(vm, &frozen.frame, spot, tracker, stack)?)?;
        }
        Some(())
    }

    fn read(
        &mut self,
        vm: Vm<'_>,
        thread: u64,
        spot: &mut Spotter<'_>,
        tracker: &mut Tracker,
    ) -> Option<()> {
        let heap = self.heap.as_mut()?;
        let (continuation, id) = (
            heap.field(vm, thread, "cont")?,
            heap.number(vm, thread, "tid", 8)?,
        );
        let state = |heap: &mut JavaHeap| {
            let tail = heap.field(vm, continuation, "tail")?;
            (heap.number(vm, continuation, "mounted", 1)? == 0)
                .then_some((tail, heap.number(vm, tail, "sp", 4)?))
        };
        let (before, mut stack) = (state(heap)?, Vec::new());
        let (mut next, mut is_whole) = (Some(before.0), true);
        for _ in 0..MAX_CHUNKS {
            let Some(chunk) = next.filter(|_| is_whole) else {
                break;
            };
            is_whole = self
                .add_chunk(vm, chunk, spot, tracker, &mut stack)
                .is_some();
            next = self.heap.as_mut()?.field(vm, chunk, "parent");
        }
        (!stack.is_empty() || !is_whole).then_some(())?;
        stack.push(tracker.frame(match is_whole && next.is_none() {
            true => TaskFrame::label(Role::Task, "[virtual thread]"),
            false => frame_of(&JavaScope::default(), 0),
        }));
        // If it has run or moved meanwhile, its stack is not known.
        if state(self.heap.as_mut()?) != Some(before) {
            stack.clear();
        }
        let stack = tracker.stack(stack);
        tracker.saw(id as u32 & i32::MAX as u32, stack);
        self.has_seen_any = true;
        Some(())
    }

    pub fn step(&mut self, vm: Vm<'_>, spot: &mut Spotter<'_>, tracker: &mut Tracker) -> Pass {
        let bin = self.unread.pop().zip(self.heap.as_mut());
        match bin.map(|(bin, heap)| keys(vm, heap, bin)) {
            Some(threads) => {
                for thread in threads {
                    self.read(vm, thread, spot, tracker);
                }
            }
            None if self.begin(vm).is_none() && self.is_in_use => return Pass::Unknown,
            None => {}
        }
        // A collection moves the threads that have yet to be read. Those that were seen stay so.
        if self.unread.is_empty() {
            if self.is_in_use && self.tries < MAX_TRIES && collections(vm) != self.collections {
                return Pass::GoesOn;
            }
            self.tries = 0;
        }
        match (self.unread.is_empty(), self.has_seen_any) {
            (false, _) => Pass::GoesOn,
            (_, true) => Pass::Done,
            _ => Pass::NoTasks,
        }
    }
}
