//! The Firefox Profiler's processed format: one track for each thread, with every sample's time.

use std::io::{self, Write};
use std::time::SystemTime;

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;
use unspool_symbols::Kind;

use crate::trie::path;
use crate::{Profile, printable};

/// For a capture that does not state its frequency. Sysprof samples at about 1 kHz.
const USUAL_INTERVAL: u64 = 1_000_000;

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let interval = profile.interval().unwrap_or(USUAL_INTERVAL);
    let losses = profile
        .summary
        .losses()
        .into_iter()
        .map(|loss| format!("; {loss}"));
    let mut output = fx::Profile::new(
        &printable(super::title(profile).to_owned() + &losses.collect::<String>()),
        profile.started.unwrap_or(SystemTime::UNIX_EPOCH).into(),
        fx::SamplingInterval::from_nanos(interval),
    );
    output.set_symbolicated(true);
    let frames = frames(profile, &mut output);
    let at = fx::Timestamp::from_nanos_since_reference;

    // A thread keeps one track when it is renamed, under its last name.
    let thread = |sample: &crate::profile::Sample| &profile.threads[sample.thread as usize];
    let track = |sample: &_| {
        (
            thread(sample).process_id,
            &thread(sample).process,
            thread(sample).tid,
        )
    };
    let mut samples = profile.samples.clone();
    samples.sort_unstable_by_key(|sample| (track(sample), sample.time));
    let mut busiest = None;
    for of_process in samples.chunk_by(|a, b| (track(a).0, track(a).1) == (track(b).0, track(b).1))
    {
        let (first, start) = (
            thread(&of_process[0]),
            of_process.iter().map(|it| it.time).min(),
        );
        let process = output.add_process(
            &printable(&first.process),
            first.pid as u32,
            at(start.unwrap_or(0)),
        );
        for of_thread in of_process.chunk_by(|a, b| track(a) == track(b)) {
            let last = &of_thread[of_thread.len() - 1];
            let is_main = thread(last).tid == first.pid;
            let handle = output.add_thread(
                process,
                thread(last).tid as u32,
                at(of_thread[0].time),
                is_main,
            );
            output.set_thread_name(handle, &printable(&thread(last).name));
            output.set_thread_end_time(handle, at(last.time.saturating_add(interval)));
            let mut stacks = Stacks {
                profile,
                frames: &frames,
                thread: handle,
                known: FxHashMap::default(),
            };
            for sample in of_thread {
                let stack = stacks.get(&mut output, sample.stack);
                output.add_sample(
                    handle,
                    at(sample.time),
                    stack,
                    fx::CpuDelta::from_nanos(interval),
                    1,
                );
            }
            busiest = busiest.max(Some((of_thread.len(), handle)));
        }
    }
    if let Some((_, thread)) = busiest {
        output.add_initial_selected_thread(thread);
    }
    Ok(serde_json::to_writer(out, &output)?)
}

/// The frame for each function. A process has none, since it has a track.
fn frames(profile: &Profile, output: &mut fx::Profile) -> Vec<Option<fx::FrameInfo>> {
    let user = output.add_category("User", fx::CategoryColor::Yellow);
    let kernel = output.add_category("Kernel", fx::CategoryColor::Orange);
    let jit = output.add_category("JIT", fx::CategoryColor::Green);
    let cut_off = output.add_category("Cut off", fx::CategoryColor::Red);
    let frames = profile.names.functions.iter().map(|function| {
        let category = match function.kind {
            Kind::User => user,
            Kind::Kernel => kernel,
            Kind::Jit => jit,
            Kind::CutOff => cut_off,
            Kind::Process => return None,
        };
        let frame = fx::Frame::Label(output.intern_string(&printable(&function.name)));
        Some(fx::FrameInfo {
            frame,
            category_pair: category.into(),
            flags: fx::FrameFlags::empty(),
        })
    });
    frames.collect()
}

/// One thread's stacks.
struct Stacks<'a> {
    profile: &'a Profile,
    frames: &'a [Option<fx::FrameInfo>],
    thread: fx::ThreadHandle,
    known: FxHashMap<u32, Option<fx::StackHandle>>,
}

impl Stacks<'_> {
    fn get(&mut self, output: &mut fx::Profile, node: u32) -> Option<fx::StackHandle> {
        let nodes = &self.profile.stacks;
        let new: Vec<_> = path(nodes, node)
            .take_while(|node| !self.known.contains_key(node))
            .collect();
        let known = new
            .last()
            .map_or(node, |&outermost| nodes[outermost as usize].parent);
        let mut stack = self.known.get(&known).copied().flatten();
        for &node in new.iter().rev() {
            let frames = self.profile.frames(node).iter();
            for frame in frames.filter_map(|frame| self.frames[frame.function as usize].clone()) {
                let frame = output.intern_frame(self.thread, frame);
                stack = Some(output.intern_stack(self.thread, stack, frame));
            }
            self.known.insert(node, stack);
        }
        stack
    }
}
