//! The executable mappings of one process.

use std::ops::{Deref, Range};
use std::rc::Rc;

use unspool_broker::protocol::Inode;
use unspool_capture::Map;
use unspool_perf::record::{self, FileIdentity};

use super::spans::{Span, Spans};

/// Twice the kernel's usual limit on mappings of all kinds.
const MAX_MAPPINGS: usize = 1 << 17;
/// .NET keeps its generated code in this, to have it writable at other addresses.
const DOUBLE_MAPPED: &[u8] = b"/memfd:doublemapper";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MappingKind {
    File,
    /// The file that the process executed, which it never unmaps.
    Program,
    Vdso,
    Generated,
    /// Anonymous memory beside another part of the file, so perhaps the file's code, moved onto
    /// huge pages. The mapping's offset is that of the neighbour, which starts at this address.
    Beside(u64),
}

impl MappingKind {
    pub fn of_path(path: &[u8]) -> Self {
        if path == b"[vdso]" {
            Self::Vdso
        } else if Map::is_anonymous(path) || path.starts_with(DOUBLE_MAPPED) {
            Self::Generated
        } else {
            Self::File
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub origin: MappingKind,
    pub path: Rc<[u8]>,
    pub inode: Option<Inode>,
    /// Tells inodes with one number apart, if they were made at different times. `/proc` gives 0.
    pub generation: u64,
    pub build_id: Option<Rc<[u8]>>,
    /// When it was made, or first seen.
    pub time: u64,
}

impl Mapping {
    pub fn of_record(map: &record::MapRecord<'_>, time: u64) -> Self {
        let (inode, generation, build_id) = match map.identity {
            FileIdentity::Inode {
                major,
                minor,
                inode: number,
                generation,
            } => (
                Some(Inode {
                    major,
                    minor,
                    number,
                }),
                generation,
                None,
            ),
            FileIdentity::BuildId(id) => (None, 0, Some(id.into())),
            FileIdentity::Unknown => (None, 0, None),
        };
        Self {
            start: map.start,
            end: map.end,
            offset: map.offset,
            origin: MappingKind::of_path(map.path),
            path: map.path.into(),
            inode,
            generation,
            build_id,
            time,
        }
    }

    /// Whether its inode's numbers may also be another file's, as on btrfs and overlayfs. Those of
    /// a block device are not.
    pub fn may_need_view(&self) -> bool {
        !matches!(self.origin, MappingKind::Generated | MappingKind::Vdso)
            && self.inode.is_none_or(|it| it.major == 0)
    }

    fn base(&self) -> u64 {
        self.start.wrapping_sub(self.offset)
    }

    /// Whether both put the same bytes at the same addresses, where they overlap.
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self.origin, other.origin) {
            (MappingKind::Generated, MappingKind::Generated)
            | (MappingKind::Vdso, MappingKind::Vdso) => true,
            (MappingKind::Generated, _) | (_, MappingKind::Generated) => false,
            (mine, theirs) => {
                let same_file = match (self.inode, other.inode) {
                    (Some(mine), Some(theirs)) => mine.number == theirs.number,
                    _ => self.path == other.path,
                };
                let moved = matches!(mine, MappingKind::Beside(_))
                    || matches!(theirs, MappingKind::Beside(_));
                same_file && (moved || self.base() == other.base())
            }
        }
    }

    fn part(&self, range: Range<u64>) -> Self {
        let skipped = if matches!(self.origin, MappingKind::Beside(_)) {
            0
        } else {
            range.start - self.start
        };
        Self {
            start: range.start,
            end: range.end,
            offset: self.offset.wrapping_add(skipped),
            ..self.clone()
        }
    }
}

impl Span for Mapping {
    fn range(&self) -> Range<u64> {
        self.start..self.end
    }
}

/// A forked child shares them with its parent until either changes them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mappings(Rc<Spans<Mapping>>);

impl Deref for Mappings {
    type Target = Spans<Mapping>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Mappings {
    /// Adds a mapping in place of whatever was there, as `mmap` does.
    pub fn insert(&mut self, new: Mapping) {
        let has_room = self.len() < MAX_MAPPINGS;
        let spans = Rc::make_mut(&mut self.0);
        while let Some(old) = spans.take_one(&new.range()) {
            let rests = [old.start..new.start, new.end..old.end];
            for rest in rests.into_iter().filter(|it| has_room && !it.is_empty()) {
                spans.insert(old.part(rest));
            }
        }
        if has_room {
            spans.insert(new);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, range: Range<u64>, offset: u64) -> Mapping {
        let path = path.as_bytes().into();
        Mapping {
            start: range.start,
            end: range.end,
            offset,
            origin: MappingKind::File,
            path,
            inode: None,
            generation: 0,
            build_id: None,
            time: 0,
        }
    }

    #[test]
    fn a_new_mapping_cuts_a_hole_and_leaves_a_forked_copy_alone() {
        let mut parent = Mappings::default();
        parent.insert(file("/a", 0x1000..0x9000, 0x100));
        let child = parent.clone();
        parent.insert(file("/b", 0x3000..0x5000, 0));
        let pieces = [
            file("/a", 0x1000..0x3000, 0x100),
            file("/b", 0x3000..0x5000, 0),
            file("/a", 0x5000..0x9000, 0x4100),
        ];
        assert!(parent.all().eq(&pieces));
        assert!(child.all().eq(&[file("/a", 0x1000..0x9000, 0x100)]));
        assert_eq!(
            (parent.at(0xfff), parent.at(0x9000), parent.at(0x4fff)),
            (None, None, Some(&pieces[1]))
        );
    }
}
