//! The `/tmp/perf-PID.map` files in which JITs name their code.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, MAX_BUNDLED_FILE, Map, Stamp, Writer};
use unspool_languages::perf_map::lines_for;

use crate::clock::WALL_TIME_ERROR;
use crate::root::{Machine, ProcessRoot};
use crate::sites::Region;
use crate::{CaptureIndex, FileSource, ProcessId, Sites, Wish, addresses};

fn map_path(pid: i32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Whether a JIT may have put its code there.
pub fn may_hold_code(index: &CaptureIndex<'_>, place: Region) -> bool {
    match place {
        Region::Anonymous(_) | Region::Unmapped(_) => true,
        Region::File(module) => Map::may_be_generated(index.module(module).path),
        Region::Kernel | Region::MadeUp | Region::Labelled => false,
    }
}

/// A process's map, from the capture, where it is filed under the recorder's pid for it.
pub fn bundled_map(index: &CaptureIndex<'_>, id: ProcessId) -> Option<Vec<u8>> {
    index.bundled(map_path(index.process(id).pid))
}

/// A process's map, from the `/tmp` that it saw. Anyone can write there, so it must be the file of
/// that process's user, of root, or of whoever asks.
pub fn map_on_host(
    index: &CaptureIndex<'_>,
    (host, files): (&Machine, &dyn FileSource),
    id: ProcessId,
    warnings: &mut Vec<String>,
) -> Option<Vec<u8>> {
    if !host.is_same_boot {
        return None;
    }
    let process = index.process(id);
    let path = PathBuf::from(map_path(process.pid_in_namespace.unwrap_or(process.pid)));
    let mut paths = ProcessRoot::new(index, host, id).translate(&path);
    paths.extend(process.pid_in_namespace.is_none().then_some(path));
    let mut uids = index.lineage(id, i64::MAX).map(|(it, _)| &it.uids[..]);
    let own = uids.find(|it| !it.is_empty()).unwrap_or_default();
    let trusted = [own, &files.users(), &[0]].concat();
    // An earlier or a later process may have had the same pid.
    let start = process.forked.and_then(|fork| index.wall_time(fork.time));
    let end = index.wall_time(index.last_time);
    let read = |path: &Path| {
        let (file, _) = files.open(&Wish::JitMap(path.as_os_str().as_bytes().into()))?;
        let (metadata, mut text) = (file.metadata()?, Vec::new());
        let uid = metadata.uid();
        if !trusted.contains(&uid) {
            let why = format!("its owner, uid {uid}, is not known to be the process's user");
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        let (modified, created) = (metadata.modified().ok(), metadata.created().ok());
        let is_older =
            (start.zip(modified)).is_some_and(|(start, it)| it + WALL_TIME_ERROR < start);
        if is_older
            || end
                .zip(created)
                .is_some_and(|(end, it)| it > end + LATE_MAP)
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        file.take(MAX_BUNDLED_FILE)
            .read_to_end(&mut text)
            .and(Ok(text))
    };
    let mut refusal = None;
    for path in paths {
        match read(&path) {
            Ok(map) => return Some(map),
            Err(why) if why.kind() != io::ErrorKind::InvalidData => {}
            Err(why) => refusal = Some(format!("{} gives no names: {why}", path.display())),
        }
    }
    warnings.extend(refusal);
    None
}

/// Java writes its map at exit or when asked, so it may be made this long after the recording.
const LATE_MAP: std::time::Duration = std::time::Duration::from_secs(600);

/// Writes frames that bundle the lines of JITs' maps which `capture`'s samples hit, so that it
/// can be named once those files are gone. Append them to the capture. Returns warnings.
pub fn bundle_jit_maps(
    capture: &Capture,
    files: &dyn FileSource,
    out: &mut Writer<impl Write>,
) -> io::Result<Vec<String>> {
    let index = CaptureIndex::new(capture);
    let mut sites = Sites::default();
    let mut hit: BTreeMap<ProcessId, BTreeSet<u64>> = BTreeMap::new();
    let mut known = FxHashMap::default();
    let is_room = |it: Option<u32>| it.is_none_or(|it| may_hold_code(&index, Region::File(it)));
    let mut has_room_for_code = |&id: &ProcessId| {
        let find = || index.process(id).space.modules().any(is_room);
        *known.entry(id).or_insert_with(find)
    };
    for frame in capture.frames() {
        let stack = match frame.body {
            Body::Sample(sample) => sample.addresses,
            Body::Allocation(block) => block.addresses,
            _ => continue,
        };
        let process = index.process_at(frame.stamp.pid, frame.stamp.time);
        if let Some(id) = process.filter(&mut has_room_for_code) {
            for address in addresses(stack.iter()) {
                sites.add(&index, id, frame.stamp.time, address);
            }
        }
    }
    for seen in (sites.all.iter()).filter(|it| may_hold_code(&index, it.site.place)) {
        hit.entry(seen.process).or_default().insert(seen.address);
    }
    let (host, mut warnings) = (Machine::new(&index, files), Vec::new());
    for (id, addresses) in hit {
        let map = map_on_host(&index, (&host, files), id, &mut warnings).unwrap_or_default();
        let lines = lines_for(&map, addresses.into_iter()).into_values();
        let lines = BTreeMap::from_iter(lines.map(|line| (line.number, line.text)));
        if !lines.is_empty() {
            let text = Vec::from_iter(lines.into_values().rev().flat_map(|text| [text, b"\n"]));
            let path = map_path(index.process(id).pid);
            out.compressed_file(Stamp::at(index.last_time), path, &text.concat())?;
        }
    }
    Ok(warnings)
}
