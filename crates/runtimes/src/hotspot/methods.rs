//! Reading a method from the JVM's memory.

use rustc_hash::FxHashSet;

use super::naming::Parts;
use super::probe::{HAS_LINES, MAX_LINE_TABLE, MAX_SYMBOL};
use super::structs::Vm;
use super::talk::Method;
use crate::bytes::number;
use crate::memory::{Memory, linked};

/// The most classes or class loaders in one list.
const MAX_LISTED: usize = 1 << 20;
/// Those of the JVM itself, of the platform and of the class path are the first, and are never unloaded.
const LASTING_LOADERS: usize = 3;

pub fn symbol(vm: Vm<'_>, address: u64) -> Option<Vec<u8>> {
    let length = vm.number(address, vm.symbol_length, 2)?;
    // As much as BPF sends.
    let length = length.min(MAX_SYMBOL.saturating_sub(vm.symbol_body));
    vm.bytes(address.checked_add(vm.symbol_body)?, length as usize)
}

/// The method at an address that the JVM's own code names.
pub fn read(vm: Vm<'_>, address: u64) -> Option<Method> {
    let constant = vm
        .word(address, vm.const_method)
        .filter(|&it| it < 1 << 48)?;
    let header = vm.bytes(constant, vm.const_method_size.min(256) as usize)?;
    let pool = number(&header, vm.constants, 8)?;
    let text = |index: u64| {
        let entry = vm.word(pool, vm.pool_size + 8 * index)?;
        symbol(vm, entry & !1)
    };
    let holder = vm.word(pool, vm.pool_holder)?;
    let class = vm.word(holder, vm.class_name)?;
    let source = (vm.pool_source.map(|it| (pool, it))).or(vm.class_source.map(|it| (holder, it)));
    let source = source
        .and_then(|(of, member)| vm.number(of, member, 2))
        .filter(|&it| it != 0);
    let start = constant + vm.const_method_size;
    let bytecode = start..start + number(&header, vm.code_size, 2)?;
    let end = constant + 8 * number(&header, vm.method_words, 4)?;
    let has_lines = number(&header, vm.method_flags, 1)? & HAS_LINES != 0;
    let length = u64::from(has_lines) * end.saturating_sub(bytecode.end).min(MAX_LINE_TABLE);
    let parts = Parts {
        class: &symbol(vm, class)?,
        name: &text(number(&header, vm.name_index, 2)?)?,
        source: &source.and_then(text).unwrap_or_default(),
        lines: &vm.bytes(bytecode.end, length as usize)?,
        bytecode,
    };
    Some(parts.method(vm.major))
}

/// Adds what is new in a list, which grows at its head, and says whether `wanted` is in it.
fn is_listed(known: &mut FxHashSet<u64>, wanted: u64, list: impl Iterator<Item = u64>) -> bool {
    if !known.contains(&wanted) {
        list.take_while(|&it| known.len() < MAX_LISTED && known.insert(it))
            .for_each(drop);
    }
    known.contains(&wanted)
}

/// What the JVM's own lists lead to.
#[derive(Default)]
pub struct Classes {
    loaders: FxHashSet<u64>,
    classes: FxHashSet<u64>,
    lasting_loaders: Vec<u64>,
}

impl Classes {
    /// A method that a stack names, and whether it is never freed. It must be one of a loaded class,
    /// so neither a stale word nor a forged structure has other memory read.
    pub fn method(&mut self, vm: Vm<'_>, address: u64) -> Option<(Method, bool)> {
        let constant = vm.word(address, vm.const_method)?;
        let pool = vm.word(constant, vm.constants)?;
        let class = vm.word(pool, vm.pool_holder)?;
        let loader = vm.word(class, vm.class_loader)?;
        let list = |head, next| linked(head, MAX_LISTED, move |item| vm.word(item, next));
        let loaders = || list(vm.word(vm.loaders, 0), vm.loader_next);
        // JDK 8 does not tell where a loader lists its classes.
        let (first, next) = vm.loader_classes.zip(vm.class_next).unzip();
        let first = first.map_or(Some(class), |it| vm.word(loader, it));
        let classes = || linked(first, MAX_LISTED, |it| vm.word(it, next?));
        let mut is_loaded = || {
            is_listed(&mut self.loaders, loader, loaders())
                && is_listed(&mut self.classes, class, classes())
        };
        if !is_loaded() {
            // A class may be loaded where another was, and would then end the search for new ones.
            let has = |wanted| move |it| it == wanted;
            (loaders().any(has(loader)) && classes().any(has(class))).then_some(())?;
        }
        // A class that has been redefined no longer lists the methods that still run. All that is
        // a method starts with the same word.
        let array = vm.word(class, vm.class_methods)?;
        let listed = vm.word(array, vm.methods_data)?;
        (vm.word(listed, 0)? == vm.word(address, 0)?).then_some(())?;

        let most = vm.loader_is_hidden.map_or(1, |_| LASTING_LOADERS);
        if self.lasting_loaders.len() < most && !self.lasting_loaders.contains(&loader) {
            // Where hidden ones cannot be told apart, only the JVM's own counts.
            let is_named = |&it: &u64| match vm.loader_is_hidden {
                Some(member) => vm.number(it, member, 1) == Some(0),
                None => vm.word(it, vm.loader_next) == Some(0),
            };
            let named = Vec::from_iter(loaders().filter(is_named));
            self.lasting_loaders = named.into_iter().rev().take(LASTING_LOADERS).collect();
        }
        let is_lasting =
            self.lasting_loaders.contains(&loader) && vm.number(vm.can_redefine, 0, 1) == Some(0);
        Some((read(vm, address)?, is_lasting))
    }

    /// Some may have been unloaded.
    pub fn forget(&mut self) {
        (self.loaders, self.classes) = Default::default();
    }
}
