//! The state that all interfaces share.

use std::io;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use unspool_broker::Program;

use crate::activity::Activity;
use crate::callers::Callers;
use crate::events::KnownEvents;
use crate::limits::LiveTable;
use crate::settings::Setting;

/// It outlives any one connection to the bus.
pub struct Daemon {
    pub activity: Activity,
    pub callers: Callers,
    pub live_table: LiveTable,
    pub known_events: KnownEvents,
    pub governor: Setting,
    pub paranoid: Setting,
    pub unwinder: Program,
}

impl Daemon {
    pub fn new() -> io::Result<Arc<Self>> {
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        let live_table = LiveTable::new(descriptors.try_into().unwrap_or(usize::MAX));
        Ok(Arc::new(Self {
            activity: Activity::default(),
            callers: Callers::new(live_table.clone()),
            live_table,
            known_events: KnownEvents::default(),
            governor: Setting::new("governor"),
            paranoid: Setting::new("paranoid"),
            unwinder: Program::beside_this()?,
        }))
    }
}
