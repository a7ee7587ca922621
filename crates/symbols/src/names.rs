//! The names of all sites of a profile.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;
use std::thread;

use unspool_symtab::demangle;

use crate::bundled::{self, ByProcess};
use crate::file_names::{self, Answers};
use crate::finder::{Finder, Trouble};
use crate::found::Found;
use crate::kernel::{self, Kallsyms};
use crate::root::{Host, Root};
use crate::sites::{Place, Wanted};
use crate::{Debuginfod, Detail, Index, Numbered, Options, Sites, base_name, jit, lossy};

/// The most files that are read at once. Each holds its symbols and its DWARF in memory.
const MAX_THREADS: usize = 4;

/// What sort of thing a [`Function`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Code of a program or library.
    User,
    /// Code of the kernel.
    Kernel,
    /// Code that a JIT made.
    Jit,
    /// No code, but the root of a program's stacks.
    Process,
    /// No code, but the root of stacks whose outer frames are missing.
    CutOff,
}

impl Kind {
    /// A name that will not change.
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Kernel => "kernel",
            Self::Jit => "jit",
            Self::Process => "process",
            Self::CutOff => "cut_off",
        }
    }
}

/// A function. Its text comes from the profiled program, and may hold any character.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Demangled.
    pub name: String,
    /// Its file's path, `[kernel]` or a kernel module's name, or empty; see [`Names::text`].
    pub library: u32,
    /// What sort it is.
    pub kind: Kind,
}

/// One function at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// An index into [`Names::functions`].
    pub function: u32,
    /// The source file's path, or empty; see [`Names::text`].
    pub file: u32,
    /// The line, or 0.
    pub line: u32,
    /// Whether the compiler inlined it into the frame before.
    pub inlined: bool,
}

/// The functions at each site.
#[derive(Default)]
pub struct Names {
    /// All distinct functions.
    pub functions: Numbered<Function>,
    /// What the user should know about names that are missing.
    pub warnings: Vec<String>,
    texts: Numbered<String>,
    frames: Vec<Frame>,
    by_site: Vec<Range<u32>>,
}

impl Names {
    /// Names the sites that are wanted. What cannot be named gets a stand-in, so this cannot fail.
    pub fn resolve(
        index: &Index<'_>,
        sites: &Sites,
        is_wanted: impl Fn(usize) -> bool,
        options: &Options,
    ) -> Self {
        let mut names = Self {
            by_site: vec![0..0; sites.iter().len()],
            ..Self::default()
        };
        names.texts.insert(String::new());
        let symbols = bundled::symbols_file(index, &mut names.warnings);
        let by_process = ByProcess::new(index, &symbols, &mut names.warnings);
        let host = (options.detail != Detail::Bundled).then(|| Host::new(index));
        let mut resolver = Resolver {
            index,
            host: host.as_ref(),
            by_process,
            names,
        };

        let places = sites.by_place(is_wanted);
        resolver.name_files(&places, options);
        for (place, wanted) in &places {
            match place {
                Place::File(_) => {}
                Place::Kernel => resolver.name_kernel(wanted),
                Place::Anonymous(_) => {
                    resolver.name_rest(wanted, "", |_| "[anonymous code]".into())
                }
                Place::Unmapped(_) | Place::MadeUp => {
                    resolver.name_rest(wanted, "", |_| "[unknown]".into())
                }
            }
        }
        let mut names = resolver.names;
        names.warnings.extend(
            options
                .debuginfod
                .iter()
                .flat_map(Debuginfod::take_warnings),
        );
        names.warnings.sort();
        names.warnings.dedup();
        names
    }

    /// The functions at a site, outermost first. One that was wanted has at least one.
    pub fn at(&self, site: u32) -> &[Frame] {
        let range = &self.by_site[site as usize];
        &self.frames[range.start as usize..range.end as usize]
    }

    /// A library's or a source file's path by its number. Number 0 is empty.
    pub fn text(&self, number: u32) -> &str {
        &self.texts[number as usize]
    }

    /// For each function, the file and the number of its first line that any site is on.
    pub fn sources(&self) -> Vec<Option<(u32, u32)>> {
        let mut sources = vec![None::<(u32, u32)>; self.functions.len()];
        for frame in self.frames.iter().filter(|frame| frame.line != 0) {
            let source = &mut sources[frame.function as usize];
            if source.is_none_or(|(_, line)| frame.line < line) {
                *source = Some((frame.file, frame.line));
            }
        }
        sources
    }

    /// For each function, whether it was inlined at every site.
    pub fn always_inlined(&self) -> Vec<bool> {
        let mut inlined = vec![None; self.functions.len()];
        for frame in &self.frames {
            *inlined[frame.function as usize].get_or_insert(true) &= frame.inlined;
        }
        inlined
            .into_iter()
            .map(|inlined| inlined == Some(true))
            .collect()
    }

    /// A frame that stands for no code, such as a process's name.
    pub fn label(&mut self, name: String, kind: Kind) -> Frame {
        let function = self
            .functions
            .insert_full(Function {
                name,
                library: 0,
                kind,
            })
            .0 as u32;
        Frame {
            function,
            file: 0,
            line: 0,
            inlined: false,
        }
    }

    fn number(&mut self, text: &str) -> u32 {
        let known = self.texts.get_index_of(text);
        known.unwrap_or_else(|| self.texts.insert_full(text.to_owned()).0) as u32
    }

