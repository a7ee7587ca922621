//! `org.gnome.Sysprof3.Service`.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use zbus::{Type, Variant, fdo, interface};

use super::arguments::{self, OptionalFd, Vardict, shorten};
use crate::daemon::Daemon;
use crate::work::blocking;
use crate::{proc_files, processes, settings};

pub struct Sysprof3(pub Arc<Daemon>);

/// An `ay` that is copied whole, rather than serialized a byte at a time.
#[derive(Type)]
#[zbus(signature = "ay")]
struct FileBytes(Vec<u8>);

impl Serialize for FileBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

#[interface(name = "org.gnome.Sysprof3.Service")]
impl Sysprof3 {
    async fn perf_event_open(
        &self,
        options: Vardict,
        pid: i32,
        cpu: i32,
        group: OptionalFd,
        flags: u64,
    ) -> fdo::Result<zbus::OwnedFd> {
        let (daemon, attributes) = (self.0.clone(), options.into_attributes()?);
        let open = move || (daemon.known_events).open(attributes, pid, cpu, group.0, flags);
        Ok(blocking(open).await?.into())
    }

    async fn get_proc_file(&self, path: &[u8]) -> fdo::Result<FileBytes> {
        let path = arguments::path(path)?;
        let mut contents = blocking(move || proc_files::read(&path)).await?;
        // Clients take a reply without it for empty.
        contents.push(0);
        Ok(FileBytes(contents))
    }

    async fn get_proc_fd(&self, path: &[u8]) -> fdo::Result<zbus::OwnedFd> {
        let path = arguments::path(path)?;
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

    async fn set_governor(&self, governor: &str) -> fdo::Result<String> {
        let change = settings::governor(Path::new("/sys"), shorten(governor))?;
        (self.0.governor).change(change, &self.0.activity)
    }

    async fn set_paranoid(&self, level: i32) -> fdo::Result<i32> {
        let old = (self.0.paranoid).change(settings::paranoid(level), &self.0.activity)?;
        old.parse().map_err(crate::errors::failed)
    }
}
