//! The D-Bus interfaces. They turn arguments into plain types, and decide little.

mod arguments;
mod rapl;
mod recorder;
mod service;
mod sysprof2;
mod unwinder;

use std::sync::Arc;

use zbus::connection::Builder;

use crate::access::CallGate;
use crate::access::polkit::{PERF_EVENT_OPEN, PROFILE};
use crate::daemon::Daemon;

/// Adds every object to a connection.
pub fn serve<'a>(builder: Builder<'a>, daemon: &Arc<Daemon>) -> Builder<'a> {
    let service = CallGate::new(Some(PROFILE), daemon, service::Sysprof3(daemon.clone()));
    let unwinder = CallGate::new(Some(PROFILE), daemon, unwinder::SocketForm(daemon.clone()))
        .with_overload("(ua(hi)hh)", unwinder::PipeForm(daemon.clone()));
    let rapl = CallGate::new(
        Some(PROFILE),
        daemon,
        rapl::Rapl(daemon.clone(), <_>::default()),
    );
    let sysprof2 = CallGate::new(
        Some(PERF_EVENT_OPEN),
        daemon,
        sysprof2::Sysprof2(daemon.clone()),
    );
    let recorder = CallGate::new(None, daemon, recorder::Recorder1(daemon.clone()));
    builder
        .serve_at("/org/gnome/Sysprof3", service)
        .serve_at("/org/gnome/Sysprof3/Unwinder", unwinder)
        .serve_at("/org/gnome/Sysprof3/RAPL", rapl)
        .serve_at("/org/gnome/Sysprof2", sysprof2)
        .serve_at("/org/unspool/Recorder1", recorder)
}
