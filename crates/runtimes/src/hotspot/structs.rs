//! The tables in which HotSpot describes its own structures for debuggers.

use std::ops::Deref;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::probe::{self, place};
use crate::Exports;
use crate::bytes::number;

pub const FIELDS: &str = "gHotSpotVMStructs";
/// HotSpot 21 lists about 900 fields, 800 types and 1,300 flags.
const MAX_ENTRIES: u64 = 8192;
const MAX_C_NAME: usize = 64;

/// A JVM's `/proc/PID/mem`, and where its structures keep their members.
#[derive(Clone, Copy)]
pub struct Vm<'a>(pub &'a dyn FileExt, pub &'a JvmLayout);

impl Deref for Vm<'_> {
    type Target = JvmLayout;

    fn deref(&self) -> &JvmLayout {
        self.1
    }
}

impl Vm<'_> {
    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// A number of `size` bytes that is so far from an address.
    pub fn number(self, address: u64, offset: u64, size: usize) -> Option<u64> {
        let (mut bytes, address) = ([0; 8], address.checked_add(offset)?);
        self.0.read_exact_at(&mut bytes[..size], address).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    pub fn is_gone(self) -> bool {
        self.word(self.heaps, 0).is_none()
    }

    pub fn word(self, address: u64, offset: u64) -> Option<u64> {
        self.number(address, offset, 8)
    }

    /// The start of a C string.
    pub fn name(self, address: u64) -> Option<String> {
        let mut bytes = [0; MAX_C_NAME];
        let length = self.0.read_at(&mut bytes, address).ok()?;
        let text = bytes[..length].split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into())
    }
}

/// By `Type::member`, its offset or the address of a static one; and by `Type`, its size.
pub struct VmStructs(FxHashMap<String, u64>);

impl VmStructs {
    pub fn read(library: &Exports<'_>, bias: u64, vm: Vm<'_>) -> Option<Self> {
        let variable = |name: &str| vm.word(library.find(name)?.start.wrapping_add(bias), 0);
        let entries = |table: &str, kind: &str, members: &[&str]| {
            let of_entry = |what: &str| variable(&format!("gHotSpotVM{kind}Entry{what}"));
            let offset_of = |member| of_entry(&format!("{member}Offset"));
            let offsets: Vec<_> = members.iter().map(offset_of).collect::<Option<_>>()?;
            let (start, stride) = (variable(table)?, of_entry("ArrayStride")?.min(256));
            let entry = |index| {
                let bytes = vm.bytes(start.checked_add(index * stride)?, stride as usize)?;
                let words: Option<Vec<_>> =
                    offsets.iter().map(|&at| number(&bytes, at, 8)).collect();
                words.filter(|words| words[0] != 0)
            };
            Some(Vec::from_iter((0..MAX_ENTRIES).map_while(entry)))
        };
        let mut all = FxHashMap::default();
        let members = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
        for field in entries(FIELDS, "Struct", &members)? {
            let name = format!("{}::{}", vm.name(field[0])?, vm.name(field[1])?);
            let is_static = field[2] as u32 != 0;
            all.insert(name, if is_static { field[4] } else { field[3] });
        }
        for kind in entries("gHotSpotVMTypes", "Type", &["TypeName", "Size"])? {
            all.insert(vm.name(kind[0])?, kind[1]);
        }
        Some(Self(all))
    }

    /// Whether a boolean flag of the JVM's is set.
    pub fn has_flag(&self, vm: Vm<'_>, name: &str) -> Option<bool> {
        let of = |name: &str| self.0.get(name).copied();
        let (flags, size) = (vm.word(of("JVMFlag::flags")?, 0)?, of("JVMFlag")?.min(256));
        let count = vm.word(of("JVMFlag::numFlags")?, 0)?.min(MAX_ENTRIES);
        let all = vm.bytes(flags, (count * size) as usize)?;
        let flag = all.chunks(size.max(1) as usize).find(|flag| {
            let text = of("JVMFlag::_name").and_then(|at| vm.name(number(flag, at, 8)?));
            text.is_some_and(|it| it == name)
        })?;
        Some(vm.number(number(flag, of("JVMFlag::_addr")?, 8)?, 0, 1)? != 0)
    }

    pub fn major_version(&self, vm: Vm<'_>) -> Option<u64> {
        vm.number(*self.0.get("Abstract_VM_Version::_vm_major_version")?, 0, 4)
    }
}

macro_rules! layout {
    ($($member:ident = $($name:literal)|+,)*) => {
        /// The entries that are needed.
        #[derive(Clone, Copy, Default)]
        pub struct JvmLayout {
            pub major: u64,
            $(pub $member: u64,)*
        }

        impl JvmLayout {
            pub fn new(tables: &VmStructs, major: u64) -> Option<Self> {
                // No sum of these can overflow.
                let of = |name: &str| tables.0.get(name).copied().filter(|&it| it < 1 << 48);
                Some(Self { major, $($member: None$(.or(of($name)))+?,)* })
            }
        }
    };
}

