//! What an export may replace, and what its name asks for.

use std::fs;
use std::process::Command;

use crate::made::*;

#[test]
fn a_failed_export_keeps_the_old_output() {
    let saved = Made::usual().save();
    let old = saved.0.path().join("old.svg");
    saved.text("export -o old.svg");
    let before = fs::read(&old).unwrap();
    assert!(
        saved
            .error("export -o old.svg /bin/sh")
            .contains("not a capture")
    );
    assert_eq!(fs::read(&old).unwrap(), before);
    assert!(saved.error("export -o x.png").contains("--format"));
    assert!(
        saved
            .error("export -f svg -o unspool.syscap")
            .contains("the capture itself")
    );
    assert!(
        saved
            .error("export -o no/x.svg")
            .contains("folder does not exist")
    );
    assert_eq!(fs::read_dir(&saved.0).unwrap().count(), 2);
}

#[test]
fn only_an_export_or_an_empty_file_is_replaced_unless_forced() {
    let saved = Made::usual().save();
    let capture = fs::read(saved.0.path().join("unspool.syscap")).unwrap();
    for (name, contents) in [
        ("logo.svg", &b"<?xml version=\"1.0\"?>\n<svg/>"[..]),
        ("package.json", b"{\"meta\":1}"),
        ("notes.txt", b"int x;\nreturn 0\n"),
        ("other.pb.gz", &capture),
    ] {
        let (path, arguments) = (saved.0.path().join(name), format!("export -o {name}"));
        fs::write(&path, contents).unwrap();
        assert!(saved.error(&arguments).contains("--force"), "{name}");
        assert_eq!(fs::read(&path).unwrap(), contents);
        saved.text(&format!("{arguments} --force"));
        saved.text(&arguments);
        fs::write(&path, "").unwrap();
        saved.text(&arguments);
        assert!(path.metadata().unwrap().len() > 0);
    }
    assert_eq!(
        saved.text("export -f folded -o /dev/stdout"),
        saved.text("export")
    );
}

#[test]
fn a_name_that_ends_in_gz_is_compressed() {
    let saved = Made::usual().save();
    for (arguments, format) in [
        ("x.svg.gz", "svg"),
        ("x.txt.gz", "folded"),
        ("x.gz -f svg", "svg"),
    ] {
        for _ in 0..2 {
            saved.text(&format!("export -o {arguments}"));
        }
        let name = arguments.split(' ').next().unwrap();
        let unpacked = Command::new("gzip")
            .args(["-dc", name])
            .current_dir(&saved.0)
            .output()
            .unwrap();
        assert_eq!(
            unpacked.stdout,
            saved.text(&format!("export -f {format}")).as_bytes()
        );
    }
}

#[test]
fn perfs_flags_are_taken_and_its_files_are_named() {
    let saved = Made::usual().save();
    assert_eq!(
        saved.text("report -i unspool.syscap --stdio -g"),
        saved.text("report --top-down")
    );
    fs::write(saved.0.path().join("perf.data"), b"PERFILE2h\0\0\0").unwrap();
    assert!(saved.error("report -i perf.data").contains("cut off"));
}
