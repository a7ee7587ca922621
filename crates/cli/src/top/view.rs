//! The reader's side: it takes in intervals, keys and signals, and draws after each.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ratatui_termion::termion::event::Key;
use ratatui_termion::termion::input::TermRead;
use signal_hook::consts::{SIGTSTP, SIGWINCH};
use unspool_account::Concern;
use unspool_profile::Profile;
use unspool_reader::{FileBroker, News, Splitter};

use super::draw::{Canvas, Words};
use super::panel::Panel;
use super::window::Window;
use crate::terminal::printable;

const MESSAGE_TIME: Duration = Duration::from_secs(5);

struct View<'a> {
    file_broker: &'a FileBroker,
    /// None once the recording has ended.
    stream: Option<(File, Splitter)>,
    window: Window,
    profile: Option<Profile>,
    panel: Panel,
    canvas: Canvas,
    is_of_waits: bool,
    is_paused: bool,
    /// With when it was said.
    message: Option<(String, Instant)>,
}

impl View<'_> {
    fn restart(&mut self, wall: bool, suspends: bool) -> anyhow::Result<()> {
        self.canvas = Canvas::default();
        let ((wall, refusal), mut socket): ((bool, Option<String>), _) = self
            .file_broker
            .ask(News::WantsRecording { wall, suspends })?;
        self.stream = Some((
            socket.pop().context("there is no recording")?.into(),
            Splitter::default(),
        ));
        if std::mem::replace(&mut self.is_of_waits, wall) != wall {
            (self.window, self.profile, self.is_paused) = Default::default();
            (self.panel.rows, self.panel.callers) = Default::default();
        }
        self.message = refusal.map(|it| (it, Instant::now()));
        Ok(())
    }

    /// Says what has become of it.
    fn save(&self) -> anyhow::Result<String> {
        let capture = self
            .window
            .capture()?
            .context("there is nothing to save yet")?;
        let (refusal, mut file): (Option<String>, _) =
            self.file_broker.ask(News::WantsDraft(0, false))?;
        let written = capture.write_to(
            File::from(file.pop().with_context(|| refusal.unwrap_or_default())?),
            None,
        );
        let (words, _): (Option<String>, _) =
            self.file_broker.ask(News::Drafted(written.is_ok()))?;
        written
            .map(|()| words.unwrap_or_default())
            .context("cannot save")
    }

    /// Says whether anything has changed.
    fn receive(&mut self) -> anyhow::Result<bool> {
        let (Some((socket, splitter)), mut is_new) = (&mut self.stream, false) else {
            return Ok(false);
        };
        let take = |interval| {
            is_new |= !self.is_paused;
            if self.is_paused {
                Ok(())
            } else {
                self.window.add(interval)
            }
        };
        if !splitter.read(&*socket, take)? {
            if let Some(why) = splitter
                .totals
                .take()
                .map_or(Some("the unwinder has ended".into()), |it| it.failure)
            {
                bail!("the recording ended early: {why}");
            }
            (self.stream, is_new) = (None, true);
        }
        if is_new {
            self.profile = self.window.profile(self.is_of_waits)?;
        }
        Ok(is_new)
    }

    /// Says whether to go on.
    fn press(&mut self, key: Key) -> anyhow::Result<bool> {
        self.message = None;
        match key {
            _ if self.panel.press(key) => {}
            Key::Char('q') | Key::Ctrl('c' | 'd' | '4') => return Ok(false),
            Key::Char(' ' | 'p') => self.is_paused = !self.is_paused,
            Key::Char('s') => {
                self.message = Some((
                    self.save().unwrap_or_else(|it| format!("{it:#}")),
                    Instant::now(),
                ))
            }
            Key::Char('w') if self.stream.is_some() => self.restart(!self.is_of_waits, false)?,
            Key::Ctrl('z') if self.stream.is_some() => self.restart(self.is_of_waits, true)?,
            Key::Ctrl('l') => self.canvas = Canvas::default(),
            _ => {}
        }
        Ok(true)
    }

    fn heading(&self) -> [String; 2] {
        let state = match (&self.stream, self.is_paused) {
            (None, _) => "  [the process has ended]",
            (_, true) => "  [paused]",
            _ => "",
        };
        let mut chosen =
            String::from_iter(self.panel.focus.iter().map(|it| format!(" in {}", it.0)));
        chosen.extend(
            (!self.panel.search.is_empty()).then(|| format!(", matching {}", self.panel.search)),
        );
        let Some(Profile { summary, .. }) = &self.profile else {
            return [
                format!("Sampling for the first second{state}"),
                String::new(),
            ];
        };
        let (time, seconds) = (
            summary.account.brief(self.panel.whole.weight),
            summary.duration.as_secs_f64(),
        );
        let first = format!(
            "{time} {} in the last {seconds:.0} s{chosen}{state}",
            if self.is_of_waits {
                "of waiting"
            } else {
                "on a CPU"
            }
        );
        // A few samples are too few to be set against the kernel's account.
        let warnings = summary
            .warnings()
            .into_iter()
            .filter(|it| !matches!(it.concern, Concern::UnsampledTime | Concern::MostlyWaited));
        [
            first,
            printable(
                Vec::from_iter(warnings.map(|it| it.message).chain(summary.cut_offs())).join("; "),
            ),
        ]
    }

    fn draw(&mut self) -> anyhow::Result<()> {
        self.profile.iter().try_for_each(|it| self.panel.fill(it))?;
        let (heading, message) = (
            self.heading(),
            self.message
                .as_ref()
                .filter(|it| it.1.elapsed() < MESSAGE_TIME)
                .map(|it| printable(it.0.replace('\n', " "))),
        );
        Ok(self.canvas.draw(
            &self.panel,
            Words {
                heading,
                message: message.as_deref(),
            },
        )?)
    }
}

pub fn run(file_broker: &FileBroker, is_of_waits: bool) -> anyhow::Result<()> {
    let files = <[OwnedFd; 3]>::try_from(file_broker.ask::<()>(News::WantsFiles)?.1).ok();
    let [socket, mut keys, mut signals] = files.context("there is no recording")?.map(File::from);
    let (window, profile, panel, canvas, is_paused, message) = Default::default();
    let mut view = View {
        file_broker,
        stream: Some((socket, Splitter::default())),
        window,
        profile,
        panel,
        canvas,
        is_of_waits,
        is_paused,
        message,
    };
    let (mut has_changed, mut bytes) = (true, [0; 256]);
    loop {
        if has_changed {
            view.draw()?;
        }
        let all = [&keys, &signals]
            .into_iter()
            .chain(view.stream.iter().map(|it| &it.0));
        let mut watched = Vec::from_iter(all.map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
        let _ = poll(&mut watched, PollTimeout::NONE);
        has_changed = match watched.iter().position(|it| it.any() != Some(false)) {
            Some(0) => {
                let len = keys.read(&mut bytes).unwrap_or(0);
                let quit = (len == 0).then_some(Key::Ctrl('c'));
                for key in bytes[..len].keys().flatten().chain(quit) {
                    if !view.press(key)? {
                        return Ok(());
                    }
                }
                true
            }
            Some(1) => match signals
                .read_exact(&mut bytes[..1])
                .map(|()| bytes[0].into())
            {
                Ok(SIGWINCH) => true,
                Ok(SIGTSTP) => view.press(Key::Ctrl('z'))?,
                _ => return Ok(()),
            },
            Some(_) => view.receive()?,
            None => false,
        };
    }
}
