//! What a recording's samples lack, and the list of all warnings.

use unspool_capture::{
    Description, Stacks, State, Subject, Target, Totals, Unit, Waits, revision1,
};

use crate::{Account, Concern, Warning, brief, command, languages, spans};

/// Unsampled time is told once it is this part of the CPU time, and this many periods. At a low
/// rate, half of the CPU time will do if that is at least `NOTABLE_TIME`.
const NOTABLE_PART: u64 = 20;
const NOTABLE_PERIODS: u64 = 10;
const NOTABLE_TIME: u64 = 10_000_000;
/// In a shorter recording, starting and stopping are much of the time.
const SHORTEST_WITH_WAITING: u64 = 100_000_000;

fn time(nanoseconds: u64) -> String {
    brief(Unit::Nanoseconds, nanoseconds)
}

impl Account {
    /// All that is wrong with a capture whose last frame has been added.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut all = Vec::new();
        match &self.totals {
            Some(totals) => self.losses(totals, &mut all),
            None if self.lost() > 0 => all.push(self.lost_samples(self.lost(), "while recording")),
            None => {}
        }
        let paused = self.totals.iter().map(|it| it.paused).filter(|&it| it > 0);
        all.extend(paused.map(|it| {
            Warning::new(
                Concern::Paused,
                format!(
                    "the recording was paused for {}, which its totals leave out",
                    time(it)
                ),
            )
        }));
        all.extend(self.preload_warnings());
        let is_sampled = self.subject() == Subject::Samples;
        if let Some(description) = self.description.as_ref().filter(|_| is_sampled) {
            let totals = self
                .totals
                .as_ref()
                .filter(|_| description.settings.slower_than.is_none());
            all.extend(totals.and_then(|totals| self.unsampled_time(description, totals)));
            all.extend(self.waiting(description));
            all.extend(totals.and_then(|totals| self.unsampled_events(totals)));
            all.extend(limits(description));
        }
        let shortfalls = self.totals.iter().flat_map(|it| &it.shortfalls);
        all.extend(
            shortfalls.filter_map(|it| languages::warning(it, self).or_else(|| spans::warning(it))),
        );
        all.extend(self.command_end.iter().flat_map(command::warnings));
        all.extend(self.flaws());
        all
    }

    fn lost_samples(&self, count: u64, how: &str) -> Warning {
        let share = 100.0 * count as f64 / (self.lost() as f64 + self.ends.samples() as f64);
        let message = match count {
            1 => format!("1 sample ({share:.1}%) was lost {how}"),
            _ => format!("{count} samples ({share:.1}%) were lost {how}"),
        };
        Warning::new(Concern::LostSamples, message)
    }

    fn losses(&self, totals: &Totals, all: &mut Vec<Warning>) {
        let lost = |count, how| (count > 0).then(|| self.lost_samples(count, how));
        // Smaller or fewer samples do not help when other records are what fills the ring.
        let for_full_ring = match totals.lost_records > totals.lost_in_kernel {
            true => {
                "the target maps code or starts tasks in floods: record as root or through the \
                 daemon, whose rings are larger and read first, or on a less busy machine"
            }
            false if self.unit() == Unit::Bytes => {
                "record on a less busy machine, and without --memory=all"
            }
            false if self.unit() != Unit::Nanoseconds => "raise -c",
            false if self.has_bpf() => "lower -F",
            false => "lower -F or --stack-size",
        };
        let [in_ring, skipped] = self.lost_in_kernel(totals);
        let in_ring = lost(in_ring, "in the kernel, whose ring was full");
        all.extend(in_ring.map(|mut warning| {
            if totals.loss_is_estimate {
                warning.message.insert_str(0, "up to ");
            }
            warning.advise(for_full_ring)
        }));
        if totals.lost_records > 0 {
            let is_bound = totals.loss_is_estimate;
            let message = format!(
                "{}{} records of mappings and tasks were lost in the kernel, so stacks of \
                 short-lived processes may be cut off",
                if is_bound { "at least " } else { "" },
                totals.lost_records
            );
            all.push(Warning::new(Concern::LostRecords, message).advise(for_full_ring));
        }
        all.extend(lost(skipped, "because the kernel's timer was late"));
        let dropped = lost(totals.dropped_slow_reader, "because writing was too slow");
        all.extend(dropped.map(|it| it.advise("use a faster disk, or lower -F")));
        all.extend(lost(totals.dropped_malformed, "as malformed records"));
        let mut tell = |message: &str| all.push(Warning::new(Concern::LostSamples, message));
        if totals.lost_weight > 0 && self.subject() == Subject::Samples {
            let weight = self.spelled_out(totals.lost_weight);
            tell(&format!("the lost samples stood for at least {weight}"));
        }
        if totals.lacks_last_waits && self.is_wall() {
            let message = "some threads that were still waiting at the end could not be read in \
                           time, so their last waits are missing";
            tell(message);
        }
        if totals.missed_cpu_time > 0 {
            let waits = ", so waits that began or ended on them meanwhile are missing";
            tell(&format!(
                "CPUs came online, as they do after a suspend, and went unsampled for up to {} in all{}",
                time(totals.missed_cpu_time),
                if self.is_wall() { waits } else { "" }
            ));
        }
        if totals.uncounted_loss {
            tell("an unknown number of samples was lost at the end of the recording");
        }
        if totals.throttled > 0 {
            let message = format!("the kernel throttled sampling {} times", totals.throttled);
            all.push(Warning::new(Concern::Throttled, message).advise("lower -F"));
        }
    }

    /// The CPU time for which a sample was neither written nor counted as lost.
    fn unsampled(&self) -> Option<u64> {
        let event = self.event().filter(|it| it.unit == Unit::Nanoseconds)?;
        let totals = self.totals.as_ref()?;
        let cut_from_file = totals.written.saturating_sub(self.ends.samples());
        let lost = (totals.lost().saturating_add(cut_from_file)).saturating_mul(event.period);
        let known = self.weight_in(State::Running).saturating_add(lost);
        Some(totals.cpu_time?.saturating_sub(known))
    }

    fn unsampled_time(&self, description: &Description, totals: &Totals) -> Option<Warning> {
        let (gap, all, period) = (self.unsampled()?, totals.cpu_time?, self.event()?.period);
        let periods = period.saturating_mul(NOTABLE_PERIODS);
        let least = (all / NOTABLE_PART).max(periods.min((all / 2).max(NOTABLE_TIME)));
        // A task's own clock runs on where its CPU is not sampled, and that has its own warning.
        if gap.saturating_sub(totals.missed_cpu_time) <= least.max(totals.cpu_time_margin) {
            return None;
        }
        // A task's clock starts from nothing, so up to a period at its end goes unsampled.
        let by_tasks = totals.tasks.saturating_mul(period) >= gap / 4;
        let tasks = format!(
            "in {} short-lived threads and processes, whose last part of a period is never sampled",
            totals.tasks
        );
        let lacks_kernel =
            description.samples_kernel == Some(false) && description.waits != Some(Waits::Traced);
        let cause = match (lacks_kernel, by_tasks) {
            (true, true) => &format!("in the kernel, or {tasks}"),
            (true, false) => "in the kernel",
            (false, true) => &tasks,
            _ if totals.throttled > 0 => "while sampling was throttled",
            _ if description.waits == Some(Waits::Traced) => {
                "in switching between threads, which counts as waiting"
            }
            _ => "with interrupts off, or taken from a virtual machine by its host",
        };
        let message = format!(
            "{} of {} of CPU time ({:.1}%) has no samples: it was probably spent {cause}",
            time(gap),
            time(all),
            (1000.0 * gap as f64 / all as f64).floor() / 10.0,
        );
        let advice = by_tasks.then_some("raise -F, or record as root, with -a or with --cgroup");
        Some(Warning::new(Concern::UnsampledTime, message).advise(advice))
    }

    fn unsampled_events(&self, totals: &Totals) -> Option<Warning> {
        let (all, period) = (totals.event_count?, self.event()?.period);
        let lost = (totals.lost().saturating_mul(period)).max(totals.lost_weight);
        let gap = all.saturating_sub(self.weight().saturating_add(lost));
        (gap > (all / NOTABLE_PART).max(period.saturating_mul(NOTABLE_PERIODS))).then(|| {
            let (gap, all) = (brief(self.unit(), gap), self.spelled_out(all));
            let message = format!("{gap} of the {all} that the kernel counted have no samples");
            Warning::new(Concern::UnsampledEvents, message)
                .advise("for short-lived tasks, lower -c")
        })
    }

    fn waiting(&self, description: &Description) -> Option<Warning> {
        let (on_cpu, elapsed) = (
            self.cpu_time()?,
            self.elapsed()?.saturating_sub(self.totals.as_ref()?.paused),
        );
        let is_program = description.target == Some(Target::Processes) && !self.is_wall();
        (is_program && elapsed >= SHORTEST_WITH_WAITING && on_cpu < elapsed / 2).then(|| {
            let message = format!(
                "the program mostly waited, asleep or for its turn: it was on a CPU for {} of {}, \
                 and only that is sampled",
                time(on_cpu),
                time(elapsed)
            );
            Warning::new(Concern::MostlyWaited, message).advise("--wall shows where it waits")
        })
    }

    fn flaws(&self) -> Vec<Warning> {
        let mut all = Vec::new();
        if let Some(totals) = &self.totals {
            let failure = totals.failure.iter();
            let failure = failure.map(|why| format!("the recording ended early: {why}"));
            all.extend(failure.map(|message| Warning::new(Concern::CutShort, message)));
            let written = match self.subject() {
                Subject::Samples => totals.written,
                Subject::Tasks => 0,
                _ => totals.reported,
            };
            let (held, what) = (self.ends.samples(), self.subject().name());
            if held < written {
                let message = format!(
                    "the capture holds {held} of the {written} {what} that were written to it"
                );
                all.push(Warning::new(Concern::Damaged, message));
            }
        } else if self.description.is_some() && !self.is_saved_by_sysprof {
            let message =
                "the recording was cut short, so its last samples and its names may be missing";
            all.push(Warning::new(Concern::CutShort, message));
        }
        if let count @ 1.. = self.malformed {
            let message = format!("{count} damaged frames of the capture were skipped");
            all.push(Warning::new(Concern::Damaged, message));
        }
        all
    }
}

