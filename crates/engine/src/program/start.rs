//! Taking over the broker's descriptors, and giving up privilege.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_bpf::hints::Hints;
use unspool_broker::protocol::{Channel, UnwinderStatus};
use unspool_broker::{INSPECT, OTHER_RELEASE, RELEASE};
use unspool_capture::Description;
use unspool_perf::Layout;
use unspool_perf::events::PerfEvent;
use unspool_sys::fd;

use super::args::{Args, Start};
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
fn with_broker(control: RawFd, words: impl Iterator<Item = String>) -> Result<(), Error> {
    // Run from `/proc/self/exe`, the process would be called `exe`.
    let _ = nix::sys::prctl::set_name(c"unspool-unwinder");
    let control = Arc::new(Channel::from(take(control)?));
    let for_panics = Arc::clone(&control);
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("unspool-unwinder: {panic}");
        let _ = for_panics.send(&UnwinderStatus::Failed(format!("a bug: {panic}")), &[]);
        std::process::abort();
    }));
    let mut words = words.peekable();
    let result = match words.peek().is_some_and(|it| it == RELEASE) {
        true => (Args::try_parse_from(words).during("cannot read its arguments"))
            .and_then(|args| record(&args, &control)),
        false => Err(Error(OTHER_RELEASE.into())),
    };
    let status = (result.as_ref()).map_or_else(
        |it| UnwinderStatus::Failed(it.to_string()),
        |()| UnwinderStatus::Finished,
    );
    let _ = control.send(&status, &[]);
    result
}

fn take_events(args: &Args) -> Result<EventSet, Error> {
    let mut layout = Layout::sysprof();
    let take_event = |&(number, cpu): &(RawFd, i32)| {
        layout = (args.layout.iter().find(|it| it.0 == number)).map_or(layout, |it| it.1);
        take(number).map(|fd| PerfEvent { fd, cpu, layout })
    };
    let list: Result<_, _> = args.perf_fd.iter().map(take_event).collect();
    let mut events = EventSet::new(list?, args.start.is_some());
    for &(number, cpu) in &args.side_band_fd {
        events.add_side_band(take(number)?, cpu);
    }
    for &(number, cpu) in &args.quick_fd {
        events.add_quick(take(number)?, cpu);
    }
    for &(number, cpu) in &args.bpf_output_fd {
        (events.add_bpf_output(take(number)?, cpu))
            .during("--bpf-output-fd is not a perf event")?;
    }
    events.news = take_if_given(args.cpus_fd)?.map(Channel::from);
    if args.cpus_fd.is_some() && args.hints_fd.is_some() {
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

fn record(args: &Args, control: &Arc<Channel>) -> Result<(), Error> {
    let channels: Result<Vec<_>, _> = args
        .channel_fd
        .iter()
        .map(|&it| take(it).map(Channel::from))
        .collect();
    let named = |(number, name): &(RawFd, String)| Ok((name.clone(), take(*number)?));
    let (events, description) = (
        take_events(args)?,
        Description::parse(args.recording.as_bytes()),
    );
    let (output, stop) = (take(args.capture_fd)?, take_if_given(args.event_fd)?);
    let cpus = events.cpus().max().map_or(0, |last| (last + 1) as usize);
    // Only the mapping is kept.
    let hints = take_if_given(args.hints_fd)?.map(|fd| Hints::map(fd.as_fd(), cpus));
    let samples_early = description.picks_tasks || description.waits.is_some();
    let mut setup = Setup {
        hints: hints.transpose().during("cannot map the hints for BPF")?,
        kallsyms: take_if_given(args.kallsyms)?.map(|fd| KernelSymbols::of_this_kernel(fd.into())),
        spool: take_if_given(args.spool_fd)?.map(File::from),
        descriptors: args
            .source_fd
            .iter()
            .map(named)
            .collect::<Result<_, Error>>()?,
        awaits_exec: samples_early && args.start == Some(Start::Exec),
        // Locking this memory is what takes privilege.
        rings: events.map(args.ring_size, description.settings.stack_size.unwrap_or(0))?,
        events,
        description,
        ..Setup::default()
    };
    fd::close_untaken().during("cannot close the descriptors that are not ours")?;

    unspool_sys::runtime::try_raise_priority(unspool_broker::PRIORITY_STEPS);
    let confinement = Confinement {
        broker_sockets: args
            .channel_fd
            .iter()
            .copied()
            .chain([control.as_fd().as_raw_fd()])
            .collect(),
        // A sample that wraps around a ring's end is put together in as much room again.
        ring_bytes: (2 * args.ring_size * setup.rings.len()) as u64,
        writes_only_spool: setup.spool.is_some(),
    };
    let mut recording = confine(&confinement, || {
        describe_machine(&mut setup);
        let host = Live::new(Arc::clone(control), channels?, output, stop)?;
        Lifecycle::new(setup, Box::new(host))
    })?;
    if args.start == Some(Start::Now) {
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
