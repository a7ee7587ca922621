//! Finds the file behind a mapping, and its debug file, and checks that they are the right ones.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::clock::WALL_TIME_ERROR;
use crate::elf_file::ElfFile;
use crate::index::FirstUse;
use crate::root::{ProcessRoot, rebase};
use crate::{Artifact, CaptureIndex, Module, NameOptions, Order, as_path};

/// Where distributions and Flatpak put debug files.
const DEBUG_FOLDERS: [&str; 2] = ["/usr/lib/debug", "/app/lib/debug"];
/// The longest build id that is looked up, in hex digits.
const MAX_BUILD_ID: usize = 128;
/// The most of a path that a download is called by.
const MAX_LABEL: usize = 256;

/// Why a mapped file cannot be used. It reads on from the file's path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Trouble {
    #[error("was not found")]
    NotFound,
    #[error("cannot be read ({0})")]
    Unreadable(String),
    #[error("does not match the recording ({0})")]
    Mismatch(&'static str),
    #[error("is from another kernel")]
    OtherKernel,
}

/// Why code in a file has no source lines. It reads on from the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum NoLines {
    #[error("has been deleted or moved, or is on another machine: point --debug-dir to a copy")]
    Deleted,
    #[error("has been rebuilt since: record again, or point --debug-dir to the recorded build")]
    Rebuilt,
    #[error("cannot be read ({0})")]
    Unreadable(String),
    #[error("has no debug package installed: install that, or set DEBUGINFOD_URLS")]
    NoDebugPackage,
    #[error(
        "is stripped: record the unstripped build, or point --debug-dir to it or its debug file"
    )]
    Stripped,
    #[error(
        "has no debug information for that code: build with -g, or `debug = true` in Cargo.toml, and do not strip it"
    )]
    NotBuiltIn,
}

pub struct Finder<'a> {
    pub index: &'a CaptureIndex<'a>,
    pub options: &'a NameOptions,
    root: ProcessRoot<'a>,
    pub module: Module<'a>,
    pub first_use: &'a FirstUse,
    pub warnings: RefCell<Vec<String>>,
}

impl<'a> Finder<'a> {
    /// `root` is that of a process which has mapped the module.
    pub fn new(
        index: &'a CaptureIndex<'a>,
        options: &'a NameOptions,
        root: ProcessRoot<'a>,
        module: u32,
    ) -> Self {
        Self {
            index,
            options,
            root,
            module: index.module(module),
            first_use: &index.modules[module as usize],
            warnings: RefCell::default(),
        }
    }

    pub fn path(&self) -> &Path {
        as_path(self.module.path)
    }

    fn open(&self, path: &Path) -> Option<ElfFile> {
        ElfFile::open(&*self.options.files, path).ok()
    }

