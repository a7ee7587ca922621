//! A debuginfod client that shares elfutils' cache and settings. It parses no file that it gets.
//!
//! The `debuginfod` crate has no time-out, and reports no length for a progress bar.

mod proxy;
mod request;
mod settings;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Artifact, Order, hex};
use request::Received;
use settings::ServerSettings;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The proxy that the environment names for a URL, by curl's rules.
pub fn proxy_for(url: &ureq::http::Uri) -> Result<Option<ureq::Proxy>, String> {
    proxy::for_url(url, settings::variable)
}

/// The most warnings about one file, and the most bytes of each.
const MAX_WARNINGS: usize = 8;
const MAX_WARNING_LEN: usize = 800;

/// How far a download has come.
#[derive(Clone, Copy, Debug)]
pub enum Download<'a> {
    /// The servers are being asked about the file at this path.
    Asking(&'a str),
    /// So many bytes have arrived, of so many if the server said.
    Received(u64, Option<u64>),
    /// It is over, with a file or without.
    Ended,
}

/// Fetches debug files by build id.
pub struct Debuginfod {
    settings: ServerSettings,
    /// A server that cannot be reached is taken off the list, so that it costs one time-out at
    /// most. The lock also keeps downloads one at a time.
    working: Mutex<Vec<String>>,
    progress: Box<dyn Fn(Download<'_>) + Send + Sync>,
}

type Accepts<'a> = &'a mut dyn FnMut(File) -> bool;

/// Why a server gave no file.
enum Failure {
    Status(u16),
    /// It may do better with another.
    OfFile(String),
    OfServer(io::Error),
}

impl<E: Into<io::Error>> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self::OfServer(cause.into())
    }
}

impl Debuginfod {
    /// A client for `DEBUGINFOD_URLS`, if that names a server.
    pub fn from_environment(
        progress: impl Fn(Download<'_>) + Send + Sync + 'static,
    ) -> Option<Self> {
        let settings = ServerSettings::from_environment()?;
        Some(Self {
            working: Mutex::new(settings.servers.clone()),
            settings,
            progress: Box::new(progress),
        })
    }

    /// One that asks no server, and has only what is in the cache.
    pub fn offline(mut self) -> Self {
        self.working = Mutex::default();
        self
    }

    pub(crate) fn find(&self, order: &Order, accepts: Accepts<'_>) -> Vec<String> {
        let name = match order.artifact {
            Artifact::DebugInfo => "debuginfo",
            Artifact::Executable => "executable",
        };
        let name = format!("{}/{name}", hex(&order.id));
        let path = self.settings.cache.join(&name);
        if order.id.is_empty()
            || self.is_recent_miss(&path)
            || File::open(&path).is_ok_and(&mut *accepts)
        {
            return Vec::new();
        }
        let mut warnings = self.fetch(&name, &order.label, &path, accepts);
        warnings.truncate(MAX_WARNINGS);
        for warning in &mut warnings {
            warning.truncate(warning.floor_char_boundary(MAX_WARNING_LEN));
        }
        warnings
    }

    fn is_recent_miss(&self, path: &Path) -> bool {
        let empty = path.metadata().ok().filter(|metadata| metadata.len() == 0);
        let age = empty.and_then(|it| it.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age < self.settings.miss_lifetime)
    }

    fn fetch(&self, name: &str, label: &str, path: &Path, accepts: Accepts<'_>) -> Vec<String> {
        let mut working = self.working.lock().unwrap_or_else(PoisonError::into_inner);
        if working.is_empty() {
            return Vec::new();
        }
        if let Err(error) = fs::create_dir_all(path.with_file_name("")) {
            working.clear();
            let cache = self.settings.cache.display();
            return vec![format!(
                "debuginfod's cache {cache} cannot be written ({error}); set DEBUGINFOD_CACHE_PATH"
            )];
        }
        (self.progress)(Download::Asking(label));
        let (mut warnings, mut misses) = (Vec::new(), 0);
        for server in working.clone() {
            let url = format!("{server}/buildid/{name}");
            let cause = match self.retry(|| self.download(&url, path, accepts)) {
                Ok(()) => break,
                Err(Failure::Status(404)) => {
                    misses += 1;
                    continue;
                }
                Err(Failure::Status(status)) => format!("HTTP status {status}"),
                Err(Failure::OfFile(cause)) => cause,
                Err(Failure::OfServer(cause)) => {
                    working.retain(|other| *other != server);
                    cause.to_string()
                }
            };
            // A URL may hold a password.
            let server = server.rsplit('@').next().unwrap_or_default();
            warnings.push(format!(
                "debuginfod server {server} failed for {label} ({cause}); --no-debuginfod skips it"
            ));
        }
        if misses == self.settings.servers.len() {
            let _ = fs::remove_file(path);
            let _ = File::create_new(path);
        }
        (self.progress)(Download::Ended);
        warnings
    }

    fn retry(&self, mut download: impl FnMut() -> Result<(), Failure>) -> Result<(), Failure> {
        for _ in 0..self.settings.retries {
            match download() {
                Err(Failure::Status(500..)) => std::thread::sleep(RETRY_PAUSE),
                result => return result,
            }
        }
        download()
    }

    fn download(&self, url: &str, path: &Path, accepts: Accepts<'_>) -> Result<(), Failure> {
        let settings = &self.settings;
        let (timeout, max_time, max_size) =
            (settings.timeout, settings.max_time, settings.max_size);
        let refuse = |why: &str| Err(Failure::OfFile(why.into()));
        let silence = |_| io::Error::other(format!("no answer in {} s", timeout.as_secs()));
        let (pieces, began) = (request::start(url.into())?, Instant::now());
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        let (mut received, mut length) = (0, None);
        loop {
            let piece = pieces.recv_timeout(timeout.min(max_time.saturating_sub(began.elapsed())));
            if began.elapsed() >= max_time {
                return refuse("it took longer than DEBUGINFOD_MAXTIME");
            }
            match piece.map_err(silence)?? {
                Received::Status(status) => return Err(Failure::Status(status)),
                Received::End => break,
                Received::Length(stated) => length = stated,
                Received::Bytes(bytes) => {
                    received += bytes.len() as u64;
                    file.write_all(&bytes)?;
                }
            }
            if received.max(length.unwrap_or(0)) > max_size {
                let why = format!("the file is over DEBUGINFOD_MAXSIZE, {max_size} bytes");
                return refuse(&why);
            }
            (self.progress)(Download::Received(received, length));
        }
        if !accepts(File::open(file.path())?) {
            return refuse("it sent a file without the build id");
        }
        file.persist(path)?;
        Ok(())
    }
}
