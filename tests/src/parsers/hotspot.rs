//! The memory of a real JVM that changes as it is read, and an inspector whose answers do.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use unspool_broker::maps;
use unspool_runtimes::hotspot::tag;
use unspool_runtimes::{Interleaver, MAX_ANSWER, Notes, Query, Recognised};
use unspool_unwind::{CallerFrame, Departure, GeneratedFrame, Piece};

use crate::{Running, repository};

const JAVA: &str = "/usr/lib/jvm/java-17-openjdk-amd64/bin/java";
const PAGE: u64 = 4096;
/// The most frames that one input walks, and the most questions that one frame may take.
const MAX_FRAMES: usize = 6;
const MAX_QUESTIONS: usize = 16;

/// A stopped JVM.
struct Jvm {
    _process: Running,
    memory: File,
    pages: RefCell<HashMap<u64, Option<Vec<u8>>>>,
    library: File,
    /// Where the library's code is mapped, and its offset.
    code: (u64, u64),
    /// The return addresses into generated code that its stacks hold.
    frames: Vec<CallerFrame>,
}

thread_local!(static JVM: Jvm = Jvm::start());

impl Jvm {
    fn start() -> Self {
        let mut command = Command::new("setpriv");
        command.args([
            "--pdeathsig=KILL",
            &std::env::var("FUZZ_JAVA").unwrap_or(JAVA.into()),
        ]);
        command.args(["-Xbatch", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        command.arg(repository("tests/fixtures/languages/Parked.java"));
        let mut process = Running::start(command.stdout(Stdio::piped()));
        let mut output = BufReader::new(process.0.stdout.take().unwrap());
        assert_eq!(
            output.read_line(&mut String::new()).unwrap(),
            "ready\n".len()
        );
        process.signal(Signal::SIGSTOP);
        waitpid(Pid::from_raw(process.pid()), Some(WaitPidFlag::WUNTRACED)).unwrap();

        let folder = format!("/proc/{}", process.pid());
        let listing = fs::read(format!("{folder}/maps")).unwrap();
        let code = Vec::from_iter(maps::parse(&listing).filter(|it| it.executable));
        let library = code
            .iter()
            .find(|it| it.path().ends_with(b"/libjvm.so"))
            .unwrap();
        let mut jvm = Self {
            _process: process,
            memory: File::open(format!("{folder}/mem")).unwrap(),
            pages: RefCell::default(),
            library: File::open(String::from_utf8(library.path()).unwrap()).unwrap(),
            code: (library.start, library.offset),
            frames: Vec::new(),
        };
        let is_generated = |address: &u64| {
            (code.iter()).any(|it| it.path().is_empty() && (it.start..it.end).contains(address))
        };
        for thread in fs::read_dir(format!("{folder}/task")).unwrap().flatten() {
            let call = fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
            let sp = call
                .split_whitespace()
                .nth_back(1)
                .and_then(|it| it.strip_prefix("0x"));
            let sp = sp.map_or(0, |it| u64::from_str_radix(it, 16).unwrap());
            for at in (sp..sp + 2 * PAGE).step_by(8) {
                if let Some((fp, pc)) = jvm.word(at).zip(jvm.word(at + 8).filter(is_generated)) {
                    jvm.frames.push(CallerFrame {
                        pc,
                        sp: at + 16,
                        fp,
                    });
                }
            }
        }
        jvm
    }

    fn read(&self, bytes: &mut [u8], address: u64) -> usize {
        let (start, mut pages) = (address & !(PAGE - 1), self.pages.borrow_mut());
        if pages.len() > 1 << 16 {
            pages.clear();
        }
        let page = pages.entry(start).or_insert_with(|| {
            let mut page = vec![0; PAGE as usize];
            self.memory
                .read_exact_at(&mut page, start)
                .ok()
                .map(|()| page)
        });
        let rest = page
            .as_ref()
            .map_or(&[][..], |it| &it[(address - start) as usize..]);
        let length = rest.len().min(bytes.len());
        bytes[..length].copy_from_slice(&rest[..length]);
        length
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(&mut word, address) == 8).then(|| u64::from_le_bytes(word))
    }
}

/// Changes some of the reads and answers, each of which is a turn.
struct Meddler<'a> {
    jvm: &'a Jvm,
    /// How many turns to wait, where to change, how, and by what.
    changes: Cell<&'a [[u8; 8]]>,
    waited: Cell<u16>,
    /// One of so many turns counts. The JVM's tables alone take thousands.
    stride: Cell<u16>,
}

impl Meddler<'_> {
    fn meddle(&self, bytes: &mut [u8]) {
        self.waited.set(self.waited.get().saturating_add(1));
        while let Some((&[turns, low, high, how, value @ ..], rest)) =
            self.changes.get().split_first()
            && self.waited.get() > u16::from(turns) * self.stride.get() + u16::from(how >> 5)
        {
            self.changes.set(rest);
            self.waited.set(1);
            let at = usize::from(u16::from_le_bytes([low, high])) % bytes.len().max(1);
            let value = i64::from(i32::from_le_bytes(value)).to_le_bytes();
            let changed = bytes[at..].iter_mut().zip(value).take(1 << (how & 3));
            changed.for_each(|(byte, new)| *byte = if how & 4 == 0 { new } else { *byte ^ new });
        }
    }
}

