//! The engine's way to the world: it opens no file, starts no thread and sends nothing by itself.

mod interface;
mod live;
mod offline;

pub use interface::{
    EndCause, Host, Job, Opener, Progress, Resource, Ticket, Waking, open_list, open_one, submit,
};
pub(crate) use live::Live;
pub use offline::Offline;
