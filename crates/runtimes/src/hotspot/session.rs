//! The unwinder's side: walking a JVM's frames by what its inspector has said.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::{Function, Lack, Role};
use unspool_unwind::{Caller, Departure, Generated};

use super::interpreter::SAVED_BYTECODE;
use super::talk::{Answer, Question, Scope, Spot, Where};
use crate::catalog::Lines;
use crate::{Catalog, Errand, Loom, Pending, Session};

/// The JVM frees a method's code only some collections after it has gone out of use. Answers are
/// checked this often, in nanoseconds.
const TRUSTED_FOR: u64 = 500_000_000;
/// Past this many addresses of either kind, all are asked for again.
const MAX_KEPT: usize = 1 << 19;

struct Method {
    function: u32,
    bytecode: Range<u64>,
    lines: Lines,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    New,
    /// The walker is left to guess.
    Refused(Lack),
    Known {
        records_inlining: bool,
    },
}

#[derive(Default)]
pub struct Jvm {
    state: State,
    name: Rc<str>,
    question: Option<Question>,
    /// Whether the process is gone. What is known of it still holds.
    is_gone: bool,
    /// Whether its inspector is.
    is_mute: bool,
    checked: u64,
    /// With the addresses that stand for its frames.
    spots: FxHashMap<(u64, bool), Option<Spot<u64>>>,
    methods: FxHashMap<u64, Option<Method>>,
    gap: u64,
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

fn function(scope: &Scope, catalog: &mut Catalog) -> u32 {
    let role = if scope.is_hidden {
        Role::Stub
    } else {
        Role::Language
    };
    let function = Function::new(role, scope.name.as_bytes());
    catalog.function(function.defined_at(scope.file.as_bytes(), scope.first_line))
}

impl Jvm {
    fn ask(&mut self, question: Question) -> Result<(), Pending> {
        self.question = Some(question).filter(|_| !self.is_mute);
        self.question.map_or(Ok(()), |_| Err(Pending))
    }

    fn spot(&mut self, address: u64, is_return: bool) -> Result<Option<&Spot<u64>>, Pending> {
        if !self.spots.contains_key(&(address, is_return)) {
            self.ask(Question::Spot(address, is_return))?;
        }
        Ok(self
            .spots
            .get(&(address, is_return))
            .and_then(Option::as_ref))
    }

    /// The address that stands for an interpreted frame.
    fn interpreted(
        &mut self,
        frame: &dyn Generated,
        (method, bytecode): (Where, Option<Where>),
        catalog: &mut Catalog,
    ) -> Result<Result<u64, Departure>, Pending> {
        let address = match value(frame, method) {
            Ok(address) => address,
            Err(departure) => return Ok(Err(departure)),
        };
        if !self.methods.contains_key(&address) {
            self.ask(Question::Method(address))?;
        }
        let Some(Some(method)) = self.methods.get(&address) else {
            return Ok(Err(Departure::Unknown));
        };
        // Around a call the register holds something else.
        let places = bytecode.into_iter().flat_map(|it| [it, SAVED_BYTECODE]);
        let at = places
            .filter_map(|it| value(frame, it).ok())
            .find(|it| method.bytecode.contains(it));
        let line = at.map_or(0, |it| method.lines.at((it - method.bytecode.start) as u32));
        Ok(Ok(catalog.address(method.function, line)))
    }

