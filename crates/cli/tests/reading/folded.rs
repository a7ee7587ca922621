//! Folded stacks as the input.

use std::fs;

use crate::made::*;

const CLEAN: &str = "main;größe 2\nmain;parse 3\nmain;parse;operator new 4\n";

fn with(bytes: impl AsRef<[u8]>) -> Saved {
    let saved = Made::usual().save();
    fs::write(saved.0.path().join("in"), bytes).unwrap();
    saved
}

#[test]
fn each_way_to_save_them_gives_the_same_stacks() {
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', " \n\n  ").replace(';', "; ").into(),
        CLEAN.replace(" 3", "\t3.0").into(),
        CLEAN
            .replace("parse 3", "parse 1\nmain;parse 2\nunseen 0")
            .into(),
        format!("\u{feff}# from the 3rd run\n{CLEAN}").into(),
        utf16(&format!("\u{feff}{CLEAN}")),
    ] {
        assert_eq!(
            with(&bytes).text("export in"),
            CLEAN,
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_its_cause() {
    for (text, cause) in [
        ("a;b 1\na;c\n", "line 2 does not end in a count"),
        ("a;b 1\na;c 1,200\n", "line 2 does not end in a count"),
        ("a;b 1\na;c -4\n", "line 2 does not end in a count"),
        ("a;b 1 2\na;c 3 4\n", "two counts"),
        ("a;b 1e30\n", "the limit is"),
    ] {
        let said = with(text).error("report in");
        assert!(said.contains(cause), "{said}");
    }
}
