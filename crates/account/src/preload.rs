//! What a recording of allocations or calls lacks.

use unspool_capture::{Lack, Shortfall, Subject, Totals, Unit};

use crate::{Account, Concern, Warning, brief};

/// Code, stacks and buffers that a task touches without having allocated them.
const OTHER_BYTES_OF_TASK: u64 = 2 << 20;
const OTHER_BYTES: u64 = 16 << 20;
/// A program has to touch this many times as much as it allocates before that is told.
const NOTABLE_FACTOR: u64 = 4;

/// Page faults are no help here: they blame whoever first touches a page, and know of no free.
const FOR_MAPPED: &str = "`unspool record -e syscalls:sys_enter_mmap` shows who maps it, but not what is \
                         given back; for leaks, use that runtime's own heap profiler";

fn unseen(shortfall: &Shortfall, subject: Subject) -> Option<Warning> {
    let (cause, for_memory, for_calls) = match shortfall.lack {
        Lack::StaticProgram => (
            "it is linked statically, so no library can be loaded into it",
            "link it dynamically",
            "link it dynamically, or sample it with plain `unspool record`",
        ),
        Lack::Privileged => (
            "it is setuid or has capabilities, so the loader refuses the library",
            "record a plain copy of it",
            "record a plain copy of it, or sample it with `sudo unspool record -a`",
        ),
        Lack::NotPreloaded => (
            "the library was not loaded or cannot reach the recorder, as in a 32-bit program, \
             with LD_PRELOAD replaced, as another user, or in a container",
            "run `unspool record` just around it, unless it is a 32-bit program",
            "run `unspool record` just around it, or sample it without --trace",
        ),
        Lack::OwnAllocator => (
            "it has its own malloc",
            "build it with the system's allocator or a shared one",
            "",
        ),
        _ => return None,
    };
    let (program, what) = (&shortfall.runtime, subject.name());
    let times = match shortfall.samples {
        ..2 => String::new(),
        count => format!(" ({count} processes)"),
    };
    let message = format!("the {what} of {program}{times} were not seen: {cause}");
    let is_trace = subject == Subject::Calls;
    let advice = if is_trace { for_calls } else { for_memory };
    Some(Warning::new(Concern::UnseenProgram, message).advise(advice))
}

impl Account {
    pub(crate) fn preload_warnings(&self) -> Vec<Warning> {
        let Some((subject, totals)) = self.preloaded().zip(self.totals.as_ref()) else {
            return Vec::new();
        };
        let shortfalls = totals.shortfalls.iter();
        let mut all = Vec::from_iter(shortfalls.filter_map(|it| unseen(it, subject)));
        if all.is_empty() && totals.lost_in_program == 0 {
            all.extend(self.too_little(subject, totals));
        }
        if totals.lost_in_program > 0 {
            let what = match subject {
                Subject::Calls => "entries and exits were lost, so counts are too low".into(),
                _ => format!(
                    "allocations and frees were lost, with {}, so freed blocks may pass for leaks",
                    self.bytes(totals.lost_bytes)
                ),
            };
            let message = format!(
                "{} {what}: the recorder did not answer for 2 s, or a thread found no ring, as when over 8,192 run at once",
                totals.lost_in_program
            );
            all.push(Warning::new(Concern::LostSamples, message));
        }
        all
    }

    fn bytes(&self, bytes: u64) -> String {
        let mark = if self.samples_allocations() { "~" } else { "" };
        format!("{mark}{}", brief(Unit::Bytes, bytes))
    }

    fn too_little(&self, subject: Subject, totals: &Totals) -> Option<Warning> {
        let warning = |message: &str| Warning::new(Concern::UnseenProgram, message);
        if subject == Subject::Calls {
            let advice = "build the program with -finstrument-functions";
            return (totals.reported == 0).then(|| warning("no call was reported").advise(advice));
        }
        let (touched, allocated) = (totals.touched_bytes?, self.allocated_bytes);
        let other = (totals.tasks.saturating_mul(OTHER_BYTES_OF_TASK)).saturating_add(OTHER_BYTES);
        (touched.saturating_sub(other) / NOTABLE_FACTOR > allocated).then(|| {
            let (touched, allocated) = (brief(Unit::Bytes, touched), self.bytes(allocated));
            let message = format!(
                "the program touched {touched} of memory and got only {allocated} from malloc: it \
                 maps memory itself, as Go, a JVM or a built-in allocator do"
            );
            warning(&message).advise(FOR_MAPPED)
        })
    }
}
