//! The programs that a `perf.data` names. A file that may not be the recorded one is never given.

use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object::{Object, ReadCache};
use rustc_hash::FxHashMap;
use unspool_broker::protocol::{Denial, FileRequest, MappingClaim};
use unspool_engine::Opener;
use unspool_perf::record::{FileIdentity, MapRecord};
use unspool_symbolize::{FileSource, Wish};

#[derive(Clone)]
pub(super) struct Programs {
    pub files: Arc<dyn FileSource + Send>,
    /// By path, as perf has found them when the recording was over.
    pub build_ids: Arc<FxHashMap<Vec<u8>, Vec<u8>>>,
    pub ended: SystemTime,
    pub is_of_this_boot: bool,
}

/// `xx/rest`, as the folders of build ids have it.
fn in_folder(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(
        "{first:02x}/{}",
        String::from_iter(rest.iter().map(|it| format!("{it:02x}")))
    ))
}

impl Programs {
    fn elf(&self, path: impl Into<Vec<u8>>) -> Option<File> {
        Some(self.files.open(&Wish::Elf(path.into(), 0)).ok()?.0)
    }

    /// The file at a path with its inode, if it has not changed since the recording.
    fn unchanged(&self, path: &[u8]) -> Option<(File, u64)> {
        let file = self.elf(path)?;
        let found = file.metadata().ok()?;
        let changed = SystemTime::UNIX_EPOCH.checked_add(Duration::new(
            found.ctime().try_into().ok()?,
            found.ctime_nsec() as u32,
        ))?;
        (changed <= self.ended).then_some((file, found.ino()))
    }

    /// The copy that perf keeps of each file that has samples.
    pub fn cached(&self, path: &[u8], name: &str) -> Option<File> {
        let mut cache = std::env::var_os("HOME")?;
        cache.push(format!(
            "/.debug/.build-id/{}/{name}",
            in_folder(self.build_ids.get(path)?)?
        ));
        self.elf(cache.into_vec())
    }

    /// The inode of the file at a path, if that is the one whose build id perf has read.
    fn inode_of(&self, path: &[u8], build_id: &[u8]) -> Option<u64> {
        let (file, inode) = self.unchanged(path).filter(|_| self.is_of_this_boot)?;
        (object::File::parse(&ReadCache::new(file))
            .ok()?
            .build_id()
            .ok()??
            == build_id)
            .then_some(inode)
    }

    /// The build id of a mapping's path, unless the mapping has one or another file has had that path within the recording.
    /// `inodes` remembers which are there now.
    pub fn identity<'a>(
        &'a self,
        map: &MapRecord<'_>,
        inodes: &mut FxHashMap<&'a [u8], Option<u64>>,
    ) -> Option<FileIdentity<'a>> {
        let (path, build_id) = self.build_ids.get_key_value(map.path)?;
        let present = *inodes
            .entry(path)
            .or_insert_with(|| self.inode_of(path, build_id));
        match map.identity {
            FileIdentity::BuildId(_) => None,
            FileIdentity::Inode { inode, .. } if present.is_some_and(|it| it != inode) => None,
            _ => Some(FileIdentity::BuildId(build_id)),
        }
    }

    /// Without an inode it has a build id, which the engine checks.
    fn mapped(&self, MappingClaim { path, inode, .. }: &MappingClaim) -> Option<File> {
        match inode {
            Some(wanted) => Some(self.unchanged(path).filter(|it| it.1 == wanted.number)?.0),
            None => self.cached(path, "elf").or_else(|| self.elf(&path[..])),
        }
    }
}

impl Opener for Programs {
    fn open(&self, request: &FileRequest) -> Result<Vec<File>, Denial> {
        let file = match request {
            FileRequest::Mapped(claim) => self.mapped(claim),
            FileRequest::Debug { build_id, .. } => in_folder(build_id)
                .and_then(|it| self.elf(format!("/usr/lib/debug/.build-id/{it}.debug"))),
            _ => return Err(Denial::NoSuchProcess),
        };
        file.map(|it| vec![it]).ok_or(Denial::NoSuchFile)
    }
}
