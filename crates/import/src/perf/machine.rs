//! Whether a `perf.data` is of the kernel that runs now, whose symbols then name its frames.

use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, SystemTime};

use linux_perf_data::PerfFile;
use nix::time::{ClockId, clock_gettime};
use unspool_symbolize::{FileSource, Wish};

/// Per-CPU variables may come before the code's first symbol.
const LINES_SEARCHED: usize = 4096;

/// The id of this boot, if the file is of it. `anchor` is a symbol that the file has the address of.
pub(super) fn boot_id(
    file: &PerfFile,
    written: SystemTime,
    anchor: Option<&(String, u64)>,
    files: &dyn FileSource,
) -> Option<String> {
    let machine = nix::sys::utsname::uname().ok()?;
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let is_here = file.os_release().ok()?? == machine.release()
        && file.hostname().ok()?? == machine.nodename();
    (is_here && written.elapsed().unwrap_or_default() < uptime).then_some(())?;
    // A copy of an older file has a new time, but each boot puts the kernel at another address.
    if let Some((name, recorded)) = anchor.filter(|it| it.1 != 0) {
        let lines = BufReader::new(files.open(&Wish::KernelSymbols).ok()?.0).lines();
        let line = lines
            .map_while(Result::ok)
            .take(LINES_SEARCHED)
            .find(|it| it.rsplit(' ').next() == Some(name))?;
        let address = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
        [0, *recorded].contains(&address).then_some(())?;
    }
    let mut id = String::new();
    files
        .open(&Wish::BootId)
        .ok()?
        .0
        .read_to_string(&mut id)
        .ok()?;
    Some(id.trim().into())
}
