//! Answering an unwinder's requests.

use std::io;
use std::os::fd::OwnedFd;

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use unspool_perf::bpf_outputs::{Collector, Scanner};
use unspool_perf::tasks;

use crate::budget::RequestBudget;
use crate::inspectors::{CENSUS, INSPECT, Inspectors};
use crate::proc::TaskFolder;
use crate::protocol::{
    Channel, Denial, FileRequest, MAX_ANCESTORS, MAX_LOOKS, MAX_SITES, MAX_USAGES, MappingClaim,
    ProcFile, Reply,
};
use crate::roots::{MountRoot, RecentRoots};
use crate::scope::{Requester, Scope, ScopeGate};
use crate::{Prober, UnwinderProgram, cgroups, files, look, runtime_files, vdso32};

/// How many requests of one recording can be under way, and so how many stalled file systems it
/// takes to hold up all of them.
pub const CHANNELS: usize = 6;
/// The most channel threads in this process, counting those that a stalled file system still holds.
const MAX_THREADS: usize = 1024;
/// The most targets whose roots are kept for the whole recording.
const MAX_TARGET_ROOTS: usize = 4;
/// The pause before a refusal for want of budget, so that a flood costs little.
const OVER_BUDGET_PAUSE: Duration = Duration::from_millis(10);

/// Each channel's thread holds a clone.
static THREADS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file for what is too long for a message.
pub(crate) fn as_file(answer: &impl serde::Serialize) -> Option<OwnedFd> {
    files::in_memory("answer", &postcard::to_stdvec(answer).ok()?)
}

/// What one recording's channels share.
pub struct FileServer {
    gate: ScopeGate,
    /// Whether the stacks of sleeping threads may be asked for.
    gives_looks: bool,
    /// Set if probes are wanted, and has the prober if there can be any.
    pub(crate) prober: OnceLock<Option<Prober>>,
    inspectors: Mutex<Inspectors>,
    /// The BPF program, which gets its deferred probes at the first sign of their runtime.
    pub(crate) collector: OnceLock<Arc<Collector>>,
    pub(crate) scanner: OnceLock<Scanner>,
    budget: Mutex<RequestBudget>,
    recent_roots: Mutex<RecentRoots>,
    /// The targets' roots, then the machine's, then ours, which a unit's hardening may have changed.
    lasting_roots: Vec<Arc<MountRoot>>,
}

impl FileServer {
    /// A server for a recording that begins now.
    pub fn new(
        scope: Scope,
        owner: Requester,
        gives_looks: bool,
        inspector: UnwinderProgram,
    ) -> Arc<Self> {
        let gate = ScopeGate::new(scope, owner);
        let targets = gate.targets().iter().copied().take(MAX_TARGET_ROOTS);
        let pids = targets.chain([1, std::process::id() as i32]);
        let roots = pids.filter_map(|pid| MountRoot::of(&TaskFolder::open(pid)?));
        Arc::new(Self {
            lasting_roots: roots.collect(),
            gate,
            gives_looks,
            prober: OnceLock::new(),
            inspectors: Mutex::new(Inspectors::new(inspector)),
            collector: OnceLock::new(),
            scanner: OnceLock::new(),
            budget: Mutex::new(RequestBudget::new(Instant::now())),
            recent_roots: Mutex::default(),
        })
    }

