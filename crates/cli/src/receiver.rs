//! Taking in a recording through a [reader](unspool_reader), for `record` and `agent`.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use unspool_capture::{Capture, Codec, CommandEnd, Compressor, Ending, Writer};
use unspool_client::draft::Draft;
use unspool_client::{Event, Intake, Recording, Statistics};
use unspool_reader::{FileBroker, News, Reader, SoFar, brief};
use unspool_symbolize::Debuginfod;

use crate::rescuer::Rescuer;
use crate::units::share;
use crate::{selection, terminal};

/// The reader's one argument.
pub const JOB: &str = "receive";

/// While frames keep coming, progress is told no more often.
const QUIET: Duration = Duration::from_millis(50);

/// Where nobody follows it, progress is only a sign of life. Each telling wakes two processes.
const UNFOLLOWED: Duration = Duration::from_secs(10);

/// The capture's name, the command's pid, and whether anyone follows the progress.
type Assignment = (Vec<u8>, Option<u32>, bool);
/// How long the recording took, and whether to tell its sums as [`News::Line`]s.
type AfterCommand = (Duration, bool);

/// The file broker's side.
pub struct Receiver {
    pub reader: Reader,
    /// How many it has saved.
    pub samples: u64,
    /// See [`Intake::survivors`].
    pub survivors: Vec<i32>,
    /// Whether the reader waits to hear that the command is over.
    has_ended: bool,
}

impl Receiver {
    /// Returns once the reader is confined and ready.
    pub fn start() -> anyhow::Result<Self> {
        let cache = selection::debuginfod().map(Debuginfod::offline);
        let reader = Reader::start([JOB.into()], Stdio::null(), cache)?;
        reader.await_wish()?;
        Ok(Self {
            reader,
            samples: 0,
            survivors: Vec::new(),
            has_ended: false,
        })
    }

    /// Has the capture saved, to its end. Only a whole one replaces what was there.
    pub fn run(
        &mut self,
        recording: &mut Recording,
        draft: &mut Draft,
        on_progress: Option<impl FnMut(SoFar)>,
    ) -> anyhow::Result<()> {
        draft.empty()?;
        // A command would find the file in its folder, and might pack or remove it.
        if !draft.would_replace() && recording.child().is_none() {
            draft.commit(false).unwrap_or_else(terminal::warning);
        }
        let _rescuer = Rescuer::start(draft);
        match self.save(recording, draft, on_progress) {
            Ok(()) => Ok(draft.commit(true)?),
            Err(error) => Err(match draft.set_aside() {
                Some(places) => anyhow!("{error:#}\n{places}"),
                None => error,
            }),
        }
    }

    fn save(
        &mut self,
        recording: &mut Recording,
        draft: &Draft,
        mut on_progress: Option<impl FnMut(SoFar)>,
    ) -> anyhow::Result<()> {
        let command = recording.child().map(|it| it.id());
        let path = draft.path.clone().into_os_string().into_vec();
        let start: Assignment = (path, command, on_progress.is_some());
        if on_progress.is_none() {
            recording.slow_progress();
        }
        let socket = recording.socket().try_clone_to_owned()?;
        let file = draft.file.try_clone()?.into();
        self.reader.answer(&start, &[socket, file])?;
        let latest = Cell::new(SoFar::default());
        let mut on_event = |event: Event<'_>| {
            if let (Event::Progress(so_far), Some(on_progress)) = (event, &mut on_progress) {
                let mut counts = latest.get();
                counts.elapsed = so_far.elapsed();
                on_progress(counts);
            }
        };
        recording.watch(self.reader.as_fd(), &mut on_event, |_, _| {
            match self.reader.news()? {
                Some(News::Progress(counts)) => {
                    latest.set(counts);
                    self.samples = counts.samples;
                    self.reader.answer(&(), &[]).map(|()| true)
                }
                Some(News::Survivors(pids)) => {
                    self.survivors = pids;
                    Ok(false)
                }
                _ => Err(Reader::out_of_turn()),
            }
        })?;
        let end = recording.command_end(&self.survivors);
        self.reader.answer(&end.map(|it| it.to_text()), &[])?;
        let Some(News::Ended(verdict)) = self.reader.news()? else {
            return Err(Reader::out_of_turn());
        };
        self.has_ended = true;
        let whole = verdict.transpose().map_err(anyhow::Error::msg)?;
        recording.conclude(whole.map(Ok))
    }

    /// Has the names added that JITs left behind, which may come only as the command exits, and the
    /// captures of `guests`. Returns whether the reader is there to give its account.
    pub fn complete(
        &self,
        recording: &Recording,
        guests: &[OwnedFd],
        wants_sums: bool,
        log: impl Fn(&str),
    ) -> bool {
        let complete = || {
            let answer: AfterCommand = (recording.statistics().elapsed(), wants_sums);
            self.reader.answer(&answer, guests)?;
            loop {
                match self.reader.news()? {
                    Some(News::Line(line)) => log(&line),
                    Some(News::Saved) => return Ok(()),
                    _ => return Err(Reader::out_of_turn()),
                }
                self.reader.answer(&(), &[])?;
            }
        };
        self.has_ended && complete().inspect_err(|error| log(&brief(error))).is_ok()
    }
}

