//! What `/proc` says of a process.

use std::fs::File;
use std::io::Read;

use unspool_broker::maps::{self, MapsLine};
use unspool_broker::protocol::{FileRequest, ProcFile};
use unspool_capture::Map;
use unspool_perf::Status;

use super::mappings::{Mapping, MappingKind, Mappings};
use super::mounts::LastMounts;
use crate::host::Opener;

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

    pub fn of_cgroups(tid: i32) -> Self {
        Self {
            tid,
            files: vec![ProcFile::Cgroup],
        }
    }

    pub fn is_for_maps(&self) -> bool {
        self.files.contains(&ProcFile::Maps)
    }

    pub fn is_only_for_maps(&self) -> bool {
        self.files == [ProcFile::Maps]
    }

    fn request(&self) -> FileRequest {
        FileRequest::Proc {
            tid: self.tid,
            files: self.files.clone(),
        }
    }
}

/// The text of the files that were asked for. The others are empty.
#[derive(Default)]
pub(crate) struct Snapshot {
    cgroups: Vec<u8>,
    cmdline: Vec<u8>,
    pub status: Status,
    pub mountinfo: Vec<u8>,
    pub maps: Vec<u8>,
}

impl Snapshot {
    /// The path of its cgroup in systemd's own hierarchy, or else in the unified one.
    pub fn cgroup(&self) -> Option<&[u8]> {
        let path = |name: &[u8]| {
            self.cgroups
                .split(|&it| it == b'\n')
                .find_map(|it| it.splitn(2, |&it| it == b':').nth(1)?.strip_prefix(name))
        };
        path(b"name=systemd:")
            .filter(|it| *it != b"/")
            .or_else(|| path(b":"))
    }

    pub fn of_maps(maps: &[u8]) -> Self {
        Self {
            maps: maps.into(),
            ..Self::default()
        }
    }

    /// A job.
    pub fn ask(opener: &dyn Opener, mounts: &LastMounts, question: &Question) -> Option<Self> {
        let opened = opener.open(&question.request()).ok()?;
        Self::read(mounts, &question.files, opened)
    }

    /// A job that takes one round trip.
    pub fn ask_all(
        opener: &dyn Opener,
        mounts: &LastMounts,
        questions: Vec<Question>,
    ) -> Vec<(Question, Option<Self>)> {
        let requests = Vec::from_iter(questions.iter().map(Question::request));
        let (mut questions, mut answers, mut bytes) = (questions.into_iter(), Vec::new(), 0);
        opener.open_all(&requests, &mut |opened| {
            if let Some(question) = questions.next().filter(|_| bytes < MAX_BYTES_AT_ONCE) {
                let snapshot = (opened.ok()).and_then(|it| Self::read(mounts, &question.files, it));
                bytes += snapshot.as_ref().map_or(0, Self::size);
                answers.push((question, snapshot));
            }
        });
        answers
    }

    fn size(&self) -> usize {
        self.cmdline.len() + self.status.0.len() + self.mountinfo.len() + self.maps.len()
    }

    fn read(mounts: &LastMounts, files: &[ProcFile], opened: Vec<File>) -> Option<Self> {
        let mut snapshot = Self::default();
        for (&file, opened) in files.iter().zip(opened) {
            match file {
                ProcFile::Cgroup => snapshot.cgroups = read(opened, 64 << 10)?,
                ProcFile::Cmdline => snapshot.cmdline = read(opened, 4096)?,
                ProcFile::Status => snapshot.status = Status(read(opened, 64 << 10)?),
                ProcFile::Mountinfo => snapshot.mountinfo = mounts.read(opened).ok()?,
                ProcFile::Maps => snapshot.maps = read(opened, 128 << 20)?,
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

/// The executable mappings in a `maps` file.
pub(super) fn parse_maps(text: &[u8], time: u64) -> Mappings {
    let lines: Vec<MapsLine<'_>> = maps::parse(text).collect();
    let origin = |line: &MapsLine<'_>| MappingKind::of_path(line.printed_path);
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
        let is_file = |other: &&MapsLine<'_>| origin(other) == MappingKind::File;
        // The file before is another one if the file after has lost its own start.
        let headless = after.filter(is_file).filter(|other| other.offset > 0);
        let (source, origin) = match headless.or(before.filter(is_file)) {
            Some(neighbour) if origin(line) == MappingKind::Generated => {
                (neighbour, MappingKind::Beside(neighbour.start))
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
