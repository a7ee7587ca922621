//! The sender: a copy of this program without privilege, which alone talks to the network.
//!
//! It gets finished requests from the reader. No capture and no stack's bytes come near it.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, fchown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::libc;
use unspool_reader::IGNORED;
use unspool_sandbox::{Filter, privilege};
use ureq::http::Uri;

use crate::metrics::Metrics;
use crate::outbox::Outbox;
use crate::protocol::Protocol;
use crate::store::Store;
use crate::upload::Upload;

/// Its `argv[0]`. The arguments of `watch` follow.
pub const SENDER_NAME: &str = "unspool-sender";
/// In the folder of captures.
const OUTBOX: &str = "outbox";
/// At the end, what is waiting gets this long to go out.
const LAST_CALL: Duration = Duration::from_secs(5);
const MAX_ERROR: u64 = 4096;

/// A running sender. Dropping this waits for it, and it ends once its socket is closed.
pub struct Sender(Child);

impl Sender {
    /// Returns once it has read its settings and given up its privilege, with the way to it.
    pub fn start(job: impl Iterator<Item = OsString>) -> anyhow::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(SENDER_NAME)
            .args(job)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null());
        unspool_sys::child::ignore_signals(&mut command, IGNORED.map(|it| it as i32).into());
        let sender = Self(
            command
                .spawn()
                .context("cannot start the process that sends the profiles")?,
        );
        drop(command);
        let mut said = String::new();
        (&ours).take(MAX_ERROR).read_to_string(&mut said)?;
        match &said[..] {
            "\n" => Ok((sender, ours.into())),
            "" => bail!("the process that sends the profiles ended at its start"),
            cause => bail!("{cause}"),
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Opens a folder, and gives it to the account that this process will have.
fn adopt(path: &Path) -> io::Result<File> {
    let folder = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(path)?;
    let owner = nix::unistd::geteuid()
        .is_root()
        .then(|| privilege::unprivileged_account().0.as_raw());
    fchown(&folder, owner, None).map(|()| folder)
}

/// Makes the outbox the working folder, so that it can be used although the one above it is root's alone.
fn enter_outbox(dir: &Path, stores: &[Store]) -> anyhow::Result<File> {
    let path = dir.join(OUTBOX);
    let _ = DirBuilder::new().mode(0o700).create(&path);
    let folder = adopt(&path)?;
    // The last run's sender may still be at its last call.
    folder.lock()?;
    nix::unistd::fchdir(&folder)?;
    // It may have had another account.
    stores
        .iter()
        .for_each(|it| drop(adopt(it.protocol.name().as_ref())));
    Ok(folder)
}

/// What the sender is to do.
pub struct Destinations {
    /// Each with the address of its requests.
    pub stores: Vec<(Protocol, Uri)>,
    /// Where to serve metrics.
    pub metrics: Option<SocketAddr>,
    /// The folder of captures.
    pub dir: Option<PathBuf>,
}

impl Destinations {
    fn prepare(
        self,
        say: fn(&str),
        warn: fn(&str),
    ) -> anyhow::Result<(Arc<Metrics>, Option<File>)> {
        let _ = nix::sys::prctl::set_name(c"unspool-sender");
        unspool_sys::fd::close_untaken()?;
        let stores = self
            .stores
            .into_iter()
            .map(|(protocol, url)| Store::new(protocol, url));
        let stores = stores
            .collect::<Result<Vec<_>, _>>()
            .map_err(anyhow::Error::msg)?;
        let listener = self.metrics.map(|address| {
            TcpListener::bind(address).with_context(|| format!("cannot serve metrics at {address}"))
        });
        let listener = listener.transpose()?;
        if let Some(listener) = &listener {
            say(&format!(
                "Metrics are at http://{}/metrics",
                listener.local_addr()?
            ));
        }
        let dir = self.dir.as_ref().filter(|_| !stores.is_empty());
        let lock = dir
            .map(|it| {
                enter_outbox(it, &stores)
                    .with_context(|| format!("cannot use {}", it.join(OUTBOX).display()))
            })
            .transpose()?;
        // As for the reader, root in a container with one user is left with no rights.
        let _ = privilege::leave_root();
        privilege::seal()
            .and_then(|()| Filter::install_for_network())
            .context("cannot confine the sender")?;
        let open = |store: Store| {
            let folder = lock
                .as_ref()
                .map(|_| Path::new(store.protocol.name()).to_owned());
            let _ = folder
                .as_ref()
                .map(|it| DirBuilder::new().mode(0o700).create(it));
            Outbox::new(store, folder, warn)
        };
        let metrics = Arc::new(Metrics::new(stores.into_iter().map(open).collect()));
        listener
            .map(|it| Arc::clone(&metrics).serve(it))
            .transpose()?;
        Ok((metrics, lock))
    }

    /// The whole of the sender.
    pub fn send(self, say: fn(&str), warn: fn(&str)) -> anyhow::Result<()> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let prepared = self.prepare(say, warn);
        write!(
            socket,
            "{}",
            prepared
                .as_ref()
                .map_or_else(|cause| format!("{cause:#}"), |_| "\n".into())
        )?;
        socket.shutdown(std::net::Shutdown::Write)?;
        let Ok((metrics, _lock)) = prepared else {
            return Ok(());
        };
        let (done, all_done) = mpsc::channel::<()>();
        for number in 0..metrics.outboxes.len() {
            let (metrics, done) = (Arc::clone(&metrics), done.clone());
            thread::Builder::new()
                .spawn(move || (metrics.outboxes[number].deliver(), drop(done)))?;
        }
        while let Some(upload) = Upload::read(&mut socket) {
            metrics.count(&upload);
            (metrics.outboxes.iter().zip(upload.requests))
                .try_for_each(|(outbox, body)| outbox.push(body.into_vec()))?;
        }
        metrics.outboxes.iter().for_each(Outbox::close);
        drop(done);
        let deadline = Instant::now() + LAST_CALL;
        let _ = all_done.recv_timeout(LAST_CALL);
        metrics.outboxes.iter().for_each(Outbox::abandon);
        ensure!(
            Instant::now() < deadline,
            "a store has not answered the last request, which may be lost"
        );
        Ok(())
    }
}
