//! `unspool watch`.

mod arguments;

use std::process::Stdio;

use anyhow::{Context, ensure};
use unspool_reader::{FileBroker, News, Reader};
use unspool_watch::{Destinations, Folder, SENDER_NAME, Sender, digest, serve};

pub use self::arguments::WatchArgs;
use crate::command_line::same_job;
use crate::signals::{Ignored, Relay};
use crate::terminal;

impl WatchArgs {
    fn keeps(&self) -> bool {
        self.dir.is_some() && !self.keep.is_zero()
    }

    pub fn read(self, file_broker: &FileBroker) -> anyhow::Result<()> {
        digest(file_broker, self.keeps(), terminal::warn)
    }

    pub fn run(self) -> anyhow::Result<()> {
        let (stores, labels) = (self.stores()?, self.labels()?);
        if std::env::args_os()
            .next()
            .is_some_and(|it| it == SENDER_NAME)
        {
            let (metrics, dir) = (self.metrics, self.dir);
            let destinations = Destinations {
                stores,
                metrics,
                dir,
            };
            return destinations.send(|line| terminal::say(line), terminal::warn);
        }
        if self.passes_over_a_store() {
            terminal::warning(
                "a variable names a store, which gets nothing unless you give --send",
            );
        }
        ensure!(
            !stores.is_empty() || self.keeps(),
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
            .then(|| Sender::start(same_job()))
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
        let files = [recording.socket().try_clone_to_owned()?]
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
