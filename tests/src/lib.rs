//! The rig for Unspool's system tests and benchmarks. It panics on whatever goes wrong.
//!
//! A test that needs root wraps its body in [`isolated`], which gives it a machine of its own:
//! processes, mounts, users and, with [`Bus`], a system bus.

mod arena;
mod bench;
mod bundled;
mod bus;
pub mod client;
mod extent;
mod isolation;
mod process;
mod programs;
mod ring;
mod scratch;
mod store;
mod users;

pub use bench::{median, random, wanted_parts};
pub use bundled::bundled_kallsyms;
pub use bus::{Bus, PARANOID};
pub use client::Client;
pub use extent::{cases, is_full_run};
pub use isolation::{
    Cgroup, bind, isolate_this_program, isolated, isolated_in_full_run, mount_tmpfs,
};
pub use process::{
    Running, assert_flat, children, has_probes, open_descriptors, run, status_field, wait_for,
    wait_until,
};
pub use programs::{DEBIAN13, debian13, program, repository};
pub use scratch::Scratch;
pub use store::{STORES_PYTHON, Store};
pub use users::User;
pub mod parsers;
pub mod ptrace;
pub mod ring_dump;
pub mod space;
