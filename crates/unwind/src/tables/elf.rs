//! Finding the tables in an ELF file, with or without its section headers.

use std::io::{Read, Seek, SeekFrom};

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Dyn, FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, LittleEndian as LE, ReadCache, ReadRef};

use super::cfi::{Cfi, CfiFormat};
use super::go::{self, GoFrameTable};
use super::{Image, MAX_TABLE_SIZE, Segment};
use crate::arch::Arch;

/// Linkers write about five loadable segments.
const MAX_SEGMENTS: usize = 64;
/// The most bytes that are read of a list of notes, dynamic entries or section names.
const MAX_LIST_SIZE: u64 = 1 << 20;
const MAX_BUILD_ID_SIZE: usize = 64;
const MAX_FILE_NAME: usize = 255;

/// Bytes of the file, and where they are loaded.
#[derive(Clone, Copy)]
struct FilePart {
    address: u64,
    offset: u64,
    size: u64,
    /// Their format, and their size when unpacked.
    compression: Option<(CompressionFormat, u64)>,
}

impl FilePart {
    fn plain(address: u64, (offset, size): (u64, u64)) -> Self {
        Self {
            address,
            offset,
            size,
            compression: None,
        }
    }

    fn read(&self, file: &mut (impl Read + Seek)) -> Option<Vec<u8>> {
        let largest = self.size.max(self.compression.map_or(0, |(_, size)| size));
        let is_in_file = self.offset.checked_add(self.size)? <= file.seek(SeekFrom::End(0)).ok()?;
        (is_in_file && largest <= MAX_TABLE_SIZE).then_some(())?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.size as usize).ok()?;
        file.seek(SeekFrom::Start(self.offset)).ok()?;
        let length = file.take(self.size).read_to_end(&mut bytes).ok()?;
        (length as u64 == self.size).then_some(())?;
        let Some((format, uncompressed_size)) = self.compression else {
            return Some(bytes);
        };
        let packed = CompressedData {
            format,
            data: &bytes,
            uncompressed_size,
        };
        Some(packed.decompress().ok()?.into_owned())
    }
}

/// Where the headers say that the tables are.
#[derive(Default)]
struct TableExtents {
    eh_frame: Option<FilePart>,
    eh_frame_hdr: Option<FilePart>,
    debug_frame: Option<FilePart>,
    go_table: Option<FilePart>,
    go_module: Option<FilePart>,
    is_go: bool,
    relocated_data: Option<FilePart>,
    relocations: Option<FilePart>,
    text: Option<FilePart>,
}

fn headers<'a, Elf: FileHeader<Endian = LE>>(
    data: impl ReadRef<'a>,
) -> Option<(Image, TableExtents)> {
    let header = Elf::parse(data).ok()?;
    header.endian().ok()?;
    let arch = match (header.e_machine(LE), header.is_class_64()) {
        (elf::EM_X86_64, true) => Arch::X86_64,
        (elf::EM_386, false) => Arch::X86,
        (elf::EM_AARCH64, true) => Arch::Aarch64,
        _ => return None,
    };
    let mut image = Image::empty(arch);
    let mut tables = TableExtents::default();
    let (mut has_interpreter, mut needs_libraries) = (false, false);
    for segment in header.program_headers(LE, data).ok()? {
        let extent = FilePart::plain(segment.p_vaddr(LE).into(), segment.file_range(LE));
        match segment.p_type(LE) {
            elf::PT_LOAD => {
                extent.offset.max(extent.address).checked_add(extent.size)?;
                (image.segments.len() < MAX_SEGMENTS).then_some(())?;
                image.segments.extend(Segment::of(segment));
            }
            elf::PT_GNU_EH_FRAME if extent.size > 0 => tables.eh_frame_hdr = Some(extent),
            elf::PT_INTERP => has_interpreter = true,
            elf::PT_DYNAMIC if extent.size <= MAX_LIST_SIZE => {
                let entries = segment.dynamic(LE, data).ok().flatten().unwrap_or_default();
                needs_libraries = entries.iter().any(|it| it.d_tag(LE) == elf::DT_NEEDED);
            }
            elf::PT_NOTE if extent.size <= MAX_LIST_SIZE => {
                image.take_build_id(segment.notes(LE, data).ok().flatten());
            }
            _ => {}
        }
    }
    // Older linkers give a library an entry address too, in the middle of ordinary code.
    image.entry = (has_interpreter || !needs_libraries).then(|| header.e_entry(LE).into());
    // A program runs with missing or broken section headers, so they are no error.
    let _ = sections(header, data, &mut image, &mut tables);
    Some((image, tables))
}