    pub fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        self.warnings.borrow_mut().extend(warnings);
    }

    /// Why the module may lack lines, given its file and whether any DWARF was found.
    pub fn why_no_lines(&self, file: Result<&ElfFile, &Trouble>, has_dwarf: bool) -> NoLines {
        let is_below = |folder| self.path().starts_with(folder);
        let folders = ["/usr", "/lib", "/lib64", "/bin", "/sbin", "[vdso]"];
        let is_packaged = folders.into_iter().any(is_below) && !is_below("/usr/local");
        match file {
            _ if has_dwarf => NoLines::NotBuiltIn,
            Err(Trouble::NotFound | Trouble::OtherKernel) => NoLines::Deleted,
            Err(Trouble::Mismatch(_)) => NoLines::Rebuilt,
            Err(Trouble::Unreadable(cause)) => NoLines::Unreadable(cause.clone()),
            Ok(_) if is_packaged => NoLines::NoDebugPackage,
            Ok(file) if file.debug_link.is_some() || !file.has_symbols => NoLines::Stripped,
            Ok(_) => NoLines::NotBuiltIn,
        }
    }

    /// The mapped file itself, or why there is none.
    pub fn mapped_file(&self) -> Result<ElfFile, Trouble> {
        let mut reason = None;
        if self.module.path == b"[vdso]" {
            return self.vdso().ok_or(Trouble::OtherKernel);
        }
        let name = self.path().file_name().unwrap_or_default();
        let given = self.options.debug_dirs.iter().flat_map(|folder| {
            let mirrored = rebase(self.path(), Path::new("/"), folder);
            mirrored.into_iter().chain([folder.join(name)])
        });
        for path in self.root.guesses(self.path()).into_iter().chain(given) {
            match ElfFile::open_mapped(&*self.options.files, &path, &self.first_use.offsets) {
                Ok(file) => match self.mismatch(&file) {
                    None => return Ok(file),
                    Some(how) => reason = Some(Trouble::Mismatch(how)),
                },
                Err(error) if error.kind() == ErrorKind::NotFound || path.starts_with("/proc") => {}
                Err(error) => reason = reason.or(Some(Trouble::Unreadable(error.to_string()))),
            }
        }
        Err(reason.unwrap_or(Trouble::NotFound))
    }

    fn mismatch(&self, file: &ElfFile) -> Option<&'static str> {
        if !self.module.build_id.is_empty() {
            return (!file.has_build_id(self.module.build_id)).then_some("it has another build id");
        }
        let metadata = file.metadata.as_ref()?;
        if self.module.inode != 0 && self.module.inode != metadata.ino() {
            return Some("it has another inode");
        }
        // A rebuilt file often gets the inode of the one that it replaces.
        let time = self.first_use.time.max(self.index.header.start_time);
        let mapped = self.index.wall_time(time)?;
        let newer_by = metadata.modified().ok()?.duration_since(mapped).ok()?;
        (newer_by > WALL_TIME_ERROR).then_some("it has been changed since")
    }

    /// Ours is the process's if the build ids agree, or else the boot and the word size.
    fn vdso(&self) -> Option<ElfFile> {
        ElfFile::own_vdso().filter(|own| match self.module.build_id {
            "" => self.root.host.is_same_boot && self.first_use.address > u64::from(u32::MAX),
            id => own.has_build_id(id),
        })
    }

    /// A separate file with the symbols or the DWARF of the module, whose own file may be gone.
    pub fn debug_file(&self, mapped: Option<&ElfFile>) -> Option<ElfFile> {
        let id = mapped.map_or(self.module.build_id, |file| &file.build_id);
        let link = mapped.and_then(|file| file.debug_link.as_ref());
        let mut own_name = self.path().file_name().unwrap_or_default().to_owned();
        own_name.push(".debug");
        let linked = link.and_then(|(name, _)| as_path(name).file_name());
        let name = linked.unwrap_or(&own_name);

        let beside = self.path().with_file_name(name);
        let hidden = self.path().with_file_name(".debug").join(name);
        let mirrored = DEBUG_FOLDERS.iter().flat_map(|folder| {
            // Flatpak leaves the `/app` or `/usr` out.
            ["/", "/app", "/usr"].map(|top| rebase(&beside, Path::new(top), Path::new(folder)))
        });
        let in_process = [beside.clone(), hidden]
            .into_iter()
            .chain(mirrored.flatten());
        let in_process = in_process.flat_map(|path| self.root.guesses(&path));
        let given = self.options.debug_dirs.iter().flat_map(|folder| {
            let mirrored = rebase(&beside, Path::new("/"), folder);
            let unstripped = self.path().file_name().map(|name| folder.join(name));
            [Some(folder.join(name)), mirrored, unstripped]
        });
        let paths = (self.by_build_id(id).chain(given.flatten())).chain(in_process);
        let matches = |file: &ElfFile| match link {
            Some((_, crc)) if id.is_empty() => file.crc() == *crc,
            _ => file.has_build_id(id),
        };
        let is_other =
            |file: &ElfFile| mapped.is_none_or(|mapped| mapped.bytes().len() != file.bytes().len());
        let mut local = paths.filter_map(|path| self.open(&path)).filter(is_other);
        let found = local.find(matches);
        found.or_else(|| self.download(id, Artifact::DebugInfo))
    }

    /// The file that holds the DWARF which `file` shares with others.
    pub fn shared_dwarf(&self, file: &ElfFile) -> Option<ElfFile> {
        let (path, id) = file.shared_dwarf.as_ref()?;
        let named = self.named_by(file, &file.path.with_file_name(as_path(path)));
        let mut local = named.chain(self.by_build_id(id).filter_map(|path| self.open(&path)));
        local
            .find(|file| file.has_build_id(id) || file.checksum.as_ref() == Some(id))
            .or_else(|| self.download(id, Artifact::DebugInfo))
    }

    /// The files that `file` may mean by `path`: there, beside `file`, or in a given folder.
    pub fn named_by(
        &self,
        file: &ElfFile,
        path: &Path,
    ) -> impl Iterator<Item = ElfFile> + use<'_, 'a> {
        let name = path.file_name().unwrap_or_default();
        let mut paths = self.root.guesses(path);
        paths.insert(file.path.with_file_name(name));
        paths.extend(self.given(name.as_ref()));
        paths.into_iter().filter_map(|path| self.open(&path))
    }

    /// A name in each folder that the user has given.
    fn given(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        self.options.debug_dirs.iter().map(move |it| it.join(name))
    }

    fn by_build_id(&self, id: &str) -> impl Iterator<Item = PathBuf> {
        let parts = id.split_at_checked(2).filter(|_| id.len() <= MAX_BUILD_ID);
        let name = parts.map(|(first, rest)| format!(".build-id/{first}/{rest}.debug"));
        name.into_iter().flat_map(|name| {
            let usual = DEBUG_FOLDERS.map(|it| self.root.guesses(&Path::new(it).join(&name)));
            Vec::from_iter(self.given(name.as_ref()).chain(usual.into_iter().flatten()))
        })
    }

    /// Asks debuginfod for a file with a build id.
    pub fn download(&self, id: &str, artifact: Artifact) -> Option<ElfFile> {
        let digits = id.as_bytes().chunks(2).filter(|_| id.len() <= MAX_BUILD_ID);
        let bytes = digits.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let (bytes, label) = (
            Option::<Vec<_>>::from_iter(bytes),
            self.path().to_string_lossy(),
        );
        let order = Order {
            id: bytes.filter(|it| !it.is_empty())?,
            artifact,
            label: label[..label.floor_char_boundary(MAX_LABEL)].into(),
        };
        let mut found = None;
        let warnings = self.options.files.download(&order, &mut |file| {
            let file = ElfFile::of(&file, Path::new(""), 0).ok();
            found = file.filter(|it| it.has_build_id(id));
            found.is_some()
        });
        self.warn(warnings);
        found
    }
}
