//! `unspool lsp`. This side watches the capture, and the reader speaks the protocol.

mod annotations;
mod document;
mod server;

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use unspool_reader::{FileBroker, News, Reader, brief};

use crate::command_line::same_job;
use crate::selection::CaptureArgs;

/// A capture that has changed more lately is still being written.
const SETTLED: Duration = Duration::from_millis(700);

/// Show a capture's hot lines in an editor, as a language server
#[derive(clap::Args)]
#[command(
    after_help = "An editor starts this, in the project's folder. The manual has the lines for Neovim and Helix, and an extension for VS Code."
)]
pub struct LspArgs {
    /// Accepted, since editors give it; the protocol is always on standard input and output
    #[arg(long, hide = true)]
    stdio: bool,

    #[command(flatten)]
    capture: CaptureArgs,
}

impl LspArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let (input, period) = (
            &self.capture.input,
            self.capture.selection.period().check()?,
        );
        ensure!(
            input.path().as_os_str() != "-",
            "standard input carries the protocol, so name a file or a watch's folder"
        );
        let reader = Reader::start(
            same_job(),
            Stdio::inherit(),
            self.capture.selection.check()?,
        )?;
        reader.await_wish()?;
        reader.answer(&(), &[std::io::stdin().as_fd().try_clone_to_owned()?])?;
        let mut known = None;
        while let Some(news) = reader.news()? {
            ensure!(matches!(news, News::Expects), Reader::out_of_turn());
            let found = input.path().metadata().ok().filter(|it| {
                it.modified()
                    .is_ok_and(|it| !it.elapsed().is_ok_and(|it| it < SETTLED))
            });
            let version = found
                .map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
                .filter(|&it| known.replace(it) != Some(it));
            let opened = version.map(|_| input.file(period));
            reader.answer(
                &opened
                    .as_ref()
                    .map(|it| it.as_ref().map(drop).map_err(brief)),
                &[],
            )?;
            opened
                .into_iter()
                .flatten()
                .try_for_each(|file| reader.give_capture(file, period))?;
        }
        Ok(())
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        server::run(self.capture, file_broker)
    }
}
