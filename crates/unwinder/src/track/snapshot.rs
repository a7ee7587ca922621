//! What `/proc` says of a process, and how that is squared with its records.
//!
//! `/proc` shows the present, and the sample in hand is a little older. So whatever later
//! records say has changed since is left out.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::OwnedFd;

use unspool_broker::maps::{self, Line};
use unspool_broker::protocol::{Channel, ProcFile, Request};
use unspool_capture::Map;
use unspool_perf::Status;

use super::mappings::{Mapping, Mappings, Origin};
use super::mounts::LastMounts;
use super::process::Process;
use super::spans::{Span, Spans};

/// Past this much text, the rest of a list of questions goes unanswered.
const MAX_BYTES_AT_ONCE: usize = 4 << 20;

fn read(file: File, limit: u64) -> Option<Vec<u8>> {
    let mut text = Vec::with_capacity(4096);
    file.take(limit).read_to_end(&mut text).ok()?;
    Some(text)
}

/// Which files of a thread's folder are wanted.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Question {
    pub tid: i32,
    files: Vec<ProcFile>,
}

impl Question {
    /// For a process's mappings, for the rest that the capture says of it, for both, or for none.
    pub fn of_process(tid: i32, maps: bool, rest: bool) -> Option<Self> {
        let mut files = Vec::from_iter(maps.then_some(ProcFile::Maps));
        if rest {
            files.extend([ProcFile::Cmdline, ProcFile::Mountinfo, ProcFile::Status]);
        }
        (!files.is_empty()).then_some(Self { tid, files })
    }

    /// For a thread's name.
    pub fn of_thread(tid: i32) -> Self {
        let files = vec![ProcFile::Status];
        Self { tid, files }
    }

    pub fn is_for_maps(&self) -> bool {
        self.files.contains(&ProcFile::Maps)
    }

    pub fn is_only_for_maps(&self) -> bool {
        self.files == [ProcFile::Maps]
    }

    fn request(&self) -> Request {
        Request::Proc {
            tid: self.tid,
            files: self.files.clone(),
        }
    }
}

/// The text of the files that were asked for. The others are empty.
#[derive(Default)]
pub(crate) struct Snapshot {
    cmdline: Vec<u8>,
    pub status: Status,
    pub mountinfo: Vec<u8>,
    pub maps: Vec<u8>,
}

impl Snapshot {
    pub fn of_maps(maps: &[u8]) -> Self {
        Self {
            maps: maps.into(),
            ..Self::default()
        }
    }

    /// A worker's job.
    pub fn ask(lane: &Channel, mounts: &LastMounts, question: &Question) -> Option<Self> {
        let opened = lane.ask(&question.request()).ok()?.ok()?;
        Self::read(mounts, &question.files, opened)
    }

    /// A worker's job: sends all the questions before it waits for the first answer.
    pub fn ask_all(
        lane: &Channel,
        mounts: &LastMounts,
        questions: Vec<Question>,
    ) -> Vec<(Question, Option<Self>)> {
        let is_sent = |question: &Question| lane.send(&question.request(), &[]).is_ok();
        let sent: Vec<_> = questions.into_iter().take_while(is_sent).collect();
        let mut bytes = 0;
        let answer = |question: Question| {
            let opened = lane.answer().ok().filter(|_| bytes < MAX_BYTES_AT_ONCE)?;
            let snapshot = opened
                .ok()
                .and_then(|opened| Self::read(mounts, &question.files, opened));
            bytes += snapshot.as_ref().map_or(0, Self::size);
            Some((question, snapshot))
        };
        sent.into_iter().filter_map(answer).collect()
    }

    fn size(&self) -> usize {
        self.cmdline.len() + self.status.0.len() + self.mountinfo.len() + self.maps.len()
    }

    fn read(mounts: &LastMounts, files: &[ProcFile], opened: Vec<OwnedFd>) -> Option<Self> {
        let mut snapshot = Self::default();
        for (&file, fd) in files.iter().zip(opened) {
            match file {
                ProcFile::Cmdline => snapshot.cmdline = read(fd.into(), 4096)?,
                ProcFile::Status => snapshot.status = Status(read(fd.into(), 64 << 10)?),
                ProcFile::Mountinfo => snapshot.mountinfo = mounts.read(fd.into()).ok()?,
                ProcFile::Maps => snapshot.maps = read(fd.into(), 128 << 20)?,
            }
        }
        Some(snapshot)
    }

