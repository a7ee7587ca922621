//! `/proc/PID/status`, and other files of `Name: value` lines, with a tab or a space.

use std::str::FromStr;

/// The text of one such file. The kernel escapes newlines in a task's name, so no line is forged.
#[derive(Clone, Debug, Default)]
pub struct Status(pub Vec<u8>);

impl Status {
    /// That of a live task.
    pub fn of(tid: i32) -> Option<Self> {
        std::fs::read(format!("/proc/{tid}/status")).ok().map(Self)
    }

    /// That of this process. Without `/proc` it has no fields.
    pub fn own() -> Self {
        Self(std::fs::read("/proc/self/status").unwrap_or_default())
    }

    /// A field's value, as it stands.
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        let mut lines = self.0.split(|&byte| byte == b'\n');
        lines.find_map(|line| {
            line.strip_prefix(name.as_bytes())?
                .strip_prefix(b":")?
                .get(1..)
        })
    }

    /// The decimal numbers of a field, such as the four of `Uid`.
    pub fn numbers<T: FromStr>(&self, name: &str) -> Option<Vec<T>> {
        let words = str::from_utf8(self.field(name)?).ok()?.split_whitespace();
        words.map(|word| word.parse().ok()).collect()
    }

    /// The first of them.
    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.numbers(name)?.into_iter().next()
    }

    /// A hexadecimal set of signals or capabilities.
    pub fn mask(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(self.field(name)?).ok()?, 16).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_kept_as_it_is_and_forges_nothing() {
        let text = b"Name:\t \xff\\nUid:\t0\nUid:\t7\t8\t9\t10\nNStgid:\t40\t2\nCapEff:\t00a0\n";
        let status = Status(text.into());
        assert_eq!(status.field("Name"), Some(&b" \xff\\nUid:\t0"[..]));
        assert_eq!(status.numbers("Uid"), Some(vec![7, 8, 9, 10]));
        assert_eq!(status.number("NStgid"), Some(40));
        assert_eq!(status.mask("CapEff"), Some(0xa0));
        assert_eq!(status.number::<i32>("Name"), None);
        assert_eq!(status.field("Tgid"), None);
    }
}
