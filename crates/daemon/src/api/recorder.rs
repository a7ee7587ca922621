//! `org.unspool.Recorder1`: a whole recording in one call.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use unspool_broker::{Plan, Requester, Rights};
use unspool_capture::Settings;
use unspool_perf::events::{self, OpenError};
use unspool_perf::tasks;
use unspool_perf::topology::Cpus;
use zbus::message::Header;
use zbus::{Connection, Fd, fdo, interface};

use super::arguments::{Vardict, owned};
use crate::access::polkit::{Authority, Authorization, PROFILE, RECORD_OWN};
use crate::callers::BusCaller;
use crate::daemon::Daemon;
use crate::errors::{failed, invalid};
use crate::limits::{Claim, Quota};
use crate::ownership::{self, PinnedProcess};
use crate::recording::{self, Admission};
use crate::work::blocking;

pub struct Recorder1(pub Arc<Daemon>);

#[interface(name = "org.unspool.Recorder1")]
impl Recorder1 {
    async fn record(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        options: Vardict,
    ) -> fdo::Result<zbus::OwnedFd> {
        let daemon = &self.0;
        let caller = BusCaller::current()?;
        let (order, passed_on) = RecordCall::parse(options)?;
        let order = Arc::new(order);
        let is_own = async {
            let _turn = caller.queues.for_work.acquire().await;
            let (order, owner) = (order.clone(), caller.owner.clone());
            blocking(move || Ok(order.is_own(&owner))).await
        };
        let authority = Authority::new(daemon, bus, &call, &caller).await?;
        let grant = authorize(&authority, order.may_be_own().then_some(is_own)).await?;

        let slot = Admission::take(daemon)?;
        let (shared, owner) = (daemon.clone(), caller.owner.clone());
        let (plan, _descriptors) = blocking(move || order.open(&shared, &owner, grant)).await?;
        let (output, theirs) = recording::socket_pair()?;
        slot.start(Plan { passed_on, ..plan }, output, None).await?;
        Ok(theirs.into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grant {
    Anything,
    OwnProcesses,
}

/// Prompts once at most, and for the narrower action where that is enough. Nothing is looked
/// into for a caller whom polkit refuses outright.
async fn authorize(
    authority: &Authority<'_>,
    is_own: Option<impl Future<Output = fdo::Result<bool>>>,
) -> fdo::Result<Grant> {
    if let Some(is_own) = is_own {
        let wider = authority.ask(PROFILE).await?;
        if wider == Authorization::Yes {
            return Ok(Grant::Anything);
        }
        let is_narrow = match authority.ask(RECORD_OWN).await? {
            Authorization::No => wider == Authorization::No,
            _ => is_own.await?,
        };
        if is_narrow {
            authority.require(RECORD_OWN).await?;
            return Ok(Grant::OwnProcesses);
        }
    }
    authority.require(PROFILE).await?;
    Ok(Grant::Anything)
}

enum CallTarget {
    Processes(Vec<PinnedProcess>),
    Cgroup(OwnedFd),
    Everything,
}

/// The options of `Record`.
struct RecordCall {
    target: CallTarget,
    from_exec: bool,
    settings: Settings,
}

impl RecordCall {
    /// Also gives the descriptors for the sources.
    fn parse(mut options: Vardict) -> fdo::Result<(Self, Vec<(&'static str, OwnedFd)>)> {
        let pidfds = options.take::<Vec<Fd>>("pidfds")?;
        let cgroup = options.take::<Fd>("cgroup")?;
        let everything = options.flag("everything")?;
        let from_exec = options.flag("from-exec")?;
        let settings = options.settings()?;
        let mut passed_on = Vec::new();
        for (name, is_needed, rule) in [
            (
                "arena",
                settings.preloaded().is_some() && from_exec,
                "memory and trace need an arena with from-exec",
            ),
            (
                "collector",
                settings.marks == Some(true),
                "marks need a collector",
            ),
        ] {
            match options.take::<Fd>(name)? {
                Some(fd) if is_needed => passed_on.push((name, owned(&fd)?)),
                None if !is_needed => {}
                _ => return Err(invalid(format!("{rule}, and nothing else takes one"))),
            }
        }
        options.finish()?;
        let target = match (pidfds, cgroup, everything) {
            (Some(pidfds), None, false) if !pidfds.is_empty() => {
                let processes = pidfds.iter().map(|pidfd| PinnedProcess::new(owned(pidfd)?));
                CallTarget::Processes(processes.collect::<Result<_, _>>()?)
            }
            (None, ..) if from_exec => return Err(invalid("from-exec needs pidfds")),
            (None, Some(folder), false) => CallTarget::Cgroup(owned(&folder)?),
            (None, None, true) => CallTarget::Everything,
            _ => return Err(invalid("give one target: pidfds, cgroup or everything")),
        };
        Plan::check(&settings).map_err(explain)?;
        let call = Self {
            target,
            from_exec,
            settings,
        };
        Ok((call, passed_on))
    }

    fn may_be_own(&self) -> bool {
        matches!(self.target, CallTarget::Processes(_)) && self.settings.kernel != Some(true)
    }

    fn is_own(&self, owner: &Requester) -> bool {
        let CallTarget::Processes(processes) = &self.target else {
            return false;
        };
        let owns = |process: &PinnedProcess| ownership::owns(owner, process.pid);
        ownership::kernel_stops_at_setuid() && processes.iter().all(owns)
    }

    fn open(&self, daemon: &Daemon, owner: &Requester, grant: Grant) -> fdo::Result<(Plan, Claim)> {
        let cpus = Cpus::read("/sys".as_ref()).map_err(failed)?.present.len();
        let is_wall = self.settings.wall == Some(true);
        let claim = |threads: usize| {
            let descriptors = events::most_descriptors(threads, cpus, is_wall);
            daemon
                .quotas
                .claim(owner.uid, Quota::EventDescriptors, descriptors)
        };
        let rights = Rights {
            kernel_unasked: false,
            only_uid: (grant == Grant::OwnProcesses).then_some(owner.uid),
        };
        let may_reuse = grant == Grant::Anything && self.settings.wants_bpf();
        let spare = || may_reuse.then(|| daemon.spare.take()).flatten();
        let open = |target| Plan::open(&self.settings, target, rights, spare()).map_err(explain);
        let alone = |target| claim(1).and_then(|claim| Ok((open(target)?, claim)));
        let named = match &self.target {
            CallTarget::Processes(named) => named,
            CallTarget::Cgroup(folder) => return alone(events::Target::Cgroup(folder.as_fd())),
            CallTarget::Everything => return alone(events::Target::Everything),
        };
        let pids: Vec<_> = named.iter().map(|process| process.pid).collect();
        let from_exec = self.from_exec;
        let mut family = match from_exec {
            true => pids.clone(),
            false => tasks::with_descendants(&pids),
        };
        let claim = claim(family.iter().flat_map(|&pid| tasks::threads(pid)).count())?;
        let attach = |pids: &[i32]| {
            let pids = pids.to_vec();
            open(events::Target::Processes { pids, from_exec })
        };
        let plan = match grant {
            Grant::Anything => attach(&family)?,
            Grant::OwnProcesses => ownership::attach_own(owner, &pids, &mut family, attach)?,
        };
        // A pid means the process that the caller named only for as long as that one lives.
        named.iter().try_for_each(PinnedProcess::check_alive)?;
        Ok((plan, claim))
    }
}

fn explain(error: OpenError) -> fdo::Error {
    match error {
        _ if error.is_of_request() => invalid(error),
        OpenError::TooManyEvents { .. } => fdo::Error::LimitsExceeded(error.to_string()),
        _ => failed(error),
    }
}
