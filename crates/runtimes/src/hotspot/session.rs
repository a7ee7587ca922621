//! The unwinder's side: walking a JVM's frames by what BPF has noted and its inspector has said.

use unspool_capture::{Lack, MAX_ADDRESSES, Role, RuntimeFunction};
use unspool_unwind::{CallerFrame, Departure, GeneratedFrame};

use super::answers::{JvmAnswers, NamedMethod};
use super::frozen::Frozen;
use super::interpreter::{mark, saved_bytecode};
use super::notes::{Noted, NotedBlob};
use super::probe::Lessons;
use super::talk::{Duty, JavaScope, JvmQuery, WayOut, Where};
use crate::{Catalog, Interleaver, Notes, Query, Session};

/// The frame through which a carrier thread enters a virtual one. What returns to the heap does not
/// return to it.
const ENTRY: &[u8] = b"jdk.internal.vm.Continuation.enterSpecial";
const ENTRY_FILE: &[u8] = b"jdk/internal/vm/Continuation.java";
/// That frame, and the monitors of an interpreter's, take fewer bytes than these.
const MAX_ENTRY: u64 = 128;
const MAX_MONITORS: u64 = 4096;
/// An address that was in no blob is sought again after so many samples, since one may have come.
/// BPF then searches for a whole batch, until it is told again.
const STRAY_FOR: u64 = 4096;

#[derive(Default)]
pub struct Jvm {
    answers: JvmAnswers,
    noted: Noted,
    /// The addresses that stand for frames that are not known, and for the entry.
    gap: u64,
    entry: u64,
    /// If the present sample is of a virtual thread that is being parked, its innermost Java frame.
    parked_at: Option<u64>,
    samples: u64,
}

