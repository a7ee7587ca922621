//! The structures of each version, and the notes that are made of them.

/// Where a version of CPython keeps things, in bytes from the start of their structures.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named after CPython's member")]
pub struct PyLayout {
    /// The first minor version that has it.
    pub since: u64,
    pub thread_id: u64,
    /// Of the thread, or 0 if there are none.
    pub cframe: u64,
    /// 0 if the frames themselves lie on the native stack.
    pub cframe_previous: u64,
    /// Of the thread, or of its `cframe` if it is below 16.
    pub current_frame: u64,
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
    pub first_line: u64,
    pub filename: u64,
    pub name: u64,
    pub line_table: u64,
    /// The sizes of the headers of the two kinds of string.
    pub ascii: u64,
    pub compact: u64,
    /// Of a class: the names of the attributes that its instances share.
    pub cached_keys: u64,
    /// Of the thread: the word with its flags, or 0.
    pub status: u64,
    /// How much larger an object's header is than in the usual build.
    pub header: u64,
}

pub(super) const V3_10: PyLayout = PyLayout {
    since: 10,
    thread_id: 176,
    cframe: 48,
    cframe_previous: 8,
    current_frame: 24,
    previous: 24,
    code: 32,
    instruction: 96,
    first_line: 40,
    filename: 104,
    name: 112,
    line_table: 120,
    ascii: 48,
    compact: 72,
    cached_keys: 872,
    status: 0,
    header: 0,
};
pub(super) const V3_11: PyLayout = PyLayout {
    since: 11,
    thread_id: 152,
    cframe: 56,
    cframe_previous: 16,
    current_frame: 8,
    previous: 48,
    instruction: 56,
    first_line: 72,
    filename: 112,
    name: 128,
    line_table: 136,
    ..V3_10
};
pub(super) const V3_12: PyLayout = PyLayout {
    since: 12,
    thread_id: 136,
    cframe_previous: 0,
    current_frame: 0,
    previous: 8,
    code: 0,
    first_line: 68,
    ascii: 40,
    compact: 56,
    cached_keys: 880,
    status: 24,
    ..V3_11
};
pub(super) const V3_13: PyLayout = PyLayout {
    since: 13,
    thread_id: 152,
    cframe: 0,
    current_frame: 72,
    status: 32,
    ..V3_12
};
pub(super) const V3_15: PyLayout = PyLayout {
    since: 15,
    thread_id: 176,
    cached_keys: 888,
    ..V3_13
};

/// All of them, oldest first.
pub const LAYOUTS: [PyLayout; 5] = [V3_10, V3_11, V3_12, V3_13, V3_15];

/// The members of a thread's state, which is no larger than this.
pub const NEXT: u64 = 8;
pub const INTERPRETER: u64 = 16;
pub const MAX_STATE: u64 = 1536;
/// Its flag for holding the GIL.
pub const IS_ACTIVE: u64 = 1 << 4;
/// Before 3.12: an interpreter's runtime, and there the thread that holds the GIL.
pub const HOLDERS: [(PyLayout, u64, u64); 2] = [(V3_10, 16, 568), (V3_11, 40, 576)];

/// What the header of an object gains without the GIL.
pub const FREE_HEADER: u64 = 16;
/// From 3.14 on, such a build has a string's state so many bits higher.
pub const FREE_STATE_SHIFT: u64 = 6;
/// It also has a copy of the instructions for each thread: a frame's index of its copy, and a code
/// object's array of them, which its own instructions follow.
pub const COPY_INDEX: u64 = 72;
pub const COPIES: u64 = 224;

impl PyLayout {
    /// That of the same version without the GIL.
    pub const fn free_threaded(self) -> Self {
        Self {
            first_line: self.first_line + FREE_HEADER,
            filename: self.filename + FREE_HEADER,
            name: self.name + FREE_HEADER,
            line_table: self.line_table + FREE_HEADER,
            ascii: self.ascii + FREE_HEADER,
            compact: self.compact + FREE_HEADER,
            cached_keys: self.cached_keys + FREE_HEADER,
            header: FREE_HEADER,
            ..self
        }
    }

    /// What BPF calls it.
    pub fn number(&self) -> u64 {
        self.since + self.header
    }
}

/// The tags of the notes, in the order in which they come.
pub mod tag {
    /// The [number](super::PyLayout::number) of the layout that the thread has, and whether it holds the GIL.
    /// Another comes before the frames that it has in each further interpreter.
    pub const BEGIN: u64 = 8;
    /// The start of the object with a function's name, unless that function is known.
    pub const NAME: u64 = 16;
    /// Likewise with its file.
    pub const FILE: u64 = 24;
    /// Likewise with its table of lines.
    pub const LINES: u64 = 32;
    /// A frame, innermost first: its function's key or 0, its address, its instruction from the
    /// start of the code object, its function's first line, and its own bytes 64 to 80. In 3.10
    /// those are the words with `f_stackdepth` and `f_state`.
    pub const FRAME: u64 = 40;
    /// One word. The frames before it were not yet linked, and do not count.
    pub const AGAIN: u64 = 72;
    /// One word. The last frame has no caller.
    pub const END: u64 = 48;
    /// Up to 3.11: the address of a record that a call of the interpreter has on the native stack,
    /// and that record's second word, which in 3.11 is the call's innermost frame.
    pub const ANCHOR: u64 = 56;
    /// The start of the string that the module `threading` has for the thread's name.
    pub const THREAD_NAME: u64 = 64;
}
