//! The ELF files that processes map.

mod cache;
mod hit_map;
mod opened;

pub(crate) use cache::{FIRST_GENERATED, Files, FunctionList, Key, Loaded, Retention, hex};
pub(crate) use hit_map::GRANULE;
pub(crate) use opened::{CHUNK_SIZE, Fetched, FileId, Opened, Version, fetch, read_chunk};
