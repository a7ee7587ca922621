//! Python's frames without BPF, which are [polled](crate::polling).

mod placing;
mod poller;
mod reading;

pub use placing::place;
pub use poller::Poller;
