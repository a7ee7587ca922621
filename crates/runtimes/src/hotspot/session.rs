//! The unwinder's side: walking a JVM's frames by what BPF has noted and its inspector has said.

use unspool_capture::{Lack, MAX_ADDRESSES};
use unspool_unwind::{Caller, Departure, Generated};

use super::answers::{Answers, NamedMethod, State, function};
use super::frozen::Frozen;
use super::interpreter::{MARK, SAVED_BYTECODE};
use super::notes::{Noted, NotedBlob};
use super::probe::Lessons;
use super::talk::{Duty, Question, Scope, Step, Where};
use crate::{Catalog, Interleaver, Notes, Pending, Query, Session};

/// The frame through which a carrier thread enters a virtual one. What returns to the heap does not
/// return to it.
const ENTRY: (&str, &str) = (
    "jdk.internal.vm.Continuation.enterSpecial",
    "jdk/internal/vm/Continuation.java",
);
/// That frame, and the monitors of an interpreter's, take fewer bytes than these.
const MAX_ENTRY: u64 = 128;
const MAX_MONITORS: u64 = 4096;

#[derive(Default)]
pub struct Jvm {
    answers: Answers,
    noted: Noted,
    /// The addresses that stand for frames that are not known, and for the entry.
    gap: u64,
    entry: u64,
    /// If the present sample is of a virtual thread that is being parked, its innermost Java frame.
    parked_at: Option<u64>,
}

/// The value, or the departure that its lack amounts to.
fn value(frame: &dyn Generated, place: Where) -> Result<u64, Departure> {
    let Caller { sp, fp, .. } = frame.pointers();
    let word = |address| frame.word(address).ok_or(Departure::Missing(address));
    match place {
        Where::Register(number) => frame.register(number).ok_or(Departure::Unknown),
        Where::Sp(offset) => Ok(sp.wrapping_add_signed(offset)),
        Where::Fp => Ok(fp),
        _ if fp < sp && matches!(place, Where::AtFp(_) | Where::AboveFp(_)) => {
            Err(Departure::Unknown)
        }
        Where::AboveFp(offset) => Ok(fp.wrapping_add_signed(offset)),
        Where::AtSp(offset) => word(sp.wrapping_add_signed(offset)),
        Where::AtFp(offset) => word(fp.wrapping_add_signed(offset)),
    }
}

/// Whether the frame pointer is that of an interpreter's frame.
fn is_built(frame: &dyn Generated) -> bool {
    let place = frame.pointers().fp.wrapping_add_signed(MARK);
    let below = |mark| place.wrapping_sub(mark);
    (frame.word(place))
        .is_some_and(|it| below(it) < MAX_MONITORS || it.wrapping_neg() < MAX_MONITORS)
}

/// The way out of a frame, and what its code does.
type Way = (Result<Step, Departure>, Duty);

impl Jvm {
    fn add_gap(&self, depth: usize, interleaver: &mut Interleaver) {
        interleaver.replace(depth, self.gap);
        interleaver.lacks(Lack::Inconsistent, &self.answers.name);
    }

    /// The address that stands for the method of an interpreted frame.
    fn interpreted(
        &mut self,
        frame: &dyn Generated,
        (address, bytecode): (u64, Option<Where>),
        interleaver: &mut Interleaver,
    ) -> Result<Option<u64>, Pending> {
        let at = |method: &NamedMethod| {
            // Around a call the register holds something else.
            let places = bytecode.into_iter().flat_map(|it| [it, SAVED_BYTECODE]);
            (places.filter_map(|it| value(frame, it).ok())).find(|it| method.bytecode.contains(it))
        };
        let fits = |method: &NamedMethod| {
            bytecode.map(|_| method.bytecode.is_empty() || at(method).is_some())
        };
        let method = match self.noted.method(address) {
            None => self.answers.method(address, interleaver.time, fits)?,
            noted => noted,
        };
        Ok(method.map(|it| it.at(at(it), &mut interleaver.catalog)))
    }

