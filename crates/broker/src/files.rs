//! Finding the ELF files that an unwinder may have.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{self, OFlag, OpenHow, ResolveFlag};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::sys::statfs::{self, fstatfs};
use unspool_sandbox::open;

use crate::maps::MapsLine;
use crate::proc::TaskFolder;
use crate::protocol::{Denial, Inode, MappingClaim};

/// The most descriptors of a process that are searched for a deleted file.
const MAX_SEARCHED_DESCRIPTORS: usize = 1024;
const MAX_BUILD_ID_SIZE: usize = 64;

/// Opens a located file of some kind, of which the part at an offset is mapped.
pub(crate) type OpenLocated = fn(&OwnedFd, u64) -> Result<OwnedFd, Denial>;

pub(crate) fn open_holder_of_elf(located: &OwnedFd, offset: u64) -> Result<OwnedFd, Denial> {
    match open::holder_of_elf(located, offset) {
        Ok(file) => Ok(file.into()),
        Err(cause) if cause.kind() == ErrorKind::InvalidData => Err(Denial::NotElf),
        Err(_) => Err(Denial::NoSuchFile),
    }
}

/// A read-only file that holds these bytes.
pub(crate) fn in_memory(name: &str, bytes: &[u8]) -> Option<OwnedFd> {
    let mut file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(bytes).ok()?;
    Some(File::open(open::link_to(&file)).ok()?.into())
}

pub(crate) fn locate_in(root: &OwnedFd, path: &Path, links: ResolveFlag) -> Option<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
    let how = how.resolve(ResolveFlag::RESOLVE_IN_ROOT | links);
    fcntl::openat2(root, path, how).ok()
}

fn is_exactly(located: &OwnedFd, inode: Inode) -> bool {
    fstat(located).is_ok_and(|stat| inode.is(stat.st_dev, stat.st_ino))
}

fn has_inode(located: &OwnedFd, inode: Inode) -> bool {
    // These give `stat` another device than the one that the kernel reports for a mapping.
    let renumbering = [statfs::OVERLAYFS_SUPER_MAGIC, statfs::BTRFS_SUPER_MAGIC];
    let renumbers = || fstatfs(located).is_ok_and(|fs| renumbering.contains(&fs.filesystem_type()));
    fstat(located).is_ok_and(|stat| {
        inode.is(stat.st_dev, stat.st_ino) || (stat.st_ino == inode.number && renumbers())
    })
}

pub(crate) fn path_of(mapping: &MappingClaim) -> &Path {
    Path::new(OsStr::from_bytes(&mapping.path))
}

/// The file behind a mapping that a live process still has.
pub(crate) fn through_process(
    task: &TaskFolder,
    mapping: &MappingClaim,
    open: OpenLocated,
) -> Option<Result<OwnedFd, Denial>> {
    // Older kernels name an overlay's file by one inode in records and by another in `maps`.
    let same = |line: &MapsLine<'_>| {
        mapping.inode == Some(line.inode)
            || (line.start < mapping.end && mapping.start < line.end && line.path() == mapping.path)
    };
    // Searching `maps` for each of a process's files takes quadratic time.
    let at_once = mapping
        .inode
        .and_then(|inode| task.executable_at(mapping.start, inode));
    let mapped = at_once.or_else(|| task.find_executable(same))?;
    let open = |located: OwnedFd| open(&located, mapped.offset);
    if let Some(located) = task.locate(&format!("map_files/{:x}-{:x}", mapped.start, mapped.end)) {
        return Some(open(located));
    }
    // `map_files` needs privilege. Without it the file can still be the program itself, be open in
    // the process though deleted, or be at its path. Only the kernel's inode is believed.
    let program = task.locate("exe").filter(|it| has_inode(it, mapped.inode));
    // A process can hold a descriptor of a file that it cannot read, and choose its inode number.
    let has_our_rights = task.owner() == Some(nix::unistd::geteuid().as_raw());
    let is_it = |located: &OwnedFd| match has_our_rights {
        true => has_inode(located, mapped.inode),
        false => is_exactly(located, mapped.inode),
    };
    let among_descriptors = || {
        let descriptors = task.descriptors().take(MAX_SEARCHED_DESCRIPTORS);
        let links = descriptors.map(|number| format!("fd/{}", number.display()));
        links.filter_map(|link| task.locate(&link)).find(is_it)
    };
    let at_path = || {
        let root = task.locate("root")?;
        locate_in(&root, path_of(mapping), ResolveFlag::RESOLVE_NO_SYMLINKS).filter(is_it)
    };
    // Once the mapping has gone, its inode's number may be another file's.
    let is_of_it = |line: &MapsLine| line.inode == mapped.inode;
    let is_still_mapped = |_: &_| has_our_rights || task.find_executable(is_of_it).is_some();
    let elsewhere = || match mapping.path.ends_with(b" (deleted)") {
        true => among_descriptors(),
        false => (mapped.offset > 0).then(at_path)?,
    };
    program
        .or_else(|| elsewhere().filter(is_still_mapped))
        .map(open)
}

/// The file at a mapping's path below `root`, if it is the one that was mapped.
pub(crate) fn by_path(
    root: &OwnedFd,
    mapping: &MappingClaim,
    open: OpenLocated,
) -> Option<OwnedFd> {
    // The kernel reports paths with their links resolved, so a link in one was put there later.
    let located = locate_in(root, path_of(mapping), ResolveFlag::RESOLVE_NO_SYMLINKS)?;
    let is_it = mapping.inode.is_none_or(|it| has_inode(&located, it));
    is_it.then(|| open(&located, 0).ok())?
}

/// The first debug file for a mapping in the folders below `root` where gdb would look.
pub(crate) fn debug_file(
    root: &OwnedFd,
    mapping: &MappingClaim,
    build_id: &[u8],
    link: &[u8],
) -> Option<OwnedFd> {
    const DEBUG_FOLDERS: [&str; 2] = ["/usr/lib/debug", "/app/lib/debug"];
    let mut candidates = Vec::<PathBuf>::new();
    if let [first, rest @ ..] = build_id
        && build_id.len() <= MAX_BUILD_ID_SIZE
    {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        let name = format!(".build-id/{first:02x}/{rest}.debug");
        candidates.extend(DEBUG_FOLDERS.map(|folder| Path::new(folder).join(&name)));
    }
    let link = Path::new(OsStr::from_bytes(link));
    if let [Component::Normal(name)] = link.components().collect::<Vec<_>>()[..]
        && let Some(folder) = path_of(mapping).parent()
    {
        candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
        let relative = folder.strip_prefix("/").unwrap_or(folder);
        candidates.extend(DEBUG_FOLDERS.map(|debug| Path::new(debug).join(relative).join(name)));
        candidates.retain(|candidate| candidate != path_of(mapping));
    }
    let locate = |path: &PathBuf| locate_in(root, path, ResolveFlag::RESOLVE_NO_MAGICLINKS);
    let mut located = candidates.iter().filter_map(locate);
    located.find_map(|it| open_holder_of_elf(&it, 0).ok())
}
