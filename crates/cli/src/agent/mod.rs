//! `unspool agent`: a stand-in for `sysprof-agent`, which GNOME Builder runs.

mod arguments;
mod guests;
mod meters;
mod peer;
mod transport;

use std::process::ExitCode;

use anyhow::Context;
use unspool_client::draft::{Contents, Draft};

pub use self::arguments::AgentArgs;
use self::guests::Guests;
use self::peer::Peer;
use crate::receiver::Receiver;
use crate::signals::{Ignored, Relay};
use crate::{exit, terminal};

impl AgentArgs {
    pub fn run(self) -> ExitCode {
        let mut peer = None;
        let code = self.record(&mut peer).unwrap_or_else(|error| {
            terminal::error(format_args!("{error:#}"));
            peer.iter().for_each(|peer| peer.log(&format!("{error:#}")));
            exit::code_of_failure(&error)
        });
        peer.into_iter().for_each(Peer::finish);
        ExitCode::from(code)
    }

    fn record(&self, peer: &mut Option<Peer>) -> anyhow::Result<u8> {
        let descriptors = self.read_fd.zip(self.write_fd);
        let transport = descriptors.map(transport::take).transpose()?;
        let forwarded = self.take_forwarded()?;
        let ignored = Ignored::at_start();
        let mut guests = Guests::default();
        let recorder = self.recorder(&forwarded, &ignored, &mut guests)?;
        let relay = Relay::start(recorder.handle(), ignored, |suspend| suspend())?;
        if let Some(transport) = transport {
            *peer = Some(Peer::serve(transport, recorder.handle())?);
        }
        let log = |message: &str| match &*peer {
            Some(peer) => peer.log(message),
            None => terminal::say(terminal::printable(message)),
        };

        let mut capture = Draft::new(&self.capture, Contents::Capture, self.force)?;
        let mut receiver = Receiver::start()?;
        self.start_guests(&mut guests, log)?;
        let started = recorder.start();
        // The reader of a forwarded pipe should see its end when the command closes it.
        drop(forwarded);
        let mut recording = started?;
        peer.iter().for_each(Peer::command_has_started);
        self.notices().for_each(|notice| log(&notice));
        let recorded = receiver.run(&mut recording, &mut capture, None::<fn(_)>);
        receiver.complete(&recording, &guests.finish(log), true, log);
        relay.capture_is_safe();
        let status = recording.child().context("there is no command")?.wait()?;
        recorded?;
        Ok(exit::code_of_command(status))
    }
}
