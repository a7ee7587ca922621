//! Our frames against gdb's, at thousands of instructions of real programs.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use unspool_capture::StackEnd;
use unspool_tests::space::Space;
use unspool_tests::{Running, Scratch, repository, run, wait_until};
use unspool_unwind::{Arch, SpaceKey, ThreadState, Walker};

#[derive(Deserialize)]
struct Mapping {
    start: u64,
    end: u64,
    offset: u64,
    path: String,
    bytes: String,
}

#[derive(Deserialize)]
struct Stop {
    registers: Vec<u64>,
    stack: String,
    frames: Vec<u64>,
}

fn unhex(text: &str) -> Vec<u8> {
    let digit = |letter: u8| (letter & 15) + 9 * (letter >> 6);
    text.as_bytes()
        .as_chunks()
        .0
        .iter()
        .map(|&[high, low]| digit(high) << 4 | digit(low))
        .collect()
}

fn register_names(arch: Arch) -> Vec<String> {
    let legacy = |prefix| {
        ["ax", "bx", "cx", "dx", "si", "di", "bp", "sp", "ip"].map(|name| format!("{prefix}{name}"))
    };
    match arch {
        Arch::X86 => legacy('e').into(),
        Arch::X86_64 => legacy('r')
            .into_iter()
            .chain([""; 7].map(Into::into))
            .chain((8..16).map(|n| format!("r{n}")))
            .collect(),
        Arch::Aarch64 => (0..31)
            .map(|number| format!("x{number}"))
            .chain(["sp".into(), "pc".into()])
            .collect(),
    }
}

/// Has gdb run `start`, and then stop `stops` times, `stride` instructions apart.
fn trace(
    scratch: &Scratch,
    arch: Arch,
    program: &Path,
    start: &[&str],
    stops: u32,
    stride: u32,
) -> (Space, Vec<Stop>) {
    let (output, is_native) = (
        scratch.join("stops"),
        if arch == Arch::Aarch64 {
            "False"
        } else {
            "True"
        },
    );
    let step = format!(
        "python step({output:?}, {:?}, {stops}, {stride}, {is_native})",
        register_names(arch)
    );
    let settings = [
        "set backtrace past-main",
        "set backtrace past-entry",
        "handle SIGUSR1 nostop noprint pass",
    ];
    let mut gdb = Command::new("gdb-multiarch");
    gdb.args(["-batch", "-nx", "-iex", "set debug-file-directory", "-x"])
        .arg(repository("tests/fixtures/stacks/step.py"));
    gdb.args(
        settings
            .iter()
            .chain(start)
            .chain([&step.as_str()])
            .flat_map(|line| ["-ex", line]),
    );
    run(gdb.arg(program).env_remove("DEBUGINFOD_URLS"));

    let text = fs::read_to_string(output).unwrap();
    let (mut space, mut lines) = (Space::default(), text.lines());
    for mapping in serde_json::from_str::<Vec<Mapping>>(lines.next().unwrap()).unwrap() {
        let bytes = if mapping.bytes.is_empty() {
            fs::read(mapping.path).unwrap()
        } else {
            unhex(&mapping.bytes)
        };
        space.map(mapping.start..mapping.end, mapping.offset, bytes);
    }
    (
        space,
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect(),
    )
}

/// With `sign`, every return address gets the upper bits that pointer authentication would give it.
fn compare(arch: Arch, space: Space, stops: &[Stop], sign: bool) {
    assert_eq!(count_cut_off(arch, space, stops, sign), 0);
}

/// No frame may differ from gdb's. Returns how many stacks lack their outer frames, and say so.
fn count_cut_off(arch: Arch, mut space: Space, stops: &[Stop], sign: bool) -> usize {
    let (mut walker, mut key, mut frames) = (Walker::new(48), SpaceKey::default(), [0; 128]);
    let (mut differing, mut cut_off) = (Vec::new(), 0);
    // gdb loses its way in code without CFI on aarch64, and then does not reach `_start`.
    let usable: Vec<_> = stops
        .iter()
        .filter(|stop| stop.frames.last() == stops[0].frames.last())
        .collect();
    assert!(
        usable.len() * 100 >= stops.len() * 97,
        "gdb failed at {} stops",
        stops.len() - usable.len()
    );
    for stop in usable {
        let signed = |word: u64| {
            (word | (u64::from(sign && stop.frames[1..].contains(&word)) * (0x5a << 48)))
                .to_le_bytes()
        };
        let mut registers: Vec<_> = stop
            .registers
            .iter()
            .map(|value| value.to_le_bytes())
            .collect();
        let mut stack = unhex(&stop.stack);
        if sign {
            registers[30] = signed(stop.registers[30]);
            stack
                .as_chunks_mut()
                .0
                .iter_mut()
                .for_each(|word| *word = signed(u64::from_le_bytes(*word)));
        }
        let register_mask = (1 << registers.len()) - 1;
        let snapshot = ThreadState {
            is_voluntary: false,
            collected: None,
            arch,
            register_mask,
            registers: &registers,
            stack: &stack,
            stack_room: 1 << 16,
            chain: &[],
        };
        let Ok((count, end)) = walker.walk(&snapshot, &mut key, &mut space, &mut frames);
        if end == StackEnd::NoUnwindInfo && stop.frames.starts_with(&frames[..count]) {
            cut_off += 1;
        } else if (&frames[..count], end) != (&stop.frames[..], StackEnd::Whole) {
            differing.push(format!(
                "ours {:x?} ({end:?})\n gdb {:x?}",
                &frames[..count],
                stop.frames
            ));
        }
    }
    assert!(stops.len() >= 500, "only {} stops", stops.len());
    assert!(
        differing.is_empty(),
        "{} of {} differ:\n{}",
        differing.len(),
        stops.len(),
        differing[..differing.len().min(12)].join("\n")
    );
    cut_off
}

