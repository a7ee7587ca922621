//! Reading functions. They are kept for the samples that come after they have moved or died.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_sys::runtime::now;

use super::heap::Heap;
use super::layout::{PATHS, SCRIPT_ID, smi};
use super::positions::Positions;
use super::scripts::{MAX_NAME, Script};
use super::talk::{Identity, JsScope, Position};
use crate::bytes::first_words;
use crate::memory::Memory;

/// Past so many bytes, all are read again.
const MAX_KEPT: usize = 512 << 20;
/// A scope with this many variables in its context has a table of their names in place of the names.
const MAX_INLINE_NAMES: u64 = 75;
/// Of a `DebugInfo`, which stands in for the script while a debugger is attached to node 20.
const DEBUGGED_SCRIPT: u64 = 24;

pub struct JsFunction {
    pub ids: u64,
    /// Where its `SharedFunctionInfo` was.
    pub shared: u64,
    name: String,
    script: Rc<Script>,
    start: u32,
    name_position: Option<Position>,
    positions: Positions,
}

impl JsFunction {
    /// At an offset in its script.
    pub fn at(&self, offset: Option<u32>) -> JsScope {
        let script = &self.script;
        JsScope {
            name: self.name.clone(),
            file: script.name.clone(),
            start: script.position(self.start).unwrap_or_default(),
            at: offset.and_then(|it| script.position(it)),
            mapped: (!script.map_url.is_empty()).then_some((script.number, self.name_position)),
        }
    }

    /// See [`Script::since`].
    pub fn since(&self) -> u64 {
        self.script.since
    }

    pub fn at_bytecode(&self, offset: i64) -> JsScope {
        self.at(self.positions.at(offset).and_then(|it| it.offset()))
    }
}

/// None for a built-in function, which has no script.
pub type Described = Option<Rc<JsFunction>>;

#[derive(Default)]
pub struct Functions {
    known: FxHashMap<Identity, Described>,
    /// By their addresses and ids.
    scripts: FxHashMap<(u64, u64), Rc<Script>>,
    /// The function whose bytecode was last seen at each address.
    by_bytecode: FxHashMap<u64, Rc<JsFunction>>,
    names: FxHashSet<String>,
    last_script: u32,
    kept: usize,
}

/// The `SharedFunctionInfo` of what may be a function.
pub fn shared_of(heap: Heap<'_>, function: u64) -> Option<u64> {
    heap.field(function, PATHS[heap.path].shared)
}

/// As BPF would note it.
pub fn identify(heap: Heap<'_>, shared: u64) -> Option<Identity> {
    let path = PATHS[heap.path];
    let script = heap.field(heap.if_kind(shared, heap.kinds.shared)?, path.script)?;
    let literal = heap.number(shared - 1, path.literal_id, 4)?;
    let ids = heap.field(script, SCRIPT_ID)? >> 32 << 32 | literal;
    Some(Identity { script, ids })
}

/// A function's data is its bytecode, or leads there.
pub fn bytecode_of(heap: Heap<'_>, shared: u64) -> Option<u64> {
    bytecode_in(heap, heap.field(shared, 8)?)
}

pub fn bytecode_in(heap: Heap<'_>, mut data: u64) -> Option<u64> {
    for _ in 0..3 {
        data = match heap.kind(data)? {
            kind if kind == heap.kinds.bytecode => return Some(data),
            kind if kind == heap.kinds.code => heap.field(data, heap.code_data)?,
            kind if kind == heap.kinds.interpreter_data => heap.field(data, 8)?,
            _ => return None,
        };
    }
    None
}

/// A compiled function's name, or else the one that the parser has inferred, and where it starts.
fn name_and_start(heap: Heap<'_>, shared: u64) -> Option<(Vec<u16>, u32)> {
    let scope = heap.field(shared, PATHS[heap.path].script - 16)?;
    let scope = heap.if_kind(scope, heap.kinds.scope_info)?;
    let locals = u64::try_from(smi(heap.field(scope, 24)?)?).ok()?;
    let names = if locals < MAX_INLINE_NAMES { locals } else { 1 };
    let has_start_first = heap.major >= 13;
    let variables = if has_start_first { 48 } else { 32 };
    let rest = heap.bytes(scope - 1 + variables + 8 * (names + locals), 32)?;
    let [name, _, inferred, start] = first_words(&rest)?;
    let start = if has_start_first {
        heap.field(scope, 32)?
    } else {
        start
    };
    let mut texts = [name, inferred]
        .into_iter()
        .filter_map(|it| heap.text(it, MAX_NAME));
    let name = texts.find(|it| !it.is_empty()).unwrap_or_default();
    Some((name, smi(start)?.max(0) as u32))
}

