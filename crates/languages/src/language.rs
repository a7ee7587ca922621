use unspool_capture::RuntimeFunction;

/// The names of one implementation of a language.
pub trait Language: Sync {
    /// How the names of its source files end, with spaces between them, and OpenTelemetry's type for its frames.
    fn frame_type(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// A variable and the words to put before its value, for a command that Unspool starts.
    fn environment(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The function that a name in a perf map or a jitdump stands for, if it has the runtime's form.
    fn function_of<'a>(&self, _name: &'a [u8]) -> Option<RuntimeFunction<'a>> {
        None
    }

    /// Whether a native function shows that its file, which has this name, is the runtime's.
    fn is_own(&self, _file_name: &str, _function: &str) -> bool {
        false
    }

    /// Whether a function of that file is of no interest beside the language's frames.
    /// `leads_to_language` says that one of those lies further in.
    fn is_plumbing(&self, _function: &str, _leads_to_language: bool) -> bool {
        false
    }

    /// Whether a function of that file waits for the global interpreter lock by calling this one.
    fn takes_gil(&self, _function: &str, _callee: &str) -> bool {
        false
    }

    /// Whether a function is of the standard library, so that a wait in it is its caller's. `path` is
    /// that of its source, or for a native one that of its program.
    fn is_standard(&self, _function: &str, _path: &str) -> bool {
        false
    }
}
