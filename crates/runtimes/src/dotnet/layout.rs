//! Where the runtime keeps things.
//!
//! From 9 on it describes its structures for debuggers, and from 10 on all that are needed here. It
//! comes with no headers, so the offsets that 8 and 9 do not give were found in running processes.

use std::os::unix::fs::FileExt;

use serde_json::Value;

use crate::exports::Exports;
use crate::memory::Memory;

/// The addresses of the runtime's variables. The first is that of the map of its code.
const VARIABLES: &str = "g_dacTable";
const DESCRIPTOR: &str = "DotNetRuntimeContractDescriptor";
const MAX_DESCRIPTION: u64 = 1 << 20;

/// None unless the file is the runtime's.
pub fn version(file: &Exports<'_>) -> Option<u32> {
    file.find(VARIABLES)?;
    let version = file.version_after("@(#)Version ").unwrap_or_default();
    Some(version.split('.').next()?.parse().unwrap_or(0))
}

pub fn is_known(file: &Exports<'_>, version: u32) -> bool {
    (8..=10).contains(&version) && !file.is_for_arm()
}

/// In bytes. A list is of the pointers that lead there.
pub struct ClrLayout {
    pub version: u32,
    /// The address of the map from addresses to sections of code.
    pub code_map: u64,
    /// Of a section: its heap of compiled methods, or its precompiled module.
    pub heap: u64,
    pub precompiled: u64,
    /// Of a heap: its first address, and the map of its methods' starts.
    pub heap_base: u64,
    pub starts: u64,
    /// Of a compiled method's header: its method, and the number of its functions, which follow.
    pub method: u64,
    pub function_count: u64,
    /// Of a method that was made at run time.
    pub dynamic_name: u64,
    /// Of a type.
    pub module: u64,
    /// Of a module: its image, its path, and what it has precompiled.
    pub image: Vec<u64>,
    pub path: Vec<u64>,
    pub ready_to_run: u64,
    /// Of that: the one that speaks for a composite image, its functions, their number, and the buckets with their methods.
    pub composite: u64,
    pub functions: u64,
    pub precompiled_count: u64,
    pub buckets: u64,
}

impl ClrLayout {
    fn undescribed(version: u32, code_map: u64) -> Self {
        Self {
            version,
            code_map,
            heap: 40,
            precompiled: 32,
            heap_base: 32,
            starts: 40,
            method: 24,
            function_count: 32,
            dynamic_name: 24,
            module: 24,
            image: vec![272, 8, 120, 8],
            path: vec![272, 8, 16],
            ready_to_run: if version == 8 { 1152 } else { 984 },
            composite: 40,
            functions: 80,
            precompiled_count: 88,
            buckets: 448,
        }
    }

    fn take_description(&mut self, description: &Value) {
        // A member has its offset, or that and its type.
        let offset = |of: &str, name: &str| {
            let member = &description["types"][of][name];
            member
                .as_u64()
                .or(member[0].as_u64())
                .filter(|&it| it < 1 << 16)
        };
        for (member, of, name) in [
            (&mut self.heap, "RangeSection", "HeapList"),
            (&mut self.precompiled, "RangeSection", "R2RModule"),
            (&mut self.heap_base, "CodeHeapListNode", "MapBase"),
            (&mut self.starts, "CodeHeapListNode", "HeaderMap"),
            (&mut self.method, "RealCodeHeader", "MethodDesc"),
            (&mut self.function_count, "RealCodeHeader", "NumUnwindInfos"),
            (&mut self.dynamic_name, "DynamicMethodDesc", "MethodName"),
            (&mut self.module, "MethodTable", "Module"),
            (&mut self.ready_to_run, "Module", "ReadyToRunInfo"),
            (&mut self.composite, "ReadyToRunInfo", "CompositeInfo"),
            (&mut self.functions, "ReadyToRunInfo", "RuntimeFunctions"),
            (
                &mut self.precompiled_count,
                "ReadyToRunInfo",
                "NumRuntimeFunctions",
            ),
        ] {
            *member = offset(of, name).unwrap_or(*member);
        }
        for (way, name) in [(&mut self.image, "Base"), (&mut self.path, "Path")] {
            if let Some(offset) = offset("Module", name) {
                *way = vec![offset];
            }
        }
        if let Some(map) = offset("ReadyToRunInfo", "EntryPointToMethodDescMap") {
            self.buckets = map + offset("HashMap", "Buckets").unwrap_or(0);
        }
    }

    pub fn of(file: &Exports<'_>, bias: u64, memory: &dyn FileExt) -> Option<Self> {
        let version = version(file).filter(|&it| is_known(file, it))?;
        let address = |name| Some(file.find(name)?.start.wrapping_add(bias));
        let mut layout = Self::undescribed(version, memory.word(address(VARIABLES)?, 0)?);
        if version > 8 {
            let [_, flags_and_size, text] = memory.words(address(DESCRIPTOR)?)?;
            let text = memory.bytes(text, (flags_and_size >> 32).min(MAX_DESCRIPTION) as usize)?;
            layout.take_description(&serde_json::from_slice(&text).ok()?);
        }
        Some(layout)
    }
}
