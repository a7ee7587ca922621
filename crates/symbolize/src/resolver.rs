//! Asking each source of names in turn.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;
use std::thread;

use unspool_capture::RuntimeFunction;
use unspool_capture::places::{Owner, Place};
use unspool_languages::perf_map::lines_for;
use unspool_languages::{advice_for_unnamed, function_of, path_of};
use unspool_symtab::{Dots, demangle};

use crate::bundled::{self, ByProcess};
use crate::file_names::{self, FileAnswers};
use crate::finder::{Finder, Trouble};
use crate::found::FoundFrame;
use crate::kernel::{self, KernelSymbolTable};
use crate::root::{Machine, ProcessRoot};
use crate::sites::{Region, Wanted};
use crate::{
    CaptureIndex, FunctionKind, NameOptions, Names, ProcessId, Sites, base_name, jit, labels, lossy,
};

/// The most files that are read at once. Each holds its symbols and its DWARF in memory.
const MAX_THREADS: usize = 4;

impl Names {
    /// Names the sites that are wanted. What cannot be named gets a stand-in, so this cannot fail.
    pub fn resolve(
        index: &CaptureIndex<'_>,
        sites: Sites,
        is_wanted: impl Fn(usize) -> bool,
        options: &NameOptions,
    ) -> Self {
        let mut names = Self::new(sites.iter().len());
        let symbols = bundled::symbols_file(index, &mut names.warnings);
        let mut resolver = Resolver {
            index,
            options,
            host: &Machine::new(index, &*options.files),
            by_process: ByProcess::new(index, &symbols, &mut names.warnings),
            names,
        };
        let (mut sites, known) = (
            sites.into_sorted(is_wanted),
            bundled::places(index, &mut resolver.names.warnings),
        );
        sites.retain(|it| {
            let place = known
                .get(&it.site.offset)
                .filter(|_| matches!(it.site.place, Region::MadeUp | Region::Kernel));
            place.inspect(|place| resolver.set_place(it, place));
            !resolver.names.has(it)
        });
        let places = Vec::from_iter(sites.chunk_by(|a, b| a.site.place == b.site.place));
        resolver.name_files(&places);
        for wanted in places {
            match wanted[0].site.place {
                Region::File(_) => {}
                Region::Kernel => resolver.name_kernel(wanted),
                Region::Labelled => {
                    for site in wanted {
                        let (function, line) = index.labels.get(site.site.offset);
                        resolver.set_label(site, function, line);
                    }
                }
                Region::Anonymous(process) => {
                    let unnamed = resolver.name_rest(wanted, "", |_| "[anonymous code]".into());
                    if unnamed > wanted.len() / 2 && !index.labels.has_any(process) {
                        resolver.advise_on_unnamed(process);
                    }
                }
                Region::Unmapped(_) | Region::MadeUp => {
                    resolver.name_rest(wanted, "", |_| "[unknown]".into());
                }
            }
        }
        let mut names = resolver.names;
        names.settle_namesakes();
        names.advice.sort();
        names.advice.dedup();
        names.warnings.extend_from_slice(&names.advice);
        names.warnings.sort();
        names.warnings.dedup();
        names
    }
}

struct Resolver<'a> {
    index: &'a CaptureIndex<'a>,
    options: &'a NameOptions,
    host: &'a Machine,
    by_process: ByProcess<'a>,
    names: Names,
}

