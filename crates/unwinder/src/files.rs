//! The files whose tables are in memory, shared by all the processes that map them.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;

use nix::sys::stat::makedev;
use rustc_hash::FxHashMap;
use unspool_broker::protocol::{Channel, Inode, Refusal, Request};
use unspool_runtimes::Recognised;
use unspool_runtimes::python::{Specifics, specifics_of};
use unspool_symtab::{Names, find_embedded, read_from};
use unspool_sys::vma::embedded_starts;
use unspool_unwind::Image;

use crate::clock::{self, SECOND};
use crate::hit_map::HitMap;
use crate::names::Listing;
use crate::workers::{Subject, Ticket};

/// The most files, and bytes of tables, held at once. A desktop runs about 1,500 files with 150 MiB.
const MAX_FILES: usize = 16_384;
const MAX_TABLE_MEMORY: usize = 1 << 30;
/// A file that no process uses is kept this long, in case its program runs again...
const KEPT_UNUSED: u64 = 10 * SECOND;
/// ...unless more than this many are unused.
const MAX_UNUSED_FILES: usize = 256;
/// In a recording in intervals, few samples must do to keep a file, and memory must stay small.
const KEPT_IN_INTERVALS: u64 = 60 * SECOND;
const MAX_UNUSED_MEMORY_IN_INTERVALS: usize = 16 << 20;
/// A file that was written this recently, and is no larger than this, is being worked on.
const FRESH_FOR: u64 = 600 * SECOND;
const MAX_FRESH_SIZE: i64 = 32 << 20;
/// A file that a process has lately needed is checked along with others, which saves round trips.
const CHECKED_TOGETHER_FOR: u64 = 5 * SECOND;
const MAX_CHECKED_TOGETHER: usize = 32;
/// Code is read in chunks, to check guesses against.
pub(crate) const CHUNK_SIZE: u64 = 8 << 10;
const MAX_CHUNKS: usize = 1024;

pub(crate) type FileId = u32;
/// The numbers from here on stand for the generated code of one process.
pub(crate) const FIRST_GENERATED: FileId = 1 << 31;

/// What `fstat` says of which file this is, and of when its bytes last changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub device: u64,
    pub inode: u64,
    size: i64,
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
            clock::from_wall_time(modified.min(nanoseconds(status.st_ctime, status.st_ctime_nsec)));
        let since = written
            .filter(|_| clock::from_wall_time(modified).is_some())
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

    pub fn subject(&self) -> Subject {
        Subject::File {
            device: self.device,
            inode: self.inode,
        }
    }
}

/// What a mapping's file is looked up by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// An inode that `stat` agrees with. It cannot be reused while we hold the file open.
    Inode(Inode),
    /// On btrfs and overlayfs numbers can collide, so the path and the process's mounts count too.
    InView {
        inode: Option<Inode>,
        generation: u64,
        build_id: Option<Rc<[u8]>>,
        path: Rc<[u8]>,
        view: u64,
    },
    Vdso {
        is_32_bit: bool,
    },
    /// The library whose code is at this offset of a larger file.
    Embedded {
        holder: FileId,
        offset: u64,
    },
}

/// A file as a worker read it.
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
    Refused(Refusal),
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
        let image = Image::read(read_from(&file, base)).ok();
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
            && clock::now().saturating_sub(self.since) < FRESH_FOR
            && self.version.size <= MAX_FRESH_SIZE
    }
}

/// A worker's job: gets a file from the broker and reads its tables, unless it is among `known`.
pub(crate) fn fetch(lane: &Channel, request: &Request, known: &[(Version, FileId)]) -> Fetched {
    let file = match lane
        .ask(request)
        .map(|reply| reply.map(|mut files| files.pop()))
    {
        Ok(Ok(Some(fd))) => File::from(fd),
        Ok(Err(refusal)) => return Fetched::Refused(refusal),
        _ => return Fetched::Refused(Refusal::NoSuchFile),
    };
    let version = Version::of(&file).map(|(version, _)| version);
    match known.iter().find(|(known, _)| Some(*known) == version) {
        Some(&(_, id)) => Fetched::Known(id),
        None => Opened::read(file).map_or(Fetched::Refused(Refusal::NoSuchFile), |opened| {
            Fetched::New(opened.into())
        }),
    }
}