impl Image {
    /// Reads the headers and the tables of an ELF file. None if it is corrupt, of another machine, or
    /// has a table that is too large.
    pub fn read(file: impl Read + Seek) -> Option<Self> {
        let cache = ReadCache::new(file);
        let (mut image, tables) = match cache.read_bytes_at(0, 5) {
            Ok(b"\x7fELF\x01") => headers::<FileHeader32<LE>>(&cache)?,
            Ok(b"\x7fELF\x02") => headers::<FileHeader64<LE>>(&cache)?,
            _ => return None,
        };
        // The tables are read past the cache, which would keep a second copy of them.
        let mut file = cache.into_inner();
        image.go = go_table(&mut file, &tables, image.arch)?;
        image.read_eh_frame(&mut file, &tables)?;
        if let Some(extent) = tables.debug_frame {
            let mut cfi = Cfi::new(
                CfiFormat::DebugFrame,
                image.arch,
                extent.read(&mut file)?,
                0,
            );
            index_by_scan(&mut cfi, &tables, &image);
            image.cfi.push(cfi);
        }
        Some(image)
    }

    fn read_eh_frame(
        &mut self,
        file: &mut (impl Read + Seek),
        tables: &TableExtents,
    ) -> Option<()> {
        let (header, origin) = match tables.eh_frame_hdr {
            Some(extent) => (extent.read(file)?, extent.address),
            None => Default::default(),
        };
        // Without section headers only its start is known, so the rest of its segment is taken.
        let through_header = || {
            let [1, 0x1b, _, _, a, b, c, d, ..] = header[..] else {
                return None;
            };
            let address =
                origin.wrapping_add_signed(4 + i64::from(i32::from_le_bytes([a, b, c, d])));
            let rest =
                |it: &Segment| Some((it.offset_of(address)?, it.size - (address - it.address)));
            Some(FilePart::plain(
                address,
                self.segments.iter().find_map(rest)?,
            ))
        };
        if let Some(extent) = tables.eh_frame.or_else(through_header) {
            let mut cfi = Cfi::new(
                CfiFormat::EhFrame,
                self.arch,
                extent.read(file)?,
                extent.address,
            );
            if cfi.index_from_header(&header, origin).is_none() {
                index_by_scan(&mut cfi, tables, self);
            }
            self.cfi.push(cfi);
        }
        Some(())
    }

    fn take_build_id(&mut self, notes: Option<NoteIterator<'_, impl FileHeader<Endian = LE>>>) {
        for note in notes.into_iter().flatten().map_while(Result::ok) {
            let is_build_id =
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID;
            if is_build_id && note.desc().len() <= MAX_BUILD_ID_SIZE {
                self.build_id = note.desc().to_vec();
            }
        }
    }
}

fn sections<'a, Elf: FileHeader<Endian = LE>>(
    header: &Elf,
    data: impl ReadRef<'a>,
    image: &mut Image,
    tables: &mut TableExtents,
) -> Option<()> {
    // A count of 0 stands for one too large for the header, which no linked file has.
    let all = (header.e_shnum(LE) != 0).then(|| header.section_headers(LE, data).ok())??;
    let small = |section: &&Elf::SectionHeader| section.sh_size(LE).into() <= MAX_LIST_SIZE;
    let names = all.get(header.shstrndx(LE, data).ok()? as usize);
    let names = names.filter(small)?.data(LE, data).ok()?;
    for section in all {
        let name = until_nul(names.get(section.sh_name(LE) as usize..)?);
        let address = section.sh_addr(LE).into();
        let Some(range) = section.file_range(LE).filter(|&(_, size)| size > 0) else {
            // A debug file keeps the addresses of the sections whose bytes it lacks.
            if name == b".text" {
                tables.text = Some(FilePart::plain(address, (0, section.sh_size(LE).into())));
            }
            continue;
        };
        let extent = FilePart::plain(address, range);
        match name {
            b".eh_frame" => tables.eh_frame = Some(extent),
            b".debug_frame" => tables.debug_frame = packed(section, data, extent),
            b".zdebug_frame" => tables.debug_frame = packed_by_gnu(data, extent),
            b".gopclntab" | b".data.rel.ro.gopclntab" => tables.go_table = Some(extent),
            b".go.module" => tables.go_module = Some(extent),
            b".go.buildinfo" => tables.is_go = true,
            b".data.rel.ro" => tables.relocated_data = Some(extent),
            b".rela.dyn" | b".rela" => tables.relocations = Some(extent),
            b".text" => tables.text = Some(extent),
            b".note.gnu.build-id" if image.build_id.is_empty() && small(&section) => {
                image.take_build_id(section.notes(LE, data).ok().flatten());
            }
            b".gnu_debuglink" if small(&section) => {
                let link = until_nul(section.data(LE, data).ok()?);
                image.debug_link = link.iter().copied().take(MAX_FILE_NAME).collect();
            }
            _ => {}
        }
    }
    Some(())
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn packed<'a>(
    section: &impl SectionHeader<Endian = LE>,
    data: impl ReadRef<'a>,
    whole: FilePart,
) -> Option<FilePart> {
    use object::read::elf::CompressionHeader;
    let Some((header, offset, size)) = section.compression(LE, data).ok()? else {
        return Some(whole);
    };
    let format = match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return None,
    };
    Some(FilePart {
        offset,
        size,
        compression: Some((format, header.ch_size(LE).into())),
        ..whole
    })
}