    fn take_spot(&mut self, spot: Spot<Scope>, catalog: &mut Catalog) -> Spot<u64> {
        let address = |scope: &Scope| {
            let function = function(scope, catalog);
            catalog.address(function, scope.line)
        };
        Spot {
            scopes: spot.scopes.iter().map(address).collect(),
            blob: spot.blob,
            step: spot.step,
            follows_call: spot.follows_call,
            interpreted: spot.interpreted,
            is_compiled: spot.is_compiled,
        }
    }
}

impl Session for Jvm {
    fn leave(&mut self, frame: &dyn Generated, loom: &mut Loom) -> Result<Departure, Pending> {
        let records_inlining = match self.state {
            State::New => {
                return self
                    .ask(Question::Version(loom.has_waits))
                    .map(|()| Departure::NotMine);
            }
            State::Refused(lack) => {
                loom.lacks(lack, &self.name);
                return Ok(Departure::NotMine);
            }
            State::Known { records_inlining } => records_inlining,
        };
        if !self.is_gone && loom.time > self.checked.saturating_add(TRUSTED_FOR) {
            self.ask(Question::Changes)?;
        }
        let (depth, is_return, is_gone) = (frame.depth(), !frame.is_interrupted(), self.is_gone);
        let Some(spot) = self.spot(frame.pointers().pc, is_return)? else {
            if !is_gone {
                return Ok(Departure::NotMine);
            }
            loom.replace(depth, self.gap);
            loom.lacks(Lack::Inconsistent, &self.name);
            return Ok(Departure::Unknown);
        };
        let (step, is_vague) = (
            spot.step,
            spot.is_compiled && !is_return && !records_inlining,
        );
        match spot.interpreted {
            None => spot
                .scopes
                .iter()
                .for_each(|&address| loom.replace(depth, address)),
            Some(places) => match self.interpreted(frame, places, &mut loom.catalog)? {
                Ok(address) => loom.replace(depth, address),
                Err(departure) => {
                    loom.replace(depth, self.gap);
                    return Ok(departure);
                }
            },
        }
        if is_vague {
            loom.lacks(Lack::NoInlineRecords, &self.name);
        }
        let caller = step.ok_or(Departure::Unknown).and_then(|step| {
            Ok(Caller {
                pc: value(frame, step.pc)?,
                sp: value(frame, step.sp)?,
                fp: value(frame, step.fp)?,
            })
        });
        Ok(match caller {
            Ok(caller) => match self.spot(caller.pc, true)? {
                Some(spot) if spot.follows_call => Departure::To(caller),
                Some(_) => Departure::Unknown,
                None => Departure::ToNative(caller),
            },
            Err(departure) => departure,
        })
    }

    fn errand(&self) -> Option<Errand> {
        postcard::to_stdvec(&self.question?)
            .ok()
            .map(Errand::Inspect)
    }

    fn learn(&mut self, result: Option<&[u8]>, time: u64, catalog: &mut Catalog) {
        if self.spots.len().max(self.methods.len()) >= MAX_KEPT {
            (self.spots, self.methods) = Default::default();
        }
        let answer = result.and_then(|it| postcard::from_bytes(it).ok());
        match (self.question.take(), answer) {
            (
                Some(Question::Version(_)),
                Some(Answer::Version {
                    major,
                    is_known,
                    records_inlining,
                }),
            ) => {
                (self.name, self.checked) = (format!("HotSpot {major}").into(), time);
                self.state = match is_known {
                    true => State::Known { records_inlining },
                    false => State::Refused(Lack::UnknownVersion),
                };
                let gap = catalog.function(Function::new(Role::Gap, b"[unknown Java frames]"));
                self.gap = catalog.address(gap, 0);
            }
            (Some(Question::Version(_)), _) => {
                (self.name, self.state) = ("JVM".into(), State::Refused(Lack::NoAccess))
            }
            (Some(Question::Spot(address, is_return)), Some(Answer::Spot(spot))) => {
                let spot = spot.map(|it| self.take_spot(it, catalog));
                self.spots.insert((address, is_return), spot);
            }
            (Some(Question::Method(address)), Some(Answer::Method(method))) => {
                let method = method.map(|it| Method {
                    function: function(&it.scope, catalog),
                    bytecode: it.bytecode,
                    lines: it.lines,
                });
                self.methods.insert(address, method);
            }
            (
                Some(Question::Changes),
                Some(Answer::Changes {
                    blobs,
                    has_unloaded,
                }),
            ) => {
                let gone = FxHashSet::from_iter(blobs);
                self.spots
                    .retain(|_, spot| spot.as_ref().is_some_and(|it| !gone.contains(&it.blob)));
                self.methods
                    .retain(|_, method| method.is_some() && !has_unloaded);
                self.checked = time;
            }
            (question, answer) => {
                (self.is_gone, self.is_mute) = (true, !matches!(answer, Some(Answer::Unreadable)));
                match question {
                    Some(Question::Spot(address, is_return)) => {
                        drop(self.spots.insert((address, is_return), None))
                    }
                    Some(Question::Method(address)) => drop(self.methods.insert(address, None)),
                    _ => {}
                }
            }
        }
    }
}
