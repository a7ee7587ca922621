//! The tables in which HotSpot describes its own structures for debuggers.

use std::ops::Deref;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::probe::{Build, Member, place};
use crate::Exports;
use crate::bytes::{number, words};
use crate::memory::{Memory, linked};

pub const FIELDS: &str = "gHotSpotVMStructs";
/// HotSpot 21 lists about 900 fields, 800 types and 1,300 flags.
const MAX_ENTRIES: u64 = 8192;

/// A JVM's `/proc/PID/mem`, and where its structures keep their members.
#[derive(Clone, Copy)]
pub struct Vm<'a>(pub &'a dyn FileExt, pub &'a JvmLayout);

impl Deref for Vm<'_> {
    type Target = JvmLayout;

    fn deref(&self) -> &JvmLayout {
        self.1
    }
}

impl Memory for Vm<'_> {
    fn file(&self) -> &dyn FileExt {
        self.0
    }
}

impl Vm<'_> {
    pub fn is_gone(self) -> bool {
        self.word(self.interpreter, 0).is_none()
    }

    /// The addresses of all Java threads.
    pub fn threads(self) -> Option<Vec<u64>> {
        const MAX_THREADS: usize = 1 << 16;
        if let Some((first, next)) = self.first_thread.zip(self.next_thread) {
            return Some(
                linked(self.word(first, 0), MAX_THREADS, |it| self.word(it, next)).collect(),
            );
        }
        let list = self.word(self.threads?, 0)?;
        let count = (self.number(list, self.threads_length?, 4)? as usize).min(MAX_THREADS);
        Some(words(&self.bytes(self.word(list, self.threads_data?)?, 8 * count)?).collect())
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

    /// Which of these boolean flags of the JVM's are set.
    pub fn flags<const N: usize>(&self, vm: Vm<'_>, names: [&str; N]) -> Option<[bool; N]> {
        // JDK 8 calls them `Flag`.
        let of = |name: &str| {
            self.0
                .get(name)
                .or(self.0.get(&name["JVM".len()..]))
                .copied()
        };
        let (flags, size) = (vm.word(of("JVMFlag::flags")?, 0)?, of("JVMFlag")?.min(256));
        let count = vm.word(of("JVMFlag::numFlags")?, 0)?.min(MAX_ENTRIES);
        let (all, name, value) = (
            vm.bytes(flags, (count * size) as usize)?,
            of("JVMFlag::_name")?,
            of("JVMFlag::_addr")?,
        );
        let entry = |flag| Some((vm.name(number(flag, name, 8)?)?, number(flag, value, 8)?));
        let all = FxHashMap::from_iter(all.chunks(size.max(1) as usize).filter_map(entry));
        Some(names.map(|it| {
            all.get(it)
                .and_then(|&it| vm.number(it, 0, 1))
                .is_some_and(|it| it != 0)
        }))
    }

    pub fn major_version(&self, vm: Vm<'_>) -> Option<u64> {
        let major = vm.number(*self.0.get("Abstract_VM_Version::_vm_major_version")?, 0, 4)?;
        // Up to JDK 8, which has HotSpot 25, the JVM had numbers of its own.
        major.checked_sub(17 * u64::from(self.0.contains_key("CodeCache::_heap")))
    }
}

macro_rules! layout {
    (all: {$($member:ident = $($name:literal)|+,)*} some: {$($optional:ident = $($its_name:literal)|+,)*}) => {
        /// The entries that are needed. Not every version has the optional ones.
        #[derive(Clone, Copy, Default)]
        pub struct JvmLayout {
            pub major: u64,
            $(pub $member: u64,)*
            $(pub $optional: Option<u64>,)*
        }

        impl JvmLayout {
            pub fn new(tables: &VmStructs, major: u64) -> Option<Self> {
                // No sum of these can overflow.
                let of = |name: &str| tables.0.get(name).copied().filter(|&it| it < 1 << 48);
                Some(Self {
                    major,
                    $($member: None$(.or(of($name)))+?,)*
                    $($optional: None$(.or(of($its_name)))+,)*
                })
            }
        }
    };
}

