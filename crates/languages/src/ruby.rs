//! CRuby.

use crate::{Language, starts_with_any};

pub(crate) struct Ruby;

impl Language for Ruby {
    fn frame_type(&self) -> Option<(&'static str, &'static str)> {
        Some((".rb .erb .rake .ru <cfunc>", "ruby"))
    }

    fn is_own(&self, file_name: &str, function: &str) -> bool {
        file_name.starts_with("libruby")
            || file_name.starts_with("ruby") && function == "ruby_run_node"
    }

    /// Its C functions have frames of Ruby's own, so only the collector is left to show.
    fn is_plumbing(&self, function: &str, _leads_to_language: bool) -> bool {
        !starts_with_any(
            function,
            "garbage_collect gc_start gc_continue gc_marks gc_sweep_step",
        )
    }

    fn is_standard(&self, _function: &str, path: &str) -> bool {
        let is_library = path.contains("/lib/ruby/") && !path.contains("/gems/");
        path == "<cfunc>" || path.starts_with("<internal:") || is_library && path.ends_with(".rb")
    }
}
