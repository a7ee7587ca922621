//! The state that all interfaces share.

use std::io;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use unspool_broker::UnwinderProgram;

use crate::activity::Activity;
use crate::callers::Callers;
use crate::events::KnownEvents;
use crate::limits::Quotas;
use crate::settings::MachineSetting;
use crate::spare::Spare;

/// It outlives any one connection to the bus.
pub struct Daemon {
    pub activity: Activity,
    pub callers: Callers,
    pub quotas: Quotas,
    pub known_events: KnownEvents,
    pub governor: MachineSetting,
    pub paranoid: MachineSetting,
    pub spare: Arc<Spare>,
    pub unwinder: UnwinderProgram,
}

impl Daemon {
    pub fn new() -> io::Result<Arc<Self>> {
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        let quotas = Quotas::new(descriptors.try_into().unwrap_or(usize::MAX));
        Ok(Arc::new(Self {
            activity: Activity::default(),
            callers: Callers::new(quotas.clone()),
            quotas,
            known_events: KnownEvents::default(),
            governor: MachineSetting::new("governor"),
            paranoid: MachineSetting::new("paranoid"),
            spare: Arc::default(),
            unwinder: UnwinderProgram::beside_this()?,
        }))
    }
}
