//! Recording a command with no right but that to trace one's own children.
//!
//! The tracer stands in for the kernel's perf events, for 64-bit programs, and sees no kernel frames.
//! The engine, the broker's rules and the preloaded libraries are the real ones.

mod host;
mod tracer;

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{env, thread};

use unspool_capture::{
    CommandEnd, Description, Fate, SampleEvent, Settings, Stacks, Stamp, Subject, Target, Unit,
    Writer, metadata_id,
};
use unspool_engine::{Lifecycle, Offline, Setup};
use unspool_perf::{Layout, MappedRing};
use unspool_sys::preload::{HEAP_LIBRARY, TRACE_LIBRARY};

use crate::arena::{ARENA_NAME, empty_arena};
use crate::ring::{RingWriter, file_holding, memory_file};
use crate::ring_dump::{RingDump, broker_for};
use crate::scratch::Scratch;
use host::Following;
use tracer::{Held, Sampling};

/// The largest copy that leaves a record room for the rest of a sample.
const MAX_COPY: u32 = 63 << 10;
const DEFAULT_FREQUENCY: u32 = 971;

impl Sampling {
    fn new(frequency: u32, copy: u32) -> Self {
        Self {
            period: 1_000_000_000 / u64::from(frequency),
            copy: copy as usize,
        }
    }
}

/// Samples a command that must succeed into a capture, as `unspool record --stacks=copy` would.
pub fn record_by_ptrace(command: &Command, frequency: u32, copy: Option<u32>, output: &Path) {
    let mut settings = Settings::default();
    (settings.frequency, settings.stack_size) = (Some(frequency), copy);
    let mut printed = memory_file();
    let fate = record(command, settings, Some(&printed), output);
    let mut bytes = Vec::new();
    printed.rewind().unwrap();
    printed.read_to_end(&mut bytes).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    assert_eq!(fate, Fate::Exited(0), "{command:?}\n{text}");
}

/// The records of a command that must succeed.
pub fn dump_by_ptrace(command: &Command, frequency: u32, copy: u32) -> RingDump {
    let (mut records, sampling) = (Vec::new(), Some(Sampling::new(frequency, copy)));
    let fate = on_own_thread(|| {
        let held = Held::start(Held::shell(command, &[]).stdout(memory_file()));
        held.follow(sampling, &mut |record| records.extend(record))
    });
    assert_eq!(fate, Fate::Exited(0), "{command:?}");
    RingDump(vec![records])
}

/// There a tracer waits for none of the test's other children.
fn on_own_thread<T: Send>(trace: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(trace).join()).unwrap()
}

/// Records a command's samples, allocations or calls. It has our streams, unless it is to print to `printed`.
pub fn record(
    command: &Command,
    settings: Settings,
    printed: Option<&File>,
    output: &Path,
) -> Fate {
    let mut description = Description::new();
    (description.settings, description.target) = (settings, Some(Target::Processes));
    let (scratch, mut variables) = (Scratch::new(), Vec::new());
    let arena = description.settings.preloaded().map(|subject| {
        let arena = empty_arena(false);
        variables = preloading(subject, &arena, &scratch);
        arena
    });
    let sampling = arena.is_none().then(|| sampled(&mut description));
    let mut shell = Held::shell(command, &variables);
    if let Some(file) = printed {
        shell.stdin(Stdio::null());
        shell.stdout(file.try_clone().unwrap());
        shell.stderr(file.try_clone().unwrap());
    }

    let (mut writer, ring) = RingWriter::new();
    let setup = Setup {
        description,
        rings: vec![MappedRing {
            ring,
            layout: Layout::sysprof(),
            cpu: 0,
        }],
        descriptors: Vec::from_iter(
            (arena.iter()).map(|it| ("arena".into(), it.try_clone().unwrap().into())),
        ),
        spool: Some(memory_file()),
        vdso: unspool_sys::runtime::vdso().map(file_holding),
        mounts: fs::read("/proc/mounts").ok(),
        ..Setup::default()
    };
    let mut capture = memory_file();
    let (pid, fate) = on_own_thread(|| {
        let held = Held::start(&mut shell);
        let (pid, (wake, news)) = (held.pid().as_raw(), mpsc::sync_channel(1));
        let offline = Offline {
            opener: broker_for(vec![pid]),
            output: capture.try_clone().unwrap(),
        };
        let (ready, is_ready) = mpsc::channel();
        let engine = thread::spawn(move || {
            let host = Box::new(Following { offline, news });
            let mut recording = Lifecycle::new(setup, host).unwrap();
            ready.send(()).unwrap();
            recording.run().unwrap();
        });
        is_ready.recv().unwrap();
        let fate = held.follow(sampling, &mut |record| {
            writer.write(record);
            let _ = wake.try_send(());
        });
        drop(wake);
        engine.join().unwrap();
        (pid, fate)
    });

    // These are what the client adds.
    let (stamp, mut frames) = (
        Stamp {
            pid,
            ..Stamp::at(0)
        },
        Writer::appending(&mut capture),
    );
    frames.metadata(stamp, metadata_id::COMMAND, "").unwrap();
    let end = CommandEnd::new(fate, []).to_text();
    frames
        .metadata(stamp, metadata_id::COMMAND_END, end)
        .unwrap();
    capture.rewind().unwrap();
    std::io::copy(&mut capture, &mut File::create(output).unwrap()).unwrap();
    fate
}

/// Fills in how the samples are taken.
fn sampled(description: &mut Description) -> Sampling {
    let settings = &mut description.settings;
    let sampling = Sampling::new(
        *settings.frequency.get_or_insert(DEFAULT_FREQUENCY),
        *settings.stack_size.get_or_insert(MAX_COPY),
    );
    description.stacks = Some(Stacks::Copy);
    description.events = vec![SampleEvent::new(
        "cpu-clock",
        Unit::Nanoseconds,
        sampling.period,
    )];
    sampling
}

/// The variables with which a program loads a library that reports to `arena`.
fn preloading(subject: Subject, arena: &File, scratch: &Scratch) -> Vec<String> {
    let library = match subject {
        Subject::Calls => scratch.write("libunspool-trace-0.so", TRACE_LIBRARY),
        _ => scratch.write("libunspool-heap-0.so", HEAP_LIBRARY),
    };
    let own = env::var("LD_PRELOAD").unwrap_or_default();
    let (pid, fd) = (std::process::id(), arena.as_raw_fd());
    vec![
        format!("LD_PRELOAD={}:{own}", library.display()),
        format!("UNSPOOL_ARENA=/proc/{pid}/fd/{fd}:{ARENA_NAME}"),
    ]
}
