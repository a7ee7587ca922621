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
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use nix::libc;
use unspool_reader::own_copy;
use unspool_sandbox::open::link_to;
use unspool_sandbox::{SyscallFilter, privilege};
use ureq::http::Uri;

use crate::backlog::Shelf;
use crate::metrics::Metrics;
use crate::outbox::Outbox;
use crate::protocol::Protocol;
use crate::resend::{OUTBOX, grant_wishes};
use crate::store::Store;
use crate::upload::Upload;

/// Its `argv[0]`. The arguments of `watch` follow.
pub const SENDER_NAME: &str = "unspool-sender";
/// At the end, what is waiting gets this long to go out.
const LAST_CALL: Duration = Duration::from_secs(5);
const MAX_ERROR: u64 = 4096;

/// A running sender. Dropping this waits for it, and it ends once its socket is closed.
pub struct Sender(Child);

impl Sender {
    /// Returns once it has read its settings and given up its privilege, with the way to it.
    pub fn start(job: impl Iterator<Item = OsString>) -> anyhow::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = own_copy(SENDER_NAME);
        let child = command.args(job).stdin(OwnedFd::from(theirs)).spawn();
        let sender = Self(child.context("cannot start the process that sends the profiles")?);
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
fn enter_outbox(path: &Path, stores: &[Store]) -> anyhow::Result<File> {
    let _ = DirBuilder::new().mode(0o700).create(path);
    let folder = adopt(path)?;
    // The last run's sender may still be at its last call.
    folder.lock()?;
    nix::unistd::fchdir(&folder)?;
    // It may have had another account.
    for own in stores
        .iter()
        .flat_map(|it| adopt(it.protocol.name().as_ref()))
    {
        let below = |it: Shelf| Path::new(&link_to(&own)).join(it.name());
        [Shelf::Refused, Shelf::Unconfirmed]
            .into_iter()
            .for_each(|it| drop(adopt(&below(it))));
    }
    Ok(folder)
}

/// Does what takes privilege, and gives that up. The file holds the lock on the outbox.
fn prepare(
    stores: Vec<(Protocol, Uri)>,
    address: Option<SocketAddr>,
    (dir, room): (Option<&Path>, u64),
    [say, warn]: [fn(&str); 2],
) -> anyhow::Result<(Arc<Metrics>, Option<File>)> {
    let _ = nix::sys::prctl::set_name(c"unspool-sender");
    unspool_sys::fd::close_untaken()?;
    let stores = stores.into_iter().map(|it| Store::new(it.0, it.1));
    let stores = Result::<Vec<_>, _>::from_iter(stores).map_err(anyhow::Error::msg)?;
    let bind = |at| TcpListener::bind(at).with_context(|| format!("cannot serve metrics at {at}"));
    let listener = address.map(bind).transpose()?;
    if let Some(address) = listener.as_ref().map(TcpListener::local_addr) {
        say(&format!("Metrics are at http://{}/metrics", address?));
    }
    let outbox = dir.filter(|_| !stores.is_empty()).map(|it| it.join(OUTBOX));
    let enter =
        |it: &Path| enter_outbox(it, &stores).context(format!("cannot use {}", it.display()));
    let lock = outbox.as_deref().map(enter).transpose()?;
    // As for the reader, root in a container with one user is left with no rights.
    let _ = privilege::leave_root();
    let confined = privilege::seal().and_then(|()| SyscallFilter::install_for_network());
    confined.context("cannot confine the sender")?;
    let mut metrics = Metrics::default();
    for store in stores {
        let folder = lock.is_some().then(|| store.protocol.name().into());
        metrics
            .outboxes
            .push(Outbox::new(store, folder, room, warn));
    }
    let metrics = Arc::new(metrics);
    if let Some((listener, metrics)) = listener.zip(Some(metrics.clone())) {
        thread::Builder::new().spawn(move || metrics.serve(&listener))?;
    }
    Ok((metrics, lock))
}

/// The whole of the sender, for stores with the addresses of their requests, the address at which to
/// serve metrics, and the folder of captures with the bytes that each store may have there.
pub fn send(
    stores: Vec<(Protocol, Uri)>,
    metrics: Option<SocketAddr>,
    outbox: (Option<&Path>, u64),
    say_and_warn: [fn(&str); 2],
) -> anyhow::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (metrics, lock) = match prepare(stores, metrics, outbox, say_and_warn) {
        Ok(prepared) => prepared,
        Err(cause) => return Ok(write!(socket, "{cause:#}")?),
    };
    writeln!(socket)?;
    socket.shutdown(std::net::Shutdown::Write)?;
    let (done, all_done) = mpsc::channel::<()>();
    for number in 0..metrics.outboxes.len() {
        let (metrics, done) = (Arc::clone(&metrics), done.clone());
        thread::Builder::new().spawn(move || (metrics.outboxes[number].deliver(), drop(done)))?;
    }
    while let Some(upload) = Upload::read(&mut socket) {
        metrics.count(&upload);
        lock.iter().for_each(|_| grant_wishes(&metrics.outboxes));
        for (outbox, bodies) in metrics.outboxes.iter().zip(upload.requests) {
            bodies
                .into_iter()
                .try_for_each(|it| outbox.push(it.into_vec()))?;
        }
    }
    metrics.outboxes.iter().for_each(Outbox::close);
    drop(done);
    let deadline = Instant::now() + LAST_CALL;
    let _ = all_done.recv_timeout(LAST_CALL);
    metrics.outboxes.iter().for_each(Outbox::abandon);
    ensure!(
        Instant::now() < deadline,
        "a store has not taken the last requests in time; without --dir they may be lost"
    );
    Ok(())
}
