//! The profiles of other tools, and the places that their captures have.

use std::io::{Cursor, Seek};
use std::sync::Arc;
use std::time::SystemTime;

use unspool_capture::{Capture, Ending, Import, places};
use unspool_import::{Context, requests};
use unspool_profile::{Filter, Format, Profile};
use unspool_symbolize::NameOptions;
use unspool_watch::{Labeller, Measured, Protocol};

use super::elf::OnlyFile;

/// What is not refused is a whole capture, in which each sample is accounted for.
fn convert(kind: Import, input: &[u8]) -> Option<Profile> {
    let context = Context {
        event: None,
        modified: SystemTime::UNIX_EPOCH,
        files: Arc::new(OnlyFile(None)),
        scratch: &|| tempfile::tempfile().ok(),
        warn: |_| {},
    };
    let mut file = tempfile::tempfile().unwrap();
    unspool_import::convert(
        kind,
        Cursor::new(input),
        std::io::BufWriter::new(file.try_clone().unwrap()),
        &context,
    )
    .ok()?;
    let mut bytes = Vec::new();
    file.rewind()
        .and_then(|()| std::io::copy(&mut file, &mut bytes))
        .unwrap();
    let capture = Capture::from_bytes(bytes).unwrap();
    assert_eq!(capture.frames().ending(), Ending::Complete);
    Some(Profile::load(&capture, &Filter::default(), &NameOptions::without_files()).unwrap())
}

/// Any bytes as folded stacks, pprof, a `.cpuprofile` or a store's requests, and as places.
pub fn imports(input: &[u8]) {
    let _ = places::decode(&[b"unspool places 1\0", input].concat());
    unspool_import::recognise(input)
        .filter(|&it| it != Import::Perf)
        .and_then(|it| convert(it, input));
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let folded = b"main;run (a.py:3) 2\nmain;read_[k] 1.5\n# c\n";
    let cpuprofile = br#"{"nodes":[{"id":1,"callFrame":{"functionName":"(root)"},"children":[2]},
        {"id":2,"callFrame":{"functionName":"f","url":"file:///a%20b.js","lineNumber":3},"positionTicks":[{"line":5,"ticks":1}]}],
        "startTime":1,"endTime":90,"samples":[2,1,2],"timeDeltas":[10,20,-5]}"#;
    let mut pprof = Vec::new();
    let profile = convert(Import::CpuProfile, cpuprofile).unwrap();
    Format::for_path("a.pb".as_ref())
        .unwrap()
        .write(&profile, &mut pprof)
        .unwrap();
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&pprof[..]), &mut plain).unwrap();
    let mut all = vec![folded.into(), cpuprofile.into(), plain];
    let kinds = Measured::of(profile).unwrap();
    for protocol in [Protocol::Otlp, Protocol::Pyroscope] {
        let body = &protocol
            .encode(&kinds[0].parts(&Labeller::default(), true))
            .unwrap()[0];
        all.push(
            [
                &requests::MAGIC[..],
                &[protocol as u8],
                &(body.len() as u64).to_ne_bytes(),
                body,
            ]
            .concat(),
        );
    }
    assert!(
        all.iter()
            .all(|it: &Vec<u8>| convert(unspool_import::recognise(it).unwrap(), it).is_some())
    );
    all
}

/// Any bytes as a `perf.data` after its magic number.
pub fn perf_data(input: &[u8]) {
    convert(Import::Perf, &[b"PERFILE2", input].concat());
}

/// One for each way to take stacks, and one of a pipe.
pub(super) fn perf_seeds() -> Vec<Vec<u8>> {
    let scratch = crate::Scratch::new();
    let seed = |flags: &str| {
        let mut perf = crate::debian13("/usr/bin/perf");
        perf.args(
            format!("record -q -N -B --no-bpf-event -e cpu-clock:u -c 100000 -o perf.data {flags} -- true")
                .split(' '),
        );
        let piped = perf.current_dir(scratch.path()).output().unwrap().stdout;
        let bytes = if piped.is_empty() {
            std::fs::read(scratch.join("perf.data")).unwrap()
        } else {
            piped
        };
        assert!(convert(Import::Perf, &bytes).is_some());
        bytes[8..].into()
    };
    [
        "-g -e page-faults:u",
        "--call-graph dwarf,256 -z",
        "--call-graph dwarf,256 -o -",
    ]
    .map(seed)
    .into()
}
