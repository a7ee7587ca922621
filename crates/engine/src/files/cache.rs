//! The files whose tables are in memory, shared by all the processes that map them.

use std::collections::VecDeque;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use nix::sys::stat::makedev;
use rustc_hash::FxHashMap;
use unspool_broker::protocol::Inode;
use unspool_symtab::{SymbolList, SymbolTable};
use unspool_unwind::Image;

use super::hit_map::HitMap;
use super::opened::{FileId, Opened, Version};
use crate::host::Ticket;
use crate::time::SECOND;

/// The most files, and bytes of tables, held at once. A desktop runs about 1,500 files with 150 MiB.
const MAX_FILES: usize = 16_384;
const MAX_TABLE_MEMORY: usize = 1 << 30;
/// A file that no process uses is kept at least this long, in case its program runs again...
const KEPT_UNUSED: u64 = 10 * SECOND;
/// ...unless more than this many are unused.
const MAX_UNUSED_FILES: usize = 256;
const MAX_CHECKED_TOGETHER: usize = 32;
const MAX_CHUNKS: usize = 1024;

/// The numbers from here on stand for the generated code of one process.
pub(crate) const FIRST_GENERATED: FileId = 1 << 31;

/// How long files stay.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    /// An unused file is kept this long, within so many bytes for all such.
    unused_for: u64,
    unused_bytes: usize,
    /// A file that was needed this recently is checked along with others, which saves round trips.
    checked_together_for: u64,
}

impl Retention {
    pub const USUAL: Self = Self {
        unused_for: KEPT_UNUSED,
        unused_bytes: usize::MAX,
        checked_together_for: 0,
    };
    /// At a low rate few samples must do to keep a file, and memory must stay small.
    pub const LONG: Self = Self {
        unused_for: 60 * SECOND,
        unused_bytes: 16 << 20,
        checked_together_for: 5 * SECOND,
    };
}

/// What is known of a file's functions from one interval to the next.
#[derive(Default)]
pub(crate) enum FunctionList {
    #[default]
    Unread,
    /// Its symbols have been sifted for a few. All of them would take about this many bytes.
    Sifted(usize),
    Whole(Box<SymbolTable>),
}

impl FunctionList {
    fn memory(&self) -> usize {
        match self {
            Self::Whole(table) => table.memory(),
            _ => 0,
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

pub(crate) struct Loaded {
    pub opened: Opened,
    /// When the file was last seen to be unchanged.
    pub checked: u64,
    pub last_used: u64,
    /// When a process last needed it.
    pub last_placed: u64,
    pub sought_debug_file: bool,
    /// The build id in hex.
    pub build_id: String,
    /// The paths under which the capture knows it.
    pub paths: Vec<Rc<[u8]>>,
    pub hits: HitMap,
    /// The symbols of a fresh file, which are read without waiting for the end of the recording.
    pub symbols: Option<Ticket<Option<SymbolList>>>,
    pub listing: FunctionList,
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

pub(crate) struct Files {
    pub loaded: FxHashMap<FileId, Loaded>,
    /// Fresh files whose symbols are yet to be read.
    pub fresh: VecDeque<FileId>,
    by_key: FxHashMap<Key, FileId>,
    chunks: FxHashMap<(FileId, u64), Vec<u8>>,
    /// How many files each device has, as `stat` numbers it.
    devices: FxHashMap<u64, usize>,
    last_id: FileId,
    retention: Retention,
    /// Whether their sampled functions are to be named.
    are_named: bool,
}

impl Files {
    pub fn new(retention: Retention, are_named: bool) -> Self {
        Self {
            loaded: FxHashMap::default(),
            fresh: VecDeque::new(),
            by_key: FxHashMap::default(),
            chunks: FxHashMap::default(),
            devices: FxHashMap::default(),
            last_id: 0,
            retention,
            are_named,
        }
    }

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
                && time.saturating_sub(loaded.last_placed) < self.retention.checked_together_for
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

    pub fn add(&mut self, opened: Opened, checked: u64) -> FileId {
        let is_fresh = self.are_named && opened.is_fresh();
        *self.devices.entry(opened.version.device).or_default() += 1;
        let image = opened.image.as_ref();
        let loaded = Loaded {
            checked,
            last_used: checked,
            last_placed: 0,
            sought_debug_file: false,
            build_id: hex(image.map_or(&[], |it| &it.build_id[..])),
            paths: Vec::new(),
            symbols: None,
            listing: FunctionList::Unread,
            last_named: checked,
            hits: image
                .filter(|_| self.are_named)
                .map(HitMap::covering)
                .unwrap_or_default(),
            opened,
        };
        self.last_id = (self.last_id + 1) % FIRST_GENERATED;
        self.loaded.insert(self.last_id, loaded);
        self.fresh.extend(is_fresh.then_some(self.last_id));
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
    pub fn expired(&self, now: u64) -> Vec<FileId> {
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
        let (oldest, mut room) = (self.retention.unused_for, self.retention.unused_bytes);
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
            if now.saturating_sub(loaded.last_named) >= self.retention.unused_for {
                loaded.listing = FunctionList::Unread;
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
