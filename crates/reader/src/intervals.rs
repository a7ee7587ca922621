//! The captures in a watch's folder. Each is named after the time at which its last interval ended.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// In UTC, and followed by `.zst` or `.gz` if it is compressed. No file with another name is ever read or removed.
pub const NAME: &str = "%Y-%m-%dT%H-%M-%S%.3fZ.syscap";

/// One file, with one interval or several.
pub struct Interval {
    /// When it ended.
    pub ended: SystemTime,
    /// Its file.
    pub path: PathBuf,
    /// The bytes of that.
    pub size: u64,
}

/// The captures in a folder, oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<Interval>> {
    let kept = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let plain = name.strip_suffix(".zst").or(name.strip_suffix(".gz"));
        let ended = DateTime::strptime(NAME, plain.unwrap_or(&name)).ok()?;
        let size = entry.metadata().ok().filter(|it| it.is_file())?.len();
        Some(Interval {
            ended: TimeZone::UTC.to_timestamp(ended).ok()?.into(),
            path: entry.path(),
            size,
        })
    };
    let mut all = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(kept));
    all.sort_by_key(|it| (it.ended, std::cmp::Reverse(it.size)));
    Ok(all)
}

/// A file with the path that it had.
pub type OpenInterval = (PathBuf, File);

/// As [`list`], with the newest one open. A watch renames that with each interval.
pub fn list_with_newest(folder: &Path) -> io::Result<(Vec<Interval>, Option<OpenInterval>)> {
    const ATTEMPTS: usize = 4;
    let newest = |all: &[Interval]| all.last().map(|it| it.path.clone());
    let mut all = list(folder)?;
    for _ in 0..ATTEMPTS {
        let path = newest(&all);
        let file = path.as_ref().and_then(|it| File::open(it).ok());
        all = list(folder)?;
        if newest(&all) == path {
            return Ok((all, path.zip(file)));
        }
    }
    Ok((all, None))
}
