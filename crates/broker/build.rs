//! Tells releases apart by all the source that a broker and its unwinder must agree on.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

const SHARED: [&str; 7] = [
    "src",
    "../bpf/src",
    "../capture/src",
    "../perf/src",
    "../runtimes/src",
    "../sys/preload",
    "../sys/src",
];

fn add(path: &Path, hasher: &mut DefaultHasher) -> std::io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|it| it.hash(hasher));
    }
    let all: Result<Vec<_>, _> = fs::read_dir(path)?
        .map(|it| it.map(|it| it.path()))
        .collect();
    let mut all = all?;
    all.sort();
    all.iter().try_for_each(|it| add(it, hasher))
}

fn main() -> std::io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in SHARED {
        println!("cargo::rerun-if-changed={folder}");
        add(folder.as_ref(), &mut hasher)?;
    }
    println!("cargo::rustc-env=UNSPOOL_RELEASE={:016x}", hasher.finish());
    Ok(())
}
