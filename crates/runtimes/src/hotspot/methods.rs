//! The names and the lines of methods.

use rustc_hash::{FxHashMap, FxHashSet};

use super::stream::Stream;
use super::structs::{Layout, Memory, number};
use super::talk::{Method, Scope};

/// The most methods that are kept, and the most classes or class loaders in one list.
const MAX_METHODS: usize = 1 << 18;
const MAX_LISTED: usize = 1 << 20;
const MAX_NAME: u64 = 1024;
/// A method has at most 64 KiB of bytecode, and one of 5,000 lines fills this.
const MAX_LINE_TABLE: u64 = 16 << 10;
const HAS_LINES: u64 = 1;

#[derive(Default)]
pub struct Methods {
    known: FxHashMap<u64, Method>,
    /// Those that an interpreter's frame has named, each with its constant part and that one's pool.
    told: FxHashMap<u64, (u64, u64)>,
    /// What the JVM's own lists lead to.
    loaders: FxHashSet<u64>,
    classes: FxHashSet<u64>,
}

fn symbol(memory: Memory<'_>, layout: &Layout, address: u64) -> Option<String> {
    let length = memory
        .number(address, layout.symbol_length, 2)?
        .min(MAX_NAME);
    let bytes = memory.bytes(address.checked_add(layout.symbol_body)?, length as usize)?;
    Some(String::from_utf8_lossy(&bytes).into())
}

fn read(memory: Memory<'_>, layout: &Layout, address: u64) -> Option<Method> {
    let constant = memory
        .word(address, layout.const_method)
        .filter(|&it| it < 1 << 48)?;
    let header = memory.bytes(constant, layout.const_method_size.min(256) as usize)?;
    let pool = number(&header, layout.constants, 8)?;
    let text = |index: u64| {
        symbol(
            memory,
            layout,
            memory.word(pool, layout.pool_size + 8 * index)? & !1,
        )
    };
    let class = memory.word(memory.word(pool, layout.pool_holder)?, layout.class_name)?;
    let class = symbol(memory, layout, class)?;
    // A class that the JVM has made is named after its address.
    let (class, is_hidden) = class
        .split_once("+0x")
        .map_or((&class[..], false), |it| (it.0, true));
    let source = memory
        .number(pool, layout.source_index, 2)
        .filter(|&it| it != 0)
        .and_then(text);
    let package = &class[..class.rfind('/').map_or(0, |at| at + 1)];

    let start = constant + layout.const_method_size;
    let bytecode = start..start + number(&header, layout.code_size, 2)?;
    let end = constant + 8 * number(&header, layout.method_words, 4)?;
    let has_lines = number(&header, layout.method_flags, 1)? & HAS_LINES != 0;
    let length = u64::from(has_lines) * end.saturating_sub(bytecode.end).min(MAX_LINE_TABLE);
    let lines = Stream::new(&memory.bytes(bytecode.end, length as usize)?, layout.major).lines();
    let name = text(number(&header, layout.name_index, 2)?)?;
    let scope = Scope {
        name: format!("{}.{name}", class.replace('/', ".")),
        file: source
            .map(|it| format!("{package}{it}"))
            .unwrap_or_default(),
        first_line: lines.0.iter().map(|it| it.1).min().unwrap_or(0),
        line: 0,
        is_hidden: is_hidden
            || class.starts_with("java/lang/invoke/") && class.ends_with("$Holder"),
    };
    Some(Method {
        scope,
        bytecode,
        lines,
    })
}

/// Adds what is new in a list, which grows at its head, and says whether `wanted` is in it.
fn is_listed(
    known: &mut FxHashSet<u64>,
    wanted: u64,
    head: impl FnOnce() -> Option<u64>,
    next: impl Fn(u64) -> Option<u64>,
) -> bool {
    if !known.contains(&wanted) {
        let mut at = head();
        while let Some(item) =
            at.filter(|&it| it != 0 && known.len() < MAX_LISTED && known.insert(it))
        {
            at = next(item);
        }
    }
    known.contains(&wanted)
}

impl Methods {
    /// A method that the JVM's own code names.
    pub fn get(&mut self, memory: Memory<'_>, layout: &Layout, address: u64) -> Option<&Method> {
        if !self.known.contains_key(&address) {
            if self.known.len() == MAX_METHODS {
                self.known.clear();
            }
            self.known.insert(address, read(memory, layout, address)?);
        }
        self.known.get(&address)
    }

    /// A method that a stack names. It must be one of a loaded class, so neither a stale word nor a
    /// forged structure has other memory read.
    pub fn get_checked(
        &mut self,
        memory: Memory<'_>,
        layout: &Layout,
        address: u64,
    ) -> Option<&Method> {
        let constant = memory.word(address, layout.const_method)?;
        let pool = memory.word(constant, layout.constants)?;
        let class = memory.word(pool, layout.pool_holder)?;
        let loader = memory.word(class, layout.class_loader)?;
        let member = |offset| move |item| memory.word(item, offset);
        let is_loaded = is_listed(
            &mut self.loaders,
            loader,
            || memory.word(layout.loaders, 0),
            member(layout.loader_next),
        ) && is_listed(
            &mut self.classes,
            class,
            || memory.word(loader, layout.loader_classes),
            member(layout.class_next),
        );
        let array = memory
            .word(class, layout.class_methods)
            .filter(|_| is_loaded)?;
        let count = memory.number(array, 0, 2)? as usize;
        let methods = memory.bytes(array.checked_add(layout.methods_data)?, 8 * count)?;
        let is_its = methods.as_chunks().0.contains(&address.to_le_bytes());
        (is_its && self.told.len() < MAX_METHODS).then_some(())?;
        self.told.insert(address, (constant, pool));
        self.known.remove(&address);
        self.get(memory, layout, address)
    }

    /// Forgets the names that compiled code has led to, since their classes may go with that code.
    pub fn forget_names(&mut self) {
        self.known.clear();
    }

    /// Starts afresh if any method that a stack has named is gone, and says so.
    pub fn has_unloaded(&mut self, memory: Memory<'_>, layout: &Layout) -> bool {
        let has_unloaded = self
            .told
            .values()
            .any(|&(constant, pool)| memory.word(constant, layout.constants) != Some(pool));
        if has_unloaded {
            *self = Self::default();
        }
        // A class may be loaded where another was, and would then end the search for new ones.
        (self.loaders, self.classes) = Default::default();
        has_unloaded
    }
}
