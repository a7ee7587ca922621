//! The perf events of a recording, and their rings.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use unspool_broker::protocol::Channel;
use unspool_perf::events::{PerfEvent, Renewal};
use unspool_perf::{Layout, MappedRing};
use unspool_sys::perf;
use unspool_sys::ring::PerfRing;

use crate::error::{Error, Step};

/// The events that write to one ring.
struct Group {
    events: Vec<File>,
    side_band: Vec<File>,
    /// See [`unspool_perf::events::Events::quick`].
    quick: Vec<File>,
    bpf_output: Option<File>,
    cpu: i32,
    layout: Layout,
    /// The first event whose task is still alive. Any of them tells when the ring is half full.
    watched: usize,
}

/// Events whose rings have been mapped. The default has none.
#[derive(Default)]
pub struct EventSet {
    groups: Vec<Group>,
    /// Whether we stop them, rather than the client that opened them.
    owned: bool,
    /// The last readings of the events that others have taken the place of.
    retired: Retired,
    /// What brings those others.
    pub(crate) news: Option<Channel>,
}

/// An event's count, and how many of its records were lost.
type Reading = [u64; 2];

#[derive(Default)]
struct Retired {
    samplers: Reading,
    side_band: Reading,
    bpf_outputs: Reading,
}

fn retire(events: impl IntoIterator<Item = File>, total: &mut Reading) {
    for event in events {
        for (word, total) in total.iter_mut().enumerate() {
            *total = total.saturating_add(sum([&event].into_iter(), word).unwrap_or(0));
        }
    }
}

impl EventSet {
    pub(crate) fn new(events: Vec<PerfEvent>, owned: bool) -> Self {
        let mut groups = Vec::<Group>::new();
        for PerfEvent { fd, cpu, layout } in events {
            match groups.last_mut().filter(|group| owned && group.cpu == cpu) {
                Some(group) => group.events.push(fd.into()),
                None => groups.push(Group {
                    events: vec![fd.into()],
                    side_band: Vec::new(),
                    quick: Vec::new(),
                    bpf_output: None,
                    cpu,
                    layout,
                    watched: 0,
                }),
            }
        }
        Self {
            groups,
            owned,
            ..Self::default()
        }
    }