impl FileExt for Meddler<'_> {
    fn read_at(&self, bytes: &mut [u8], address: u64) -> io::Result<usize> {
        let length = self.jvm.read(bytes, address);
        self.meddle(&mut bytes[..length]);
        Ok(length)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        unreachable!("an inspector only reads")
    }
}

/// Notes of each kind, as BPF might send them for a frame.
fn notes(jvm: &Jvm, CallerFrame { pc, sp, fp }: CallerFrame) -> (Vec<Piece>, Vec<u8>) {
    let [method, bytecode] = [24, 64].map(|it| jvm.word(fp.wrapping_sub(it)).unwrap_or(0));
    let symbol = [u64::from_le_bytes(*b"\0\0\0\0\x02\0\xc3\xb6")];
    let all: [(u64, &[u64]); 8] = [
        (tag::CLASS, &symbol),
        (tag::NAME, &symbol),
        (tag::FILE, &symbol),
        (tag::LINES, &[0x0909]),
        (tag::METHOD, &[method, pc, bytecode, 9, 0]),
        (tag::BLOB, &[pc, pc & !63, 1, 4, method]),
        (tag::CHUNK, &[fp, sp, sp.wrapping_add(PAGE), pc]),
        (tag::LAST_CHUNK, &[fp]),
    ];
    let mut bytes = Vec::new();
    let pieces = all.map(|(address, words)| {
        let (offset, len) = (bytes.len() as u32, size_of_val(words) as u32);
        bytes.extend(words.iter().flat_map(|it| it.to_le_bytes()));
        Piece {
            address,
            offset,
            len,
        }
    });
    (pieces.into(), bytes)
}

/// Returns how many frames were left by the inspector's word.
fn walk(jvm: &Jvm, &[how, frame, low, high, ..]: &[u8; 8], changes: &[[u8; 8]]) -> usize {
    let spares_tables = how & 15 != 15;
    let meddler = Meddler {
        jvm,
        changes: Cell::new(if spares_tables { &[] } else { changes }),
        waited: Cell::new(0),
        stride: Cell::new(32),
    };
    let (start, offset) = jvm.code;
    let Some(mut inspector) = unspool_runtimes::inspect(&jvm.library, jvm.code, &meddler) else {
        return 0;
    };
    meddler
        .changes
        .update(|rest| if spares_tables { changes } else { rest });
    meddler.waited.set(0);
    meddler.stride.set(1);

    let mut session = Recognised::of(&jvm.library)
        .unwrap()
        .start(start, offset)
        .unwrap();
    let mut interleaver = Interleaver::default();
    interleaver.has_waits = how & 16 != 0;
    let mut place = jvm.frames[usize::from(frame) % jvm.frames.len()];
    place.pc = place
        .pc
        .wrapping_add_signed(i16::from_le_bytes([low, high]).into());
    let mut depth = 0;
    while depth < MAX_FRAMES {
        // Time passes, so that answers are checked.
        interleaver.begin(depth as u64 * 300_000_000);
        let at = place;
        let frame = GeneratedFrame {
            depth,
            at,
            is_interrupted: how & 32 != 0 && depth == 0,
            register: &|_| jvm.word(at.fp.wrapping_sub(24)),
            stack: &|address| jvm.word(address),
        };
        let (pieces, mut bytes) = notes(jvm, place);
        meddler.meddle(&mut bytes);
        let notes = (how & 64 != 0).then_some(Notes {
            pieces: &pieces,
            bytes: &bytes,
            program: 0,
            hints: None,
        });
        let departure = (0..MAX_QUESTIONS).find_map(|_| {
            session.begin(notes, &mut interleaver.catalog);
            let query = match session.leave(&frame, &mut interleaver) {
                Ok(departure) => return Some(departure),
                Err(query) => query,
            };
            let Query::Inspect { question, .. } = &query else {
                panic!("only its inspector is asked")
            };
            let mut answer = inspector.answer(question);
            assert!(answer.as_ref().is_none_or(|it| it.len() <= MAX_ANSWER));
            answer.iter_mut().for_each(|it| meddler.meddle(it));
            session.learn(
                query,
                answer.as_deref(),
                interleaver.time,
                &mut interleaver.catalog,
            );
            None
        });
        let Departure::To(caller) = departure.expect("it asks without end") else {
            break;
        };
        (place, depth) = (caller, depth + 1);
    }
    inspector.prepare();
    depth
}

/// The first word chooses a frame, and each of the others a change. The walk from there ends.
pub fn hotspot(input: &[u8]) {
    if let Some((first, changes)) = input.as_chunks().0.split_first() {
        JVM.with(|jvm| walk(jvm, first, changes));
    }
}

/// The frames from which an undisturbed walk gets somewhere.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    JVM.with(|jvm| {
        for frame in (0..=u8::MAX).take(jvm.frames.len()) {
            if walk(jvm, &[0, frame, 0, 0, 0, 0, 0, 0], &[]) > 1 {
                let first = [frame % 8 * 16, frame, 0, 0, 0, 0, 0, 0];
                seeds.push([first, [9, 0, 0, 4, 0, 0, 0, 0], [9, 0, 0, 4, 0, 0, 0, 0]].concat());
            }
        }
    });
    assert!(seeds.len() > 3, "the JVM has the frames of Parked.java");
    seeds
}