fn fallback(description: &Description) -> Option<Warning> {
    let (cause, remedy) = match description.stacks? {
        Stacks::BpfDenied => (
            "BPF was refused",
            "for any depth, run as root or --via daemon",
        ),
        Stacks::KernelTooOld => (
            "the kernel is too old for BPF",
            "for any depth, use Linux 6.4, a 6.1 from 6.1.40 on, or RHEL 9.4",
        ),
        Stacks::BpfUnsupported => (
            "the kernel cannot run the BPF program",
            "for any depth, use one with BTF and the BPF JIT",
        ),
        _ => return None,
    };
    let kibibytes = description.settings.stack_size?.div_ceil(1024);
    let message = format!("{cause}, so only {kibibytes} KiB of each stack was copied");
    Some(Warning::new(Concern::StacksCopied, message).advise(remedy))
}

/// What was known to be lacking from the start.
fn limits(description: &Description) -> Vec<Warning> {
    let mut all = Vec::from_iter(fallback(description));
    if description.waits == Some(Waits::Polled) {
        let message = "without BPF, waits have no waker and no kernel frames, and a thread counts as \
                       blocked until it runs; a wait for a CPU, or a very short one, has no stack";
        let warning = Warning::new(Concern::WaitsPolled, message);
        all.push(warning.advise(match description.stacks {
            Some(Stacks::Copy) => "for all of it, leave out --stacks copy and --stack-size",
            _ => "for all of it, record as root or --via daemon, with BPF",
        }));
    }
    if let Some(microseconds) = description.settings.slower_than {
        let least = time(1000 * u64::from(microseconds));
        let message =
            format!("only the samples of calls over {least}, and of a few others, were kept");
        all.push(Warning::new(Concern::OnlySlowCalls, message));
    }
    let event = description.settings.event.as_deref().unwrap_or_default();
    let wanted_kernel = description.settings.kernel.is_none() && !event.starts_with("syscalls:");
    if description.samples_kernel == Some(false) && wanted_kernel {
        let message = match (description.waits, description.event().map(|it| it.unit)) {
            (Some(Waits::Traced), _) => "the stacks lack the kernel's frames",
            (_, Some(Unit::Events | Unit::Cycles)) => "the kernel's own code was not sampled",
            _ => "time in the kernel was not sampled",
        };
        let warning = Warning::new(Concern::KernelNotSampled, message);
        all.push(warning.advise(
            "that needs root, or --via daemon and the polkit action org.gnome.sysprof3.profile",
        ));
    }
    if let (true, Some(hertz)) = (description.is_rate_limited, description.settings.frequency) {
        let message = format!("the rate is only {hertz} Hz, the most that the kernel allows");
        let warning = Warning::new(Concern::RateLimited, message);
        all.push(warning.advise("for more, raise the sysctl kernel.perf_event_max_sample_rate"));
    }
    if let Some(hertz) = revision1::round_rate(description.revision, description.settings.frequency)
    {
        let message = format!(
            "an earlier release sampled this at exactly {hertz} Hz, so the shares of a program \
             that follows a clock may be far off"
        );
        let warning = Warning::new(Concern::RoundRate, message);
        all.push(warning.advise("upgrade the Unspool that records, and its daemon"));
    }
    if description.revision > Description::REVISION {
        let message = "a later release of Unspool wrote this, so its weights may be misread";
        all.push(Warning::new(Concern::LaterRevision, message).advise("upgrade this one"));
    }
    if description.events.len() > 1 && description.event().is_none() {
        let message = "the samples are of several events, so a share is only one of samples";
        all.push(Warning::new(Concern::MixedEvents, message));
    }
    all
}