/// The value, or the departure that its lack amounts to.
fn value(frame: &GeneratedFrame, place: Where) -> Result<u64, Departure> {
    let CallerFrame { sp, fp, .. } = frame.at;
    let word = |address| frame.word(address).ok_or(Departure::Missing(address));
    match place {
        Where::Register(number) => (frame.register)(number).ok_or(Departure::Unknown),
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
fn is_built(frame: &GeneratedFrame, major_version: u64) -> bool {
    let place = frame.at.fp.wrapping_add_signed(mark(major_version));
    let below = |mark| place.wrapping_sub(mark);
    (frame.word(place))
        .is_some_and(|it| below(it) < MAX_MONITORS || it.wrapping_neg() < MAX_MONITORS)
}

/// The way out of a frame, and what its code does.
type Way = (Result<WayOut, Departure>, Duty);

impl Jvm {
    fn add_gap(&self, depth: usize, out: &mut Interleaver) {
        out.replace(depth, self.gap);
        out.lacks(Lack::Inconsistent, &self.answers.name);
    }

    /// The address that stands for the method of an interpreted frame.
    fn interpreted(
        &mut self,
        frame: &GeneratedFrame,
        (address, bytecode): (u64, Option<Where>),
        out: &mut Interleaver,
    ) -> Result<Option<u64>, Query> {
        let saved = saved_bytecode(self.answers.version.major);
        let at = |method: &NamedMethod| {
            // Around a call the register holds something else.
            let places = bytecode.into_iter().flat_map(|it| [it, saved]);
            (places.filter_map(|it| value(frame, it).ok())).find(|it| method.bytecode.contains(it))
        };
        let fits = |method: &NamedMethod| {
            bytecode.map(|_| method.bytecode.is_empty() || at(method).is_some())
        };
        let method = match self.noted.method(address) {
            None => self.answers.method(address, out.time, fits)?,
            noted => noted,
        };
        Ok(method.map(|it| it.at(at(it), &mut out.catalog)))
    }

    /// Adds a frame of compiled code that was freed before the inspector could read it.
    fn add_freed(
        &self,
        frame: &GeneratedFrame,
        blob: Option<NotedBlob>,
        out: &mut Interleaver,
    ) -> Option<WayOut> {
        let method = blob.and_then(|it| self.noted.method(it.method));
        // A call may have been made by a method that was inlined.
        if method.is_none() || !frame.is_interrupted {
            self.add_gap(frame.depth, out);
        }
        if let Some(method) = method {
            let address = method.at(None, &mut out.catalog);
            out.replace(frame.depth, address);
        }
        // In a prologue or an epilogue, the return address is one of the first two words.
        let is_code = |at| {
            value(frame, Where::AtSp(at)).is_ok_and(|it| self.answers.version.code.contains(&it))
        };
        let is_built = !frame.is_interrupted || !is_code(0) && !is_code(8);
        let size = blob?.frame_size;
        (is_built && size >= 16).then(|| WayOut::at_depth(size - 8, true))
    }

    /// Adds what one frame stands for, unless its code is not the JVM's.
    fn add(&mut self, frame: &GeneratedFrame, out: &mut Interleaver) -> Result<Option<Way>, Query> {
        let (depth, pc, is_return) = (frame.depth, frame.at.pc, !frame.is_interrupted);
        if !self.answers.version.code.contains(&pc) {
            return Ok(None);
        }
        let blob = self.noted.blob(pc);
        let mut key = (pc, is_return, blob.map(|it| it.stamp));
        // BPF may have taken what a freed blob has left inside another for that one's header.
        if (self.answers.spot(key, out.time)?).is_none_or(|it| it.0.blob.is_empty()) {
            key.2 = None;
        }
        let found = self.answers.spot(key, out.time)?;
        let Some((spot, true)) = found.filter(|it| !it.0.blob.is_empty()) else {
            let step = self.add_freed(frame, blob, out);
            return Ok(Some((step.ok_or(Departure::Unknown), Duty::None)));
        };
        let (mut step, duty) = (spot.step.ok_or(Departure::Unknown), spot.duty);
        let Some((method, bytecode)) = spot.interpreted else {
            let (mut has_gap, is_vague) = (false, spot.is_vague);
            for (index, &address) in (1..).zip(&spot.frames) {
                // The inspector may have come too late for the names.
                let is_own = address == self.gap && index == spot.frames.len();
                let own = blob.filter(|_| is_own && key.2.is_some());
                let own = own.and_then(|it| self.noted.method(it.method));
                let address = own.map_or(address, |it| it.at(None, &mut out.catalog));
                has_gap |= address == self.gap;
                out.replace(depth, address);
            }
            if has_gap {
                out.lacks(Lack::Inconsistent, &self.answers.name);
            }
            if is_vague {
                out.lacks(Lack::NoInlineRecords, &self.answers.name);
            }
            return Ok(Some((step, duty)));
        };
        let named = match value(frame, method) {
            Ok(method) => self.interpreted(frame, (method, bytecode), out)?,
            Err(departure) => {
                step = Err(departure);
                None
            }
        };
        match named {
            Some(address) => out.replace(depth, address),
            None => self.add_gap(depth, out),
        }
        if named.is_none() && !(bytecode.is_some() && is_built(frame, self.answers.version.major)) {
            step = step.and(Err(Departure::Unknown));
        }
        Ok(Some((step, duty)))
    }

    /// Adds the frames that a virtual thread has on the heap, and says whether that was all of them.
    fn add_frozen(&mut self, stack: &GeneratedFrame, out: &mut Interleaver) -> Result<bool, Query> {
        // Only the innermost continuation's are noted.
        if stack.at.fp.wrapping_sub(self.noted.entry) >= MAX_ENTRY {
            return Ok(false);
        }
        let mut room = 0..MAX_ADDRESSES;
        for index in 0..self.noted.chunks.len() {
            let first = Frozen::first(stack, &self.noted.chunks[index]);
            // While a thread is being parked, its frames are in both places.
            let is_copy = |it: &Frozen<'_>| index == 0 && Some(it.frame.at.pc) == self.parked_at;
            let mut next = first.filter(|it| !is_copy(it)).map(Some);
            while let Some(Some(frozen)) = next {
                next = match self.add(&frozen.frame, out)? {
                    Some((Ok(step), _)) => room.next().and(frozen.caller(step)),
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
    fn depart(&mut self, caller: CallerFrame, time: u64) -> Result<Departure, Query> {
        if !self.answers.version.code.contains(&caller.pc) {
            return Ok(Departure::ToNative(caller));
        }
        let noted = self.noted.blob(caller.pc).map(|it| it.stamp);
        Ok(match self.answers.spot((caller.pc, true, noted), time)? {
            Some((spot, true)) if !spot.blob.is_empty() && !spot.follows_call => Departure::Unknown,
            _ => Departure::To(caller),
        })
    }
}

impl Session for Jvm {
    fn begin(&mut self, notes: Option<Notes<'_>>, catalog: &mut Catalog) {
        self.noted.clear();
        self.parked_at = None;
        let Some(notes) = notes.filter(|_| !self.answers.name.is_empty()) else {
            return;
        };
        let version = &self.answers.version;
        let Some(build) = version.build else { return };
        let old_strays = self.noted.strays.len();
        self.noted.take(&notes, &build, catalog);
        let (Some(hints), program) = (notes.hints, notes.program) else {
            return;
        };
        let lessons = Lessons {
            hints,
            program,
            build,
        };
        lessons.layout(&version.code, &self.answers.interpreter);
        for (address, stamp) in self.noted.blobs() {
            let is_known = self.answers.knows(address, stamp);
            lessons.blob(
                address,
                stamp.start,
                stamp.compilation * u32::from(is_known),
            );
        }
        self.noted.strays[old_strays..]
            .iter()
            .for_each(|&it| lessons.stray(it, true));
        self.samples += 1;
        if self.samples.is_multiple_of(STRAY_FOR) {
            self.noted
                .strays
                .drain(..)
                .for_each(|it| lessons.stray(it, false));
        }
    }

    fn leave(&mut self, frame: &GeneratedFrame, out: &mut Interleaver) -> Result<Departure, Query> {
        if self.answers.name.is_empty() {
            self.answers
                .ask(JvmQuery::Version(out.has_waits), out.time)?;
        }
        if let Some(lack) = self.answers.refusal {
            out.lacks(lack, &self.answers.name);
            return Ok(Departure::NotMine);
        }
        let Some((step, duty)) = self.add(frame, out)? else {
            return Ok(Departure::NotMine);
        };
        if duty == Duty::Thaws {
            if !self.add_frozen(frame, out)? {
                self.add_gap(frame.depth, out);
            }
            out.replace(frame.depth, self.entry);
        }
        let is_code = |pc| value(frame, pc).is_ok_and(|it| self.answers.version.code.contains(&it));
        let caller = step.and_then(|mut step| {
            // Compiled code pushes a word while it compares strings. Its own caller is always the JVM's.
            if let (true, Where::AtSp(depth @ 8..)) = (frame.is_interrupted, step.pc)
                && step == WayOut::at_depth(depth, true)
                && !is_code(step.pc)
                && is_code(Where::AtSp(depth + 8))
            {
                step = WayOut::at_depth(depth + 8, true);
            }
            Ok(CallerFrame {
                pc: value(frame, step.pc)?,
                sp: value(frame, step.sp)?,
                fp: value(frame, step.fp)?,
            })
        });
        if duty == Duty::Freezes {
            self.parked_at = caller.ok().map(|it| it.pc);
        }
        caller.map_or_else(Ok, |it| self.depart(it, out.time))
    }

    fn learn(&mut self, _: Query, result: Option<&[u8]>, time: u64, catalog: &mut Catalog) {
        if self.answers.name.is_empty() {
            self.gap = catalog.label(JavaScope::default().function(), 0);
            let entry = RuntimeFunction::new(Role::Language, ENTRY).defined_at(ENTRY_FILE, 0);
            self.entry = catalog.label(entry, 0);
        }
        let answer = result.and_then(|it| postcard::from_bytes(it).ok());
        self.answers.learn(answer, time, catalog);
    }
}
