use unspool_capture::RuntimeFunction;

/// The names of one implementation of a language.
pub trait Language: Sync {
    /// How the names of its source files end, and OpenTelemetry's type for its frames.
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
    fn is_own(&self, file_name: &str, function: &str) -> bool;

    /// Whether a function of that file is of no interest beside the language's frames.
    /// `leads_to_language` says that one of those lies further in.
    fn is_plumbing(&self, function: &str, leads_to_language: bool) -> bool;
}
