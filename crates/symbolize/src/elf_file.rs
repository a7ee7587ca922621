//! An ELF file that has been opened to give names.

use std::fs::{File, Metadata};
use std::io;
use std::ops::{Deref, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian, Reader};
use object::{Object, ObjectSection};
use unspool_symtab::{Segments, find_embedded};
use unspool_sys::mapped_file::MappedFile;
use unspool_sys::vma::embedded_starts;

use crate::{FileSource, Wish, as_path, hex};

pub struct ElfFile {
    /// With no link in it.
    pub path: PathBuf,
    pub metadata: Option<Metadata>,
    /// In hex, or empty.
    pub build_id: String,
    pub has_dwarf: bool,
    /// The bytes of `.debug_info`, unpacked.
    pub dwarf_len: u64,
    pub has_symbols: bool,
    /// The name and the CRC of its debug file.
    pub debug_link: Option<(Vec<u8>, u32)>,
    /// The path and the build id of the file into which `dwz` moved shared DWARF.
    pub shared_dwarf: Option<(Vec<u8>, String)>,
    /// In DWARF 5, such a file has a checksum in place of a build id.
    pub checksum: Option<String>,
    /// Where it begins in the file at `path`.
    pub base: u64,
    data: Box<dyn Deref<Target = [u8]>>,
}

/// The path and the checksum in a `.debug_sup`. The shared file's own has no path.
fn supplement(elf: &object::File<'_>) -> Option<(Vec<u8>, String)> {
    let section = elf.section_by_name(".debug_sup")?;
    let bytes = section.uncompressed_data().ok()?;
    let mut rest = EndianSlice::new(bytes.get(3..)?, LittleEndian);
    let path = rest.read_null_terminated_slice().ok()?;
    let len = rest.read_uleb128_u32().ok()?;
    Some((path.to_vec(), hex(rest.get(..len as usize)?)))
}

impl ElfFile {
    pub fn open(files: &dyn FileSource, path: &Path) -> io::Result<Self> {
        Self::open_mapped(files, path, &(0..0))
    }

    /// The ELF file with code at the `mapped` offsets: as a rule all of `path`, but it may lie inside.
    pub fn open_mapped(
        files: &dyn FileSource,
        path: &Path,
        mapped: &Range<u64>,
    ) -> io::Result<Self> {
        let (file, path) =
            files.open(&Wish::Elf(path.as_os_str().as_bytes().into(), mapped.start))?;
        let starts = std::iter::once(0).chain(embedded_starts(mapped.start));
        let base = (mapped.start > 0).then(|| find_embedded(&file, starts, mapped));
        Self::of(&file, as_path(&path), base.flatten().unwrap_or(0))
    }

    pub fn of(file: &File, path: &Path, base: u64) -> io::Result<Self> {
        let data = Box::new(MappedFile::new(file)?);
        Self::new(path, Some(file.metadata()?), data, base)
    }

    /// The vDSO that the kernel gave this process.
    pub fn own_vdso() -> Option<Self> {
        let data = Box::new(unspool_sys::runtime::vdso()?);
        Self::new(Path::new("[vdso]"), None, data, 0).ok()
    }

    fn new(
        path: &Path,
        metadata: Option<Metadata>,
        data: Box<dyn Deref<Target = [u8]>>,
        base: u64,
    ) -> io::Result<Self> {
        let bytes = data.get(base as usize..).unwrap_or_default();
        let elf = object::File::parse(bytes).map_err(|_| io::Error::other("not an ELF file"))?;
        let units = elf.section_by_name(".debug_info");
        let units = units.and_then(|it| it.compressed_file_range().ok());
        let (checksum, supplement) = match supplement(&elf) {
            Some((path, checksum)) if path.is_empty() => (Some(checksum), None),
            other => (None, other),
        };
        let link = elf.gnu_debuglink().unwrap_or_default();
        let shared = elf.gnu_debugaltlink().unwrap_or_default();
        Ok(Self {
            has_symbols: elf.symbol_table().is_some(),
            checksum,
            path: path.into(),
            metadata,
            build_id: elf.build_id().ok().flatten().map(hex).unwrap_or_default(),
            has_dwarf: units.is_some_and(|it| it.compressed_size > 0),
            dwarf_len: units.map_or(0, |it| it.uncompressed_size),
            debug_link: link.map(|(name, crc)| (name.to_vec(), crc)),
            shared_dwarf: shared.map(|it| (it.0.to_vec(), hex(it.1))).or(supplement),
            base,
            data,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data[self.base as usize..]
    }

    pub fn segments(&self) -> Result<Segments, unspool_symtab::Error> {
        Ok(Segments::parse(self.bytes())?.moved_by(self.base))
    }

    /// Whether it has this build id. The kernel reports at most 20 bytes of one.
    pub fn has_build_id(&self, id: &str) -> bool {
        let ours = match id.len() {
            40 => self.build_id.get(..40),
            _ => Some(&self.build_id[..]),
        };
        !id.is_empty() && ours.is_some_and(|ours| ours.eq_ignore_ascii_case(id))
    }

    pub fn crc(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(self.bytes());
        crc.sum()
    }
}