    /// Adds a frame of compiled code that was freed before the inspector could read it.
    fn add_freed(
        &self,
        frame: &dyn Generated,
        blob: Option<NotedBlob>,
        interleaver: &mut Interleaver,
    ) -> Option<Step> {
        let method = blob.and_then(|it| self.noted.method(it.method));
        // A call may have been made by a method that was inlined.
        if method.is_none() || !frame.is_interrupted() {
            self.add_gap(frame.depth(), interleaver);
        }
        if let Some(method) = method {
            let address = method.at(None, &mut interleaver.catalog);
            interleaver.replace(frame.depth(), address);
        }
        // In a prologue or an epilogue, the return address is one of the first two words.
        let is_code =
            |at| value(frame, Where::AtSp(at)).is_ok_and(|it| self.answers.code.contains(&it));
        let is_built = !frame.is_interrupted() || !is_code(0) && !is_code(8);
        let size = blob?.frame_size;
        (is_built && size >= 16).then(|| Step::at_depth(size - 8, true))
    }

    /// Adds what one frame stands for, unless its code is not the JVM's.
    fn add(
        &mut self,
        frame: &dyn Generated,
        interleaver: &mut Interleaver,
    ) -> Result<Option<Way>, Pending> {
        let (depth, pc, is_return) = (frame.depth(), frame.pointers().pc, !frame.is_interrupted());
        if !self.answers.code.contains(&pc) {
            return Ok(None);
        }
        let has_records = matches!(
            self.answers.state,
            State::Known {
                records_inlining: true,
                ..
            }
        );
        let blob = self.noted.blob(pc);
        let found =
            self.answers
                .spot((pc, is_return), blob.map(|it| it.stamp), interleaver.time)?;
        let Some((spot, true)) = found.filter(|it| !it.0.blob.is_empty()) else {
            let step = self.add_freed(frame, blob, interleaver);
            return Ok(Some((step.ok_or(Departure::Unknown), Duty::None)));
        };
        let (mut step, duty) = (spot.step.ok_or(Departure::Unknown), spot.duty);
        let Some((method, bytecode)) = spot.interpreted else {
            let (mut has_gap, is_vague) = (false, spot.is_compiled && !is_return && !has_records);
            for (index, &address) in (1..).zip(&spot.scopes) {
                // The inspector may have come too late for the names.
                let is_own = address == self.gap && index == spot.scopes.len();
                let own = blob
                    .filter(|_| is_own)
                    .and_then(|it| self.noted.method(it.method));
                let address = own.map_or(address, |it| it.at(None, &mut interleaver.catalog));
                has_gap |= address == self.gap;
                interleaver.replace(depth, address);
            }
            for (lacks, lack) in [
                (has_gap, Lack::Inconsistent),
                (is_vague, Lack::NoInlineRecords),
            ] {
                if lacks {
                    interleaver.lacks(lack, &self.answers.name);
                }
            }
            return Ok(Some((step, duty)));
        };
        let named = match value(frame, method) {
            Ok(method) => self.interpreted(frame, (method, bytecode), interleaver)?,
            Err(departure) => {
                step = Err(departure);
                None
            }
        };
        match named {
            Some(address) => interleaver.replace(depth, address),
            None => self.add_gap(depth, interleaver),
        }
        if named.is_none() && !(bytecode.is_some() && is_built(frame)) {
            step = step.and(Err(Departure::Unknown));
        }
        Ok(Some((step, duty)))
    }

    /// Adds the frames that a virtual thread has on the heap, and says whether that was all of them.
    fn add_frozen(
        &mut self,
        stack: &dyn Generated,
        interleaver: &mut Interleaver,
    ) -> Result<bool, Pending> {
        // Only the innermost continuation's are noted.
        if stack.pointers().fp.wrapping_sub(self.noted.entry) >= MAX_ENTRY {
            return Ok(false);
        }
        let mut room = 0..MAX_ADDRESSES;
        for index in 0..self.noted.chunks.len() {
            let first = Frozen::first(stack, &self.noted.chunks[index]);
            // While a thread is being parked, its frames are in both places.
            let is_copy = |it: &Frozen<'_>| index == 0 && Some(it.pointers().pc) == self.parked_at;
            let mut next = first.filter(|it| !is_copy(it)).map(Some);
            while let Some(Some(frame)) = next {
                next = match self.add(&frame, interleaver)? {
                    Some((Ok(step), _)) => room.next().and(frame.caller(step)),
                    _ => None,
                };
            }
            if next.is_none() {
                return Ok(false);
            }
        }
        Ok(self.noted.has_all_chunks)
    }

