//! Programs and libraries: their symbols, Go's tables and their debug information.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use unspool_capture::{Capture, Map, StackEnd, Stamp, Writer};
use unspool_profile::{Filter, Profile};
use unspool_symbolize::{FileSource, NameOptions, Order, Wish};
use unspool_symtab::{Focus, GoLines, SymbolList, SymbolTable, Usdt};
use unspool_unwind::Image;
use unspool_unwind::edges::{self, Part};

use super::walker::{ARCHES, walk};
use crate::Scratch;
use crate::ring::file_holding;
use crate::space::Space;

/// The most places of one file that are looked up.
const PLACES: u64 = 48;

/// Addresses all over the file's code.
fn places(image: &Image) -> Vec<u64> {
    let code = image.segments.iter().find(|it| it.executable);
    let (start, size) = code.map_or((0, 0), |it| (it.address, it.size));
    Vec::from_iter((0..PLACES).map(|it| start.wrapping_add(size / PLACES * it)))
}

/// What holds of the walker holds for any bytes as an ELF file, whose symbols can be sought too.
pub fn elf(input: &[u8]) {
    let _ = SymbolTable::parse(input);
    if let Some(image) = Image::read(io::Cursor::new(input)) {
        let starts = (0..input.len() as u64).step_by(96);
        let spans: &Vec<_> = &starts.map(|start| start..start + 32).collect();
        let unwind_ranges = image.functions_around(spans);
        let file = file_holding(input);
        if let Some(lines) = GoLines::parse(input) {
            places(&image).into_iter().for_each(|it| drop(lines.at(it)));
        }
        let _ = unspool_symtab::find_embedded(&file, [0, 1].into_iter(), &(0..u64::MAX));
        let _ = unspool_runtimes::Recognised::of(&file).map(|it| it.start(0, 0));
        let _ = unspool_runtimes::specifics_of(&file);
        let _ = Usdt::all(&file);
        let focus = Focus::new(spans);
        for names in [None, Some(&focus)].map(|known| SymbolList::read(&file, 0, known)) {
            let _ = names.map(|names| names.into_table(&focus, &unwind_ranges));
        }
    }
    let mut space = Space::default();
    space.load(0, input);
    for arch in ARCHES {
        walk(arch, &mut space, &input[input.len().saturating_sub(128)..]);
    }
}

/// A probe is placed only inside the code that was given.
pub fn edges(input: &[u8]) {
    let (hot, cold) = input.split_at(input.len() / 8 * 4);
    let parts =
        [(0x1000, hot, true), (0x10_0000, cold, false)].map(|(start, code, is_entry)| Part {
            start,
            code: code.into(),
            is_entry,
        });
    let sites = |arch| {
        let edges = (0..=4).filter_map(|count| edges::find_with_arguments(arch, &parts, count));
        let stretch = edges::stretch(arch, parts[0].start, hot.into());
        let end = stretch.map(|it| it.start + it.code.len() as u64 - 1);
        let calls = edges::around_system_calls(arch, &parts[0])
            .into_iter()
            .flatten();
        Vec::from_iter(edges.flat_map(|it| it.into_keys()).chain(calls).chain(end))
    };
    for at in ARCHES.into_iter().flat_map(sites) {
        assert!(
            parts
                .iter()
                .any(|it| at.wrapping_sub(it.start) < it.code.len() as u64)
        );
    }
}

pub(super) fn edge_seeds() -> Vec<Vec<u8>> {
    // A push, a call, a branch, a pop and a return, on x86-64; a branch and a return, on aarch64.
    [
        &b"\x53\xe8\0\0\0\0\x74\x02\x5b\xc3\xeb\x40"[..],
        b"\x40\0\0\x54\xc0\x03\x5f\xd6",
    ]
    .map(|it| it.repeat(2))
    .into()
}

/// A machine on which every program is this one, if there is one.
pub(super) struct OnlyFile(pub Option<Vec<u8>>);

impl FileSource for OnlyFile {
    fn open(&self, wish: &Wish) -> io::Result<(File, Vec<u8>)> {
        match (wish, &self.0) {
            (Wish::Elf(path, _), Some(bytes)) => Ok((file_holding(bytes), path.clone())),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn download(&self, _: &Order, _: &mut dyn FnMut(File) -> bool) -> Vec<String> {
        Vec::new()
    }

    fn users(&self) -> Vec<u32> {
        Vec::new()
    }

    /// One thread does all the work, so the same input covers the same code.
    fn is_empty(&self) -> bool {
        true
    }
}

/// Every sample in any file gets a function, with its lines and its instructions or without.
pub fn dwarf(input: &[u8]) {
    const START: u64 = 0x1000_0000;
    let Some(image) = Image::read(io::Cursor::new(input)) else {
        return;
    };
    let code = image.segments.iter().find(|it| it.executable);
    let (offset, size) = code.map_or((0, 0), |it| (it.offset, it.size.min(1 << 24)));
    let mut writer = Writer::new(Vec::new(), 0).unwrap();
    let stamp = Stamp {
        time: 1,
        cpu: 0,
        pid: 2,
    };
    let map = Map {
        start: START,
        end: START + size + 1,
        offset,
        path: b"/program",
        build_id: &String::from_iter(image.build_id.iter().map(|it| format!("{it:02x}"))),
        ..Map::default()
    };
    writer.map(stamp, &map).unwrap();
    for address in (0..PLACES).map(|it| START + size * it / PLACES) {
        writer
            .measured_sample(stamp, 2, StackEnd::Whole, &[address], Default::default())
            .unwrap();
    }
    let capture = Capture::from_bytes(writer.into_inner()).unwrap();
    let options = NameOptions {
        files: Arc::new(OnlyFile(Some(input.into()))),
        ..NameOptions::default()
    };
    let profile = Profile::load(&capture, &Filter::default(), &options).unwrap();
    assert_eq!(profile.summary.total.samples, PLACES);
    let index = unspool_symbolize::CaptureIndex::new(&capture);
    let offsets = [
        offset.saturating_add(size / 2),
        offset.saturating_add(size - size / 16),
    ];
    let _ = unspool_symbolize::list(&index, 0, &offsets, &options);
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let small = "-Wl,-z,noseparate-code,-z,max-page-size=16,-z,norelro,--build-id";
    let scratch = Scratch::new();
    let build = |flag| scratch.compile("stacks/plugin.c", &["-shared", "-nostdlib", small, flag]);
    Vec::from_iter(["-g0", "-g"].map(|flag| fs::read(build(flag)).unwrap()))
}
