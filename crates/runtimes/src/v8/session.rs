//! The unwinder's side: naming V8's frames by what BPF has noted and its inspector has said.

use rustc_hash::FxHashMap;
use unspool_bpf::hints::Hop;
use unspool_capture::{Lack, Role, RuntimeFunction};
use unspool_languages::path_of_url;
use unspool_unwind::{GeneratedFrame, Guessed, Voucher};

use super::layout::{JsLayout, is_object, slot, smi};
use super::probe::{PATH_HINT, tag};
use super::source_map::{MAX_MAP, MapPlace, SourceMap};
use super::talk::{
    Callee, Identity, JsQuery, JsScope, MAX_ASKED, Place, Sighting, Spot, SpotKey, URL_PART,
};
use crate::bytes::first_words;
use crate::{Catalog, Interleaver, Notes, Query, Session, Walked};

/// Past this many spots, or bytes of source maps, all are asked for again.
const MAX_SPOTS: usize = 1 << 19;
const MAX_MAPS: usize = 256 << 20;
/// Room for as many notes of each kind, and as many frames, as most stacks have.
const ROOM: usize = 512;

/// The addresses that stand for a spot's frames, innermost first.
struct Labels {
    addresses: Box<[u64]>,
    lack: Option<Lack>,
    /// It holds for the samples up to this time.
    until: u64,
}

/// What is being asked for.
#[derive(Default)]
enum Asking {
    #[default]
    Nothing,
    Spots(Vec<SpotKey>),
    /// A script's number and name, and as much of its map's URL as has come.
    Url(u32, String, Vec<u8>),
    /// A script's number, and the path of its map.
    Map(u32, Vec<u8>),
}

pub struct Js {
    name: String,
    /// Or why nothing can be read.
    layout: Result<JsLayout, Lack>,
    /// Of the present sample, in order of their addresses: functions, and the bytes of code.
    functions: Vec<(u64, u64, Identity)>,
    code: Vec<(u64, [u64; 2])>,
    /// Its interpreter's bytecode and the offset in that, if it was in the interpreter.
    registers: Option<(u64, u64)>,
    /// Its frames, with their depths and whether their code is generated.
    sightings: Vec<(usize, bool, Sighting)>,
    spots: FxHashMap<SpotKey, Labels>,
    /// Answers that wait for a source map, with the times at which they were asked for.
    unlabelled: Vec<(SpotKey, Spot, u64)>,
    maps: FxHashMap<u32, Option<SourceMap>>,
    asking: Asking,
    has_answered: bool,
}

fn scopes(spot: &Spot) -> &[JsScope] {
    match spot {
        Spot::Scopes(all) => all,
        Spot::Enclosing(scope) => std::slice::from_ref(scope),
        _ => &[],
    }
}

impl Js {
    pub fn new(name: String, layout: Option<JsLayout>) -> Self {
        Self {
            name,
            layout: layout.ok_or(Lack::UnknownVersion),
            functions: Vec::with_capacity(ROOM),
            code: Vec::with_capacity(ROOM),
            registers: None,
            sightings: Vec::with_capacity(ROOM),
            spots: FxHashMap::default(),
            unlabelled: Vec::new(),
            maps: FxHashMap::default(),
            asking: Asking::Nothing,
            has_answered: false,
        }
    }

    /// The `SharedFunctionInfo` and the identity that a function had at the present sample.
    fn noted(&self, function: u64) -> Option<(u64, Identity)> {
        let index = self
            .functions
            .binary_search_by_key(&function, |it| it.0)
            .ok()?;
        Some((self.functions[index].1, self.functions[index].2))
    }

    /// What is still missing of a source map that an answer needs.
    fn next_for_maps(&mut self) -> Option<Query> {
        if let Asking::Nothing = self.asking {
            let all = self.unlabelled.iter().flat_map(|it| scopes(&it.1));
            let mut mapped = all.filter_map(|it| Some((it.mapped?.0, &it.file)));
            let (script, file) = mapped.find(|it| !self.maps.contains_key(&it.0))?;
            self.asking = Asking::Url(script, file.clone(), Vec::new());
        }
        match &self.asking {
            Asking::Url(script, _, url) => {
                Some(Query::inspect(&JsQuery::MapUrl(*script, url.len())))
            }
            Asking::Map(_, path) => Some(Query::Source(path.clone())),
            _ => None,
        }
    }