    fn set(
        &mut self,
        site: &Wanted,
        library: &str,
        kind: Kind,
        found: impl IntoIterator<Item = Found>,
    ) {
        let (first, library) = (self.frames.len(), self.number(library));
        // An inlined function has no name when the file with its shared DWARF is missing.
        for Found { name, source } in found.into_iter().filter(|found| !found.name.is_empty()) {
            let function = self
                .functions
                .insert_full(Function {
                    name,
                    library,
                    kind,
                })
                .0 as u32;
            let (file, line) = source.map_or((0, 0), |(file, line)| (self.number(&file), line));
            self.frames.push(Frame {
                function,
                file,
                line,
                inlined: self.frames.len() > first,
            });
        }
        self.by_site[site.number] = first as u32..self.frames.len() as u32;
    }

    fn has(&self, site: &Wanted) -> bool {
        !self.by_site[site.number].is_empty()
    }
}

struct Resolver<'a> {
    index: &'a Index<'a>,
    /// None if no file may be opened.
    host: Option<&'a Host>,
    by_process: ByProcess<'a>,
    names: Names,
}

impl Resolver<'_> {
    fn name_files(&mut self, places: &[(Place, Vec<Wanted>)], options: &Options) {
        let (index, host) = (self.index, self.host);
        let bundled = bundled::by_module(index, &mut self.names.warnings);
        let (next, nothing) = (AtomicUsize::new(0), bundled::Bundled::default());
        let answer = |number: u32, wanted: &[Wanted]| {
            let bundled = bundled.get(&number).unwrap_or(&nothing);
            let Some(host) = host else {
                return file_names::from_capture(&bundled.functions, wanted);
            };
            let root = Root::new(index, host, wanted[0].seen.process);
            let (module, first_use) = (index.module(number), &index.modules[number as usize]);
            file_names::from_files(
                &Finder {
                    index,
                    options,
                    host,
                    root,
                    module,
                    first_use,
                },
                bundled,
                wanted,
            )
        };
        thread::scope(|scope| {
            let (sender, answers) = sync_channel(0);
            for _ in 0..thread::available_parallelism()
                .map_or(1, usize::from)
                .min(MAX_THREADS)
            {
                let (sender, next, answer) = (sender.clone(), &next, &answer);
                scope.spawn(move || {
                    while let Some((place, wanted)) =
                        places.get(next.fetch_add(1, Ordering::Relaxed))
                    {
                        if let Place::File(number) = *place {
                            let _ = sender.send((number, wanted, answer(number, wanted)));
                        }
                    }
                });
            }
            drop(sender);
            for (number, wanted, answers) in answers {
                self.take(number, wanted, answers, bundled.contains_key(&number));
            }
        });
    }

    fn take(&mut self, module: u32, wanted: &[Wanted], answers: Answers, is_bundled: bool) {
        let path = self.index.module(module).path;
        let (library, short) = (lossy(path), lossy(base_name(path)));
        let mut starts = Vec::new();
        for (site, answer) in wanted.iter().zip(answers.sites) {
            starts.push(answer.start);
            if !answer.frames[0].name.is_empty() {
                self.names.set(site, &library, Kind::User, answer.frames);
            }
        }
        self.name_rest(wanted, &library, |at| format!("{short}+{:#x}", starts[at]));
        // That a file is gone is no news where the capture has its names.
        let is_news = |trouble: &Trouble| !is_bundled || matches!(trouble, Trouble::Mismatch(_));
        let is_jit = jit::may_hold_code(self.index, Place::File(module));
        if let Some(trouble) = answers
            .trouble
            .filter(|trouble| is_news(trouble) && !is_jit)
        {
            self.names.warnings.push(format!(
                "{library} {trouble}, so it has only the names that the capture holds; \
                 --debug-dir can point to the recorded build"
            ));
        }
    }

    /// Names what is still unnamed from the sources that go by address, or else by `stand_in`.
    fn name_rest(&mut self, wanted: &[Wanted], library: &str, stand_in: impl Fn(usize) -> String) {
        let (index, first) = (self.index, wanted[0]);
        let map = jit::may_hold_code(index, first.site.place).then(|| {
            let process = first.seen.process;
            jit::bundled_map(index, process)
                .or_else(|| jit::map_on_host(index, self.host?, process))
        });
        let map = map.flatten().unwrap_or_default();
        let lines = jit::lines_for(&map, wanted.iter().map(|it| it.seen.address));
        for (at, site) in wanted.iter().enumerate() {
            if self.names.has(site) {
                continue;
            }
            let by_jit = match site.site.place {
                Place::MadeUp => index.jit_names.get(&site.site.offset).copied(),
                _ => lines.get(&site.seen.address).map(|line| line.name),
            };
            let (name, kind) = match by_jit.filter(|name| !name.is_empty()) {
                Some(name) => (demangle(name).into_owned(), Kind::Jit),
                None => (
                    self.by_process
                        .find(index, site)
                        .unwrap_or_else(|| stand_in(at)),
                    Kind::User,
                ),
            };
            self.names.set(site, library, kind, [Found::named(name)]);
        }
    }

    fn name_kernel(&mut self, wanted: &[Wanted]) {
        let text = kernel::read(self.index, self.host.is_some_and(Host::is_same_boot));
        let symbols = Kallsyms::parse(&text);
        let mut any_named = false;
        for site in wanted {
            let symbol = symbols.find(site.site.probe());
            let name = symbol.map(|symbol| demangle(symbol.name).into_owned());
            let name = name.or_else(|| self.by_process.find(self.index, site));
            any_named |= name.is_some();
            let library = symbol
                .and_then(|symbol| symbol.module)
                .map_or("[kernel]".into(), lossy);
            self.names.set(
                site,
                &library,
                Kind::Kernel,
                [Found::named(name.unwrap_or("[kernel]".into()))],
            );
        }
        if !any_named {
            self.names.warnings.push(
                "kernel frames have no names, since the capture has no usable kallsyms; \
                 record as root or through the daemon"
                    .into(),
            );
        }
    }
}
