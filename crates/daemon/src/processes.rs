//! What `ListProcesses` and `GetProcessInfo` tell.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use zbus::fdo;

use crate::errors::failed;
use crate::limits::{MAX_REPLY_SIZE, reply_too_large};
use crate::proc_files;

const ATTRIBUTES: [&str; 6] = ["cmdline", "comm", "maps", "statm", "mountinfo", "cgroup"];
/// The most bytes that a dictionary's entry takes on the wire beside its text.
const ENTRY_OVERHEAD: usize = 32;

/// A pid, and the text of each attribute by its name.
pub type ProcessInfo = (i32, Vec<(&'static str, String)>);

pub fn list() -> fdo::Result<Vec<i32>> {
    let entries = fs::read_dir("/proc").map_err(failed)?.flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(pids.collect())
}

/// Describes every process by the attributes in a list with commas. Unknown ones are ignored.
pub fn describe_all(attributes: &str) -> fdo::Result<Vec<ProcessInfo>> {
    let is_wanted = |name: &&str| attributes.split(',').any(|word| word.trim() == *name);
    let wanted: Vec<_> = ATTRIBUTES.into_iter().filter(is_wanted).collect();
    let (mut all, mut size) = (Vec::new(), 0);
    for pid in list()? {
        let mut texts = Vec::new();
        for &name in &wanted {
            // Clients expect every attribute, also of a process that has just ended.
            let bytes = proc_files::read(Path::new(&format!("/proc/{pid}/{name}")));
            let text = to_text(name, &bytes.unwrap_or_default());
            size += text.len() + ENTRY_OVERHEAD;
            texts.push((name, text));
        }
        size += ENTRY_OVERHEAD;
        if size > MAX_REPLY_SIZE {
            return Err(reply_too_large("ask for fewer attributes"));
        }
        all.push((pid, texts));
    }
    Ok(all)
}

/// A D-Bus string must be UTF-8 without a NUL.
fn to_text(attribute: &str, bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let words = text.trim_end_matches('\0').split('\0');
    let words: Vec<_> = match attribute {
        "cmdline" => words.map(quote).collect(),
        _ => words.map(Cow::from).collect(),
    };
    words.join(" ").trim_end().into()
}

fn quote(argument: &str) -> Cow<'_, str> {
    match argument.contains(|letter: char| letter.is_whitespace() || "'\"".contains(letter)) {
        true => format!("'{}'", argument.replace('\'', r"'\''")).into(),
        false => argument.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_is_quoted_for_a_shell_and_made_valid() {
        let text = to_text("cmdline", b"sh\0-c\0a b\0it's\0\xff\0\0\0");
        assert_eq!(text, "sh -c 'a b' 'it'\\''s' \u{fffd}");
        assert_eq!(to_text("comm", b"a b\n"), "a b");
    }
}