    fn label(
        &self,
        (callee, place): SpotKey,
        spot: &Spot,
        asked: u64,
        catalog: &mut Catalog,
    ) -> Labels {
        let (role, lack) = match spot {
            Spot::Enclosing(_) => (Role::Enclosing, Some(Lack::NoInlineRecords)),
            Spot::Gone => (Role::Gap, Some(Lack::Inconsistent)),
            Spot::Stub => (Role::Stub, None),
            _ => (Role::Language, None),
        };
        let mark = match spot {
            Spot::Gone => Some("[unknown JavaScript frames]"),
            Spot::RegExp => Some("[regular expression]"),
            Spot::Stub => Some("[V8 stub]"),
            _ => None,
        };
        let mark = mark.map(|it| catalog.label(RuntimeFunction::new(role, it.as_bytes()), 0));
        let address = |scope: &JsScope| {
            let map = scope.mapped.and_then(|it| self.maps.get(&it.0)?.as_ref());
            let original = map.and_then(|it| it.original(scope));
            let scope = original.as_ref().unwrap_or(scope);
            let file = path_of_url(scope.file.as_bytes());
            let function = RuntimeFunction::new(role, scope.name.as_bytes());
            catalog.label(
                function.defined_at(&file, scope.start.0),
                scope.at.map_or(0, |it| it.0),
            )
        };
        let is_vouched = !matches!(callee, Callee::Unnoted(..))
            && !matches!(place, Place::Code { bytes: None, .. })
            && !matches!(spot, Spot::Gone);
        Labels {
            addresses: scopes(spot).iter().map(address).chain(mark).collect(),
            lack,
            until: if is_vouched { u64::MAX } else { asked },
        }
    }

    fn keep_map(&mut self, script: u32, map: Option<SourceMap>) {
        let kept: usize = self.maps.values().flatten().map(SourceMap::memory).sum();
        self.maps
            .insert(script, map.filter(|it| kept + it.memory() <= MAX_MAPS));
    }

    /// Asks about the present sample's frames that are not known.
    fn ask(&mut self, out: &Interleaver) -> Result<(), Query> {
        let is_known = |key| {
            self.spots
                .get(key)
                .is_some_and(|it: &Labels| out.time <= it.until)
        };
        let mut sightings = Vec::<Sighting>::new();
        for (.., sighting) in self.sightings.iter().filter(|it| !is_known(&it.2.key)) {
            if sightings.len() < MAX_ASKED && sightings.iter().all(|it| it.key != sighting.key) {
                sightings.push(*sighting);
            }
        }
        if sightings.is_empty() {
            return Ok(());
        }
        self.asking = Asking::Spots(sightings.iter().map(|it| it.key).collect());
        Err(Query::inspect(&JsQuery::Spots {
            sightings,
            sampled: out.time,
            has_waits: out.has_waits,
        }))
    }
}

impl Session for Js {
    fn begin(&mut self, notes: Option<Notes<'_>>, _: &mut Catalog) {
        self.functions.clear();
        self.code.clear();
        self.sightings.clear();
        self.registers = None;
        let (Some(notes), Ok(layout)) = (notes, &self.layout) else {
            return;
        };
        if let Some(hints) = notes.hints {
            hints.teach(
                notes.program,
                PATH_HINT,
                Hop::of_word(layout.path as u64 + 1),
            );
        }
        for (kind, bytes) in notes.iter() {
            match (kind, first_words(bytes), first_words(bytes)) {
                (tag::FUNCTION, Some([function, shared, script, ids]), _) => {
                    self.functions
                        .push((function, shared, Identity { script, ids }));
                }
                (tag::CODE, _, Some([pc, before, after])) => self.code.push((pc, [before, after])),
                _ => {}
            }
        }
        self.functions.sort_unstable_by_key(|it| it.0);
        self.code.sort_unstable_by_key(|it| it.0);
    }

    fn vouch(&self, frame: &GeneratedFrame) -> Voucher {
        // Below the stack pointer is what an earlier frame has left.
        let below =
            |fp: u64, slot| frame.word(fp.checked_sub(slot).filter(|&it| it >= frame.at.sp)?);
        let function_at = |fp| {
            below(fp, slot::CONTEXT).filter(|&it| is_object(it))?;
            below(fp, slot::FUNCTION).filter(|&it| is_object(it))
        };
        // A frame of V8's own has its kind in place of a context.
        let is_called_stub = || {
            below(frame.at.fp, slot::CONTEXT).filter(|it| it % 2 == 0 && (2..128).contains(it))?;
            function_at(frame.word(frame.at.fp)?)
        };
        match function_at(frame.at.fp).map(|it| self.noted(it)) {
            Some(Some((_, identity))) if !identity.is_built_in() => Voucher::RecordOfGenerated,
            Some(_) => Voucher::Record,
            None => is_called_stub().map_or(Voucher::None, |_| Voucher::Record),
        }
    }

