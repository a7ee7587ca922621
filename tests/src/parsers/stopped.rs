//! A runtime's process that has been stopped, and memory that changes as its inspector reads it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use unspool_broker::maps;
use unspool_runtimes::{
    Cause, Exports, Inspector, Interleaver, MAX_ANSWER, Query, Recognised, Session, Walked,
};
use unspool_unwind::CallerFrame;

use crate::Running;

pub const PAGE: u64 = 4096;

/// A whole stack without notes.
pub fn walked<'a>(frames: &'a [u64], stack_pointers: &'a [u64], cause: Cause) -> Walked<'a> {
    Walked {
        frames,
        stack_pointers,
        cause,
        is_whole: true,
        notes: None,
        is_generated: None,
        specifics: None,
        path_at: &|_| None,
    }
}

pub struct Stopped {
    process: Running,
    memory: File,
    pages: RefCell<HashMap<u64, Option<Vec<u8>>>>,
    /// The runtime's file, where its code is mapped, and that one's offset.
    library: File,
    runtime: Recognised,
    pub code: (u64, u64),
    generated: Vec<Range<u64>>,
}

impl Stopped {
    /// The command prints a line when it is ready.
    pub fn start(command: &str) -> Self {
        let mut setpriv = Command::new("setpriv");
        setpriv.arg("--pdeathsig=KILL").args(command.split(' '));
        let mut process = Running::start(setpriv.stdout(Stdio::piped()));
        let (mut output, mut line) = (
            BufReader::new(process.0.stdout.take().unwrap()),
            String::new(),
        );
        output.read_line(&mut line).unwrap();
        assert!(line.starts_with("ready"), "{command}");
        // It has to get from printing to waiting.
        std::thread::sleep(std::time::Duration::from_millis(100));
        process.signal(Signal::SIGSTOP);
        waitpid(Pid::from_raw(process.pid()), Some(WaitPidFlag::WUNTRACED)).unwrap();

        let folder = format!("/proc/{}", process.pid());
        let listing = fs::read(format!("{folder}/maps")).unwrap();
        let code = Vec::from_iter(maps::parse(&listing).filter(|it| it.executable));
        let found = code.iter().find_map(|it| {
            let file = File::open(String::from_utf8(it.path()).ok()?).ok()?;
            Some((Recognised::of(&file)?, file, (it.start, it.offset)))
        });
        let ((runtime, library, place), generated) = (
            found.unwrap(),
            code.iter().filter(|it| it.path().is_empty()),
        );
        Self {
            process,
            memory: File::open(format!("{folder}/mem")).unwrap(),
            pages: RefCell::default(),
            library,
            runtime,
            code: place,
            generated: generated.map(|it| it.start..it.end).collect(),
        }
    }

    pub fn session(&self) -> Box<dyn Session> {
        self.runtime.start(self.code.0, self.code.1).unwrap()
    }

    /// An address in CPython's interpreter, or 0.
    pub fn interpreter(&self) -> u64 {
        let image = unspool_unwind::Image::read(&self.library).unwrap();
        let code = image.segments.iter().find(|it| it.executable).unwrap();
        let function = Exports::of(&self.library)
            .unwrap()
            .find("_PyEval_EvalFrameDefault");
        function.map_or(0, |it| {
            it.start + 8 - code.address + code.offset - self.code.1 + self.code.0
        })
    }

    pub fn is_generated(&self, address: u64) -> bool {
        self.generated.iter().any(|it| it.contains(&address))
    }

    /// Each pair of words near the tips of its stacks, as a frame pointer and a return address.
    pub fn records(&self) -> impl Iterator<Item = CallerFrame> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.pid())).unwrap();
        threads.flatten().flat_map(move |thread| {
            let call = fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
            let sp = call
                .split_whitespace()
                .nth_back(1)
                .and_then(|it| it.strip_prefix("0x"));
            let sp = sp.map_or(0, |it| u64::from_str_radix(it, 16).unwrap());
            let record = move |at| {
                Some(CallerFrame {
                    fp: self.word(at)?,
                    pc: self.word(at + 8)?,
                    sp: at + 16,
                })
            };
            (sp..sp + 2 * PAGE).step_by(8).filter_map(record)
        })
    }

    fn read(&self, bytes: &mut [u8], address: u64) -> usize {
        let mut length = 0;
        while let more @ 1.. =
            self.read_in_page(&mut bytes[length..], address.saturating_add(length as u64))
        {
            length += more;
        }
        length
    }

    fn read_in_page(&self, bytes: &mut [u8], address: u64) -> usize {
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

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(&mut word, address) == 8).then(|| u64::from_le_bytes(word))
    }
}

/// Changes some of the reads and answers, each of which is a turn.
pub struct Meddler<'a> {
    process: &'a Stopped,
    /// How many turns to wait, where to change, how, and by what.
    changes: Cell<&'a [[u8; 8]]>,
    waited: Cell<u16>,
    /// One of so many turns counts. A runtime's tables alone take thousands.
    stride: Cell<u16>,
}

impl<'a> Meddler<'a> {
    pub fn new(process: &'a Stopped) -> Self {
        Self {
            process,
            changes: Cell::new(&[]),
            waited: Cell::new(0),
            stride: Cell::new(32),
        }
    }

    /// Starts one that reads through this. `spares_tables` keeps the changes until it has answered the greeting, if there is one.
    pub fn inspector<'s>(
        &'s self,
        changes: &'a [[u8; 8]],
        (greeting, spares_tables): (&[u8], bool),
    ) -> Option<Box<dyn Inspector + 's>> {
        self.changes.set(if spares_tables { &[] } else { changes });
        let mut inspector =
            unspool_runtimes::inspect(&self.process.library, self.process.code, self);
        inspector.take_if(|it| !greeting.is_empty() && it.answer(greeting).is_none());
        self.changes
            .update(|rest| if spares_tables { changes } else { rest });
        self.waited.set(0);
        self.stride.set(1);
        inspector
    }

    pub fn ask(&self, inspector: &mut dyn Inspector, question: &[u8]) -> Option<Vec<u8>> {
        let mut answer = inspector.answer(question)?;
        assert!(answer.len() <= MAX_ANSWER);
        self.meddle(&mut answer);
        Some(answer)
    }

    /// Gives a session what it has asked for.
    pub fn answer(
        &self,
        query: Query,
        inspector: &mut dyn Inspector,
        session: &mut dyn Session,
        out: &mut Interleaver,
    ) {
        let result = match &query {
            Query::Inspect { question, .. } => self.ask(inspector, question),
            _ => None,
        };
        session.learn(query, result.as_deref(), out.time, &mut out.catalog);
    }

    pub fn meddle(&self, bytes: &mut [u8]) {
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
        let length = self.process.read(bytes, address);
        self.meddle(&mut bytes[..length]);
        Ok(length)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        unreachable!("an inspector only reads")
    }
}
