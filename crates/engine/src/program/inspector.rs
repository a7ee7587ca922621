//! The same program as an inspector: it alone can read the memory of one process, and it answers
//! the unwinder's questions on that process's code.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::time::TimeSpec;
use nix::time::ClockId;
use unspool_broker::INSPECT;

use unspool_runtimes::{MAX_QUESTION, Rest};
use unspool_sys::fd;

use super::{confine, filter};
use crate::error::{Error, Step};

const MAX_MEMORY: u64 = 1 << 30;
const LONGEST_ROUND: Duration = Duration::from_secs(5);

/// Takes the files and the numbers that follow `mode` on the command line, gains so many steps of priority, and gives up all else.
pub(super) fn confined<const FILES: usize, const NUMBERS: usize>(
    mode: &'static str,
    priority: i32,
) -> Result<([File; FILES], [u64; NUMBERS]), Error> {
    let _ = nix::sys::prctl::set_name(c"unspool-inspect");
    let words: Result<Vec<u64>, _> = std::env::args().skip(2).map(|it| it.parse()).collect();
    let mut words = words.during(mode)?.into_iter();
    let take = |number| fd::take_inherited(number as i32).map(File::from);
    let files: Result<Vec<_>, _> = words.by_ref().take(FILES).map(take).collect();
    let files = files.during(mode)?.try_into().ok();
    let all = files.zip(Vec::from_iter(words).try_into().ok());
    fd::close_untaken().during("cannot close descriptors")?;
    unspool_sys::runtime::try_raise_priority(priority);
    setrlimit(Resource::RLIMIT_AS, MAX_MEMORY, MAX_MEMORY).ok();
    setrlimit(Resource::RLIMIT_CORE, 0, 0).during("cannot forbid core dumps")?;
    (confine::drop_privilege().and_then(|()| filter::install(&[])))
        .during("cannot confine the inspector")?;
    all.ok_or("too many numbers, or too few").during(mode)
}

/// A wait for a CPU, or for the process's memory, is no work.
pub(super) fn cpu_time() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.unwrap_or(TimeSpec::new(0, 0)).into()
}

pub(super) fn serve() -> Result<(), Error> {
    // The unwinder waits for each answer.
    let ([mut socket, memory, library], [start, offset]) =
        confined(INSPECT, unspool_broker::PRIORITY_STEPS)?;
    let inspector = unspool_runtimes::inspect(&library, (start, offset), &memory);
    let mut inspector = inspector.ok_or("no runtime was found").during(INSPECT)?;
    let (mut question, mut next_round) = ([0; MAX_QUESTION], None::<Instant>);
    loop {
        let pause = next_round.map(|it| it.saturating_duration_since(Instant::now()).into());
        if ppoll(
            &mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)],
            pause,
            None,
        ) == Ok(1)
        {
            let length = socket.read(&mut question).unwrap_or(0);
            let answer = (length > 0).then(|| inspector.answer(&question[..length]));
            if answer
                .flatten()
                .is_none_or(|it| socket.write_all(&it).is_err())
            {
                return Ok(());
            }
            next_round.get_or_insert_with(Instant::now);
        }
        let now = Instant::now();
        if next_round.is_some_and(|it| it <= now) {
            let before = cpu_time();
            let length = |rest: Rest| {
                (cpu_time().saturating_sub(before) * rest.per_work).clamp(rest.least, LONGEST_ROUND)
            };
            next_round = inspector.prepare().map(|it| now + length(it));
        }
    }
}
