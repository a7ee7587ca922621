//! Having a command load the library that reports its allocations or calls.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::{FsFlags, statvfs};
use unspool_capture::Subject;
use unspool_sys::preload::layout::{
    ARENA_WORDS, AT_IS_SMALL, AT_VERSION, LAYOUT_VERSION, SMALL_ARENA_WORDS,
};
use unspool_sys::preload::{HEAP_LIBRARY, TRACE_LIBRARY};

use crate::Error;
use crate::runtimes::inherited;

/// Under a lower limit, the whole arena would leave the unwinder too little for its tables.
const ROOMY_ADDRESS_SPACE: u64 = 2 << 30;

/// Puts a library into a folder that only this user can change. It stays there, since a process
/// may outlive the recording, and would load whatever another user then put in its place.
fn install(folder: &Path, name: &str, library: &[u8]) -> io::Result<PathBuf> {
    let refuse = |why: &str| Err(io::Error::other(why));
    if folder.to_string_lossy().contains([' ', ':', '$']) {
        return refuse("LD_PRELOAD cannot hold a space, a colon or a dollar sign");
    }
    let created = DirBuilder::new().mode(0o755).create(folder);
    let found = (folder.symlink_metadata()).map_err(|cause| created.err().unwrap_or(cause))?;
    let is_own = found.uid() == nix::unistd::geteuid().as_raw();
    if !found.is_dir() || !is_own || found.mode() & 0o022 != 0 {
        return refuse("it is not a folder of this user's alone");
    }
    if statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return refuse("it is mounted noexec");
    }
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(library) as u32;
    let path = folder.join(format!("libunspool-{name}-{hash:08x}.so"));
    if !fs::read(&path).is_ok_and(|it| it == library) {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(library)?;
        // A child that becomes another user should not print the loader's complaint.
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        draft.persist(&path)?;
    }
    Ok(path)
}

/// The memory that the library and the unwinder share, and how the library finds it.
fn make_arena() -> io::Result<(OwnedFd, String)> {
    let name = format!("unspool-{:016x}", RandomState::new().hash_one(()));
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(&*name, flags)?);
    // An unwinder that we start has our limits, and maps all of it.
    let is_below = |resource, least| getrlimit(resource).is_ok_and(|(soft, _)| soft < least);
    let is_small = is_below(Resource::RLIMIT_AS, ROOMY_ADDRESS_SPACE)
        || is_below(Resource::RLIMIT_FSIZE, 8 * ARENA_WORDS as u64);
    let words = [ARENA_WORDS, SMALL_ARENA_WORDS][usize::from(is_small)];
    file.set_len(8 * words as u64)?;
    file.write_all_at(&u64::from(is_small).to_ne_bytes(), 8 * AT_IS_SMALL as u64)?;
    file.write_all_at(&LAYOUT_VERSION.to_ne_bytes(), 8 * AT_VERSION as u64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    let (pid, number) = (std::process::id(), file.as_raw_fd());
    Ok((file.into(), format!("/proc/{pid}/fd/{number}:{name}")))
}

/// Sets the command's environment. Its programs can report for as long as the arena stays open.
/// The library's path comes with that.
pub(crate) fn prepare(
    command: &mut Command,
    subject: Subject,
) -> Result<(OwnedFd, PathBuf), Error> {
    let (name, library) = match subject {
        Subject::Calls => ("trace", TRACE_LIBRARY),
        _ => ("heap", HEAP_LIBRARY),
    };
    let folder = std::env::temp_dir().join(format!("unspool-{}", nix::unistd::geteuid()));
    let installed = std::path::absolute(&folder).and_then(|it| install(&it, name, library));
    let installed = installed.map_err(|cause| {
        Error::unavailable(format!(
            "cannot keep the preloaded library in {folder:?}: {cause}; set TMPDIR to another folder"
        ))
    })?;
    let mut libraries = OsString::from(&installed);
    if let Some(own) = inherited(command, "LD_PRELOAD") {
        libraries.extend([":".into(), own]);
    }
    let (arena, setting) =
        make_arena().map_err(Error::cannot("make the memory for the preloaded library"))?;
    // AddressSanitizer would refuse to start behind another library.
    let mut for_sanitizer = OsString::from("verify_asan_link_order=0:");
    for_sanitizer.push(inherited(command, "ASAN_OPTIONS").unwrap_or_default());
    command
        .env("ASAN_OPTIONS", for_sanitizer)
        .env("LD_PRELOAD", libraries)
        .env("UNSPOOL_ARENA", setting);
    Ok((arena, installed))
}
