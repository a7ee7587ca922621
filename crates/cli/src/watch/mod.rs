//! `unspool watch`.

mod arguments;
mod resend;

use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal::SIGUSR1;
use signal_hook::iterator::Signals;
use unspool_reader::{FileBroker, Reader, started_as};
use unspool_symbolize::{Detail, NameOptions};
use unspool_watch::incidents::{FlightRecorder, Order, Plan};
use unspool_watch::{Archive, Folder, SENDER_NAME, Sender, Sent, Trigger, digest, send, serve};

pub use self::arguments::WatchArgs;
pub use self::resend::ResendArgs;
use crate::command_line::same_job;
use crate::signals::{Ignored, Relay};
use crate::terminal;

impl WatchArgs {
    fn keeps(&self) -> bool {
        self.dir.is_some() && !self.keep.is_zero()
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let archive = || {
            Archive::new(
                self.interval,
                self.keep,
                self.max_size - self.room_of_incidents(),
            )
        };
        let names = match self.no_inlines {
            true => NameOptions::without_files(),
            false => NameOptions {
                detail: if self.all_lines {
                    Detail::Lines
                } else {
                    Detail::OwnLines
                },
                debug_dirs: Vec::new(),
                files: file_broker.clone(),
                known_lines: Some(Arc::default()),
            },
        };
        digest(
            file_broker,
            self.keeps().then(archive),
            Sent {
                names,
                has_threads: self.threads,
            },
            terminal::warn,
        )
    }

    fn room_of_incidents(&self) -> u64 {
        if self.on.is_empty() {
            0
        } else {
            self.max_size / 2
        }
    }

    fn flight_recorder(&self, ignored: &mut Ignored) -> anyhow::Result<Option<FlightRecorder>> {
        let Some(dir) = self.dir.clone().filter(|_| !self.on.is_empty()) else {
            return Ok(None);
        };
        let plan = Plan {
            triggers: self.on.clone(),
            rest: self.on_every,
            dir,
            room: self.room_of_incidents(),
            recorder: Box::new(self.detailed_recorder()),
            log: terminal::warn,
        };
        let recorder = FlightRecorder::start(plan)?;
        if self.on.contains(&Trigger::Signal) {
            ignored.add(SIGUSR1);
            let (mut signals, orders) = (Signals::new([SIGUSR1 as i32])?, recorder.0.clone());
            std::thread::Builder::new().spawn(move || {
                signals
                    .forever()
                    .try_for_each(|_| orders.send(Order::Record).ok())
            })?;
        }
        Ok(Some(recorder))
    }

    pub fn run(self) -> anyhow::Result<()> {
        let (stores, labels) = (self.stores()?, self.labels()?);
        if started_as(SENDER_NAME).is_some() {
            let (dir, say) = (self.dir.as_deref(), |line: &str| terminal::say(line));
            return send(
                stores,
                self.metrics,
                (dir, self.max_outbox),
                [say, terminal::warn],
            );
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
            Folder::open(path, self.keep, self.max_size - self.room_of_incidents())
                .with_context(|| format!("cannot keep captures in {}", path.display()))
        });
        let folder = folder.transpose()?;
        let recorder = self.recorder();
        let mut ignored = Ignored::at_start();
        let _flight_recorder = self.flight_recorder(&mut ignored)?;
        Relay::start(recorder.handle(), ignored, |suspend| suspend())?;
        let (_sender, to_sender) = (!stores.is_empty() || self.metrics.is_some())
            .then(|| Sender::start(same_job()))
            .transpose()?
            .unzip();
        // It is dropped first, and the sender then has all that there will be.
        let reader = Reader::start(same_job(), Stdio::null(), None)?;
        reader.await_wish()?;
        let mut recording = recorder.start()?;
        recording.slow_progress();
        let mut files = vec![recording.socket().try_clone_to_owned()?];
        files.extend(to_sender);
        let protocols = Vec::from_iter(stores.iter().map(|it| it.0));
        reader.answer(&(protocols, labels), &files)?;
        drop(files);
        let mut places = Vec::from_iter(stores.iter().map(|it| it.1.to_string()));
        places.extend(self.dir.iter().map(|it| it.display().to_string()));
        let (rate, places) = (self.frequency, terminal::printable(places.join(" and ")));
        let interval = humantime::format_duration(self.interval);
        terminal::say(format!(
            "Watching the machine at {rate} Hz. Every {interval} goes to {places}."
        ));
        serve(&mut recording, &reader, folder)
    }
}
