/// Whether a character can command a terminal, start a line, reorder text, or break XML.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Outside text with its [unprintable](is_unprintable) characters spelled out.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for letter in String::from_utf8_lossy(text.as_ref()).chars() {
        if is_unprintable(letter) {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// What follows the last slash.
pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A count with its thousands set apart: `12,345`.
pub fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// A share from 0 to 1 as a percentage, which is never rounded up to all or down to none.
pub fn share(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        percent @ ..100.0 => format!("{:.1}%", percent.min(99.9)),
        _ => "100%".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable(b"a\x1b[2J\n\xff"), "a\\u{1b}[2J\\n\u{fffd}");
        assert_eq!(printable("größe<\"x\">\u{202e}"), "größe<\"x\">\\u{202e}");
    }
}
