//! `unspool stacks`.

mod listing;
mod waited;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{IsTerminal, Seek};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_capture::{Capture, StackEnd, Subject};
use unspool_client::{Recorder, Recording};
use unspool_perf::Status;
use unspool_profile::{Filter, Profile};
use unspool_reader::{FileBroker, News, Reader};
use unspool_symbolize::{Debuginfod, Detail, FunctionKind, NameOptions};

use crate::command_line::same_job;
use crate::sampling::Via;
use crate::selection::{self, FramesName};
use crate::values::{self, Pids};
use listing::Listing;

/// With BPF, a thread that runs has this long to be sampled.
const LENGTH_WITH_BPF: Duration = Duration::from_millis(30);

const EXAMPLES: &str = "\
Examples:
  unspool stacks 1234                 every thread, goroutine and task, also of its children
  unspool stacks $(pgrep gunicorn)    several processes
  unspool stacks --kernel 1234        with the kernel's frames, for a thread that is stuck there";

/// Show what each thread of a running program is doing now
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct StacksArgs {
    /// The processes
    #[arg(value_name = "PID", value_parser = values::pids, required_unless_present = "pid")]
    processes: Vec<Pids>,

    /// The same, as `record` names them
    #[arg(short, long, value_parser = values::pids, hide = true)]
    pid: Vec<Pids>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Show the kernel's frames too. It takes BPF, and so a third of a second
    #[arg(short, long)]
    kernel: bool,

    /// Which frames of a program in an interpreter or a JIT to show
    #[arg(long, value_name = "WHICH", default_value = "mixed")]
    frames: FramesName,

    /// Leave out inlined functions and the lines of native code, and read no DWARF
    #[arg(long, alias = "no-inline")]
    no_inlines: bool,

    /// Read separate debug files for lines too, such as the C library's
    #[arg(long, conflicts_with = "no_inlines")]
    all_lines: bool,

    /// Who reads the stacks; auto is local, unless only the daemon can read all
    #[arg(long, value_name = "ROUTE", default_value = "auto")]
    via: Via,
}

impl StacksArgs {
    fn pids(&self) -> Vec<u32> {
        // All of its threads are shown, so the id of one is as good.
        let process = |id: u32| Status::of(id as i32)?.number("Tgid");
        let named = self.processes.iter().chain(&self.pid).flatten();
        Vec::from_iter(BTreeSet::from_iter(
            named.map(|&it| process(it).unwrap_or(it)),
        ))
    }

    fn start(&self, uses_bpf: bool, may_prompt: bool) -> anyhow::Result<Recording> {
        let recorder = Recorder::processes(self.pids())
            .route(self.via.into())
            .kernel_frames(self.kernel);
        let recorder = recorder.terminal_prompt(may_prompt && std::io::stderr().is_terminal());
        if !uses_bpf {
            return Ok(recorder.snapshot().start()?);
        }
        let (handle, recording) = (recorder.handle(), recorder.wall(true).bpf(true).start()?);
        std::thread::sleep(LENGTH_WITH_BPF);
        handle.stop();
        Ok(recording)
    }

    pub fn run(self) -> anyhow::Result<()> {
        // Whoever asks is waiting, so nothing is downloaded.
        let reader = Reader::start(
            same_job(),
            Stdio::inherit(),
            selection::debuginfod().map(Debuginfod::offline),
        )?;
        let (mut began, mut recording) = (Instant::now(), self.start(self.kernel, true)?);
        reader.give_capture(
            recording.socket().try_clone_to_owned()?.into(),
            Default::default(),
        )?;
        loop {
            match reader.news()? {
                Some(News::WantsRecording { .. }) => {
                    let (now, deeper) = (Instant::now(), self.start(true, false).ok());
                    reader.answer(&deeper.is_some(), &[])?;
                    if let Some(deeper) = deeper {
                        (began, recording) = (now, deeper);
                        reader.give_capture(
                            recording.socket().try_clone_to_owned()?.into(),
                            Default::default(),
                        )?;
                    }
                }
                Some(News::WantsFiles) => {
                    let mut file = File::from(memfd_create("waited", MFdFlags::MFD_CLOEXEC)?);
                    let all =
                        waited::of(&Vec::from_iter(self.pids().into_iter().map(|it| it as i32)));
                    std::io::Write::write_all(&mut file, &serde_json::to_vec(&all)?)
                        .and_then(|()| file.rewind())?;
                    reader.answer(&began.elapsed(), &[file.into()])?;
                }
                Some(_) => return Err(Reader::out_of_turn()),
                None => return Ok(()),
            }
        }
    }

    fn load(
        &self,
        capture: &Capture,
        subject: Subject,
        file_broker: &Arc<FileBroker>,
    ) -> anyhow::Result<Profile> {
        let filter = Filter {
            subject: Some(subject),
            ..Filter::default()
        };
        let detail = match (self.no_inlines, self.all_lines) {
            (true, _) => Detail::Quick,
            (_, true) => Detail::Lines,
            _ => Detail::OwnLines,
        };
        let mut profile = Profile::load(
            capture,
            &filter,
            &NameOptions {
                detail,
                debug_dirs: Vec::new(),
                files: file_broker.clone(),
                known_lines: None,
            },
        )?;
        profile.show(self.frames.into())?;
        Ok(profile)
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let next = || {
            anyhow::Ok(
                file_broker
                    .next_capture(None, crate::terminal::warn)
                    .context("the stacks could not be read")?
                    .0,
            )
        };
        let mut capture = next()?;
        // A copy has only the top of one stack, and not all the registers.
        let is_short = |end: StackEnd| {
            end.is_cut_off() && !matches!(end, StackEnd::TooDeep | StackEnd::FileNotAvailable)
        };
        let lacks_frames = capture
            .frames()
            .any(|it| matches!(it.body, unspool_capture::Body::Sample(it) if is_short(it.end)));
        // The frames of a thread that has woken before its runtime was read are unknown.
        let mut threads = self.load(&capture, Subject::Samples, file_broker)?;
        let has_gap = threads
            .names()
            .functions
            .iter()
            .any(|it| it.kind == FunctionKind::Gap);
        if (lacks_frames || has_gap)
            && !self.kernel
            && file_broker
                .ask(News::WantsRecording {
                    wall: true,
                    suspends: false,
                })?
                .0
        {
            capture = next()?;
            threads = self.load(&capture, Subject::Samples, file_broker)?;
        }
        let (elapsed, mut files) = file_broker.ask(News::WantsFiles)?;
        let waited = serde_json::from_reader(std::io::BufReader::new(File::from(
            files.pop().context("there is no list of threads")?,
        )))?;
        let tasks = (threads.summary.account.held(Subject::Tasks) > 0)
            .then(|| self.load(&capture, Subject::Tasks, file_broker));
        anyhow::ensure!(
            threads.summary.recorded() > 0,
            "the process has ended, and has no stack; `ps` lists it as a zombie until its parent waits for it"
        );
        let listing = Listing {
            threads,
            tasks: tasks.transpose()?,
            waited,
            elapsed,
            has_kernel: self.kernel,
        };
        Ok(match self.json {
            true => crate::json::print(&listing.json()),
            false => crate::terminal::print(|out| listing.write(out)),
        }?)
    }
}
