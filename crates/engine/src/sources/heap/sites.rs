//! Where the probes go in one file. All of it is a job for the host.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use unspool_bpf::hits::IN_GO;
use unspool_broker::protocol::MappingClaim;
use unspool_runtimes::Recognised;
use unspool_symtab::ElfFunction;
use unspool_unwind::edges::{self, ENTRY, Part, RETURN, TAIL_CALL};

use super::functions::{Group, OF_OTHER_ALLOCATOR, Role, is_of_whole_allocator};
use crate::host::Opener;
use crate::sources::probes::{Symbols, functions};

/// The most functions, or stretches of unknown ones, that one may go on in by jumps.
const MAX_PARTS: usize = 256;
/// The starts of the names of the C libraries, and of ours.
const LIBRARIES: [&str; 4] = ["libc.", "libc-", "ld-musl", "libunspool-heap"];

#[derive(Default)]
pub(super) struct Survey {
    /// The cookie at each offset, by group.
    sites: [BTreeMap<u64, u64>; 3],
    /// The offsets of the allocator's functions.
    allocator: Vec<Range<u64>>,
    /// Whether the file is nothing but an allocator, or our library.
    pub is_dedicated: bool,
    /// Whether it is a program that has its allocator in it, where our library cannot see that.
    pub is_self_contained: bool,
    /// Whether its blocks may not be those of the C library's allocator.
    has_other_allocator: bool,
    /// Of the runtime that it is.
    pub language: Option<&'static str>,
}

pub(super) fn file_name(path: &[u8]) -> String {
    String::from_utf8_lossy(path.rsplit(|&it| it == b'/').next().unwrap_or_default()).into()
}

