//! The instruments that write a capture of their own, which the reader adds to ours at the end.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Command;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

use futures_lite::future::block_on;
use nix::sys::memfd::{MFdFlags, memfd_create};
use zbus::{Connection, Fd, Variant, connection};

use super::meters::{self, Meter};

const INTERFACE: &str = "org.gnome.Sysprof3.Profiler";
const TIMEOUT: Duration = Duration::from_secs(5);

/// A service that records when it is asked to.
pub struct Service {
    bus: fn() -> connection::Builder<'static>,
    name: &'static str,
    path: &'static str,
}

pub const COMPOSITOR: Service = Service {
    bus: connection::Builder::session,
    name: "org.gnome.Shell",
    path: "/org/gnome/Sysprof3/Profiler",
};
pub const ENERGY: Service = Service {
    bus: connection::Builder::system,
    name: "org.gnome.Sysprof3",
    path: "/org/gnome/Sysprof3/RAPL",
};

#[derive(Default)]
pub struct Guests {
    captures: Vec<File>,
    services: Vec<(Connection, Service)>,
    meters: Option<(mpsc::Sender<()>, JoinHandle<std::io::Result<()>>)>,
}

impl Guests {
    fn new_capture(&mut self) -> anyhow::Result<&File> {
        self.captures
            .push(memfd_create("guest", MFdFlags::MFD_CLOEXEC)?.into());
        Ok(&self.captures[self.captures.len() - 1])
    }

    /// Has the command find a capture's descriptor in a variable.
    pub fn offer(&mut self, command: &mut Command, variable: &str) -> anyhow::Result<()> {
        let number = self.new_capture()?.as_raw_fd();
        unspool_sys::fd::pass_to_child(command.env(variable, number.to_string()), vec![number]);
        Ok(())
    }

    pub fn ask(&mut self, service: Service) -> anyhow::Result<()> {
        let bus = block_on((service.bus)().method_timeout(TIMEOUT).build())?;
        let arguments = (
            HashMap::<String, Variant<'_>>::new(),
            Fd::from(self.new_capture()?.as_fd()),
        );
        block_on(bus.call_method(
            Some(service.name),
            service.path,
            Some(INTERFACE),
            "Start",
            &arguments,
        ))?;
        self.services.push((bus, service));
        Ok(())
    }

    pub fn measure(&mut self, meters: Vec<Meter>) -> anyhow::Result<()> {
        let (file, (stop, stopped)) = (self.new_capture()?.try_clone()?, mpsc::channel());
        self.meters = Some((
            stop,
            std::thread::Builder::new().spawn(move || meters::record(&meters, file, &stopped))?,
        ));
        Ok(())
    }

    /// Stops them, and gives the captures that hold anything.
    pub fn finish(self, log: impl Fn(&str)) -> Vec<OwnedFd> {
        for (bus, service) in &self.services {
            let stopped = block_on(bus.call_method(
                Some(service.name),
                service.path,
                Some(INTERFACE),
                "Stop",
                &(),
            ));
            stopped.err().into_iter().for_each(|it| {
                log(&format!(
                    "{} did not finish its capture: {it}",
                    service.name
                ))
            });
        }
        if let Some(Ok(Err(cause))) = self.meters.map(|it| it.1).map(JoinHandle::join) {
            log(&format!("the machine's counters are cut short: {cause}"));
        }
        let is_written = |it: &File| it.metadata().is_ok_and(|it| it.len() > 0);
        self.captures
            .into_iter()
            .filter(is_written)
            .map(Into::into)
            .collect()
    }
}
