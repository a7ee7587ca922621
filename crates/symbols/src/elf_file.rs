//! An ELF file that has been opened to give names.

use std::fmt::Write;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use object::{Object, ObjectSection};
use unspool_symtab::find_embedded;
use unspool_sys::mapped_file::MappedFile;
use unspool_sys::vma::embedded_starts;

/// Opens a regular file. A capture can name any path, and opening a FIFO or a device could hang
/// or have effects.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let regular = |metadata: Metadata| {
        metadata
            .is_file()
            .then_some(metadata)
            .ok_or_else(|| io::Error::other("not a regular file"))
    };
    regular(path.metadata()?)?;
    let file = File::options()
        .read(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)?;
    let metadata = regular(file.metadata()?)?;
    Ok((file, metadata))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

pub struct ElfFile {
    pub path: PathBuf,
    pub metadata: Option<Metadata>,
    /// In hex, or empty.
    pub build_id: String,
    pub has_dwarf: bool,
    /// The name and the CRC of its debug file.
    pub debug_link: Option<(Vec<u8>, u32)>,
    /// The path and the build id of the file into which `dwz` moved shared DWARF.
    pub shared_dwarf: Option<(Vec<u8>, String)>,
    /// Where it begins in the file at `path`.
    pub base: u64,
    data: Box<dyn std::ops::Deref<Target = [u8]>>,
}

impl ElfFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, metadata) = open_regular(path)?;
        Self::new(path, Some(metadata), Box::new(MappedFile::new(&file)?), 0)
    }

    /// The ELF file with code at the `mapped` offsets: as a rule all of `path`, but it may lie inside.
    pub fn open_mapped(path: &Path, mapped: &Range<u64>) -> io::Result<Self> {
        let (file, metadata) = open_regular(path)?;
        let starts = std::iter::once(0).chain(embedded_starts(mapped.start));
        let base = find_embedded(&file, starts, mapped).unwrap_or(0);
        Self::new(
            path,
            Some(metadata),
            Box::new(MappedFile::new(&file)?),
            base,
        )
    }

    /// The vDSO that the kernel gave this process.
    pub fn own_vdso() -> Option<Self> {
        let mut lines = BufReader::new(File::open("/proc/self/maps").ok()?)
            .split(b'\n')
            .map_while(Result::ok);
        let line = String::from_utf8(lines.find(|line| line.ends_with(b" [vdso]"))?).ok()?;
        let mut bounds = line
            .split(['-', ' '])
            .map(|text| u64::from_str_radix(text, 16).ok());
        let (start, end) = (bounds.next()??, bounds.next()??);
        let mut bytes = vec![0; end.checked_sub(start)? as usize];
        File::open("/proc/self/mem")
            .ok()?
            .read_exact_at(&mut bytes, start)
            .ok()?;
        Self::new(Path::new("[vdso]"), None, Box::new(bytes), 0).ok()
    }

    fn new(
        path: &Path,
        metadata: Option<Metadata>,
        data: Box<dyn std::ops::Deref<Target = [u8]>>,
        base: u64,
    ) -> io::Result<Self> {
        let bytes = data.get(base as usize..).unwrap_or_default();
        let elf = object::File::parse(bytes).map_err(|_| io::Error::other("not an ELF file"))?;
        let units = elf.section_by_name(".debug_info");
        Ok(Self {
            path: path.into(),
            metadata,
            build_id: elf.build_id().ok().flatten().map(hex).unwrap_or_default(),
            has_dwarf: units
                .and_then(|it| it.file_range())
                .is_some_and(|(_, len)| len > 0),
            debug_link: elf
                .gnu_debuglink()
                .ok()
                .flatten()
                .map(|(name, crc)| (name.to_vec(), crc)),
            shared_dwarf: elf
                .gnu_debugaltlink()
                .ok()
                .flatten()
                .map(|(path, id)| (path.to_vec(), hex(id))),
            base,
            data,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data[self.base as usize..]
    }

    /// Whether it has this build id. The kernel reports at most 20 bytes of one.
    pub fn has_build_id(&self, id: &str) -> bool {
        let ours = if id.len() == 40 {
            self.build_id.get(..40)
        } else {
            Some(&self.build_id[..])
        };
        !id.is_empty() && ours.is_some_and(|ours| ours.eq_ignore_ascii_case(id))
    }

    pub fn crc(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(self.bytes());
        crc.sum()
    }
}
