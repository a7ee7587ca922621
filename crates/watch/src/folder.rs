//! The folder of rolling captures.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use unspool_reader::intervals::{Interval, NAME, list};

/// A capture has this name until it is whole.
const DRAFT: &str = ".draft";

/// The writer's side.
pub struct Folder {
    path: PathBuf,
    _lock: File,
    kept: VecDeque<Interval>,
    size: u64,
    max_age: Duration,
    max_size: u64,
    /// The file that was last handed out, and whether that was to add to the newest capture.
    last: Option<(File, bool)>,
}

impl Folder {
    /// Makes it if need be, and locks it.
    pub fn open(path: &Path, max_age: Duration, max_size: u64) -> io::Result<Self> {
        if path.is_file() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::open(path)?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => io::Error::other("another `unspool watch` has it"),
            TryLockError::Error(cause) => cause,
        })?;
        nix::unistd::access(path, nix::unistd::AccessFlags::W_OK)?;
        let mut kept = VecDeque::from(list(path)?);
        // No watch writes those, so they are the user's.
        kept.retain(|it| it.path.extension() != Some("gz".as_ref()));
        let size = kept.iter().map(|it| it.size).sum();
        let mut this = Self {
            path: path.into(),
            _lock: lock,
            kept,
            size,
            max_age,
            max_size,
            last: None,
        };
        this.make_room(0);
        Ok(this)
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    fn make_room(&mut self, wanted: u64) {
        let is_old = |it: &Interval| it.ended.elapsed().is_ok_and(|age| age >= self.max_age);
        // The newest stays until its successor is whole.
        while self.kept.len() > usize::from(wanted > 0)
            && let Some(oldest) = self
                .kept
                .pop_front_if(|it| self.size + wanted > self.max_size || is_old(it))
        {
            let _ = fs::remove_file(oldest.path);
            self.size -= oldest.size;
        }
    }

    /// A file for so many bytes: the newest capture if they continue it, or else an empty one. A disk
    /// that others have filled costs no older capture.
    pub fn draft(&mut self, size: u64, continues: bool) -> io::Result<File> {
        if size > self.max_size {
            let message = format!("it has {size} bytes: raise --max-size");
            return Err(io::Error::other(message));
        }
        self.make_room(size);
        let file = match continues {
            true => self.last.take().ok_or(io::ErrorKind::NotFound)?.0,
            false => {
                let _ = fs::remove_file(self.path.join(DRAFT));
                let mut options = File::options();
                options.append(true).create_new(true).mode(0o600);
                options.open(self.path.join(DRAFT))?
            }
        };
        self.last.insert((file, continues)).0.try_clone()
    }

    /// Names that file after the present time, or takes back what has been written to it.
    pub fn keep(&mut self, is_whole: bool) -> io::Result<()> {
        let (file, continues) = self.last.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let (draft, size_before) = match self.kept.back() {
            _ if !continues => (self.path.join(DRAFT), 0),
            Some(newest) => (newest.path.clone(), newest.size),
            None => return Err(io::ErrorKind::NotFound.into()),
        };
        match (is_whole, continues) {
            (false, true) => return file.set_len(size_before),
            (false, false) => return fs::remove_file(draft),
            _ => {}
        }
        let now = SystemTime::now();
        // Intervals that have waited come in a rush.
        let next = self
            .kept
            .back()
            .map(|it| it.ended + Duration::from_millis(1));
        let ended = next.filter(|it| {
            it.duration_since(now)
                .is_ok_and(|ahead| ahead.as_secs() == 0)
        });
        let ended = ended.unwrap_or(now);
        let name = Timestamp::try_from(ended)
            .map_err(io::Error::other)?
            .strftime(NAME);
        let path = self.path.join(format!("{name}.zst"));
        let size = file.metadata()?.len();
        fs::rename(draft, &path)?;
        self.kept.pop_back_if(|_| *continues);
        self.kept.push_back(Interval { ended, path, size });
        self.size = self.size - size_before + size;
        self.make_room(0);
        Ok(())
    }
}
