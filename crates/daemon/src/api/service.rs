//! `org.gnome.Sysprof3.Service`.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use zbus::message::Header;
use zbus::{Connection, Type, Variant, fdo, interface};

use super::arguments::{OptionalFd, Options, PathBytes, shorten};
use crate::daemon::Daemon;
use crate::work::blocking;
use crate::{events, proc_files, processes, settings};

pub struct Service(pub Arc<Daemon>);

/// An `ay` that is copied whole, rather than serialized a byte at a time.
#[derive(Type)]
#[zbus(signature = "ay")]
struct Contents(Vec<u8>);

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

#[interface(name = "org.gnome.Sysprof3.Service")]
impl Service {
    async fn perf_event_open(
        &self,
        options: Options,
        pid: i32,
        cpu: i32,
        group: OptionalFd,
        flags: u64,
    ) -> fdo::Result<zbus::OwnedFd> {
        let request = events::EventRequest {
            attributes: options.into_attributes()?,
            pid,
            cpu,
            group: group.0,
            flags,
        };
        let daemon = self.0.clone();
        blocking(move || Ok(request.open(&daemon.known_events)?.into())).await
    }

    async fn get_proc_file(&self, path: PathBytes) -> fdo::Result<Contents> {
        let path = path.into_path()?;
        let mut contents = blocking(move || proc_files::read(&path)).await?;
        // Clients take a reply without it for empty.
        contents.push(0);
        Ok(Contents(contents))
    }

    async fn get_proc_fd(&self, path: PathBytes) -> fdo::Result<zbus::OwnedFd> {
        let path = path.into_path()?;
        blocking(move || Ok(OwnedFd::from(proc_files::open(&path)?).into())).await
    }

    async fn list_processes(&self) -> fdo::Result<Vec<i32>> {
        blocking(processes::list).await
    }

    async fn get_process_info(
        &self,
        attributes: String,
    ) -> fdo::Result<Vec<HashMap<&'static str, Variant<'static>>>> {
        let all = blocking(move || processes::describe_all(&attributes)).await?;
        let to_dictionary = |(pid, texts): processes::ProcessInfo| {
            let texts = texts.into_iter().map(|(name, text)| (name, text.into()));
            texts.chain([("pid", pid.into())]).collect()
        };
        Ok(all.into_iter().map(to_dictionary).collect())
    }

    async fn set_governor(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        governor: &str,
    ) -> fdo::Result<String> {
        let caller = self.0.callers.identify(bus, &call).await?;
        let change = settings::governor(Path::new("/sys"), shorten(governor))?;
        (self.0.governor).change(change, caller, &self.0.activity)
    }

    async fn set_paranoid(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        level: i32,
    ) -> fdo::Result<i32> {
        let caller = self.0.callers.identify(bus, &call).await?;
        let old = (self.0.paranoid).change(settings::paranoid(level), caller, &self.0.activity)?;
        old.parse().map_err(crate::errors::failed)
    }
}
