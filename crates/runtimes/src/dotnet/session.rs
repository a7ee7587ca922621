//! The unwinder's side: passing and naming .NET's frames by what its inspector has said.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::{Lack, Role, RuntimeFunction};
use unspool_unwind::{CallerFrame, Departure, GeneratedFrame};

use super::pdb::{MAX_PDBS, Pdb};
use super::talk::{ClrFrame, Exit, Finding, Origin, Site, SourcePlace};
use crate::{Catalog, Interleaver, Notes, Query, Session, Walked};

/// Past this many sites, or PDBs, all are asked for again.
const MAX_SITES: usize = 1 << 19;
const MAX_IDS: usize = 1 << 14;
/// The most words that a stub pushes before it jumps on.
const MAX_PUSHED: u64 = 3;

#[derive(Clone, Copy)]
enum Way {
    /// It is no method's.
    Stub,
    /// Nothing could be read.
    Unknown,
    Method {
        exit: Option<Exit>,
        start: u64,
        is_funclet: bool,
    },
}

#[derive(Clone, Copy)]
struct Known {
    way: Way,
    label: u64,
    is_gap: bool,
    /// It holds for the samples up to this time.
    until: u64,
}

pub struct Clr {
    name: String,
    /// Why nothing can be read, if that is so.
    lack: Option<Lack>,
    /// The addresses of the runtime's own code.
    code: Range<u64>,
    sites: FxHashMap<Site, Known>,
    pdbs: FxHashMap<[u8; 16], Option<Pdb>>,
    /// What has been asked for last, and an answer that waits for its PDB, with its time.
    asked: Site,
    unlabelled: Option<(ClrFrame, u64)>,
    has_answered: bool,
    is_meeting_methods: bool,
    /// The depth and the method of the present sample's last funclet.
    funclet: Option<(usize, u64)>,
    /// What stands for any stub.
    stub: Option<u64>,
}

fn mark(role: Role, name: &str, catalog: &mut Catalog) -> u64 {
    catalog.label(RuntimeFunction::new(role, name.as_bytes()), 0)
}

const GAP: &str = "[unknown .NET frames]";

impl Clr {
    pub fn new(name: String, is_known: bool, code: Range<u64>) -> Self {
        Self {
            name,
            lack: (!is_known).then_some(Lack::UnknownVersion),
            code,
            sites: FxHashMap::default(),
            pdbs: FxHashMap::default(),
            asked: Site {
                pc: 0,
                is_return: false,
            },
            unlabelled: None,
            has_answered: false,
            is_meeting_methods: true,
            funclet: None,
            stub: None,
        }
    }

    fn stub(&mut self, catalog: &mut Catalog) -> u64 {
        *self
            .stub
            .get_or_insert_with(|| mark(Role::Stub, "[.NET stub]", catalog))
    }

    fn keep(&mut self, known: Known) {
        if self.sites.len() >= MAX_SITES {
            self.sites.clear();
        }
        self.sites.insert(self.asked, known);
    }

    fn label(&mut self, frame: ClrFrame, asked: u64, catalog: &mut Catalog) {
        let place = match frame.origin {
            Origin::Found(place) => Some(place),
            Origin::Beside { id, row, offset } => self
                .pdbs
                .get(&id)
                .and_then(|it| it.as_ref()?.place(row, offset)),
            Origin::Unknown => None,
        };
        let place = place.unwrap_or(SourcePlace {
            file: frame.assembly,
            first_line: 0,
            line: 0,
        });
        let role = if frame.is_stub {
            Role::Stub
        } else {
            Role::Language
        };
        let function =
            RuntimeFunction::new(role, &frame.name).defined_at(&place.file, place.first_line);
        self.keep(Known {
            way: Way::Method {
                exit: frame.exit,
                start: frame.start,
                is_funclet: frame.is_funclet,
            },
            label: match frame.name.is_empty() {
                true => mark(Role::Gap, GAP, catalog),
                false => catalog.label(function, place.line),
            },
            is_gap: frame.name.is_empty(),
            until: if frame.is_fleeting { asked } else { u64::MAX },
        });
    }

    fn known(&mut self, site: Site, out: &mut Interleaver) -> Result<Known, Query> {
        if let Some((
            ClrFrame {
                origin: Origin::Beside { id, .. },
                assembly,
                ..
            },
            _,
        )) = &self.unlabelled
            && !self.pdbs.contains_key(id)
            && let Some(dot) = memchr::memrchr(b'.', assembly)
        {
            return Err(Query::Source([&assembly[..dot], b".pdb"].concat()));
        }
        if let Some((frame, asked)) = self.unlabelled.take() {
            self.label(frame, asked.max(out.time), &mut out.catalog);
        }
        if let Some(&known) = self.sites.get(&site).filter(|it| out.time <= it.until) {
            return Ok(known);
        }
        self.asked = site;
        Err(match self.is_meeting_methods {
            true => Query::inspect(&site),
            false => Query::inspect_at_leisure(&site),
        })
    }