layout! {
    all: {
        list_length = "GrowableArrayBase::_len" | "GenericGrowableArray::_len",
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
        nmethod_size = "nmethod",
        method = "CompiledMethod::_method" | "nmethod::_method",
        entry_bci = "nmethod::_entry_bci",
        state = "nmethod::_state",
        compile_id = "nmethod::_compile_id",
        stub_offset = "nmethod::_stub_offset",
        pcs_offset = "nmethod::_scopes_pcs_offset",
        pcs_end = "nmethod::_dependencies_offset" | "nmethod::_scopes_data_offset",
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
        class_name = "Klass::_name",
        class_loader = "Klass::_class_loader_data" | "InstanceKlass::_class_loader_data",
        class_methods = "InstanceKlass::_methods",
        methods_data = "Array<Method*>::_data",
        loaders = "ClassLoaderDataGraph::_head",
        loader_next = "ClassLoaderData::_next",
        can_redefine = "JvmtiExport::_can_hotswap_or_post_breakpoint",
        heap = "Universe::_collectedHeap",
        collections = "CollectedHeap::_total_collections",
        counters = "PerfMemory::_prologue",
        stack_base = "JavaThread::_stack_base",
        thread_state = "JavaThread::_thread_state",
        last_listed_member = "JavaThread::_is_method_handle_return",
        anchor = "JavaThread::_anchor",
        anchor_sp = "JavaFrameAnchor::_last_Java_sp",
        anchor_fp = "JavaFrameAnchor::_last_Java_fp",
        symbol_length = "Symbol::_length",
        symbol_body = "Symbol::_body",
    }
    some: {
        only_heap = "CodeCache::_heap",
        heaps = "CodeCache::_heaps",
        // A part of a blob is given by its address, or else by its offset.
        code_begin = "CodeBlob::_code_begin",
        code_offset = "CodeBlob::_code_offset",
        scopes_data = "CompiledMethod::_scopes_data_begin",
        scopes_data_offset = "nmethod::_scopes_data_offset",
        deopt_handler = "CompiledMethod::_deopt_handler_begin",
        deopt_offset = "nmethod::_deoptimize_offset" | "nmethod::_deopt_handler_offset",
        deopt_mh_handler = "CompiledMethod::_deopt_mh_handler_begin",
        deopt_mh_offset = "nmethod::_deoptimize_mh_offset" | "nmethod::_deopt_mh_handler_offset",
        verified_entry = "nmethod::_verified_entry_point",
        verified_entry_offset = "nmethod::_verified_entry_offset",
        metadata_offset = "nmethod::_metadata_offset",
        // Later versions keep a method's tables outside the code cache.
        immutable_data = "nmethod::_immutable_data",
        immutable_size = "nmethod::_immutable_data_size",
        mutable_data = "CodeBlob::_mutable_data",
        mutable_size = "CodeBlob::_mutable_data_size",
        relocation_size = "CodeBlob::_relocation_size",
        pool_source = "ConstantPool::_source_file_name_index",
        class_source = "InstanceKlass::_source_file_name_index",
        class_next = "Klass::_next_link",
        loader_classes = "ClassLoaderData::_klasses",
        loader_is_hidden = "ClassLoaderData::_has_class_mirror_holder" | "ClassLoaderData::_is_anonymous",
        class_fields = "InstanceKlass::_fieldinfo_stream",
        class_pool = "InstanceKlass::_constants",
        class_super = "Klass::_super",
        class_mirror = "Klass::_java_mirror",
        class_size = "Klass::_layout_helper",
        class_base = "CompressedKlassPointers::_base" | "CompressedKlassPointers::_narrow_klass._base",
        class_shift = "CompressedKlassPointers::_shift" | "CompressedKlassPointers::_narrow_klass._shift",
        reference_base = "CompressedOops::_base" | "CompressedOops::_narrow_oop._base",
        reference_shift = "CompressedOops::_shift" | "CompressedOops::_narrow_oop._shift",
        first_thread = "Threads::_thread_list",
        next_thread = "JavaThread::_next",
        threads = "ThreadsSMRSupport::_java_thread_list",
        threads_length = "ThreadsList::_length",
        threads_data = "ThreadsList::_threads",
    }
}

impl JvmLayout {
    /// What BPF needs, if that can read this JVM.
    pub fn build(&self) -> Option<Build> {
        /// No table lists a thread's entry into a continuation, which lies this far after one that is.
        const TO_CONT_ENTRY: u64 = 32;
        let fixed = [
            (self.const_method, place::CONST_METHOD),
            (self.constants, place::CONSTANTS),
            (self.pool_cache, place::POOL_CACHE),
            (self.pool_holder, place::POOL_HOLDER),
            (2 * self.block_used, self.block_size),
        ];
        fixed.iter().all(|it| it.0 == it.1).then_some(())?;
        Build::new(&[
            (Member::StackBase, self.stack_base),
            (Member::ThreadState, self.thread_state),
            (Member::LastJavaSp, self.anchor + self.anchor_sp),
            (
                Member::ContEntry,
                u64::from(self.major >= 21) * (self.last_listed_member + TO_CONT_ENTRY),
            ),
            (Member::BlockHeader, self.block_size),
            (Member::BlobSize, self.blob_size),
            (Member::BlobName, self.blob_name),
            (Member::FrameSize, self.frame_size),
            (Member::BlobMethod, self.method),
            (Member::CompileId, self.compile_id),
            (Member::MethodWords, self.method_words),
            (Member::MethodFlags, self.method_flags),
            (Member::CodeSize, self.code_size),
            (Member::NameIndex, self.name_index),
            (Member::ConstMethodSize, self.const_method_size),
            (Member::PoolSize, self.pool_size),
            (Member::PoolSource, self.pool_source.unwrap_or(0)),
            (Member::ClassSource, self.class_source.unwrap_or(0)),
            (Member::ClassName, self.class_name),
            (Member::SymbolLength, self.symbol_length),
            (Member::SymbolBody, self.symbol_body),
            (Member::Major, self.major),
        ])
    }
}
