//! A script's name, its lines, and the URL of its source map.

use super::heap::Heap;
use super::layout::smi;
use super::talk::Position;

/// The most units of a name, and of a source that has lines.
pub const MAX_NAME: usize = 512;
const MAX_SOURCE: usize = 96 << 20;

/// The members of a `Script`.
const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: u64 = 24;

const MAP_COMMENT: &str = "//# sourceMappingURL=";
/// A function's name is sought this far before its parameters.
const NAME_REACH: usize = 32;

pub struct Script {
    pub number: u32,
    pub name: String,
    /// Only samples after this time can be named without notes. A file that is loaded once has 0. Other
    /// scripts come and go, and each is likely to get the very addresses of the one before.
    pub since: u64,
    line_offset: i32,
    /// Empty if the source could not be read.
    line_starts: Vec<u32>,
    /// Both are empty unless it has a source map.
    pub map_url: String,
    text: Vec<u16>,
}

fn line_starts(text: &[u16]) -> Vec<u32> {
    let ends_line = |&at: &usize| match text[at] {
        0x0a | 0x2028 | 0x2029 => true,
        0x0d => text.get(at + 1) != Some(&0x0a),
        _ => false,
    };
    let later = (0..text.len()).filter(ends_line).map(|at| at as u32 + 1);
    [0].into_iter().chain(later).collect()
}

/// The URL in the last comment that gives one, among the last few lines.
fn map_url(text: &[u16]) -> Option<String> {
    text.rsplit(|&it| it == 0x0a).take(8).find_map(|line| {
        let comment = Vec::from_iter(MAP_COMMENT.encode_utf16());
        let start = line.windows(comment.len()).rposition(|it| it == comment)?;
        let url = String::from_utf16_lossy(&line[start + comment.len()..]);
        let url = url.trim();
        (!url.contains([' ', '"', '\'', '`'])).then(|| url.into())
    })
}

impl Script {
    pub fn read(heap: Heap<'_>, script: u64, number: u32) -> Option<Self> {
        let text_of = |member, most| heap.text(heap.field(script, member)?, most);
        let text = text_of(SOURCE, MAX_SOURCE).filter(|it| it.len() < MAX_SOURCE);
        let name = text_of(NAME, 8 * MAX_NAME).unwrap_or_default();
        let line_offset = smi(heap.field(script, LINE_OFFSET)?)?;
        Some(Self::new(number, &name, line_offset, text))
    }

    fn new(number: u32, name: &[u16], line_offset: i32, text: Option<Vec<u16>>) -> Self {
        let map_url = text.as_deref().and_then(map_url).unwrap_or_default();
        Self {
            number,
            since: 0,
            name: String::from_utf16_lossy(name),
            line_offset,
            line_starts: text.as_deref().map(line_starts).unwrap_or_default(),
            text: text.filter(|_| !map_url.is_empty()).unwrap_or_default(),
            map_url,
        }
    }

    pub fn memory(&self) -> usize {
        self.name.len() + self.map_url.len() + 2 * self.text.len() + 4 * self.line_starts.len()
    }

    pub fn position(&self, offset: u32) -> Option<Position> {
        let line = self.line_starts.partition_point(|&it| it <= offset);
        let column = offset - self.line_starts.get(line.checked_sub(1)?)?;
        Some(((line as u32).checked_add_signed(self.line_offset)?, column))
    }

    /// Where a name is written just before an offset, as a word of its own.
    pub fn position_of_name(&self, name: &[u16], offset: u32) -> Option<Position> {
        let before = self
            .text
            .get(..offset as usize)
            .filter(|_| !name.is_empty())?;
        let is_letter = |at: usize| {
            let letter = before.get(at).and_then(|&it| char::from_u32(it.into()));
            letter.is_some_and(|it| it.is_alphanumeric() || "_$".contains(it))
        };
        let last = before.len().checked_sub(name.len())?;
        let start = (last.saturating_sub(NAME_REACH)..=last).rfind(|&at| {
            before[at..].starts_with(name)
                && !is_letter(at.wrapping_sub(1))
                && !is_letter(at + name.len())
        })?;
        self.position(start as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_line_end_counts_once_and_a_name_is_found_whole() {
        let units = |text: &str| Vec::from_iter(text.encode_utf16());
        let text = units("a\r\nb\rc\u{2028}f=ff=(x)=>1\n//# sourceMappingURL=a.map\r\n");
        let script = Script::new(0, &[], 10, Some(text));
        let lines = [0, 2, 3, 5, 12].map(|it| script.position(it).unwrap());
        assert_eq!(lines, [(11, 0), (11, 2), (12, 0), (13, 0), (14, 5)]);
        assert_eq!(script.position_of_name(&units("f"), 12), Some((14, 0)));
        assert_eq!(script.map_url, "a.map");
    }
}