layout! {
    heaps = "CodeCache::_heaps",
    code_start = "CodeCache::_low_bound",
    code_end = "CodeCache::_high_bound",
    list_length = "GrowableArrayBase::_len",
    list_data = "GrowableArray<int>::_data",
    heap_memory = "CodeHeap::_memory",
    heap_segments = "CodeHeap::_segmap",
    heap_shift = "CodeHeap::_log2_segment_size",
    space_low = "VirtualSpace::_low_boundary",
    space_high = "VirtualSpace::_high_boundary",
    block_size = "HeapBlock",
    block_used = "HeapBlock::Header::_used",
    blob_name = "CodeBlob::_name",
    blob_size = "CodeBlob::_size",
    frame_size = "CodeBlob::_frame_size",
    code_begin = "CodeBlob::_code_begin",
    data_end = "CodeBlob::_data_end",
    nmethod_size = "nmethod",
    method = "CompiledMethod::_method",
    scopes_data = "CompiledMethod::_scopes_data_begin",
    deopt_handler = "CompiledMethod::_deopt_handler_begin",
    deopt_mh_handler = "CompiledMethod::_deopt_mh_handler_begin",
    entry_bci = "nmethod::_entry_bci",
    state = "nmethod::_state",
    compile_id = "nmethod::_compile_id",
    stub_offset = "nmethod::_stub_offset",
    metadata_offset = "nmethod::_metadata_offset",
    pcs_offset = "nmethod::_scopes_pcs_offset",
    pcs_end = "nmethod::_dependencies_offset",
    verified_entry = "nmethod::_verified_entry_point",
    osr_entry = "nmethod::_osr_entry_point",
    pc_size = "PcDesc",
    pc_offset = "PcDesc::_pc_offset",
    pc_scope = "PcDesc::_scope_decode_offset",
    interpreter = "AbstractInterpreter::_code",
    queue_start = "StubQueue::_stub_buffer",
    codelet_size = "InterpreterCodelet::_size",
    codelet_description = "InterpreterCodelet::_description",
    call_stub_return = "StubRoutines::_call_stub_return_address",
    const_method = "Method::_constMethod",
    const_method_size = "ConstMethod",
    constants = "ConstMethod::_constants",
    method_flags = "ConstMethod::_flags" | "ConstMethod::_flags._flags",
    method_words = "ConstMethod::_constMethod_size",
    code_size = "ConstMethod::_code_size",
    name_index = "ConstMethod::_name_index",
    pool_size = "ConstantPool",
    pool_cache = "ConstantPool::_cache",
    pool_holder = "ConstantPool::_pool_holder",
    source_index = "ConstantPool::_source_file_name_index",
    class_name = "Klass::_name",
    class_next = "Klass::_next_link",
    class_loader = "Klass::_class_loader_data",
    class_methods = "InstanceKlass::_methods",
    methods_data = "Array<Method*>::_data",
    loaders = "ClassLoaderDataGraph::_head",
    loader_next = "ClassLoaderData::_next",
    loader_classes = "ClassLoaderData::_klasses",
    loader_is_hidden = "ClassLoaderData::_has_class_mirror_holder",
    can_redefine = "JvmtiExport::_can_hotswap_or_post_breakpoint",
    heap = "Universe::_collectedHeap",
    collections = "CollectedHeap::_total_collections",
    counters = "PerfMemory::_prologue",
    threads = "ThreadsSMRSupport::_java_thread_list",
    threads_length = "ThreadsList::_length",
    threads_data = "ThreadsList::_threads",
    stack_base = "JavaThread::_stack_base",
    thread_state = "JavaThread::_thread_state",
    last_listed_member = "JavaThread::_is_method_handle_return",
    anchor = "JavaThread::_anchor",
    anchor_sp = "JavaFrameAnchor::_last_Java_sp",
    anchor_fp = "JavaFrameAnchor::_last_Java_fp",
    symbol_length = "Symbol::_length",
    symbol_body = "Symbol::_body",
}

impl JvmLayout {
    /// The packed build for BPF, if that can read this JVM.
    pub fn build(&self) -> Option<u64> {
        /// No table lists a thread's entry into a continuation, which lies this far after one that is.
        const TO_CONT_ENTRY: u64 = 32;
        let own = probe::Offsets {
            code_begin: self.code_begin,
            data_end: self.data_end,
            frame_size: self.frame_size,
            code_size: self.code_size,
            name_index: self.name_index,
            const_method_size: self.const_method_size,
        };
        let fixed = [
            (self.method, place::BLOB_METHOD),
            (self.const_method, place::CONST_METHOD),
            (self.constants, place::CONSTANTS),
            (self.method_words, place::METHOD_WORDS),
            (self.method_flags, place::METHOD_FLAGS),
            (self.pool_cache, place::POOL_CACHE),
            (self.pool_holder, place::POOL_HOLDER),
            (self.source_index, place::SOURCE_INDEX),
            (self.pool_size, place::POOL_SIZE),
            (self.class_name, place::CLASS_NAME),
            (self.symbol_length, place::SYMBOL_LENGTH),
            (self.symbol_body, place::SYMBOL_BODY),
        ];
        fixed.iter().all(|it| it.0 == it.1).then_some(())?;
        let build = probe::Build {
            layout: probe::LAYOUTS.iter().position(|it| *it == own)?,
            stack_base: self.stack_base,
            thread_state: self.thread_state,
            last_java_sp: self.anchor + self.anchor_sp,
            cont_entry: u64::from(self.major == 21) * (self.last_listed_member + TO_CONT_ENTRY),
            compile_id: self.compile_id,
        };
        Some(build.pack())
    }
}
