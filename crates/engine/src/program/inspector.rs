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

pub(super) fn serve() -> Result<(), Error> {
    let _ = nix::sys::prctl::set_name(c"unspool-inspect");
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(2).map(|it| it.parse()).collect();
    let numbers = <[u64; 5]>::try_from(numbers.during(INSPECT)?);
    let [socket, memory, library, start, offset] =
        numbers.or(Err("expected five numbers")).during(INSPECT)?;
    let take = |number| {
        fd::take_inherited(number as i32)
            .map(File::from)
            .during(INSPECT)
    };
    let (mut socket, memory, library) = (take(socket)?, take(memory)?, take(library)?);
    fd::close_untaken().during("cannot close descriptors")?;
    // The unwinder waits for each answer.
    unspool_sys::runtime::try_raise_priority(unspool_broker::PRIORITY_STEPS);
    setrlimit(Resource::RLIMIT_AS, MAX_MEMORY, MAX_MEMORY).ok();
    setrlimit(Resource::RLIMIT_CORE, 0, 0).during("cannot forbid core dumps")?;
    (confine::drop_privilege().and_then(|()| filter::install(&[])))
        .during("cannot confine the inspector")?;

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
            // A wait for a CPU, or for the process's memory, is no work.
            let used = || {
                Duration::from(
                    ClockId::CLOCK_THREAD_CPUTIME_ID
                        .now()
                        .unwrap_or(TimeSpec::new(0, 0)),
                )
            };
            let before = used();
            let length = |rest: Rest| {
                (used().saturating_sub(before) * rest.per_work).clamp(rest.least, LONGEST_ROUND)
            };
            next_round = inspector.prepare().map(|it| now + length(it));
        }
    }
}
