//! The captures in a watch's folder. Each is named after the time at which its interval ended.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// In UTC, and followed by `.zst` or `.gz` if it is compressed. No file with another name is ever read or removed.
pub const NAME: &str = "%Y-%m-%dT%H-%M-%S%.3fZ.syscap";

/// One interval.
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
