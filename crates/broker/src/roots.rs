//! The root folders of processes, kept for a while after the processes are gone.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::stat::fstat;

use crate::proc::TaskFolder;

/// The most mount namespaces that one recording keeps alive.
const MAX_ROOTS: usize = 16;
/// A kept namespace keeps its file systems mounted, so it is soon let go.
const KEPT_FOR: Duration = Duration::from_secs(5);

pub(crate) struct MountRoot {
    pub folder: OwnedFd,
    /// Without this the mounts below the folder are detached when the last process exits.
    _namespace: OwnedFd,
    namespace_id: u64,
}

impl MountRoot {
    pub fn of(task: &TaskFolder) -> Option<Arc<Self>> {
        let namespace = task.file("ns/mnt")?;
        let namespace_id = fstat(&namespace).ok()?.st_ino;
        Some(Arc::new(Self {
            folder: task.locate("root")?,
            _namespace: namespace,
            namespace_id,
        }))
    }
}

/// The roots last seen, newest first.
#[derive(Default)]
pub(crate) struct RecentRoots(VecDeque<(Arc<MountRoot>, Instant)>);

impl RecentRoots {
    pub fn add(&mut self, root: Arc<MountRoot>) {
        self.0
            .retain(|(kept, _)| kept.namespace_id != root.namespace_id);
        self.0.truncate(MAX_ROOTS - 1);
        self.0.push_front((root, Instant::now()));
    }

    pub fn expire(&mut self) {
        self.0.retain(|(_, seen)| seen.elapsed() < KEPT_FOR);
    }

    pub fn all(&self) -> Vec<Arc<MountRoot>> {
        self.0.iter().map(|(root, _)| Arc::clone(root)).collect()
    }
}
