//! Objects on a JVM's heap, from JDK 21 on.

use rustc_hash::FxHashMap;

use super::methods::symbol;
use super::stream::Varints;
use super::structs::Vm;
use crate::memory::{Memory, linked};

const MAX_SUPERS: usize = 64;
const MAX_CLASSES: usize = 1 << 16;
const MAX_STREAM: u64 = 1 << 20;
const MAX_ARRAY: u64 = 1 << 24;
/// An object's class follows its mark. An array's length and its elements follow that.
const CLASS: u64 = 8;
const LENGTH: u64 = 12;
const ELEMENTS: u64 = 16;
/// Each of these flags of a field has a number after it.
const FLAGS_WITH_NUMBERS: u32 = 0b1_0101;

pub struct JavaHeap {
    has_narrow_references: bool,
    /// By their classes and names. Only the JDK's own are asked for, which stay.
    offsets: FxHashMap<(u64, &'static str), Option<u64>>,
}

/// The offset of a field that a class declares.
fn declared(vm: Vm<'_>, class: u64, name: &str) -> Option<u64> {
    let (stream, pool) = (
        vm.word(class, vm.class_fields?)?,
        vm.word(class, vm.class_pool?)?,
    );
    let bytes = vm.bytes(
        stream.checked_add(4)?,
        vm.number(stream, 0, 4)?.min(MAX_STREAM) as usize,
    )?;
    let mut numbers = Varints::new(&bytes, vm.major);
    let (count, _injected) = (numbers.unsigned()?, numbers.unsigned()?);
    for _ in 0..count {
        let [its_name, _, offset, _, flags] = [(); 5].map(|()| numbers.unsigned());
        for _ in 0..(flags? & FLAGS_WITH_NUMBERS).count_ones() {
            numbers.unsigned()?;
        }
        if symbol(
            vm,
            vm.word(pool, vm.pool_size + 8 * u64::from(its_name?))? & !1,
        )? == name.as_bytes()
        {
            return offset.map(u64::from);
        }
    }
    None
}

fn widen(vm: Vm<'_>, narrow: u64, base: Option<u64>, shift: Option<u64>) -> Option<u64> {
    Some(
        vm.word(base?, 0)?
            .wrapping_add(narrow << (vm.number(shift?, 0, 4)? & 15)),
    )
}

impl JavaHeap {
    pub fn new(has_narrow_references: bool) -> Self {
        Self {
            has_narrow_references,
            offsets: FxHashMap::default(),
        }
    }

    pub fn class_of(vm: Vm<'_>, object: u64) -> Option<u64> {
        widen(
            vm,
            vm.number(object, CLASS, 4)?,
            vm.class_base,
            vm.class_shift,
        )
    }

    fn offset(&mut self, vm: Vm<'_>, class: u64, name: &'static str) -> Option<u64> {
        if self.offsets.len() == MAX_CLASSES {
            self.offsets.clear();
        }
        let mut classes = linked(Some(class), MAX_SUPERS, |it| vm.word(it, vm.class_super?));
        *(self.offsets.entry((class, name)))
            .or_insert_with(|| classes.find_map(|it| declared(vm, it, name)))
    }

    pub fn number(
        &mut self,
        vm: Vm<'_>,
        object: u64,
        name: &'static str,
        size: usize,
    ) -> Option<u64> {
        vm.number(
            object,
            self.offset(vm, Self::class_of(vm, object)?, name)?,
            size,
        )
    }

    fn reference_size(&self) -> usize {
        if self.has_narrow_references { 4 } else { 8 }
    }

    /// None for null.
    fn follow(&self, vm: Vm<'_>, reference: u64) -> Option<u64> {
        match reference {
            0 => None,
            _ if self.has_narrow_references => {
                widen(vm, reference, vm.reference_base, vm.reference_shift)
            }
            _ => Some(reference),
        }
    }

    pub fn field(&mut self, vm: Vm<'_>, object: u64, name: &'static str) -> Option<u64> {
        let reference = self.number(vm, object, name, self.reference_size())?;
        self.follow(vm, reference)
    }

    /// A static field is in the object that stands for its class.
    pub fn static_field(&mut self, vm: Vm<'_>, class: u64, name: &'static str) -> Option<u64> {
        let mirror = vm.word(vm.word(class, vm.class_mirror?)?, 0)?;
        let reference = vm.number(mirror, self.offset(vm, class, name)?, self.reference_size())?;
        self.follow(vm, reference)
    }

    /// The objects in an array.
    pub fn elements(&self, vm: Vm<'_>, array: u64) -> Option<Vec<u64>> {
        let (size, length) = (
            self.reference_size(),
            vm.number(array, LENGTH, 4)?.min(MAX_ARRAY),
        );
        let bytes = vm.bytes(array.checked_add(ELEMENTS)?, size * length as usize)?;
        let references = bytes
            .chunks(size)
            .filter_map(|it| crate::bytes::number(it, 0, size));
        Some(references.filter_map(|it| self.follow(vm, it)).collect())
    }
}
