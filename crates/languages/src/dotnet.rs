//! .NET's CoreCLR.

use crate::{Language, starts_with_any};

pub(crate) struct DotNet;

impl Language for DotNet {
    /// A method without a PDB has its assembly for a file.
    fn frame_type(&self) -> Option<(&'static str, &'static str)> {
        Some((".cs .fs .vb .cshtml .razor .dll", "dotnet"))
    }

    fn is_own(&self, file_name: &str, _function: &str) -> bool {
        matches!(
            file_name,
            "libcoreclr.so" | "libhostpolicy.so" | "libhostfxr.so"
        )
    }

    fn is_plumbing(&self, _function: &str, leads_to_language: bool) -> bool {
        leads_to_language
    }

    fn is_standard(&self, function: &str, path: &str) -> bool {
        path.ends_with(".dll") && starts_with_any(function, "System. Microsoft. Interop.")
    }
}