    /// A stub builds no frame, and only jumps to a method. So its caller's return address is at the top of the stack, or just under that.
    fn leave_stub(
        &mut self,
        frame: &GeneratedFrame,
        out: &mut Interleaver,
    ) -> Result<Departure, Query> {
        for slot in (0..=MAX_PUSHED).map(|it| frame.at.sp.wrapping_add(8 * it)) {
            let Some(pc) = frame.word(slot) else {
                return Ok(Departure::Missing(slot));
            };
            let caller = CallerFrame {
                pc,
                sp: slot.wrapping_add(8),
                ..frame.at
            };
            if self.code.contains(&pc) {
                return Ok(Departure::ToNative(caller));
            } else if let Way::Method { .. } = self
                .known(
                    Site {
                        pc,
                        is_return: true,
                    },
                    out,
                )?
                .way
            {
                return Ok(Departure::Perhaps(caller));
            }
        }
        Ok(Departure::Unknown)
    }
}

fn follow(exit: Exit, frame: &GeneratedFrame) -> Result<CallerFrame, u64> {
    let base = if exit.is_from_fp {
        frame.at.fp
    } else {
        frame.at.sp
    };
    let read = |offset| {
        let address = base.wrapping_add_signed(offset);
        frame.word(address).ok_or(address)
    };
    Ok(CallerFrame {
        pc: read(exit.return_address)?,
        sp: base
            .wrapping_add_signed(exit.return_address)
            .wrapping_add(8),
        fp: exit.saved_fp.map_or(Ok(frame.at.fp), read)?,
    })
}

impl Session for Clr {
    fn begin(&mut self, _: Option<Notes<'_>>, _: &mut Catalog) {
        self.funclet = None;
    }

    fn leave(&mut self, frame: &GeneratedFrame, out: &mut Interleaver) -> Result<Departure, Query> {
        if let Some(lack) = self.lack {
            out.lacks(lack, &self.name);
            return Ok(Departure::NotMine);
        }
        let known = self.known(
            Site {
                pc: frame.at.pc,
                is_return: !frame.is_interrupted,
            },
            out,
        )?;
        let mut label = known.label;
        let departure = match known.way {
            Way::Stub if frame.is_interrupted => self.leave_stub(frame, out)?,
            // It may be another JIT's.
            Way::Stub => return Ok(Departure::NotMine),
            Way::Unknown => Departure::NotMine,
            Way::Method {
                exit,
                start,
                is_funclet,
            } => {
                // A method calls its own `finally`, which is no recursion.
                if self
                    .funclet
                    .is_some_and(|it| it == (frame.depth.wrapping_sub(1), start))
                {
                    label = self.stub(&mut out.catalog);
                }
                self.funclet = is_funclet.then_some((frame.depth, start));
                exit.map_or(Departure::Unknown, |it| {
                    follow(it, frame).map_or_else(Departure::Missing, Departure::To)
                })
            }
        };
        if known.is_gap {
            out.lacks(Lack::Inconsistent, &self.name);
        }
        out.replace(frame.depth, label);
        Ok(departure)
    }

    fn interleave(&mut self, _: &Walked<'_>, out: &mut Interleaver) -> Result<(), Query> {
        out.wants_preview |= self.lack.is_none();
        Ok(())
    }

    fn learn(&mut self, query: Query, result: Option<&[u8]>, time: u64, catalog: &mut Catalog) {
        if let (
            Query::Source(_),
            Some((
                ClrFrame {
                    origin: Origin::Beside { id, .. },
                    ..
                },
                _,
            )),
        ) = (query, &self.unlabelled)
        {
            if self.pdbs.len() >= MAX_IDS {
                self.pdbs.clear();
            }
            let kept: usize = self.pdbs.values().flatten().map(Pdb::size).sum();
            let bytes = result.filter(|it| kept + it.len() <= MAX_PDBS);
            self.pdbs
                .insert(*id, bytes.and_then(|it| Pdb::parse(it.into(), *id)));
            return;
        }
        let finding = result.and_then(|it| postcard::from_bytes(it).ok());
        self.has_answered |= finding.is_some();
        let (way, label) = match finding {
            None if !self.has_answered => return self.lack = Some(Lack::NoAccess),
            Some(Finding::Frame(frame)) => {
                self.is_meeting_methods = frame.is_new;
                return self.unlabelled = Some((frame, time));
            }
            Some(Finding::NoMethod) => (Way::Stub, self.stub(catalog)),
            Some(Finding::Gone) | None => (Way::Unknown, mark(Role::Gap, GAP, catalog)),
        };
        let is_gap = matches!(way, Way::Unknown);
        self.keep(Known {
            way,
            label,
            is_gap,
            until: u64::MAX,
        });
    }
}
