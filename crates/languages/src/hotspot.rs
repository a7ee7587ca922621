//! HotSpot.

use crate::{Language, starts_with_any};

pub(crate) struct HotSpot;

impl Language for HotSpot {
    fn frame_type(&self) -> Option<(&'static str, &'static str)> {
        Some((".java", "jvm"))
    }

    /// With these, the compilers note for every instruction what they have inlined.
    fn environment(&self) -> Option<(&'static str, &'static str)> {
        let flags = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
        cfg!(target_arch = "x86_64").then_some(("JAVA_TOOL_OPTIONS", flags))
    }

    fn is_standard(&self, function: &str, _path: &str) -> bool {
        starts_with_any(function, "java. jdk. sun.")
    }

    fn is_own(&self, file_name: &str, _function: &str) -> bool {
        file_name == "libjvm.so"
    }

    fn is_plumbing(&self, _function: &str, leads_to_language: bool) -> bool {
        leads_to_language
    }
}