impl Resolver<'_> {
    fn name_files(&mut self, places: &[&[Wanted]]) {
        let (index, host, options) = (self.index, self.host, self.options);
        let bundled = bundled::by_module(index, &mut self.names.warnings);
        let (next, nothing) = (AtomicUsize::new(0), bundled::Bundled::default());
        let answer = |number: u32, wanted: &[Wanted]| {
            let bundled = bundled.get(&number).unwrap_or(&nothing);
            let root = ProcessRoot::new(index, host, wanted[0].process);
            let sites = Vec::from_iter(wanted.iter().map(|it| it.site));
            file_names::find(&Finder::new(index, options, root, number), bundled, &sites)
        };
        let next_answer = || loop {
            let wanted = *places.get(next.fetch_add(1, Ordering::Relaxed))?;
            if let Some(number) = wanted[0].site.module() {
                break Some((number, wanted, answer(number, wanted)));
            }
        };
        let take = |(number, wanted, answers): (u32, &[Wanted], _)| {
            self.take(number, wanted, answers, bundled.contains_key(&number));
        };
        if options.files.is_empty() || options.known_lines.is_some() {
            return std::iter::from_fn(next_answer).for_each(take);
        }
        thread::scope(|scope| {
            let (sender, answers) = sync_channel(0);
            let threads = thread::available_parallelism().map_or(1, usize::from);
            for sender in std::iter::repeat_n(sender, threads.min(MAX_THREADS)) {
                let mut answers = std::iter::from_fn(next_answer);
                scope.spawn(move || answers.try_for_each(|it| sender.send(it).ok()));
            }
            answers.into_iter().for_each(take);
        });
    }

    fn take(&mut self, module: u32, wanted: &[Wanted], answers: FileAnswers, is_bundled: bool) {
        let path = self.index.module(module).path;
        let (library, short) = (lossy(path), lossy(base_name(path)));
        let number = self.names.number(&library);
        self.names
            .no_lines
            .extend(Some(number).zip(answers.no_lines));
        self.names.built.extend(Some(number).zip(answers.built));
        self.names.warnings.extend(answers.warnings);
        let mut starts = Vec::new();
        for answer in answers.sites {
            let sites = &wanted[starts.len()..][..answer.sites];
            starts.extend(sites.iter().map(|_| answer.start));
            if !answer.frames[0].name.is_empty() {
                (self.names).set(&sites[0], &library, FunctionKind::User, answer.frames);
                self.names.share(&sites[0], &sites[1..]);
            }
        }
        self.name_rest(wanted, &library, |at| format!("{short}+{:#x}", starts[at]));
        // That a file is gone is no news where the capture has its names.
        let needs_file =
            self.options.detail == crate::Detail::Lines || !self.index.account.has_all_names();
        let is_news = |trouble: &Trouble| {
            !is_bundled || needs_file && matches!(trouble, Trouble::Mismatch(_))
        };
        let is_jit = jit::may_hold_code(self.index, Region::File(module));
        if let Some(trouble) = answers.trouble.filter(|it| is_news(it) && !is_jit) {
            self.names.warnings.push(format!(
                "{library} {trouble}, so it has only the names that the capture holds; \
                 --debug-dir can point to the recorded build"
            ));
        }
    }

    fn set_label(&mut self, site: &Wanted, function: RuntimeFunction<'_>, line: u32) {
        let (found, kind, library) = labels::frame(function, line);
        self.names.set(site, &library, kind, [found]);
        if function.role == unspool_capture::Role::Enclosing {
            self.names.mark_as_enclosing(site);
        }
    }

    fn set_place(&mut self, site: &Wanted, place: &Place) {
        let has_lines = self.options.detail == crate::Detail::Lines;
        let kind = match (place.owner, place.frames.first()) {
            (Owner::Runtime(role), Some(it)) => {
                let function = RuntimeFunction::new(role, it.name.as_bytes());
                return self.set_label(
                    site,
                    function.defined_at(it.file.as_bytes(), place.first_line),
                    it.line,
                );
            }
            (Owner::Kernel, _) => FunctionKind::Kernel,
            _ => FunctionKind::User,
        };
        let found = place.frames.iter().map(|it| FoundFrame {
            source: (has_lines && !it.file.is_empty()).then(|| (it.file.clone(), it.line)),
            is_part: it.is_part,
            ..FoundFrame::named(it.name.clone())
        });
        self.names.set(
            site,
            &place.library,
            kind,
            found.take(if has_lines { usize::MAX } else { 1 }),
        );
    }

    fn advise_on_unnamed(&mut self, process: ProcessId) {
        let index = self.index;
        let name = index.process_name(process, i64::MAX).unwrap_or("a process");
        let files = index.mapped_paths(process).map(base_name);
        let advice = advice_for_unnamed(files.chain([name.as_bytes()]));
        let advice = format!("generated code in {name} has no names: {advice}");
        self.names.advice.push(advice);
    }

    /// Names what is still unnamed from the sources that go by address, or else by `stand_in`.
    /// Returns how many got that.
    fn name_rest(
        &mut self,
        wanted: &[Wanted],
        library: &str,
        stand_in: impl Fn(usize) -> String,
    ) -> usize {
        let (index, process) = (self.index, wanted[0].process);
        let host = (self.host, &*self.options.files as _);
        let on_host = || jit::map_on_host(index, host, process, &mut self.names.warnings);
        let map = jit::may_hold_code(index, wanted[0].site.place)
            .then(|| jit::bundled_map(index, process).or_else(on_host));
        let map = map.flatten().unwrap_or_default();
        let sought = wanted.iter().filter(|_| !map.is_empty());
        let lines = lines_for(&map, sought.map(|it| it.address));
        let mut unnamed = 0;
        for (at, site) in wanted.iter().enumerate() {
            if self.names.has(site) {
                continue;
            }
            let by_jit = match site.site.place {
                Region::MadeUp => index.jit_names.get(&site.site.offset).copied(),
                _ => lines.get(&site.address).map(|line| line.name),
            };
            if let Some(function) = by_jit.filter(|name| !name.is_empty()).map(function_of) {
                let (path, line) = (path_of(&function), function.first_line);
                self.set_label(site, function.defined_at(&path, line), line);
                continue;
            }
            let name = self.by_process.find(index, site);
            unnamed += usize::from(name.is_none());
            let found = FoundFrame::named(name.unwrap_or_else(|| stand_in(at)));
            self.names.set(site, library, FunctionKind::User, [found]);
        }
        unnamed
    }

    fn name_kernel(&mut self, wanted: &[Wanted]) {
        let files = self.host.is_same_boot.then_some(&*self.options.files as _);
        let text = kernel::read(self.index, files);
        let symbols = KernelSymbolTable::parse(&text);
        let mut any_named = false;
        for site in wanted {
            let symbol = symbols.find(site.site.probe());
            let name = symbol.map(|symbol| demangle(symbol.name, Dots::AreSuffixes).into_owned());
            let name = name.or_else(|| self.by_process.find(self.index, site));
            any_named |= name.is_some();
            let library = lossy(symbol.and_then(|it| it.module).unwrap_or(b"[kernel]"));
            let found = FoundFrame::named(name.unwrap_or("[kernel]".into()));
            self.names
                .set(site, &library, FunctionKind::Kernel, [found]);
        }
        if !any_named {
            let warning = "kernel frames have no names, since the capture has no usable kallsyms; \
                           record as root or through the daemon";
            self.names.warnings.push(warning.into());
        }
    }
}