    fn pass(&mut self, guessed: &Guessed<'_>) {
        let Guessed {
            frame,
            is_generated,
            has_record,
        } = *guessed;
        while self.sightings.pop_if(|it| it.0 >= frame.depth).is_some() {}
        // Generated code may leave one of the two registers as its caller had it.
        if let (0, false, Ok(layout)) = (frame.depth, is_generated, &self.layout) {
            let [bytecode, offset] =
                [layout.bytecode_register, layout.offset_register].map(frame.register);
            self.registers = bytecode.zip(offset);
        }
        let below = |slot| {
            let address = frame
                .at
                .fp
                .checked_sub(slot)
                .filter(|&it| has_record && it >= frame.at.sp);
            address.and_then(|it| frame.word(it)).unwrap_or(0)
        };
        let [context, function, bytecode, offset] = [
            slot::CONTEXT,
            slot::FUNCTION,
            slot::BYTECODE,
            slot::BYTECODE_OFFSET,
        ]
        .map(below);
        let is_function = is_object(context) && is_object(function);
        let noted = self.noted(function);
        let callee = match noted {
            _ if !is_function && !is_generated => return,
            _ if !is_function => Callee::None,
            Some((_, identity)) if identity.is_built_in() && !is_generated => return,
            Some((_, identity)) => Callee::Noted(identity),
            None => Callee::Unnoted(function, bytecode * u64::from(is_object(bytecode))),
        };
        let place = match smi(offset).filter(|&it| it > 0 && is_object(bytecode)) {
            _ if is_generated => {
                let noted = self.code.binary_search_by_key(&frame.at.pc, |it| it.0);
                let bytes = noted.ok().map(|it| self.code[it].1);
                Place::Code {
                    pc: frame.at.pc,
                    is_return: !frame.is_interrupted,
                    bytes,
                }
            }
            // The interpreter saves its place only before a call.
            Some(saved) => Place::Bytecode(match self.registers {
                Some((its, offset @ ..0x100_0000)) if its == bytecode && frame.depth <= 1 => {
                    offset as u32
                }
                _ => saved as u32,
            }),
            None => Place::Unknown,
        };
        let sighting = Sighting {
            key: (callee, place),
            function,
            shared: noted.map_or(0, |it| it.0),
            bytecode,
            frame_pointer: frame.at.fp * u64::from(is_function),
        };
        self.sightings.push((frame.depth, is_generated, sighting));
    }

    fn interleave(&mut self, _: &Walked<'_>, out: &mut Interleaver) -> Result<(), Query> {
        if let Err(lack) = self.layout {
            if self.sightings.iter().any(|it| it.2.key.0 != Callee::None) {
                out.lacks(lack, &self.name);
            }
            return Ok(());
        }
        if let Some(query) = self.next_for_maps() {
            return Err(query);
        }
        while let Some((key, spot, asked)) = self.unlabelled.pop() {
            let labels = self.label(key, &spot, asked.max(out.time), &mut out.catalog);
            self.spots.insert(key, labels);
        }
        self.ask(out)?;
        for &(depth, is_generated, Sighting { key, .. }) in &self.sightings {
            let Some(labels) = self.spots.get(&key) else {
                continue;
            };
            for &address in &labels.addresses {
                match is_generated {
                    true => out.replace(depth, address),
                    // The function has called the interpreter, or another built-in function.
                    false => out.insert(depth + 1, address),
                }
            }
            labels.lack.inspect(|&it| out.lacks(it, &self.name));
        }
        Ok(())
    }

    fn learn(&mut self, _: Query, result: Option<&[u8]>, time: u64, _: &mut Catalog) {
        match std::mem::take(&mut self.asking) {
            Asking::Spots(_) if result.is_none() && !self.has_answered => {
                self.layout = Err(Lack::NoAccess)
            }
            Asking::Spots(keys) => {
                if self.spots.len() >= MAX_SPOTS {
                    self.spots.clear();
                }
                self.has_answered = true;
                let mut rest = result.unwrap_or_default();
                let mut take = || {
                    let (spot, after) = postcard::take_from_bytes(rest).ok()?;
                    rest = after;
                    Some(spot)
                };
                // What had no room in the answer is asked for again.
                let first = take();
                let spots = Vec::from_iter(first.into_iter().chain(std::iter::from_fn(take)));
                let count = if spots.is_empty() {
                    keys.len()
                } else {
                    spots.len()
                };
                let spots = spots.into_iter().chain(std::iter::repeat(Spot::Gone));
                let answered = keys.into_iter().zip(spots).take(count);
                self.unlabelled
                    .extend(answered.map(|(key, spot)| (key, spot, time)));
            }
            Asking::Url(script, file, mut url) => {
                let part: Vec<u8> = result
                    .and_then(|it| postcard::from_bytes(it).ok())
                    .unwrap_or_default();
                url.extend(&part);
                if part.len() == URL_PART && url.len() < MAX_MAP {
                    return self.asking = Asking::Url(script, file, url);
                }
                match MapPlace::of(&file, &url) {
                    Some(MapPlace::File(path)) => self.asking = Asking::Map(script, path),
                    Some(MapPlace::Inline(text)) => {
                        self.keep_map(script, SourceMap::parse(&text, &file))
                    }
                    None => self.keep_map(script, None),
                }
            }
            Asking::Map(script, path) => {
                let map =
                    result.and_then(|it| SourceMap::parse(it, &String::from_utf8_lossy(&path)));
                self.keep_map(script, map);
            }
            Asking::Nothing => {}
        }
    }
}
