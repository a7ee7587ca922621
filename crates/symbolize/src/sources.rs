//! The text of the source files that frames name.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use crate::clock::WALL_TIME_ERROR;
use crate::{NameOptions, Wish};

/// SQLite's one file has 9 MiB.
const MAX_FILE: u64 = 64 << 20;
/// Past this many bytes, the files that have been read are let go of.
const MAX_KEPT: usize = 128 << 20;

/// A source file.
pub struct Text {
    /// Its lines.
    pub lines: Vec<Vec<u8>>,
    /// Where it was found, with no links.
    pub path: Vec<u8>,
    /// Whether that is not where it is named.
    pub is_elsewhere: bool,
    modified: Option<SystemTime>,
}

impl Text {
    /// Whether it has been written after a time, which a capture may have rounded down.
    pub fn is_newer_than(&self, time: SystemTime, is_rounded: bool) -> bool {
        let latest = time.checked_add(WALL_TIME_ERROR * u32::from(is_rounded));
        (self.modified.zip(latest)).is_some_and(|(modified, latest)| modified > latest)
    }
}

/// The files that have been asked for.
#[derive(Default)]
pub struct Sources {
    known: FxHashMap<String, Result<Text, String>>,
    size: usize,
}

fn read(path: &Path, options: &NameOptions) -> io::Result<Text> {
    let wish = Wish::Source(path.as_os_str().as_bytes().into());
    let (file, path) = options.files.open(&wish)?;
    let (modified, mut bytes) = (file.metadata()?.modified().ok(), Vec::new());
    file.take(MAX_FILE).read_to_end(&mut bytes)?;
    let lines = bytes.split_inclusive(|&it| it == b'\n');
    let lines = lines.map(|it| it.trim_ascii_end().into()).collect();
    Ok(Text {
        lines,
        path,
        is_elsewhere: false,
        modified,
    })
}

impl Sources {
    /// The file, or words on why there is none that read on from its name. It is sought where it is
    /// named, and by ever shorter ends of its path in each folder of the options.
    pub fn get(&mut self, path: &str, options: &NameOptions) -> Result<&Text, &str> {
        if !self.known.contains_key(path) {
            if self.size > MAX_KEPT {
                *self = Self::default();
            }
            let (named, folders) = (Path::new(path), &options.debug_dirs);
            let ends = (0..named.iter().count())
                .map(|skipped| PathBuf::from_iter(named.iter().skip(skipped)))
                .filter(|it| it.is_relative());
            let others = ends.flat_map(|end| folders.iter().map(move |folder| folder.join(&end)));
            let mut elsewhere = others.flat_map(|it| read(&it, options)).map(|it| Text {
                is_elsewhere: true,
                ..it
            });
            let found = read(named, options).or_else(|cause| elsewhere.next().ok_or(cause));
            let lines = found.iter().flat_map(|it| &it.lines);
            self.size += lines.map(|it| it.len() + 24).sum::<usize>();
            let found = found.map_err(|cause| match cause.kind() {
                io::ErrorKind::NotFound => {
                    "is missing; --debug-dir can point to a copy of the source".into()
                }
                _ => format!("cannot be read ({cause})"),
            });
            self.known.insert(path.into(), found);
        }
        self.known[path].as_ref().map_err(String::as_str)
    }
}
