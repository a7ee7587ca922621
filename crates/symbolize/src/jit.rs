//! The `/tmp/perf-PID.map` files in which JITs name their code.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, MAX_BUNDLED_FILE, Stamp, Writer};
use unspool_languages::perf_map::lines_for;

use crate::clock::WALL_TIME_ERROR;
use crate::root::{Host, Root};
use crate::sites::Place;
use crate::{Files, Index, ProcessId, Sites, Wish, addresses};

fn map_path(pid: i32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Whether a JIT may have put its code there. .NET maps its code from a memfd.
pub fn may_hold_code(index: &Index<'_>, place: Place) -> bool {
    match place {
        Place::Anonymous(_) | Place::Unmapped(_) => true,
        Place::File(module) => index.module(module).path.starts_with(b"/memfd:"),
        Place::Kernel | Place::MadeUp | Place::Labelled => false,
    }
}

/// A process's map, from the capture, where it is filed under the recorder's pid for it.
pub fn bundled_map(index: &Index<'_>, id: ProcessId) -> Option<Vec<u8>> {
    index
        .files
        .get(map_path(index.process(id).pid))?
        .read()
        .ok()
}

/// A process's map, from the `/tmp` that it saw. Anyone can write there, so it must be the file of
/// that process's user, of root, or of whoever asks.
pub fn map_on_host(
    index: &Index<'_>,
    (host, files): (&Host, &dyn Files),
    id: ProcessId,
    warnings: &mut Vec<String>,
) -> Option<Vec<u8>> {
    if !host.is_same_boot() {
        return None;
    }
    let process = index.process(id);
    let path = PathBuf::from(map_path(process.pid_in_namespace.unwrap_or(process.pid)));
    let mut paths = Root::new(index, host, id).translate(&path);
    paths.extend(process.pid_in_namespace.is_none().then_some(path));
    let mut uids = index.lineage(id, i64::MAX).map(|(it, _)| &it.uids[..]);
    let trusted = [
        uids.find(|it| !it.is_empty()).unwrap_or_default(),
        &files.users(),
        &[0],
    ]
    .concat();
    let mut refusal = None;
    let mut read = |path: &Path| {
        let mut refuse = |why| refusal = Some(format!("{} gives no names: {why}", path.display()));
        let (file, _) = files
            .open(&Wish::JitMap(path.as_os_str().as_bytes().into()))
            .inspect_err(|cause| {
                if cause.kind() == io::ErrorKind::InvalidData {
                    refuse(cause.to_string());
                }
            })
            .ok()?;
        let metadata = file.metadata().ok()?;
        if !trusted.contains(&metadata.uid()) {
            refuse(format!(
                "its owner, uid {}, is not known to be the process's user",
                metadata.uid()
            ));
            return None;
        }
        // An earlier or a later process may have had the same pid.
        let start = process.forked.and_then(|fork| index.wall_time(fork.time));
        let is_older = start
            .zip(metadata.modified().ok())
            .is_some_and(|(start, it)| it + WALL_TIME_ERROR < start);
        let end = index
            .wall_time(index.last_time)
            .zip(metadata.created().ok());
        let is_newer = end.is_some_and(|(end, it)| it > end + LATE_MAP);
        let mut text = Vec::new();
        (!is_older && !is_newer)
            .then(|| file.take(MAX_BUNDLED_FILE).read_to_end(&mut text).ok())??;
        Some(text)
    };
    let map = paths.iter().find_map(|path| read(path));
    warnings.extend(refusal.filter(|_| map.is_none()));
    map
}

/// Java writes its map at exit or when asked, so it may be made this long after the recording.
const LATE_MAP: std::time::Duration = std::time::Duration::from_secs(600);

/// Writes frames that bundle the lines of JITs' maps which `capture`'s samples hit, so that it
/// can be named once those files are gone. Append them to the capture. Returns warnings.
pub fn bundle_jit_maps(
    capture: &Capture,
    files: &dyn Files,
    out: &mut Writer<impl Write>,
) -> io::Result<Vec<String>> {
    let index = Index::new(capture);
    let mut sites = Sites::default();
    let mut hit: BTreeMap<ProcessId, BTreeSet<u64>> = BTreeMap::new();
    let mut known = FxHashMap::default();
    let mut has_room_for_code = |&id: &ProcessId| {
        *known.entry(id).or_insert_with(|| {
            let mut mappings = index.process(id).space.mappings().iter();
            mappings.any(|it| {
                it.module
                    .is_none_or(|module| may_hold_code(&index, Place::File(module)))
            })
        })
    };
    for frame in capture.frames() {
        let stack = match frame.body {
            Body::Sample(sample) => sample.addresses,
            Body::Allocation(block) => block.addresses,
            _ => continue,
        };
        if let Some(id) = index
            .process_at(frame.stamp.pid, frame.stamp.time)
            .filter(&mut has_room_for_code)
        {
            for address in addresses(stack) {
                sites.add(&index, id, frame.stamp.time, address);
            }
        }
    }
    for (_, seen) in sites
        .0
        .iter()
        .filter(|(site, _)| may_hold_code(&index, site.place))
    {
        hit.entry(seen.process).or_default().insert(seen.address);
    }
    let (host, mut warnings) = (Host::new(&index, files), Vec::new());
    for (id, addresses) in hit {
        let map = map_on_host(&index, (&host, files), id, &mut warnings).unwrap_or_default();
        let lines = lines_for(&map, addresses.into_iter());
        let lines: BTreeMap<_, _> = lines
            .values()
            .map(|line| (line.number, line.text))
            .collect();
        if !lines.is_empty() {
            let text: Vec<_> = lines
                .into_values()
                .rev()
                .flat_map(|text| [text, b"\n"])
                .collect();
            out.compressed_file(
                Stamp::at(index.last_time),
                map_path(index.process(id).pid),
                &text.concat(),
            )?;
        }
    }
    Ok(warnings)
}