/// A worker's job: reads a chunk of code. It is empty if the file has changed.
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

pub(crate) struct Loaded {
    pub opened: Opened,
    /// When the file was last seen to be unchanged.
    pub checked: u64,
    pub last_used: u64,
    /// When a process last needed it, in a recording in intervals.
    pub last_placed: u64,
    pub sought_debug_file: bool,
    /// The build id in hex.
    pub build_id: String,
    /// The paths under which the capture knows it.
    pub paths: Vec<Rc<[u8]>>,
    pub hits: HitMap,
    /// The symbols of a fresh file, which are read without waiting for the end of the recording.
    pub symbols: Option<Ticket<Option<Names>>>,
    pub listing: Listing,
    /// When an interval last had samples in it.
    pub last_named: u64,
}

impl Loaded {
    fn memory(&self) -> usize {
        let symbols = self
            .symbols
            .as_ref()
            .map_or(0, |_| self.opened.version.size as usize);
        let tables = self.opened.image.as_ref().map_or(0, Image::memory);
        tables + self.hits.memory() + self.listing.memory() + symbols
    }
}

#[derive(Default)]
pub(crate) struct Files {
    pub loaded: FxHashMap<FileId, Loaded>,
    /// Fresh files whose symbols are yet to be read.
    pub fresh: VecDeque<FileId>,
    by_key: FxHashMap<Key, FileId>,
    chunks: FxHashMap<(FileId, u64), Vec<u8>>,
    /// How many files each device has, as `stat` numbers it.
    devices: FxHashMap<u64, usize>,
    last_id: FileId,
}

impl Files {
    pub fn find(&self, key: &Key) -> Option<FileId> {
        self.by_key
            .get(key)
            .copied()
            .filter(|id| self.loaded.contains_key(id))
    }

    /// Whether `stat` has given this inode's device for a file, which it never does where numbers
    /// can collide.
    pub fn has_device_of(&self, inode: Inode) -> bool {
        self.devices
            .contains_key(&makedev(inode.major.into(), inode.minor.into()))
    }

    /// A file, and some others of its device that are in use and were last checked before `time`.
    pub fn due_for_check(&self, id: FileId, time: u64) -> Vec<(FileId, Arc<File>, Version)> {
        let first = self.loaded.get_key_value(&id);
        let device = first.map(|it| it.1.opened.version.device);
        let others = self.loaded.iter().filter(|(other, loaded)| {
            **other != id
                && Some(loaded.opened.version.device) == device
                && loaded.checked < time
                && loaded.last_placed > time.saturating_sub(CHECKED_TOGETHER_FOR)
        });
        let about = |(&id, it): (_, &Loaded)| (id, Arc::clone(&it.opened.file), it.opened.version);
        first
            .into_iter()
            .chain(others.take(MAX_CHECKED_TOGETHER))
            .map(about)
            .collect()
    }

    /// Has each file checked on its own for now, so that one that stalls holds up no other.
    pub fn stop_checking_together(&mut self) {
        self.loaded.values_mut().for_each(|it| it.last_placed = 0);
    }

    pub fn has_room(&self) -> bool {
        self.loaded.len() < MAX_FILES
            && self.loaded.values().map(Loaded::memory).sum::<usize>() < MAX_TABLE_MEMORY
    }

    /// The files that a mapping with this inode may turn out to be.
    pub fn candidates(&self, inode: Option<Inode>) -> Vec<(Version, FileId)> {
        let all = self
            .loaded
            .iter()
            .filter(|(_, loaded)| loaded.opened.base == 0)
            .map(|(&id, loaded)| (loaded.opened.version, id));
        all.filter(|(version, _)| inode.is_none_or(|inode| inode.number == version.inode))
            .collect()
    }

