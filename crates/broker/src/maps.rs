//! The lines of `/proc/PID/maps`.

use crate::protocol::Inode;

/// One mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are those of proc_pid_maps(5)")]
pub struct MapsLine<'a> {
    pub start: u64,
    pub end: u64,
    pub executable: bool,
    pub offset: u64,
    pub inode: Inode,
    /// The path as it is printed, with `\012` for a newline. Empty for anonymous memory.
    pub printed_path: &'a [u8],
}

impl<'a> MapsLine<'a> {
    /// Parses a line without its newline.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        let executable = text()?.as_bytes().get(2) == Some(&b'x');
        let offset = hex(text()?)?;
        let (major, minor) = text()?.split_once(':')?;
        let inode = Inode {
            major: hex(major)?.try_into().ok()?,
            minor: hex(minor)?.try_into().ok()?,
            number: text()?.parse().ok()?,
        };
        let printed_path = fields.next().unwrap_or_default().trim_ascii_start();
        let (start, end) = (hex(start)?, hex(end)?);
        (start < end).then_some(Self {
            start,
            end,
            executable,
            offset,
            inode,
            printed_path,
        })
    }

    /// The path as a perf record would give it.
    pub fn path(&self) -> Vec<u8> {
        let mut path = Vec::with_capacity(self.printed_path.len());
        let mut rest = self.printed_path;
        while let Some((&byte, after)) = rest.split_first() {
            let newline = rest.strip_prefix(b"\\012");
            path.push(if newline.is_some() { b'\n' } else { byte });
            rest = newline.unwrap_or(after);
        }
        path
    }
}

/// The well-formed lines of a whole file.
pub fn parse(text: &[u8]) -> impl Iterator<Item = MapsLine<'_>> {
    text.split(|&byte| byte == b'\n')
        .filter_map(MapsLine::parse)
}