    pub(crate) fn add_side_band(&mut self, event: OwnedFd, cpu: i32) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.cpu == cpu) {
            group.side_band.push(event.into());
        }
    }

    pub(crate) fn add_quick(&mut self, event: OwnedFd, cpu: i32) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.cpu == cpu) {
            group.quick.push(event.into());
        }
    }

    pub(crate) fn add_bpf_output(&mut self, event: OwnedFd, cpu: i32) -> io::Result<()> {
        if let Some(group) = self.groups.iter_mut().find(|group| group.cpu == cpu) {
            group.layout.bpf_output = Some(perf::id(event.as_fd())?);
            group.bpf_output = Some(event.into());
        }
        Ok(())
    }

    /// A CPU that comes online gets an output event with another id. Our own samplers write nothing
    /// beside theirs.
    pub(crate) fn expect_new_bpf_outputs(&mut self) {
        for group in &mut self.groups {
            group.layout.bpf_output = Some(Layout::ANY_BPF_OUTPUT);
        }
    }

    /// Whether events like these are what tells of mappings and tasks.
    pub(crate) fn is_told_by(&self, renewal: &Renewal) -> bool {
        let has_side_band = self.side_band().next().is_some();
        renewal.side_band.is_some() || (renewal.sampler.is_some() && !has_side_band)
    }

    /// Puts a CPU's new events in the place of its old ones, and starts them.
    pub(crate) fn renew(&mut self, cpu: i32, renewal: Renewal) -> io::Result<()> {
        if renewal.sampler.is_some() && self.can_quicken() {
            // This CPU has no quick clock now, and all must tick alike.
            self.quicken(false);
            let quick = self.groups.iter_mut().flat_map(|it| it.quick.drain(..));
            retire(quick, &mut self.retired.samplers);
        }
        let group = self.groups.iter_mut().find(|group| group.cpu == cpu);
        let group = group.ok_or(io::ErrorKind::NotFound)?;
        let all = [&renewal.bpf_output, &renewal.side_band, &renewal.sampler];
        if renewal.sampler.is_some() {
            // It stays for its ring. If the CPU came online as it was opened, it still runs.
            perf::disable(group.events[0].as_fd())?;
            retire(group.events.drain(1..), &mut self.retired.samplers);
        }
        if renewal.side_band.is_some() {
            retire(group.side_band.drain(..), &mut self.retired.side_band);
        }
        retire(group.bpf_output.take(), &mut self.retired.bpf_outputs);
        for event in all.into_iter().flatten() {
            perf::redirect(event.as_fd(), group.events[0].as_fd())?;
            perf::enable(event.as_fd())?;
        }
        group.events.extend(renewal.sampler.map(File::from));
        group.side_band.extend(renewal.side_band.map(File::from));
        group.bpf_output = renewal.bpf_output.map(File::from);
        Ok(())
    }

    pub(crate) fn cpus(&self) -> impl Iterator<Item = i32> {
        self.groups.iter().map(|group| group.cpu)
    }

    /// How many threads had events from the start.
    pub(crate) fn threads(&self) -> usize {
        self.groups.first().map_or(0, |group| group.events.len())
    }

    /// Maps rings of `size` bytes, or as much less as the limit on locked memory demands.
    pub(crate) fn map(&self, mut size: usize, stack_size: u32) -> Result<Vec<MappedRing>, Error> {
        let smallest = (2 * stack_size as usize).max(unspool_sys::runtime::page_size());
        let sources = loop {
            let map = |group: &Group| {
                Ok(MappedRing {
                    ring: PerfRing::map(group.events[0].as_fd(), size)?,
                    layout: group.layout,
                    cpu: group.cpu,
                })
            };
            let mapped: io::Result<Vec<MappedRing>> = self.groups.iter().map(map).collect();
            match mapped.as_ref().map_err(io::Error::kind) {
                Err(io::ErrorKind::PermissionDenied | io::ErrorKind::OutOfMemory)
                    if size / 2 >= smallest =>
                {
                    size /= 2
                }
                Err(io::ErrorKind::PermissionDenied) => {
                    return mapped.during(
                        "the limit on locked memory leaves no room for the rings: raise `ulimit -l` or \
                         kernel.perf_event_mlock_kb, end other recordings, or use a smaller stack size",
                    );
                }
                _ => {
                    break mapped
                        .during("cannot map an event's ring, which must not be mapped already")?;
                }
            }
        };
        for Group {
            events,
            side_band,
            quick,
            bpf_output,
            ..
        } in &self.groups
        {
            for event in events[1..].iter().chain(side_band).chain(quick) {
                // This fails for the event of a thread that has exited, which has nothing to say.
                let _ = perf::redirect(event.as_fd(), events[0].as_fd());
            }
            if let Some(bpf_output) = bpf_output {
                perf::redirect(bpf_output.as_fd(), events[0].as_fd())
                    .during("cannot have the stacks sent to an event's ring")?;
            }
        }
        Ok(sources)
    }

    fn usual(&self) -> impl Iterator<Item = &File> {
        self.groups.iter().flat_map(|group| &group.events)
    }

    fn quick(&self) -> impl Iterator<Item = &File> {
        self.groups.iter().flat_map(|group| &group.quick)
    }

    fn samplers(&self) -> impl Iterator<Item = &File> {
        self.usual().chain(self.quick())
    }

    pub(crate) fn can_quicken(&self) -> bool {
        self.quick().next().is_some()
    }

    /// Has the quick clocks run in place of the usual ones, or the other way round.
    pub(crate) fn quicken(&self, is_quick: bool) {
        for Group { events, quick, .. } in &self.groups {
            let (off, on) = if is_quick {
                (events, quick)
            } else {
                (quick, events)
            };
            off.iter().for_each(|it| drop(perf::disable(it.as_fd())));
            on.iter().for_each(|it| drop(perf::enable(it.as_fd())));
        }
    }

    fn side_band(&self) -> impl Iterator<Item = &File> {
        self.groups.iter().flat_map(|group| &group.side_band)
    }

    /// No sample is taken while mappings go untold.
    pub(crate) fn start(&self) -> io::Result<()> {
        let mut all = self.side_band().chain(self.usual());
        all.try_for_each(|event| perf::enable(event.as_fd()))
    }

    pub(crate) fn stop(&self) {
        for event in self
            .samplers()
            .chain(self.side_band())
            .filter(|_| self.owned)
        {
            let _ = perf::disable(event.as_fd());
        }
    }

    pub(crate) fn is_monotonic(&self) -> bool {
        self.groups
            .first()
            .is_none_or(|group| group.layout.monotonic)
    }

    /// An event to poll for each ring that can still be written to.
    pub(crate) fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.groups
            .iter()
            .filter_map(|group| group.events.get(group.watched).map(File::as_fd))
    }

    /// Moves on from those of [`Self::watched`] that have ended.
    pub(crate) fn unwatch(&mut self, ended: &[bool]) {
        let watched = self
            .groups
            .iter_mut()
            .filter(|group| group.watched < group.events.len());
        watched
            .zip(ended)
            .for_each(|(group, &ended)| group.watched += usize::from(ended));
    }

    /// What the events that sample have counted: for a clock, nanoseconds.
    pub(crate) fn count(&self) -> Option<u64> {
        sum(self.samplers(), 0)?.checked_add(self.retired.samplers[0])
    }

    /// The same of the side band, if that has clocks.
    pub(crate) fn count_of_side_band(&self) -> Option<u64> {
        sum(self.side_band(), 0)?.checked_add(self.retired.side_band[0])
    }

    /// How many of their records the kernel has lost, if it keeps count.
    pub(crate) fn lost(&self) -> Option<u64> {
        let counts = self.groups.iter().all(|group| group.layout.counts_loss());
        let bpf_outputs = self.groups.iter().flat_map(|group| &group.bpf_output);
        sum(self.samplers().chain(bpf_outputs).filter(|_| counts), 1)?
            .checked_add(self.retired.samplers[1])?
            .checked_add(self.retired.bpf_outputs[1])
    }

    /// How many records of mappings and tasks it has lost, if it counts those apart.
    pub(crate) fn lost_side_band(&self) -> Option<u64> {
        sum(self.side_band(), 1)?.checked_add(self.retired.side_band[1])
    }
}

/// The sum of one word of each event's reading, if there are events.
fn sum<'a>(events: impl Iterator<Item = &'a File>, word: usize) -> Option<u64> {
    let read = |mut event: &File| {
        let mut words = [[0; 8]; 2];
        let len = event.read(words.as_flattened_mut()).ok()?;
        (len > 8 * word).then(|| u64::from_ne_bytes(words[word]))
    };
    events.map(read).reduce(|sum, one| sum?.checked_add(one?))?
}