pub fn progress_of(statistics: &Statistics) -> SoFar {
    SoFar {
        elapsed: statistics.elapsed(),
        samples: statistics.samples(),
        whole_share: statistics.whole_share(),
        lost: statistics.lost(),
    }
}

fn stays_busy(socket: &File) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], 2_u8) == Ok(1)
}

fn reopen(file_broker: &FileBroker, mut file: &File) -> Option<Capture> {
    file.metadata().ok().filter(|it| it.is_file())?;
    file.rewind().ok()?;
    file_broker.open_capture(file, terminal::warn).ok()
}

/// Gives the capture, unless that went to a pipe or a failure has left nothing.
pub type Reopen<'a> = &'a mut dyn FnMut() -> Option<Capture>;

/// The reader's side. `give_account` goes on by telling [`News::Saved`].
pub fn read(
    file_broker: &Arc<FileBroker>,
    give_account: fn(&Arc<FileBroker>, &Statistics, Reopen<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // A command that ignores Ctrl-Z is still being recorded.
    SigSet::from(Signal::SIGTSTP).thread_block()?;
    let ((path, command, is_followed), files): (Assignment, _) =
        file_broker.ask(News::WantsFiles)?;
    let files = <[OwnedFd; 2]>::try_from(files).ok();
    let [socket, file] = files.context("there is no recording")?.map(File::from);
    let path = PathBuf::from(OsString::from_vec(path));
    let mut intake = Intake::new(Some((path.clone(), file.try_clone()?)), command);
    let mut told = Instant::now();
    let read = loop {
        match intake.receive(&socket, None) {
            Ok(true) if !is_followed && told.elapsed() < UNFOLLOWED => {}
            // A trace comes in thousands of pieces a second.
            Ok(true) if told.elapsed() < QUIET && stays_busy(&socket) => {}
            Ok(true) => {
                file_broker.tell(News::Progress(progress_of(intake.statistics())))?;
                told = Instant::now();
            }
            result => break result,
        }
    };
    file_broker.tell(News::Progress(progress_of(intake.statistics())))?;
    let (end, _): (Option<String>, _) = file_broker.ask(News::Survivors(intake.survivors()))?;
    let saved = intake.finish(end.map(|it| CommandEnd::parse(it.as_bytes())));
    let whole = read.and(intake.verdict().transpose());
    let verdict = whole.and_then(|it| saved.map(|()| it)).map_err(brief);
    let ((elapsed, wants_sums), guests): (AfterCommand, _) =
        file_broker.ask(News::Ended(verdict.transpose()))?;
    intake.set_elapsed(elapsed);
    let (open, size) = (
        || reopen(file_broker, &file),
        || file.metadata().map(|it| it.len()),
    );
    let (capture, first_size) = (
        (intake.has_generated_code || !guests.is_empty())
            .then(open)
            .flatten(),
        size().ok(),
    );
    let codec = Codec::for_path(&path);
    let added = (capture.as_ref()).map(|it| add_to_end(file_broker, it, guests, &file, codec));
    // It is unpacked again only if it has grown.
    let mut capture = capture.filter(|_| size().ok() == first_size);
    let mut lines = match added.transpose() {
        Ok(warnings) => selection::abridged(&warnings.unwrap_or_default()).collect(),
        Err(cause) => vec![format!(
            "cannot add JIT names or other captures to {path:?}: {cause}"
        )],
    };
    let statistics = intake.statistics();
    if wants_sums {
        lines.push(describe(statistics));
        lines.extend(statistics.warnings().iter().map(ToString::to_string));
    }
    (lines.iter()).try_for_each(|line| file_broker.tell(News::Line(brief(line))))?;
    give_account(file_broker, statistics, &mut || {
        capture.take().or_else(open)
    })
}

fn add_to_end(
    file_broker: &FileBroker,
    capture: &Capture,
    guests: Vec<OwnedFd>,
    mut file: &File,
    codec: Option<Codec>,
) -> std::io::Result<Vec<String>> {
    let mut frames = Writer::appending(Vec::new());
    let mut warnings = unspool_symbolize::bundle_jit_maps(capture, file_broker, &mut frames)?;
    for (number, guest) in (0..).zip(guests) {
        match reopen(file_broker, &guest.into()) {
            Some(guest) => frames.guest(number, &guest)?,
            None => warnings.push("an instrument has written something that is no capture".into()),
        }
    }
    let mut bytes = frames.into_inner();
    if let Some(codec) = codec.filter(|_| !bytes.is_empty()) {
        // No member can follow one that is cut off.
        if capture.frames().ending() != Ending::Complete {
            return Ok(warnings);
        }
        bytes = Compressor::new(codec).pack(&bytes, true)?;
    }
    let end = file.seek(SeekFrom::End(0))?;
    let written = file.write_all(&bytes);
    // Half a frame would make a whole capture a damaged one.
    written.inspect_err(|_| drop(file.set_len(end)))?;
    Ok(warnings)
}

fn describe(statistics: &Statistics) -> String {
    let (account, lost) = (statistics.account(), statistics.lost());
    let (count, subject) = (account.count(), account.subject().name());
    let whole = statistics.whole_share().map_or("no".into(), share);
    format!("Recorded {count} {subject}: {whole} whole stacks, {lost} lost")
}
