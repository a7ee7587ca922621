//! The walker and the whole unwinder, on a compiler's samples.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use framehop::Unwinder;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use object::{Object, ObjectSection};
use unspool_capture::{Body, StackEnd};
use unspool_perf::record::{MapRecord, Record, UserState};
use unspool_tests::ring_dump::{Replay, RingDump};
use unspool_tests::space::Space;
use unspool_unwind::{AddressSpace, Arch, Place, SpaceKey, ThreadState, Walker};

use crate::figures::Series;
use crate::load::Loads;

const PASSES: usize = 11;

fn compiler_ring_dump(loads: &Loads, builds: usize) -> RingDump {
    let script = format!(
        "for round in $(seq {builds}); do {}; done",
        loads.gcc_build()
    );
    RingDump::record(&["sh", "-c", &script].map(OsStr::new), 5000, 16_384)
}

fn framehop_module(map: &MapRecord<'_>, bias: u64, bytes: &[u8]) -> framehop::Module<Vec<u8>> {
    let file = object::File::parse(bytes).unwrap();
    let span = |name| {
        file.section_by_name(name)
            .map(|section| section.address()..section.address() + section.size())
    };
    let data = |name| {
        file.section_by_name(name)
            .map(|section| section.data().unwrap().to_vec())
    };
    let sections = framehop::ExplicitModuleSectionInfo {
        text_svma: span(".text"),
        eh_frame_svma: span(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: span(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..Default::default()
    };
    framehop::Module::new(String::new(), map.start..map.end, bias, sections)
}

pub fn walker(loads: &Loads) {
    let ring_dump = compiler_ring_dump(loads, 4);
    let mut by_process = HashMap::<i32, Vec<UserState<'_>>>::new();
    for record in ring_dump.records() {
        if let Record::Sample(sample) = record {
            by_process
                .entry(sample.task.pid)
                .or_default()
                .extend(sample.user);
        }
    }
    let (pid, samples) = by_process
        .into_iter()
        .max_by_key(|(_, samples)| samples.len())
        .unwrap();
    let (mut space, mut peer) = (Space::default(), UnwinderX86_64::<Vec<u8>>::new());
    for record in ring_dump.records() {
        if let Record::Map(map) = record
            && map.task.pid == pid
            && let Ok(bytes) = std::fs::read(OsStr::from_bytes(map.path))
        {
            space.map(map.start..map.end, map.offset, bytes.clone());
            let middle = map.start.midpoint(map.end);
            let Ok(Place::File { address, .. }) = space.locate(middle) else {
                continue;
            };
            peer.add_module(framehop_module(&map, middle - address, &bytes));
        }
    }

    let (mut walker, mut key, mut cache, mut frames) = (
        Walker::new(48),
        SpaceKey::default(),
        CacheX86_64::new(),
        [0; 4096],
    );
    let mut ours = |user: &UserState<'_>| {
        let &UserState {
            register_mask,
            registers,
            stack,
            stack_room,
            ..
        } = user;
        let snapshot = ThreadState {
            is_voluntary: false,
            collected: None,
            arch: Arch::X86_64,
            register_mask,
            registers,
            stack,
            stack_room,
            chain: &[],
        };
        let Ok((count, _)) = walker.walk(&snapshot, &mut key, &mut space, &mut frames);
        black_box(&frames);
        count
    };
    let mut theirs = |user: &UserState<'_>| {
        let [fp, sp, pc] = [6, 7, 8].map(|index| u64::from_ne_bytes(user.registers[index]));
        let word = |address: u64| {
            user.stack
                .get(address.wrapping_sub(sp) as usize..)?
                .first_chunk()
                .copied()
        };
        let mut read = |address| word(address).map(u64::from_ne_bytes).ok_or(());
        let mut frames =
            peer.iter_frames(pc, UnwindRegsX86_64::new(pc, sp, fp), &mut cache, &mut read);
        std::iter::from_fn(|| black_box(frames.next().ok()?)).count()
    };
    let pass = |walk: &mut dyn FnMut(&UserState<'_>) -> usize| {
        let began = Instant::now();
        let count: usize = samples.iter().map(walk).sum();
        (began.elapsed().as_secs_f64() * 1e9 / count as f64, count)
    };
    let passes: Vec<_> = (0..=PASSES)
        .map(|_| [pass(&mut theirs), pass(&mut ours)])
        .skip(1)
        .collect();
    println!(
        "\nThe walker alone, warm, on {} samples of a compiler: ns a frame",
        samples.len()
    );
    let cost = |index: usize| Series::of(&passes, |pass| pass[index].0);
    for (index, name) in ["framehop", "Unspool"].into_iter().enumerate() {
        println!(
            "  {name:26} {:24.1} {:6.1}x {:8} frames",
            cost(index),
            cost(0).median() / cost(index).median(),
            passes[0][index].1
        );
    }
}

pub fn replay(loads: &Loads) {
    println!(
        "\nA gcc build replayed through the whole unwinder, from cold caches: samples a second"
    );
    for builds in [4, 20] {
        replay_builds(loads, builds);
    }
}

fn replay_builds(loads: &Loads, builds: usize) {
    let ring_dump = compiler_ring_dump(loads, builds);
    let once = |_| {
        let (mut replay, began) = (Replay::new(&ring_dump, 0), Instant::now());
        replay.run();
        let (seconds, capture) = (began.elapsed().as_secs_f64(), replay.capture());
        let ends = capture.frames().filter_map(|frame| {
            if let Body::Sample(sample) = frame.body {
                Some(sample.end)
            } else {
                None
            }
        });
        let (all, whole) = ends.fold((0.0, 0.0), |(all, whole), end| {
            (all + 1.0, whole + f64::from(end == StackEnd::Whole))
        });
        (all / seconds, all, 100.0 * whole / all)
    };
    let passes: Vec<(f64, f64, f64)> = (0..PASSES).map(once).collect();
    println!(
        "  {:26} {:32.0} {} samples, {:.1}% whole",
        format!("{builds} builds"),
        Series::of(&passes, |pass| pass.0),
        passes[0].1,
        passes[0].2
    );
}
