//! `unspool watch`.
//!
//! This process keeps the recording and the folder. The unwinder's stream goes to a [reader](digest),
//! which cuts it into intervals and encodes those, and from there to the [sender], which alone has the network.

mod arguments;
mod digest;
pub mod folder;
mod metrics;
pub mod sender;

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;

use anyhow::{Context, anyhow, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_client::{Event, Recording};

pub use self::arguments::Watch;
use self::folder::Folder;
use self::sender::Sender;
use crate::command_line::same_job;
use crate::reader::{News, Reader, Turn, brief};
use crate::signals::{Ignored, Relay};
use crate::terminal;

/// The kubelet names a link here after each container's pod.
const CONTAINER_LOGS: &str = "/var/log/containers";
const MAX_CONTAINERS: usize = 8192;

fn container_logs() -> std::io::Result<OwnedFd> {
    let mut list = File::from(memfd_create("containers", MFdFlags::MFD_CLOEXEC)?);
    let entries = fs::read_dir(CONTAINER_LOGS)
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_CONTAINERS);
    list.write_all(
        &Vec::from_iter(entries.map(|it| it.file_name().into_encoded_bytes())).join(&0),
    )?;
    list.rewind().map(|()| list.into())
}

/// Answers the reader until the stream has ended.
fn serve(
    recording: &mut Recording,
    reader: &Reader,
    mut folder: Option<Folder>,
) -> anyhow::Result<()> {
    let mut verdict = None;
    recording.watch(reader.as_fd(), &mut |_: Event<'_>| {}, |_, _| {
        match (reader.turn()?, &mut folder) {
            (Turn::Told(News::WantsDraft(size)), Some(folder)) => match folder.draft(size) {
                Ok(file) => reader.answer(&None::<String>, &[file.into()])?,
                Err(cause) => reader.answer(&Some(brief(cause)), &[])?,
            },
            (Turn::Told(News::Drafted { is_whole }), Some(folder)) => {
                let failure = folder.keep(is_whole).err().map(brief);
                reader.answer(&(failure, folder.size()), &[])?;
            }
            (Turn::Told(News::WantsContainers), _) => reader.answer(&(), &[container_logs()?])?,
            (
                Turn::Told(News::Ended {
                    failure,
                    has_verdict,
                }),
                _,
            ) => {
                verdict = has_verdict.then_some(Ok(()));
                return failure.map_or(Ok(false), |cause| Err(anyhow!(cause)));
            }
            _ => return Err(Reader::out_of_turn()),
        }
        Ok(true)
    })?;
    recording.conclude(verdict)
}

impl Watch {
    pub fn run(self) -> anyhow::Result<()> {
        let (stores, labels) = (self.stores()?, self.labels()?);
        if self.passes_over_a_store() {
            terminal::warning(
                "a variable names a store, which gets nothing unless you give --send",
            );
        }
        ensure!(
            !stores.is_empty() || self.dir.is_some() && !self.keep.is_zero(),
            "say where the profiles are to go: --otlp URL, --pyroscope URL, --send with a store's variable, or --dir FOLDER with a --keep above 0; OTEL_SDK_DISABLED turns the OTLP endpoint's variables off"
        );
        let folder = self.dir.as_ref().map(|path| {
            Folder::open(path, self.keep, self.max_size)
                .with_context(|| format!("cannot keep captures in {}", path.display()))
        });
        let folder = folder.transpose()?;
        let recorder = self.recorder();
        Relay::start(recorder.handle(), Ignored::at_start(), |suspend| suspend())
            .context("cannot handle signals")?;
        let (_sender, to_sender) = (!stores.is_empty() || self.metrics.is_some())
            .then(Sender::start)
            .transpose()?
            .unzip();
        // It is dropped first, and the sender then has all that there will be.
        let reader = Reader::start(same_job(), (Stdio::null(), Stdio::null()), None)?;
        ensure!(
            matches!(reader.news()?, Some(News::WantsFiles)),
            Reader::out_of_turn()
        );
        let mut recording = recorder.start()?;
        recording.slow_progress();
        let files = [recording.for_intake().0.try_clone_to_owned()?]
            .into_iter()
            .chain(to_sender);
        let protocols = Vec::from_iter(stores.iter().map(|it| it.0));
        reader.answer(&(protocols, labels), &Vec::from_iter(files))?;
        let places = stores
            .iter()
            .map(|it| it.1.to_string())
            .chain(self.dir.iter().map(|it| it.display().to_string()));
        terminal::say(terminal::printable(format!(
            "Watching the machine at {} Hz. Every {} goes to {}.",
            self.frequency,
            humantime::format_duration(self.interval),
            Vec::from_iter(places).join(" and ")
        )));
        serve(&mut recording, &reader, folder)
    }
}
