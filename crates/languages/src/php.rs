//! PHP.

use crate::{Language, starts_with_any};

pub(crate) struct Php;

impl Language for Php {
    fn frame_type(&self) -> Option<(&'static str, &'static str)> {
        Some((".php .phtml <internal>", "php"))
    }

    fn is_own(&self, file_name: &str, function: &str) -> bool {
        file_name.contains("php") && matches!(function, "execute_ex" | "zend_execute")
    }

    /// Its internal functions have frames of PHP's own, so only the collector and the compiler are left to show.
    fn is_plumbing(&self, function: &str, _leads_to_language: bool) -> bool {
        !starts_with_any(
            function,
            "zend_gc_collect_cycles compile_file compile_string",
        )
    }

    fn is_standard(&self, _function: &str, path: &str) -> bool {
        path == "<internal>"
    }
}
