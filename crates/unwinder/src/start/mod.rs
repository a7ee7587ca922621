//! From the command line to a confined recording.

mod args;
mod by_hand;
pub(crate) mod confine;
pub(crate) mod events;
mod filter;
mod inspector;

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use unspool_bpf::hints::Hints;
use unspool_bpf::waits::Depot;
use unspool_broker::protocol::{Channel, Status};
use unspool_perf::events::Event;
use unspool_perf::{Layout, sizing};
use unspool_sys::fd;

use crate::names::KernelSymbols;
use crate::preload::Arena;
use crate::recorder::{Recorder, Setup};
use crate::waiting::Scan;
use crate::{Error, Step};
use args::{Args, Start};
use confine::{Confinement, confine};
use events::EventSet;

/// Rings are sized for this many samples a second when nothing says how many there are.
const ASSUMED_FREQUENCY: u32 = 4000;

/// The whole of `unspool-unwinder`, for a program that is run under that name.
///
/// It must be called before the program has started a thread or opened anything.
pub fn main() -> ExitCode {
    let result = match std::env::args_os().nth(1) {
        Some(first) if first == by_hand::SERVE => by_hand::serve(),
        Some(first) if first == unspool_broker::INSPECT => inspector::serve(),
        _ => with_broker(&Args::parse()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("unspool-unwinder: {error}");
            ExitCode::FAILURE
        }
    }
}

fn take(flag: &str, number: RawFd) -> Result<OwnedFd, Error> {
    fd::take_inherited(number).during(&format!(
        "--{flag}={number} must name an inherited descriptor"
    ))
}

fn with_broker(args: &Args) -> Result<(), Error> {
    // Run from `/proc/self/exe`, the process would be called `exe`.
    let _ = nix::sys::prctl::set_name(c"unspool-unwinder");
    let Some(control) = args.control_fd else {
        match by_hand::restart_with_broker()? {}
    };
    let control = Arc::new(Channel::from(take("control-fd", control)?));
    let for_panics = Arc::clone(&control);
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("unspool-unwinder: {panic}");
        let _ = for_panics.send(&Status::Failed(format!("a bug: {panic}")), &[]);
        std::process::abort();
    }));
    let result = record(args, &control);
    let status = result.as_ref().map_or_else(
        |error| Status::Failed(error.to_string()),
        |()| Status::Finished,
    );
    let _ = control.send(&status, &[]);
    result
}

fn take_events(args: &Args) -> Result<Vec<Event>, Error> {
    let mut layout = Layout::sysprof();
    let take_event = |&(number, cpu): &(RawFd, i32)| {
        let fd = take("perf-fd", number)?;
        if !unspool_sys::perf::is_event(fd.as_fd()) {
            return Err(Error(format!(
                "--perf-fd={number} is not a perf event: pass a descriptor from perf_event_open"
            )));
        }
        layout = args
            .layout
            .iter()
            .find(|(first, _)| *first == number)
            .map_or(layout, |&(_, given)| given);
        Ok(Event { fd, cpu, layout })
    };
    args.perf_fd.iter().map(take_event).collect()
}

fn record(args: &Args, control: &Arc<Channel>) -> Result<(), Error> {
    let take_optional =
        |flag, number: Option<RawFd>| number.map(|number| take(flag, number)).transpose();
    let lanes: Result<Vec<_>, _> = args
        .lane_fd
        .iter()
        .map(|&number| take("lane-fd", number).map(Channel::from))
        .collect();
    let mut events = EventSet::new(take_events(args)?, args.start.is_some());
    for &(number, cpu) in &args.side_band_fd {
        events.add_side_band(take("side-band-fd", number)?, cpu);
    }
    for &(number, cpu) in &args.courier_fd {
        let added = events.add_courier(take("courier-fd", number)?, cpu);
        added.during("--courier-fd is not a perf event")?;
    }
    events.news = take_optional("cpus-fd", args.cpus_fd)?.map(Channel::from);
    if args.cpus_fd.is_some() && args.hints_fd.is_some() {
        events.expect_new_couriers();
    }
    let cpus = events.cpus().max().map_or(0, |last| (last + 1) as usize);
    // Only the mapping is kept.
    let hints = take_optional("hints-fd", args.hints_fd)?.map(|fd| Hints::map(fd.as_fd(), cpus));
    let hints = hints.transpose().during("cannot map the hints for BPF")?;
    let depot = take_optional("depot-fd", args.depot_fd)?.map(|fd| Depot::map(fd.as_fd()));
    let depot = depot
        .transpose()
        .during("cannot map the depot of BPF")?
        .map(Arc::new);
    let arena = take_optional("arena-fd", args.arena_fd)?.map(|fd| Arena::map(fd.as_fd()));
    let mut scans = Vec::new();
    for (&number, depot) in args.scan_fd.iter().zip(depot.iter().cycle().cloned()) {
        let pass = take("scan-fd", number)?.into();
        scans.push(Scan { depot, pass });
    }
    let description = args.description();
    let samples_early = description.picks_tasks || description.waits.is_some();
    let stack_size = description.settings.stack_size.unwrap_or(0);
    let rings = events.ring_count();
    let ring_size = args
        .ring_size
        .unwrap_or_else(|| sizing::ring_size(ASSUMED_FREQUENCY, stack_size, rings, None));
    // Only a broker asks for names, and the list that it gives is this kernel's.
    let kernel_symbols = match args.spool_fd {
        Some(_) => KernelSymbols::of_this_kernel,
        None => KernelSymbols::listed,
    };
    let setup = Setup {
        output: take("capture-fd", args.capture_fd)?,
        stop: take_optional("event-fd", args.event_fd)?,
        kallsyms: take_optional("kallsyms", args.kallsyms)?.map(|fd| kernel_symbols(fd.into())),
        spool: take_optional("spool-fd", args.spool_fd)?.map(Into::into),
        control: Some(Arc::clone(control)),
        lanes: lanes?,
        scans,
        arena: arena.transpose()?,
        broker_knows_runtimes: args.runtimes,
        awaits_exec: samples_early && args.start == Some(Start::Exec),
        hints,
        description,
        // Locking this memory is what takes privilege.
        sources: events.map(ring_size, stack_size)?,
        events,
    };
    fd::close_untaken().during("cannot close the descriptors that are not ours")?;

    unspool_sys::runtime::try_raise_priority(unspool_broker::PRIORITY_STEPS);
    let confinement = Confinement {
        broker_sockets: args
            .lane_fd
            .iter()
            .copied()
            .chain(args.control_fd)
            .collect(),
        // A parcel that wraps around a ring's end is put together in as much room again.
        ring_bytes: (2 * ring_size * rings) as u64,
        writes_only_spool: setup.spool.is_some(),
    };
    let mut recorder = confine(&confinement, || Recorder::new(setup))?;
    if args.start == Some(Start::Now) {
        recorder.start().during("cannot enable the events")?;
    }
    control
        .send(&Status::Ready, &[])
        .during("cannot reach the broker")?;
    let result = recorder.run();
    // Closing a file on a stalled file system would keep the broker from hearing the result.
    std::mem::forget(recorder);
    result
}
