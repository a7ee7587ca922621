//! A debuginfod client that shares elfutils' cache and settings.
//!
//! The `debuginfod` crate has no time-out, and reports no length for a progress bar.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{env, fs, thread};

use ureq::Agent;
use ureq::tls::{Certificate, TlsConfig};

use crate::elf_file::ElfFile;

/// How long a server may stay silent, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The largest download, unless `DEBUGINFOD_MAXSIZE` says otherwise.
const DEFAULT_MAX_SIZE: u64 = 8 << 30;
/// How long an empty file in the cache stands for "no server has it", as in elfutils.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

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
    /// A server that fails is taken off the list, so that it costs one time-out at most. The lock
    /// also keeps downloads one at a time.
    servers: Mutex<Vec<String>>,
    warnings: Mutex<Vec<String>>,
    cache: PathBuf,
    timeout: Duration,
    max_size: u64,
    agent: OnceLock<Agent>,
    progress: Box<dyn Fn(Download<'_>) + Send + Sync>,
}

enum Piece {
    Length(Option<u64>),
    Bytes(Vec<u8>),
    End,
    NotFound,
}

impl Debuginfod {
    /// A client for `DEBUGINFOD_URLS`, if that names a server.
    pub fn from_environment(
        progress: impl Fn(Download<'_>) + Send + Sync + 'static,
    ) -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        // Words such as `ima:enforcing` are policies, not servers.
        let servers = urls
            .split_whitespace()
            .filter(|word| !word.starts_with("ima:"));
        let servers: Vec<_> = servers
            .map(|url| url.trim_end_matches('/').to_owned())
            .collect();
        let number = |name| {
            env::var(name)
                .ok()?
                .parse()
                .ok()
                .filter(|&number: &u64| number > 0)
        };
        (!servers.is_empty()).then_some(Self {
            servers: Mutex::new(servers),
            warnings: Mutex::default(),
            cache: cache_folder()?,
            timeout: number("DEBUGINFOD_TIMEOUT").map_or(DEFAULT_TIMEOUT, Duration::from_secs),
            max_size: number("DEBUGINFOD_MAXSIZE").unwrap_or(DEFAULT_MAX_SIZE),
            agent: OnceLock::new(),
            progress: Box::new(progress),
        })
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn warn(&self, warning: String) {
        self.warnings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(warning);
    }

    /// `id` is in hex, so it is safe in a path and a URL.
    pub(crate) fn find(&self, id: &str, kind: &str, label: &str) -> Option<ElfFile> {
        let path = self.cache.join(id).join(kind);
        let cached = || {
            ElfFile::open(&path)
                .ok()
                .filter(|file| file.has_build_id(id))
        };
        cached().or_else(|| {
            if !is_recent_miss(&path) {
                self.fetch(id, kind, label, &path);
            }
            cached()
        })
    }

    fn fetch(&self, id: &str, kind: &str, label: &str, path: &Path) {
        let mut servers = self.servers.lock().unwrap_or_else(PoisonError::into_inner);
        if servers.is_empty() {
            return;
        }
        if let Err(error) = fs::create_dir_all(self.cache.join(id)) {
            servers.clear();
            let cache = self.cache.display();
            return self.warn(format!(
                "debuginfod's cache {cache} cannot be written ({error}); set DEBUGINFOD_CACHE_PATH"
            ));
        }
        (self.progress)(Download::Asking(label));
        let (mut found, mut all_answered) = (false, true);
        servers.retain(|server| {
            if found {
                return true;
            }
            let result = self.download(format!("{server}/buildid/{id}/{kind}"), id, path);
            found = result.as_ref().is_ok_and(|&found| found);
            let Err(error) = result else { return true };
            all_answered = false;
            // A URL may hold a password.
            let server = server.rsplit('@').next().unwrap_or_default();
            self.warn(format!(
                "debuginfod server {server} failed for {label} ({error}); --no-debuginfod skips it"
            ));
            error.kind() == io::ErrorKind::InvalidData
        });
        if !found && all_answered {
            let _ = fs::write(path, b"");
        }
        (self.progress)(Download::Ended);
    }

    /// Returns whether the server has the file. The request runs on a thread of its own, which
    /// gives every step one time-out, from the name lookup to each piece of the body.
    fn download(&self, url: String, id: &str, path: &Path) -> io::Result<bool> {
        let agent = self.agent.get_or_init(agent).clone();
        let (sender, pieces) = sync_channel(4);
        thread::Builder::new().spawn(move || {
            if let Err(error) = request(&agent, &url, &sender) {
                let _ = sender.send(Err(error));
            }
        })?;
        let mut file = tempfile::NamedTempFile::new_in(self.cache.join(id))?;
        let (mut received, mut length) = (0, None);
        let invalid = |text: String| Err(io::Error::new(io::ErrorKind::InvalidData, text));
        loop {
            let silent = |_| io::Error::other(format!("no answer in {} s", self.timeout.as_secs()));
            match pieces.recv_timeout(self.timeout).map_err(silent)?? {
                Piece::NotFound => return Ok(false),
                Piece::End => break,
                Piece::Length(stated) => length = stated,
                Piece::Bytes(bytes) => {
                    received += bytes.len() as u64;
                    file.write_all(&bytes)?;
                }
            }
            if received.max(length.unwrap_or(0)) > self.max_size {
                return invalid(format!(
                    "the file is over DEBUGINFOD_MAXSIZE, {} bytes",
                    self.max_size
                ));
            }
            (self.progress)(Download::Received(received, length));
        }
        if !ElfFile::open(file.path()).is_ok_and(|file| file.has_build_id(id)) {
            return invalid("it sent a file without the build id".into());
        }
        file.persist(path)?;
        Ok(true)
    }
}

fn request(agent: &Agent, url: &str, out: &SyncSender<io::Result<Piece>>) -> io::Result<()> {
    let send = |piece| {
        out.send(Ok(piece))
            .map_err(|_| io::Error::other("given up"))
    };
    let body = match agent.get(url).call() {
        Err(ureq::Error::StatusCode(404)) => return send(Piece::NotFound),
        response => response.map_err(io::Error::other)?.into_body(),
    };
    send(Piece::Length(body.content_length()))?;
    let mut body = body.into_reader();
    let mut buffer = vec![0; 128 << 10];
    loop {
        match body.read(&mut buffer)? {
            0 => return send(Piece::End),
            len => send(Piece::Bytes(buffer[..len].to_vec()))?,
        }
    }
}

/// Trusts the system's certificates, since companies run servers under their own authority.
#[allow(
    deprecated,
    reason = "debug files need no post-quantum secrecy; see Cargo.toml"
)]
fn agent() -> Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let tls = TlsConfig::builder()
        .root_certs(
            roots
                .iter()
                .map(|root| Certificate::from_der(root).to_owned())
                .into(),
        )
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let name = concat!("unspool/", env!("CARGO_PKG_VERSION"));
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(name)
        .build()
        .into()
}

fn cache_folder() -> Option<PathBuf> {
    let set = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let old = || Some(env::home_dir()?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
    let caches = || set("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    set("DEBUGINFOD_CACHE_PATH")
        .or_else(old)
        .or_else(|| Some(caches()?.join("debuginfod_client")))
}

fn is_recent_miss(path: &Path) -> bool {
    let empty = path.metadata().ok().filter(|metadata| metadata.len() == 0);
    empty
        .and_then(|it| it.modified().ok()?.elapsed().ok())
        .is_some_and(|age| age < MISS_LIFETIME)
}
