//! Reading a file's tables. All of it is a job for the host.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use unspool_bpf::hints::Specifics;
use unspool_broker::protocol::{Denial, FileRequest};
use unspool_runtimes::{Recognised, specifics_of};
use unspool_symtab::{find_embedded, read_from};
use unspool_sys::vma::embedded_starts;
use unspool_unwind::Image;

use crate::host::{Opener, Resource, open_one};
use crate::time::{self, SECOND};

/// A file that was written this recently, and is no larger than this, is being worked on.
const FRESH_FOR: u64 = 600 * SECOND;
const MAX_FRESH_SIZE: i64 = 32 << 20;
/// Code is read in chunks, to check guesses against.
pub(crate) const CHUNK_SIZE: u64 = 8 << 10;

pub(crate) type FileId = u32;

/// What `fstat` says of which file this is, and of when its bytes last changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    pub device: u64,
    pub inode: u64,
    pub size: i64,
    modified: i128,
}

fn nanoseconds(seconds: i64, rest: i64) -> i128 {
    i128::from(seconds) * i128::from(SECOND) + i128::from(rest)
}

impl Version {
    /// The version, and the monotonic time since which the file is known to have had it.
    pub fn of(file: &File) -> Option<(Self, u64)> {
        let status = unspool_sys::fd::status(file.as_fd()).ok()?;
        let modified = nanoseconds(status.st_mtime, status.st_mtime_nsec);
        // Unlinking moves only the ctime, and `touch` can put the mtime anywhere. Writing moves both.
        let written =
            time::from_wall_time(modified.min(nanoseconds(status.st_ctime, status.st_ctime_nsec)));
        let since = written
            .filter(|_| time::from_wall_time(modified).is_some())
            .unwrap_or(0);
        Some((
            Self {
                device: status.st_dev,
                inode: status.st_ino,
                size: status.st_size,
                modified,
            },
            since,
        ))
    }

    pub fn resource(&self) -> Resource {
        Resource::File {
            device: self.device,
            inode: self.inode,
        }
    }
}

/// A file as it was read.
pub(crate) struct Opened {
    pub file: Arc<File>,
    /// Where in the file the ELF file begins.
    pub base: u64,
    pub version: Version,
    pub since: u64,
    /// Its ctime in nanoseconds before it was read.
    pub changed: u64,
    /// `None` if it is corrupt or too large.
    pub image: Option<Image>,
    pub runtime: Option<Recognised>,
    /// Set if it is a C library.
    pub specifics: Option<Specifics>,
}

pub(crate) enum Fetched {
    New(Box<Opened>),
    /// It is one of those that the job was told are in memory.
    Known(FileId),
    Refused(Denial),
}

impl Opened {
    pub fn read(file: File) -> Option<Self> {
        Self::read_at(Arc::new(file), 0)
    }

    /// Reads the library whose code is at the `mapped` offsets of a larger file.
    pub fn read_embedded(file: Arc<File>, mapped: &Range<u64>) -> Option<Self> {
        let base = find_embedded(&file, embedded_starts(mapped.start), mapped)?;
        Self::read_at(file, base)
    }

    fn read_at(file: Arc<File>, base: u64) -> Option<Self> {
        let status = unspool_sys::fd::status(file.as_fd()).ok()?;
        let changed = nanoseconds(status.st_ctime, status.st_ctime_nsec)
            .try_into()
            .unwrap_or(0);
        let (version, since) = Version::of(&file)?;
        let image = Image::read(read_from(&file, base));
        let image = image.map(|image| image.moved_by(base));

        let runtime = (base == 0).then(|| Recognised::of(&file)).flatten();
        let specifics = (base == 0).then(|| specifics_of(&file)).flatten();
        let unchanged = Version::of(&file)?.0 == version;
        Some(Self {
            file,
            base,
            version,
            since,
            changed,
            runtime,
            specifics,
            image: image.filter(|_| unchanged),
        })
    }

    /// Whether it may well be overwritten before the recording ends.
    pub fn is_fresh(&self) -> bool {
        self.since > 0
            && time::now().saturating_sub(self.since) < FRESH_FOR
            && self.version.size <= MAX_FRESH_SIZE
    }
}

/// Gets a file and reads its tables, unless it is among `known`.
pub(crate) fn fetch(
    opener: &dyn Opener,
    request: &FileRequest,
    known: &[(Version, FileId)],
) -> Fetched {
    let file = match open_one(opener, request) {
        Ok(file) => file,
        Err(refusal) => return Fetched::Refused(refusal),
    };
    let version = Version::of(&file).map(|(version, _)| version);
    match known.iter().find(|(known, _)| Some(*known) == version) {
        Some(&(_, id)) => Fetched::Known(id),
        None => Opened::read(file).map_or(Fetched::Refused(Denial::NoSuchFile), |opened| {
            Fetched::New(opened.into())
        }),
    }
}

/// Reads a chunk of code. It is empty if the file has changed.
pub(crate) fn read_chunk(file: &File, version: Version, chunk: u64) -> Vec<u8> {
    let mut bytes = vec![0; CHUNK_SIZE as usize];
    let unchanged = |_: &usize| Version::of(file).is_some_and(|(now, _)| now == version);
    let count = file
        .read_at(&mut bytes, chunk * CHUNK_SIZE)
        .ok()
        .filter(unchanged);
    bytes.truncate(count.unwrap_or(0));
    bytes
}
