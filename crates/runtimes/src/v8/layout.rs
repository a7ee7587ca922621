//! Where each version keeps things. node exports most of it for debuggers, as `v8dbg_*`.

use crate::Exports;

/// Every build that describes itself has this.
pub const MARK: &str = "v8dbg_off_fp_function";

/// Where a frame has each of these, in bytes below its frame pointer.
pub mod slot {
    pub const CONTEXT: u64 = 8;
    pub const FUNCTION: u64 = 16;
    pub const BYTECODE: u64 = 32;
    pub const BYTECODE_OFFSET: u64 = 40;
}

/// The members that lead from a function to what tells it from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdentityPath {
    /// Of a `JSFunction`.
    pub shared: u64,
    /// Of a `SharedFunctionInfo`.
    pub script: u64,
    pub literal_id: u64,
}

/// BPF follows only these.
pub const PATHS: [IdentityPath; 3] = [path(24, 32), path(32, 32), path(32, 40)];
/// Of a `Script`.
pub const SCRIPT_ID: u64 = 64;

const fn path(shared: u64, script: u64) -> IdentityPath {
    IdentityPath {
        shared,
        script,
        literal_id: script + 20,
    }
}

/// The instance types of objects. One that a version lacks is that of no object.
#[derive(Clone, Copy, Debug)]
pub struct Kinds {
    pub shared: u64,
    pub shared_wrapper: u64,
    pub scope_info: u64,
    pub script: u64,
    pub debug_info: u64,
    pub bytecode: u64,
    pub interpreter_data: u64,
    pub code: u64,
}

/// Offsets are in bytes from the start of their objects.
#[derive(Clone, Copy, Debug)]
pub struct JsLayout {
    pub major: u64,
    pub kinds: Kinds,
    /// An index into [`PATHS`].
    pub path: usize,
    /// Of a `BytecodeArray`.
    pub bytecodes: u64,
    pub bytecode_positions: u64,
    /// Of an `InstructionStream`.
    pub instructions: u64,
    /// Of a `Code`: its bytecode or its data for deoptimizing, its positions, its flags and its size.
    pub code_data: u64,
    pub code_positions: u64,
    pub code_flags: u64,
    pub code_size: u64,
    /// The kind of code that Sparkplug makes. Maglev's and TurboFan's follow.
    pub baseline: u64,
    /// Indexes into the data for deoptimizing.
    pub literals: u64,
    pub inlining_positions: u64,
    /// The interpreter's registers for its bytecode, and for its place in that.
    pub bytecode_register: u16,
    pub offset_register: u16,
}

fn int(file: &Exports<'_>, name: &str) -> Option<u64> {
    let bytes = file.bytes(file.find(name)?.start)?;
    Some(u32::from_le_bytes(bytes).into())
}

pub fn version(file: &Exports<'_>) -> Option<(u64, u64)> {
    let part = |name| int(file, &format!("_ZN2v88internal7Version6{name}_E"));
    part("major").zip(part("minor"))
}

impl JsLayout {
    /// None for a version that is not known, and for a build with compressed pointers.
    pub fn of(file: &Exports<'_>) -> Option<Self> {
        let of = |name: &str| int(file, &format!("v8dbg_{name}")).filter(|&it| it < 4096);
        let kind = |class, name| of(&format!("type_{class}__{name}_TYPE"));
        let (major, minor) = version(file)?;
        // What the symbols leave out.
        let (path, bytecode_positions, code_data) = match (major, minor) {
            (11, 3) => (0, 32, 16),
            (12, 4) => (1, 24, 8),
            (13, 6) | (14, 6) => (2, 24, 8),
            _ => return None,
        };
        let shared = of("class_JSFunction__shared__SharedFunctionInfo")?;
        (of("SmiShiftSize")? == 31 && shared == PATHS[path].shared).then_some(())?;
        Some(Self {
            major,
            kinds: Kinds {
                shared: kind("SharedFunctionInfo", "SHARED_FUNCTION_INFO")?,
                shared_wrapper: kind("SharedFunctionInfoWrapper", "SHARED_FUNCTION_INFO_WRAPPER")
                    .unwrap_or(u64::MAX),
                scope_info: kind("ScopeInfo", "SCOPE_INFO")?,
                script: kind("Script", "SCRIPT")?,
                debug_info: kind("DebugInfo", "DEBUG_INFO")?,
                bytecode: kind("BytecodeArray", "BYTECODE_ARRAY")?,
                interpreter_data: kind("InterpreterData", "INTERPRETER_DATA")?,
                code: kind("Code", "CODE")?,
            },
            path,
            bytecodes: of("class_BytecodeArray__data__uintptr_t")?,
            bytecode_positions,
            instructions: of("class_InstructionStream__instruction_start__uintptr_t")?,
            code_data,
            code_positions: code_data + 8,
            code_flags: of("class_Code__flags__uint32_t").unwrap_or(48),
            code_size: of("class_Code__instruction_size__int").unwrap_or(56),
            baseline: of("CodeKindBaseline")?,
            literals: of("DeoptimizationDataLiteralArrayIndex")?,
            inlining_positions: of("DeoptimizationDataInliningPositionsIndex")?,
            bytecode_register: of("InterpreterBytecodeArrayRegister")? as u16,
            offset_register: of("InterpreterBytecodeOffsetRegister")? as u16,
        })
    }
}

/// Whether a word points at an object, rather than being a small integer or a mark.
pub fn is_object(word: u64) -> bool {
    word & 7 == 1 && (1 << 16..1 << 48).contains(&word)
}

/// The value of a small integer.
pub fn smi(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}
