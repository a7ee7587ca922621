//! What a recording of allocations or calls lacks.

use unspool_capture::{Lack, Shortfall, Subject, Totals, Unit};

use crate::{Account, Concern, Warning, brief};

/// Code, stacks and buffers that a task touches without having allocated them.
const OTHER_BYTES_OF_TASK: u64 = 2 << 20;
const OTHER_BYTES: u64 = 16 << 20;
/// A program has to touch this many times as much as it allocates before that is told.
const NOTABLE_FACTOR: u64 = 4;
/// In millionths. Where probes see fewer allocations, even those on frees slow the program too much to measure its speed.
const FEWEST_SEEN: u64 = 4000;

/// Page faults are no help here: they blame whoever first touches a page, and know of no free.
const FOR_MAPPED: &str = "record as root, where probes see mmap too; for the objects in a runtime's heap, use its own heap profiler";
const FOR_PROBES: &str = "record as root, and keep its symbol table; or start it with `unspool record --memory` and the system's allocator";

fn unseen(shortfall: &Shortfall, subject: Subject) -> Option<Warning> {
    let (cause, for_memory, for_calls) = match shortfall.lack {
        Lack::StaticProgram => (
            "it is linked statically, so no library can be loaded into it",
            FOR_PROBES,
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
            "attach to it with -p, or build it with the system's allocator or a shared one",
            "",
        ),
        Lack::HeapNotProbed => (
            "no allocator with a name could be probed, and org.unspool.record-own allows probes only in your own files",
            FOR_PROBES,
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

fn of_probes(shortfall: &Shortfall, account: &Account) -> Option<Warning> {
    let (count, name) = (shortfall.samples, &shortfall.runtime);
    Some(match shortfall.lack {
        Lack::BackedOff => {
            let (part, doubt) = match count {
                ..FEWEST_SEEN => (
                    "under 0.4%".into(),
                    "that is too few to weigh, so the figures may be many times too low",
                ),
                _ => (
                    format!("{:.1}%", count as f64 / 1e4),
                    "a block that was freed in between may count as live",
                ),
            };
            let message = format!(
                "probes on all allocations would slow {name} by over 10%, so they saw {part} of them, in short windows, and may miss a leak; {doubt}"
            );
            Warning::new(Concern::BackedOff, message)
                .advise("a longer recording, or a lighter load, finds smaller leaks")
        }
        Lack::HeapProbedLate => Warning::new(
            Concern::UnseenProgram,
            format!(
                "the first allocations of {name} are missing, for up to 25 ms after each of {count} forks or execs"
            ),
        ),
        Lack::BlocksMissed if count > account.count() / 100 => Warning::new(
            Concern::LostSamples,
            format!(
                "{count} allocations of {name} were lost: they left the allocator by an unknown way, or over 4 million were live"
            ),
        ),
        Lack::OwnHeap => {
            let (how, advice) = unspool_languages::own_heap(name)?;
            Warning::new(
                Concern::LanguageFrames,
                format!("{name} has a heap of its own: {how}"),
            )
            .advise(advice)
        }
        _ => return None,
    })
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
        let notes = totals
            .shortfalls
            .iter()
            .filter(|_| self.subject() == subject);
        all.extend(notes.filter_map(|it| of_probes(it, self)));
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
