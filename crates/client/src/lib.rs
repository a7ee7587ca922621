//! Records profiles: of a command, of running processes, of a cgroup or of the whole machine.
//!
//! A [`Recorder`] holds the settings, and starts a [`Recording`], which yields [`Event`]s until
//! it ends. A [`Handle`] stops it from any thread.
//!
//! ```no_run
//! use std::process::Command;
//! use unspool_client::{Event, Recorder};
//!
//! fn main() -> Result<(), unspool_client::Error> {
//!     unspool_client::init();
//!     let mut recording = Recorder::command(Command::new("make"))
//!         .output("make.syscap")
//!         .start()?;
//!     recording.run(|event| match event {
//!         Event::Progress(so_far) => eprintln!("{} samples", so_far.samples()),
//!         Event::CommandEnded(status) => eprintln!("make ended with {status}"),
//!         _ => {}
//!     })
//! }
//! ```
//!
//! Every call blocks, and none needs or disturbs an async runtime: in an async program, use a
//! thread on which blocking is allowed. The crate installs no signal handler and prints nothing.

mod command;
mod daemon;
#[doc(hidden)]
pub mod draft;
mod error;
mod family;
mod handle;
mod intake;
mod local;
mod output;
#[doc(hidden)]
pub mod polkit;
mod preload;
mod recorder;
mod recording;
mod request;
mod runtimes;
mod spans;
mod statistics;
mod stream;
mod successor;
mod unwinder;

pub use error::{Error, ErrorKind};
pub use handle::Handle;
pub use recorder::Recorder;
pub use recording::{Event, Recording};
pub use statistics::Statistics;
pub use stream::Route;
pub use unspool_account::{Account, Concern, Warning};
/// The capture format, in the version that [`Event::Frame`] uses.
pub use unspool_capture as capture;
pub use unwinder::init;
#[doc(hidden)]
pub use {family::Terminated, intake::Intake};
