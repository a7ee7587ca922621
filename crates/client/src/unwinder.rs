//! Which program unwinds a local recording.

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use unspool_broker::UnwinderProgram;

use crate::Error;

/// Where packages put the unwinder.
const INSTALL_FOLDERS: [&str; 2] = ["/usr/local/libexec/unspool", "/usr/libexec/unspool"];
const MISSING: &str = "neither unspool-unwinder nor unspool is installed: install Unspool, or call \
    unspool_client::init() first in main";

static THIS_PROGRAM_UNWINDS: AtomicBool = AtomicBool::new(false);

/// Lets this program act as its own unwinder. Call it first in `main`, before any thread starts.
///
/// A local recording unwinds in a confined process of its own. After this call that process is
/// a second copy of this program, in which the call does the work and never returns. Without it,
/// `unspool-unwinder` or `unspool` must be installed, of the very same release as this crate.
pub fn init() {
    if env::args_os()
        .next()
        .is_some_and(|it| it == UnwinderProgram::NAME)
    {
        let succeeded = unspool_engine::main() == ExitCode::SUCCESS;
        std::process::exit(if succeeded { 0 } else { 1 });
    }
    THIS_PROGRAM_UNWINDS.store(true, Ordering::Relaxed);
}

pub(crate) fn find() -> Result<UnwinderProgram, Error> {
    if THIS_PROGRAM_UNWINDS.load(Ordering::Relaxed) {
        return Ok(UnwinderProgram::this());
    }
    let this = env::current_exe().unwrap_or_default();
    let search_path = env::var_os("PATH").unwrap_or_default();
    let folders = (this.parent().map(Path::to_owned).into_iter())
        .chain(env::split_paths(&search_path))
        .chain(INSTALL_FOLDERS.map(PathBuf::from));
    folders
        .filter(|folder| folder.is_absolute())
        .flat_map(|folder| [folder.join(UnwinderProgram::NAME), folder.join("unspool")])
        .find(|path| path.is_file() && *path != this)
        .map(UnwinderProgram)
        .ok_or_else(|| Error::unavailable(MISSING))
}