fn native(arch: Arch, flags: &[&str]) {
    let scratch = Scratch::new();
    let program = scratch.compile("stacks/tour.c", &[flags, &["-Wl,-z,lazy"]].concat());
    let (space, stops) = trace(
        &scratch,
        arch,
        &program,
        &["break *tour", "break *handler", "run"],
        1500,
        1,
    );
    compare(arch, space, &stops, false);
}

#[test]
#[ignore = "needs gdb; run tests/run"]
fn every_instruction_on_x86_64() {
    native(Arch::X86_64, &[]);
}

#[test]
#[ignore = "needs gdb and a 32-bit compiler; run tests/run"]
fn every_instruction_on_x86() {
    native(Arch::X86, &crate::stacks::M32);
}

/// gdb has the tables, from a debug file. The walker has only the instructions.
#[test]
#[ignore = "needs gdb and a 32-bit compiler; run tests/run"]
fn every_instruction_of_code_with_no_tables() {
    // On 32-bit x86 `main` realigns its stack unless it is built under another name, and every stack ends there.
    let renamed = [
        &crate::stacks::M32[..],
        &["-Dmain=begin", "-Wl,--defsym=main=begin"],
    ]
    .concat();
    for (arch, flags, most_cut_off) in [
        (Arch::X86_64, &[][..], 0.05),
        (Arch::X86, &renamed, 0.05),
        (Arch::X86, &crate::stacks::M32, 1.0),
    ] {
        let scratch = Scratch::new();
        let flags = [
            flags,
            &["-g", "-fno-asynchronous-unwind-tables", "-fno-inline"],
        ]
        .concat();
        let program = scratch.compile("stacks/tour.c", &flags);
        for words in [
            "--only-keep-debug tour debug",
            "-g --add-gnu-debuglink=debug tour",
        ] {
            let mut objcopy = Command::new("objcopy");
            run(objcopy.args(words.split(' ')).current_dir(scratch.path()));
        }
        let start = ["break *tour", "break *handler", "run"];
        let (space, stops) = trace(&scratch, arch, &program, &start, 1500, 1);
        let cut_off = count_cut_off(arch, space, &stops, false);
        assert!(
            cut_off as f64 <= most_cut_off * stops.len() as f64,
            "{arch:?}: {cut_off} of {}",
            stops.len()
        );
    }
}

#[test]
#[ignore = "needs gdb; run tests/run"]
fn a_program_that_we_did_not_build() {
    let scratch = Scratch::new();
    let start = [
        "set breakpoint pending on",
        "tbreak getopt_long",
        "run -lR /usr/share/doc >/dev/null",
    ];
    let (space, stops) = trace(&scratch, Arch::X86_64, "/bin/ls".as_ref(), &start, 1000, 13);
    compare(Arch::X86_64, space, &stops, false);
}

#[test]
#[ignore = "needs gdb, qemu-user and a cross compiler; run tests/run"]
fn every_instruction_on_aarch64_also_with_signed_addresses() {
    let scratch = Scratch::new();
    let flags = [
        "--target=aarch64-linux-gnu",
        "-fuse-ld=lld",
        "-static",
        "-mbranch-protection=pac-ret",
    ];
    let program = scratch.compile_with("clang", "stacks/tour.c", "tour", &flags);
    let socket = scratch.join("socket");
    let _qemu = Running::start(
        Command::new("qemu-aarch64")
            .args(["-cpu", "cortex-a72", "-g"])
            .args([&socket, &program]),
    );
    wait_until("qemu's socket", || socket.exists());
    let start = [
        &format!("target remote {}", socket.display()),
        "break *snprintf",
        "continue",
    ];
    let (_, stops) = trace(&scratch, Arch::Aarch64, &program, &start, 1300, 1);
    for sign in [false, true] {
        let mut space = Space::default();
        space.load(0, &fs::read(&program).unwrap());
        compare(Arch::Aarch64, space, &stops, sign);
    }
}