impl Functions {
    /// The function that had an identity at a sample, when it was at these addresses.
    pub fn noted(
        &mut self,
        heap: Heap<'_>,
        identity: Identity,
        (function, shared): (u64, u64),
    ) -> Option<Described> {
        if let Some(known) = self.known.get(&identity) {
            return Some(known.clone());
        }
        // If the one has moved, the other may still lead to it.
        let places = [Some(shared), shared_of(heap, function)]
            .into_iter()
            .flatten();
        let mut found = places.filter_map(|it| Some((it, identify(heap, it)?)));
        let (shared, _) = found.find(|it| it.1.ids == identity.ids)?;
        let described = self.at(heap, shared)?;
        self.known.insert(identity, described.clone());
        Some(described)
    }

    /// The function that is at an address now.
    pub fn at(&mut self, heap: Heap<'_>, shared: u64) -> Option<Described> {
        let identity = identify(heap, shared)?;
        if let Some(known) = self.known.get(&identity) {
            return Some(known.clone());
        }
        if self.kept > MAX_KEPT {
            *self = Self {
                last_script: self.last_script,
                ..Self::default()
            };
        }
        let script = match heap.kind(identity.script)? {
            kind if kind == heap.kinds.script => Some(identity.script),
            kind if kind == heap.kinds.debug_info => heap.field(identity.script, DEBUGGED_SCRIPT),
            _ => None,
        };
        let described = match script.and_then(|it| heap.if_kind(it, heap.kinds.script)) {
            Some(script) => Some(Rc::new(self.read(heap, (shared, identity.ids), script)?)),
            None => None,
        };
        // The collector may have been at work meanwhile.
        (identify(heap, shared)? == identity).then_some(())?;
        if let Some((function, bytecode)) = described.clone().zip(bytecode_of(heap, shared)) {
            self.by_bytecode.insert(bytecode, function);
        }
        self.kept += 256;
        self.known.insert(identity, described.clone());
        Some(described)
    }

    /// The function that has this bytecode now, if it has been met.
    pub fn by_bytecode(&self, heap: Heap<'_>, bytecode: u64) -> Option<Rc<JsFunction>> {
        let function = self.by_bytecode.get(&bytecode)?;
        let is_still = identify(heap, function.shared)?.ids == function.ids
            && bytecode_of(heap, function.shared)? == bytecode;
        is_still.then(|| Rc::clone(function))
    }

    pub fn map_url(&self, number: u32) -> &str {
        let script = self.scripts.values().find(|it| it.number == number);
        script.map_or("", |it| &it.map_url)
    }

    fn read(
        &mut self,
        heap: Heap<'_>,
        (shared, ids): (u64, u64),
        script: u64,
    ) -> Option<JsFunction> {
        let key = (script, heap.field(script, SCRIPT_ID)?);
        if !self.scripts.contains_key(&key) {
            self.last_script += 1;
            let mut read = Script::read(heap, script, self.last_script)?;
            if read.name.is_empty() || !self.names.insert(read.name.clone()) {
                read.since = now();
            }
            (heap.field(script, SCRIPT_ID)? == key.1).then_some(())?;
            self.kept += read.memory();
            self.scripts.insert(key, read.into());
        }
        let script = Rc::clone(&self.scripts[&key]);
        let is_script = ids as u32 == 0;
        let (name, start) = match is_script {
            true => Default::default(),
            false => name_and_start(heap, shared)?,
        };
        let table = || {
            heap.array(
                heap.field(bytecode_of(heap, shared)?, heap.bytecode_positions)?,
                1,
            )
        };
        let positions = Positions::decode(&table().unwrap_or_default(), heap.major);
        self.kept += 2 * name.len() + 16 * positions.len();
        Some(JsFunction {
            ids,
            shared,
            name_position: script.position_of_name(&name, start),
            // A module of CommonJS is a function that has all of its script.
            name: match (&name[..], start) {
                ([], 0) => "(top level)".into(),
                ([], _) => "(anonymous)".into(),
                _ => String::from_utf16_lossy(&name),
            },
            script,
            start,
            positions,
        })
    }
}
