//! Giving each file one address in all processes. The addresses that the kernel chooses at random
//! would be a quarter of what is stored, and they say nothing: a frame is a file and an offset.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, Map, Writer, is_marker};

/// Far above a process's own addresses, and below those that are made up for languages.
const BASE: u64 = 1 << 60;
const SLOT_BITS: u32 = 32;
/// The most mappings of one process that are searched for an address, newest first.
const MAX_MAPPINGS: usize = 4096;

struct Mapping {
    time: i64,
    addresses: Range<u64>,
    /// What is added to them.
    bias: u64,
}

/// The addresses that have been given out, by a mapping's path, inode, offset and size.
#[derive(Default)]
pub(crate) struct Slots(FxHashMap<(Vec<u8>, [u64; 3]), u64>);

impl Slots {
    /// Generated code is named by its address, and so stays.
    fn bias(&mut self, map: &Map<'_>) -> u64 {
        let size = map.end.wrapping_sub(map.start);
        if Map::may_be_generated(map.path) || size >> SLOT_BITS != 0 {
            return 0;
        }
        let next = BASE + ((self.0.len() as u64) << (SLOT_BITS + 1));
        let key = (map.path.into(), [map.inode, map.offset, size]);
        self.0.entry(key).or_insert(next).wrapping_sub(map.start)
    }

    /// The frames of an interval, with its mappings and stacks moved.
    pub fn rebase(&mut self, capture: &Capture) -> io::Result<Vec<u8>> {
        let (mut out, mut stack) = (Writer::appending(Vec::new()), Vec::new());
        let mut processes = FxHashMap::<i32, Vec<Mapping>>::default();
        for frame in capture.frames() {
            let (stamp, time) = (frame.stamp, frame.stamp.time);
            match frame.body {
                Body::Map(mut map) => {
                    let (addresses, bias) = (map.start..map.end, self.bias(&map));
                    let mappings = processes.entry(stamp.pid).or_default();
                    let at = mappings.partition_point(|it| it.time <= time);
                    mappings.insert(
                        at,
                        Mapping {
                            time,
                            addresses,
                            bias,
                        },
                    );
                    [map.start, map.end] = [map.start, map.end].map(|it| it.wrapping_add(bias));
                    out.map(stamp, &map)?;
                }
                Body::Sample(it) => {
                    let mappings = processes.get(&stamp.pid).map_or(&[][..], |it| it);
                    let mappings = &mappings[..mappings.partition_point(|it| it.time <= time)];
                    let mut is_return = false;
                    stack.clear();
                    stack.extend(it.addresses.iter().map(|address| {
                        let at = address.wrapping_sub(is_return.into());
                        is_return = !is_marker(address);
                        let mut newest = mappings.iter().rev().take(MAX_MAPPINGS);
                        let holder = newest.find(|it| it.addresses.contains(&at));
                        address.wrapping_add(holder.map_or(0, |it| it.bias))
                    }));
                    out.measured_sample(stamp, it.tid, it.end, &stack, it.measure)?;
                }
                _ => out.get_mut().extend_from_slice(frame.raw),
            }
        }
        Ok(out.into_inner())
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::{StackEnd, Stamp, USER_MARKER};

    use super::*;

    #[test]
    fn a_frame_keeps_its_file_and_offset_and_generated_code_its_address() {
        let mut writer = Writer::new(Vec::new(), 0).unwrap();
        let header = writer.get_ref().clone();
        for (time, pid, start, path) in [
            (1, 7, 0x1000, "/a"),
            (2, 8, 0x5000, "/a"),
            (3, 7, 0x1000, "/b"),
            (4, 7, 0x1000, "//anon"),
        ] {
            let (stamp, end, path) = (Stamp { time, cpu: 0, pid }, start + 0x100, path.as_bytes());
            let map = Map {
                start,
                end,
                path,
                ..Map::default()
            };
            writer.map(stamp, &map).unwrap();
            let stack = [USER_MARKER, start, end, 0x9000];
            writer
                .measured_sample(stamp, pid, StackEnd::Whole, &stack, Default::default())
                .unwrap();
        }
        let frames = Slots::default().rebase(&Capture::from_bytes(writer.into_inner()).unwrap());
        let capture = Capture::from_bytes([header, frames.unwrap()].concat()).unwrap();
        let mut starts = Vec::new();
        for frame in capture.frames() {
            match frame.body {
                Body::Map(map) => starts.push(map.start),
                Body::Sample(it) => {
                    let start = starts[starts.len() - 1];
                    assert!(
                        it.addresses
                            .iter()
                            .eq([USER_MARKER, start, start + 0x100, 0x9000])
                    );
                }
                _ => unreachable!(),
            }
        }
        assert_eq!(starts, [BASE, BASE, BASE + (2 << SLOT_BITS), 0x1000]);
    }
}
