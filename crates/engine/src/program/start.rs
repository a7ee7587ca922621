//! Taking over the broker's descriptors, and giving up privilege.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::process::ExitCode;
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_bpf::hints::Hints;
use unspool_broker::protocol::{self, Channel, UnwinderStatus};
use unspool_broker::{CENSUS, Handover, INSPECT, OTHER_RELEASE, RELEASE};
use unspool_capture::Description;
use unspool_perf::events::{Control, PerfEvent};
use unspool_sys::fd;

use super::confine::{Confinement, confine};
use super::inspector;
use crate::error::{Error, Step};
use crate::host::Live;
use crate::lifecycle::{Lifecycle, Setup};
use crate::rings::EventSet;
use crate::sinks::KernelSymbols;

/// The whole of `unspool-unwinder`, for a program that is run under that name.
///
/// It must be called before the program has started a thread or opened anything.
pub fn main() -> ExitCode {
    let mut words = std::env::args_os()
        .skip(1)
        .map(|it| it.into_string().unwrap_or_default());
    let first = words.next().unwrap_or_default();
    let result = match first.strip_prefix("--control-fd=").map(str::parse) {
        Some(Ok(control)) => with_broker(control, words),
        _ if first == CENSUS => super::census::serve(),
        _ if first == INSPECT => inspector::serve(),
        _ => Err(Error(
            "only unspoold and unspool start this program: try `unspool record`".into(),
        )),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("unspool-unwinder: {error}");
            ExitCode::FAILURE
        }
    }
}

fn take(number: RawFd) -> Result<OwnedFd, Error> {
    fd::take_inherited(number).during(&format!("cannot take descriptor {number}"))
}

fn take_if_given(number: Option<RawFd>) -> Result<Option<OwnedFd>, Error> {
    number.map(take).transpose()
}

/// The first word, and the message of a failure, are all that different releases have in common.
fn with_broker(control: RawFd, mut words: impl Iterator<Item = String>) -> Result<(), Error> {
    // Run from `/proc/self/exe`, the process would be called `exe`.
    let _ = nix::sys::prctl::set_name(c"unspool-unwinder");
    let control = Arc::new(Channel::from(take(control)?));
    let for_panics = Arc::clone(&control);
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("unspool-unwinder: {panic}");
        let _ = for_panics.send(&UnwinderStatus::Failed(format!("a bug: {panic}")), &[]);
        std::process::abort();
    }));
    let result = match (words.next(), words.next().map(|it| it.parse())) {
        (Some(release), Some(Ok(file))) if release == RELEASE => record(file, &control),
        _ => Err(Error(OTHER_RELEASE.into())),
    };
    let status = (result.as_ref()).map_or_else(
        |it| UnwinderStatus::Failed(it.to_string()),
        |()| UnwinderStatus::Finished,
    );
    let _ = control.send(&status, &[]);
    result
}

fn take_events(given: &Handover) -> Result<EventSet, Error> {
    let take_event =
        |&((number, cpu), layout)| take(number).map(|fd| PerfEvent { fd, cpu, layout });
    let list: Result<_, _> = given.events.iter().map(take_event).collect();
    let mut events = EventSet::new(list?, given.control != Control::Client);
    for &(number, cpu) in &given.side_band {
        events.add_side_band(take(number)?, cpu);
    }
    for &(number, cpu) in &given.quick {
        events.add_quick(take(number)?, cpu);
    }
    for &(number, cpu) in &given.bpf_outputs {
        (events.add_bpf_output(take(number)?, cpu)).during("BPF's output is not a perf event")?;
    }
    events.news = take_if_given(given.cpu_news)?.map(Channel::from);
    if given.cpu_news.is_some() && given.hints.is_some() {
        events.expect_new_bpf_outputs();
    }
    Ok(events)
}

/// The vDSO has no file, so a copy of ours stands in for one.
fn own_vdso() -> Option<File> {
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(unspool_sys::runtime::vdso()?).ok()?;
    Some(file)
}

fn describe_machine(setup: &mut Setup) {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    setup.description.boot_id = Some(boot_id.unwrap_or_default().trim().into());
    setup.description.version = Some(env!("CARGO_PKG_VERSION").into());
    setup.description.arch = Some(std::env::consts::ARCH.into());
    (setup.vdso, setup.mounts) = (own_vdso(), fs::read("/proc/mounts").ok());
}

fn record(handover: RawFd, control: &Arc<Channel>) -> Result<(), Error> {
    let (mut file, mut bytes) = (File::from(take(handover)?), Vec::new());
    let given = (file.read_to_end(&mut bytes)).and_then(|_| protocol::decode(&bytes));
    let given: Handover = given.during("cannot read what the broker has handed over")?;
    let channels: Result<Vec<_>, _> = given
        .channels
        .iter()
        .map(|&it| take(it).map(Channel::from))
        .collect();
    let named = |(name, number): &(String, RawFd)| Ok((name.clone(), take(*number)?));
    let (events, description) = (
        take_events(&given)?,
        Description::parse(given.description.as_bytes()),
    );
    let (output, stop) = (take(given.output)?, take_if_given(given.stop)?);
    let cpus = events.cpus().max().map_or(0, |last| (last + 1) as usize);
    // Only the mapping is kept.
    let hints = take_if_given(given.hints)?.map(|fd| Hints::map(fd.as_fd(), cpus));
    let samples_early = description.picks_tasks || description.waits.is_some();
    let mut setup = Setup {
        hints: hints.transpose().during("cannot map the hints for BPF")?,
        kallsyms: take_if_given(given.kallsyms)?.map(|fd| KernelSymbols::of_this_kernel(fd.into())),
        spool: take_if_given(given.spool)?.map(File::from),
        descriptors: given
            .for_sources
            .iter()
            .map(named)
            .collect::<Result<_, Error>>()?,
        awaits_exec: samples_early && given.control == Control::Exec,
        // Locking this memory is what takes privilege.
        rings: events.map(
            given.ring_size,
            description.settings.stack_size.unwrap_or(0),
        )?,
        events,
        description,
        ..Setup::default()
    };
    fd::close_untaken().during("cannot close the descriptors that are not ours")?;

    unspool_sys::runtime::try_raise_priority(unspool_broker::PRIORITY_STEPS);
    let confinement = Confinement {
        broker_sockets: given
            .channels
            .iter()
            .copied()
            .chain([control.as_fd().as_raw_fd()])
            .collect(),
        // A sample that wraps around a ring's end is put together in as much room again.
        ring_bytes: (2 * given.ring_size * setup.rings.len()) as u64,
        writes_only_spool: setup.spool.is_some(),
    };
    let mut recording = confine(&confinement, || {
        describe_machine(&mut setup);
        let host = Live::new(Arc::clone(control), channels?, output, stop)?;
        Lifecycle::new(setup, Box::new(host))
    })?;
    if let Err(why) = recording.prepare() {
        return control
            .send(&UnwinderStatus::Refused(why), &[])
            .during("cannot reach the broker");
    }
    if given.control == Control::Unwinder {
        recording.start().during("cannot enable the events")?;
    }
    control
        .send(&UnwinderStatus::Ready, &[])
        .during("cannot reach the broker")?;
    let result = recording.run();
    // Closing a file on a stalled file system would keep the broker from hearing the result.
    std::mem::forget(recording);
    result
}
