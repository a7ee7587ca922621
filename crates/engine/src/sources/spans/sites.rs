//! Where the probes go in one file. All of it is a job for the host.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use unspool_bpf::hits::IN_GO;
use unspool_broker::protocol::{MAX_SITES, MappingClaim};
use unspool_symtab::{ElfFunction, Form, SymbolTable, Usdt, with_parameters};
use unspool_unwind::edges::{self, ENTRY, RETURN, TAIL_CALL};

use super::calls::USDT;
use crate::host::Opener;
use crate::sources::probes::{Symbols, functions};
use crate::span_words::{MAX_FUNCTIONS, Word};

/// The most bytes of code under one name.
const MAX_CODE: u64 = 16 << 20;

/// What is timed under one name.
pub(super) struct Target {
    pub name: String,
    /// The offset of each probe, that of its semaphore and the bits of its cookie. None if no place is safe.
    pub sites: Option<Vec<[u64; 3]>>,
}

/// What one file has.
pub(super) struct Survey {
    pub targets: Vec<Target>,
    /// Whether it is the runtime of a language, whose functions only samples show.
    pub is_runtime: bool,
    file: Arc<File>,
    debug_file: Option<File>,
}

fn function_sites(symbols: &Symbols, pieces: &[ElfFunction<'_>]) -> Option<Vec<[u64; 3]>> {
    (pieces.iter().map(|it| it.len).sum::<u64>() <= MAX_CODE).then_some(())?;
    // If a compiler has inlined a function's first lines everywhere, the rest is all that can be timed.
    let last_entry = pieces
        .iter()
        .map(|it| it.origin().form)
        .filter(|&it| it != Form::Cold)
        .min()?
        .max(Form::Copy);
    let is_entry = |form| form != Form::Cold && form <= last_entry;
    let parts = pieces
        .iter()
        .map(|it| symbols.part(it, is_entry(it.origin().form)));
    let edges = edges::find(symbols.arch()?, &parts.collect::<Option<Vec<_>>>()?)?;
    let (is_go, sites) = (pieces[0].is_go(), edges.into_iter());
    // Go jumps away only in wrappers.
    let sites = sites.filter(|it| !is_go || it.1 != TAIL_CALL);
    Some(
        sites
            .map(|(offset, bits)| [offset, 0, u64::from(bits) | (IN_GO * u64::from(is_go))])
            .collect(),
    )
}

fn usdt_sites(file: &File, ends: [&str; 2]) -> Option<Vec<[u64; 3]>> {
    let all = Usdt::all(file);
    let sites = |name: &str, edge: u8| {
        // DTrace writes a dash for two underscores.
        let name = name.trim().replace('-', "__");
        let fitting = all
            .iter()
            .filter(|it| it.name == name || it.name.split_once(':').is_some_and(|it| it.1 == name));
        Some(Vec::from_iter(
            fitting.map(|it| [it.offset, it.semaphore, (USDT | edge).into()]),
        ))
        .filter(|it| !it.is_empty())
    };
    Some([sites(ends[0], ENTRY)?, sites(ends[1], RETURN)?].concat())
}

impl Survey {
    pub fn of(
        opener: &dyn Opener,
        mapping: &MappingClaim,
        file: File,
        words: &[Word],
    ) -> Option<Self> {
        let symbols = Symbols::read(opener, mapping, file)?;
        let Symbols { opened, table, .. } = &symbols;
        let (mut targets, mut found) = (Vec::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for word in words {
            if let Some(ends) = word.usdt() {
                let sites = usdt_sites(&opened.file, ends);
                targets.extend(sites.map(|it| (word.text.clone(), Some(it))));
                continue;
            }
            let clue = word.clue();
            for function in functions(table)
                .filter(|it| String::from_utf8_lossy(it.name.unwrap_or_default()).contains(clue))
            {
                let name = function.plain_name().into_owned();
                let signature = with_parameters(&function.origin().cpp_symbol)
                    .filter(|it| it.starts_with(&name));
                let key = (name.clone(), signature.unwrap_or(name));
                if word.fits(&key.1) && (found.len() <= MAX_FUNCTIONS || found.contains_key(&key)) {
                    found
                        .entry(key)
                        .or_default()
                        .insert(function.offset, function);
                }
            }
        }
        for ((name, signature), pieces) in &found {
            let is_overloaded = found.keys().any(|it| it.0 == *name && it.1 != *signature);
            let sites = function_sites(&symbols, &Vec::from_iter(pieces.values().copied()));
            targets.push((if is_overloaded { signature } else { name }.clone(), sites));
        }
        let target = |(name, sites): (_, Option<Vec<_>>)| Target {
            name,
            sites: sites.filter(|it| it.len() <= MAX_SITES),
        };
        Some(Self {
            targets: targets.into_iter().map(target).collect(),
            is_runtime: opened.runtime.is_some() && !functions(table).any(|it| it.is_go()),
            file: symbols.opened.file,
            debug_file: symbols.debug_file,
        })
    }

    /// Its names that are most like a word.
    pub fn nearest(&self, word: &Word) -> Vec<String> {
        if word.usdt().is_some() {
            return word.nearest(Usdt::all(&self.file).into_iter().map(|it| it.name));
        }
        let table = SymbolTable::read(&self.file, self.debug_file.as_ref()).unwrap_or_default();
        word.nearest(functions(&table).map(|it| it.plain_name().into()))
    }
}