    /// The task's name, if the command line does not explain it.
    pub fn chosen_name(&self) -> Option<&[u8]> {
        let name = self
            .status
            .field("Name")
            .filter(|it| !it.is_empty() && !self.cmdline.is_empty())?;
        // The kernel escapes some characters in the one and not in the other.
        let is_explained =
            name.contains(&b'\\') || self.cmdline.windows(name.len()).any(|it| it == name);
        (!is_explained).then_some(name)
    }

    /// The arguments joined by spaces, or the name of a kernel thread.
    pub fn name(&self) -> Option<Vec<u8>> {
        let joined: Vec<u8> = self
            .cmdline
            .iter()
            .map(|&byte| if byte == 0 { b' ' } else { byte })
            .collect();
        Some(joined.trim_ascii_end())
            .filter(|name| !name.is_empty())
            .or(self.status.field("Name"))
            .map(<[u8]>::to_vec)
    }
}

/// What happened to a process between the sample and the snapshot.
#[derive(Default)]
pub(crate) struct Since {
    /// It executed another program, or its pid was reused.
    pub replaced: bool,
    /// Files were mapped here.
    pub mapped: Spans<Range<u64>>,
    /// Records were lost, so there is no knowing all of it.
    pub uncertain: bool,
}

/// The executable mappings in a `maps` file.
fn parse(text: &[u8], time: u64) -> Mappings {
    let lines: Vec<Line<'_>> = maps::parse(text).collect();
    let origin = |line: &Line<'_>| Origin::of_path(line.printed_path);
    let mut mappings = Mappings::default();
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.executable) {
        let before = index
            .checked_sub(1)
            .map(|index| &lines[index])
            .filter(|other| other.end == line.start);
        // A program's data can lie a huge page away from its code.
        let after = lines
            .get(index + 1)
            .filter(|other| other.start.wrapping_sub(line.end) <= 2 << 20);
        let is_file = |other: &&Line<'_>| origin(other) == Origin::File;
        // The file before is another one if the file after has lost its own start.
        let headless = after.filter(is_file).filter(|other| other.offset > 0);
        let (source, origin) = match headless.or(before.filter(is_file)) {
            Some(neighbour) if origin(line) == Origin::Generated => {
                (neighbour, Origin::Beside(neighbour.start))
            }
            _ => (line, origin(line)),
        };
        mappings.insert(Mapping {
            start: line.start,
            end: line.end,
            offset: source.offset,
            origin,
            path: if source.printed_path.is_empty() {
                Map::ANONYMOUS.into()
            } else {
                source.path().into()
            },
            inode: Some(source.inode),
            generation: 0,
            build_id: None,
            time,
        });
    }
    mappings
}

impl Process {
    /// Brings the mappings up to date from the text of `maps`, which is empty if the process is gone.
    pub fn reconcile(&mut self, maps: &[u8], since: &Since, loss_epoch: u32, time: u64) {
        let present = parse(if since.replaced { &[] } else { maps }, time);
        let recorded = self.mappings.clone();
        if self.loss_epoch != loss_epoch {
            // Any recorded mapping may have been replaced unseen, so only those still there are kept.
            self.mappings = Mappings::default();
            for old in recorded.all() {
                let range = old.range();
                let mut now = present.within(&range);
                if present.touches(&range)
                    && !since.mapped.touches(&range)
                    && now.all(|now| now.agrees_with(old) || merely_beside(now, old))
                {
                    self.mappings.insert(old.clone());
                } else {
                    self.unplace(&old.range());
                }
            }
            self.lost_mappings = since.uncertain || present.is_empty() || !since.mapped.is_empty();
        }
        for new in present.all() {
            let range = new.range();
            let is_later = since.mapped.touches(&range);
            // With records missing, there is no telling which of two files was there at the sample.
            let disputed =
                since.uncertain && recorded.within(&range).any(|old| !old.agrees_with(new));
            let is_news = match new.origin {
                Origin::Generated | Origin::Beside(_) => self
                    .mappings
                    .within(&range)
                    .all(|old| old.origin == Origin::Generated),
                _ => !self.mappings.touches(&range),
            };
            if is_news && !is_later && !disputed {
                self.unplace(&range);
                self.mappings.insert(new.clone());
            }
        }
        (self.mappings_known, self.loss_epoch) = (true, loss_epoch);
    }
}

/// Whether `now` is generated code that merely lies beside a file.
fn merely_beside(now: &Mapping, old: &Mapping) -> bool {
    matches!(now.origin, Origin::Beside(_)) && old.origin == Origin::Generated
}
