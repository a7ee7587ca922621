unspool_capture::named_enum! {
    /// What sort of thing a [`Function`](crate::Function) is.
    pub enum FunctionKind {
        /// Code of a program or library.
        User = "user",
        /// Code of the kernel.
        Kernel = "kernel",
        /// Code that a JIT made.
        Jit = "jit",
        /// A function of Python, Java or the like. Its library is its source file.
        Language = "language",
        /// Code that a runtime made for its own purposes.
        Stub = "stub",
        /// No code, but where frames could not be read.
        Gap = "gap",
        /// No code, but the root of a program's stacks.
        Process = "process",
        /// No code, but the root of stacks whose outer frames are missing.
        CutOff = "cut_off",
        /// No code, but the tip of the stacks that waited for a CPU.
        Runnable = "runnable",
        /// No code, but the tip of the stacks that were blocked.
        Blocked = "blocked",
        /// No code, but where a task was started, or what it waits for.
        Task = "task",
        /// No code, but where frames that were read at two moments are joined.
        Seam = "seam",
    }
}