    /// Goes on to a caller, unless no frame can return to there.
    fn depart(&mut self, caller: Caller, time: u64) -> Result<Departure, Pending> {
        if !self.answers.code.contains(&caller.pc) {
            return Ok(Departure::ToNative(caller));
        }
        let noted = self.noted.blob(caller.pc).map(|it| it.stamp);
        Ok(match self.answers.spot((caller.pc, true), noted, time)? {
            Some((spot, true)) if !spot.blob.is_empty() && !spot.follows_call => Departure::Unknown,
            _ => Departure::To(caller),
        })
    }
}

impl Session for Jvm {
    fn begin(&mut self, notes: Option<Notes<'_>>, catalog: &mut Catalog) {
        self.noted.clear();
        self.parked_at = None;
        let Some(notes) = notes else {
            return;
        };
        let (hints, program) = (notes.hints, notes.program);
        let lessons = hints.map(|hints| Lessons { hints, program });
        match self.answers.state {
            State::New => {}
            State::Known {
                major,
                build: build @ Some(_),
                ..
            } => {
                self.noted.take(&notes, major, catalog);
                let Some(lessons) = lessons else {
                    return;
                };
                lessons.build(build);
                lessons.code(&self.answers.code, &self.answers.interpreter);
                for (address, stamp) in self.noted.blobs() {
                    if self.answers.knows(address, stamp) {
                        lessons.blob(address, stamp.start, stamp.compilation);
                    }
                }
            }
            _ => lessons.iter().for_each(|it| it.build(None)),
        }
    }

    fn leave(
        &mut self,
        frame: &dyn Generated,
        interleaver: &mut Interleaver,
    ) -> Result<Departure, Pending> {
        match self.answers.state {
            State::New => self
                .answers
                .ask(Question::Version(interleaver.has_waits), interleaver.time)?,
            State::Refused(lack) => interleaver.lacks(lack, &self.answers.name),
            State::Known { .. } => {
                let Some((step, duty)) = self.add(frame, interleaver)? else {
                    return Ok(Departure::NotMine);
                };
                if duty == Duty::Thaws {
                    if !self.add_frozen(frame, interleaver)? {
                        self.add_gap(frame.depth(), interleaver);
                    }
                    interleaver.replace(frame.depth(), self.entry);
                }
                let caller = step.and_then(|step| {
                    Ok(Caller {
                        pc: value(frame, step.pc)?,
                        sp: value(frame, step.sp)?,
                        fp: value(frame, step.fp)?,
                    })
                });
                if duty == Duty::Freezes {
                    self.parked_at = caller.ok().map(|it| it.pc);
                }
                return caller.map_or_else(Ok, |it| self.depart(it, interleaver.time));
            }
        }
        Ok(Departure::NotMine)
    }

    fn query(&self) -> Option<Query> {
        let question = postcard::to_stdvec(&self.answers.question?.0).ok()?;
        let is_pressing = self.answers.is_pressing();
        Some(Query::Inspect {
            question,
            is_pressing,
        })
    }

    fn learn(&mut self, result: Option<&[u8]>, time: u64, catalog: &mut Catalog) {
        if self.answers.state == State::New {
            let entry = Scope {
                name: ENTRY.0.into(),
                file: ENTRY.1.into(),
                ..Scope::default()
            };
            [self.gap, self.entry] = [Scope::default(), entry].map(|scope| {
                let function = function(&scope, catalog);
                catalog.address(function, 0)
            });
        }
        let answer = result.and_then(|it| postcard::from_bytes(it).ok());
        self.answers.learn(answer, time, catalog);
    }
}
