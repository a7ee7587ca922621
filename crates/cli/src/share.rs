//! `unspool share`.

use std::collections::BTreeSet;
use std::io::{BufWriter, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use nix::unistd::{Uid, User};
use unspool_capture::{Codec, Ending};
use unspool_profile::share::{self, Contents, Scrubber, Wishes};
use unspool_reader::{FileBroker, News, Period, Reader};
use unspool_symbolize::{Detail, NameOptions};

use crate::export::{ExportFile, cannot_write, is_same_file};
use crate::moment::TimeFlag;
use crate::selection::{self, CapturePath, abridged};
use crate::terminal::{self, BOLD, printable};
use crate::units::{bytes, grouped};

const EXAMPLES: &str = "\
Examples:
  unspool share                          writes shared.syscap.zst
  unspool share -p nginx all.syscap      only one program of the whole machine's
  unspool share --with arguments         with the command lines
  unspool dump shared.syscap.zst         everything that the file holds";

/// Write one small file for a bug report, with names and lines and nothing private
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ShareArgs {
    #[command(flatten)]
    input: CapturePath,

    /// Where to write it
    #[arg(short, long, value_name = "OUT", default_value = "shared.syscap.zst")]
    output: PathBuf,

    /// Keep only these processes: names, pids or patterns. A capture of the whole machine needs it
    #[arg(short, long, visible_alias = "pid", value_name = "NAME|PID")]
    process: Vec<String>,

    /// Keep these too
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    with: Vec<Extra>,

    /// Of a watch's folder, skip the intervals before this time, such as 14:05 or '10m ago'
    #[arg(long, value_name = "TIME")]
    from: Option<TimeFlag>,

    /// Skip those after this time
    #[arg(long, value_name = "TIME")]
    to: Option<TimeFlag>,

    /// Which event to take of a perf.data, or which type of sample of a pprof profile
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,

    /// Also look in this folder for programs and debug files; may be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,

    /// Replace the output even if it is not a capture
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Extra {
    /// Whole command lines
    Arguments,
    /// Home folders, and the names of users and of this machine
    Names,
    /// The program's logs, and the messages of its marks
    Messages,
    /// Where the kernel's code is in memory
    KernelAddresses,
}

/// The names and home folders of whoever asks, and the machine's name.
type Private = (Vec<(String, String)>, String);

fn private() -> Private {
    let by_sudo = std::env::var("SUDO_UID")
        .ok()
        .and_then(|it| it.parse().ok());
    let users = [Uid::current()]
        .into_iter()
        .chain(by_sudo.map(Uid::from_raw))
        .filter_map(|it| User::from_uid(it).ok()?);
    let by_variables = ["USER", "HOME"].map(|it| std::env::var(it).unwrap_or_default());
    let users = users
        .map(|it| (it.name, it.dir.to_string_lossy().into()))
        .chain([by_variables.into()]);
    (
        users.collect(),
        nix::sys::utsname::uname()
            .map(|it| it.nodename().to_string_lossy().into())
            .unwrap_or_default(),
    )
}

fn listed(title: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let all = BTreeSet::from_iter(names.into_iter().map(|it| printable(it.as_ref())));
    (!all.is_empty()).then(|| format!("  {title:<10} {}", Vec::from_iter(all).join(", ")))
}

/// The folders of files, without those that are in another. Of a relative path, as a distribution's are, only the first.
fn folders(paths: &BTreeSet<String>) -> Vec<&str> {
    fn folder(path: &str) -> &str {
        let (outer, inner) = (
            path.trim_start_matches("./").split_once('/'),
            path.rsplit_once('/'),
        );
        if path.starts_with(['/', '~']) {
            inner
        } else {
            outer
        }
        .map_or(path, |it| it.0)
    }
    let all = BTreeSet::from_iter(paths.iter().map(|it| folder(it)));
    let is_inner = |path: &str| {
        path.match_indices('/')
            .any(|it| it.0 > 0 && all.contains(&path[..it.0]))
    };
    all.iter().copied().filter(|it| !is_inner(it)).collect()
}

impl ShareArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let period = Period([&self.from, &self.to].map(TimeFlag::bound)).check()?;
        ensure!(
            period.0 == [None; 2] || self.input.path().is_dir() && period.by_clock() != [None; 2],
            "--from and --to pick the intervals of a watch's folder, by the clock; a capture is shared whole"
        );
        ensure!(
            !is_same_file(&self.output, self.input.path()),
            "the output is the capture itself; give -o another name"
        );
        ensure!(
            self.output.as_os_str() != "-"
                && unspool_profile::Format::for_path(&self.output).is_none(),
            "this writes a capture, so give -o a name such as bug.syscap.zst; `unspool export` makes other formats from that"
        );
        let mut target = ExportFile::new(&self.output, self.force);
        (target.capture_mode, target.keeps_older) = (Some(0o666), true);
        let (target, reader) = (
            target.check()?,
            self.input.start_reader(period, selection::debuginfod())?,
        );
        reader
            .await_wish()
            .and_then(|()| reader.answer(&private(), &[]))?;
        target.serve(&reader, Reader::finish)
    }

    fn describe(&self, contents: &Contents, size: u64) -> String {
        let absent = [
            (Extra::Arguments, "arguments"),
            (
                Extra::Names,
                "home folders and the names of users and of this machine",
            ),
            (Extra::Messages, "messages"),
            (Extra::KernelAddresses, "kernel addresses"),
        ];
        let mut absent = Vec::from_iter(
            absent
                .iter()
                .filter(|it| !self.with.contains(&it.0))
                .map(|it| it.1.to_owned()),
        );
        absent.extend(["source code".into(), "mounts and cgroups".into()]);
        absent.extend(
            (contents.left_out > 0)
                .then(|| format!("{} stacks of other processes", grouped(contents.left_out))),
        );
        let lines = [
            Some(format!(
                "{BOLD}Wrote {} ({}).{BOLD:#} It holds:",
                printable(&*self.output.to_string_lossy()),
                bytes(size)
            )),
            Some(format!(
                "  {:<10} {}, with the names of {} functions, their lines, and when they were recorded",
                "stacks",
                grouped(contents.stacks),
                grouped(contents.functions as u64)
            )),
            listed("processes", &contents.processes),
            listed("threads", &contents.threads),
            listed("marks", &contents.marks),
            listed("programs", &contents.libraries),
            listed("source in", folders(&contents.sources)),
            Some(format!("It leaves out: {}.", absent.join("; "))),
        ];
        Vec::from_iter(lines.into_iter().flatten()).join("\n")
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let (capture, _) = self.input.open(self.event.as_deref(), file_broker)?;
        Some(capture.frames().ending())
            .filter(|it| *it != Ending::Complete)
            .into_iter()
            .for_each(terminal::warning);
        let (((users, host), _), mut scrubber) = (
            file_broker.ask::<Private>(News::WantsFiles)?,
            Scrubber::default(),
        );
        for (name, home) in &users {
            scrubber.add_name(name, "user");
            scrubber.add_home(home);
        }
        [&host, host.split('.').next().unwrap_or_default()]
            .into_iter()
            .for_each(|it| scrubber.add_name(it, "host"));
        let wishes = Wishes {
            processes: self.process.clone(),
            arguments: self.with.contains(&Extra::Arguments),
            messages: self.with.contains(&Extra::Messages),
            kernel_addresses: self.with.contains(&Extra::KernelAddresses),
            scrubber: (!self.with.contains(&Extra::Names)).then_some(scrubber),
        };
        let options = NameOptions {
            detail: Detail::Lines,
            debug_dirs: self.debug_dir.clone(),
            files: file_broker.clone(),
            known_lines: None,
        };
        let (mut plain, _) = file_broker.scratch()?;
        let contents = share::write(&capture, wishes, &options, BufWriter::new(&plain))?;
        abridged(&contents.warnings).for_each(terminal::warning);
        unspool_capture::set_end_time(&mut plain, capture.header().end_time)?;
        plain.rewind()?;
        let (shared, out) = (
            file_broker.open_capture(&plain, terminal::warn)?,
            file_broker.next_file()?,
        );
        shared
            .write_to(&out, Codec::for_path(&self.output))
            .with_context(|| cannot_write(&self.output))?;
        terminal::say(self.describe(&contents, out.metadata()?.len()));
        Ok(())
    }
}