fn packed_by_gnu<'a>(data: impl ReadRef<'a>, whole: FilePart) -> Option<FilePart> {
    let header = data.read_bytes_at(whole.offset, 12).ok()?;
    let size = header.strip_prefix(b"ZLIB")?.try_into().ok()?;
    let compression = Some((CompressionFormat::Zlib, u64::from_be_bytes(size)));
    Some(FilePart {
        offset: whole.offset + 12,
        size: whole.size.checked_sub(12)?,
        compression,
        ..whole
    })
}

fn index_by_scan(cfi: &mut Cfi, tables: &TableExtents, image: &Image) {
    let span = |address: u64, size| address.max(1)..address.saturating_add(size);
    let segments = image.segments.iter().filter(|segment| segment.executable);
    let mut code = Vec::from_iter(segments.map(|it| span(it.address, it.size)));
    code.extend(tables.text.map(|text| span(text.address, text.size)));
    let origin = code.first().map_or(0, |range| range.start);
    cfi.index_by_scan(origin, |at| code.iter().any(|it| it.contains(&at)));
}

fn go_table(
    file: &mut (impl Read + Seek),
    tables: &TableExtents,
    arch: Arch,
) -> Option<Option<GoFrameTable>> {
    /// Where the runtime's `moduledata` keeps the start of the code.
    const TEXT_FIELD: usize = 22;
    // An outside linker merges the table of a position-independent program into other data.
    let merged = tables.relocated_data.filter(|_| tables.is_go);
    let Some(extent) = tables.go_table.or(merged) else {
        return Some(None);
    };
    let mut bytes = extent.read(file)?;
    let is_start = |&at: &usize| GoFrameTable::starts(&bytes[at..], arch);
    let Some(start) = (0..bytes.len()).step_by(4).find(is_start) else {
        return Some(None);
    };
    bytes.drain(..start);
    let word = u64::from(arch.word_size());
    let in_header = extent.address.wrapping_add(start as u64 + 8 + 2 * word);
    let mut stated = go::word_at(&bytes, arch, 8 / word as usize + 2).filter(|&text| text != 0);
    let mut fields = vec![in_header];
    if let Some(module) = tables.go_module {
        let in_module = go::word_at(&module.read(file)?, arch, TEXT_FIELD);
        stated = stated.or(in_module.filter(|&text| text != 0));
        fields.push(module.address.wrapping_add(TEXT_FIELD as u64 * word));
    }
    // lld leaves the pointers of a position-independent program empty until they are relocated.
    if let (None, Some(relocations), 8) = (stated, tables.relocations, word) {
        let bytes = relocations.read(file)?;
        let all = object::pod::slice_from_all_bytes::<elf::Rela64<LE>>(&bytes).unwrap_or_default();
        let found = all.iter().find(|it| fields.contains(&it.r_offset.get(LE)));
        stated = found.map(|it| it.r_addend.get(LE) as u64);
    }
    // An outside linker, which leaves `.eh_frame`, puts C code first in `.text`.
    let whole_text = tables.text.filter(|_| tables.eh_frame.is_none());
    let text = stated.or(whole_text.map(|it| it.address));
    Some(GoFrameTable::parse(bytes, arch, text))
}
