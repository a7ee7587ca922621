//! The file broker's part, which has the folder and the list of containers.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_client::{Event, Recording};
use unspool_reader::{News, Reader, brief};

use crate::folder::Folder;

/// The kubelet names a link here after each container's pod.
const CONTAINER_LOGS: &str = "/var/log/containers";
const MAX_CONTAINERS: usize = 8192;

fn container_logs() -> std::io::Result<OwnedFd> {
    let mut list = File::from(memfd_create("containers", MFdFlags::MFD_CLOEXEC)?);
    let entries = fs::read_dir(CONTAINER_LOGS).into_iter().flatten().flatten();
    let names = entries.map(|it| it.file_name().into_encoded_bytes());
    list.write_all(&Vec::from_iter(names.take(MAX_CONTAINERS)).join(&0))?;
    list.rewind().map(|()| list.into())
}

/// Answers the reader until the stream has ended.
pub fn serve(
    recording: &mut Recording,
    reader: &Reader,
    mut folder: Option<Folder>,
) -> anyhow::Result<()> {
    let mut verdict = None;
    recording.watch(reader.as_fd(), &mut |_: Event<'_>| {}, |_, _| {
        match (reader.news()?, &mut folder) {
            (Some(News::WantsDraft(size, continues)), Some(folder)) => {
                match folder.draft(size, continues) {
                    Ok(file) => reader.answer(&None::<String>, &[file.into()])?,
                    Err(cause) => reader.answer(&Some(brief(cause)), &[])?,
                }
            }
            (Some(News::Drafted(is_whole)), Some(folder)) => {
                let failure = folder.keep(is_whole).err().map(brief);
                reader.answer(&(failure, folder.size()), &[])?;
            }
            (Some(News::WantsContainers), _) => reader.answer(&(), &[container_logs()?])?,
            (Some(News::Ended(how)), _) => {
                verdict = how.transpose().map_err(anyhow::Error::msg)?.map(Ok);
                return Ok(false);
            }
            _ => return Err(Reader::out_of_turn()),
        }
        Ok(true)
    })?;
    recording.conclude(verdict)
}