    pub fn add(&mut self, opened: Opened, notes_hits: bool, checked: u64) -> FileId {
        *self.devices.entry(opened.version.device).or_default() += 1;
        let image = opened.image.as_ref();
        let loaded = Loaded {
            checked,
            last_used: checked,
            last_placed: 0,
            sought_debug_file: false,
            build_id: hex(image.map_or(&[], Image::build_id)),
            paths: Vec::new(),
            symbols: None,
            listing: Listing::Unread,
            last_named: checked,
            hits: image
                .filter(|_| notes_hits)
                .map(HitMap::covering)
                .unwrap_or_default(),
            opened,
        };
        self.last_id = (self.last_id + 1) % FIRST_GENERATED;
        self.loaded.insert(self.last_id, loaded);
        self.last_id
    }

    /// Files `id` under `key`, or under the inode alone where that is enough.
    pub fn remember(&mut self, key: Key, id: FileId) {
        let Some(Version {
            device,
            inode: number,
            ..
        }) = self.loaded.get(&id).map(|loaded| loaded.opened.version)
        else {
            return;
        };
        match key {
            Key::InView {
                inode: Some(inode), ..
            } if inode.is(device, number) => self.by_key.insert(Key::Inode(inode), id),
            key => self.by_key.insert(key, id),
        };
    }

    /// Keeps a file that has changed from being found again. Those who use it already go on.
    pub fn outdate(&mut self, id: FileId) {
        self.by_key.retain(|_, found| *found != id);
    }

    pub fn remove(&mut self, id: FileId) -> Option<Loaded> {
        self.outdate(id);
        self.fresh.retain(|&fresh| fresh != id);
        self.chunks.retain(|(file, _), _| *file != id);
        let loaded = self.loaded.remove(&id)?;
        let device = loaded.opened.version.device;
        if let Some(count @ 2..) = self.devices.remove(&device) {
            self.devices.insert(device, count - 1);
        }
        Some(loaded)
    }

    /// The files to let go of, given that those in use have just had `last_used` set to `now`.
    pub fn expired(&self, now: u64, is_in_intervals: bool) -> Vec<FileId> {
        // Our own vDSO cannot be opened again.
        let own_vdso = self.find(&Key::Vdso { is_32_bit: false });
        let unused = self
            .loaded
            .iter()
            .filter(|(id, loaded)| loaded.last_used < now && Some(**id) != own_vdso);
        let mut unused: Vec<_> = unused
            .map(|(&id, loaded)| (now - loaded.last_used, id))
            .collect();
        unused.sort_unstable();
        let (oldest, mut room) = match is_in_intervals {
            true => (KEPT_IN_INTERVALS, MAX_UNUSED_MEMORY_IN_INTERVALS),
            false => (KEPT_UNUSED, usize::MAX),
        };
        // What the last interval has used will mostly be used again.
        let fits = |&&(age, id): &&(u64, FileId)| {
            let size = self.loaded[&id].memory() * usize::from(age >= KEPT_UNUSED);
            age < oldest
                && room
                    .checked_sub(size)
                    .inspect(|&left| room = left)
                    .is_some()
        };
        let kept = unused
            .iter()
            .take(MAX_UNUSED_FILES)
            .take_while(fits)
            .count();
        unused[kept..].iter().map(|&(_, id)| id).collect()
    }

    /// Drops the lists of functions that have had no use lately, and gives the bytes of the rest.
    pub fn prune_listings(&mut self, now: u64) -> usize {
        let kept = |loaded: &mut Loaded| {
            if now.saturating_sub(loaded.last_named) >= KEPT_IN_INTERVALS {
                loaded.listing = Listing::Unread;
            }
            loaded.listing.memory()
        };
        self.loaded.values_mut().map(kept).sum()
    }

    pub fn chunk(&self, id: FileId, chunk: u64) -> Option<&[u8]> {
        self.chunks.get(&(id, chunk)).map(Vec::as_slice)
    }

    pub fn add_chunk(&mut self, id: FileId, chunk: u64, bytes: Vec<u8>) {
        if self.chunks.len() >= MAX_CHUNKS {
            self.chunks.clear();
        }
        self.chunks.insert((id, chunk), bytes);
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
