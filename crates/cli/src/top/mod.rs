//! `unspool top`. This side has the recordings, the signals and the files; the reader has the keys and draws.

mod draw;
mod panel;
mod screen;
mod view;
mod window;

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::ensure;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use unspool_client::draft::{Contents, Draft};
use unspool_client::{Event, Recorder, Recording};
use unspool_reader::{FileBroker, News, Reader, brief};

use crate::command_line::same_job;
use crate::sampling::Via;
use crate::values::{self, Pids};
use screen::Screen;
pub use screen::serve_if_restorer;

const INTERVAL: Duration = Duration::from_secs(1);

const KEYS: &str = "\
Keys:
  up, down   choose a row            /       search
  tab        functions, processes    space   pause
             or threads              w       switch between running and waiting
  enter      show only that one      t       sort by self or by total
  escape     show all again          s       save the seconds on screen as a capture
  q          quit";

/// Watch the hottest functions of the last seconds, live
#[derive(clap::Args)]
#[command(after_help = KEYS)]
pub struct TopArgs {
    /// Only these processes, with their children [default: the whole machine]
    #[arg(short, long, value_parser = values::pids)]
    pid: Vec<Pids>,

    /// The same, without the flag
    #[arg(value_name = "PID", value_parser = values::pids, hide = true)]
    processes: Vec<Pids>,

    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value = "99", value_parser = values::frequency)]
    frequency: u32,

    /// Start with where threads wait
    #[arg(long, alias = "off-cpu")]
    wall: bool,

    /// Who opens the perf events; auto is local, unless only the daemon can record or use BPF
    #[arg(long, value_name = "ROUTE", default_value = "auto")]
    via: Via,
}

/// The end of a pipe that gets the number of each signal.
fn signals() -> io::Result<OwnedFd> {
    let ((output, mut input), mut signals) = (
        io::pipe()?,
        signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH])?,
    );
    std::thread::Builder::new().spawn(move || {
        signals
            .forever()
            .try_for_each(|it| input.write_all(&[it as u8]))
    })?;
    Ok(output.into())
}

/// A capture that has the time in its name, and replaces none.
fn draft() -> anyhow::Result<Draft> {
    let time = jiff::Zoned::now().strftime("top-%FT%H-%M-%S").to_string();
    let names = (1..1000).map(|it| {
        PathBuf::from(if it == 1 {
            format!("{time}.syscap")
        } else {
            format!("{time}-{it}.syscap")
        })
    });
    let name = names
        .into_iter()
        .find(|it| it.symlink_metadata().is_err())
        .unwrap_or_default();
    Ok(Draft::new(&name, Contents::Capture, false)?)
}

/// Answers the reader until it wants another recording, or is done.
fn serve(
    reader: &Reader,
    recording: &mut Recording,
    saved: &mut Vec<PathBuf>,
) -> anyhow::Result<Option<(bool, bool)>> {
    let (mut wish, mut open) = (None, None::<Draft>);
    recording.slow_progress();
    recording.watch(reader.as_fd(), &mut |_: Event<'_>| {}, |_, _| {
        match reader.news()? {
            Some(News::WantsDraft(..)) => match draft() {
                Ok(draft) => reader.answer(
                    &None::<String>,
                    &[open.insert(draft).file.try_clone()?.into()],
                )?,
                Err(cause) => reader.answer(&Some(brief(cause)), &[])?,
            },
            Some(News::Drafted(is_whole)) => {
                let kept = open
                    .take()
                    .filter(|_| is_whole)
                    .map(|mut it| it.commit(false).map(|()| it.path.clone()));
                saved.extend(kept.iter().flatten().cloned());
                reader.answer(
                    &kept.map(|it| it.map_or_else(brief, |it| format!("Saved {}", it.display()))),
                    &[],
                )?;
            }
            Some(News::WantsRecording { wall, suspends }) => wish = Some((wall, suspends)),
            Some(_) => return Err(Reader::out_of_turn()),
            None => return Ok(false),
        }
        Ok(wish.is_none())
    })?;
    Ok(wish)
}

impl TopArgs {
    fn start(&self, wall: bool, may_prompt: bool) -> anyhow::Result<Recording> {
        let pids = [self.pid.concat(), self.processes.concat()].concat();
        let recorder = if pids.is_empty() {
            Recorder::everything()
        } else {
            Recorder::processes(pids)
        };
        Ok(recorder
            .frequency(self.frequency)
            .wall(wall)
            .interval(INTERVAL)
            .route(self.via.into())
            .terminal_prompt(may_prompt)
            .start()?)
    }

    fn show(&self, saved: &mut Vec<PathBuf>) -> anyhow::Result<()> {
        let (mut wall, mut recording) = (self.wall, self.start(self.wall, true)?);
        let (signals, mut screen) = (signals()?, Some(Screen::take()?));
        // It is dropped first, and so draws nothing on the user's own screen.
        let reader = Reader::start(same_job(), Stdio::inherit(), None)?;
        reader.await_wish()?;
        reader.answer(
            &(),
            &[
                recording.socket().try_clone_to_owned()?,
                io::stdin().as_fd().try_clone_to_owned()?,
                signals,
            ],
        )?;
        while let Some((wanted, suspends)) = serve(&reader, &mut recording, saved)? {
            drop(recording);
            if suspends {
                drop(screen.take());
                unspool_sys::child::act_by_default(nix::sys::signal::SIGTSTP)?;
                screen = Some(Screen::take()?);
            }
            let refusal;
            (recording, wall, refusal) = match self.start(wanted, false) {
                Ok(new) => (new, wanted, None),
                Err(cause) => (self.start(wall, false)?, wall, Some(brief(cause))),
            };
            reader.answer(
                &(wall, refusal),
                &[recording.socket().try_clone_to_owned()?],
            )?;
        }
        Ok(())
    }

    pub fn run(self) -> anyhow::Result<()> {
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "this needs a terminal; without one, use `unspool record -d 5s` and `unspool report`"
        );
        let mut saved = Vec::new();
        let result = self.show(&mut saved);
        saved
            .iter()
            .for_each(|it| crate::terminal::say(format_args!("Saved {}", it.display())));
        result
    }

    pub fn read(self, file_broker: &FileBroker) -> anyhow::Result<()> {
        view::run(file_broker, self.wall)
    }
}