    /// Serves a channel on a thread of its own, until it closes or `on_breach` has been told how
    /// the unwinder broke the protocol.
    pub fn spawn_channel(
        self: &Arc<Self>,
        channel: Channel,
        on_breach: impl FnOnce(io::Error) + Send + 'static,
    ) -> io::Result<()> {
        let (server, slot) = (Arc::clone(self), Arc::clone(&THREADS));
        if Arc::strong_count(&slot) - 1 > MAX_THREADS {
            let remedy = "too many opens are stuck: unmount the stalled file system";
            return Err(io::Error::other(remedy));
        }
        let serve = move || {
            let _slot = slot;
            // The unwinder's rings fill while it waits for an answer.
            unspool_sys::runtime::try_raise_priority(crate::PRIORITY_STEPS);
            match server.serve(&channel) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => on_breach(error),
                _ => {}
            }
        };
        let thread = std::thread::Builder::new().name("broker".into());
        thread.spawn(serve).map(drop)
    }

    fn serve(&self, channel: &Channel) -> io::Result<()> {
        while let Some(request) = channel.receive::<FileRequest>()? {
            check_bounds(&request)?;
            match self.answer(&request) {
                Ok(files) => channel.send(&Reply::Ok(()), &files)?,
                Err(refusal) => channel.send(&Reply::Err(refusal), &[])?,
            }
        }
        Ok(())
    }

    pub(crate) fn spend(&self) -> bool {
        lock(&self.budget).spend(Instant::now())
    }

    /// Lets go of the roots of processes that have not been seen lately, and of inspectors that
    /// have exited. Call it now and then.
    pub fn tidy(&self) {
        lock(&self.recent_roots).expire();
        lock(&self.inspectors).reap();
    }

    /// Opens what a request names, if the rules allow it.
    pub fn answer(&self, request: &FileRequest) -> Result<Vec<OwnedFd>, Denial> {
        if !self.spend() {
            std::thread::sleep(OVER_BUDGET_PAUSE);
            return Err(Denial::OverBudget);
        }
        let file = match request {
            FileRequest::Proc { tid, files } => {
                return self.proc_files(*tid, files).ok_or(Denial::NoSuchProcess);
            }
            FileRequest::Mapped(mapping) => {
                if unspool_runtimes::is_library(&mapping.path) {
                    self.complete_collector();
                }
                Some(self.mapped(mapping, files::open_holder_of_elf)?)
            }
            FileRequest::JitDump(mapping) => Some(self.mapped(mapping, runtime_files::open_dump)?),
            FileRequest::PerfMap(tid) => self.while_admitted(*tid, runtime_files::perf_map),
            FileRequest::Source(wanted) => {
                self.search_roots(wanted, |root| runtime_files::source(root, wanted))
            }
            FileRequest::Inspector(mapping) => self.inspector(mapping),
            FileRequest::Census(pid) => self.census(*pid),
            FileRequest::Debug {
                mapping,
                build_id,
                link,
            } => self.search_roots(mapping, |root| {
                files::debug_file(root, mapping, build_id, link)
            }),
            FileRequest::Vdso32 => vdso32::open(),
            FileRequest::Scan => self.scanner.get().and_then(|it| it.pass().ok()),
            FileRequest::Cgroups if !matches!(self.gate.scope, Scope::Everything) => None,
            FileRequest::Cgroups => cgroups::list().and_then(|all| as_file(&all)),
            FileRequest::Probes(mapping, sites) => self.probes(mapping, sites),
            FileRequest::Usages(pids) => as_file(&Vec::from_iter(
                pids.iter()
                    .map(|&it| self.while_admitted(it, TaskFolder::usage)),
            )),
            FileRequest::Looks(_) if !self.gives_looks => None,
            FileRequest::Threads if !self.gives_looks && self.prober.get().is_none() => None,
            FileRequest::Threads => {
                let of_process = |pid| tasks::threads(pid).map(move |tid| (pid, tid));
                let processes = self.gate.processes().into_iter();
                as_file(&Vec::from_iter(processes.flat_map(of_process)))
            }
            FileRequest::Looks(threads) => {
                let at = |&tid: &i32| self.while_admitted(tid, |task| look::at(tid, task));
                as_file(&Vec::from_iter(threads.iter().map(at)))
            }
        };
        file.map(|file| vec![file]).ok_or(Denial::NoSuchFile)
    }

    fn mapped(&self, mapping: &MappingClaim, open: files::OpenLocated) -> Result<OwnedFd, Denial> {
        let held = self.while_admitted(mapping.tid, |task| {
            files::through_process(task, mapping, open)
        });
        held.unwrap_or_else(|| {
            let found = self.search_roots(mapping, |root| files::by_path(root, mapping, open));
            found.ok_or(Denial::NoSuchFile)
        })
    }

    fn probes(&self, mapping: &MappingClaim, sites: &[[u64; 3]]) -> Option<OwnedFd> {
        let prober = self.prober.get()?.as_ref()?;
        let file = self.mapped(mapping, files::open_holder_of_elf).ok()?;
        self.while_admitted(mapping.tid, |task| prober.place(&file, task, sites))
    }

    /// The inspector finds all that it reads from the file and its address, so both are the kernel's.
    fn inspector(&self, mapping: &MappingClaim) -> Option<OwnedFd> {
        let (memory, code) = self.while_admitted(mapping.tid, |task| {
            let code =
                task.find_executable(|line| (line.start..line.end).contains(&mapping.start))?;
            Some((task.file("mem")?, code))
        })?;
        self.complete_collector();
        let exact = MappingClaim {
            start: code.start,
            end: code.end,
            inode: Some(code.inode),
            ..mapping.clone()
        };
        let library = self.mapped(&exact, files::open_holder_of_elf).ok()?;
        lock(&self.inspectors).start(INSPECT, &[memory, library], &[code.start, code.offset])
    }

    fn census(&self, pid: i32) -> Option<OwnedFd> {
        self.prober.get()?.as_ref()?;
        let open =
            |task: &TaskFolder| Some([task.file("mem")?, task.file("maps")?, task.file("status")?]);
        let files = self.while_admitted(pid, open)?;
        lock(&self.inspectors).start(CENSUS, &files, &[])
    }

    /// If that fails, the frames that only a probe can vouch for are marked as unknown.
    fn complete_collector(&self) {
        if let Some(collector) = self.collector.get().filter(|it| it.is_incomplete()) {
            let collector = Arc::clone(collector);
            let _ = std::thread::Builder::new().spawn(move || collector.complete());
        }
    }

    fn while_admitted<T>(
        &self,
        tid: i32,
        open: impl FnOnce(&TaskFolder) -> Option<T>,
    ) -> Option<T> {
        let task = self.gate.admit(tid)?;
        open(&task).filter(|_| self.gate.still_admits(&task))
    }

    fn proc_files(&self, tid: i32, files: &[ProcFile]) -> Option<Vec<OwnedFd>> {
        let name = |file: &ProcFile| match file {
            ProcFile::Cgroup => "cgroup",
            ProcFile::Cmdline => "cmdline",
            ProcFile::Maps => "maps",
            ProcFile::Mountinfo => "mountinfo",
            ProcFile::Status => "status",
        };
        let (opened, root) = self.while_admitted(tid, |task| {
            let opened: Option<Vec<_>> = files.iter().map(|file| task.file(name(file))).collect();
            Some((opened?, MountRoot::of(task)))
        })?;
        if let Some(root) = root {
            lock(&self.recent_roots).add(root);
        }
        Some(opened)
    }

    /// Tries `open`, with the owner's rights, in each root that the mapping's process may have had.
    fn search_roots(
        &self,
        mapping: &MappingClaim,
        open: impl Fn(&OwnedFd) -> Option<OwnedFd>,
    ) -> Option<OwnedFd> {
        let mut lineage = std::iter::once(&mapping.tid).chain(&mapping.ancestors);
        let nearest = lineage.find_map(|&tid| self.while_admitted(tid, MountRoot::of));
        let recent = lock(&self.recent_roots).all();
        // With no inode to check a file by, only the likeliest root will do.
        let tried = mapping.inode.map_or(1, |_| usize::MAX);
        let all = nearest.iter().chain(&recent).chain(&self.lasting_roots);
        let mut roots = all.take(tried);
        let search = || roots.find_map(|root| open(&root.folder));
        self.gate.owner.with_rights(search)
    }
}

fn check_bounds(request: &FileRequest) -> io::Result<()> {
    let within = match request {
        FileRequest::Proc { files, .. } => {
            (0..files.len()).all(|at| !files[..at].contains(&files[at]))
        }
        FileRequest::Mapped(mapping)
        | FileRequest::Debug { mapping, .. }
        | FileRequest::JitDump(mapping)
        | FileRequest::Source(mapping)
        | FileRequest::Inspector(mapping) => mapping.ancestors.len() <= MAX_ANCESTORS,
        FileRequest::Probes(mapping, sites) => {
            mapping.ancestors.len() <= MAX_ANCESTORS && sites.len() <= MAX_SITES
        }
        FileRequest::Usages(pids) => pids.len() <= MAX_USAGES,
        FileRequest::Looks(threads) => threads.len() <= MAX_LOOKS,
        FileRequest::Vdso32
        | FileRequest::Threads
        | FileRequest::Scan
        | FileRequest::PerfMap(_)
        | FileRequest::Census(_)
        | FileRequest::Cgroups => true,
    };
    let breach = || io::Error::other("a list in the request is too long");
    within.then_some(()).ok_or_else(breach)
}
