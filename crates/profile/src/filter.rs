use std::convert::Infallible;
use std::str::FromStr;
use std::time::Duration;

use unspool_symbols::COMM_LEN;

/// A process or a thread, by its id or its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(String);

impl FromStr for Selector {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned()))
    }
}

/// Which samples and frames to keep. The default keeps all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Keep only these processes, if there are any.
    pub processes: Vec<Selector>,
    /// Keep only these threads, if there are any.
    pub threads: Vec<Selector>,
    /// Drop samples before this time from the start of the recording.
    pub from: Option<Duration>,
    /// Drop samples at and after this time from the start of the recording.
    pub to: Option<Duration>,
    /// Drop kernel frames, and the samples that have no others.
    pub no_kernel: bool,
}

impl Filter {
    pub(crate) fn keeps_time(&self, since_start: i64) -> bool {
        let time = Duration::from_nanos(since_start.max(0) as u64);
        self.from.is_none_or(|from| from <= time) && self.to.is_none_or(|to| time < to)
    }

    pub(crate) fn keeps_thread(&self, thread: &crate::Thread) -> bool {
        selects(&self.processes, thread.pid, &thread.process)
            && selects(&self.threads, thread.tid, &thread.name)
    }
}

fn selects(selectors: &[Selector], id: i32, name: &str) -> bool {
    let is_it = |Selector(text): &Selector| {
        text == name || text.parse() == Ok(id) || name.len() == COMM_LEN && text.starts_with(name)
    };
    selectors.is_empty() || selectors.iter().any(is_it)
}
