//! The requests that one store lacks: those that wait, and those that are set aside. Each is known by the time that it came.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::Protocol;

/// What has no file.
const MAX_IN_MEMORY: u64 = 16 << 20;
/// A file takes whole blocks.
const BLOCK: u64 = 4096;

/// Where a request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shelf {
    Waiting,
    Sending,
    Refused,
    Unconfirmed,
}

impl Shelf {
    const ALL: [Self; 4] = [
        Self::Waiting,
        Self::Sending,
        Self::Refused,
        Self::Unconfirmed,
    ];

    /// The ending of its files, or the name of its folder.
    pub fn name(self) -> &'static str {
        ["ready", "sending", "refused", "unconfirmed"][self as usize]
    }
}

struct Request {
    size: u64,
    /// Unless it has a file.
    body: Option<Vec<u8>>,
}

pub(crate) struct Backlog {
    /// Where requests outlast the process.
    folder: Option<PathBuf>,
    protocol: Protocol,
    shelves: [BTreeMap<u64, Request>; 4],
    /// The bytes in files and in memory, and the limits of those.
    sizes: [u64; 2],
    room: [u64; 2],
    newest: u64,
}

fn came(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.parse().ok()
}

impl Backlog {
    /// Takes up what an earlier process has left in `folder`, which is this store's alone.
    pub fn open(folder: Option<PathBuf>, protocol: Protocol, room: u64) -> Self {
        let mut this = Self {
            folder,
            protocol,
            shelves: Default::default(),
            sizes: [0; 2],
            room: [room, MAX_IN_MEMORY],
            newest: 0,
        };
        for shelf in Shelf::ALL {
            let Some(folder) = this
                .path(shelf, 0)
                .as_deref()
                .and_then(Path::parent)
                .map(Path::to_owned)
            else {
                break;
            };
            let _ = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder);
            for path in fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.path())
            {
                match (came(&path), path.metadata()) {
                    (Some(came), Ok(file)) if this.path(shelf, came).as_ref() == Some(&path) => {
                        this.insert(
                            shelf,
                            came,
                            Request {
                                size: file.len().next_multiple_of(BLOCK),
                                body: None,
                            },
                        )
                    }
                    _ if path.extension() == Some("part".as_ref()) => drop(fs::remove_file(path)),
                    _ => {}
                }
            }
        }
        this
    }

    pub fn path(&self, shelf: Shelf, came: u64) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(match shelf {
            Shelf::Waiting | Shelf::Sending => format!("{came:020}.{}", shelf.name()),
            _ => format!("{}/{came:020}.{}", shelf.name(), self.protocol.name()),
        }))
    }

    fn insert(&mut self, shelf: Shelf, came: u64, request: Request) {
        self.sizes[usize::from(request.body.is_some())] += request.size;
        self.newest = self.newest.max(came);
        self.shelves[shelf as usize].insert(came, request);
    }

    fn take(&mut self, shelf: Shelf, came: u64) -> Option<Request> {
        self.shelves[shelf as usize]
            .remove(&came)
            .inspect(|it| self.sizes[usize::from(it.body.is_some())] -= it.size)
    }

    /// Oldest first, each with whether it has a file.
    pub fn on(&self, shelf: Shelf) -> impl ExactSizeIterator<Item = (u64, bool)> {
        self.shelves[shelf as usize]
            .iter()
            .map(|it| (*it.0, it.1.body.is_none()))
    }

    pub fn bytes_on(&self, shelf: Shelf) -> u64 {
        self.shelves[shelf as usize]
            .values()
            .map(|it| it.size)
            .sum()
    }

    pub fn add(&mut self, now: u64, body: Vec<u8>) {
        let (came, size) = (
            now.max(self.newest + 1),
            (body.len() as u64).next_multiple_of(BLOCK),
        );
        let save = |path: PathBuf| {
            let draft = path.with_extension("part");
            fs::write(&draft, &body)
                .and_then(|()| fs::rename(&draft, path))
                .inspect_err(|_| drop(fs::remove_file(&draft)))
                .ok()
        };
        let body = self
            .path(Shelf::Waiting, came)
            .and_then(save)
            .is_none()
            .then_some(body);
        self.insert(Shelf::Waiting, came, Request { size, body });
    }

    pub fn body(&self, shelf: Shelf, came: u64) -> Option<Vec<u8>> {
        let in_file = || {
            fs::read(self.path(shelf, came)?)
                .ok()
                .filter(|it| !it.is_empty())
        };
        self.shelves[shelf as usize]
            .get(&came)?
            .body
            .clone()
            .or_else(in_file)
    }

    pub fn remove(&mut self, shelf: Shelf, came: u64) {
        self.take(shelf, came)
            .filter(|it| it.body.is_none())
            .and_then(|_| fs::remove_file(self.path(shelf, came)?).ok());
    }

    /// If its file cannot be renamed the file goes, so that a later run cannot send it again.
    pub fn shift(&mut self, came: u64, from: Shelf, to: Shelf) {
        let Some(mut request) = self.take(from, came) else {
            return;
        };
        if let Some((old, new)) = self
            .path(from, came)
            .zip(self.path(to, came))
            .filter(|_| request.body.is_none())
            && fs::rename(&old, new).is_err()
        {
            request.body = fs::read(&old).ok();
            let _ = fs::remove_file(old);
        }
        self.insert(to, came, request);
    }

    /// Drops the oldest request if there are too many bytes, and says whether it has.
    pub fn shed(&mut self) -> bool {
        let is_over = |it: &Request| {
            self.sizes[usize::from(it.body.is_some())] > self.room[usize::from(it.body.is_some())]
        };
        let is_full = self.sizes.iter().zip(self.room).any(|it| *it.0 > it.1);
        let shelves = Shelf::ALL
            .into_iter()
            .filter(|&it| is_full && it != Shelf::Sending);
        let oldest = shelves
            .filter_map(|shelf| {
                Some((
                    *self.shelves[shelf as usize]
                        .iter()
                        .find(|it| is_over(it.1))?
                        .0,
                    shelf,
                ))
            })
            .min_by_key(|it| it.0);
        oldest
            .inspect(|&(came, shelf)| self.remove(shelf, came))
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_outlasts_the_process_and_the_oldest_goes_when_there_is_no_room() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Backlog::open(Some(folder.path().into()), Protocol::Otlp, 4 * BLOCK);
        let mut backlog = open();
        (1..=6).for_each(|it| backlog.add(1, vec![it; 100]));
        for (came, shelf) in [
            (1, Shelf::Refused),
            (2, Shelf::Sending),
            (4, Shelf::Refused),
            (5, Shelf::Unconfirmed),
        ] {
            backlog.shift(came, Shelf::Waiting, shelf);
        }
        assert_eq!([(); 3].map(|()| backlog.shed()), [true, true, false]);
        let backlog = open();
        let firsts = Shelf::ALL.map(|shelf| {
            Vec::from_iter(
                backlog
                    .on(shelf)
                    .map(|it| backlog.body(shelf, it.0).unwrap()[0]),
            )
        });
        assert_eq!(firsts, [[6], [2], [4], [5]]);
    }
}