/// A function with those that it jumps to, other than the `entries`.
fn parts(
    symbols: &Symbols,
    function: &ElfFunction<'_>,
    entries: &BTreeMap<u64, (Role, ElfFunction<'_>)>,
) -> Option<Vec<Part>> {
    let (mut all, arch) = (vec![symbols.part(function, true)?], symbols.arch()?);
    // These return for the whole program. A `calloc` that ends in one is known by its arguments there.
    let is_shared = |name: &[u8]| {
        name.ends_with(b"@plt") || name.windows(6).any(|it| it == b"memset" || it == b"memcpy")
    };
    let is_stub = |it: &Part| {
        let edges = edges::find(arch, std::slice::from_ref(it)).unwrap_or_default();
        it.code.len() <= 20
            && edges::jumps(arch, it).is_empty()
            && edges.values().any(|&it| it == TAIL_CALL)
    };
    for at in 0..MAX_PARTS {
        for target in all
            .get(at)
            .map(|it| edges::jumps(arch, it))
            .unwrap_or_default()
        {
            if all.len() == MAX_PARTS || all.iter().any(|it| offsets(it).contains(&target)) {
                continue;
            }
            let callee = symbols
                .table
                .overlapping(target..target.saturating_add(1))
                .next();
            // A library may reach its own exports through its stubs.
            let export = callee.and_then(|it| it.name?.strip_suffix(b"@plt"));
            let export =
                export.and_then(|name| functions(&symbols.table).find(|it| it.name == Some(name)));
            all.extend(match export.or(callee) {
                Some(it) if all.iter().any(|part| part.start == it.offset) => None,
                Some(it) if entries.contains_key(&it.offset) || it.name.is_some_and(is_shared) => {
                    None
                }
                Some(it) => symbols.part(&it, false),
                // A stripped musl has no table of its inner functions.
                None => symbols.stretch(target).filter(|it| !is_stub(it)),
            });
        }
    }
    Some(all)
}

fn offsets(part: &Part) -> Range<u64> {
    part.start..part.start + part.code.len() as u64
}

impl Survey {
    pub fn of(opener: &dyn Opener, mapping: &MappingClaim, file: File) -> Option<Self> {
        let name = file_name(&mapping.path);
        let (is_program, is_allocator) = (!name.contains(".so"), name.contains("malloc"));
        let mut survey = Self {
            is_dedicated: is_allocator && !is_program || name.starts_with(LIBRARIES[3]),
            language: Recognised::of(&file).map(|it| it.language),
            ..Self::default()
        };
        if !(is_program || is_allocator || LIBRARIES.iter().any(|it| name.starts_with(it))) {
            return survey.language.map(|_| survey);
        }
        let (symbols, mut entries) = (Symbols::read(opener, mapping, file)?, BTreeMap::new());
        for function in functions(&symbols.table) {
            let symbol = str::from_utf8(function.name?).unwrap_or_default();
            let symbol = symbol.split('@').next()?;
            survey.is_self_contained |= is_program && is_of_whole_allocator(symbol);
            survey.has_other_allocator |=
                is_of_whole_allocator(symbol) && !symbol.starts_with("__libc");
            entries.extend(Role::of(symbol).map(|role| (function.offset, (role, function))));
        }
        // A program's own `new` may have a pool.
        survey.has_other_allocator |= is_program && !survey.is_self_contained;
        // The exports of our library only pass their calls on.
        let is_ours = entries.values().any(|it| it.0 == Role::Sample);
        entries.retain(|_, it| !is_ours || it.0 == Role::Sample);
        for (role, function) in entries.values() {
            let parts = match role {
                Role::Free | Role::Map | Role::Remap | Role::Unmap | Role::Sample => {
                    vec![symbols.part(function, true)?]
                }
                _ => parts(&symbols, function, &entries)?,
            };
            let sites = survey.add(&symbols, *role, function, &parts);
            // With some of its functions left out, an allocator's blocks would pass for leaks.
            if sites.is_none() && role.group() == Group::Allocator {
                survey.sites[Group::Allocator as usize].clear();
                break;
            }
        }
        Some(survey)
    }

    fn add(
        &mut self,
        symbols: &Symbols,
        role: Role,
        function: &ElfFunction<'_>,
        parts: &[Part],
    ) -> Option<()> {
        let (arch, sites) = (symbols.arch()?, &mut self.sites[role.group() as usize]);
        let system_calls = edges::around_system_calls(arch, &parts[0]);
        let is_wanted = |&(offset, edge): &(u64, u8)| match role {
            _ if edge & ENTRY != 0 => !function.is_go(),
            Role::Product if edge == TAIL_CALL => offsets(&parts[0]).contains(&offset),
            Role::Free | Role::Unmap | Role::Sample => false,
            Role::Map | Role::Remap => edge == RETURN && system_calls.is_empty(),
            _ => edge == RETURN,
        };
        for (offset, edge) in edges::find_with_arguments(arch, parts, role.arguments())?
            .into_iter()
            .filter(is_wanted)
        {
            sites.insert(
                offset,
                role.cookie(if edge & ENTRY != 0 { ENTRY } else { edge }),
            );
        }
        if role.group() == Group::Allocator {
            self.allocator.extend(parts.iter().map(offsets));
        }
        // Go has its arguments in registers only at the system call, and musl returns through a function that all calls share.
        for [before, after] in system_calls
            .into_iter()
            .filter(|_| role.group() == Group::Mappings)
        {
            sites.extend(
                function
                    .is_go()
                    .then(|| (before, role.cookie(ENTRY) | IN_GO)),
            );
            sites.extend((role != Role::Unmap).then(|| (after, role.cookie(RETURN))));
        }
        Some(())
    }

    /// Either those on frees, or the others.
    pub fn sites(&self, group: Group, on_frees: bool) -> Vec<[u64; 3]> {
        let flag = OF_OTHER_ALLOCATOR * u64::from(self.has_other_allocator || self.is_dedicated);
        let all = self.sites[group as usize]
            .iter()
            .map(|(&offset, &cookie)| [offset, 0, cookie | flag]);
        all.filter(|it| Role::in_cookie(it[2]).is_some_and(Role::is_free) == on_frees)
            .collect()
    }

    pub fn has(&self, group: Group) -> bool {
        !self.sites[group as usize].is_empty()
    }

    pub fn is_in_allocator(&self, offset: u64) -> bool {
        self.allocator.iter().any(|it| it.contains(&offset))
    }
}
