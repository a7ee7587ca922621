//! The numbers by which the kernel knows its tracepoints and iterators: those of their types.

use std::{fs, io};

const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;

/// The kernel's own type information.
pub struct Targets(Vec<u8>);

impl Targets {
    pub fn read() -> io::Result<Self> {
        fs::read("/sys/kernel/btf/vmlinux").map(Self)
    }

    pub fn tracepoint(&self, name: &str) -> io::Result<u32> {
        self.number(TYPEDEF, &format!("btf_trace_{name}"))
    }

    pub fn iterator_of_tasks(&self) -> io::Result<u32> {
        self.number(FUNCTION, "bpf_iter_task")
    }

    fn number(&self, kind: u32, name: &str) -> io::Result<u32> {
        self.find(kind, format!("{name}\0").as_bytes())
            .ok_or_else(|| io::Error::other(format!("it has no {name}")))
    }

    fn find(&self, wanted: u32, name: &[u8]) -> Option<u32> {
        let word = |at: usize| Some(u32::from_ne_bytes(*self.0.get(at..)?.first_chunk()?) as usize);
        let header = word(4)?;
        let (mut at, strings) = (header + word(8)?, header + word(16)?);
        let (end, mut number) = (at + word(12)?, 1);
        while at < end {
            let (kind, members) = (word(at + 4)? >> 24 & 0x1f, word(at + 4)? & 0xffff);
            if kind == wanted as usize && self.0.get(strings + word(at)?..)?.starts_with(name) {
                return Some(number);
            }
            // What follows the three words that every type has, by its kind in linux/btf.h.
            let rest = match kind {
                1 | 14 | 17 => 4,
                3 => 12,
                4 | 5 | 15 | 19 => 12 * members,
                6 | 13 => 8 * members,
                _ => 0,
            };
            (at, number) = (at + 12 + rest, number + 1);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::asm::{Field, FieldKind, Types};

    fn two_functions() -> Vec<u8> {
        let mut types = Types::new();
        types.field(Field {
            of: "bpf_iter_task",
            path: "a.b",
            kind: FieldKind::Structures,
        });
        types.function("bpf_iter_task_file");
        types.function("bpf_iter_task");
        types.finish()
    }

    #[test]
    fn a_target_has_its_kind_and_its_whole_name() {
        let targets = Targets(two_functions());
        // The field takes five types, and each function three.
        assert_eq!(targets.iterator_of_tasks().unwrap(), 11);
        assert!(targets.tracepoint("task").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn damaged_types_name_no_other_target(at: prop::sample::Index, byte: u8) {
            let mut bytes = two_functions();
            *at.get_mut(&mut bytes) = byte;
            prop_assert!(Targets(bytes).tracepoint("task").is_err());
        }
    }
}
