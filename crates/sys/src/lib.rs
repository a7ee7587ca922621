//! Every `unsafe` block of Unspool, each behind a safe function. It holds no policy.
//!
//! Internal to Unspool: its interface may change in any release.
#![allow(unsafe_code)]

pub mod bpf;
pub mod child;
pub mod empty_function;
pub mod fd;
pub mod huge_page;
pub mod mapped_file;
pub mod namespace;
pub mod perf;
pub mod preload;
pub mod privilege;
pub mod ring;
pub mod runtime;
#[cfg(feature = "before-main")]
pub mod sigpipe;
pub mod vma;
