//! Whether an address is in code that has no caller, by the file's own tables and entry point.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use unspool_capture::StackEnd;
use unspool_tests::space::Space;
use unspool_unwind::{Arch, SpaceKey, ThreadState, Walker};

/// How a profiler numbers the addresses of a file.
#[derive(Clone, Copy)]
pub enum Numbering {
    FileOffset,
    /// From the file's first segment.
    Relative,
}

pub struct Verdicts {
    walker: Walker,
    files: HashMap<String, (Space, SpaceKey, u64)>,
    samples: u64,
    whole: u64,
    /// What the profiler itself says of the rest.
    reasons: BTreeMap<&'static str, u64>,
}

impl Verdicts {
    pub fn new() -> Self {
        Self {
            walker: Walker::new(48),
            files: HashMap::new(),
            samples: 0,
            whole: 0,
            reasons: BTreeMap::new(),
        }
    }

    fn has_no_caller(&mut self, path: &str, address: u64, numbering: Numbering) -> Option<bool> {
        let (space, key, base) = self.files.entry(path.into()).or_insert_with(|| {
            let (mut space, bytes) = (Space::default(), std::fs::read(path).unwrap_or_default());
            space.load(0, &bytes);
            let image = unspool_unwind::Image::read(std::io::Cursor::new(bytes));
            (
                space,
                SpaceKey::default(),
                image
                    .and_then(|image| Some(image.segments.first()?.address))
                    .unwrap_or(0),
            )
        });
        let address = match numbering {
            Numbering::Relative => *base + address,
            Numbering::FileOffset => space.0.iter().find_map(|code| {
                Some(code.range.start + address.checked_sub(code.offset)?)
                    .filter(|address| code.range.contains(address))
            })?,
        };
        // With no stack at all, only such code ends a walk as whole.
        let registers = &[address.to_le_bytes()];
        let snapshot = ThreadState {
            is_voluntary: false,
            collected: None,
            arch: Arch::X86_64,
            register_mask: 1 << 8,
            registers,
            stack: &[],
            stack_room: 0,
            chain: &[],
        };
        let Ok((_, end)) = self.walker.walk(&snapshot, key, space, &mut [0; 2]);
        Some(end == unspool_capture::StackEnd::Whole)
    }

    /// Counts a sample by its outermost frame, which may be a return address or the byte before.
    pub fn add(&mut self, path: &str, address: u64, numbering: Numbering, stated: StackEnd) {
        let is_whole = [address, address.wrapping_sub(1)]
            .iter()
            .any(|&address| self.has_no_caller(path, address, numbering) == Some(true));
        self.samples += 1;
        self.whole += u64::from(is_whole);
        if !is_whole && stated != StackEnd::NotStated {
            *self.reasons.entry(stated.name()).or_default() += 1;
        }
    }
}

impl fmt::Display for Verdicts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |count| 100.0 * count as f64 / self.samples as f64;
        write!(
            out,
            "{:6.2}% of {:6} samples",
            percent(self.whole),
            self.samples
        )?;
        self.reasons
            .iter()
            .try_for_each(|(reason, &count)| write!(out, "  {reason} {:.2}%", percent(count)))
    }
}
