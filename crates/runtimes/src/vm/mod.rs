//! What is common to the interpreters whose frames keep no address of the native stack, as Ruby's and PHP's.
//!
//! Each native call of such an interpreter runs a *group* of frames, the outermost of which has a mark.
//! So groups and calls are paired by counting. A module gives the frames that its probe has noted, and
//! a way for its inspector to read them where there is no BPF.

mod pages;
mod placing;
mod poller;
pub mod stretch;

pub use pages::Pages;
pub use placing::{Step, Vm};
pub use poller::{Poller, RawFrame, Threads};
